"""The held-out log loss of the final model, divided by AutoGluon's on the same rows.

    python -m benchmarks.suite [TABLE]...

MCDM_BC_SUITE names a directory with NAME.train.csv and NAME.test.csv for each table, and
reference.csv with AutoGluon's scores. The whole suite takes about 20 minutes on two cores.
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score

import mcdm_bc
from benchmarks.timing import PUBLIC_DATA

SUITE = Path(os.environ.get("MCDM_BC_SUITE", PUBLIC_DATA.with_name("suite")))
# Chosen at random before any default was tuned, and not used for tuning.
HELD_OUT_TABLES = ["credit-default", "digits", "employee", "framingham", "juice"]
TARGETS = {"blend": 0.99, "clinical": 1.00, "general": 1.02}
MAX_TABLE_RATIO = 1.15


def read_reference() -> pd.DataFrame:
    return pd.read_csv(SUITE / "reference.csv", index_col="table")


def get_roles(table: str) -> dict[str, str]:
    labels = sorted(set(pd.read_csv(SUITE / f"{table}.train.csv", dtype=str)["label"]))
    return {"target": "label"} | ({"positive": labels[-1]} if len(labels) == 2 else {})


def get_role_arguments(table: str) -> list[str]:
    return [word for role, value in get_roles(table).items() for word in (f"--{role}", value)]


def score_test_set(model: mcdm_bc.Classifier, table: str) -> tuple[float, float]:
    """Return scikit-learn's log loss and ROC AUC of `model` on the test set of `table`."""
    test = pd.read_csv(SUITE / f"{table}.test.csv", dtype={"label": str})
    y_true, classes = test.pop("label"), np.array(list(map(str, model.classes_)))
    y_proba = model.predict_proba(test)[:, classes.argsort()]
    y_score = y_proba[:, 1] if len(classes) == 2 else y_proba
    return log_loss(y_true, y_proba), roc_auc_score(y_true, y_score, multi_class="ovr")


def measure_table(table: str, run: mcdm_bc.Run) -> dict[tuple[str, str], object]:
    reference = read_reference().loc[table]
    winners = {name: mcdm_bc.rank(run, name).winners[0] for name in ("clinical", "general")}
    winners = {"blend": "blend", **winners}
    scores = {
        name: score_test_set(mcdm_bc.fit(run, name, include_training_rows=True), table)
        for name in set(winners.values())
    }
    row: dict[tuple[str, str], object] = {}
    for selection, name in winners.items():
        row["model", selection] = name
        row["log loss ÷", selection] = scores[name][0] / reference["autogluon_log_loss"]
        row["ROC AUC −", selection] = scores[name][1] - reference["autogluon_roc_auc"]
    return row


def show_results(rows: dict[str, dict[tuple[str, str], object]]) -> None:
    results = pd.DataFrame(list(rows.values()), list(rows))
    results.columns = pd.MultiIndex.from_tuples(results.columns)
    print(results.sort_index(axis=1).to_string(float_format="{:.3f}".format))
    is_held_out = results.index.isin(HELD_OUT_TABLES)
    subsets = {"all": results, "tuned on": results[~is_held_out], "held out": results[is_held_out]}
    for selection, target in TARGETS.items():
        print(f"{selection}; the target is {target:.2f} over all, and {MAX_TABLE_RATIO} on each")
        for name, subset in subsets.items():
            ratios, gains = subset["log loss ÷", selection], subset["ROC AUC −", selection]
            print(
                f"  {name} ({len(subset)}): {np.exp(np.log(ratios).mean()):.3f} of AutoGluon's log "
                f"loss, at worst {ratios.max():.3f}; ROC AUC {gains.mean():+.4f}"
            )


def main(*tables: str) -> None:
    if not SUITE.exists():
        print("Set MCDM_BC_SUITE to the suite's directory; see benchmarks/suite.py.")
        return
    warnings.simplefilter("ignore", mcdm_bc.NoticeWarning)
    rows = {}
    for table in tables or read_reference().index:
        rows[table] = measure_table(
            table, mcdm_bc.evaluate(SUITE / f"{table}.train.csv", **get_roles(table))
        )
    show_results(rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
