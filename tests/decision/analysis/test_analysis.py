import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymcdm import methods, normalizations
from scipy.stats import spearmanr
from sklearn.decomposition import PCA

import mcdm_bc
from mcdm_bc.decision import DEFAULT_TERMS, FuzzyNumber, analysis
from tests.decision.published import BRANS

PREFERENCE_ENTRIES = [
    {"preference": "usual"},
    {"preference": "gaussian", "s": 2},
    {"preference": "linear", "q": 1, "p": 4},
    {"preference": "level", "q": 1, "p": 3},
]
WEIGHT_STEP = 1e-6


@pytest.fixture(scope="module")
def brans():
    return mcdm_bc.rank(BRANS.matrix, BRANS.criteria_entries)


def rank_rows(rows, weights=None, **fields):
    frame = pd.DataFrame(rows).add_prefix("c").rename("a{}".format)
    weights = weights or [1] * frame.shape[1]
    fields = {"direction": "max"} | (fields or {"preference": "usual"})
    return mcdm_bc.rank(
        frame,
        {name: {"weight": weight, **fields} for name, weight in zip(frame, weights, strict=True)},
    )


@st.composite
def problems(draw):
    """Generate matrices of small integers, with ties, duplicate rows and constant columns."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    n, m = rng.integers(2, 8), rng.integers(2, 5)
    frame = pd.DataFrame(rng.integers(6, size=(n, m))).add_prefix("c").rename("a{}".format)
    criteria = {
        name: {
            "weight": str(rng.choice(list(DEFAULT_TERMS))),
            "direction": str(rng.choice(["min", "max"])),
            **PREFERENCE_ENTRIES[rng.integers(len(PREFERENCE_ENTRIES))],
        }
        for name in frame
    }
    return frame, criteria


def set_normalized_weight(ranking, name, value):
    weights = ranking.weights * (1 - value) / (1 - ranking.weights[name])
    weights[name] = value
    return ranking.with_weights(
        {key: FuzzyNumber.from_crisp(weight) for key, weight in weights.items()}
    )


@given(problems())
def test_contributions_sum_to_phi(problem):
    ranking = mcdm_bc.rank(*problem)
    total = analysis.contributions(ranking).sum(axis=1)
    np.testing.assert_allclose(total, ranking.flows["phi"], atol=1e-12)


@given(problems())
def test_ranking_changes_exactly_at_the_stability_bounds(problem):
    ranking = mcdm_bc.rank(*problem)
    getters = {"winner": lambda r: r.winners, "order": lambda r: r.flows["rank"].to_dict()}
    for name, row in analysis.stability(ranking).iterrows():
        for prefix, get_outcome in getters.items():
            low, high = row[f"{prefix}_low"], row[f"{prefix}_high"]
            assert low <= row["weight"] <= high
            for bound, offset, successor_column in (
                (low, -WEIGHT_STEP, "wins_below"),
                (high, WEIGHT_STEP, "wins_above"),
            ):
                if high > low:
                    assert get_outcome(
                        set_normalized_weight(ranking, name, bound - offset)
                    ) == get_outcome(ranking)
                if 0 < bound < 1:
                    outside_ranking = set_normalized_weight(ranking, name, bound + offset)
                    assert get_outcome(outside_ranking) != get_outcome(ranking)
                    assert prefix == "order" or row[successor_column] in outside_ranking.winners


def test_brans_alternative_winners_are_outside_the_stability_intervals(brans):
    table = analysis.stability(brans)
    assert table.loc["C2", "winner_high"] < 0.5
    assert table.loc["C5", "winner_high"] < 0.55
    assert list(table.loc[["C2", "C5"], "wins_above"]) == ["A6", "A2"]
    assert set_normalized_weight(brans, "C2", 0.5).winners == ["A6"]
    assert set_normalized_weight(brans, "C5", 0.55).winners == ["A2"]


def test_stability_intervals_of_a_zero_weight_and_the_only_positive_weight():
    table = analysis.stability(rank_rows([[2, 1], [1, 2]], [1, 0]))
    assert table[["winner_low", "winner_high"]].to_numpy().tolist() == [[0, 1], [0, 0.5]]


@given(problems())
def test_the_reversal_is_the_smallest_change_of_one_weight(problem):
    ranking = mcdm_bc.rank(*problem)
    pair = analysis.compare_pair(ranking, "a0", "a1")

    def is_reversed(other):
        return (other.flows.loc["a0", "phi"] - other.flows.loc["a1", "phi"]) * pair.lead < -1e-13

    assert pair.table["difference"].sum() == pytest.approx(pair.lead)
    max_change = 1
    if reversal := pair.reversal:
        max_change = abs(reversal.tipping_point - reversal.weight) - WEIGHT_STEP
        reversing_weight = reversal.as_given * (
            1.001 if reversal.tipping_point > reversal.weight else 0.999
        )
        assert is_reversed(mcdm_bc.rank(*problem, weights={reversal.criterion: reversing_weight}))
    for (name, weight), sign in itertools.product(ranking.weights.items(), (-1, 1)):
        assert not is_reversed(
            set_normalized_weight(ranking, name, np.clip(weight + sign * max_change, 0, 1))
        )


@given(problems())
def test_fuzzy_flow_bounds_match_the_extreme_weight_vectors(problem):
    ranking = mcdm_bc.rank(*problem)
    vertices = np.array(
        [vertex for vertex in itertools.product(*ranking.weight_trapezoids[:, ::3]) if sum(vertex)]
    )
    phi = ranking.criterion_flows.to_numpy() @ (vertices.T / vertices.sum(axis=1))
    bounds = analysis.fuzzy_flows(ranking)
    np.testing.assert_allclose(bounds[["low", "high"]].T, [phi.min(1), phi.max(1)], atol=1e-12)


def test_brans_incomparable_pairs(brans):
    pairs = {"".join(sorted(pair)) for pair in analysis.incomparable(brans)}
    assert pairs == {"A1A2", "A2A3", "A2A4", "A2A6", "A3A4", "A3A6"}
    assert analysis.outranking(brans).sum(axis=None) == 15 - 6
    edges = {"".join(edge) for edge in analysis.covering_edges(brans)}
    assert edges == {"A5A2", "A5A3", "A5A4", "A4A6", "A6A1", "A3A1"}


@given(problems())
def test_dominance_follows_its_definition(problem):
    frame, criteria = problem
    benefits = frame * [1 if c["direction"] == "max" else -1 for c in criteria.values()]
    expected = {
        (a, b)
        for (a, x), (b, y) in itertools.permutations(benefits.iterrows(), 2)
        if (y >= x).all() and (y > x).any()
    }
    dominators = analysis.dominated(mcdm_bc.rank(frame, criteria))
    assert {(a, b) for a in dominators for b in dominators[a]} == expected


def test_neutral_missing_value_prevents_dominance():
    assert not analysis.dominated(rank_rows([[2, 2], [1, np.nan]], missing="neutral", s=1))


@settings(max_examples=40)
@given(problems(), st.booleans())
def test_removals_match_leave_one_out_rankings(problem, estimate_thresholds):
    frame, criteria = problem
    if estimate_thresholds:
        criteria = {k: {"weight": c["weight"], "direction": "max"} for k, c in criteria.items()}
    ranking = mcdm_bc.rank(frame, criteria)
    winners_by_removal = {
        name: set(mcdm_bc.rank(frame.drop(name), criteria).winners)
        for name in frame.index.difference(ranking.winners)
    }
    actual = {name: set(winners) for name, winners in analysis.removals(ranking).items()}
    assert actual == {
        name: winners
        for name, winners in winners_by_removal.items()
        if winners != set(ranking.winners)
    }


def test_removing_a_non_winner_can_cause_rank_reversal():
    assert analysis.removals(rank_rows([[3, 1], [2, 3], [1, 2]], [3, 2])) == {"a2": ("a0",)}


def test_shortfalls_list_the_best_alternative_per_criterion(brans):
    table = analysis.shortfalls(brans)
    assert "C4" not in table.index  # the winner is the cheapest to maintain
    assert list(table.loc["C2"]) == [72, "A6", 96, pytest.approx(24 / 30)]


def test_gaia_is_the_principal_components_of_the_flows(brans):
    plane, pca = analysis.gaia(brans), PCA(2).fit(brans.criterion_flows)
    assert plane.quality == pytest.approx(pca.explained_variance_ratio_.sum())
    np.testing.assert_allclose(plane.alternatives.abs(), abs(pca.transform(brans.criterion_flows)))
    assert min(plane.decision_axis) > 0


def test_negated_benefit_is_a_near_duplicate():
    frame = pd.DataFrame(np.random.default_rng(0).random((12, 2)), columns=["gain", "other"])
    frame["loss"] = 100 - 50 * frame["gain"]
    criteria = {c: {"weight": 1, "direction": "min" if c == "loss" else "max"} for c in frame}
    duplicates = analysis.near_duplicates(mcdm_bc.rank(frame, criteria))
    assert duplicates.to_numpy().tolist() == [
        ["gain", "loss", pytest.approx(1), pytest.approx(2 / 3)]
    ]


@pytest.mark.parametrize("name", ["TOPSIS", "VIKOR", "MABAC", "COCOSO"])
def test_other_methods_match_pymcdm_on_the_raw_matrix(brans, name):
    types = np.array([1 if c.direction == "max" else -1 for c in brans.criteria])
    arguments = [normalizations.vector_normalization] if name == "TOPSIS" else []
    method = getattr(methods, name)(*arguments)
    expected_scores = method(brans.values.to_numpy(), np.full(6, 1 / 6), types)
    expected = method.rank(expected_scores)
    comparison = analysis.second_opinion(brans)
    np.testing.assert_allclose(comparison.scores[name], expected_scores, atol=1e-12)
    assert list(comparison.ranks[name]) == list(expected)
    correlation = spearmanr(expected, brans.flows["rank"]).statistic
    assert comparison.agreement.loc[name, "spearman"] == pytest.approx(correlation)


@pytest.mark.parametrize("scale", ["linear", "log"])
@pytest.mark.parametrize("seed", range(3))
def test_topsis_and_vikor_scores_match_their_definitions(seed, scale):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.lognormal(size=(6, 4)) + rng.uniform(0, 9, 4)).add_prefix("c")
    weights, is_cost = rng.dirichlet(np.ones(4)), np.array([True, False, True, False])
    criteria = {
        name: {"weight": weight, "direction": "min" if is_min else "max", "scale": scale}
        for name, weight, is_min in zip(frame, weights, is_cost, strict=True)
    }
    frame = frame.rename("a{}".format)
    scores = analysis.second_opinion(mcdm_bc.rank(frame, criteria)).scores.loc[frame.index]
    best = np.where(is_cost, frame.min(), frame.max())
    worst = np.where(is_cost, frame.max(), frame.min())

    column_factors = weights / np.linalg.norm(frame, axis=0)
    to_best = np.linalg.norm((frame - best) * column_factors, axis=1)
    to_worst = np.linalg.norm((frame - worst) * column_factors, axis=1)
    np.testing.assert_allclose(scores["TOPSIS"], to_worst / (to_best + to_worst))

    regrets = weights * (best - frame) / (best - worst)
    s, r = regrets.sum(axis=1), regrets.max(axis=1)
    q = (s - s.min()) / np.ptp(s) / 2 + (r - r.min()) / np.ptp(r) / 2
    np.testing.assert_allclose(scores["VIKOR"], q, atol=1e-12)


def test_other_methods_handle_negative_costs_and_a_constant_column():
    ranking = rank_rows([[0, -5, 7], [5, -1, 7], [-2, -9, 7], [3, 4, 7]], direction="min", s=1)
    comparison = analysis.second_opinion(ranking)
    assert [comparison.get_winners(method) for method in comparison.ranks] == [["a2"]] * 4


@pytest.mark.parametrize("x", [[0.77, 0.76, 0.78, 0.66], [0.55, 0.79, 0.71, 0.62]])
def test_vikor_is_omitted_if_total_regrets_differ_only_by_rounding(x):
    comparison = analysis.second_opinion(rank_rows([[value, 1.3 - value] for value in x]))
    assert list(comparison.ranks) == ["TOPSIS", "MABAC", "COCOSO"]
