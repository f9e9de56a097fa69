import io
import tomllib
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mcdm_bc
from mcdm_bc.decision import format_ranking_toml, load_criteria
from mcdm_bc.decision.analysis.acceptability import sample_weights
from mcdm_bc.decision.elicitation import (
    BestWorstComparisons,
    compute_ahp_weights,
    compute_rank_order_weights,
    merge_panel_criteria,
)
from mcdm_bc.diagnostics import Option
from mcdm_bc.persistence.criteria import CRITERIA_CODEC
from tests.assertions import raises_diagnostic

# Saaty's relative consumption of drinks, as the README of AHPy quotes it.
DRINKS = """\
,coffee,wine,tea,beer,soda,milk,water
coffee,1,9,5,2,1,1,1/2
wine,,1,1/3,1/9,1/9,1/9,1/9
tea,,,1,1/3,1/4,1/3,1/9
beer,,,,1,1/2,1,1/3
soda,,,,,1,2,1/2
milk,,,,,,1,1/3
water,,,,,,,1
"""
DRINK_WEIGHTS = [0.177, 0.019, 0.042, 0.116, 0.190, 0.129, 0.327]
# Rezaei's example of buying a car, and its weights by the linear model.
CAR_CRITERIA = ["quality", "price", "comfort", "safety", "style"]
CAR_COMPARISONS = BestWorstComparisons(
    "price",
    "style",
    dict(zip(CAR_CRITERIA, [2, 1, 4, 3, 8], strict=True)),
    dict(zip(CAR_CRITERIA, [4, 8, 4, 2, 1], strict=True)),
)
RESULTS = pd.DataFrame(
    np.random.default_rng(1).uniform(0.85, 0.95, (6, 6)),
    list("abcdef"),
    ["recall", "precision", "accuracy", "f1", "mcc", "fit_time"],
)


@pytest.fixture
def write_file(tmp_path):
    def write(text, name="weights.csv"):
        (tmp_path / name).write_text(text, "utf-8")
        return tmp_path / name

    return write


def load_centroids(criteria):
    return {spec.name: spec.weight.centroid for spec in load_criteria(criteria).specs}


def test_ahp_weights_match_saaty(write_file):
    criteria = load_criteria(write_file(DRINKS))
    assert list(load_centroids(criteria).values()) == pytest.approx(DRINK_WEIGHTS, abs=6e-4)
    assert "consistency ratio of 0.022." in criteria.description
    assert not any(spec.weight.is_crisp for spec in criteria.specs)


def test_upper_lower_and_full_comparison_matrices_give_the_same_weights(write_file, tmp_path):
    upper_triangle = pd.read_csv(io.StringIO(DRINKS), index_col=0, dtype=str)
    ratios = upper_triangle.map(
        lambda cell: np.divide(*map(float, [*cell.split("/"), 1][:2])), na_action="ignore"
    )
    full_matrix = ratios.fillna(1 / ratios.T)
    full_matrix.round(2).to_excel(tmp_path / "whole.xlsx")
    for source in (
        full_matrix,
        1 / ratios.T,
        full_matrix[full_matrix.columns[::-1]],
        tmp_path / "whole.xlsx",
    ):
        assert load_centroids(source) == pytest.approx(load_centroids(write_file(DRINKS)))


@given(st.lists(st.floats(1, 9), min_size=2, max_size=9))
def test_consistent_comparisons_recover_the_weights(weights):
    expected = np.array(weights) / sum(weights)
    actual, consistency_ratio = compute_ahp_weights(
        list("abcdefghi"[: len(expected)]), expected[:, None] / expected
    )
    assert [weight.centroid for weight in actual.values()] == pytest.approx(expected, abs=1e-4)
    assert consistency_ratio == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("rows", "code", "value"),
    [
        ("a,1,9,1/9\nb,,1,9\nc,,,1", "inconsistent-comparisons", "0.2"),
        (
            "a,1,3,5\nb,3,1,2\nc,,,1",
            "non-reciprocal-comparison",
            "a against b is 3, so the reverse must be 0.333",
        ),
        ("a,1,3,\nb,,1,2\nc,,,1", "missing-comparison", "a against c"),
        ("a,1,3,2027-01-03\nb,,1,2\nc,,,1", "invalid-comparison", "turns 1/3 into a date"),
        ("a,1,3,0\nb,,1,2\nc,,,1", "invalid-comparison", "above 0"),
        ("a,1,3,5\nb,,1,2\nd,,,1", "non-square-comparisons", "'d' has a row but no column"),
    ],
)
def test_invalid_comparison_matrix_is_rejected(write_file, rows, code, value):
    with raises_diagnostic(code, value):
        load_criteria(write_file(f"criterion,a,b,c\n{rows}\n"))


