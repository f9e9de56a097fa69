import json
import pickle
import subprocess
import sys
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import pytest

from mcdm_bc.diagnostics import Cell, Diagnostic, Option
from mcdm_bc.persistence import RUN_FILES, is_run, load_run, save_run
from mcdm_bc.runs import FitRecord, Importance, LearningCurve, SweepPoint, make_run
from tests.assertions import assert_diagnostic, raises_diagnostic
from tests.runs.synthetic import make_synthetic_run, simulate_run

NOTES = (Diagnostic("custom", t"kept"), Diagnostic("custom", t"not converged"))


@pytest.fixture(scope="module")
def run():
    base_run = simulate_run({"NA": 2, "=1+1": 1.5, "<b>noise": 0})
    first_candidate = replace(
        base_run.candidates[0],
        measurements={"samples_needed": 20.0, "noise_tolerance": np.nan},
        learning_curve=LearningCurve((20.0, 40.0), (0.9, 0.91)),
        importance=(Importance("größe", 0.1, 0.01, 1.0),),
        fit_records=(FitRecord({"k": np.int64(3), "depth": None}, (9, 3), (9, 9), None, NOTES),)
        * 10,
    )
    return make_run(
        base_run.data,
        base_run.cases,
        [first_candidate, *base_run.candidates[1:]],
        config=base_run.config,
        left_censored=("NA",),
        failed={"broken": "it raised"},
        notices=(
            Diagnostic("reduced-folds", t"Folds shrank."),
            Diagnostic("ambiguous-decimal-mark", t"Read {Cell('1.2')} as 12."),
        ),
        sweep=(SweepPoint(0.1, "NA", {"recall": 0.5}),),
    )


@pytest.fixture
def run_directory(run, tmp_path):
    return save_run(run, tmp_path / "run").directory


def test_save_and_load_round_trip(run, run_directory):
    loaded_run = load_run(run_directory)
    pd.testing.assert_frame_equal(loaded_run.matrix, run.matrix, check_exact=True)
    for key in "data", "config", "excluded", "notices", "sweep", "risk_thresholds", "left_censored":
        assert getattr(loaded_run, key) == getattr(run, key)
    assert [notice.has_cell_values for notice in loaded_run.notices] == [False, True]
    assert loaded_run.left_censored == ("NA",)
    np.testing.assert_equal(vars(loaded_run.bootstrap), vars(run.bootstrap))
    np.testing.assert_equal(asdict(loaded_run.cases), asdict(run.cases))
    for actual, expected in zip(loaded_run.candidates, run.candidates, strict=True):
        np.testing.assert_equal(vars(actual.predictions), vars(expected.predictions))
        np.testing.assert_equal(
            *(vars(candidate) | {"predictions": None} for candidate in (actual, expected))
        )
    assert loaded_run.cases.sample_index.dtype == np.intp


def test_run_files_are_strict_json_and_escaped_csv(run, run_directory):
    assert {path.name for path in run_directory.iterdir()} == set(RUN_FILES)
    manifest = json.loads((run_directory / "run.json").read_text(), parse_constant=pytest.fail)
    assert manifest["format_version"] == 2
    matrix = pd.read_csv(run_directory / "matrix.csv", keep_default_na=False)
    assert list(matrix["alternative"]) == ["NA", "'=1+1", "<b>noise"]
    assert list(matrix["recall"]) == pytest.approx(list(run.matrix["recall"]))


def test_matrix_file_escapes_a_formula_after_a_semicolon(run, tmp_path):
    save_run(make_synthetic_run(run.cases, {"x;=1+1": run.candidates[0].predictions}), tmp_path)
    text = (path := tmp_path / "matrix.csv").read_text()
    assert text.splitlines()[1].startswith('"x;\'=1+1",')
    path.write_text(text, newline="\r\n")
    assert list(load_run(tmp_path).matrix.index) == ["x;=1+1"]


def test_a_run_in_which_all_failed_keeps_the_reasons(run, tmp_path):
    save_run(make_synthetic_run(run.cases, {}, failed={"a": "it raised"}), tmp_path)
    assert load_run(tmp_path).excluded == {"a": "it raised"}


def test_saving_preserves_other_files_in_the_directory(run_directory):
    (run_directory / "tasks").mkdir()
    (run_directory / "tasks" / "done").write_text("kept")
    save_run(load_run(run_directory), run_directory)
    assert (run_directory / "tasks" / "done").read_text() == "kept"
    assert len(load_run(run_directory / "run.json").candidates) == 3


