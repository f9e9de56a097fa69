import copy
import pickle

import pytest

from mcdm_bc.diagnostics import Cell, Diagnostic, Option, Parameter, join_parts
from mcdm_bc.exceptions import InputError, prefix_errors
from tests.assertions import raises_diagnostic


@pytest.mark.parametrize(
    ("option", "flag", "keyword"),
    [
        (Option("target"), "--target", "y="),
        (Option("drop", "a b"), "--drop 'a b'", "drop='a b'"),
        (Option("group", "none"), "--group none", "groups='none'"),
        (Option("folds", 1), "--folds 1", "folds=1"),
        (Option("overwrite", True), "--overwrite", "overwrite=True"),
        (Option("header", False), "--no-header", "header=False"),
        (Option("weights", {"cost": "M:max"}), "--weight cost=M:max", "weights={'cost': 'M:max'}"),
        (Option("keep", "\x1b[2J"), r"--keep '\x1b[2J'", r"keep='\x1b[2J'"),
    ],
)
def test_option_renders_as_flag_and_as_keyword(option, flag, keyword):
    diagnostic = Diagnostic("example", t"Pass {option}.")
    assert diagnostic.format_for_cli() == f"Pass {flag}."
    assert diagnostic == f"Pass {keyword}."


def test_user_text_that_looks_like_a_flag_is_not_translated():
    name = "--drop x"
    diagnostic = Diagnostic("example", t"{name} has {1234:,} rows: {name!r}")
    assert diagnostic == diagnostic.format_for_cli() == "--drop x has 1,234 rows: '--drop x'"
    assert diagnostic.find_parts(Parameter)[1] == Parameter("1,234")


def test_embedding_preserves_codes_options_and_cell_values():
    inner = Diagnostic("inner", t"{Cell('Smith')} needs {Option('keep', 'name')}")
    outer = Diagnostic("outer", t"{join_parts('; ', [inner, 'other'])}.").with_location("a.csv")
    for restored in outer, pickle.loads(pickle.dumps(outer)), copy.deepcopy(outer):
        assert restored.codes == ["outer", "inner"]
        assert restored.has_cell_values
        assert restored.format_for_cli() == "a.csv: Smith needs --keep name; other."


def test_error_preserves_its_diagnostic_across_prefixing_and_pickling():
    with raises_diagnostic("example", Option("sheet")) as error_info, prefix_errors("a.xlsx"):
        raise InputError("example", t"Pass {Option('sheet')}.")
    restored = pickle.loads(pickle.dumps(error_info.value))
    assert str(restored) == "a.xlsx: Pass sheet=."
    assert restored.diagnostic.code == "example"
