import numpy as np
import pytest

from mcdm_bc.diagnostics import Option
from mcdm_bc.io import ReadOptions
from tests.assertions import assert_diagnostic, raises_diagnostic


def assign_labels(cases, first_label, second_label, second_count=90):
    return cases.assign(
        diagnosis=[first_label] * (300 - second_count) + [second_label] * second_count
    )


@pytest.mark.parametrize("name", ["Diagnosis", "CLASS", "label", "target", "Outcome"])
def test_target_is_inferred_from_its_name(load, cases, name):
    assert load(cases.rename(columns={"diagnosis": name})).target == name


def test_ambiguous_target_error_ranks_the_candidates(load, cases):
    with raises_diagnostic("ambiguous-target", "cases.csv: ", "'result' ('B' and 'M') and 'side'"):
        load(cases.rename(columns={"diagnosis": "result"}))


def test_two_target_like_names_are_ambiguous(load, cases):
    with raises_diagnostic("ambiguous-target", Option("target")):
        load(cases.rename(columns={"side": "outcome"}))


@pytest.mark.parametrize(
    ("first_label", "second_label", "second_count", "positive"),
    [
        ("B", "M", 90, "M"),
        (2, 4, 90, "4"),
        (0, 2, 90, "2"),
        (False, True, 90, "True"),
        ("no", "yes", 150, "yes"),
        ("Malignant", "Benign", 30, "Malignant"),
        ("M", "B", 30, "M"),
        ("positive", "negative", 30, "positive"),
        (0, 1, 149, "1"),
        ("dead", "alive", 30, "dead"),
        ("cancer", "no_cancer", 90, "cancer"),
        ("disease", "healthy", 90, "disease"),
        ("malignant", "benign tumour", 90, "malignant"),
        ("ckd", "notckd", 90, "ckd"),
        ("recurrence-events", "no-recurrence-events", 90, "recurrence-events"),
        ("Relapse", "Relapse-free", 90, "Relapse"),
        ("not survived", "survived", 90, "not survived"),
        ("unhealthy", "healthy", 90, "unhealthy"),
        ("Abnormal", "Normal", 90, "Abnormal"),
        ("sepsis", "control", 90, "sepsis"),
        ("ja", "nein", 90, "ja"),
        ("bösartig", "gutartig", 90, "bösartig"),
        ("Rezidiv", "rezidivfrei", 90, "Rezidiv"),
        ("décédé", "vivant", 90, "décédé"),
        ("oui", "non", 90, "oui"),
        ("sí", "no", 90, "sí"),
        ("doente", "saudável", 90, "doente"),
        ("R", "N", 90, "R"),
        ("<=50K", ">50K", 90, ">50K"),
    ],
)
def test_unambiguous_positive_class_is_inferred(
    load, cases, first_label, second_label, second_count, positive
):
    frame = assign_labels(cases, first_label, second_label, second_count)
    dataset = load(frame)
    assert dataset.positive == dataset.classes[1] == positive
    assert dataset.y.tolist() == (frame["diagnosis"].astype(str) == positive).tolist()


@pytest.mark.parametrize(
    ("first_label", "second_label", "second_count"),
    [
        (1, 0, 30),
        (0, 1, 150),
        (2, 1, 134),
        ("a", "b", 120),
        ("a", "b", 10),
        ("M", "F", 30),
        (2, 1, 30),
        ("nodule", "cyst", 30),
        ("cancer", "tumour", 30),
    ],
)
def test_ambiguous_positive_class_requires_the_option(
    load, cases, first_label, second_label, second_count
):
    with raises_diagnostic("ambiguous-positive-class", Option("positive", str(second_label))):
        load(assign_labels(cases, first_label, second_label, second_count))


@pytest.mark.parametrize("positive", ["0", 0, 0.0, "0.0", "false"])
def test_positive_option_accepts_equivalent_values(load, cases, positive):
    assert load(assign_labels(cases, 1, 0), positive=positive).class_counts == {"1": 210, "0": 90}


def test_an_unknown_positive_class_lists_the_classes(load, cases):
    with raises_diagnostic("unknown-name", "'sick'", "B, M"):
        load(cases, positive="sick")


def test_labels_that_differ_in_case_are_one_class(load, cases):
    cases.loc[[0, 299], "diagnosis"] = ["b", " m "]
    assert load(cases).class_counts == {"B": 210, "M": 90}


def test_unlabelled_rows_are_dropped_and_reported(load, cases):
    cases.loc[[0, 1, 2], "diagnosis"] = ["", "?", "Unknown"]
    dataset = load(cases)
    assert dataset.X["size"].tolist() == cases["size"][3:].tolist()
    assert_diagnostic(
        dataset.notices, "unlabelled-rows", "3 rows", "'diagnosis'", "rows 2, 3 and 4"
    )


def test_text_in_a_dropped_row_does_not_change_the_column_dtype(load, cases):
    cases = cases.astype({"size": object})
    cases.loc[5, ["size", "diagnosis"]] = ["not done", ""]
    assert load(cases).X["size"].dtype == np.float64


def test_positive_option_makes_a_multiclass_target_one_vs_rest(load, cases):
    cases.loc[:49, "diagnosis"] = "cyst"
    multiclass, binary = load(cases), load(cases, positive="m")
    assert (multiclass.class_counts, multiclass.positive) == ({"B": 160, "cyst": 50, "M": 90}, None)
    assert (binary.class_counts, binary.positive) == ({"not M": 210, "M": 90}, "M")


def test_singleton_class_error_names_the_row(load, cases):
    cases.loc[7, "diagnosis"] = "BB"
    with raises_diagnostic(
        "singleton-class",
        "row 9, column 'diagnosis'",
        "'BB'",
        Option("recode", "diagnosis:BB=LABEL"),
    ):
        load(cases)
    dataset = load(cases, read=ReadOptions(recode=("diagnosis:BB=B",)))
    assert dataset.class_counts == {"B": 210, "M": 90}


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("B", ("single-class", "'B'")),
        (np.arange(300) / 7, ("continuous-target", "300 ")),
        ("?", ("no-labels", "'diagnosis'")),
    ],
)
def test_invalid_target_is_rejected(load, cases, labels, expected):
    with raises_diagnostic(*expected):
        load(cases.assign(diagnosis=labels), target="diagnosis")
