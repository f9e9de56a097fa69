"""The tables of `report --tables`, and the matrices of `explain --table`."""

import io
import re
import shutil
import subprocess

import numpy as np
import openpyxl
import pandas as pd
import pytest
import tomlkit

import mcdm_bc
from mcdm_bc.explanation.tables import TABLE_FILE_NAMES, iter_tables
from mcdm_bc.presentation.formats import escape_latex
from mcdm_bc.presentation.report.page import Report
from mcdm_bc.presentation.tables import CaptionedTable, count_decimals, format_table_environments
from tests.assertions import assert_diagnostic, raises_diagnostic

SPECIAL_NAMES = [
    "R&D 5% a_b",
    "=1+1",
    "{=A1}",
    "φ café Łódź",
    r"\input{x} $#~^",
    "[a] b--c",
    "模型",
]
CRITERIA = {
    "Quality": {"weight": "VH", "direction": "max", "preference": "vshape", "p": 1},
    "Price": {"weight": "L", "direction": "min", "preference": "linear", "q": 10, "p": 110},
}
FRAME = pd.DataFrame({"Quality": ["H", "L", "M"], "Price": [200, 100, 160]}, ["a", "b", "c"])
# With the weights 11/14 and 3/14, from the linear functions of the differences.
PREFERENCES = np.array([[0, 5.5, 2.75], [2.7, 0, 1.5], [0.9, 2.75, 0]]) / 14


def make_tables_report(source, criteria=None):
    """Return a report that has the tables of `source`, without the cost of plotting."""
    explanation = mcdm_bc.explain(source, criteria)
    return Report("", {}, {}, lambda: iter_tables(explanation))


def make_large_problem(row_count, column_count):
    """Return a fuzzy matrix with long and special names, and its criteria."""
    modes = np.random.default_rng(0).uniform(1, 999, (row_count, column_count))
    frame = pd.DataFrame(modes).map(lambda mode: f"({mode - 1:.2f}, {mode:.2f}, {mode + 2:.2f})")
    long_names = (f"Item{index}x " + "with a long name " * 4 for index in range(row_count))
    frame.index = [*SPECIAL_NAMES, *long_names][:row_count]
    frame.columns = [f"Cost{index}x & CO₂ in m⁻² ≥ 5%" for index in range(column_count)]
    return frame, {name: {"weight": "H", "direction": "min", "s": 100} for name in frame}


def test_workbook_has_the_values_of_a_hand_calculation(tmp_path):
    make_tables_report(FRAME, CRITERIA).save_tables(tmp_path)
    sheets = pd.read_excel(tmp_path / "tables.xlsx", None, index_col=0, engine="openpyxl")
    scale = sheets["linguistic-scale"].loc["Very high (VH)"]
    assert scale.tolist() == ["(0.75, 1.00, 1.00)", pytest.approx(11 / 12), "Quality"]
    assert sheets["weights"].loc["Price"].tolist() == [
        *("min", "(0.00, 0.25, 0.50)", 0.25, pytest.approx(3 / 14), "Linear", 10, 110)
    ]
    assert sheets["ratings"].loc["b"].tolist() == ["L", 100]
    assert sheets["fuzzy-matrix"].loc["b"].tolist() == ["(0.00, 0.25, 0.50)", 100]
    assert sheets["decision-matrix"].loc["b"].tolist() == [0.25, 100]
    names = list(FRAME.index)
    np.testing.assert_allclose(sheets["preference-matrix"].loc[names, names], PREFERENCES)
    np.testing.assert_allclose(sheets["unicriterion-flows"].loc["a"], [0.375, -0.6])
    flows = sheets["ranking"].set_index("Alternative").loc[names]
    np.testing.assert_allclose(flows["Positive flow φ⁺"], PREFERENCES.sum(axis=1) / 2)
    np.testing.assert_allclose(flows["Negative flow φ⁻"], PREFERENCES.sum(axis=0) / 2)
    # a and b tie where 0.375 w − 0.6 (1 − w) = −0.375 w + 0.7 (1 − w).
    stability = sheets["stability"].loc["Quality"]
    assert stability["Same winner from"] == pytest.approx(1.3 / 2.05)
    assert stability["Winner below"] == "b"
    assert sheets["other-methods"].loc["a", ["VIKOR score", "VIKOR rank"]].tolist() == [0, 1]
    assert [*sheets["captions"].index, "captions"] == list(sheets)
    assert {path.name for path in tmp_path.iterdir()} == set(TABLE_FILE_NAMES) - {
        "experts.tex",
        "panel-weights.tex",
    }
    assert r"b & 0.1929 & 0.1071 & 0.0000 \\" in (tmp_path / "preference-matrix.tex").read_text()


def test_tables_use_the_users_labels_and_omit_what_does_not_apply():
    frame = pd.DataFrame({"Sensitivity": [0.9, 0.8], "AUC": [0.7, 0.75]}, ["x", "y"])
    tables = make_tables_report(frame).tables
    assert tables.keys().isdisjoint({"linguistic-scale", "ratings", "fuzzy-matrix", "experts"})
    for name in "weights", "stability":
        assert list(tables[name].frame.index) == ["Sensitivity", "AUC"]
    for name in "decision-matrix", "unicriterion-flows":
        assert list(tables[name].frame) == ["Sensitivity", "AUC"]