def test_header_that_matches_a_field_name_is_resolved_by_context(write_file):
    criteria_table = "criterion,recall,specificity,direction\nrecall,1,3,\nspecificity,,1,max\n"
    assert load_centroids(write_file(criteria_table)) == pytest.approx(
        {"recall": 0.75, "specificity": 0.25}
    )
    panel = load_criteria(write_file("criterion,J,M,S\nrecall,1,1,9\nf1,3,3,1\n"))
    assert [member.name for member in panel.members] == ["J", "M", "S"]
    metric_table = "criterion,weight,metric,max_fpr\nearly,1,partial_auc,0.1\n"
    assert load_criteria(write_file(metric_table)).specs[0].metric_spec.parameters == {
        "max_fpr": 0.1
    }


def test_best_worst_weights_match_rezaei():
    weights = [weight.centroid for weight in CAR_COMPARISONS.weights.values()]
    assert weights == pytest.approx(np.array([16, 28, 8, 10, 3]) / 65, abs=5e-5)
    assert (
        CAR_COMPARISONS.consistency_ratios["comfort"],
        CAR_COMPARISONS.consistency_threshold,
    ) == (
        pytest.approx(8 / 56),
        0.2958,
    )
    assert CAR_COMPARISONS.inconsistent_criterion is None
    assert all(0 <= weight.low < weight.high for weight in CAR_COMPARISONS.weights.values())
    inconsistent_comparisons = BestWorstComparisons(
        "price",
        "style",
        CAR_COMPARISONS.best_to_others,
        {**CAR_COMPARISONS.others_to_worst, "comfort": 8},
    )
    assert inconsistent_comparisons.inconsistent_criterion == "comfort"


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("recall\nfit time\nprecision\n", "order.txt"),
        ("# ours\n1. recall\n2. fit time\n3. precision", "order.txt"),
        ("criterion\nrecall\nfit time\nprecision\n", "order.csv"),
        ("recall > fit time > precision\n", "order.txt"),
        ("criterion,rank\nprecision,3\nrecall,1\nfit time,2\n", "order.csv"),
        ("Priority,Criterion\n1,recall\n2,fit time\n3,precision\n", "order.csv"),
        ('order = ["recall", "fit time", "precision"]\n', "order.toml"),
        ("recall > fit time > precision", None),
    ],
)
def test_an_order_gives_the_rank_order_centroids(write_file, text, name):
    weights = mcdm_bc.rank(RESULTS, write_file(text, name) if name else text).weights
    expected = {"recall": 11 / 18, "fit_time": 5 / 18, "precision": 2 / 18}
    assert weights.to_dict() == pytest.approx(expected, abs=1e-4)


def test_an_order_may_have_ties_directions_and_other_fields():
    assert load_centroids("a > b = c") == pytest.approx(
        {"a": 11 / 18, "b": 7 / 36, "c": 7 / 36}, abs=1e-4
    )
    assert load_criteria("recall > cost:min").specs[1].direction == "min"
    document = {"order": ["recall", "f1"], "criteria": {"recall": {"require": ">=0.9"}}}
    assert len(mcdm_bc.rank(RESULTS, document).excluded) == (RESULTS["recall"] < 0.9).sum()
    with raises_diagnostic("duplicate-criterion", "'a'"):
        load_criteria("a > b > a")


@given(st.integers(2, 15))
def test_rank_order_weights_have_disjoint_supports(size):
    weights = list(compute_rank_order_weights({str(rank): rank for rank in range(size)}).values())
    assert all(a.low >= b.high - 2e-4 for a, b in combinations(weights, 2))


PANEL = "criterion,Ann,Bo,Cy,direction\nrecall,VH,VH,2,\nprecision,M,L,5,\nfit_time,L,VH,1,min\n"
MEMBERS = [
    {"recall": "VH", "precision": "M", "fit_time": "L"},
    {"sensitivity": "VH", "PPV": "L", "fit_time": "VH"},
    {"recall": 2, "precision": 5, "fit_time": 1},
]


def test_panel_table_ranks_as_the_consensus_of_its_members(write_file):
    consensus = mcdm_bc.compare(RESULTS, MEMBERS).consensus
    pd.testing.assert_frame_equal(
        mcdm_bc.rank(RESULTS, write_file(PANEL)).flows, consensus, atol=1e-5
    )
    comparison = mcdm_bc.compare(RESULTS, [write_file(PANEL)], consensus=True)
    assert comparison.names == ["Ann", "Bo", "Cy"]
    pd.testing.assert_frame_equal(comparison.consensus, consensus)
    criteria = load_criteria(write_file(PANEL))
    assert CRITERIA_CODEC.decode(CRITERIA_CODEC.encode(criteria)) == criteria


@given(st.lists(st.lists(st.integers(1, 9), min_size=3, max_size=3), min_size=2, max_size=7))
def test_merged_weights_span_the_members_weights_and_keep_their_mean(weights):
    members = [load_criteria(dict(zip("abc", values, strict=True))) for values in weights]
    normalized_weights = np.array(weights) / np.sum(weights, axis=1, keepdims=True)
    for spec, values in zip(
        merge_panel_criteria(members, "all").specs, normalized_weights.T, strict=True
    ):
        assert spec.weight.centroid == pytest.approx(values.mean(), abs=1e-5)
        assert 0 <= spec.weight.low <= values.min() + 1e-5
        assert spec.weight.high >= min(values.max(), 3 * values.mean()) - 1e-5


