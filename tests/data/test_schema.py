import json

import numpy as np
import pandas as pd
import pytest

from mcdm_bc.data import (
    UNSEEN_LEVEL,
    DataOptions,
    GroupingRule,
    StoredSchema,
    load_test_set,
    load_with_stored_schema,
)
from mcdm_bc.io import read_table
from mcdm_bc.persistence.data_schema import decode_schema, encode_schema
from tests.assertions import assert_diagnostic, raises_diagnostic


@pytest.fixture
def cases(cases):
    cases.insert(0, "patient_id", 1000 + np.arange(300) // 2)
    cases.insert(4, "grade", np.array(["1", "2", "3", "anaplastic"])[np.arange(300) % 4])
    return cases


@pytest.fixture
def training_set(load, cases):
    return load(cases)


@pytest.fixture
def schema(training_set):
    return decode_schema(json.loads(json.dumps(encode_schema(training_set.schema))))


@pytest.fixture
def make_table(save):
    return lambda frame, **csv_options: read_table(save(frame, "new.csv", **csv_options))


def encode_table(schema, table):
    encoded_table = schema.encode_features(table)
    return encoded_table.features, encoded_table.diagnostics


def test_schema_survives_a_json_round_trip(schema, training_set):
    assert schema == training_set.schema
    with raises_diagnostic("corrupt-schema"):
        decode_schema({"inputs": [1]})


def test_schema_contains_no_patient_values(schema, cases):
    (low, high), text = schema.inputs[0].expected_range, json.dumps(encode_schema(schema))
    assert low < cases["size"].min() < cases["size"].max() < high
    assert low % 1 == high % 10 == 0
    assert "1000" not in text


def test_columns_match_by_name_in_any_order_and_case(schema, training_set, cases, make_table):
    table = make_table(cases.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1))
    X, diagnostics = encode_table(schema, table)
    pd.testing.assert_frame_equal(X, training_set.X)
    assert diagnostics == ()
    assert schema.encode_target(table).tolist() == training_set.y.tolist()
    assert [schema.locate_columns(table.frame)[name] for name in schema.identifiers] == [
        "PATIENT_ID"
    ]


def test_missing_column_error_names_the_column(schema, cases, make_table):
    with raises_diagnostic("missing-column", ": 'size'", "'sise' is 'size'"):
        schema.encode_features(make_table(cases.rename(columns={"size": "sise"})))


def test_levels_match_when_the_new_column_reads_as_numbers(schema, training_set, cases, make_table):
    subset = cases.iloc[[2, 1, 0]].assign(grade=[3.0, np.nan, 1.0])
    X, diagnostics = encode_table(schema, make_table(subset))
    assert X["grade"].dtype == training_set.X["grade"].dtype
    assert (X["grade"].cat.codes.tolist(), diagnostics) == ([2, -1, 0], ())


def test_levels_match_when_the_new_column_reads_as_text(load, cases, make_table):
    schema = load(cases.assign(grade=np.arange(300) % 3 + 1), categorical=("grade",)).schema
    X, _ = encode_table(schema, make_table(cases.head(4)))
    assert X["grade"].tolist() == ["1", "2", "3", UNSEEN_LEVEL]


def test_unseen_levels_and_out_of_range_values_are_reported(schema, cases, make_table):
    cases.loc[:2, "side"] = "both"
    cases.loc[5:6, "size"] = 2000
    _, (range_diagnostic, level_diagnostic) = encode_table(schema, make_table(cases))
    assert_diagnostic(range_diagnostic, "out-of-range-value", "'size'", "2 values", "row 7")
    assert_diagnostic(level_diagnostic, "unseen-level", "'side'", "3 rows", "'both'")


@pytest.mark.parametrize("decimal_mark", ".,")
def test_invalid_number_error_names_the_row(schema, cases, make_table, decimal_mark):
    cases["size"] = cases["size"].astype(str).str.replace(".", decimal_mark)
    cases.loc[10, "size"] = "2l"
    with raises_diagnostic("invalid-number", "row 12, column 'size': '2l'"):
        schema.encode_features(make_table(cases, sep=";"))


