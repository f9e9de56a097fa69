"""Reading and auditing a clean CSV file, against `pandas.read_csv` alone."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from benchmarks.timing import show_cost, time_jobs
from mcdm_bc.data import compute_profile, load_dataset

ROWS = 1_000_000


def write_cases(
    path: Path,
    row_count: int,
    column_count: int,
    *,
    mixed: bool = False,
    id_name: str = "patient_id",
) -> Path:
    """Write measurements and a diagnosis. `mixed` adds an id, grades, text and missing values."""
    rng = np.random.default_rng(0)
    is_positive = rng.random(row_count) < 0.2
    table = {
        f"x{i}": (rng.normal(10, 2, row_count) + is_positive).round(4)
        for i in range(column_count - 1)
    }
    if mixed:
        names = list(table)
        for name in names[:8]:
            table[name] = rng.integers(1, 11, row_count)
        for name in names[8:13]:
            table[name] = rng.choice(["low", "medium", "high"], row_count)
        for name in names[13:18]:
            table[name] = pyarrow.array(table[name], mask=rng.random(row_count) < 0.05)
        del table[names[-1]]
        table[id_name] = rng.integers(1, row_count, row_count)
    table["diagnosis"] = np.where(is_positive, "malignant", "benign")
    pyarrow.csv.write_csv(
        pyarrow.table(table), path, pyarrow.csv.WriteOptions(quoting_style="none")
    )
    return path


def compare_with_read_csv(label: str, path: Path, max_ratio: float | None = None) -> float:
    mcdm_time, pandas_time = time_jobs(partial(load_dataset, path), partial(pd.read_csv, path))
    show_cost(f"Read and audit {label}, against read_csv", mcdm_time, pandas_time, max_ratio)
    return mcdm_time


def main(row_count: int = ROWS) -> None:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "cases.csv")
        quarter_time = compare_with_read_csv(
            f"{row_count // 4:,} × 30", write_cases(path, row_count // 4, 30)
        )
        full_time = compare_with_read_csv(
            f"{row_count:,} × 30", write_cases(path, row_count, 30), max_ratio=3
        )
        show_cost("Four times the rows", full_time, quarter_time)
        compare_with_read_csv(
            f"{row_count:,} × 30 mixed", write_cases(path, row_count, 30, mixed=True), max_ratio=3
        )
        unnamed_id_path = write_cases(path, row_count, 30, mixed=True, id_name="ref")
        compare_with_read_csv(
            f"{row_count:,} × 30 mixed, with no id by name", unnamed_id_path, max_ratio=3
        )
        compare_with_read_csv("200 × 20,000", write_cases(path, 200, 20_000), max_ratio=3)
        mcdm_time, pandas_time = time_jobs(
            lambda: compute_profile(load_dataset(path)), partial(pd.read_csv, path), rounds=1
        )
        show_cost("Read, audit and profile 200 × 20,000, against read_csv", mcdm_time, pandas_time)


if __name__ == "__main__":
    main()
