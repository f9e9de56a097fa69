"""The default study on large tables, against release 0.1.0's: time, memory and best log loss.

    python -m benchmarks.large [--alone] [TABLE]...

This release runs on every core, and its workers' time and memory count. 0.1.0 runs under --jobs 1,
its cheapest in processor time, and takes over an hour on the four tables. --alone leaves it out.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.suite import SUITE, get_role_arguments
from benchmarks.timing import (
    MODULE_COMMAND,
    PUBLIC_DATA,
    extract_first_release,
    measure_resources,
    show_speedup,
)

TARGETS = {"telescope-large": 4, "adult-large": 4, "diabetes130": 6, "wide": 10}


def write_genes(path: Path, rows: int = 200, genes: int = 20_000) -> Path:
    """Write `genes` columns in 50 pathways. Two pathways and 30 genes affect the outcome."""
    rng = np.random.default_rng(0)
    pathways, gene_pathways = rng.normal(size=(rows, 50)), rng.integers(0, 50, genes)
    values = pathways[:, gene_pathways] * rng.uniform(0, 0.8, genes) + rng.normal(
        size=(rows, genes)
    )
    is_positive = pathways[:, :2].sum(axis=1) + rng.logistic(size=rows) / 2 > 0.7
    values[:, :30] += 0.6 * is_positive[:, None]
    table = pd.DataFrame((8 + values).round(3)).add_prefix("gene")
    table.assign(label=np.where(is_positive, "yes", "no")).to_csv(path, index=False)
    return path


def get_data_arguments(table: str, temp_directory: Path) -> list[object]:
    if table == "wide":
        return [write_genes(temp_directory / "genes.csv"), "--target", "label", "--positive", "yes"]
    if table == "diabetes130":
        member = ["--member", "dataset_diabetes/diabetic_data.csv"]
        return [PUBLIC_DATA / "diabetes130.zip", *member, "--target", "readmitted"]
    return [SUITE / f"{table}.train.csv", *get_role_arguments(table)]


def format_best_log_loss(run: Path) -> str:
    losses = pd.read_csv(run / "matrix.csv", index_col=0)["log_loss"]
    return f"best log loss {losses.min():.4f} ({losses.idxmin()})"


def compare_releases(table: str, temp_directory: Path, skip_baseline: bool) -> None:
    run = (*MODULE_COMMAND, "run", *get_data_arguments(table, temp_directory), "--out")
    usage = measure_resources(*run, temp_directory / "current")
    print(f"{table}: {usage}; {format_best_log_loss(temp_directory / 'ours')}", flush=True)
    if not skip_baseline:
        with extract_first_release() as release:
            baseline_usage = measure_resources(
                *run, temp_directory / "baseline", "--jobs", 1, cwd=release
            )
        print(f"  0.1.0: {baseline_usage}; {format_best_log_loss(temp_directory / 'theirs')}")
        show_speedup(
            "  processor time", usage.cpu_seconds, baseline_usage.cpu_seconds, TARGETS[table]
        )


def main(*arguments: str) -> None:
    if not (SUITE.exists() and PUBLIC_DATA.exists()):
        print("Set MCDM_BC_SUITE and MCDM_BC_DATA to the directories of the public tables.")
        return
    for table in [name for name in arguments if name != "--alone"] or TARGETS:
        with tempfile.TemporaryDirectory() as temp_directory:
            compare_releases(table, Path(temp_directory), "--alone" in arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
