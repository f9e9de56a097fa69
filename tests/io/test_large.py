"""The fast paths for large files give the same results as the general parser."""

import gzip

import numpy as np
import pandas as pd
import pytest

from mcdm_bc.exceptions import InputError
from mcdm_bc.io import ReadOptions, delimited, read_table, validate_numeric_columns

HEADER = "id,size,grade,site\n"
ROWS = "".join(f"{n + 100},{n / 8},{n % 3},{'ab'[n % 2]}\n" for n in range(150))
VALID_TEXTS = {
    "plain": HEADER + ROWS,
    "no header": ROWS,
    "windows": "\ufeff" + (HEADER + ROWS + "\n\n").replace("\n", "\r\n"),
    "decimal commas": (HEADER + ROWS).replace(",", ";").replace(".", ","),
    "missing values": HEADER + ROWS + "7,?,NA,\n",
    "padded text": HEADER + ROWS + '007,1,2," A "\n',
    "padded ids": HEADER + "0000007,1,2,a\n" + ROWS,
}
IRREGULAR_ROWS = [
    "7,1O,2,a", "7,inf,2,a", "7,−1,2,a", "7,50%,2,a", '7,"1,5",2,a', "123456789012345678,1,2,a",
    "", ",,,", HEADER.strip(), "7,1,2", "7,1,2,a,b", '7,1,2,"a', '7,1,2,"a\nb"', "7,1,2,Total",
    "Source: the registry", "7,1,2,é", "7,0x10,2,a", "7,-,2,a", "```",
]  # fmt: skip
TEXTS = [
    *VALID_TEXTS.values(),
    *(f"{HEADER}{ROWS}{row}\n{end}" for row in IRREGULAR_ROWS for end in ("", ROWS)),
]


def read_table_or_error(read_content, content):
    try:
        table = read_content(content)
    except InputError as error:
        return str(error)
    raw_cells = table.get_raw_column(table.frame.columns[0]).fillna("").tolist()
    return table.frame.to_csv(), table.frame.dtypes.tolist(), table.diagnostics, raw_cells


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_arrow_fast_path_matches_csv_module(read_content, monkeypatch, text):
    content = text.encode("cp1252" if "é" in text else "utf-8")
    expected = read_table_or_error(read_content, content)
    monkeypatch.setattr(delimited, "_FAST_PATH_MIN_BYTES", 0)
    assert read_table_or_error(read_content, content) == expected


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(100_000, 10), (200, 3000)])
def test_long_and_wide_files_round_trip(read_content, shape):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=shape)).add_prefix("x")
    frame["class"] = np.where(frame["x0"] > 0, "M", "B")
    content = frame.to_csv(index=False).encode()
    for file_content in content, gzip.compress(content, 1):
        assert read_content(file_content).frame.reset_index(drop=True).equals(frame)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file_name", "shape", "target", "class_counts", "missing_count"),
    [
        ("breast-cancer-wisconsin.data", (699, 11), "11", [458, 241], 16),
        ("wdbc.data", (569, 32), "2", [357, 212], 0),
        ("wdbc-kaggle.csv", (569, 32), "diagnosis", [357, 212], 0),
        ("dataR2.csv", (116, 10), "Classification", [64, 52], 0),
        ("dataR2.xlsx", (116, 10), "Classification", [64, 52], 0),
        ("mammographic_masses.data", (961, 6), "6", [516, 445], 162),
        ("wpbc.data", (198, 35), "2", [151, 47], 4),
        ("breast-cancer.data", (286, 10), "1", [201, 85], 9),
        ("breast-cancer.arff", (286, 10), "Class", [201, 85], 9),
        ("seer.csv", (4024, 16), "Status", [3408, 616], 0),
        ("mammography.csv", (11183, 7), "7", [10923, 260], 0),
        ("sepsis.csv", (110204, 4), "hospital_outcome_1alive_0dead", [102099, 8105], 0),
        ("diabetes130.zip", (101766, 50), "readmitted", [54864, 35545, 11357], 192849),
    ],
)
def test_public_files_have_expected_shape_and_counts(
    public_data, file_name, shape, target, class_counts, missing_count
):
    table = read_table(public_data / file_name, ReadOptions(member="diabetic_data.csv"))
    assert table.frame.shape == shape
    assert table.frame[target].value_counts().tolist() == class_counts
    assert table.frame.isna().sum().sum() == missing_count
    mixed_column_counts = {"seer.csv": 1, "diabetes130.zip": 3}
    assert len(validate_numeric_columns(table, table.frame)) == mixed_column_counts.get(
        file_name, 0
    )


def test_wide_table_with_title_row_round_trips(read_content, monkeypatch):
    monkeypatch.setattr(delimited, "_MAX_HEAD_CELLS", 2_000)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 600)).round(3)).add_prefix("x")
    table = read_content("Expression levels\n\n" + frame.to_csv(index=False))
    assert table.frame.index[0] == 4
    pd.testing.assert_frame_equal(table.frame.reset_index(drop=True), frame)


@pytest.mark.parametrize("cell", ["7", "07", "-3", "+3", " 3", "NA", "", "0x1", "1.", "3a"])
def test_short_integer_fast_path_matches_general_parser(read_content, cell):
    short_column, long_column = (
        read_content(
            "size,grade\n" + "1.5,2\n" * row_count + f"1.5,{cell}\n" + "1.5,10\n" * 300
        ).frame["grade"]
        for row_count in (50, 20_000)
    )
    pd.testing.assert_series_equal(long_column.tail(351), short_column, check_index=False)
