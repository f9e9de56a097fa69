"""Ranking against mcda-promethee and pymcdm, against sorting, and against starting pandas.

pymcdm needs about 3 GB for the 5,000 rows.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import mcdm_bc
from benchmarks.timing import COMMAND, make_process_job, show_cost, show_speedup, time_jobs
from mcdm_bc.decision import DEFAULT_TERMS

CRITERIA = [f"c{number}" for number in range(10)]
KNOWN_CRITERIA = [
    "accuracy", "recall", "precision", "f1", "roc_auc", "specificity", "mcc", "npv", "kappa",
    "pr_auc",
]  # fmt: skip
LINEAR = {"weight": 1, "direction": "max", "preference": "linear", "q": 0.05, "p": 0.3}
EXAMPLE = Path(__file__).parents[1] / "examples" / "mustapha2022"


def main() -> None:
    for row_count, headers in (18, CRITERIA), (18, KNOWN_CRITERIA), (300, CRITERIA):
        compare_with_mcda_promethee(row_count, headers)
    compare_fuzzy_with_crisp()
    for row_count in 300, 1000, 5000:
        compare_with_pymcdm(row_count)
    for s in 0.1, 1e-6:
        compare_with_sorting(s)
    measure_peak_memory()
    time_commands()


def compare_with_mcda_promethee(row_count: int, headers: list[str]) -> None:
    """Time both libraries from a labeled DataFrame and plain parameters to net flows and ranks."""
    import promethee

    matrix = make_random_matrix(row_count).rename("Device {}".format).set_axis(headers, axis=1)
    flows = {}

    def run_mcdm() -> None:
        flows["mcdm"] = compute_flows(matrix, LINEAR)["phi"]

    def run_peer() -> None:
        description = "v_shape_with_indifference", {"q": LINEAR["q"], "p": LINEAR["p"]}
        parameters = promethee.ParametersPromethee(
            weights=np.full(10, 0.1),
            preference_functions=promethee.build_preference_functions([description] * 10),
        )
        method = promethee.PrometheeII(promethee.PerformanceTable(matrix.to_numpy()), parameters)
        flows["peer"] = method.net_flows[method.ranking]

    times = time_jobs(run_mcdm, run_peer, rounds=200 if row_count < 100 else 3)
    np.testing.assert_allclose(flows["mcdm"], flows["peer"], atol=1e-9)
    header_type = "custom" if headers is CRITERIA else "known"
    label = f"{row_count:,} × 10 linear, {header_type} criteria, against mcda-promethee"
    if row_count < 100:
        show_cost(label, *times, max_ratio=2)
    else:
        show_speedup(label, *times, min_speedup=1)


def compare_fuzzy_with_crisp() -> None:
    crisp_matrix = make_random_matrix(5000).round(6)
    fuzzy_matrix = crisp_matrix.map(lambda x: f"({x - 0.1:.6f}, {x:.6f}, {x + 0.1:.6f})")
    jobs = [partial(compute_flows, matrix, LINEAR) for matrix in (fuzzy_matrix, crisp_matrix)]
    ranking = mcdm_bc.rank(fuzzy_matrix, dict.fromkeys(CRITERIA, LINEAR))
    weights = {CRITERIA[0]: DEFAULT_TERMS["VH"]}
    fuzzy_time, crisp_time, reweighting_time = time_jobs(
        *jobs, lambda: ranking.with_weights(weights).flows
    )
    show_cost("5,000 × 10 triangles as text, against numbers", fuzzy_time, crisp_time)
    show_speedup("new weights for those triangles, against ranking", reweighting_time, fuzzy_time)


def compare_with_pymcdm(row_count: int) -> None:
    from pymcdm.methods import PROMETHEE_II

    matrix = make_random_matrix(row_count)
    flows = {}

    def run_mcdm() -> None:
        flows["mcdm"] = compute_flows(matrix, LINEAR)

    def run_pymcdm() -> None:
        method = PROMETHEE_II("vshape_2", q=[LINEAR["q"]] * 10, p=[LINEAR["p"]] * 10)
        flows["pymcdm"] = method(matrix.to_numpy(), np.full(10, 0.1), np.ones(10))

    times = time_jobs(run_mcdm, run_pymcdm, rounds=3 if row_count > 1000 else 10)
    np.testing.assert_allclose(flows["mcdm"]["phi"].sort_index(), flows["pymcdm"], atol=1e-9)
    target = 300 if row_count == 5000 else 1
    show_speedup(f"{row_count:,} × 10 linear, against pymcdm", *times, min_speedup=target)


def compare_with_sorting(s: float) -> None:
    matrix = make_random_matrix(1_000_000)
    columns = [matrix[name].to_numpy().copy() for name in CRITERIA]
    times = time_jobs(partial(rank_gaussian, matrix, s), lambda: [np.argsort(c) for c in columns])
    show_cost(f"1,000,000 × 10 Gaussian, s = {s:g}, against np.argsort", *times, max_ratio=10)


def measure_peak_memory() -> None:
    # A child process inherits the peak that getrusage reports, so VmHWM is read instead.
    if sys.platform != "linux":
        return
    program = (
        "from benchmarks.ranking import make_random_matrix, rank_gaussian;"
        "rank_gaussian(make_random_matrix(1_000_000), 0.1);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    kibibytes = subprocess.check_output([sys.executable, "-c", program], cwd=EXAMPLE.parents[1])
    size = int(kibibytes) * 1024 / 1e9
    verdict = "met" if size < 1 else "MISSED"
    print(f"1,000,000 × 10 Gaussian, whole process: {size:.2f} GB; target < 1 GB: {verdict}")


def time_commands() -> None:
    import_job = make_process_job(sys.executable, "-c", "import pandas")
    rank_job = make_process_job(
        COMMAND, "rank", EXAMPLE / "table3.csv", "-c", EXAMPLE / "criteria.toml"
    )
    times = time_jobs(rank_job, import_job, rounds=15)
    show_cost("rank on a small matrix, against importing pandas", *times, max_ratio=1.3)
    with tempfile.TemporaryDirectory() as directory:
        make_process_job(COMMAND, "run", "--out", Path(directory, "run"))()
        times = time_jobs(
            make_process_job(COMMAND, "rank", Path(directory, "run")), import_job, rounds=15
        )
    show_cost("rank on the saved default run, against importing pandas", *times, max_ratio=2)


def make_random_matrix(row_count: int) -> pd.DataFrame:
    return pd.DataFrame(np.random.default_rng(0).random((row_count, 10)), columns=CRITERIA)


def rank_gaussian(matrix: pd.DataFrame, s: float) -> pd.DataFrame:
    return compute_flows(matrix, {"weight": 1, "direction": "max", "s": s})


def compute_flows(matrix: pd.DataFrame, fields: dict[str, object]) -> pd.DataFrame:
    return mcdm_bc.rank(matrix, dict.fromkeys(matrix.columns.tolist(), fields)).flows


if __name__ == "__main__":
    main()
