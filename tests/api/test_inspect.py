import json
import warnings

import pandas as pd
import pytest

import mcdm_bc
from tests import datasets
from tests.assertions import matches_diagnostic


@pytest.fixture
def table():
    X, y = datasets.make_numeric()
    return X.assign(constant=1, leak=y + X["x3"] / 1_000, outcome=y)


def test_inspect_matches_the_json_of_the_command(table, mcdm, tmp_path):
    path = tmp_path / "cases.csv"
    table.to_csv(path, index=False)
    expected = json.loads(mcdm("inspect", path, "--target", "outcome", "--format", "json").stdout)
    with warnings.catch_warnings(action="error", category=mcdm_bc.NoticeWarning):
        inspection = mcdm_bc.inspect(path, "outcome")
    assert inspection.features["auc"].to_dict() == pytest.approx(
        {feature["name"]: feature["auc"] for feature in expected["features"]}
    )
    assert list(inspection.dropped) == [column["name"] for column in expected["dropped"]]
    assert [finding.column for finding in inspection.stops] == ["leak"]
    assert [notice.format_for_cli() for notice in inspection.notices] == expected["notices"]
    assert len(inspection.correlations) == len(expected["correlations"])


def test_a_frame_and_a_label_vector_give_the_same_profile(table):
    expected = mcdm_bc.inspect(table, "outcome").features
    actual = mcdm_bc.inspect(table.drop(columns="outcome"), table["outcome"]).features
    pd.testing.assert_frame_equal(actual, expected)
    pd.testing.assert_frame_equal(mcdm_bc.inspect(table).features, expected)


def test_the_suggested_option_resolves_an_audit_error(table):
    inspection = mcdm_bc.inspect(table, "outcome")
    assert matches_diagnostic(inspection.stops[0].reason, "target-leakage", "drop='leak'")
    assert mcdm_bc.inspect(table, "outcome", drop="leak").stops == ()


def test_an_array_without_labels_is_profiled():
    X, _ = datasets.make_numeric()
    inspection = mcdm_bc.inspect(X.to_numpy())
    assert len(inspection.features) == 4
    assert "y=" in inspection.stops[0].reason
    assert "Classes" not in repr(inspection)


def test_the_repr_has_the_classes_and_the_findings(table):
    text = repr(mcdm_bc.inspect(table, "outcome"))
    for expected in "120 cases", "1: 36 (positive)", "x0", "Dropped 'constant'", "drop='leak'":
        assert expected in text
    assert "--drop" not in text
