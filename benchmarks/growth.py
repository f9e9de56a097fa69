"""The default study's growth in time, on a table with missing values and many levels."""

import sys
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import MODULE_COMMAND, measure_resources, show_cost


def write_admissions(path: Path, row_count: int) -> Path:
    """Write 12 measurements, a ward and one of 500 diagnoses. The prevalence is about 1/6."""
    rng = np.random.default_rng(0)
    diagnosis_effects = rng.normal(0, 0.5, 500)
    X, diagnosis = rng.normal(size=(row_count, 12)), rng.zipf(1.3, row_count) % 500
    log_odds = X[:, 0] + X[:, 1] * X[:, 2] + np.abs(X[:, 3]) + diagnosis_effects[diagnosis] - 3
    X[:, 4:7][rng.random((row_count, 3)) < 0.1] = np.nan
    table = pd.DataFrame(X.round(2)).add_prefix("x")
    table["ward"] = rng.choice(["medical", "surgical", "intensive", "other"], row_count)
    table["code"] = [f"D{code}" for code in diagnosis]
    table["readmitted"] = np.where(log_odds + rng.logistic(size=row_count) > 0, "yes", "no")
    table.to_csv(path, index=False)
    return path


def main(*sizes: int) -> None:
    cpu_seconds = {}
    for row_count in sizes or (1_000, 10_000, 100_000):
        with tempfile.TemporaryDirectory() as temp_directory:
            data = write_admissions(Path(temp_directory, "admissions.csv"), row_count)
            usage = measure_resources(
                *MODULE_COMMAND,
                "run",
                data,
                "--target",
                "readmitted",
                "--out",
                Path(temp_directory, "run"),
            )
        print(f"{row_count:,} rows: {usage}", flush=True)
        cpu_seconds[row_count] = usage.cpu_seconds
    for small_size, large_size in pairwise(cpu_seconds):
        show_cost(
            f"{large_size:,} rows against {small_size:,}",
            cpu_seconds[large_size],
            cpu_seconds[small_size],
            large_size / small_size,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
