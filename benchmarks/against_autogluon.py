"""`mcdm-bc fit RUN blend` against AutoGluon's `fit`, as whole processes, in processor time.

AutoGluon needs an environment of its own:

    python -m venv autogluon-env
    autogluon-env/bin/pip install torch "autogluon.tabular[lightgbm,catboost,xgboost]==1.6.*"
    AUTOGLUON_PYTHON=autogluon-env/bin/python python -m benchmarks.against_autogluon [TABLE]...

Its limit is in wall time, so on a busy machine it gets less than a minute of CPU time.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import mcdm_bc
from benchmarks.suite import SUITE, get_role_arguments, score_test_set
from benchmarks.timing import MODULE_COMMAND, measure_cpu_seconds, show_cost

TABLES = ("titanic", "adult", "telescope", "ctg")
_AUTOGLUON_LOSS_SCRIPT = """
import sys, pandas, autogluon.tabular as ag
print(-ag.TabularPredictor.load(sys.argv[1]).evaluate(pandas.read_csv(sys.argv[2]))["log_loss"])
"""


def compare_fit(table: str, python: Path, temp_directory: Path) -> None:
    train, test = (SUITE / f"{table}.{part}.csv" for part in ("train", "test"))
    run, model, autogluon_model = (
        temp_directory / "run",
        temp_directory / "model.skops",
        temp_directory / "autogluon",
    )
    # `fit` takes only the study from a run, so a short validation serves.
    fast_arguments = ("--models", "blend", "--resamplers", "none", "--holdout", 0.3, "--no-probes")
    measure_cpu_seconds(
        *MODULE_COMMAND, "run", train, *get_role_arguments(table), *fast_arguments, "--out", run
    )
    mcdm_time = measure_cpu_seconds(*MODULE_COMMAND, "fit", run, "blend", "-o", model)
    autogluon_time = measure_cpu_seconds(
        python, Path(__file__).with_name("autogluon_baseline.py"), train, autogluon_model
    )
    show_cost(table, mcdm_time, autogluon_time, max_ratio=0.1)
    autogluon_loss = float(
        subprocess.check_output([python, "-c", _AUTOGLUON_LOSS_SCRIPT, autogluon_model, test])
    )
    mcdm_loss, _ = score_test_set(mcdm_bc.load_model(model), table)
    print(f"  held-out log loss {mcdm_loss:.4f} against {autogluon_loss:.4f}", flush=True)


def main(*tables: str) -> None:
    if "AUTOGLUON_PYTHON" not in os.environ or not SUITE.exists():
        print("Set AUTOGLUON_PYTHON and MCDM_BC_SUITE; see benchmarks/against_autogluon.py.")
        return
    warnings.simplefilter("ignore", mcdm_bc.NoticeWarning)
    for table in tables or TABLES:
        with tempfile.TemporaryDirectory() as temp_directory:
            compare_fit(
                table, Path(os.environ["AUTOGLUON_PYTHON"]).absolute(), Path(temp_directory)
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