def test_invalid_panel_is_rejected(write_file):
    conflicting_members = [
        load_criteria({"cost": {"weight": 1, "direction": direction}})
        for direction in ("min", "max")
    ]
    with raises_diagnostic(
        "conflicting-criterion-settings", "direction of cost", Option("consensus", True)
    ):
        merge_panel_criteria(conflicting_members, "all")
    with raises_diagnostic("ambiguous-ranks-or-weights", "1 to 3"):
        load_criteria(write_file("criterion,Ann,Bo\na,1,2\nb,2,1\nc,3,3\n"))
    assert (
        load_centroids(write_file("criterion,Ann rank,Bo rank\na,1,1\nb,2,3\nc,3,2\n"))["a"] > 0.6
    )
    with raises_diagnostic("missing-weight", "Bo: criterion 'b'"):
        load_criteria(write_file("criterion,Ann,Bo\na,H,H\nb,L,\n"))
    with raises_diagnostic("unknown-name", "Did you mean 'weight'"):
        load_criteria(write_file("criterion,wieght\na,H\nb,L\n"))


CORRELATED_CRITERIA = ["accuracy", "f1", "mcc", "recall", "precision"]
GROUPED_CRITERIA = {
    "groups": {"quality": {"weight": "H", "members": CORRELATED_CRITERIA}},
    "criteria": {"fit_time": "H"},
}


def test_grouped_correlated_criteria_count_as_one():
    table = pd.DataFrame(
        {
            **{name: [0.92, 0.9 - n / 1000] for n, name in enumerate(CORRELATED_CRITERIA)},
            "fit_time": [100, 1],
        },
        ["slow", "quick"],
    )
    assert mcdm_bc.rank(table, dict.fromkeys(table, "H")).winners == ["slow"]
    ranking = mcdm_bc.rank(table, GROUPED_CRITERIA)
    assert ranking.winners == ["quick"]
    assert ranking.weights.to_dict() == pytest.approx(
        {"fit_time": 0.5, **dict.fromkeys(CORRELATED_CRITERIA, 0.1)}
    )


def test_group_weight_is_divided_proportionally_in_documents_and_tables(write_file):
    document = {
        "groups": {"quality": {"weight": 2, "members": ["Sensitivity", "f1"]}},
        "criteria": {"recall": 3, "f1": 1, "fit_time": 2},
    }
    criteria_table = write_file(
        "criterion,weight,group\nquality,2,\nrecall,3,quality\nf1,1,quality\nfit_time,2,\n"
    )
    for criteria in document, criteria_table:
        assert mcdm_bc.rank(RESULTS, criteria).weights.tolist() == [0.375, 0.125, 0.5]


def test_weight_override_sets_a_group_weight_or_ungroups_a_member():
    assert mcdm_bc.rank(RESULTS, GROUPED_CRITERIA, weights={"Quality": "L"}).weights[
        "fit_time"
    ] == pytest.approx(0.75)
    ranking = mcdm_bc.rank(RESULTS, GROUPED_CRITERIA, weights={"recall": "H"})
    assert ranking.weights[["recall", "fit_time", "f1"]].tolist() == pytest.approx(
        [1 / 3, 1 / 3, 1 / 12]
    )


def test_group_is_sampled_as_one_weight():
    group_samples = sample_weights(
        mcdm_bc.rank(RESULTS, GROUPED_CRITERIA), 4000, np.random.default_rng(0)
    )
    single_samples = sample_weights(
        mcdm_bc.rank(RESULTS, {"fit_time": "H", "f1": "H"}), 4000, np.random.default_rng(1)
    )
    assert group_samples[:, 0].std() == pytest.approx(single_samples[:, 0].std(), rel=0.05)


def test_groups_round_trip_through_toml_and_json():
    ranking = mcdm_bc.rank(RESULTS, GROUPED_CRITERIA)
    restored = mcdm_bc.rank(RESULTS, tomllib.loads(format_ranking_toml(ranking)))
    pd.testing.assert_frame_equal(restored.flows, ranking.flows)
    assert (
        CRITERIA_CODEC.decode(CRITERIA_CODEC.encode(ranking.criteria_config))
        == ranking.criteria_config
    )


@pytest.mark.parametrize(
    ("groups", "code", "value"),
    [
        ({"g": {"members": ["f1"]}}, "invalid-group", "group 'g'"),
        ({"g": {"weight": 1, "members": []}}, "invalid-group", "group 'g'"),
        (
            {"g": {"weight": 1, "members": ["f1"]}, "h": {"weight": 1, "members": ["F1"]}},
            "duplicate-group-member",
            "group 'g'",
        ),
        ({"g": {"weight": 1, "members": ["f1", "fit_time"]}}, "missing-weight", "'f1'"),
        ({"g": {"weight": 1, "members": ["acuracy"]}}, "unknown-name", "Did you mean 'accuracy'"),
    ],
)
def test_invalid_group_is_rejected(groups, code, value):
    with raises_diagnostic(code, value):
        mcdm_bc.rank(RESULTS, {"groups": groups, "criteria": {"fit_time": 1}})
