import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcdm_bc.diagnostics import Option
from mcdm_bc.io import convert_frame_to_table, find_column, parse_number, validate_numeric_columns
from tests.assertions import assert_diagnostic, raises_diagnostic


def make_single_column_csv(*cells):
    return "row;x\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("97.1%", 0.971),
        ("97,1 %", 0.971),
        ("−0.5", -0.5),
        (".5", 0.5),
        ("+1e-3", 0.001),
        ("0,975", 0.975),
        ("1.234", 1.234),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1\u202f234,5", 1234.5),
        ("1,234,567", 1234567),
        ("$1,200.50", 1200.5),
        ("０．５", 0.5),
        (" '-1' ", -1),
    ],
)
def test_parse_number_accepts_locale_formats(text, expected):
    assert parse_number(text) == expected


@pytest.mark.parametrize(
    "text", ["", ".", "-", "VH", "1,234", "1,2,3", "1_0", "10²", "inf", "nan", "1e999", "<5", "1 2"]
)
def test_parse_number_returns_none_for_invalid_or_ambiguous_text(text):
    assert parse_number(text) is None


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_float_round_trips_with_either_decimal_mark(value):
    assert parse_number(repr(value)) == value
    assert parse_number(repr(value).replace(".", ","), ",") == value


def test_ambiguous_comma_raises_unless_decimal_mark_is_known(read_content):
    text = make_single_column_csv("7", "1,234")
    with raises_diagnostic(
        "ambiguous-decimal-mark", "row 3, column 'x'", "'1,234'", Option("decimal")
    ):
        read_content(text)
    assert read_content(text, decimal="comma").frame["x"][3] == 1.234
    assert read_content(text, decimal="point").frame["x"][3] == 1234
    assert read_content("x;y\n1,234;0,5\n").frame["x"][2] == 1.234
    assert read_content("x;y\n1,234;0.5\n").frame["x"][2] == 1234


def test_point_among_decimal_commas_is_thousands_separator_with_diagnostic(read_content):
    table = read_content("x;y;z\n1.234;0,5;3\n12;0,25;4\n")
    assert table.frame["x"].tolist() == [1234, 12]
    assert_diagnostic(table.diagnostics[0], "assumed-decimal-mark", "'1.234' as 1234")
    assert table.diagnostics[0].has_cell_values


def test_percentages_are_converted_to_fractions(read_content):
    table = read_content(make_single_column_csv("97.5%", "0.96", "?"))
    np.testing.assert_array_equal(table.frame["x"], [0.975, 0.96, np.nan])
    assert table.percent_columns == {"x"}


def test_dash_is_missing_in_numeric_column_and_level_in_text_column(read_content):
    assert (
        read_content(make_single_column_csv("1", "-", "NULL", "#N/A", "2")).frame["x"].isna().sum()
        == 3
    )
    assert read_content(make_single_column_csv("+", "-", "None", "null")).frame["x"].tolist() == [
        "+",
        "-",
        "None",
        "null",
    ]


def test_case_variants_merge_into_most_frequent_spelling(read_content):
    table = read_content(make_single_column_csv("Benign", "benign", "Benign", "M", "M", "m"))
    assert table.frame["x"].tolist() == ["Benign"] * 3 + ["M"] * 3
    assert_diagnostic(table.diagnostics[0], "merged-spellings", "'benign' is read as 'Benign'")
    assert table.diagnostics[0].has_cell_values


@pytest.mark.parametrize("cells", [["AA", "Aa", "aa"] * 3, ["svm", "SVM", "knn"]])
def test_genotypes_and_unique_names_preserve_case(read_content, cells):
    assert read_content(make_single_column_csv(*cells)).frame["x"].tolist() == cells


@pytest.mark.parametrize(
    "ids",
    [
        ["007", "012"],
        ["0001234", "5"],
        ["123456789012345678", "123456789012345679"],
        ["1E5", "1.10"],
    ],
)
def test_identifiers_keep_raw_text_and_stay_distinct(read_content, ids):
    table = read_content(make_single_column_csv(*ids, ""))
    assert table.get_raw_column("x").tolist()[:2] == ids
    assert table.get_raw_column("x").isna().tolist() == [False, False, True]
    assert table.frame["x"].nunique() == 2


@pytest.mark.parametrize("typo", ["1O.5", "<0.5", "12,5", "inf", "#DIV/0!", "50%", "V57", "None"])
def test_typo_in_numeric_column_raises_with_row_number(read_content, typo):
    table = read_content(make_single_column_csv(*np.arange(20) + 0.5, typo, "?"))
    options = Option("missing", f"x={typo}"), Option("recode", f"x:{typo}=NUMBER")
    with raises_diagnostic("invalid-number", "row 22, column 'x'", repr(typo), *options) as error:
        validate_numeric_columns(table, ["x"], "They may be codes.")
    assert str(error.value).endswith(". They may be codes.") == (typo == "V57")
    assert validate_numeric_columns(table, ["row"]) == []


def test_detection_limit_raises_even_as_most_frequent_cell(read_content):
    with raises_diagnostic("invalid-number", "27 more"):
        validate_numeric_columns(
            read_content(make_single_column_csv(*["<0.5"] * 30, *np.arange(15) + 0.5)), ["x"]
        )


@pytest.mark.parametrize(
    "cells",
    [
        [*range(400, 430), "250.83", "V57", "V45", "E909"],
        ["1", "2", "3"] * 5 + ["anaplastic"] * 3,
        ["1", "2", "3", "None"],
    ],
)
def test_codes_and_grades_are_accepted_with_diagnostic(read_content, cells):
    (diagnostic,) = validate_numeric_columns(read_content(make_single_column_csv(*cells)), ["x"])
    assert_diagnostic(diagnostic, "mixed-type-column", "'x'")
    assert diagnostic.has_cell_values


def test_frame_conversion_preserves_rows_and_categorical_dtypes():
    frame = pd.DataFrame(
        {
            "grade": pd.Categorical([1, None, 2]),
            "flag": [True, None, False],
            "count": pd.array([1, None, 3], dtype="Int8"),
            "day": pd.to_datetime(["2024-01-02", None, "2024-03-04"]),
            "id": pd.array([2**60 + 1, None, 2**60], dtype="Int64"),
            "ratio": [1.5, np.nan, np.inf],
            "empty": pd.array([None] * 3, dtype="str"),
        },
        index=[9, 9, 4],
    )
    table = convert_frame_to_table(frame, "X")
    assert table.frame.loc[1].tolist()[:5] == ["1", "True", 1, "2024-01-02", str(2**60 + 1)]
    assert table.frame.loc[2].isna().all()
    assert table.nominal_columns == {"grade"}
    with raises_diagnostic("invalid-number", "row 3, column 'ratio': 'inf'"):
        validate_numeric_columns(table, table.frame)


def test_find_column_prefers_name_to_position():
    frame = pd.DataFrame(columns=["Tumor Size", "3", "b", "B"])
    names = [find_column(frame, query) for query in ("tumor_size ", "3", 3, "1", "B")]
    assert names == ["Tumor Size", "3", "b", "Tumor Size", "B"]
    with raises_diagnostic("unknown-name", "Did you mean 'Tumor Size'"):
        find_column(frame, "tumour size")
    with raises_diagnostic("column-out-of-range", "a.csv: ", "column 0"):
        find_column(frame, "0", "a.csv")
