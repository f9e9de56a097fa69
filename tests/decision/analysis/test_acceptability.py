from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mcdm_bc
from mcdm_bc.decision import DecisionMatrix, FuzzyNumber
from mcdm_bc.decision.analysis import MAX_PAIRWISE_ALTERNATIVES, rank_acceptability
from mcdm_bc.decision.analysis.acceptability import sample_weights

USUAL_PREFERENCE = {"direction": "max", "preference": "usual"}


def test_unspecified_weights_are_uniform_on_the_simplex():
    rows = {"a": [0.9, 0.1, 0.1], "b": [0.1, 0.9, 0.9]}  # a wins if the first weight > ½
    acceptability = rank_acceptability(mcdm_bc.rank(pd.DataFrame(rows, ["recall", "f1", "npv"]).T))
    assert acceptability.weights == "simplex"
    assert acceptability.first_place["a"] == pytest.approx(1 / 4, abs=0.015)


def test_only_fuzzy_weights_are_sampled():
    frame = pd.DataFrame({"x": [1, 0], "y": [0, 1]}, ["a", "b"])
    criteria = {
        "x": {"weight": [0, 0.25, 1], **USUAL_PREFERENCE},
        "y": {"weight": 0.5, **USUAL_PREFERENCE},
    }
    acceptability = rank_acceptability(mcdm_bc.rank(frame, criteria))
    assert acceptability.first_place["a"] == pytest.approx(stats.triang(0.25).sf(0.5), abs=0.015)
    assert acceptability.held_fixed == ("x", "y")


def test_tied_alternatives_split_the_ranks_that_they_span():
    ranking = mcdm_bc.rank(
        pd.DataFrame({"x": [3, 3, 1, 1, 1]}), {"x": {"weight": 1, **USUAL_PREFERENCE}}
    )
    acceptability = rank_acceptability(ranking)
    expected = [[1 / 2] * 2 + [0] * 3] * 2 + [[0] * 2 + [1 / 3] * 3] * 3
    np.testing.assert_allclose(acceptability.ranks, expected)
    assert acceptability.toss_up == ("0", "1")
    assert not acceptability.is_stochastic


@pytest.mark.parametrize("n", [7, MAX_PAIRWISE_ALTERNATIVES + 150])
def test_acceptability_matches_reranking_in_each_iteration(n):
    frame = pd.DataFrame(np.random.default_rng(n).integers(5, size=(n, 3)), columns=list("xyz"))
    ranking = mcdm_bc.rank(frame, {name: {"weight": "L", **USUAL_PREFERENCE} for name in frame})
    expected = pd.DataFrame(0.0, ranking.alternatives, range(1, n + 1))
    for weights in sample_weights(ranking, 20, np.random.default_rng(0)):
        reweighted_ranking = ranking.with_weights(
            dict(zip("xyz", map(FuzzyNumber.from_crisp, weights), strict=True))
        )
        ranks = reweighted_ranking.flows["rank"].loc[expected.index].to_numpy()[:, None]
        tie_sizes = (ranks == ranks.T).sum(axis=1, keepdims=True)
        positions = np.arange(1, n + 1)
        expected += ((positions >= ranks) & (positions < ranks + tie_sizes)) / tie_sizes / 20
    acceptability = rank_acceptability(ranking, draws=20)
    np.testing.assert_allclose(
        acceptability.ranks,
        expected.iloc[:MAX_PAIRWISE_ALTERNATIVES, :MAX_PAIRWISE_ALTERNATIVES],
        atol=1e-9,
    )
    np.testing.assert_allclose(acceptability.first_place, expected[1], atol=1e-9)


@pytest.mark.parametrize("n", [4, 140], ids=["pairwise", "sorted"])
def test_each_replicate_is_ranked_like_a_decision_matrix(n):
    rng = np.random.default_rng(0)
    names, values = [f"m{i}" for i in range(n)], rng.random((12, n, 1))
    values[3, 0] = np.nan
    frame = pd.DataFrame({"loss": values[0, :, 0], "ease": rng.random(n)}, names)
    criteria = {
        "loss": {"weight": 2, "direction": "min", "scale": "log", "s": 2, "missing": "worst"},
        "ease": {"weight": 1, "direction": "max", "s": 0.3},
    }
    samples = SimpleNamespace(
        alternatives=tuple(names), replicates_by_criterion={"loss": values[..., 0]}
    )
    acceptability = rank_acceptability(mcdm_bc.rank(frame, criteria), samples)
    winners = [
        mcdm_bc.rank(frame.assign(loss=replicate[:, 0]), criteria).winners[0]
        for replicate in values
    ]
    expected = pd.Series(winners).value_counts(normalize=True).to_dict()
    assert acceptability.first_place[acceptability.first_place > 0].to_dict() == pytest.approx(
        expected
    )
    assert (acceptability.values, acceptability.held_fixed) == ("cases", ("ease",))


def test_fold_acceptability_matches_the_corrected_t_test():
    a, b = np.array([[0.91, 0.85, 0.95, 0.88, 0.93], [0.89, 0.86, 0.92, 0.88, 0.91]])
    index = pd.MultiIndex.from_product([["a", "b"], range(5)])
    folds = pd.DataFrame({"recall": [*a, *b]}, index)
    matrix = DecisionMatrix(folds.groupby(level=0).mean(), folds=folds)
    acceptability = rank_acceptability(mcdm_bc.rank(matrix))
    t = np.mean(a - b) / np.sqrt((1 / 5 + 1 / 4) * np.var(a - b, ddof=1))
    assert acceptability.values == "folds"
    assert acceptability.first_place["a"] == pytest.approx(stats.t(4).cdf(t), abs=0.025)


@pytest.mark.parametrize(("weight", "contenders"), [(0.49, ("a", "b")), (0.3, ())])
def test_contenders_are_reported_below_two_thirds_acceptability(weight, contenders):
    frame = pd.DataFrame({"x": [2, 1, 0], "y": [1, 2, 0]}, ["a", "b", "c"])
    criteria = {
        "x": {"weight": "M", **USUAL_PREFERENCE},
        "y": {"weight": weight, **USUAL_PREFERENCE},
    }
    assert rank_acceptability(mcdm_bc.rank(frame, criteria)).toss_up == contenders
