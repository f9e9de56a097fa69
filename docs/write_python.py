"""Generate python.md from the docstrings of the exported names. Run it with `make docs`."""

import inspect
import re
import textwrap
from pathlib import Path

import mcdm_bc
from mcdm_bc.api.ranking_options import RankingKeywords
from mcdm_bc.config import READ_KEYS, STUDY_OPTIONS

PAGE = Path(__file__).parent / "reference" / "python.md"
# Each example may use what an earlier one made.
FUNCTIONS = (
    "inspect",
    "evaluate",
    "load_run",
    "export",
    "score",
    "rank",
    "compare",
    "ask",
    "merge",
    "explain",
    "report",
    "fit",
    "load_model",
    "predict",
    "describe",
    "recalibrate",
)
INTRODUCTION = """\
# Python

<!-- Written by `make docs` from the docstrings. -->

Bad input raises `InputError`, and notices are warnings of the category `NoticeWarning`.
A function that ranks takes the [ranking options](#ranking-options) as keywords, and one that reads
a table takes the [read options](#read-options).
The charts are in [`mcdm_bc.charts`](report.md). Each example builds on those before it.

```python
import mcdm_bc
```
"""


def format_signature(function):
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()
    ]
    return function.__name__ + str(
        signature.replace(parameters=parameters, return_annotation=signature.empty)
    )


def format_docstring(obj):
    text, _, example = inspect.getdoc(obj).partition("Example:\n")
    summary, _, arguments = text.partition("Args:\n")
    parts = [summary.strip()]
    if entries := re.findall(r"(?m)^ {4}(\S+): (.*(?:\n {8}.*)*)", arguments):
        rows = (f"| `{name}` | {' '.join(meaning.split())} |" for name, meaning in entries)
        parts.append("\n".join(["| Argument | Meaning |", "|---|---|", *rows]))
    if example:
        parts.append(f"```python\n{textwrap.dedent(example).strip()}\n```")
    return "\n\n".join(parts)


def format_read_options():
    rows = (f"| `{key}` | {' '.join(STUDY_OPTIONS[key].flag.help.split())} |" for key in READ_KEYS)
    heading = "## Read options\n\nKeywords of every function that reads a table from a file.\n"
    return "\n".join([heading, "| Argument | Meaning |", "|---|---|", *rows, ""])


def render_page():
    exported = {name: getattr(mcdm_bc, name) for name in mcdm_bc.__all__}
    functions = (
        f"## `{name}`\n\n`{format_signature(exported[name])}`\n\n"
        f"{format_docstring(exported[name])}\n"
        for name in FUNCTIONS
    )
    types = (
        f"| `{name}` | {' '.join(inspect.getdoc(cls).split(chr(10) * 2)[0].split())} |"
        for name, cls in exported.items()
        if inspect.isclass(cls)
    )
    ranking_options = f"## Ranking options\n\n{format_docstring(RankingKeywords)}\n"
    table = "\n".join(["## Types\n", "| Type | What it is |", "|---|---|", *types, ""])
    return "\n".join([INTRODUCTION, *functions, ranking_options, format_read_options(), table])


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
