"""Runs each command on small inputs, and returns its JSON without the parts that may vary.

After an intended change of a result, `python -m tests.snapshots.commands` rewrites `expected/`.
"""

import json
import shlex
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import pandas as pd
from click.testing import CliRunner

from mcdm_bc.cli import cli

ROOT = Path(__file__).parents[2]
EXPECTED_DIRECTORY = Path(__file__).parent / "expected"
INPUT_FILES = (
    "tests/formats/2/cases.csv",
    "tests/importers/tool_outputs/mlr3_folds.csv",
    "tests/importers/tool_outputs/tidymodels_folds.csv",
    "examples/mustapha2022/table3.csv",
    "examples/mustapha2022/criteria.toml",
)
RUN = "run --folds 3 --jobs 1"
# In order, since later commands read the outputs of earlier ones. Those named None print no JSON.
COMMANDS = [
    ("inspect", "inspect cases.csv --target y"),
    ("run", f"{RUN} cases.csv --target y --models lr,nb,knn --by site --out binary"),
    ("run-multiclass", f"{RUN} three.csv --models lr,nb --no-probes --out multiclass"),
    (
        "run-baseline",
        f"{RUN} cases.csv --target y --models lr --baseline x2 --no-probes --out baseline",
    ),
    ("rank-run", "rank binary -c screening --cutoff recall>=0.8 --require roc_auc>=0.6"),
    ("rank-comparison", "rank binary -c clinical -c small-data --consensus"),
    ("rank-fuzzy-matrix", "rank table3.csv -c criteria.toml"),
    ("rank-folds", "rank tidymodels_folds.csv"),
    ("rank-datasets", "rank mlr3_folds.csv"),
    ("explain-run", "explain binary"),
    ("explain-multiclass", "explain multiclass"),
    ("explain-fuzzy-matrix", "explain table3.csv -c criteria.toml"),
    ("explain-datasets", "explain mlr3_folds.csv"),
    (None, "export binary -o predictions.csv"),
    ("score", "score predictions.csv --target y --out scored"),
    (None, "fit binary lr -o model.skops"),
    ("describe", "describe model.skops"),
    ("predict", "predict model.skops new.csv --why"),
    ("predict-validation", "predict model.skops shifted.csv -o scored.csv"),
    ("recalibrate", "recalibrate model.skops shifted.csv --slope -o local.skops"),
    ("criteria-list", "criteria list"),
    ("criteria-show", "criteria show screening"),
    ("list-datasets", "list datasets"),
    ("list-resamplers", "list resamplers"),
]
SNAPSHOT_NAMES = [name for name, _ in COMMANDS if name]
VOLATILE_KEYS = {"fit_time", "predict_time", "latency", "model_size", "versions"}
MIN_SENTENCE_WORDS = 4


def write_inputs():
    for path in INPUT_FILES:
        shutil.copy(ROOT / path, ".")
    table = pd.read_csv("cases.csv", keep_default_na=False, na_values=[""])
    table.drop(columns="y").head(5).to_csv("new.csv", index=False)
    table.assign(x1=table["x1"] / 2 + 0.3).to_csv("shifted.csv", index=False)
    classes = pd.qcut(table["x1"] + table["x2"], 3, labels=["a", "b", "c"])
    table.drop(columns=["x1", "y"]).assign(target=classes).to_csv("three.csv", index=False)


def normalize_output(value):
    """Return `value` without timings or sentences, and with numbers at 8 significant digits."""
    match value:
        case dict():
            return {
                key: "<volatile>" if key in VOLATILE_KEYS else normalize_output(item)
                for key, item in value.items()
            }
        case list():
            return [normalize_output(item) for item in value]
        case float():
            return float(f"{value:.8g}")
        case str() if len(value.split()) >= MIN_SENTENCE_WORDS or str(Path.cwd()) in value:
            return "<text>"
    return value


def run_commands():
    """Return the normalized JSON of each command in `COMMANDS`, by snapshot name."""
    outputs = {}
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_inputs()
        for name, command in COMMANDS:
            arguments = shlex.split(f"{command} --format json" if name else command)
            result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
            assert result.exit_code == 0, f"{command}\n{result.stderr}"
            if name:
                outputs[name] = normalize_output(json.loads(result.stdout))
    return outputs


if __name__ == "__main__":
    EXPECTED_DIRECTORY.mkdir(exist_ok=True)
    for name, output in run_commands().items():
        (EXPECTED_DIRECTORY / f"{name}.json").write_text(json.dumps(output, indent=0) + "\n")
