import math

import numpy as np
import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc import NothingToRank
from mcdm_bc.decision import KNOWN_CRITERIA, FuzzyNumber, identify_criterion
from mcdm_bc.diagnostics import Option
from tests.assertions import assert_diagnostic, raises_diagnostic
from tests.decision.published import BRANS

MAXIMIZE = {"direction": "max"}


def make_matrix(**columns):
    row_count = len(next(iter(columns.values())))
    return pd.DataFrame(columns, list("abcdefgh")[:row_count])


def compute_phi(source, criteria=None, **options):
    return list(mcdm_bc.rank(source, criteria, **options).flows["phi"].sort_index())


def compute_ranks(source, criteria=None):
    return list(mcdm_bc.rank(source, criteria).flows["rank"].sort_index())


def compute_gaussian_preference(d, s):
    return 1 - math.exp(-(d**2) / (2 * s**2))


@pytest.mark.parametrize("cost", [np.array([1, 2, 10]), np.array([0, 5, -2])])
def test_cost_equals_negated_benefit_at_any_offset(cost):
    expected = pytest.approx(compute_phi(make_matrix(x=-cost), {"x": MAXIMIZE}))
    assert compute_phi(make_matrix(x=cost), {"x": {"direction": "min"}}) == expected
    assert compute_phi(make_matrix(x=cost + 10), {"x": {"direction": "min"}}) == expected


@pytest.mark.parametrize("name", ["Pump D", "Weight", "Mean"])
def test_a_frame_of_numbers_is_read_like_its_file(name, tmp_path):
    names = ["Pump A", "Pump B", "Pump C", name]
    frame = pd.DataFrame({"x": [1.0, 2, 6, 3], "y": [9.0, 5, 1, 5]}, names)
    frame.to_csv(tmp_path / "pumps.csv", index_label="Pump")
    criteria = dict.fromkeys(frame, MAXIMIZE)
    flows = mcdm_bc.rank(frame, criteria).flows
    assert len(flows) == (4 if name == "Pump D" else 3)
    pd.testing.assert_frame_equal(flows, mcdm_bc.rank(tmp_path / "pumps.csv", criteria).flows)


def test_weights_are_normalized_centroids():
    table = make_matrix(recall=[0.9, 0.8], f1=[0.5, 0.6], npv=[0.7, 0.71])
    expected = compute_phi(table, {"recall": 2, "f1": 3, "npv": 5})
    assert expected == pytest.approx(compute_phi(table, {"recall": 0.2, "f1": "30%", "npv": 0.5}))
    ranking = mcdm_bc.rank(table, {"recall": "very high", "f1": "VL", "npv": [0, 1, 2]})
    assert list(ranking.weights) == pytest.approx([11 / 24, 1 / 24, 1 / 2])
    assert [criterion.weight.vertices for criterion in ranking.criteria] == [
        (0.75, 1, 1),
        (0, 0, 0.25),
        (0, 1, 2),
    ]
    assert mcdm_bc.rank(table, {"recall": 0, "f1": 1}).winners == ["b"]


def test_tied_alternatives_share_the_lowest_rank():
    assert compute_ranks(make_matrix(x=[2, 1, 3]), {"x": MAXIMIZE}) == [2, 3, 1]
    assert compute_ranks(make_matrix(x=[3, 1, 3]), {"x": MAXIMIZE}) == [1, 3, 1]
    assert compute_ranks(
        make_matrix(x=[0.1 + 0.2, 0.3]), {"x": MAXIMIZE | {"preference": "usual"}}
    ) == [1, 1]
    symmetric_table = make_matrix(recall=[0.91, 0.93, 0.77], f1=[0.73, 0.71, 0.57])
    ranking = mcdm_bc.rank(symmetric_table)
    assert ranking.winners == ["a", "b"]


@pytest.mark.parametrize("weights", [None, "entropy", "critic"])
@pytest.mark.parametrize(
    ("table", "expected"),
    [
        (make_matrix(recall=[0.9], fit_time=[0]), [1]),
        (make_matrix(recall=[0.9, 0.9], fit_time=[0, 0]), [1, 1]),
        (make_matrix(recall=[0.9, 0.8, 0.8], f1=[0.5, 0.5, 0.5]), [1, 2, 2]),
        (make_matrix(recall=[0.9, 0.8, 0.7], mcc=[0.1, 0, -0.1], log_loss=[0, 1, 2]), [1, 2, 3]),
    ],
)
def test_degenerate_matrices_have_finite_flows(table, expected, weights):
    flows = mcdm_bc.rank(table, weights).flows
    assert np.isfinite(flows).all(axis=None)
    assert list(flows["rank"]) == expected


