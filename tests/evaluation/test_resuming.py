"""The task cache, and the protection of an existing run directory."""

import errno

import numpy as np
import pandas as pd
import pytest

from mcdm_bc import load_run
from mcdm_bc.diagnostics import Option
from mcdm_bc.evaluation import evaluate, tasks
from mcdm_bc.execution.cache import open_task_cache
from tests import datasets
from tests.assertions import raises_diagnostic

X, Y = datasets.make_numeric()


def test_only_uncached_tasks_are_computed(tmp_path, trained):
    first_run = datasets.evaluate(X, Y, out=tmp_path, probes=True, importance=True)
    trained.clear()
    extra_settings = {"models": ["nb", "lr"], "resamplers": ["ros", "none"]}
    second_run = datasets.evaluate(
        X, Y, out=tmp_path, probes=True, importance=True, **extra_settings
    )
    assert sorted(trained) == sorted(["nb", "nb+ros", "lr+ros"] * 3)
    pd.testing.assert_frame_equal(first_run.matrix, second_run.matrix.loc[["lr"]])
    assert first_run.candidates[0].fit_records == second_run.candidates[-1].fit_records


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"inner_folds": 2},
        {"calibrate": False},
        {"probes": True},
        {"importance": True},
        {"positive": 0},
        {"drop": ["x3"]},
        {"preprocessing": {"scale": "minmax"}},
        {"models": {"lr": {"grid": {"C": [1]}}}},
        {"resamplers": {"none": "ros"}},
    ],
)
def test_changed_setting_invalidates_the_cache(tmp_path, trained, change):
    datasets.evaluate(X, Y, out=tmp_path)
    original_manifest = (tmp_path / "run.json").read_bytes()
    with raises_diagnostic("run-exists", Option("overwrite", True)):
        datasets.evaluate(X, Y, out=tmp_path, **change)
    assert (tmp_path / "run.json").read_bytes() == original_manifest
    datasets.evaluate(X, Y, out=tmp_path, overwrite=True, **change)
    assert len(trained) == 6


def test_changed_data_or_library_versions_invalidate_the_cache(tmp_path, trained, monkeypatch):
    datasets.evaluate(X, Y, out=tmp_path)
    datasets.evaluate(X.assign(x3=X["x3"].shift(fill_value=0)), Y, out=tmp_path, overwrite=True)
    newer_versions = evaluate.get_library_versions() | {"scikit-learn": "99"}
    monkeypatch.setattr(evaluate, "get_library_versions", lambda: newer_versions)
    datasets.evaluate(X, Y, out=tmp_path, overwrite=True)
    assert len(trained) == 9


def test_full_disk_and_corrupt_entry_preserve_the_other_cache_entries(
    tmp_path, trained, monkeypatch
):
    savez = np.savez

    def save_until_disk_is_full(path, **arrays):
        if len(trained) == 3:
            path.write(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")
        savez(path, **arrays)

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", save_until_disk_is_full)
        with raises_diagnostic("task-cache-write-failed", "No space left"):
            datasets.evaluate(X, Y, out=tmp_path)
    next(tmp_path.glob("tasks/*.npz")).write_bytes(b"PK\x03\x04 cut short")
    resumed_run = datasets.evaluate(X, Y, out=tmp_path)
    assert len(trained) == 3 + 2
    pd.testing.assert_frame_equal(
        datasets.get_untimed_matrix(resumed_run),
        datasets.get_untimed_matrix(datasets.evaluate(X, Y)),
    )


@pytest.mark.parametrize("metadata", [None, b"[]", b'{"format": 4}', "next format"])
def test_a_cache_entry_in_another_format_is_a_miss(tmp_path, trained, monkeypatch, metadata):
    expected = datasets.get_untimed_matrix(datasets.evaluate(X, Y, out=tmp_path))
    if metadata == "next format":
        monkeypatch.setattr(tasks, "_CACHE_FORMAT", tasks._CACHE_FORMAT + 1)
    else:
        arrays = {"metadata": np.frombuffer(metadata, np.uint8)} if metadata else {"rest": [0]}
        for path in tmp_path.glob("tasks/*.npz"):
            np.savez(path, **arrays)
    pd.testing.assert_frame_equal(
        datasets.get_untimed_matrix(datasets.evaluate(X, Y, out=tmp_path)), expected
    )
    assert len(trained) == 6


@pytest.mark.parametrize("name", ["matrix.csv", "run.json", "tasks/notes.txt"])
def test_directory_with_unrelated_files_is_not_modified(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    original_paths = set(tmp_path.rglob("*"))
    with raises_diagnostic("not-a-run-directory", tmp_path):
        datasets.evaluate(X, Y, out=tmp_path)
    assert set(tmp_path.rglob("*")) == original_paths
    assert (tmp_path / name).read_text() == "mine"


def test_concurrent_runs_cannot_share_a_directory(tmp_path):
    with open_task_cache(tmp_path, load_run), raises_diagnostic("run-directory-locked", tmp_path):
        datasets.evaluate(X, Y, out=tmp_path)


def test_run_directory_contains_no_pickle_or_feature_value(tmp_path):
    datasets.evaluate(X, Y, out=tmp_path, probes=True)
    values = X.to_numpy().ravel()
    for path in tmp_path.rglob("*.npz"):
        with np.load(path, allow_pickle=False) as arrays:
            assert not any(np.isin(values, arrays[name]).any() for name in arrays)
    text = (tmp_path / "run.json").read_text()
    assert not any(f"{value}," in text or f"{value}\n" in text for value in values.tolist())


def test_study_with_only_failures_preserves_the_existing_run(tmp_path):
    datasets.evaluate(X, Y, out=tmp_path)
    assert datasets.evaluate(
        X, Y, out=tmp_path, models={"bad": {"model": "lr", "params": {"C": -1}}}
    ).failed
    assert list(load_run(tmp_path).matrix.index) == ["lr"]
