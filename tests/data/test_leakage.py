import numpy as np
import pandas as pd
import pytest

from mcdm_bc.data import dataset_from_arrays, load_dataset
from mcdm_bc.diagnostics import Option
from tests.assertions import assert_diagnostic, raises_diagnostic

ROWS = np.arange(300)
IS_POSITIVE = ROWS >= 210
NOISE = np.random.default_rng(2).random(300)

LEAKS = {
    "recoded": np.where(IS_POSITIVE, 4, 2),
    "worded": np.where(IS_POSITIVE, "cancer", "clear"),
    "nearly": np.where(IS_POSITIVE ^ (ROWS == 3), "cancer", "clear"),
    "invasive": (IS_POSITIVE & (NOISE < 0.7)).astype(int),
    "histology": np.array(["cyst", "fibroma", "ductal", "lobular"])[2 * IS_POSITIVE + ROWS % 2],
    "dose": np.where(IS_POSITIVE, NOISE * 50 + 1, 0),
    "grade": np.where(IS_POSITIVE, ROWS % 3 + 1, np.nan),
    "score": IS_POSITIVE + NOISE / 2,
    "Survival Months": (NOISE * 100).round(),
    "futime": (NOISE * 100).round(),
    "follow-up (days)": (NOISE * 100).round(),
    "time_to_recurrence": (NOISE * 100).round(),
    "OS_MONTHS": (NOISE * 100).round(),
    "DAYS_LAST_FOLLOWUP": (NOISE * 100).round(),
    "days_to_last_known_alive": (NOISE * 100).round(),
    "death_days_to": (NOISE * 100).round(),
    "OS_STATUS": np.where(NOISE < 0.2 + 0.3 * IS_POSITIVE, "1:DECEASED", "0:LIVING"),
    "Patient's Vital Status": np.where(NOISE < 0.3, "dead", "alive"),
    # A related outcome that is undefined for most positive cases.
    "recurred": np.where(NOISE < 0.25 + 0.4 * IS_POSITIVE, np.nan, IS_POSITIVE & (NOISE < 0.95)),
}


@pytest.mark.parametrize("name", LEAKS)
def test_leakage_blocks_loading_unless_dropped_or_kept(load, cases, name):
    cases[name] = LEAKS[name]
    with raises_diagnostic(
        "target-leakage", repr(name), Option("drop", name), Option("keep", name)
    ):
        load(cases)
    assert name not in load(cases, drop=(name,)).X
    dataset = load(cases, keep=(name,))
    assert name in dataset.X
    assert_diagnostic(dataset.notices, "kept-target-leakage", repr(name))


def test_recoded_multiclass_target_is_detected(load, cases):
    cases["diagnosis"] = np.array(["a", "b", "c"])[ROWS % 3]
    with raises_diagnostic("class-specific-values", "'code'"):
        load(cases.assign(code=ROWS % 3 * 10))


def test_rare_leaking_flag_is_detected_in_a_large_table():
    rng = np.random.default_rng(0)
    y = rng.random(100_000) < 0.005
    X = pd.DataFrame(
        {"age": rng.integers(1, 11, len(y)), "invasive": y & (rng.random(len(y)) < 0.7)}
    )
    with raises_diagnostic("target-leakage", Option("drop", "invasive")):
        dataset_from_arrays(X, y)


@pytest.mark.parametrize(
    "cells",
    [
        (IS_POSITIVE & (NOISE < 0.3)).astype(int),  # a specific sign that most positives lack
        (IS_POSITIVE | (NOISE < 0.4)).astype(int),  # a sensitive sign that many negatives have
        (IS_POSITIVE ^ (NOISE < 0.06)).astype(int),  # an accurate diagnostic test
        np.where(IS_POSITIVE, ROWS % 7 + 3, ROWS % 4 + 1),  # a scale whose top is all positive
    ],
)
def test_strong_legitimate_features_are_not_flagged(load, cases, cells):
    assert "sign" in load(cases.assign(sign=cells)).X


def test_wdbc_and_its_subsamples_are_not_flagged():
    wdbc = load_dataset("wdbc")
    rng = np.random.default_rng(0)
    for size in [30, 60, 120] * 5:
        rows = rng.choice(569, size, replace=False)
        assert dataset_from_arrays(wdbc.X.iloc[rows], wdbc.y[rows], positive=1).X.shape[1] == 30


def test_thousands_of_random_flags_give_no_false_positive():
    X = np.random.default_rng(0).random((46, 3000)) < 0.1
    assert not dataset_from_arrays(X.astype(int), np.arange(46) < 6).leaks


def test_separation_by_every_column_is_not_leakage():
    X = np.random.default_rng(0).normal(size=(300, 4)) + 20 * IS_POSITIVE[:, np.newaxis]
    assert dataset_from_arrays(X, IS_POSITIVE).X.shape == (300, 4)


def test_leakage_is_detected_in_a_frequency_table(load):
    frequency_table = pd.DataFrame(
        [[0, 0, 0, 900], [1, 0, 0, 800], [0, 0, 1, 10], [0, 1, 1, 30], [1, 1, 1, 50]],
        columns=["smoker", "invasive", "outcome", "n"],
    )
    with raises_diagnostic("class-specific-values", "'invasive'"):
        load(frequency_table, count="n")


def test_trait_of_few_patients_with_many_rows_is_not_leakage(load, cases):
    patient_ids = ROWS // 30
    assert "smoker" in load(cases.assign(patient_id=patient_ids, smoker=(patient_ids > 7) * 1)).X


def simulate_survival():
    """Return follow-up times in months and event indicators, for a study with staggered entry."""
    rng = np.random.default_rng(0)
    event_times, censoring_times = rng.exponential(90, 300), rng.uniform(40, 120, 300)
    return np.minimum(event_times, censoring_times).round(1), event_times < censoring_times


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("Relapse Free Status (Months)", "follow-up-name"),
        ("Überlebenszeit", "follow-up-name"),
        ("随访", "follow-up-distribution"),
        ("x3", "follow-up-distribution"),
    ],
)
def test_follow_up_time_is_detected_by_name_or_distribution(load, cases, name, code):
    months, has_event = simulate_survival()
    with raises_diagnostic(code, repr(name)):
        load(cases.assign(diagnosis=np.where(has_event, "dead", "alive"), **{name: months}))


@pytest.mark.parametrize(
    ("target", "name"), [("CVD", "TIMECVD"), ("stroke_status", "stroke_days"), ("Tod", "Tod_Tage")]
)
def test_time_column_named_after_the_target_is_detected(load, cases, target, name):
    cases = cases.rename(columns={"diagnosis": target}).assign(**{name: (NOISE * 900).round()})
    with raises_diagnostic("time-to-target-name", repr(name)):
        load(cases, target=target)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("egfr", np.random.default_rng(0).normal(np.where(IS_POSITIVE, 50, 85), 15)),
        ("psa", np.random.default_rng(0).gamma(np.where(IS_POSITIVE, 6, 1.5), 2)),
        ("sleep_time", NOISE * 9),
        ("days_since_last_followup", NOISE * 90),
        ("er_status", NOISE.round()),
        ("months_since_diagnosis", NOISE * np.where(IS_POSITIVE, 30, 60)),
    ],
)
def test_legitimate_measurements_are_not_follow_up_times(load, cases, name, cells):
    assert name in load(cases.assign(**{name: cells.round(1)})).X
