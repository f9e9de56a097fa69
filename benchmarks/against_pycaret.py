"""`mcdm-bc run` against PyCaret 3.3's `compare_models`, as whole processes.

PyCaret pins old libraries, so it needs an environment of its own, on Python 3.11:

    python3.11 -m venv pycaret-env
    pycaret-env/bin/pip install "pycaret==3.3.*" six xgboost-cpu
    PYCARET_PYTHON=pycaret-env/bin/python python -m benchmarks.against_pycaret
"""

import os
import tempfile
from contextlib import chdir
from pathlib import Path

from benchmarks.evaluating import STUDIES, time_run
from benchmarks.timing import make_process_job, show_speedup, time_jobs


def main() -> None:
    if "PYCARET_PYTHON" not in os.environ:
        print("Set PYCARET_PYTHON to compare with PyCaret; see benchmarks/against_pycaret.py.")
        return
    python = Path(os.environ["PYCARET_PYTHON"]).absolute()
    pycaret_job = make_process_job(python, Path(__file__).with_name("pycaret_baseline.py"))
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        chdir(temp_directory),
    ):  # PyCaret leaves a log
        time_pairs = [
            (time_run(STUDIES / "untuned.toml"), *time_jobs(pycaret_job, rounds=1)) for _ in "123"
        ]
    show_speedup(
        "Eight untuned models against PyCaret", *map(min, zip(*time_pairs, strict=True)), 2
    )


if __name__ == "__main__":
    main()
