import numpy as np
import pandas as pd
import pytest

from mcdm_bc.data import dataset_from_arrays, load_test_set
from mcdm_bc.data_options import DataOptions
from mcdm_bc.diagnostics import Option
from tests.assertions import assert_diagnostic, raises_diagnostic

ROWS = np.arange(300)
IS_MISSING = ROWS % 10 == 0
RNG = np.random.default_rng(3)


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (RNG.integers(30, 80, 300), 999),
        (RNG.normal(3, 2, 300).round(2), -99),
        (RNG.integers(100, 400, 300), -9),
        (RNG.integers(1, 6, 300), 99),
        (RNG.integers(0, 2, 300), 9),
        (RNG.normal(27, 4, 300).round(1), 999.9),
        (RNG.integers(1, 6, 300), np.resize([97, 98, 99], 300)),
        (RNG.integers(30, 80, 300), np.resize([-9, 999, 888], 300)),
        (np.random.default_rng(0).normal(118, 18, 300).round(), 0),
        (np.random.default_rng(0).integers(25, 90, 300), -1),
        (np.random.default_rng(0).normal(32, 6, 300).round(1), np.resize([0, 0, -9], 300)),
    ],
)
def test_outlying_sentinel_is_read_as_missing(load, cases, values, code):
    cases["x"] = np.where(IS_MISSING, code, values)
    dataset = load(cases)
    assert dataset.X["x"].isna().tolist() == IS_MISSING.tolist()
    assert_diagnostic(dataset.notices, "missing-value-code", Option("keep", "x"))
    assert load(cases, keep=("x",)).X["x"].tolist() == cases["x"].tolist()


@pytest.mark.parametrize(
    ("scale", "codes"),
    [
        ([1, 2], [9]),
        ([1, 2], [7, 7]),
        ([1, 2], [7, 9, 9, 9]),
        ([0, 1], [9]),
        ([1, 2, 3, 4, 5], [7, 7, 7, 9, 9]),
        ([1, 2, 3, 4, 5, 6], [9, 9]),
    ],
)
def test_rare_survey_codes_are_read_as_missing(load, cases, scale, codes):
    cases["x"] = np.r_[codes, np.resize(scale, 300 - len(codes))]
    assert load(cases).X["x"].isna().tolist() == (len(codes) > ROWS).tolist()
    assert load(cases, keep=("x",)).X["x"].tolist() == cases["x"].tolist()


def test_sentinel_in_nearly_every_row_is_read_as_missing(load, cases):
    assert load(cases.assign(x=np.where(ROWS < 4, 0, -9))).X["x"].notna().sum() == 4


@pytest.mark.parametrize(
    "values",
    [
        np.resize(np.arange(60, 100), 300),
        np.resize(np.arange(-9, 10), 300),
        np.resize(np.arange(10), 300),
        np.r_[RNG.integers(0, 3, 299), 9],
        np.repeat([1, 2, 3, 4, 5, 9], [180, 80, 28, 8, 2, 2]),  # a count with a decaying tail
        np.repeat([1, 2, 3, 4, 8], [100, 80, 60, 57, 3]),
        np.resize([3, 6, 7], 300),
        np.resize(np.arange(-1, 40), 300),
        np.r_[RNG.integers(1_000, 30_000, 47), [99_999] * 3, np.zeros(250)],
    ],
)
def test_nines_within_the_data_range_are_kept(load, cases, values):
    assert load(cases.assign(x=values)).X["x"].notna().all()


@pytest.mark.parametrize(("labels", "code"), [((0, 1), -99), ((1, 2), 9), (("B", "M"), "-")])
def test_sentinel_in_the_target_is_a_missing_label(load, cases, labels, code):
    cases["diagnosis"] = [code if row % 10 == 0 else labels[row >= 210] for row in range(300)]
    dataset = load(cases)
    assert list(dataset.class_counts.values()) == [189, 81]
    assert_diagnostic(dataset.notices, "unlabelled-rows", "30 rows")
    assert len(load(cases, keep=("diagnosis",)).classes) == 3


def test_minus_is_a_class_if_plus_is_a_class(load, cases):
    assert len(load(cases.assign(diagnosis=np.resize(["-", "+", "±"], 300))).classes) == 3


def test_zero_code_applies_to_a_test_table(load, save, cases):
    cases["glucose"] = np.where(IS_MISSING, 0, 90 + ROWS % 47)
    dataset = load(cases)
    test_cases = cases.assign(size=cases["size"] + 0.5, glucose=np.where(ROWS == 5, 0, 100))
    test_set = load_test_set(dataset, save(test_cases), DataOptions())
    assert test_set.X["glucose"].isna().tolist() == (ROWS == 5).tolist()


def test_suspicious_zeros_diagnostic_suggests_a_valid_option(load, cases):
    cases["gluc"] = np.where(IS_MISSING, 0, RNG.integers(40, 190, 300))
    cases["cigarettes"] = np.where(ROWS % 3, RNG.integers(1, 40, 300), 0)
    (diagnostic,) = load(cases).notices
    assert_diagnostic(diagnostic, "suspicious-zeros", Option("missing", "gluc=0"))
    dataset = load(cases, missing=("GLUC=0",))
    assert (dataset.X.isna().sum()[["gluc", "cigarettes"]].tolist(), dataset.notices) == (
        [30, 0],
        (),
    )


@pytest.mark.parametrize("missing", ["not done", ["size=not done"], {"size": ["Not Done", -1]}])
def test_column_is_numeric_after_masking_a_text_code(cases, missing):
    cases["size"] = cases["size"].astype(object).mask(IS_MISSING, "not done")
    size = dataset_from_arrays(cases, "diagnosis", missing=missing).X["size"]
    assert (size.dtype, size.isna().sum()) == (np.float64, 30)


def test_table_wide_code_does_not_apply_to_patient_ids(load, cases):
    dataset = load(cases.assign(patient_id=ROWS // 3), missing=("50",))
    assert dataset.groups.tolist() == (ROWS // 3).tolist()
    assert dataset.X["age"].isna().sum() == (cases["age"] == 50).sum() > 0


def test_unused_code_and_unknown_column_are_reported(load, cases):
    assert_diagnostic(load(cases, missing=("age=-1",)).notices[0], "unused-missing-code", "'age'")
    with raises_diagnostic("unknown-name", "'age'", Option("missing")):
        load(cases, missing=("agee=0",))


@pytest.mark.parametrize(
    ("levels", "missing_count"), [(["EU", "AS"], 0), (["left", "right"], 100), (["YES", "NO"], 100)]
)
def test_na_is_a_level_among_abbreviations(load, cases, levels, missing_count):
    assert (
        load(cases.assign(x=np.resize(["NA", *levels], 300))).X["x"].isna().sum() == missing_count
    )


def test_na_is_a_level_in_a_categorical_dtype(cases):
    cases["x"] = pd.Categorical(np.resize(["NA", "Europe", "Asia"], 300))
    assert dataset_from_arrays(cases, "diagnosis").X["x"].notna().all()
