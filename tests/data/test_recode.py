"""The `recode` option, from reading a table to applying a saved model."""

import json
import re
import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc.data import DataOptions, load_dataset, load_test_set
from mcdm_bc.io import ReadOptions, read_table
from tests.assertions import assert_diagnostic, raises_diagnostic

RECODES = ["size:<5=2.5", "side:left=right", "side:right=left", "diagnosis:malig=M"]
RUN_OPTIONS = {"models": ["lr"], "resamplers": ["none"], "probes": False, "jobs": 1, "folds": 2}


@pytest.mark.parametrize(
    ("cells", "entries", "expected"),
    [
        (["1", "2", "3"], ["a:b:1=2", "a:b:2=1"], [2, 1, 3]),
        (["1.0", "<=5", "7"], ["A:B:<=5=2.5", "2:1=9"], [9, 2.5, 7]),
        (["1,5", "<5", "7"], ["a:b:<5=2.125", "a:b:1.5=3"], [3, 2.125, 7]),
        (["1.5", "<5", "7"], ["a:b:<5=2,5"], [1.5, 2.5, 7]),
        (["1", "Not done", "not done."], ["a:b:not done="], [1, np.nan, np.nan]),
        (["1", "", "1"], ["a:b:=0"], [1, 0, 1]),
        (["AA", "Aa", "aa"], ["a:b:Aa=>=1"], ["AA", ">=1", "aa"]),
    ],
)
def test_recode_replaces_cells(tmp_path, cells, entries, expected):
    path = tmp_path / "table.csv"
    path.write_text("row;a:b\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(cells)))
    table = read_table(path, ReadOptions(header=True, recode=tuple(entries)))
    np.testing.assert_equal(table.frame["a:b"].tolist(), expected)


def test_invalid_and_unused_recodes_are_reported(cases):
    with raises_diagnostic("invalid-recode", "'side=left'"):
        mcdm_bc.inspect(cases, recode="side=left")
    with raises_diagnostic("unknown-name", "Did you mean 'side'"):
        mcdm_bc.inspect(cases, recode="sid:left=right")
    notices = mcdm_bc.inspect(cases, recode="side:lfet=right").notices
    assert_diagnostic(notices, "unused-recode", "'lfet'")


def test_recode_applies_to_a_named_dataset_and_to_results(tmp_path, mcdm):
    result = mcdm("inspect", "wdbc", "--recode", "mean area:2501=3000", "--format", "json")
    assert json.loads(result.stdout)["features"][3]["max"] == 3000
    path = tmp_path / "results.csv"
    path.write_text("model,accuracy,recall\na,0.8,0.8\nb,O.9,0.9\nc,0.7,0.7\n")
    assert mcdm_bc.rank(path, recode="accuracy:O.9=0.9").values.loc["b", "accuracy"] == 0.9


@pytest.fixture
def tables(cases):
    """A table that needs `RECODES`, and the same table with them applied."""
    cases.loc[210:, "size"] += 8
    cases.loc[:9, "size"] = 2.5
    cases.loc[240:, "side"] = "left"
    raw_table = cases.astype({"size": str}).replace(
        {"size": {"2.5": "<5"}, "side": {"left": "right", "right": "left"}}
    )
    raw_table.loc[290:, "diagnosis"] = "malig"
    return raw_table, cases


def test_test_set_is_recoded_once(tables, save):
    options = DataOptions(group="none", read=ReadOptions(recode=tuple(RECODES)))
    path = save(tables[0])
    test_set = load_test_set(load_dataset(path, options), path, options)
    expected = load_dataset(save(tables[1], "clean.csv"))
    pd.testing.assert_frame_equal(test_set.X, expected.X)
    np.testing.assert_array_equal(test_set.y, expected.y)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mcdm_bc.diagnostics.NoticeWarning")
def test_run_and_model_remember_recodes(tables, save, tmp_path):
    raw_table, clean_table = tables
    study_path, model_path = tmp_path / "study.toml", tmp_path / "model.skops"
    save(raw_table[::2])
    study_path.write_text(f'data = "cases.csv"\nrecode = {json.dumps(RECODES)}\n')
    mcdm_bc.evaluate(study_path, out=tmp_path / "run", **RUN_OPTIONS)
    mcdm_bc.fit(tmp_path / "run", out=model_path)
    clean_model = mcdm_bc.fit(mcdm_bc.evaluate(save(clean_table[::2], "clean.csv"), **RUN_OPTIONS))
    expected = clean_model.predict_proba(clean_table[1::2])[:, 1]
    new_path = save(raw_table[1::2], "new.csv")
    for data in new_path, raw_table[1::2]:
        for entries in (), ["side:left=right"]:
            predictions = mcdm_bc.predict(model_path, data, recode=entries)
            assert predictions["probability"].tolist() == pytest.approx(expected)
        run = mcdm_bc.score(data, models=model_path)
        assert run.cases.y_true.sum() == 45
        assert run.candidates[0].predictions.probability == pytest.approx(expected)
    model = mcdm_bc.fit(
        mcdm_bc.evaluate(raw_table[::2], "diagnosis", recode=RECODES, **RUN_OPTIONS),
        X=raw_table[::2],
        y="diagnosis",
    )
    assert model.predict_proba(raw_table[1::2])[:, 1] == pytest.approx(expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mcdm_bc.diagnostics.NoticeWarning")
def test_formula_applies_recodes_units_and_yes_no_spellings(tables, save, mcdm, tmp_path):
    table = tables[0].rename(columns={"age": "age (years)"}).astype(object)
    table.loc[0, "age (years)"] = "79 years"
    table["smoker"] = ["Y", "N", "no", "yes"] * 60 + ["yes", "Y", "N"] * 20
    run = mcdm_bc.evaluate(save(table), "diagnosis", recode=RECODES, **RUN_OPTIONS)
    model = mcdm_bc.fit(run, out=tmp_path / "model.skops")
    formula = mcdm("describe", tmp_path / "model.skops", "--formula").stdout.strip()
    workbook = openpyxl.Workbook()
    workbook.active.append([*table, "risk"])
    for row, cells in enumerate(table[:12].itertuples(index=False), 2):
        workbook.active.append([*cells, re.sub(r"\b([A-Z])2\b", rf"\g<1>{row}", formula)])
    workbook.save(tmp_path / "sheet.xlsx")
    subprocess.run(["ssconvert", "--recalc", "sheet.xlsx", "sheet.csv"], cwd=tmp_path, check=True)
    expected = model.predict_proba(table[:12])[:, 1]
    assert pd.read_csv(tmp_path / "sheet.csv")["risk"].tolist() == pytest.approx(expected, abs=1e-6)
