import json

import numpy as np
import pandas as pd
import pytest

from mcdm_bc.data import MAX_LEVELS, load_dataset
from mcdm_bc.data.variable import to_numeric_variable
from mcdm_bc.diagnostics import Option
from mcdm_bc.persistence.data_schema import encode_schema
from tests.assertions import assert_diagnostic, raises_diagnostic

ROWS = np.arange(300)
FEATURES = ["size", "age", "side"]


def draw_integers(low, high):
    return np.random.default_rng(1).integers(low, high, 300)


@pytest.mark.parametrize(
    ("name", "cells", "code"),
    [
        ("id", ROWS, "identifier-column"),
        ("whatever", ROWS + 1, "row-number-column"),
        ("whatever", np.random.default_rng(0).permutation(400)[:300] + 5000, "row-number-column"),
        ("PatientID", draw_integers(10**6, 10**7), "identifier-column"),
        ("Sample code number", draw_integers(10**6, 10**7), "identifier-column"),
        ("ref", [f"AB{i:x}-{i * 7}" for i in ROWS], "identifier-column"),
        ("Name", [f"Given{i} Family{i}" for i in ROWS], "personal-column"),
        ("blank", np.nan, "empty-column"),
        ("site", "north", "constant-column"),
        ("dose", 2.5, "constant-column"),
        ("seen", pd.date_range("2020-01-01", periods=300), "date-column"),
        ("seen", [f"{1 + i % 28}/{1 + i % 12}/2021" for i in ROWS], "date-column"),
        ("seen", [f"{1 + i % 3} Mar 2021" for i in ROWS], "date-column"),
        ("biopsy_date", 20200101 + draw_integers(0, 28), "date-column"),
        ("seen", 20200101 + draw_integers(0, 28), "date-column"),
        ("seen", draw_integers(44_000, 45_000), "date-column"),
        ("notes", [f"firm mass noted {i} days ago" for i in ROWS], "free-text-column"),
    ],
)
def test_non_feature_columns_are_dropped_with_a_reason(load, cases, name, cells, code):
    cases.insert(1, name, cells)
    dataset = load(cases)
    assert list(dataset.X) == FEATURES
    assert_diagnostic(dataset.dropped[name], code)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("platelets", draw_integers(150_000, 400_000)),
        ("salary", draw_integers(370, 500) * 100),
        ("PT", draw_integers(10, 90)),
        ("pT", [f"T{i}" for i in draw_integers(1, 5)]),
        ("patient_age", draw_integers(20, 90)),
        ("patient", np.array(["in", "out", "day"])[draw_integers(0, 3)]),
        ("episode_number", draw_integers(1, 6)),
        ("lipid", draw_integers(100, 900)),
        ("NO", draw_integers(1, 200)),
        ("time_in_hospital", draw_integers(1, 15)),
        ("band", np.array(["10-14", "15-19", "5-9"])[draw_integers(0, 3)]),
        ("size [mm] <50", draw_integers(1, 50)),
    ],
)
def test_features_that_resemble_ids_are_kept_as_first_column(load, cases, name, cells):
    cases.insert(0, name, cells)
    dataset = load(cases)
    assert (list(dataset.X), dataset.groups) == ([name, *FEATURES], None)


def test_headerless_first_column_of_large_integers_is_an_id(load, cases):
    cases.insert(0, "id", draw_integers(1_000_000, 1_000_900))
    dataset = load(cases, header=False, target=5)
    assert list(dataset.X) == ["2", "3", "4"]
    assert dataset.groups.max() + 1 == cases["id"].nunique() < 300


def test_keep_and_drop_override_column_selection(load, cases):
    dataset = load(cases.assign(id=ROWS, dose=1), keep=("ID", "dose"), drop=(2,))
    assert list(dataset.X) == ["size", "side", "id", "dose"]
    assert {name: reason.code for name, reason in dataset.dropped.items()} == {
        "age": "requested-drop"
    }


def test_kept_date_is_encoded_as_days_since_epoch(load, cases):
    cases["seen"] = pd.date_range("1970-01-11", periods=300)[
        np.random.default_rng(0).permutation(300)
    ]
    assert sorted(load(cases, keep=("seen",)).X["seen"]) == list(range(10, 310))


def test_kept_date_in_ambiguous_format_is_rejected(load, cases):
    with raises_diagnostic("invalid-date", "row 2, column 'seen'", "YYYY-MM-DD"):
        load(cases.assign(seen=[f"0{1 + i % 9}/02/2024" for i in ROWS]), keep=("seen",))


def test_kept_identifiers_and_text_are_not_in_the_schema(load, cases):
    cases["mrn"] = [f"secret{i}" for i in ROWS]
    cases["notes"] = [f"a secret note number {i}" for i in ROWS]
    dataset = load(cases, keep=("mrn", "notes"))
    assert dataset.X["mrn"].nunique() == 300
    assert "secret" not in json.dumps(encode_schema(dataset.schema))


