import pickle

import numpy as np
import pytest

from mcdm_bc.data import (
    AuditError,
    convert_array_to_table,
    dataset_from_arrays,
    prefix_table_errors,
)
from mcdm_bc.diagnostics import Cell, Diagnostic, Option
from mcdm_bc.exceptions import InputError
from tests.assertions import assert_diagnostic, raises_diagnostic


@pytest.mark.parametrize("source", ["file", "frame"])
def test_only_diagnostics_with_cell_values_are_marked(cases, load, source):
    cases["ward"] = ["SECRET", *np.resize(["Secret", "other"], 299)]
    cases["grade"] = np.resize(["1", "2", "3", "secret"], 300)
    cases["therapy"] = np.where(cases["diagnosis"] == "M", "secret", cases["side"])
    cases["patient_id"] = np.arange(300) // 2
    cases.loc[5, "diagnosis"] = None
    if source == "file":
        dataset = load(cases, keep=("therapy",))
    else:
        dataset = dataset_from_arrays(cases, "diagnosis", keep="therapy")
    assert all(isinstance(diagnostic, Diagnostic) for diagnostic in dataset.notices)
    has_cell_values = [diagnostic.has_cell_values for diagnostic in dataset.notices]
    assert has_cell_values == ["secret" in diagnostic.lower() for diagnostic in dataset.notices]
    assert (sum(has_cell_values), len(has_cell_values)) == (3, 5)


def test_new_table_diagnostics_mark_cell_values(cases, load):
    schema = load(cases).schema
    new_table = convert_array_to_table(cases.head(3).assign(size=np.nan, age=4242, side="secret"))
    diagnostics = schema.encode_features(new_table).diagnostics
    assert [diagnostic.has_cell_values for diagnostic in diagnostics] == [False, True, True]


def test_missing_value_codes_are_marked_as_cells(cases, load):
    cases["age"] = cases["age"].mask(cases.index % 10 == 0, 999)
    cases.loc[[1, 2], "diagnosis"] = "-99"
    cells = {diagnostic.code: diagnostic.find_parts(Cell) for diagnostic in load(cases).notices}
    assert cells["missing-value-code"] == [Cell("999")]
    assert cells["missing-label-code"] == [Cell("'-99'")]


def test_audit_error_embeds_the_diagnostic_of_each_finding(cases, load):
    cases["diagnosis"] = cases["diagnosis"].map({"B": "kappa", "M": "lambda"})
    with pytest.raises(AuditError) as error_info:
        load(cases.assign(copy=cases["diagnosis"]))
    error = error_info.value
    assert [finding.reason.code for finding in error.findings] == [
        "ambiguous-positive-class",
        "target-leakage",
    ]
    for diagnostic in error.diagnostic, pickle.loads(pickle.dumps(error)).diagnostic:
        assert_diagnostic(diagnostic, "ambiguous-positive-class", Option("positive", "kappa"))
        assert_diagnostic(diagnostic, "target-leakage", Option("drop", "copy"))


def test_an_error_names_its_table_once(cases, load):
    with (
        pytest.raises(InputError) as error_info,
        prefix_table_errors("a.csv"),
        prefix_table_errors("a.csv"),
    ):
        raise InputError("example", t"invalid.")
    assert str(error_info.value) == "a.csv: invalid."
    cases["size"] = cases["size"].astype(object).mask(cases.index == 3, "2O.5")
    with raises_diagnostic("invalid-number") as error_info:
        load(cases)
    assert str(error_info.value).count("cases.csv") == 1
