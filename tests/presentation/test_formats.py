import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

from mcdm_bc.io.csv_writer import to_csv
from mcdm_bc.presentation.formats import format_frame, to_json


def test_csv_preserves_numbers_and_escapes_formulas():
    names = ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "-1", "a,b", "svm+enus", None]
    frame = pd.DataFrame({"=name": names, "phi": -1 / 3})
    parsed_frame = pd.read_csv(io.StringIO(to_csv(frame)), keep_default_na=False)
    expected = ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "' =1", "-1", "a,b", "svm+enus", ""]
    assert list(parsed_frame["'=name"]) == expected
    assert (parsed_frame["phi"] == -1 / 3).all()


@pytest.mark.parametrize("repeat_count", [1, 2_000], ids=["pandas", "arrow"])
def test_csv_has_no_formula_under_any_list_separator(repeat_count):
    names = ["x;=1+1", "x; @A1;y", "x;-1+A1", "x\t=1+1", "a;b", "1;-2"]
    text = to_csv(pd.DataFrame({"id;=A1": names * repeat_count, "n": 1}))
    assert text.splitlines()[:7] == [
        '"id;\'=A1",n',
        '"x;\'=1+1",1',
        '"x;\' @A1;y",1',
        '"x;\'-1+A1",1',
        "x =1+1,1",
        '"a;b",1',
        '"1;-2",1',
    ]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_csv_has_no_formula_after_a_separator_in_a_later_column(delimiter):
    text = to_csv(pd.DataFrame({"n": 1, "id": ["x;=1+1;y", 'x;"=1+1', "x\t=1+1", "x,=1+1"]}))
    rows = csv.reader(io.StringIO(text), delimiter=delimiter)
    assert not [cell for row in rows for cell in row if cell.startswith("=")]


@pytest.mark.parametrize(
    ("output_format", "expected_row"),
    [
        ("markdown", r"| \[a\](b) \| \<i\> \_c\_ roc_auc 5% \$ \\x y | 0.0000 | – |"),
        (
            "latex",
            r"{[}a{]}(b) \textbar{} \textless{}i\textgreater{} \_c\_ roc\_auc 5\% \$ "
            r"\textbackslash{}x y & 0.0000 & -- \\",
        ),
    ],
)
def test_markup_characters_are_escaped(output_format, expected_row):
    name = "[a](b) | <i> _c_ roc_auc 5% $ \\x\ny"
    frame = pd.DataFrame({"name": [name], "phi": -1e-9, "gap": np.nan})
    assert expected_row in format_frame(frame, output_format).splitlines()


def test_json_is_strict():
    frame = pd.DataFrame({"a": [1], "b": np.nan, "c": pd.array([None], "Int64")})
    value = {"frame": frame, "array": np.array([np.inf, 1]), "flag": np.True_, 3: (np.int8(1),)}
    assert json.loads(to_json(value)) == {
        "frame": [{"a": 1, "b": None, "c": None}],
        "array": [None, 1],
        "flag": True,
        "3": [1],
    }


@pytest.mark.parametrize("name", ["plain", "a, b", "=1+1"])
def test_arrow_and_pandas_csv_writers_round_trip_equally(name):
    short_frame = pd.DataFrame(
        {
            "id, name": ["007", name, None],
            "label": pd.Categorical(["-1", "yes", "yes"]),
            "risk": [1 / 3, 1.0, float("nan")],
        }
    )
    pandas_result, arrow_result = (
        pd.read_csv(io.StringIO(to_csv(frame)), dtype={"id, name": str}, nrows=3)
        for frame in (short_frame, pd.concat([short_frame] * 4_000))
    )
    pd.testing.assert_frame_equal(pandas_result, arrow_result, check_exact=True)
