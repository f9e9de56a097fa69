import numpy as np
import pandas as pd
import pytest

from mcdm_bc.data import DataOptions, dataset_from_arrays, load_dataset
from mcdm_bc.diagnostics import Option
from mcdm_bc.io import ReadOptions, read_table
from tests.assertions import raises_diagnostic

pytestmark = pytest.mark.slow

RECURRENCE_COUNTS = {"no-recurrence-events": 201, "recurrence-events": 85}
DIABETES_OPTIONS = {"target": "readmitted", "read": ReadOptions(member="diabetic_data.csv")}
# file name: (options, class counts with the positive class last, feature count, group count)
FILES = {
    "breast-cancer-wisconsin.data": ({"target": 11}, {"2": 458, "4": 241}, 9, 645),
    "wdbc.data": ({"target": 2}, {"B": 357, "M": 212}, 30, None),
    "wdbc-kaggle.csv": ({}, {"B": 357, "M": 212}, 30, None),
    "dataR2.csv": ({"positive": 2}, {"1": 52, "2": 64}, 9, None),
    "dataR2.xlsx": ({"positive": 2}, {"1": 52, "2": 64}, 9, None),
    "mammographic_masses.data": ({"target": 6}, {"0": 516, "1": 445}, 5, None),
    "wpbc.data": ({"target": 2, "drop": (3,)}, {"N": 151, "R": 47}, 32, None),
    "breast-cancer.data": ({"target": 1}, RECURRENCE_COUNTS, 9, None),
    "breast-cancer.arff": ({}, RECURRENCE_COUNTS, 9, None),
    "seer.csv": (
        {"target": "Status", "drop": ("Survival Months",)},
        {"Alive": 3408, "Dead": 616},
        14,
        None,
    ),
    "mammography.csv": ({"target": 7}, {"-1": 10923, "1": 260}, 6, None),
    "sepsis.csv": ({"target": 4, "positive": 0}, {"1": 102099, "0": 8105}, 3, None),
    "diabetes130.zip": (DIABETES_OPTIONS, {"<30": 11357, ">30": 35545, "NO": 54864}, 45, 71518),
}


@pytest.fixture
def load_public_file(public_data):
    return lambda name: load_dataset(public_data / name, DataOptions(**FILES[name][0]))


@pytest.mark.parametrize("name", FILES)
def test_each_file_has_its_published_counts(load_public_file, name):
    dataset, (_, counts, feature_count, group_count) = load_public_file(name), FILES[name]
    assert list(dataset.class_counts.items()) == list(counts.items())
    assert dataset.X.shape[1] == feature_count
    assert (None if dataset.groups is None else dataset.groups.max() + 1) == group_count


@pytest.mark.parametrize("names", [("wdbc.data", "wdbc-kaggle.csv"), ("dataR2.csv", "dataR2.xlsx")])
def test_two_file_formats_give_the_same_dataset(load_public_file, names):
    first, second = map(load_public_file, names)
    assert np.array_equal(first.X, second.X)
    assert np.array_equal(first.y, second.y)
    assert first.hash == second.hash


@pytest.mark.parametrize(
    ("name", "counts", "missing_count"),
    [
        ("wisconsin", {"benign": 458, "malignant": 241}, 16),
        ("coimbra", {"healthy": 52, "patient": 64}, 0),
        ("birads", {"benign": 516, "malignant": 445}, 160),
    ],
)
def test_named_datasets_have_their_published_counts(
    public_data, monkeypatch, name, counts, missing_count
):
    monkeypatch.setenv("MCDM_BC_DATA", str(public_data))
    dataset = load_dataset(name)
    assert list(dataset.class_counts.items()) == list(counts.items())
    assert dataset.X.isna().to_numpy().sum() == missing_count
    assert "doi:" in dataset.credit


def test_wisconsin_schema_encodes_the_original_file(public_data, monkeypatch):
    monkeypatch.setenv("MCDM_BC_DATA", str(public_data))
    dataset = load_dataset("wisconsin")
    table = read_table(public_data / "breast-cancer-wisconsin.data")
    pd.testing.assert_frame_equal(dataset.schema.encode_features(table).features, dataset.X)
    assert np.array_equal(dataset.schema.encode_target(table), dataset.y)
    assert "Cell_Size" in dataset.X


def test_seer_survival_months_is_leakage(public_data):
    with raises_diagnostic("target-leakage", Option("drop", "Survival Months")):
        load_dataset(public_data / "seer.csv", DataOptions(target="Status"))


@pytest.mark.parametrize(
    "name", ["wdbc.data", "breast-cancer-wisconsin.data", "breast-cancer.arff", "mammography.csv"]
)
def test_oversampled_duplicates_are_grouped_with_their_originals(load_public_file, name):
    dataset = load_public_file(name)
    row_count = len(dataset.y)
    duplicated_rows = np.random.default_rng(0).choice(
        np.flatnonzero(dataset.y), row_count - 2 * dataset.y.sum()
    )
    all_rows = np.r_[np.arange(row_count), duplicated_rows]
    groups = dataset_from_arrays(dataset.X.iloc[all_rows], dataset.y[all_rows], positive=1).groups
    assert np.array_equal(groups[row_count:], groups[duplicated_rows])
    assert np.bincount(groups[dataset.y[all_rows] == 0]).max() == 1


def test_aggregated_sepsis_has_the_same_samples(load_public_file, public_data, load):
    full_dataset = load_public_file("sepsis.csv")
    frequency_table = pd.read_csv(public_data / "sepsis.csv").value_counts().reset_index()
    aggregated_dataset = load(frequency_table, target=4, positive=0, count="count")
    row_counts = [
        dataset.X.assign(y=dataset.y).value_counts().sort_index()
        for dataset in (full_dataset, aggregated_dataset)
    ]
    pd.testing.assert_series_equal(*row_counts)
    with raises_diagnostic("frequency-table", Option("count", "count")):
        load(frequency_table, target=4, positive=0)


def test_no_benchmark_table_is_blocked_or_grouped(public_data):
    paths = sorted(public_data.with_name("suite").glob("*.t*.csv"))
    if not paths:
        pytest.skip("needs the directory `suite` next to the public datasets")
    assert [path.name for path in paths if load_dataset(path).groups is not None] == []
