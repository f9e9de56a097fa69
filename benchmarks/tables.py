"""The table reader alone, on clean and untidy files, against `pandas.read_csv`."""

import tempfile
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.reading import write_cases
from benchmarks.timing import show_cost, time_jobs
from mcdm_bc.io import read_table


def compare_with_read_csv(label: str, path: Path, **pandas_options: object) -> None:
    mcdm_time, pandas_time = time_jobs(
        partial(read_table, path), partial(pd.read_csv, path, **pandas_options)
    )
    show_cost(f"Read {label}, against read_csv", mcdm_time, pandas_time)


def main(row_count: int = 1_000_000) -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "cases.csv")
        compare_with_read_csv("200 × 20,000", write_cases(path, 200, 20_000))
        compare_with_read_csv(f"{row_count:,} × 30", write_cases(path, row_count, 30))
        compare_with_read_csv(
            f"{row_count:,} × 30 mixed", write_cases(path, row_count, 30, mixed=True)
        )
        european_bytes = path.read_bytes().translate(bytes.maketrans(b",.", b";,"))
        path.write_bytes(european_bytes)
        compare_with_read_csv("the same with decimal commas", path, sep=";", decimal=",")
        path.write_bytes(b"Cases of 2024\n\n" + european_bytes)
        compare_with_read_csv("the same under a title", path, sep=";", decimal=",", skiprows=2)


if __name__ == "__main__":
    main()
