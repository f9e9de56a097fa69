"""SMAA weight sampling against a pymcdm loop, and the time to build, rank and explain a run."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import mcdm_bc
from benchmarks.timing import COMMAND, make_process_job, show_cost, show_speedup, time_jobs
from mcdm_bc.decision.analysis import rank_acceptability
from mcdm_bc.decision.analysis.acceptability import sample_weights
from tests.runs.synthetic import make_samples, make_synthetic_run, simulate_predictions

LINEAR = {"weight": "M", "direction": "max", "preference": "linear", "q": 0.05, "p": 0.3}
ITERATION_COUNT = 10_000


def main() -> None:
    compare_weight_sampling()
    time_commands()
    time_large_matrix()
    for sample_count, candidate_count, prevalence in (
        (569, 12, 0.37),
        (11_183, 27, 0.023),
        (110_000, 12, 0.3),
    ):
        time_bootstrap(sample_count, candidate_count, prevalence)


def make_random_matrix(row_count: int, column_count: int) -> pd.DataFrame:
    return pd.DataFrame(np.random.default_rng(0).random((row_count, column_count))).add_prefix("c")


def compare_weight_sampling() -> None:
    """Time both from the matrix to the rank counts, with the same sampled weights."""
    from pymcdm.methods import PROMETHEE_II

    matrix = make_random_matrix(100, 20)
    criteria, acceptability = dict.fromkeys(matrix, LINEAR), {}
    weights = sample_weights(
        mcdm_bc.rank(matrix, criteria), ITERATION_COUNT, np.random.default_rng(0)
    )

    def run_mcdm() -> None:
        acceptability["mcdm"] = rank_acceptability(
            mcdm_bc.rank(matrix, criteria), draws=ITERATION_COUNT
        ).ranks

    def run_pymcdm() -> None:
        values, counts = matrix.to_numpy(), np.zeros((100, 100))
        for weight_vector in weights:
            method = PROMETHEE_II("vshape_2", q=[LINEAR["q"]] * 20, p=[LINEAR["p"]] * 20)
            phi = method(values, weight_vector, np.ones(20), validation=False)
            counts[np.argsort(-phi), np.arange(100)] += 1
        acceptability["pymcdm"] = counts / ITERATION_COUNT

    times = time_jobs(run_mcdm)[0], time_jobs(run_pymcdm, rounds=1)[0]
    np.testing.assert_allclose(
        acceptability["mcdm"].sort_index(), acceptability["pymcdm"], atol=1e-9
    )
    show_speedup(
        f"{ITERATION_COUNT:,} weight samples on 100 × 20, against pymcdm", *times, min_speedup=100
    )


def time_commands() -> None:
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory) / "run"
        (run_time,) = time_jobs(make_process_job(COMMAND, "run", "--out", directory), rounds=1)
        explain_time, rank_time, threshold_time, import_time = time_jobs(
            make_process_job(COMMAND, "explain", directory),
            make_process_job(COMMAND, "rank", directory),
            make_process_job(COMMAND, "rank", directory, "--cutoff", "recall>=0.9"),
            make_process_job(sys.executable, "-c", "import pandas"),
            rounds=7,
        )
    show_cost("explain on the default run, against that run", explain_time, run_time, max_ratio=0.1)
    show_cost("rank on a saved run, against importing pandas", rank_time, import_time, max_ratio=2)
    show_cost("the same under another cut-off", threshold_time, import_time, max_ratio=2.5)


def time_large_matrix() -> None:
    matrix = make_random_matrix(100_000, 10)
    criteria = dict.fromkeys(matrix, LINEAR)
    jobs = (partial(call, matrix, criteria) for call in (mcdm_bc.explain, mcdm_bc.rank))
    show_cost("explain on 100,000 × 10, against rank", *time_jobs(*jobs, rounds=2))


def time_bootstrap(n: int, n_candidates: int, prevalence: float) -> None:
    rng = np.random.default_rng(0)
    samples = make_samples(rng.random(n) < prevalence)
    predictions = {
        f"m{i}": simulate_predictions(samples, 1 + i / 10, rng) for i in range(n_candidates)
    }
    (elapsed,) = time_jobs(partial(make_synthetic_run, samples, predictions), rounds=2)
    print(f"metrics and their bootstrap, {n_candidates} candidates × {n:,} cases: {elapsed:.2g} s")


if __name__ == "__main__":
    main()
