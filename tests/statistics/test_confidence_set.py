"""The confidence set, and the uncertainty of folds and timings that enters it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mcdm_bc
from benchmarks.confidence import SEPARATIONS, find_confidence_set
from mcdm_bc.decision.analysis.confidence_set import compute_confidence_set
from mcdm_bc.persistence import load_run, save_run
from mcdm_bc.presentation.confidence_set import describe_confidence_set
from mcdm_bc.runs import make_run
from mcdm_bc.statistics.costs import sample_median_costs
from tests.runs.synthetic import simulate_run


def rank_in_order(names):
    return mcdm_bc.rank(pd.DataFrame({"recall": np.linspace(0.9, 0.5, len(names))}, list(names)))


def test_members_follow_holms_procedure():
    win_counts = np.array([300, 14, 6, 0])  # two-sided p-values of 0.6, 0.028, 0.012 and 0
    rival_flows = np.where(np.arange(1000)[:, None] < win_counts, 1.0, -1.0)
    flows = np.column_stack([np.zeros(1000), rival_flows])[:, None]
    confidence_set = compute_confidence_set(rank_in_order("abcde"), flows)
    assert confidence_set.members == ("a", "b", "c")  # 3 × 0.012 < 0.05 < 2 × 0.028
    assert list(confidence_set.p_beats_winner) == pytest.approx(
        [np.nan, *win_counts / 1000], nan_ok=True
    )


def test_a_tie_counts_as_half_a_win_and_as_no_evidence():
    flows = np.column_stack([np.zeros(100), np.where(np.arange(100) < 4, 0, -1)])[:, None]
    confidence_set = compute_confidence_set(rank_in_order("ab"), flows)
    assert confidence_set.members == ("a", "b")
    assert confidence_set.p_beats_winner["b"] == 0.02


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ("a", "a is significantly ahead of every rival"),
        ("ab", "b is statistically tied with a"),
        ("abcde", "4 of the 5 rivals are statistically tied with a"),
        ("abcdef", "All 5 rivals are statistically tied with a"),
    ],
)
def test_sentence_counts_the_tied_rivals(members, expected):
    assert describe_confidence_set(rank_in_order("abcdef"), list(members)).startswith(expected)


def test_exact_values_have_no_confidence_set():
    explanation = mcdm_bc.explain(rank_in_order("abc"))
    assert (explanation.confidence_set, explanation.p_beats_winner) == (None, None)
    assert "confidence set" not in " ".join(explanation.summary)


def test_probability_of_beating_the_winner_matches_the_paired_test():
    run = simulate_run({"a": 2.2, "b": 2}, n=600, split_options={"folds": 1})
    explanation = mcdm_bc.explain(run, {"brier": 1})
    losses = [(c.predictions.probability - run.cases.y_true) ** 2 for c in run.candidates]
    expected = stats.ttest_rel(*losses).pvalue / 2
    assert explanation.p_beats_winner.iloc[1] == pytest.approx(expected, abs=0.025)


FOLD_AUCS = {
    "a": [0.849, 0.859, 0.821, 0.856, 0.828, 0.849, 0.865, 0.865, 0.859, 0.864],
    "b": [0.838, 0.851, 0.804, 0.846, 0.825, 0.835, 0.839, 0.844, 0.858, 0.871],
}


@pytest.mark.parametrize("headers", [["repeat", "fold"], ["fold", "repeat"], ["Resample"]])
def test_repeated_folds_use_the_test_train_ratio_of_one_repeat(headers):
    table = pd.DataFrame(
        (name, auc, index // 2, index % 2, f"Fold{index % 2}.Rep{index // 2}")
        for name, aucs in FOLD_AUCS.items()
        for index, auc in enumerate(aucs)
    ).set_axis(["model", "roc_auc", "repeat", "fold", "Resample"], axis="columns")
    with pytest.warns(mcdm_bc.NoticeWarning):
        explanation = mcdm_bc.explain(table[["model", *headers, "roc_auc"]])
    differences = np.subtract(*FOLD_AUCS.values())
    t = differences.mean() / np.sqrt((1 / 10 + 1) * differences.var(ddof=1))
    assert explanation.p_beats_winner["b"] == pytest.approx(stats.t(9).sf(t), abs=0.025)
    assert explanation.confidence_set == ["a", "b"]


@pytest.mark.parametrize(("slowdown", "expected"), [(1.05, ["a", "b"]), (3, ["a"])])
def test_variation_of_timings_enters_the_confidence_set(slowdown, expected, tmp_path):
    run, seconds = simulate_run({"a": 2, "b": 2}), np.array([0.8, 0.9, 1, 1.1, 1.3])
    candidates = [
        replace(
            candidate,
            measurements={"fit_time": factor},
            split_costs={"fit_time": (factor * seconds).tolist()},
        )
        for candidate, factor in zip(run.candidates, [1.0, slowdown], strict=True)
    ]
    save_run(make_run(run.data, run.cases, candidates, config=run.config), tmp_path)
    assert mcdm_bc.explain(load_run(tmp_path), {"fit_time": 1}).confidence_set == expected


def test_cost_replicates_cover_the_true_median():
    rng = np.random.default_rng(0)
    split_costs = rng.lognormal(sigma=0.3, size=(500, 5)).tolist()
    low, high = np.quantile(sample_median_costs(split_costs, 1000, rng), [0.025, 0.975], axis=0)
    assert np.mean((low < 1) & (high > 1)) == pytest.approx(0.95, abs=0.03)


def test_costs_without_variation_are_constant():
    replicates = sample_median_costs([[], [2.0], [0.0, 0.0]], 3, np.random.default_rng(0))
    np.testing.assert_array_equal(replicates, [[np.nan, 2, 0]] * 3)


@pytest.mark.release
def test_set_contains_the_best_and_shrinks_with_the_sample_size():
    mean_sizes = []
    for setting in "100", "300", "1000":
        sets = [find_confidence_set(seed, setting, SEPARATIONS) for seed in range(60)]
        assert np.mean([0 in members for members in sets]) >= 0.9
        mean_sizes.append(np.mean(list(map(len, sets))))
    assert mean_sizes[0] > mean_sizes[1] > mean_sizes[2]