@pytest.mark.parametrize("omitted_columns", [[], ["diagnosis"], ["diagnosis", "patient_id"]])
@pytest.mark.parametrize("header", [True, False])
def test_a_file_with_no_header_is_matched_by_position(
    load, cases, make_table, omitted_columns, header
):
    training_set = load(cases, header=header, target=6, group=1)
    table = make_table(cases.drop(columns=omitted_columns), header=False)
    pd.testing.assert_frame_equal(
        training_set.schema.encode_features(table).features, training_set.X
    )
    assert (training_set.schema.encode_target(table).max() < 0) == bool(omitted_columns)


@pytest.mark.parametrize("omitted_columns", [["patient_id"], ["patient_id", "age", "side"]])
def test_headerless_file_of_ambiguous_width_is_rejected(schema, cases, make_table, omitted_columns):
    with raises_diagnostic("ambiguous-columns"):
        schema.encode_features(make_table(cases.drop(columns=omitted_columns), header=False))


def test_target_of_a_new_table_is_encoded(schema, cases, make_table):
    table = make_table(cases.head(3).assign(diagnosis=["m", "", "B"]))
    assert schema.encode_target(table).tolist() == [1, -1, 0]
    assert schema.encode_target(make_table(cases.assign(diagnosis=""))).max() == -1
    with raises_diagnostic("unknown-name", "row 2, column 'diagnosis'", "'benign'"):
        schema.encode_target(make_table(cases.assign(diagnosis="benign")))


def test_a_test_set_has_the_codes_of_the_training_set(load, cases, save):
    is_test = (cases["patient_id"] % 4 == 1) & (cases["side"] == "right")
    training_set = load(cases[cases["patient_id"] % 4 != 1])
    test_set = load_test_set(training_set, save(cases[is_test].iloc[:, ::-1], "test.csv"))
    assert (test_set.classes, test_set.schema) == (training_set.classes, training_set.schema)
    assert test_set.X.dtypes.equals(training_set.X.dtypes)
    assert set(test_set.X["side"].cat.codes) == {1}
    assert test_set.y.tolist() == (cases["diagnosis"][is_test] == "M").tolist()
    assert not set(test_set.groups) & set(training_set.groups)
    assert len(set(test_set.groups)) == cases["patient_id"][is_test].nunique()


def test_test_set_with_training_patients_is_rejected(load, cases, save):
    cases = cases.drop(columns="grade")
    training_set, path = load(cases[::2]), save(cases[1::2], "test.csv")
    with raises_diagnostic("overlapping-groups", "test.csv: ", "'patient_id'", "150 test rows"):
        load_test_set(training_set, path)
    assert len(load_test_set(training_set, path, DataOptions(group="none")).y) == 150


def test_test_set_with_duplicates_of_training_rows_is_rejected(load, save):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 9)), columns=list("abcdefghi"))
    frame["label"] = np.arange(100) % 3 == 0
    with raises_diagnostic("overlapping-rows", "10 test rows", "row 2."):
        load_test_set(load(frame[:60]), save(frame[50:], "test.csv"))


def test_test_set_requires_the_target_and_every_class(training_set, cases, save):
    cases["patient_id"] += 1000
    with raises_diagnostic("missing-column", "'diagnosis'"):
        load_test_set(training_set, save(cases.drop(columns="diagnosis"), "test.csv"))
    with raises_diagnostic("missing-test-class", "'M'"):
        load_test_set(training_set, save(cases[:50], "test.csv"))


@pytest.mark.parametrize("column", [None, "patient_id"])
@pytest.mark.parametrize("by_duplicates", [False, True])
def test_stored_schema_reproduces_the_audited_dataset(cases, load, column, by_duplicates):
    if by_duplicates:
        cases = pd.concat([cases, cases[210:].assign(patient_id=2000 + np.arange(90))])
    expected = load(cases if column else cases.drop(columns="patient_id"))
    assert expected.grouping_rule == GroupingRule(column, by_duplicates)
    stored_schema = StoredSchema(expected.schema, expected.grouping_rule)
    actual = load_with_stored_schema(expected.source, DataOptions(), stored_schema)
    assert (actual.hash, actual.grouped_by) == (expected.hash, expected.grouped_by)
