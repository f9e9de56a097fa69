"""Rules for the whole package that the import contracts in pyproject.toml cannot express."""

import ast
import graphlib
from pathlib import Path

import grimp

import mcdm_bc

SOURCE_FILES = sorted(Path(mcdm_bc.__file__).parent.rglob("*.py"))


def test_modules_have_no_import_cycle():
    """Imports in functions and under `TYPE_CHECKING` count too."""
    graph = grimp.build_graph("mcdm_bc", cache_dir=None)
    imports = {
        module: graph.find_modules_directly_imported_by(module) - {module}
        for module in graph.modules
    }
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(SOURCE_FILES)


def test_every_error_is_raised_with_a_code():
    uncoded = [
        f"{path.name}:{node.lineno}"
        for path in SOURCE_FILES
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Call)
        and ast.unparse(node.func) in ("InputError", "NothingToRank")
        and len(node.args) == 1
        and isinstance(node.args[0], ast.Constant | ast.JoinedStr)
    ]
    assert uncoded == []