@pytest.mark.parametrize("seed", range(5))
def test_critic_weights_are_equal_for_perfectly_correlated_criteria(seed):
    x = np.random.default_rng(seed).uniform(0.5, 0.9, 4)
    table = make_matrix(recall=x, precision=0.7 * x + 0.1, specificity=0.3 * x + 0.2)
    assert list(mcdm_bc.rank(table, "critic").weights) == pytest.approx([1 / 3] * 3)


def test_critic_ignores_variation_from_rounding_error():
    table = make_matrix(recall=[0.9, 0.8, 0.7], precision=[0.6, 0.8, 0.7], f1=[0.3, 0.3, 0.1 + 0.2])
    assert mcdm_bc.rank(table, "critic").weights["f1"] == 0


def test_inputs_are_reusable_and_not_aliased():
    table, criteria = BRANS.matrix, mcdm_bc.decision.load_criteria(BRANS.criteria_entries)
    first, second = mcdm_bc.rank(table, criteria), mcdm_bc.rank(table, criteria)
    table.iloc[:, 3] = 0.0
    pd.testing.assert_frame_equal(first.flows, second.flows)
    np.testing.assert_array_equal(first.values.sort_index(), BRANS.rows)


def test_flows_are_linear_in_the_weights():
    ranking = mcdm_bc.rank(BRANS.matrix, BRANS.criteria_entries)
    reweighted_ranking = ranking.with_weights({"C2": FuzzyNumber.from_crisp(5)})
    expected = mcdm_bc.rank(BRANS.matrix, BRANS.criteria_entries, weights={"C2": 5})
    pd.testing.assert_frame_equal(reweighted_ranking.flows, expected.flows)
    np.testing.assert_allclose(
        reweighted_ranking.criterion_flows @ reweighted_ranking.weights,
        reweighted_ranking.flows["phi"],
    )
    np.testing.assert_allclose(
        reweighted_ranking.criterion_positive_flows @ reweighted_ranking.weights,
        reweighted_ranking.flows["phi_plus"],
    )


def test_known_thresholds_are_fixed_and_times_are_ratios():
    assert compute_phi(make_matrix(recall=[0.93, 0.9]))[0] == pytest.approx(
        compute_gaussian_preference(0.03, 0.02)
    )
    # zero is replaced by half the smallest positive value
    for times in [1, 2], [500, 1000], [0, 7]:
        assert compute_phi(make_matrix(fit_time=times))[0] == pytest.approx(
            compute_gaussian_preference(1, 1)
        )
    ushape_criteria = {"fit_time": {"preference": "ushape", "q": 3}}
    assert compute_phi(make_matrix(fit_time=[0.1, 0.3, 0.31]), ushape_criteria) == pytest.approx(
        [0.5, 0, -0.5]
    )
    linear_ranking = mcdm_bc.rank(make_matrix(recall=[0.9]), {"recall": {"preference": "linear"}})
    assert linear_ranking.criteria[0].thresholds == {"q": 0.01, "p": 0.04}


@pytest.mark.parametrize("inliers", [[1, 2, 3, 4], [1, 1, 1, 1, 2]])
def test_estimated_threshold_is_robust_to_an_outlier(inliers):
    baseline_ranking, outlier_ranking = (
        mcdm_bc.rank(make_matrix(x=[*inliers, last_value]), {"x": MAXIMIZE})
        for last_value in (6, 1e9)
    )
    assert baseline_ranking.criteria[0].s == outlier_ranking.criteria[0].s < 2
    assert_diagnostic(
        outlier_ranking.notices[0],
        "estimated-thresholds",
        f"x s = {outlier_ranking.criteria[0].s:.4g}",
    )


