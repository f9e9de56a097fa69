"""A run of format 1 stores its grouping rule only as the text of `grouped_by`."""

from dataclasses import replace
from pathlib import Path

import pytest

import mcdm_bc
from mcdm_bc.data import GroupingRule
from mcdm_bc.options import replace_values
from mcdm_bc.persistence import load_run
from mcdm_bc.persistence.data_schema import decode_legacy_audit
from tests import datasets

FORMATS = Path(__file__).parent


@pytest.mark.parametrize(
    ("group_column", "grouped_by", "expected"),
    [
        (None, None, GroupingRule()),
        ("id", None, GroupingRule()),
        ("id", "id", GroupingRule("id")),
        (None, "copies of a case", GroupingRule(by_duplicates=True)),
        ("id", "copies of a case", GroupingRule(by_duplicates=True)),
        ("id", "id and copies of a case", GroupingRule("id", by_duplicates=True)),
    ],
)
def test_the_grouping_rule_is_decoded_from_its_text(group_column, grouped_by, expected):
    run = load_run(FORMATS / "1" / "run")
    run = replace(
        run,
        schema={**run.schema, "group": group_column},
        data=replace(run.data, grouped_by=grouped_by),
    )
    assert decode_legacy_audit(run).grouping_rule == expected


def test_only_a_run_of_an_earlier_audit_uses_its_stored_schema():
    assert decode_legacy_audit(load_run(FORMATS / "2" / "run")) is not None
    assert decode_legacy_audit(datasets.evaluate(*datasets.make_numeric())) is None


def test_run_of_an_earlier_audit_is_fitted_on_the_features_that_it_measured(tmp_path):
    """Audit version 2 read a glucose of 0 as a number, as `keep` does now."""
    X, y = datasets.make_numeric(300)
    X["glucose"] = (120 + 10 * X.pop("x0")).round().mask(X.index % 20 == 0, 0)
    path = datasets.write_csv(tmp_path / "cases.csv", X, y)
    run = datasets.evaluate(path, keep="glucose")
    expected = mcdm_bc.fit(run, "lr").predict_proba(X)
    assert run.data.hash != datasets.evaluate(path).data.hash

    config = replace_values(run.config, {"keep": ()})
    old_run = replace(run, config=config, schema={**run.schema, "audit": 2})
    assert mcdm_bc.fit(old_run, "lr").predict_proba(X) == pytest.approx(expected)
