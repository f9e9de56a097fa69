"""The default study's processor time over the suite's small tables, against release 0.1.0's.

    python -m benchmarks.study_cost [TABLE]...

The release comes from this repository's history, or from the directory in MCDM_BC_RELEASE.
All 17 tables take about half an hour of one core.
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.suite import SUITE, get_role_arguments, read_reference
from benchmarks.timing import MODULE_COMMAND, extract_first_release, measure_cpu_seconds, show_cost


def main(*tables: str) -> None:
    if not SUITE.exists():
        print("Set MCDM_BC_SUITE to the suite's directory; see benchmarks/suite.py.")
        return
    time_pairs = []
    with extract_first_release() as release:
        for table in tables or [name for name in read_reference().index if "large" not in name]:
            run = (
                *MODULE_COMMAND,
                "run",
                SUITE / f"{table}.train.csv",
                *get_role_arguments(table),
                "--jobs",
                1,
            )
            with tempfile.TemporaryDirectory() as temp_directory:
                mcdm_time = measure_cpu_seconds(*run, "--out", Path(temp_directory, "current"))
                baseline_time = measure_cpu_seconds(
                    *run, "--out", Path(temp_directory, "baseline"), cwd=release
                )
            show_cost(f"  {table}", mcdm_time, baseline_time)
            time_pairs.append((mcdm_time, baseline_time))
    show_cost("The default study against 0.1.0's", *map(sum, zip(*time_pairs, strict=True)), 1.3)


if __name__ == "__main__":
    main(*sys.argv[1:])
