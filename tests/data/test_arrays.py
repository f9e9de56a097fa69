import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcdm_bc.data import (
    DataOptions,
    compute_profile,
    convert_array_to_table,
    dataset_from_arrays,
    inspect_arrays,
    load_dataset,
)
from mcdm_bc.diagnostics import Option
from mcdm_bc.exceptions import InputError
from mcdm_bc.persistence.data_schema import decode_schema, encode_schema
from tests.assertions import assert_diagnostic, raises_diagnostic


def test_arrays_and_file_give_the_same_dataset(load, cases):
    cases = cases.assign(patient_id=np.arange(300) // 3, dose=1)
    file_dataset = load(cases)
    reindexed_frame = cases.set_axis(np.arange(300)[::-1])
    for dataset in (
        dataset_from_arrays(cases.drop(columns="diagnosis"), cases["diagnosis"].tolist()),
        dataset_from_arrays(reindexed_frame, "diagnosis"),
    ):
        pd.testing.assert_frame_equal(dataset.X, file_dataset.X)
        assert (dataset.hash, dataset.dropped) == (file_dataset.hash, file_dataset.dropped)


def test_target_column_in_x_is_leakage(cases):
    with raises_diagnostic(
        "recoded-target", Option("drop", "diagnosis"), Option("keep", "diagnosis")
    ):
        dataset_from_arrays(cases, cases["diagnosis"])


@pytest.mark.parametrize(
    "labels",
    [("0", "1"), ("01", "02"), (0, 1), (0.0, 1.0), (0.5, 1.5), (False, True), ("False", "True")],
)
@pytest.mark.parametrize("container", [list, np.array, pd.Categorical])
def test_label_types_survive_schema_round_trip(cases, labels, container):
    y = container([labels[is_positive] for is_positive in cases.pop("diagnosis") == "M"])
    for arguments in (cases, y), (cases.assign(label=y), "label"):
        schema = dataset_from_arrays(*arguments, positive=labels[1]).schema
        restored_labels = decode_schema(
            json.loads(json.dumps(encode_schema(schema)))
        ).typed_classes.tolist()
        assert [(type(label), label) for label in restored_labels] == [
            (type(label), label) for label in labels
        ]


def test_file_labels_are_converted_to_integers_or_booleans(load, cases):
    is_positive = cases["diagnosis"] == "M"
    for labels, dtype_kind in (is_positive, "b"), (is_positive * 1, "i"), (cases["diagnosis"], "O"):
        assert load(cases.assign(diagnosis=labels)).schema.typed_classes.dtype.kind == dtype_kind


def test_tilde_in_path_is_expanded(cases, save, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = save(cases)
    assert load_dataset("~/cases.csv").source == str(path)


def test_groups_and_counts_can_be_passed_as_arrays(cases):
    X = cases[["size", "age"]].to_numpy()
    dataset = dataset_from_arrays(
        X, cases["diagnosis"], groups=np.arange(300) // 3, counts=[2] * 300
    )
    assert dataset.groups.tolist() == (np.arange(600) // 6).tolist()
    assert (list(dataset.X), dataset.dropped) == (["1", "2"], {})
    encoded_table = dataset.schema.encode_features(convert_array_to_table(X))
    assert (encoded_table.features.to_numpy().tolist(), encoded_table.diagnostics) == (
        X.tolist(),
        (),
    )


def test_binary_last_column_is_not_matched_to_the_target(cases):
    X = np.column_stack([np.ones(300), cases["size"], cases["age"] > 50])
    dataset = dataset_from_arrays(X, (cases["diagnosis"] == "M") * 1)
    pd.testing.assert_frame_equal(
        dataset.schema.encode_features(convert_array_to_table(X)).features, dataset.X
    )


def test_pandas_dtypes_are_converted_to_float_or_category(cases):
    X = pd.DataFrame(
        {
            "nullable": cases["age"].astype("Int64").mask(cases.index < 5),
            "coded": (cases["age"] % 3).astype("category"),
            "flag": cases["age"] > 50,
            "single": cases["size"].astype("float32"),
        }
    )
    dataset = dataset_from_arrays(X, cases["diagnosis"].astype("category"))
    assert dataset.X.dtypes.astype(str).tolist() == ["float64", "category", "category", "float64"]
    assert dataset.X["nullable"].isna().sum() == 5


@pytest.mark.parametrize(
    ("X", "y", "expected"),
    [
        (np.zeros(10), np.zeros(10), ("invalid-shape", "(10,)")),
        (np.zeros((10, 2)), np.zeros(9), ("invalid-shape", "10 rows")),
        (np.zeros((10, 2)), np.zeros((10, 2)), ("invalid-shape", "10 rows")),
        (np.zeros((10, 2)), None, ("missing-target",)),
        (
            np.eye(10),
            [0, 1] * 5,
            ("ambiguous-positive-class", Option("positive", "0"), Option("positive", "1")),
        ),
    ],
)
def test_invalid_arrays_are_rejected(X, y, expected):
    with raises_diagnostic(*expected):
        dataset_from_arrays(X, y)


def test_hash_depends_on_content_but_not_on_column_names_or_format(load, cases):
    base_hash = load(cases).hash
    uppercase_frame = cases.assign(side=cases["side"].str.upper(), age=cases["age"] * 1.0)
    assert load(uppercase_frame.rename(columns={"size": "mm"})).hash == base_hash
    assert load(cases, header=False, target=4).hash == base_hash
    modified_datasets = [
        load(cases.assign(age=cases["age"].mask(cases.index == 9, 81))),
        load(cases.assign(diagnosis=cases["diagnosis"].mask(cases.index == 9, "M"))),
        load(cases.assign(patient_id=np.arange(300) // 2)),
        load(cases, positive="B"),
    ]
    assert len({base_hash, *(dataset.hash for dataset in modified_datasets)}) == 5


@given(st.lists(st.floats(-1e30, 1e30) | st.just(np.nan), min_size=6, max_size=6))
def test_numbers_keep_at_least_seven_digits(values):
    X = pd.DataFrame({"x": [*values, 0.5, 1.5]})
    dataset = dataset_from_arrays(X, [0, 1] * 4, positive=1, keep="x")
    np.testing.assert_allclose(dataset.X["x"], X["x"], rtol=5e-7)


CELLS = st.sampled_from(
    [0, 1, 2, -0.0, 1.5, 1e300, np.inf, None, "", "?", "a", "A", "yes", "2020-01-02", True, "--x '"]
)
NAMES = st.sampled_from(["id", "patient", "time", "count", "x", "X", "date", "name", "1", "y", ""])


@given(st.data(), st.lists(NAMES, min_size=1, max_size=4), st.integers(4, 12))
def test_any_table_gives_a_dataset_or_an_input_error(data, names, row_count):
    pools = [data.draw(st.lists(CELLS, min_size=1, max_size=3)) for _ in names]
    X = pd.DataFrame(
        [[data.draw(st.sampled_from(pool)) for pool in pools] for _ in range(row_count)],
        columns=names,
    )
    keep = data.draw(st.lists(st.integers(1, len(names)), max_size=2))
    try:
        dataset = dataset_from_arrays(X, np.arange(row_count) % 2, positive=1, keep=keep)
    except InputError as error:
        message = str(error)
    else:
        assert len(compute_profile(dataset).features) == dataset.X.shape[1]
        pd.testing.assert_frame_equal(
            dataset.schema.encode_features(convert_array_to_table(X)).features, dataset.X
        )
        return
    assert message.startswith("X")


def test_y_is_aligned_by_its_index(cases):
    cases.index = [f"case {row}" for row in range(300)]
    y = cases.pop("diagnosis")
    shuffled_y = y.sample(frac=1, random_state=0)
    assert dataset_from_arrays(cases, shuffled_y).hash == dataset_from_arrays(cases, y).hash
    default_index_y = y.reset_index(drop=True)
    assert dataset_from_arrays(cases, default_index_y).hash == dataset_from_arrays(cases, y).hash


def test_ambiguous_index_alignment_is_rejected(cases):
    y, X = cases.pop("diagnosis"), cases.sample(frac=1, random_state=0)
    for pair in (X, y), (X[:200], y[50:250]):
        with raises_diagnostic("index-mismatch", "y.loc[X.index]"):
            dataset_from_arrays(*pair)


def test_inspect_arrays_infers_the_target_and_returns_findings(cases):
    dataset = inspect_arrays(cases.assign(copy=cases["diagnosis"]), None, DataOptions())
    assert dataset.target == "diagnosis"
    assert [finding.reason.code for finding in dataset.stops] == ["target-leakage"]
    renamed_frame = cases.rename(columns={"diagnosis": "result"})
    (finding,) = inspect_arrays(renamed_frame, None, DataOptions()).stops
    assert_diagnostic(finding.reason, "ambiguous-target")
    assert not inspect_arrays(renamed_frame, None, DataOptions(target="result")).stops