def test_a_full_disk_preserves_the_previous_run(run, run_directory, full_disk):
    other_run = simulate_run({"other": 1})
    with full_disk(after=50_000), pytest.raises(OSError, match=r"too large.*draws\.npz"):
        save_run(other_run, run_directory)
    assert [candidate.name for candidate in load_run(run_directory).candidates] == list(
        run.matrix.index
    )
    assert {path.name for path in run_directory.iterdir()} == set(RUN_FILES)


@pytest.mark.parametrize("name", ["run.json", "draws.npz", "predictions.npz"])
@pytest.mark.parametrize("corruption", ["truncated", "emptied", "deleted", "flipped"])
def test_a_corrupt_file_is_named_in_the_error(run_directory, name, corruption):
    path = run_directory / name
    content = bytearray(path.read_bytes())
    content[content.rindex(b"0")] ^= 1
    path.write_bytes({"truncated": content[:200], "flipped": content}.get(corruption, b""))
    if corruption == "deleted":
        path.unlink()
    codes = {"deleted": "missing-run-file"}
    if name == "run.json":
        codes = dict.fromkeys(["truncated", "emptied"], "invalid-run-manifest")
        codes["deleted"] = "missing-run-manifest"
    with raises_diagnostic(codes.get(corruption, "checksum-mismatch"), name):
        _ = load_run(run_directory).candidates


@pytest.mark.parametrize("content", ["[]", "3", '{"name": "x"}', '{"format_version": "1"}'])
def test_a_foreign_run_json_is_rejected(tmp_path, content):
    (tmp_path / "run.json").write_text(content)
    with raises_diagnostic("invalid-run-manifest", "run.json"):
        load_run(tmp_path)


def test_a_newer_format_version_is_rejected(run_directory):
    (run_directory / "run.json").write_text('{"format_version": 3}')
    with raises_diagnostic("unsupported-format-version", "version 3"):
        load_run(run_directory)


def test_ranking_needs_no_predictions(tmp_path, mcdm):
    run_directory = save_run(simulate_run({"a": 2, "b": 1}), tmp_path / "run").directory
    expected = mcdm("rank", run_directory).stdout
    (run_directory / "predictions.npz").unlink()
    assert mcdm("rank", run_directory).stdout == expected
    assert_diagnostic(
        mcdm("explain", run_directory).diagnostics, "missing-run-file", "predictions.npz"
    )
    assert is_run(run_directory)
    assert not is_run(run_directory.parent)


@pytest.mark.parametrize(
    "edit",
    [lambda m: m.assign(recall=0.99), lambda m: m.assign(cost=1), lambda m: m.iloc[1:]],
    ids=["value", "column", "row"],
)
def test_an_edited_matrix_is_rejected_until_it_is_removed(run, run_directory, edit):
    path = run_directory / "matrix.csv"
    edit(pd.read_csv(path, keep_default_na=False)).to_csv(path, index=False)
    with raises_diagnostic("edited-run-matrix", "matrix.csv", Option("join")):
        load_run(run_directory)
    path.unlink()
    pd.testing.assert_frame_equal(load_run(run_directory).matrix, run.matrix)


def test_a_reformatted_matrix_with_equal_values_is_accepted(tmp_path):
    run = save_run(simulate_run({"a": 2, "b": 1}), tmp_path)
    csv_options = {"sep": ";", "decimal": ",", "lineterminator": "\r\n", "encoding": "utf-8-sig"}
    run.matrix.iloc[::-1].round(9).to_csv(tmp_path / "matrix.csv", **csv_options)
    pd.testing.assert_frame_equal(load_run(tmp_path).matrix, run.matrix, check_exact=True)


def test_run_repr_is_a_table_with_escaped_names(run):
    page = run._repr_html_()
    assert "<table" in page
    assert "<b>" not in page
    assert "Excluded broken: it raised" in repr(run)


def test_a_run_can_be_pickled(run, run_directory):
    for source_run in run, load_run(run_directory):
        assert len(pickle.loads(pickle.dumps(source_run)).candidates) == 3


def test_rank_acceptability_of_a_saved_run_imports_no_heavy_library(run_directory):
    script = (
        "import sys, mcdm_bc; from mcdm_bc.decision.analysis import rank_acceptability;"
        "run = mcdm_bc.load_run(sys.argv[1]); rank_acceptability(mcdm_bc.rank(run), run.bootstrap);"
        "print(*{'scipy', 'sklearn', 'matplotlib', 'pymcdm', 'xgboost'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, run_directory], text=True) == "\n"
