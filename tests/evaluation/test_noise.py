"""On noise, no candidate wins under any pair of the options that change the splits.

The noise leaks if rows are split wrongly: a patient's visits are nearly equal and share a random
label, a row may count several cases, and the model memorizes its training rows.
"""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import mcdm_bc
from tests import datasets
from tests.assertions import raises_diagnostic

OPTIONS = {
    "count": "n",
    "group": "patient",
    "site": "hospital",
    "time": "admitted",
    "baseline": "score",
}
OPTION_PAIRS = [pair for pair in combinations(OPTIONS, 2) if pair != ("site", "time")]
ID_LAYOUTS = ["every row", "first row", "unnamed", "absent"]
NEAREST_NEIGHBOR = {"knn": {"grid": {"n_neighbors": [1]}}}


def make_noise(seed, option_names, id_layout, patient_count=80):
    """Return a table with the columns for `option_names`, and the keywords that name them.

    Patients move between hospitals and periods. If `id_layout` is "absent", the visits of a patient
    are exact duplicates, or one row if it has a count.
    """
    rng = np.random.default_rng(seed)
    options = {name: OPTIONS[name] for name in option_names}
    has_ids = id_layout != "absent" or "group" in options
    visit_counts = rng.integers(2, 5, patient_count) if has_ids or "count" not in options else 1
    patients = np.arange(patient_count).repeat(visit_counts)
    row_count = len(patients)
    values = rng.normal(size=(patient_count, 6))[patients]
    values += rng.normal(0, 0.05 * has_ids, values.shape)
    frame = pd.DataFrame(values[:, :5].round(3)).add_prefix("x")
    frame["outcome"] = np.where(rng.permutation(patient_count) % 5 < 2, "yes", "no")[patients]
    columns = {
        "n": rng.integers(1, 9, row_count),
        "hospital": rng.choice(["north", "south", "east", "west"], row_count),
        "admitted": rng.integers(0, 700, patient_count)[patients] + rng.integers(0, 200, row_count),
        "score": values[:, 5].round(3),
    }
    frame = frame.assign(**{name: columns[name] for name in options.values() if name in columns})
    if has_ids:
        ids = pd.Series(1_000 + rng.permutation(9_000)[patients])
        id_column = "ref" if id_layout == "unnamed" else "patient"
        frame[id_column] = ids.mask(ids.duplicated()) if id_layout == "first row" else ids
        if "group" in options:
            options["group"] = id_column
    return frame, options


def evaluate_noise(tmp_path, frame, options, **settings):
    frame.to_csv(tmp_path / "noise.csv", index=False)
    defaults = {"models": NEAREST_NEIGHBOR} | ({"folds": None} if "site" in options else {})
    return datasets.evaluate(tmp_path / "noise.csv", **defaults | options | settings)


def has_winner(run):
    try:
        mcdm_bc.rank(run)
    except mcdm_bc.NothingToRank:
        return False
    return True


@pytest.mark.parametrize(
    ("option_names", "id_layout"),
    [
        (("count", "group"), "first row"),
        (("count", "site"), "unnamed"),
        (("count", "time"), "first row"),
        (("count", "baseline"), "absent"),
        (("group", "site"), "first row"),
        (("group", "time"), "every row"),
        (("group", "baseline"), "unnamed"),
        (("site", "baseline"), "absent"),
        (("time", "baseline"), "unnamed"),
    ],
)
def test_noise_has_no_winner(tmp_path, option_names, id_layout):
    run = evaluate_noise(tmp_path, *make_noise(0, option_names, id_layout))
    assert not has_winner(run)
    assert run.matrix.loc["knn", "roc_auc"] == pytest.approx(0.5, abs=0.2)


@pytest.mark.parametrize("id_layout", ["first row", "absent"])
def test_noise_leaks_if_grouping_is_disabled(tmp_path, id_layout):
    run = evaluate_noise(tmp_path, *make_noise(0, ["count"], id_layout), group="none")
    assert has_winner(run)
    assert run.matrix.loc["knn", "roc_auc"] > 0.9


def test_baseline_direction_is_tested_on_independent_samples(tmp_path):
    frame, options = make_noise(0, ["count", "baseline"], "every row")
    is_positive = frame["outcome"] == "yes"
    scores = frame["score"] - frame.groupby("outcome")["score"].transform("mean")
    run = evaluate_noise(tmp_path, frame.assign(score=scores - 0.5 * is_positive), options)
    assert run.matrix.loc["score", "roc_auc"] < 0.43
    with raises_diagnostic("reversed-predictions", "'score'"):
        evaluate_noise(tmp_path, frame.assign(score=scores - 3 * is_positive), options)


def test_site_and_time_are_mutually_exclusive(tmp_path):
    with raises_diagnostic("conflicting-options"):
        evaluate_noise(tmp_path, *make_noise(0, ["site", "time"], "every row"))


@pytest.mark.release
@pytest.mark.parametrize("id_layout", ID_LAYOUTS)
@pytest.mark.parametrize("option_names", OPTION_PAIRS, ids="-".join)
def test_noise_has_no_winner_for_any_seed(tmp_path, option_names, id_layout):
    runs = [
        evaluate_noise(
            tmp_path,
            *make_noise(seed, option_names, id_layout, patient_count=150),
            models=["knn", "dt", "lr"],
            seed=seed,
        )
        for seed in range(1, 5)
    ]
    assert not any(map(has_winner, runs))
    assert np.mean([run.matrix["roc_auc"].mean() for run in runs]) == pytest.approx(0.5, abs=0.07)
