"""Run a page's examples in the current directory: `python run_examples.py tutorial.md`.

It imports only the standard library, so that it can test any installation.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def list_examples(page: Path) -> list[tuple[str, str]]:
    """Return the language and code of each example in `page`, except the installation commands."""
    return [
        (language, code)
        for language, code in FENCE.findall(page.read_text(encoding="utf-8"))
        if language in ("sh", "python") and not re.search(r"^(make|pip) ", code, re.MULTILINE)
    ]


def run_examples(page: Path) -> Iterator[str]:
    """Yield the stdout of each example in `page`, run in this interpreter's environment."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    python_source = ""
    for language, code in list_examples(page):
        if language == "python":
            python_source += code  # a page's blocks build on each other
            command = [sys.executable, "-c", python_source]
        else:
            command = ["bash", "-ec", code]
        yield subprocess.check_output(command, env=os.environ | {"PATH": path}, encoding="utf-8")


if __name__ == "__main__":
    for output in run_examples(Path(sys.argv[1])):
        print(output)
