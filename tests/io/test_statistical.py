import numpy as np
import pandas as pd
import pyreadstat
import pytest

from mcdm_bc.data import DataOptions, load_dataset
from mcdm_bc.io import convert_frame_to_table, read_table
from tests.assertions import raises_diagnostic

pytestmark = pytest.mark.slow  # each file is read in a subprocess

FRAME = pd.DataFrame(
    {
        "age": [61.5, 77.0, 48.0, 52.0, 66.0, 59.0],
        "pain": [1.0, 2.0, 5.0, 3.0, 1.0, 4.0],
        "side": [1.0, 2.0, 2.0, 1.0, np.nan, 1.0],
        "town": ["Gent", "Lund", "Gent", "", "Lund", "Gent"],
        "outcome": [2.0, 1.0, 1.0, 2.0, 2.0, 1.0],
    }
)
LABELS = {
    "pain": {1: "none", 5: "worst"},
    "side": {1: "left", 2: "right"},
    "outcome": {1: "bösartig", 2: "gutartig"},
}


@pytest.mark.parametrize("file_format", ["sav", "dta", "xport", "sas7bdat"])
def test_format_is_detected_from_content(tmp_path, file_format):
    getattr(pyreadstat, f"write_{file_format}")(FRAME, tmp_path / "table")
    assert read_table(tmp_path / "table").frame.equals(convert_frame_to_table(FRAME, "").frame)


@pytest.mark.parametrize("version", [114, 117, 118])
def test_stata_file_written_by_pandas_is_read(tmp_path, version):
    frame = FRAME.assign(side=pd.Categorical(["left", "right"] * 3), age=np.float32(5.1))
    frame.to_stata(tmp_path / "table", version=version, write_index=False)
    result = read_table(tmp_path / "table").frame
    assert (result["side"].tolist(), result["age"][1]) == (["left", "right"] * 3, 5.1)


@pytest.mark.parametrize("file_format", ["sav", "dta"])
def test_labels_replace_codes_only_in_fully_labeled_columns(tmp_path, file_format):
    getattr(pyreadstat, f"write_{file_format}")(
        FRAME, tmp_path / "table", variable_value_labels=LABELS
    )
    dataset = load_dataset(tmp_path / "table")
    assert (dataset.positive, list(dataset.X["side"].cat.categories)) == (
        "bösartig",
        ["left", "right"],
    )
    assert dataset.X["pain"].tolist() == FRAME["pain"].tolist()
    assert load_dataset(tmp_path / "table", DataOptions(positive=2)).positive == "gutartig"


def test_coded_csv_and_labeled_file_are_interchangeable(tmp_path):
    missing_ranges = {"age": [77.0], "pain": [{"lo": 4, "hi": 9}]}
    pyreadstat.write_sav(
        FRAME, tmp_path / "a", variable_value_labels=LABELS, missing_ranges=missing_ranges
    )
    FRAME.to_csv(tmp_path / "b", index=False)
    labeled_dataset = load_dataset(tmp_path / "a")
    assert labeled_dataset.X[["age", "pain"]].isna().sum().tolist() == [1, 2]
    table = read_table(tmp_path / "b")
    pd.testing.assert_frame_equal(
        labeled_dataset.schema.encode_features(table).features, labeled_dataset.X
    )
    assert labeled_dataset.schema.encode_target(table).tolist() == labeled_dataset.y.tolist()

    coded_dataset, table = (
        load_dataset(tmp_path / "b", DataOptions(positive=1)),
        read_table(tmp_path / "a"),
    )
    pd.testing.assert_series_equal(
        coded_dataset.schema.encode_features(table).features["side"], coded_dataset.X["side"]
    )
    assert coded_dataset.schema.encode_target(table).tolist() == coded_dataset.y.tolist()


@pytest.mark.parametrize("file_format", ["sav", "dta", "sas7bdat"])
def test_truncated_file_is_reported_as_corrupt(tmp_path, read_content, file_format):
    getattr(pyreadstat, f"write_{file_format}")(FRAME, tmp_path / "whole")
    with raises_diagnostic("corrupt-file"):
        read_content((tmp_path / "whole").read_bytes()[:300])
