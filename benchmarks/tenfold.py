"""Each command at a typical size (5,000 rows, five runs, five members) and at ten times that."""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
from scipy.special import expit

import mcdm_bc
from benchmarks.timing import MODULE_COMMAND, make_process_job, show_cost, time_jobs

ROW_COUNT, RUN_COUNT = 5_000, 5
CRITERIA = ["recall", "specificity", "precision", "roc_auc", "brier", "fit_time"]
COMMANDS = [
    "inspect {}/cases.csv",
    "inspect {}/cases.sav",
    "inspect {}/cases.dta",
    "score {}/risks.csv --target outcome --by site --out {}/scored",
    "score {}/new.csv --model {}/model.skops --out {}/validated",
    "export {}/run -o {}/held-out.csv",
    "rank {}/run --cutoff recall>=0.9",
    "explain {}/run blend nb --check no-worse",
    "describe {}/model.skops",
    "recalibrate {}/model.skops {}/new.csv -o {}/local.skops",
    "predict {}/model.skops {}/new.csv -o {}/predictions.xlsx",
    "predict {}/model.skops {}/new.csv --why -o {}/reasons.csv",
    "rank {}/several/*",
    "criteria merge {}/panel/*",
]


def main() -> None:
    warnings.simplefilter("ignore", mcdm_bc.NoticeWarning)
    with tempfile.TemporaryDirectory() as temp_directory:
        small_directory, large_directory = (
            write_inputs(Path(temp_directory, f"{scale}"), scale) for scale in (1, 10)
        )
        for command in COMMANDS:
            jobs = (
                make_process_job(*MODULE_COMMAND, *expand_arguments(command, directory))
                for directory in (large_directory, small_directory)
            )
            show_cost(command.replace("{}/", ""), *time_jobs(*jobs, rounds=1), max_ratio=10)


def expand_arguments(command: str, directory: Path) -> list[object]:
    arguments: list[object] = []
    for word in command.split():
        is_pattern = word.endswith("*")
        arguments += sorted(directory.glob(word[3:])) if is_pattern else [word.format(directory)]
    return arguments


def write_inputs(directory: Path, scale: int) -> Path:
    (directory / "panel").mkdir(parents=True)
    table = make_table(scale * ROW_COUNT, seed=0)
    table.to_csv(directory / "cases.csv", index=False)
    pyreadstat.write_sav(table, directory / "cases.sav")
    pyreadstat.write_dta(table, directory / "cases.dta")
    make_table(len(table), seed=1).to_csv(directory / "new.csv", index=False)
    make_predictions(table).to_csv(directory / "risks.csv", index=False)

    study = {"resamplers": ["none"], "probes": False, "folds": 2, "out": directory / "run"}
    run = mcdm_bc.evaluate(directory / "cases.csv", models=["lr", "nb", "xgb", "blend"], **study)
    mcdm_bc.fit(run, "blend").save(directory / "model.skops")
    for index in range(scale * RUN_COUNT):
        predictions = make_predictions(make_table(1_000, seed=index))
        mcdm_bc.score(predictions, "outcome", out=directory / "several" / f"hospital{index}")
        weights = np.random.default_rng(index).choice(["L", "M", "H", "VH"], len(CRITERIA))
        lines = [f'{name} = "{weight}"' for name, weight in zip(CRITERIA, weights, strict=True)]
        (directory / "panel" / f"member{index}.toml").write_text("\n".join(["[criteria]", *lines]))
    return directory


def make_table(row_count: int, seed: int) -> pd.DataFrame:
    """Return an id, 18 measurements (one with missing values), two categories and an outcome."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, 18)).round(3)).add_prefix("x")
    signal = table["x0"] + table["x1"] / 2 + table["x2"] * table["x3"] / 2 - 1.5
    return table.assign(
        x17=table["x17"].mask(rng.random(row_count) < 0.1),
        patient_id=np.arange(row_count) + seed * row_count,
        site=rng.choice(["north", "south", "east", "west"], row_count),
        smoker=rng.choice(["never", "former", "current"], row_count),
        outcome=np.where(rng.random(row_count) < expit(signal), "died", "alive"),
    )


def make_predictions(table: pd.DataFrame) -> pd.DataFrame:
    """Return five models' probabilities for `table`, in order of increasing noise."""
    columns = {f"m{n}": expit(table["x0"] + n / 5 * table[f"x{n + 4}"] - 1.5) for n in range(5)}
    return table[["site", "outcome"]].assign(**columns)


if __name__ == "__main__":
    main()