@pytest.mark.parametrize("s", [0.02, "2%"])
@pytest.mark.parametrize(
    "cells", [[97.5, 96, 0], ["97.5%", "96 %", "0%"], ["97,5", "96", "0"], ["97.5%", 0.96, 0]]
)
def test_rates_parse_identically_in_all_notations(cells, s):
    ranking = mcdm_bc.rank(make_matrix(recall=cells), {"recall": {"s": s}})
    assert list(ranking.values["recall"]) == [0.975, 0.96, 0]
    assert ranking.criteria[0].s == 0.02


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("precision", ["0.9%", "0.5%"], [0.009, 0.005]),
        ("precision", [12, 4, 0.9], [0.12, 0.04, 0.009]),
        ("Precision (%)", [97, 0.9], [0.97, 0.009]),
        ("Precision (%)", [0.97, 0.9], [0.97, 0.9]),
        ("kappa", [0.5, -0.2], [0.5, -0.2]),
        ("mcc", [0, -20], [0, -0.2]),
        ("neg_log_loss", [-0.1, -2], [0.1, 2]),
    ],
)
def test_percentages_and_signs_are_inferred(header, cells, expected):
    assert list(mcdm_bc.rank(make_matrix(**{header: cells})).values.iloc[:, 0]) == expected


@pytest.mark.parametrize(
    ("header", "cells", "code", "value"),
    [
        ("recall", [97, 0.96, 95], "mixed-percentages", "'b' has 0.96 and 'a' has 97.0"),
        ("recall", [0.97, 1.02], "mixed-percentages", "'b' has 1.02"),
        ("recall", [97, 950], "value-out-of-range", "'b' has 950"),
        ("recall", ["97%", "150%"], "value-out-of-range", "'b'"),
        ("recall", [0.9, -0.9], "value-out-of-range", "'b' has -0.9"),
        ("ECE (%)", [0.9, 0.5], "ambiguous-percentage", "'a' has 0.9"),
        ("recall", [0.9, "0.9x"], "unknown-name", "alternative 'b': unknown value '0.9x'"),
        ("fit_time", [1, "1,000"], "unknown-name", "'1,000'"),
        ("fit_time", [300, "H"], "mixed-terms-and-numbers", "'a' has 300"),
        ("log_loss", [0.3, np.inf], "non-finite-value", "'b' has inf"),
    ],
)
def test_invalid_value_error_names_the_column(header, cells, code, value):
    with raises_diagnostic(code, value, repr(header)):
        mcdm_bc.rank(make_matrix(**{header: cells}))


def test_a_missing_value_is_rejected_with_its_location():
    with raises_diagnostic("missing-criterion-value", "'recall'", "'b'"):
        mcdm_bc.rank(make_matrix(recall=[0.9, None]))


def test_direction_allows_an_out_of_range_column_but_not_a_single_outlier():
    assert mcdm_bc.rank(make_matrix(precision=[250, 900]), {"precision": MAXIMIZE}).winners == ["b"]
    with raises_diagnostic("value-out-of-range", "'c' has 950"):
        mcdm_bc.rank(make_matrix(precision=[97, 96, 950]), {"precision": MAXIMIZE})


def test_negative_log_loss_requires_an_explicit_direction():
    table = make_matrix(log_loss=[-0.8, -0.2], recall=[0.9, 0.9])
    default_ranking = mcdm_bc.rank(table)
    assert list(default_ranking.weights.index) == ["recall"]
    assert_diagnostic(default_ranking.notices[0], "ambiguous-sign", "neg_log_loss")
    with raises_diagnostic("ambiguous-sign", "log_loss"):
        mcdm_bc.rank(table, {"log_loss": "H"})
    assert mcdm_bc.rank(table, {"log_loss": {"direction": "min"}}).winners == ["a"]


@pytest.mark.parametrize(
    "criteria",
    [None, {"neg_log_loss": MAXIMIZE}, {"neg_log_loss": 1}, {"log_loss": {"direction": "min"}}],
)
def test_negated_loss_ranks_correctly_under_either_name(criteria):
    table = make_matrix(mean_test_neg_log_loss=[-0.8, -0.2, -0.3])
    assert mcdm_bc.rank(table, criteria).winners == ["b"]
    for condition in "log_loss<0.5", "neg_log_loss>-0.5":
        assert list(mcdm_bc.rank(table, criteria, require=condition).excluded) == ["a"]


