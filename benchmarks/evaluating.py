"""`mcdm-bc run` against `sklearn_baseline.py`, as whole processes with the same predictions.

    python -m benchmarks.evaluating [--fusion] [--models]

--fusion adds the 27 fusion models on mammography.csv, and --models times each model alone.
"""

import sys
import tempfile
import tomllib
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import mcdm_bc
from benchmarks import sklearn_baseline
from benchmarks.large import write_genes
from benchmarks.suite import SUITE
from benchmarks.timing import MODULE_COMMAND, PUBLIC_DATA, make_process_job, show_speedup, time_jobs
from mcdm_bc.data import load_dataset
from mcdm_bc.evaluation.evaluate import prepare_evaluation
from mcdm_bc.evaluation.plan import Task
from mcdm_bc.evaluation.study_file import load_study
from mcdm_bc.evaluation.tasks import TaskRunner

# By study. Our SMOTE keeps 0/1 columns binary and the baseline's does not, so `usual` has none.
TABLES = {
    "usual": ("phoneme", "telescope-large"),
    "other": ("blood", "oil-spill", "credit-default"),
}
STUDIES = Path(__file__).with_name("studies")


def time_run(*arguments: object) -> float:
    """Return the wall time of one run in a new directory, so that nothing is resumed."""
    with tempfile.TemporaryDirectory() as directory:
        return time_jobs(
            make_process_job(*MODULE_COMMAND, "run", *arguments, "--out", directory), rounds=1
        )[0]


def compare_processes(study: Path, data: str) -> None:
    with tempfile.TemporaryDirectory() as temp_directory:
        directory, baseline_file = Path(temp_directory, "run"), Path(temp_directory, "baseline.npz")
        mcdm_time, baseline_time = time_jobs(
            make_process_job(*MODULE_COMMAND, "run", study, "--data", data, "--out", directory),
            make_process_job(
                sys.executable, "-m", "benchmarks.sklearn_baseline", study, data, baseline_file
            ),
            rounds=1,
        )
        show_speedup(
            f"{study.stem} study on {Path(data).name}", mcdm_time, baseline_time, min_speedup=3
        )
        compare_predictions(mcdm_bc.load_run(directory), dict(np.load(baseline_file)))


def compare_predictions(run: mcdm_bc.runs.Run, expected: dict[str, np.ndarray]) -> None:
    actual = {candidate.name: candidate.predictions for candidate in run.candidates}
    assert actual.keys() == expected.keys(), run.failed
    mismatch_count = sum(int((actual[name].label != expected[name][0]).sum()) for name in actual)
    differences = {
        name: np.abs(actual[name].probability - expected[name][1]).max() for name in actual
    }
    label_count = len(actual) * len(run.cases.y_true)
    worst_name = max(differences, key=differences.__getitem__)
    print(
        f"  {mismatch_count} of {label_count:,} classes differ; probabilities differ by at most "
        f"{differences[worst_name]:.1e} ({worst_name})"
    )


def compare_models(study_file: Path, data: str) -> None:
    """Time each model with the last resampler, on one core, over the first outer fold."""
    study = tomllib.loads(study_file.read_text())
    X, y = sklearn_baseline.load_data(data)
    fold, resampler = sklearn_baseline.make_outer_folds(study, y)[0], study["resamplers"][-1]
    for model in study["models"]:
        options = {"data": data, "models": [model], "resamplers": [resampler]}
        config, _ = load_study(study_file, options)
        plan = prepare_evaluation(load_dataset(data, config.data_options), config).plan

        def run_task(plan: object = plan) -> None:
            TaskRunner(plan)(Task(0, 0))

        run_baseline = partial(sklearn_baseline.evaluate_fold, study, model, resampler, X, y, *fold)
        with threadpool_limits(1):
            show_speedup(
                f"  {model}", *time_jobs(run_task, run_baseline, rounds=3 if len(y) < 1_000 else 1)
            )


def main(*arguments: str) -> None:
    default_times = ", ".join(f"{time_run():.1f}" for _ in range(3))
    print(f"The bare `mcdm-bc run`, three times: {default_times} s; the aim is 20 s on two cores")
    with tempfile.TemporaryDirectory() as temp_directory:
        wide_table = write_genes(Path(temp_directory, "genes.csv"), rows=120, genes=400)
        jobs = [("tuned", "wdbc"), ("usual", wide_table)]
        for study, names in TABLES.items():
            jobs += [(study, SUITE / f"{name}.train.csv") for name in names if SUITE.exists()]
        if "--fusion" in arguments:
            jobs.append(("fusion", PUBLIC_DATA / "mammography.csv"))
        for study, data in jobs:
            compare_processes(STUDIES / f"{study}.toml", str(data))
            if "--models" in arguments:
                compare_models(STUDIES / f"{study}.toml", str(data))


if __name__ == "__main__":
    main(*sys.argv[1:])
