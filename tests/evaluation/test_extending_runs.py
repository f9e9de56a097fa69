"""Resuming and extending from a directory gives the same runs as a new study."""

import json
import shutil

import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc.data import load_dataset
from mcdm_bc.evaluation import evaluate
from mcdm_bc.evaluation.study_file import load_study
from mcdm_bc.persistence.run_directory import PENDING_STUDY
from tests import datasets
from tests.assertions import assert_diagnostic, raises_diagnostic, warns_diagnostic

NAMES = ("hull", "leeds", "york")
SETTINGS = {"models": ["nb"], "resamplers": ["none"], "probes": False, "jobs": 1}


def write_table(path, row_count=90, prevalence=0.4):
    X, y = datasets.make_numeric(row_count, prevalence=prevalence)
    X.assign(ward=["a", "b", "c"] * (row_count // 3), outcome=y).to_csv(path, index=False)
    return path


@pytest.fixture
def run_study(tmp_path, monkeypatch):
    """A function that runs a study of `NAMES`, and interrupts it after `task_count` tasks."""
    paths = [write_table(tmp_path / f"{name}.csv", 60 + 3 * i) for i, name in enumerate(NAMES)]
    dispatch_tasks = evaluate.dispatch_tasks

    def run(task_count=None, **settings):
        outcomes = []

        def dispatch_until_interrupt(*arguments):
            for outcome in dispatch_tasks(*arguments):
                if len(outcomes) == task_count:
                    raise KeyboardInterrupt
                outcomes.append(outcome)
                yield outcome

        defaults = SETTINGS | {"folds": 2, "inner_folds": 2, "out": tmp_path / "study"}
        with monkeypatch.context() as patch:
            patch.setattr(evaluate, "dispatch_tasks", dispatch_until_interrupt)
            return mcdm_bc.evaluate(paths, "outcome", **defaults | settings)

    return run


def assert_equal_runs(runs, expected_runs):
    for run, expected in zip(runs, expected_runs, strict=True):
        pd.testing.assert_frame_equal(*map(datasets.get_untimed_matrix, (run, expected)))
        assert run.config.validation == expected.config.validation


@pytest.mark.parametrize("task_count", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_study_interrupted_in_the_second_dataset_resumes_all(run_study, task_count, tmp_path, mcdm):
    directory = tmp_path / "study"
    with pytest.raises(KeyboardInterrupt):
        run_study(task_count, criteria="screening")
    with raises_diagnostic("unfinished-study", "york", f"`mcdm-bc run {directory}`"):
        mcdm_bc.rank(directory)

    output = json.loads(mcdm("run", directory, "--jobs", 1, "--format", "json").stdout)
    assert output["data_sets"] == [f"{name}.csv" for name in NAMES]
    runs = [mcdm_bc.load_run(directory / name) for name in NAMES]
    assert_equal_runs(runs, run_study(out=None, criteria="screening"))
    assert not list(directory.glob(f"*/{PENDING_STUDY}"))


@pytest.mark.slow
def test_study_directory_is_extended_after_a_move(run_study, tmp_path):
    run_study()
    directory = shutil.move(tmp_path / "study", tmp_path / "moved")
    runs = mcdm_bc.evaluate(directory, models=["lr"], jobs=1)
    assert [run.directory for run in runs] == [directory / name for name in NAMES]
    assert_equal_runs(runs, run_study(out=None, models=["nb", "lr"]))
    copies = mcdm_bc.evaluate(directory, out=tmp_path / "copy", jobs=1)
    assert [run.directory for run in copies] == [tmp_path / "copy" / name for name in NAMES]


@pytest.mark.slow
def test_interrupted_overwrite_is_reported_and_resumed(run_study, tmp_path):
    directory = tmp_path / "study"
    run_study()
    with raises_diagnostic("run-exists", "seed"):
        run_study(seed=1)
    assert not list(directory.glob(f"*/{PENDING_STUDY}"))
    with pytest.raises(KeyboardInterrupt):
        run_study(2, seed=1, overwrite=True)
    with warns_diagnostic("pending-study", "york"):
        mcdm_bc.rank(directory)
    runs = mcdm_bc.evaluate(directory, overwrite=True, jobs=1)
    assert [run.seed for run in runs] == [1, 1, 1]


def test_commands_that_need_one_run_list_the_runs(run_study, tmp_path, mcdm):
    runs, directory = run_study(), tmp_path / "study"
    for source in directory, runs:
        for function in mcdm_bc.fit, mcdm_bc.export:
            with raises_diagnostic("run-required", *(directory / name for name in NAMES)):
                function(source)
    result = mcdm("run", directory, "--data", tmp_path / "york.csv")
    assert_diagnostic(result.diagnostics, "run-required", directory / "york")
    assert mcdm_bc.fit(directory / "york").card.cases == 66
    assert len(mcdm_bc.export(directory / "york")) == 66


@pytest.mark.slow
def test_adding_subgroups_to_a_large_run_tests_every_fold(tmp_path):
    path = write_table(tmp_path / "cases.csv", 12_000, prevalence=0.45)
    run = mcdm_bc.evaluate(path, "outcome", out=tmp_path / "run", **SETTINGS)
    assert run.cases.n_splits == 1
    extended_run = mcdm_bc.evaluate(tmp_path / "run", by="ward", jobs=1)
    assert extended_run.cases.n_splits == 5
    assert_equal_runs([extended_run], [mcdm_bc.evaluate(path, "outcome", by="ward", **SETTINGS)])
    with raises_diagnostic("run-exists", "tested_folds"):
        mcdm_bc.evaluate(path, "outcome", out=tmp_path / "run", **SETTINGS)


def resolve_config(source, **keywords):
    config, _ = load_study(source, keywords)
    resolved = evaluate.prepare_evaluation(load_dataset(config.data, config.data_options), config)
    return [getattr(resolved.config, key) for key in RESOLVED_KEYS]


RESOLVED_KEYS = ("validation", "models", "preprocessing", "variants", "approximate_kernels")


@pytest.mark.parametrize(
    ("stored", "changed"),
    [
        ({}, {"folds": 10}),  # was repeated six times
        ({}, {"site": "ward"}),
        ({}, {"data": "large.csv"}),  # has other folds, grids and kernels
        ({}, {"data": "large.csv", "by": "ward"}),
        ({"folds": 3, "models": {"svm": {"grid": {"C": [1, 2]}}}}, {"data": "large.csv"}),
        ({"recall": 0.9}, {"recall": 0.8}),
        ({"recall": 0.9}, {"models": ["svm", "nb"]}),
        ({"variants": {"two": {"only": ["x0", "x1"]}}}, {"preprocessing": {"scale": "none"}}),
    ],
)
def test_derived_defaults_are_derived_again(stored, changed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table("small.csv")
    if "data" in changed:
        write_table("large.csv", 6_000)
    keywords = SETTINGS | {"data": "small.csv", "target": "outcome", "models": ["svm"]} | stored

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(evaluate, "dispatch_tasks", interrupt)
    with pytest.raises(KeyboardInterrupt):
        mcdm_bc.evaluate(out="run", **keywords)
    assert resolve_config("run", **changed) == resolve_config(None, **keywords | changed)


def test_new_recall_replaces_the_stored_cutoff(tmp_path):
    path = write_table(tmp_path / "cases.csv")
    datasets.evaluate(path, "outcome", models=["nb"], cutoff="risk>=0.3", out=tmp_path / "run")
    run = mcdm_bc.evaluate(tmp_path / "run", recall=0.9, jobs=1)
    assert run.rule_texts == {"nb": "recall>=0.9"}
