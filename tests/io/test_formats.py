import gzip
import io
import zipfile
from decimal import Decimal

import click
import openpyxl
import pandas as pd
import pytest
import xlwt
from click.testing import CliRunner

from mcdm_bc.cli.options import add_read_flags
from mcdm_bc.diagnostics import Option
from mcdm_bc.io import (
    ReadOptions,
    convert_frame_to_table,
    limits,
    read_table,
    read_toml,
    validate_numeric_columns,
)
from mcdm_bc.options import parse_options
from tests.assertions import assert_diagnostic, raises_diagnostic

ARFF = """\
% A comment
@RELATION tumours
@ATTRIBUTE 'size mm' NUMERIC
@attribute grade {1, 2, 3}
@attribute site {'left, upper', 'it\\'s'}
@data
1.5, 3, 'left, upper'
% another
?,1,'it\\'s'
{0 2.5}
"""
KEEL = """\
@relation tumours
@attribute Size real [1.0, 10.0]
@attribute Class{0,1}
@inputs Size
@outputs Class
@data
1.5, 0
<null>, 1
"""
XLS_ERRORS = {"#NULL!": 0, "#DIV/0!": 7, "#VALUE!": 15, "#REF!": 23, "#N/A": 42}
TABLE = [["a", "b"], *([n, n + 0.125] for n in range(20))]