def test_high_cardinality_codes_stay_one_categorical_column(load, cases):
    frame = pd.concat([cases] * 10, ignore_index=True).assign(size=np.arange(3000) % 977 / 10)
    frame["icd"] = [f"{'CDE'[i % 3]}{i}" for i in np.random.default_rng(0).permutation(3000) % 400]
    dataset = load(frame)
    assert dataset.X["icd"].dtype == "category"
    assert_diagnostic(dataset.notices, "high-cardinality", "400 levels", MAX_LEVELS)


def test_numeric_column_is_categorical_by_name_or_option(load, cases):
    dataset = load(
        cases.assign(ward_id=draw_integers(1, 12), shape=draw_integers(1, 4)),
        categorical=("shape",),
    )
    assert list(dataset.X["ward_id"].cat.categories) == [str(i) for i in range(1, 12)]
    assert list(dataset.X["shape"].cat.categories) == ["1", "2", "3"]


def test_question_mark_is_missing_and_none_is_a_level(load, cases):
    cases = cases.astype({"age": object})
    cases.loc[:9, ["age", "side"]] = ["?", "None"]
    dataset = load(cases)
    assert [feature["missing"] for feature in dataset.features] == [0, 10, 0]
    assert (dataset.X["side"] == "None").sum() == 10


def test_checkbox_column_is_not_constant(load, cases):
    dataset = load(cases.assign(smoker=np.where(ROWS % 3, np.nan, 1)))
    assert dataset.features[-1] == {"name": "smoker", "kind": "categorical", "missing": 200}


def test_levels_are_case_insensitive_except_genotypes(load, cases):
    cases["gene"] = np.array(["AA", "Aa", "aa"])[draw_integers(0, 3)]
    cases.loc[0, "side"] = "LEFT"
    dataset = load(cases)
    assert list(dataset.X["side"].cat.categories) == ["left", "right"]
    assert list(dataset.X["gene"].cat.categories) == ["AA", "Aa", "aa"]


@pytest.mark.parametrize(
    ("column", "typo", "code"),
    [
        ("size", "2O.5", "invalid-number"),
        ("age", "4o", "invalid-number"),
        ("size", "inf", "invalid-number"),
    ],
)
def test_invalid_number_error_names_the_row(load, cases, column, typo, code):
    cases = cases.astype({column: object})
    cases.loc[40, column] = typo
    with raises_diagnostic(code, f"row 42, column '{column}'"):
        load(cases)
    assert column not in load(cases, drop=(column,)).X


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"drop": ("sise",)}, ("unknown-name", "cases.csv: ", "'sise'", "'size'")),
        (
            {"drop": ("age",), "keep": ("age",)},
            ("conflicting-roles", Option("drop"), Option("keep")),
        ),
        (
            {"target": "diagnosis", "group": "diagnosis"},
            ("conflicting-roles", Option("target"), Option("group")),
        ),
        ({"drop": ("size", "age", "side")}, ("no-features", Option("keep"))),
    ],
)
def test_invalid_column_options_are_rejected(load, cases, options, expected):
    with raises_diagnostic(*expected):
        load(cases, **options)


def test_ten_significant_digits_are_not_rounded():
    values = [0.0071116601, -0.01234567891, 0.1234567891, 12345.67891]
    assert to_numeric_variable(pd.Series(values)).values.tolist() == values


@pytest.mark.parametrize("unit", [" mm", "kg", " mg/dL", "°C"])
@pytest.mark.parametrize("distinct_count", [20, 300])
def test_numbers_with_a_unit_are_rejected(cases, save, unit, distinct_count):
    path = save(cases.assign(reading=[f"{row % distinct_count + 0.5}{unit}" for row in ROWS]))
    with raises_diagnostic("number-with-unit", "row 2, column 'reading'"):
        load_dataset(path)


def test_few_distinct_numbers_with_a_unit_are_categorical(cases, save):
    dataset = load_dataset(save(cases.assign(dose=[f"{5 * (row % 4)} mg" for row in ROWS])))
    assert dataset.X["dose"].nunique() == 4


def test_serial_dates_are_distinguished_from_incomes(load, cases):
    days = draw_integers(37_000, 46_000)
    dataset = load(
        cases.assign(income=draw_integers(37_000, 51_000), seen=days + 2 * (days % 7 < 2))
    )
    assert list(dataset.dropped) == ["seen"]


def test_sorted_first_column_of_measurements_is_kept(load, cases):
    cases = cases.sample(frac=1, random_state=0)
    cases.insert(0, "volume", 100 + np.cumsum(draw_integers(1, 120)))
    assert load(cases).dropped == {}


def test_too_large_value_error_names_the_column(load, cases):
    with raises_diagnostic("value-too-large", "column 'size'"):
        load(cases.assign(size=cases["size"] * 1e300))
