import pytest

from mcdm_bc.diagnostics import Option
from mcdm_bc.io import validate_numeric_columns
from tests.assertions import assert_diagnostic, raises_diagnostic

ROWS = "".join(f"{n},{n % 7}.5,{'MB'[n % 2]}\n" for n in range(100, 130))


def test_index_contains_file_row_numbers(read_content):
    table = read_content("Title\n\na,b,c\n1,2,3\n\n4,5,6\n")
    assert table.frame.index.tolist() == [4, 6]
    assert_diagnostic(table.diagnostics[0], "skipped-title-rows", "1 row", "'Title'")
    assert table.diagnostics[0].has_cell_values


@pytest.mark.parametrize(
    ("text", "expected_names"),
    [
        (",a,b\nx,1,2\ny,3,4\n", ["1", "a", "b"]),
        (",a\nx,1\ny,3\n", ["1", "a"]),
        ("a,a,a (2)\n1,2,3\n", ["a", "a (3)", "a (2)"]),
        ("Na,K,NA\n140,4,1\n", ["Na", "K", "NA"]),
        ("0,1,2\n" + ROWS.replace("M", "1").replace("B", "0"), ["0", "1", "2"]),
        ("2019,2020,class\n" + ROWS.replace("M", "1").replace("B", "0"), ["2019", "2020", "class"]),
        ("0,1,class\n" + ROWS, ["0", "1", "class"]),
        ("criterion,weight\nrecall,VH\ncost,0.3\nf1,0.2\n", ["criterion", "weight"]),
        ("criterion,weight\nrecall,M\ncost,0.3\nf1,0.2\n", ["criterion", "weight"]),
        ("Patient,Tumour,\nid,size,class\n" + ROWS, ["id", "size", "class"]),
        (",acc,,f1,\nname,mean,sd,mean,sd\na,4,2,3,1\nb,5,1,2,2\n",
         ["name", "acc mean", "acc sd", "f1 mean", "f1 sd"]),
        ("id,size,class\n(no.),mm,\n" + ROWS, ["id", "size", "class"]),
        ('"a" "b"\n"1" 5 6\n"2" 7 8\n', ["1", "a", "b"]),
        ("# made by a script\nx y\n1 2\n", ["x", "y"]),
        ("x y\n1,5 2,5\n3,5 4,25\n", ["x", "y"]),
        ("name,tags,x\na,p;q,1\nb,r;s,2\nc,t;u,3\n", ["name", "tags", "x"]),
        ("size, mm;class\n1,5;M\n2,5;B\n", ["size, mm", "class"]),
        ("x\n1\n2\n", ["x"]),
        ("x,y\n<大>,2\n", ["x", "y"]),
        ("<大>,y\n1,2\n", ["<大>", "y"]),
    ],
)  # fmt: skip
def test_column_names_are_detected(read_content, text, expected_names):
    assert list(read_content(text).frame) == expected_names


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "1,2,3\n4,5,6\n2,1,1\n",
        "7,,\n" + ROWS,
        "?,?,M\n" + ROWS,
        "yes,left\nno,right\nyes,left\nno,left\n",
        "svm,0.7,0.8,0.9\nknn,0.5,0.6,0.4\n",
        "7,1.5,rare\n" + ROWS.replace("M", "rare", 1),
    ],
)
def test_first_data_row_is_not_detected_as_header_or_title(read_content, text):
    table = read_content(text)
    assert not table.has_header
    assert len(table.frame) == text.count("\n")


def test_typo_in_first_row_raises_and_is_not_detected_as_header(read_content):
    table = read_content("7,1.x5,M\n" + ROWS)
    with raises_diagnostic("invalid-number", "row 1, column '2'", Option("header", True)):
        validate_numeric_columns(table, table.frame)


def test_header_option_overrides_detection(read_content):
    assert list(read_content("5,4\n1,2\n", header=True).frame) == ["5", "4"]
    assert len(read_content("a,b\nc,d\n", header=False).frame) == 2


def test_empty_column_is_kept_if_named_or_between_unnamed_columns(read_content):
    assert read_content("a,b,c\n1,,3\n").frame["b"].isna().all()
    assert read_content("1,,3\n6,,4\n").frame["3"].tolist() == [3, 4]


def test_last_data_row_is_not_detected_as_footer(read_content):
    assert len(read_content("operation,age\ntotal,50\npartial,60\nTotal,70\n").frame) == 3
    assert len(read_content("model,a,b\nsvm,1,2\nknn,,\n").frame) == 2


@pytest.mark.parametrize("repeat_count", [1, 400])
@pytest.mark.parametrize(
    ("row", "code", "values"),
    [
        ("7,1,5,M", "row-length-mismatch", ["row 32: 4 cells", "3 columns"]),
        ("7,M", "row-length-mismatch", ["row 32: 2 cells", "3 columns"]),
        ('7,"1.5,M', "unclosed-quote", ["row 32"]),
    ],
)
def test_misaligned_row_is_rejected(read_content, row, code, values, repeat_count):
    with raises_diagnostic(code, *values):
        read_content(f"id,size,class\n{ROWS}{row}\n{ROWS * repeat_count}")


@pytest.mark.parametrize(
    ("row", "extra_row_count"),
    [(",-,-", 0), ("unit,%,mg/dl", 0), ("svm,#DIV/0!,#DIV/0!", 1), ("svm,M,L", 1)],
)
def test_units_row_is_skipped_and_text_data_row_is_kept(read_content, row, extra_row_count):
    assert len(read_content(f"model,a,b\n{row}\nknn,1,2\nnb,3,4\n").frame) == 2 + extra_row_count


def test_oversized_row_is_rejected_before_padding(read_content):
    with raises_diagnostic("row-length-mismatch", "row 1: 9,001 cells"):
        read_content("a," * 9000 + "\n1,2" * 5000)


def test_rows_may_omit_trailing_empty_cells(read_content):
    table = read_content("criterion;weight;direction;s\nrecall;VH\nf1;H\ncost;L;min;2\n")
    assert table.frame["s"].isna().tolist() == [True, True, False]


def test_quoted_cell_may_contain_line_breaks_and_brackets(read_content):
    table = read_content('x,note,y\n1,"a, b\nc",2\n3,"see (1, 2, 3)",4\n')
    assert table.frame["note"].tolist() == ["a, b\nc", "see (1, 2, 3)"]


@pytest.mark.parametrize(
    ("text", "message"), [("", "empty"), (" \n,,\n", "empty"), ("a,b\n", "no rows")]
)
def test_file_without_rows_is_rejected(read_content, text, message):
    with raises_diagnostic("empty-table", message):
        read_content(text)
