"""`score` on a million rows × 10 models, with intervals, against a loop over scikit-learn."""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn import metrics

import mcdm_bc
from benchmarks.timing import COMMAND, make_process_job, show_speedup, time_jobs

ROWS, MODELS, TIMED_REPLICATES = 1_000_000, 10, 2
PROBABILITY_METRICS = (
    metrics.roc_auc_score,
    metrics.average_precision_score,
    metrics.log_loss,
    metrics.brier_score_loss,
)
LABEL_METRICS = (metrics.recall_score, metrics.precision_score, metrics.matthews_corrcoef)


def main() -> None:
    warnings.simplefilter("ignore", mcdm_bc.NoticeWarning)
    rng = np.random.default_rng(0)
    signal = rng.normal(-1.5, 1.5, ROWS)
    probabilities = {f"m{i}": expit(signal + rng.normal(0, i / 5, ROWS)) for i in range(MODELS)}
    table = pd.DataFrame(probabilities).assign(died=(rng.random(ROWS) < expit(signal)).astype(int))

    start = time.perf_counter()
    explanation = mcdm_bc.explain(mcdm_bc.score(table, "died", positive=1))
    assert explanation.intervals["low"].notna().all()
    api_time, replicate_count = (
        time.perf_counter() - start,
        len(explanation.run.bootstrap.replicates),
    )
    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(path := Path(directory, "table.csv"), index=False)
        job = make_process_job(
            COMMAND, "score", path, "--target", "died", "--out", Path(directory, "run")
        )
        (command_time,) = time_jobs(job, rounds=1)

    def run_baseline() -> None:
        for rows in rng.integers(ROWS, size=(TIMED_REPLICATES, ROWS)):
            y = table["died"].to_numpy()[rows]
            for y_proba in (column[rows] for column in probabilities.values()):
                for metric in PROBABILITY_METRICS:
                    metric(y, y_proba)
                for metric in LABEL_METRICS:
                    metric(y, y_proba >= 0.5)

    # Every replicate costs the same, so only a few are timed. The loop has 7 of our 19 metrics.
    baseline_time = time_jobs(run_baseline, rounds=1)[0] * replicate_count / TIMED_REPLICATES
    show_speedup(
        f"mcdm_bc.score, {replicate_count} replicates", api_time, baseline_time, min_speedup=10
    )
    show_speedup(
        "mcdm-bc score, reading and saving too", command_time, baseline_time, min_speedup=10
    )


if __name__ == "__main__":
    main()
