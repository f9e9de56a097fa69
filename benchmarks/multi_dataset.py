"""Ranking 100 data sets × 300 alternatives × 10 folds, against reading the file."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import COMMAND, make_process_job, show_cost, time_jobs

CRITERIA = ["accuracy", "recall", "precision", "f1", "roc_auc"]


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for layout, table in (
            ("a column each", make_results()),
            ("long", to_long_form(make_results())),
        ):
            path = Path(directory, "results.csv")
            table.to_csv(path)
            read_job = make_process_job(
                sys.executable, "-c", f"import pandas; pandas.read_csv({str(path)!r})"
            )
            times = time_jobs(
                make_process_job(COMMAND, "rank", path, "--top", 10), read_job, rounds=5
            )
            label = f"{len(table):,} rows, 5 criteria ({layout}), against start-up and read_csv"
            show_cost(label, *times, max_ratio=5)


def make_results() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    labels = [f"set{n}" for n in range(100)], [f"model{n}" for n in range(300)], range(10)
    index = pd.MultiIndex.from_product(labels, names=["dataset", "model", "fold"])
    means = rng.uniform(0.7, 0.85, (100, 1, 1, 1)) + rng.normal(0, 0.01, (1, 300, 1, 1))
    values = means + rng.normal(0, 0.015, (100, 300, 10, len(CRITERIA)))
    return pd.DataFrame(values.reshape(len(index), -1).round(6), index, CRITERIA)


def to_long_form(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename_axis(columns="metric").stack().to_frame("value")


if __name__ == "__main__":
    main()