def test_cells_accept_linguistic_terms_and_fuzzy_numbers():
    table = make_matrix(
        rating=["VH", "very low", 0.5],
        gpu=["YES", "no", True],
        guess=[(1, 2, 6), "[1, 1.5, 2]", "(0,5; 1; 1,5)"],
        support=["Good", "poor", "fair"],
    )
    criteria = dict.fromkeys(table, MAXIMIZE) | {
        "support": MAXIMIZE | {"labels": ["poor", "fair", "good"]}
    }
    values = mcdm_bc.rank(table, criteria).values.sort_index()
    expected = [[11 / 12, 1 / 12, 0.5], [1, 0, 1], [3, 1.5, 1], [3, 1, 2]]
    np.testing.assert_allclose(values.T, expected)
    with raises_diagnostic("unknown-name", "'a'", "'Good'", "labels"):
        mcdm_bc.rank(table, {"support": MAXIMIZE})
    with raises_diagnostic("unknown-name", "'fair'", "poor, good"):
        mcdm_bc.rank(table, {"support": MAXIMIZE | {"labels": ["poor", "good"]}})


def test_missing_values_follow_the_worst_or_neutral_policy():
    table, entry = make_matrix(x=[3, None, 2, 1]), MAXIMIZE | {"preference": "usual"}
    worst_flows = compute_phi(table, {"x": entry | {"missing": "worst"}})
    assert worst_flows == pytest.approx([1, -2 / 3, 1 / 3, -2 / 3])
    neutral_flows = compute_phi(table, {"x": entry | {"missing": "neutral"}})
    assert neutral_flows == pytest.approx([2 / 3, 0, 0, -2 / 3])
    assert compute_phi(make_matrix(x=[None, None]), {"x": MAXIMIZE | {"missing": "worst"}}) == [
        0,
        0,
    ]


@pytest.mark.parametrize("condition", ["recall>=0.95", "Sensitivity ≥ 95%", "recall > 0.949"])
def test_flows_ignore_alternatives_that_violate_a_requirement(condition):
    table = make_matrix(recall=[95, 99, 94.9, None], cost=[5, 9, None, 1])
    criteria = {"cost": {"direction": "min"}}
    ranking = mcdm_bc.rank(table, criteria, require=condition)
    pd.testing.assert_frame_equal(ranking.flows, mcdm_bc.rank(table.iloc[:2], criteria).flows)
    assert list(ranking.excluded) == ["c", "d"]
    assert_diagnostic(ranking.excluded["d"], "unmet-requirement", "missing")


def test_requirements_accept_terms_and_report_exclusion_reasons():
    table = make_matrix(
        recall=[0.94999, 0.96, 0.97], rating=["L", "H", "VH"], kind=["x", "x", "Tree"]
    )
    ranking = mcdm_bc.rank(table, require=["recall>=0.95", "rating>=M", "kind!=tree"])
    assert ranking.excluded == {
        "a": "recall is 0.94999, not >= 0.95; rating is L, not >= M",
        "c": "kind is Tree, not != tree",
    }
    reasons = "a: recall is", "b: recall is 0.96", "c: recall is"
    with raises_diagnostic("no-alternatives", *reasons, error_type=NothingToRank):
        mcdm_bc.rank(table, require="recall>0.99")


@pytest.mark.parametrize(
    ("condition", "code", "value"),
    [
        ("recall>=95", "invalid-requirement-bound", "95% or 0.95"),
        ("recall", "invalid-requirement", "in quotes"),
        ("recal>=0.9", "unknown-name", "Did you mean 'recall'"),
        ("recall>=high", "invalid-requirement-bound", "not 'high'"),
        ("recall>=lots", "invalid-requirement-bound", "'lots'"),
        ("cost<5%", "invalid-percentage", "cost"),
        ("0.5<recall<0.9", "unknown-name", "criterion"),
    ],
)
def test_invalid_requirement_is_rejected(condition, code, value):
    with raises_diagnostic(code, value):
        mcdm_bc.rank(make_matrix(recall=[0.9], cost=[30]), require=condition)


def test_default_ranking_uses_known_criteria_and_reports_unused_columns():
    table = make_matrix(Sensitivity=[0.9, 0.8], AUC=[0.8, 0.9], cost=[1, 2], train_accuracy=[1, 1])
    ranking = mcdm_bc.rank(table)
    assert ranking.weights.to_dict() == {"recall": 0.5, "roc_auc": 0.5}
    assert not ranking.has_explicit_weights
    assert_diagnostic(ranking.notices[0], "unused-columns", " cost and train_accuracy.")
    assert mcdm_bc.rank(table, weights={"recall": 3}).weights["recall"] == 0.75
    assert mcdm_bc.rank(table, weights={"recall": "H"}).weights["recall"] == 0.6
    assert mcdm_bc.rank(table, weights={"cost": "9:min"}).winners == ["a"]
    with raises_diagnostic("missing-direction", "'cost'", Option("weights", {"cost": "H:max"})):
        mcdm_bc.rank(table, weights={"cost": "H"})
    with raises_diagnostic("no-usable-criteria", "criteria new"):
        mcdm_bc.rank(table[["cost"]])


