"""Property tests: any input produces either a valid table or an InputError."""

import gzip
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcdm_bc.exceptions import InputError
from mcdm_bc.io import read_toml, validate_numeric_columns

FRAME = pd.DataFrame({"a": [1.5, 2], "b": ["x", "y"]})
TOKENS = [*",;\t|\n\n\r \"'%.-#(){}=?\0é", "1", "2,5", "1,234", "a", "NA", "Total", "mm", "---"]
TOKENS += ["@relation r\n", "@attribute a ", "@data\n", "a,b,c\n", "1,2,3\n", "\xa0", "\ufeff"]
TEXTS = st.lists(st.sampled_from(TOKENS), max_size=40).map("".join)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "header": st.booleans(),
        "delimiter": st.sampled_from(",; \t"),
        "decimal": st.sampled_from(".,"),
    },
)


def make_xlsx_bytes():
    file = io.BytesIO()
    FRAME.to_excel(file, engine="openpyxl")
    return file.getvalue()


def assert_table_or_input_error(read_content, content, **options):
    try:
        table = read_content(content, **options)
        validate_numeric_columns(table, table.frame)
    except InputError:
        return
    assert not table.frame.empty
    assert table.frame.columns.is_unique
    assert table.frame.index.is_unique
    assert set(table.frame.dtypes.map(str)) <= {"int64", "float64", "str"}
    assert len(table.get_raw_column(table.frame.columns[0])) == len(table.frame)


@given(st.binary())
def test_arbitrary_bytes_give_table_or_input_error(read_content, content):
    assert_table_or_input_error(read_content, content)


@given(TEXTS, OPTIONS)
def test_arbitrary_text_gives_table_or_input_error(read_content, text, options):
    assert_table_or_input_error(read_content, text, **options)


@pytest.mark.parametrize(
    "content",
    [make_xlsx_bytes(), FRAME.to_parquet(), gzip.compress(b"a,b\n1,2\n")],
    ids=["xlsx", "parquet", "gzip"],
)
@given(st.data())
def test_corrupt_byte_gives_table_or_input_error(read_content, content, data):
    corrupt_content = bytearray(content)
    corrupt_content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    assert_table_or_input_error(read_content, bytes(corrupt_content))


@given(st.binary() | TEXTS.map(str.encode))
def test_arbitrary_toml_gives_dict_or_input_error(tmp_path, content):
    (tmp_path / "c.toml").write_bytes(content)
    try:
        assert isinstance(read_toml(tmp_path / "c.toml"), dict)
    except InputError:
        return
