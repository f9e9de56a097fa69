"""A column that is mostly numbers is numeric, and `inspect` names an isolated value."""

import json

import numpy as np
import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc.data import DataOptions, load_dataset, load_test_set
from mcdm_bc.diagnostics import Option
from mcdm_bc.io import ReadOptions
from tests.assertions import assert_diagnostic, has_diagnostic, raises_diagnostic


def replace_cells(frame, column, cells_by_index):
    frame = frame.astype({column: object})
    frame.loc[list(cells_by_index), column] = list(cells_by_index.values())
    return frame


def get_advice(diagnostic):
    return {option.name: option.value for option in diagnostic.find_parts(Option)}


@pytest.mark.parametrize("cell", ["3.99.", "not done", "<=5", "#DIV/0!", "12.2 cm"])
def test_stray_cell_stops_with_options_that_work(load, cases, cell):
    cases.loc[:180, "size"] = 3.99
    table = replace_cells(cases, "size", {40: cell})
    with raises_diagnostic("invalid-number", "row 42, column 'size'", repr(cell)) as error:
        load(table)
    advice = get_advice(error.value.diagnostic)
    assert advice.keys() == {"missing", "recode"}
    sizes = load(table, missing=(advice["missing"],)).X["size"]
    np.testing.assert_array_equal(sizes, cases["size"].mask(cases.index == 40))
    options = ReadOptions(recode=(advice["recode"].replace("NUMBER", "3.99"),))
    np.testing.assert_array_equal(load(table, read=options).X["size"], cases["size"])


@pytest.mark.parametrize("template", ["({})", "{}-"])
def test_column_with_accounting_negatives_is_not_dropped_as_an_id(load, cases, template):
    cells_by_index = {index: template.format(cases["size"][index]) for index in range(3, 180)}
    with raises_diagnostic("invalid-number", "row 5, column 'size'"):
        load(replace_cells(cases, "size", cells_by_index))


@pytest.mark.parametrize("numbers", [[0.8, 0.83, 0.85], [1, 2, 3], [0.8]])
@pytest.mark.parametrize("error", ["#NAME?", "#VALUE!"])
def test_mostly_spreadsheet_errors_are_not_a_level(load, cases, numbers, error):
    table = replace_cells(cases.assign(ratio=error), "ratio", dict(enumerate(numbers)))
    with raises_diagnostic("invalid-number", f"row {len(numbers) + 2}, column 'ratio'", error):
        load(table, target="diagnosis")


def test_spreadsheet_error_in_text_column_is_missing(load, cases):
    dataset = load(replace_cells(cases, "side", {3: "#REF!"}))
    assert list(dataset.X["side"].cat.categories) == ["left", "right"]
    assert np.flatnonzero(dataset.X["side"].isna()).tolist() == [3]
    assert_diagnostic(dataset.notices, "spreadsheet-error", "'side'", "#REF!")


def test_repeated_word_among_few_fractions_stops(load, cases):
    with raises_diagnostic("invalid-number", "row 5, column 'size'"):
        load(cases.assign(size=[0.5, 1.5, 2.5, "not done"] * 75))


@pytest.mark.parametrize("cell", ["2.5.", "clotted", "2,5"])
@pytest.mark.parametrize("decimals", [0, 1, 2])
def test_dropped_measurement_with_stray_cell_does_not_group_rows(load, cases, cell, decimals):
    cases["hormone"] = np.random.default_rng(0).lognormal(5 - decimals, 1, 300).round(decimals)
    dataset = load(
        replace_cells(cases, "hormone", {40: cell}), target="diagnosis", drop=("hormone",)
    )
    assert dataset.groups is None
    assert dataset.schema.identifiers == ()


@pytest.mark.parametrize(
    ("header", "suffix"),
    [("Size (mm)", " mm"), ("size [mg/dL]", "mg/dL"), ("size_mm", " mm"), ("Size (%)", "%")],
)
def test_unit_of_the_header_is_parsed(load, cases, header, suffix):
    table = replace_cells(cases, "size", {40: f"{cases['size'][40]}{suffix}"})
    dataset = load(table.rename(columns={"size": header}))
    np.testing.assert_array_equal(dataset.X[header], cases["size"])


def test_other_unit_stops(load, cases):
    table = replace_cells(cases, "size", {3: "12.2 mm", 40: "1.2 cm"})
    with raises_diagnostic("invalid-number", "row 42", "'1.2 cm'"):
        load(table.rename(columns={"size": "Size (mm)"}))


@pytest.mark.parametrize("spellings", [("Y", "N", "yes", "No "), ("TRUE", "0", "1", "no")])
def test_yes_no_spellings_merge(load, cases, spellings):
    smoker = load(cases.assign(smoker=[*spellings, "yes", "no"] * 50), target="diagnosis").X.smoker
    assert smoker.tolist() == smoker[:2].tolist() * 150
    assert smoker.nunique() == 2


def test_initial_is_not_merged_without_a_yes(load, cases):
    dataset = load(cases.assign(side=["N", "S", "NO"] * 100))
    assert list(dataset.X["side"].cat.categories) == ["N", "NO", "S"]


def test_yes_no_spellings_of_a_new_table_match_the_training_levels(cases, save):
    dataset = load_dataset(save(cases.assign(side=["Y", "N"] * 150)))
    path = save(cases.assign(side=["yes", "no"] * 150), "test.csv")
    test_set = load_test_set(dataset, path, DataOptions(group="none"))
    pd.testing.assert_frame_equal(test_set.X, dataset.X)


@pytest.mark.parametrize("age", [550, -300])
def test_inspect_names_an_isolated_value_with_options_that_work(cases, save, age):
    assert not has_diagnostic(mcdm_bc.inspect(save(cases)).notices, "isolated-value")
    cases.loc[40, "age"] = age
    path = save(cases)
    (notice,) = mcdm_bc.inspect(path).notices
    assert_diagnostic(notice, "isolated-value", f"'age' is {age} in row 42", "30 to 79")
    for name, value in get_advice(notice).items():
        inspection = mcdm_bc.inspect(path, **{name: value.replace("NUMBER", "55")})
        assert inspection.features.loc["age", ["min", "max"]].tolist() == [30, 79]


def test_inspect_shows_ranges_and_levels(cases, save, mcdm):
    path = save(cases)
    text = mcdm("inspect", path).stdout
    assert "30 to 79" in text
    assert "2 levels: left" in text
    _, age, side = json.loads(mcdm("inspect", path, "--format", "json").stdout)["features"]
    assert (age["min"], age["max"], side["min"]) == (30, 79, None)