def test_weights_of_each_panel_member_are_tabulated(tmp_path):
    (tmp_path / "panel.csv").write_text("criterion,Ann,Bo\nrecall,VH,H\nf1,L,M\n")
    frame = pd.DataFrame({"recall": [0.9, 0.8], "f1": [0.7, 0.75]}, ["x", "y"])
    tables = make_tables_report(frame, tmp_path / "panel.csv").tables
    assert tables["panel-weights"].frame.loc["recall"].to_dict() == {"Ann": "VH", "Bo": "H"}
    assert tables["weights"].frame.loc["Recall", "Normalised weight"] == pytest.approx(
        (11 / 14 + 0.6) / 2
    )


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("decision-matrix", {"Quality": 0.25, "Price": 100}),
        ("preference-matrix", dict(zip("abc", PREFERENCES[1], strict=True))),
        ("unicriterion-flows", {"Quality": -0.375, "Price": 0.7}),
    ],
)
def test_explain_exports_each_matrix(mcdm, tmp_path, name, expected):
    FRAME.to_csv(tmp_path / "matrix.csv", index_label="device")
    (tmp_path / "criteria.toml").write_text(tomlkit.dumps({"criteria": CRITERIA}))
    arguments = "explain", tmp_path / "matrix.csv", "-c", tmp_path / "criteria.toml"
    csv_text = mcdm(*arguments, "--table", name, "--format", "csv").stdout
    assert dict(pd.read_csv(io.StringIO(csv_text), index_col=0).loc["b"]) == pytest.approx(expected)


def test_wide_matrix_is_printed_in_blocks_without_breaking_numbers(mcdm, tmp_path):
    frame = pd.DataFrame({"recall": np.linspace(0.5, 0.9, 15)}).rename("device{}".format)
    frame.to_csv(tmp_path / "matrix.csv", index_label="device")
    output = mcdm("explain", tmp_path / "matrix.csv", "--table", "preference-matrix").stdout
    assert len(re.findall(r" [01]\.\d{4}", output)) == 15 * 15
    assert max(map(len, output.splitlines())) <= 80


def test_workbook_keeps_user_text_as_text(tmp_path):
    make_tables_report(*make_large_problem(len(SPECIAL_NAMES), 2)).save_tables(tmp_path)
    workbook = openpyxl.load_workbook(tmp_path / "tables.xlsx")
    assert {cell.value for cell in workbook["decision-matrix"]["A"][1:]} == set(SPECIAL_NAMES)
    assert "f" not in {cell.data_type for sheet in workbook for row in sheet for cell in row}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("e\u0301 φ⁺", r"é $\phi$${}^+$"),
        ("a--b–c", "a-{}-b--c"),
        ("=A1&B_2%", r"=A1\&B\_2\%"),
    ],
)
def test_latex_escapes(text, expected):
    assert escape_latex(text) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1200, 5], 0),
        ([0.99991, 0.5], 5),
        ([1 / 3, np.nan], 4),
        ([1e3 / 3, 1e-3 / 3], 5),
        ([1e-9], None),
    ],
)
def test_decimal_places_preserve_small_values(values, expected):
    assert count_decimals(np.array(values, dtype=float)) == expected


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (90, 2), (70, 25)])
def test_split_table_has_each_cell_once_in_its_row_and_column(shape):
    values = np.arange(np.prod(shape)).reshape(shape)
    frame = pd.DataFrame(values).add_prefix("column").rename("row{}".format).rename_axis("name")
    source = format_table_environments(CaptionedTable("name", "A caption.", frame))
    cells = []
    for header, body in re.findall(
        r"toprule\n(.*?) \\\\\n\\midrule\n(.*?)\\bottom", source, re.DOTALL
    ):
        for line in body.splitlines():
            row, *texts = line.removesuffix(r" \\").split(" & ")
            cells += zip([row] * len(texts), header.split(" & ")[1:], map(int, texts), strict=True)
    assert sorted(cells) == sorted((*labels, value) for labels, value in frame.stack().items())


def test_only_unedited_tables_are_replaced(tmp_path):
    report = make_tables_report(FRAME, CRITERIA)
    assert report.save_tables(tmp_path) == report.save_tables(tmp_path)
    (tmp_path / "ranking.tex").write_text("edited")
    (tmp_path / "weights.tex").unlink()
    with raises_diagnostic("output-exists", "ranking.tex"):
        report.save_tables(tmp_path)
    assert not (tmp_path / "weights.tex").exists()
    report.save_tables(tmp_path, overwrite=True)
    assert r"\caption" in (tmp_path / "ranking.tex").read_text()


def test_input_workbook_is_never_replaced(mcdm, tmp_path):
    pd.DataFrame({"recall": [0.9, 0.8]}, ["x", "y"]).to_excel(tmp_path / "tables.xlsx")
    arguments = tmp_path / "tables.xlsx", "-o", "-", "--tables", tmp_path, "--overwrite"
    assert_diagnostic(mcdm("report", *arguments).diagnostics, "output-is-input")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_wide_and_long_tables_compile_and_fit_the_page(tmp_path):
    make_tables_report(*make_large_problem(24, 12)).save_tables(tmp_path)
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "tables.tex"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    assert not re.search("Overfull|too large", (tmp_path / "tables.log").read_text("latin-1"))
    text = subprocess.check_output(["pdftotext", tmp_path / "tables.pdf", "-"], encoding="utf-8")
    for expected in "R&D 5% a_b", "=1+1", "{=A1}", "café Łódź", r"\input{x} $#", "[a] b--c":
        assert expected in text
    assert "(U+6A21)(U+578B)" in text