def test_duplicate_criterion_columns_are_not_double_counted():
    table = make_matrix(f1_macro=[0.9, 0.8], f1_micro=[0.8, 0.9])
    with raises_diagnostic("ambiguous-criterion", "'f1_macro' and 'f1_micro'", " f1."):
        mcdm_bc.rank(table)
    assert mcdm_bc.rank(table, {"f1_micro": 1}).winners == ["b"]
    assert list(mcdm_bc.rank(table.assign(F1=[0.5, 0.6])).weights.index) == ["f1"]
    with raises_diagnostic("duplicate-criterion", "'recall' and 'sensitivity'"):
        mcdm_bc.rank(make_matrix(recall=[0.9]), {"recall": 1, "sensitivity": 1})


@pytest.mark.parametrize(
    ("header", "name"),
    {
        "Prec.": "precision",
        "TT (Sec)": "fit_time",
        "Time Taken": "fit_time",
        "F1 Score": "f1",
        "mean_test_average_precision": "pr_auc",
        "mean_score_time": "predict_time",
        "mean_test_neg_brier_score": "brier",
        "metrics.val_roc_auc_score": "roc_auc",
        "test_recall_macro": "recall",
        "Negative Predictive Value": "npv",
        "Tolerance to İrrelevant Attributes": "noise_tolerance",
        "std_test_recall": None,
        "rank_test_recall": None,
        "split0_test_recall": None,
        "mean_train_recall": None,
        "mean_test_score": None,
        "recall_sd": None,
        "1 - specificity": None,
        "neg_precision": None,
        **{name: name for name in KNOWN_CRITERIA},
    }.items(),
)
def test_criterion_is_identified_from_its_header(header, name):
    assert identify_criterion(header) is KNOWN_CRITERIA.get(name)


def test_join_matches_alternative_or_model_name():
    table = pd.DataFrame({"recall": 0.9}, ["svm", "svm+enus", "svm-linear", "lr+ros", "lr"])
    ratings = pd.DataFrame(
        {"model": ["SVM", "svm-linear", "lr", "lr+ros", "dt"], "clear": range(5)}
    )
    ranking = mcdm_bc.rank(table, weights={"clear": "H:max"}, join=ratings)
    assert list(ranking.values.loc[table.index, "clear"]) == [0, 0, 1, 3, 2]
    assert_diagnostic(ranking.notices[0], "unmatched-join-rows", "dt")
    with raises_diagnostic("missing-criterion-value", "'svm-linear'"):
        mcdm_bc.rank(table, weights={"clear": "H:max"}, join=ratings.drop(1))
    with raises_diagnostic("duplicate-column", "'Sensitivity'"):
        mcdm_bc.rank(table, join=ratings.assign(Sensitivity=1))


def test_names_come_from_the_index_or_a_column():
    table = make_matrix(recall=[0.8, 0.9])
    assert mcdm_bc.rank(table.reset_index(names="Model").iloc[:, ::-1]).winners == ["b"]
    assert mcdm_bc.rank(table.reset_index(names="anything")).winners == ["b"]
    assert list(mcdm_bc.rank(table.reset_index(drop=True)).alternatives) == [1, 0]
    ratings = pd.DataFrame({"support": ["L", "VH"]})
    assert mcdm_bc.rank(ratings, {"support": MAXIMIZE}).winners == ["1"]
    weighted_table = pd.DataFrame({"name": ["a", "Weights"], "recall": [0.8, 1]})
    assert list(mcdm_bc.rank(weighted_table).alternatives) == ["a"]
    with raises_diagnostic("duplicate-alternative", "'a'"):
        mcdm_bc.rank(table.set_axis(["a", "a"]))


def test_html_repr_escapes_names():
    table = pd.DataFrame({"recall": [0.9, 0.1]}, ["<b>x</b>", "<i>y</i>"])
    html = mcdm_bc.rank(table, require="recall>0.5")._repr_html_()
    assert "<table" in html
    assert "&lt;b&gt;x" in html
    assert "&lt;i&gt;y" in html