def make_workbook(**sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return workbook


def serialize_workbook(workbook):
    file = io.BytesIO()
    workbook.save(file)
    return file.getvalue()


def make_zip(**members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as zip_file:
        for name, content in members.items():
            zip_file.writestr(f"data/{name}.csv", content)
    return file.getvalue()


def test_arff_keeps_nominal_attributes_categorical(read_content):
    table = read_content(ARFF)
    assert table.frame.fillna(-1).to_dict("list") == {
        "size mm": [1.5, -1, 2.5],
        "grade": ["3", "1", "1"],
        "site": ["left, upper", "it's", "left, upper"],
    }
    assert table.nominal_columns == {"grade", "site"}
    assert table.frame.index.tolist() == [7, 9, 10]


def test_keel_file_is_parsed_and_row_length_is_validated(read_content):
    assert read_content(KEEL).frame.fillna(-1).to_dict("list") == {
        "Size": [1.5, -1],
        "Class": ["0", "1"],
    }
    with raises_diagnostic("row-length-mismatch", "row 9", "3 values", "2 attributes"):
        read_content(KEEL + "1,2,0\n")


def test_largest_sheet_is_selected(read_content):
    assert (
        len(
            read_content(
                serialize_workbook(make_workbook(notes=[["Read me"], ["first"]], cases=TABLE))
            ).frame
        )
        == 20
    )
    table = read_content(serialize_workbook(make_workbook(codes=TABLE[:2], cases=TABLE)))
    assert len(table.frame) == 20
    assert_diagnostic(table.diagnostics[0], "assumed-sheet", "sheet 'cases'")


def test_sheets_of_similar_size_require_sheet_option(read_content):
    data = serialize_workbook(make_workbook(train=TABLE, test=TABLE[:11]))
    with raises_diagnostic("ambiguous-sheet", Option("sheet"), "'train', 'test'"):
        read_content(data)
    assert (
        len(read_content(data, sheet="Test").frame)
        == len(read_content(data, sheet="3").frame)
        == 10
    )
    with raises_diagnostic("unknown-name", "Did you mean 'test'"):
        read_content(data, sheet="tests")


def test_numeric_workbook_cells_ignore_decimal_option(read_content):
    assert (
        read_content(serialize_workbook(make_workbook(cases=TABLE)), decimal=",").frame["b"][3]
        == 1.125
    )


def test_vertically_merged_cell_is_repeated_in_each_row(read_content):
    workbook = make_workbook(folds=[["model", "fold"], ["svm", 1], [None, 2]])
    workbook["folds"].merge_cells("A2:A3")
    assert read_content(serialize_workbook(workbook)).frame["model"].tolist() == ["svm", "svm"]


def make_xls_with_error(rows, error):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("cases")
    for row_index, row in enumerate(rows):
        for column_index, cell in enumerate(row):
            if cell == error:
                sheet.row(row_index).set_cell_error(column_index, XLS_ERRORS[error])
            else:
                sheet.write(row_index, column_index, cell)
    return workbook


@pytest.mark.parametrize("error", XLS_ERRORS)
def test_formula_error_is_read_as_in_csv_export(read_content, error):
    rows = [*TABLE[:5], [4.5, error], *TABLE[5:]]
    csv_table = read_content("\n".join(f"{a},{b}" for a, b in rows))
    for workbook in make_workbook(cases=rows), make_xls_with_error(rows, error):
        table = read_content(serialize_workbook(workbook))
        pd.testing.assert_frame_equal(table.frame, csv_table.frame)
        if error not in ("#N/A", "#NULL!"):
            with raises_diagnostic("invalid-number", f"row 6, column 'b': '{error}'"):
                validate_numeric_columns(table, ["b"])


def test_zip_with_several_tables_requires_member_option(read_content):
    data = make_zip(one="a,b\n1,2\n", two="c,d\n3,4\n")
    with raises_diagnostic(
        "ambiguous-member", Option("member"), "'data/one.csv' and 'data/two.csv'"
    ):
        read_content(data)
    assert list(read_content(data, member="two.csv").frame) == ["c", "d"]
    with raises_diagnostic("unknown-name", "member 'three.csv'"):
        read_content(data, member="three.csv")


def test_parquet_keeps_row_labels(read_content):
    frame = pd.DataFrame({"recall": [0.9]}, index=pd.Index(["svm"], name="model"))
    assert read_content(frame.to_parquet()).frame.to_dict("list") == {
        "model": ["svm"],
        "recall": [0.9],
    }


def test_parquet_decimals_ignore_the_decimal_option(read_content):
    data = pd.DataFrame({"dose": [Decimal("1.234"), Decimal("2.500")]}).to_parquet()
    assert read_content(data, decimal=",").frame["dose"].tolist() == [1.234, 2.5]


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
def test_float32_converts_to_its_shortest_decimal_value(read_content, dtype):
    frame = pd.DataFrame({"recall": [0.9, None, 1e-7]}, dtype=dtype)
    for table in convert_frame_to_table(frame, "results"), read_content(frame.to_parquet()):
        assert table.frame["recall"].fillna(-1).tolist() == [0.9, -1, 1e-7]


def test_detected_encoding_is_reported_and_can_be_overridden(read_content):
    [diagnostic] = read_content("durée,x\n2,1\n".encode("cp1252")).diagnostics
    assert_diagnostic(diagnostic, "assumed-encoding", Option("encoding"))
    data = "имя,x\nда,1\n".encode("cp1251")
    with raises_diagnostic("unknown-encoding", "line 1", "0xe8", Option("encoding")):
        read_content(data)
    assert list(read_content(data, encoding="cp1251").frame) == ["имя", "x"]
    for encoding in "utf-8", "nonsense", "hex":
        with raises_diagnostic("decoding-failed", Option("encoding", encoding)):
            read_content(data, encoding=encoding)


@pytest.mark.parametrize(
    ("content", "code", "value"),
    [
        (b"%PDF-1.4", "unsupported-format", "a PDF"),
        (b'[{"a": 1}]', "unsupported-format", "JSON"),
        (b"<html><table>", "unsupported-format", "HTML"),
        (b"a\x01\x02\x03", "unsupported-format", "binary"),
        ("a,b\n1,2\n".encode("utf-16-le"), "unknown-encoding", Option("encoding", "utf-16-le")),
        (gzip.compress(b"a,b\n1,2\n" * 99)[:-9], "corrupt-file", "archive"),
        (b"PK\x03\x04 cut short", "corrupt-file", "archive"),
        (b"\xd0\xcf\x11\xe0 cut short", "corrupt-file", "workbook"),
        (b"PAR1\x15 cut short", "corrupt-file", "Parquet"),
    ],
)
def test_unsupported_or_corrupt_file_error_names_the_format(read_content, content, code, value):
    with raises_diagnostic(code, value):
        read_content(content)


def test_missing_file_and_directory_raise_input_error(tmp_path):
    with raises_diagnostic("file-not-found", "none.csv"):
        read_table(tmp_path / "none.csv")
    with raises_diagnostic("path-is-directory", tmp_path):
        read_table(tmp_path)


def test_size_limit_applies_before_and_after_decompression(read_content, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    text = b"1,2\n" * 5000
    with raises_diagnostic("file-too-large", "is more than"):
        read_content(text)
    small_last_member = gzip.compress(text) + gzip.compress(b"1,2\n")
    for compressed_content in (
        gzip.compress(text),
        small_last_member,
        make_zip(a=text),
        serialize_workbook(make_workbook(a=TABLE)),
    ):
        with raises_diagnostic("file-too-large", "decompresses"):
            read_content(compressed_content)


def test_column_count_and_sheet_dimension_limits_are_enforced(read_content):
    with raises_diagnostic("too-many-columns", "100,000"):
        read_content("1," * 100_001)
    workbook = make_workbook(cases=TABLE)
    workbook["cases"]["XFD1048576"] = 1
    with raises_diagnostic("too-many-cells", "XFD1048576"):
        read_content(serialize_workbook(workbook))


def test_read_flags_set_options_and_dash_reads_stdin():
    @click.command()
    @add_read_flags
    def print_table(**options):
        click.echo(read_table("-", parse_options(ReadOptions, options)).frame.to_dict("list"))

    flags = ["--no-header", "--delimiter", ":", "--decimal", "comma"]
    assert (
        CliRunner().invoke(print_table, flags, "a:1,250\n").stdout == "{'1': ['a'], '2': [1.25]}\n"
    )
    with raises_diagnostic("unknown-name", "Did you mean 'semicolon'"):
        ReadOptions(delimiter="semicolons")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_toml_accepts_common_encodings_and_line_endings(tmp_path, encoding, line_ending):
    path = tmp_path / "c.toml"
    path.write_bytes(f'note = "café"{line_ending}[a]{line_ending}s\xa0= 0.5'.encode(encoding))
    assert read_toml(path) == {"note": "café", "a": {"s": 0.5}}


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("weight = VH", "Put text in quotes"),
        ("weight = “VH”", "straight quotes"),
        ("s = 0,5", "with a point"),
        ('data = "C:\\data\\x.csv"', "single quotes"),
        ("probes = True", "lowercase"),
        ("weight =", "Give the key a value"),
        ("[criteria.fit time]", "name that has spaces"),
    ],
)
def test_a_toml_error_names_the_line_and_the_fix(tmp_path, line, hint):
    path = tmp_path / "c.toml"
    path.write_text(f"a = 1\n{line}", encoding="utf-8")
    with raises_diagnostic("invalid-toml", "c.toml, line 2: ", hint):
        read_toml(path)


def test_an_unclosed_toml_bracket_is_reported_at_the_end(tmp_path):
    path = tmp_path / "c.toml"
    path.write_text("a = [1,", encoding="utf-8")
    with raises_diagnostic("invalid-toml", "c.toml, at the end"):
        read_toml(path)


ARFF_HEAD = "@relation r\n@attribute a numeric\n@attribute b {EU,NA,'?'} % where\n@data\n"


@pytest.mark.parametrize(
    "rows", ["1,NA % checked, twice\n2,'?'\n?,?\n", "1 NA\n2  '?'\n? ?\n", "1, NA\n2,\t'?'\n? ,?\n"]
)
def test_arff_rows_are_parsed_as_in_weka(read_content, rows):
    assert read_content(ARFF_HEAD + rows).frame.astype(object).fillna(0).to_numpy().tolist() == [
        [1, "NA"],
        [2, "?"],
        [0, 0],
    ]


@pytest.mark.parametrize("row", ["1,EU,{5}", "{0 1, 1 NA}, {5}"])
def test_arff_instance_weights_are_rejected(read_content, row):
    with raises_diagnostic("arff-instance-weight", "row 5: {5}", Option("count")):
        read_content(ARFF_HEAD + row)


@pytest.mark.parametrize("delimiter", ";,\t")
def test_r_row_names_without_header_cell_become_first_column(read_content, delimiter):
    table = read_content(
        '"age" "side"\n"1" 64 "l"\n"2" 53 "r"\n"3" 62 "l"\n'.replace(" ", delimiter)
    )
    assert (list(table.frame), table.frame["age"].tolist()) == (["1", "age", "side"], [64, 53, 62])


def test_parquet_preserves_numeric_categories(read_content):
    frame = pd.DataFrame({"site": pd.Categorical([3, 1, 3]), "x": [0.5, 1.5, 2.5]})
    assert read_content(frame.to_parquet()).nominal_columns == {"site"}
