"""Tests of the report's first screen, and of the summary sentences that `explain` shares."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mcdm_bc
from mcdm_bc.estimators.registry import MODELS
from mcdm_bc.presentation.confidence_set import describe_simplest_alternative
from mcdm_bc.presentation.summaries import ConfusionSummary
from tests.report.test_methods import get_methods_text
from tests.report.test_page import extract_visible_text


def get_first_screen_text(*arguments, **options):
    page = mcdm_bc.report(*arguments, **options).html
    return extract_visible_text(
        page[page.index('<section id="recommendation"') : page.index("<nav")]
    )


def get_summary_text(*arguments, **options):
    return " ".join(mcdm_bc.explain(*arguments, **options).summary)


def test_counts_are_scaled_to_a_thousand():
    confusion = ConfusionSummary(("benign", "malignant"), np.array([[354, 3], [6, 206]]))
    assert confusion.format_sentences("lr") == [
        "Of 1,000 cases like these, 373 are positive (malignant): lr finds 362, misses 11 and "
        "raises 5 false alarms.",
        "With no model, one would miss all 373, or else flag everyone and raise 627 false alarms.",
    ]


def test_rare_outcome_enlarges_the_cohort_and_small_counts_are_nonzero():
    confusion = ConfusionSummary(("no", "yes"), np.array([[99_700, 100], [1, 199]]))
    assert confusion.cohort_size == 10_000
    assert (
        confusion.positive_counts.format_counts()["positives"],
        confusion.positive_counts.format_counts()["false_negatives"],
    ) == ("20", "<1")


def test_multiclass_errors_are_counted_one_vs_rest():
    confusion = ConfusionSummary(("a", "b", "c"), np.array([[45, 5, 0], [2, 28, 0], [1, 4, 15]]))
    assert [
        (counts.false_negatives, counts.false_positives) for counts in confusion.counts_by_class
    ] == [(50, 30), (20, 90), (50, 0)]
    assert "puts 120 in the wrong class" in confusion.format_sentences("lr")[0]
    assert "calling every case a would get 500 wrong" in confusion.format_sentences("lr")[1]


@pytest.mark.slow
@pytest.mark.usefixtures("blank_charts")
def test_first_screen_describes_the_winner_and_its_errors(default_rule_run):
    winner = mcdm_bc.rank(default_rule_run).winners[0]
    y_pred = next(c.predictions.label for c in default_rule_run.candidates if c.name == winner)
    is_positive = default_rule_run.cases.y_true == 1
    text = get_first_screen_text(default_rule_run)
    assert text.startswith(f"Recommendation {MODELS[winner].description}")
    assert (
        f"missed {(is_positive & (y_pred == 0)).sum()} of {is_positive.sum()} positive cases"
        in text
    )
    assert (
        f"falsely flagged {(~is_positive & (y_pred == 1)).sum()} of {(~is_positive).sum()} others"
        in text
    )
    assert "of the time" in text


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mcdm_bc.NoticeWarning")
def test_threshold_selector_skips_a_score_only_winner(cases):
    is_positive = cases["diagnosis"] == "malignant"
    table = cases[["diagnosis"]].assign(
        points=cases["b"] + 2 * is_positive, risk=stats.norm.cdf(cases["c"] - 1)
    )
    run = mcdm_bc.score(table, "diagnosis", columns=["points", "risk"])
    text = extract_visible_text(mcdm_bc.report(run).html)
    u_statistic = stats.mannwhitneyu(
        table["points"][is_positive], table["points"][~is_positive]
    ).statistic
    assert (
        f"higher {1000 * u_statistic / is_positive.sum() / (~is_positive).sum():.0f} times in 1,000"
        in text
    )
    assert "no misses or false alarms to count" in text
    assert "Of 1,000 cases, with risk" in text


@pytest.mark.usefixtures("blank_charts")
def test_first_screen_of_a_matrix_gives_rates_as_counts(matrix):
    text = get_first_screen_text(matrix, "screening")
    assert "of 1,000 positive cases it finds 970 and misses 30" in text
    assert "of 1,000 negative cases it falsely flags 100" in text


def test_summary_says_whether_a_requirement_changed_the_winner(matrix):
    binding_text = get_summary_text(matrix, "screening", require="specificity>=0.95")
    assert (
        "A requirement decided this: specificity must be at least 0.95. Otherwise svm would rank "
        "first, but it is ruled out: specificity is 0.9."
    ) in binding_text
    nonbinding_text = get_summary_text(matrix, "screening", require="roc_auc>0.92")
    assert (
        "svm meets the requirement that ROC AUC must be over 0.92, and would rank first"
        in nonbinding_text
    )


def test_simplicity_is_ordered_by_model_then_by_resampling(run):
    def describe_simplest(*contenders):
        return describe_simplest_alternative(mcdm_bc.rank(run), contenders)

    assert describe_simplest("<script>", "lr+smote") == "lr+smote (logistic regression)"
    assert describe_simplest("lr+smote", "<script>", "lr") == "lr (logistic regression)"
    assert len({model.complexity for model in MODELS.values()} - {None}) == len(MODELS)


def test_simplicity_in_a_matrix_is_ordered_by_model_size(matrix):
    tied_rows = matrix.iloc[2:]
    assert "is twin, which is the smallest" in get_summary_text(
        tied_rows.assign(model_size=[900, 20])
    )
    assert "simplest" not in get_summary_text(tied_rows)


@pytest.mark.parametrize("seed", range(8))
def test_no_criterion_is_both_a_strength_and_a_weakness(seed):
    columns = ["recall", "specificity", "accuracy", "precision"]
    table = pd.DataFrame(np.random.default_rng(seed).uniform(0.7, 1, (8, 4)), columns=columns)
    sentences = mcdm_bc.explain(table.round(3).rename("m{}".format)).summary
    strengths, weaknesses = (
        "".join(sentence for sentence in sentences if phrase in sentence)
        for phrase in ("nearly so", "a price")
    )
    assert [name for name in columns if name in strengths and name in weaknesses] == []


def test_summary_omits_zero_counts_and_raw_metric_names(run):
    text = get_summary_text(run)
    assert "cannot tell" in text
    assert not re.search(r"than none|than 0|roc_auc|\bnpv\b", text)


@pytest.mark.slow
@pytest.mark.usefixtures("blank_charts")
def test_linguistic_weights_are_expanded(matrix):
    text = extract_visible_text(mcdm_bc.report(matrix, "screening").html)
    assert "very high" in text
    assert not re.search(r"\b(VH|VL|H|M|L)\b", text)


@pytest.mark.slow
@pytest.mark.usefixtures("blank_charts")
def test_linguistic_ratings_are_expanded(matrix):
    rated_matrix = matrix.assign(ease=["VH", "L", "M", "M"])
    text = extract_visible_text(mcdm_bc.report(rated_matrix, weights={"ease": "H:max"}).html)
    assert "ease (very high)" in text
    assert not re.search(r"\b(VH|L|M)\b", text)


def test_methods_formula_reproduces_the_displayed_interval(run):
    """Recompute the interval from the methods text, for a run with a recall target."""
    text, explanation = get_methods_text(run), mcdm_bc.explain(run)
    assert "Rubin's (1987) rules, as the variance between the splits' cut-offs" in text
    assert "Wilson (1927) score intervals at the effective sample size" in text
    degrees_of_freedom = int(re.search(r"Student's t with (\d+) degrees", text)[1])
    bootstrap = explanation.run.bootstrap
    winner_index = bootstrap.alternatives.index(explanation.winner)
    replicates = bootstrap.select_criteria(["recall"]).replicates[:, winner_index]
    p, *interval = explanation.intervals.loc[(explanation.winner, "recall")]
    n, t = p * (1 - p) / replicates.var(), stats.t.ppf(0.975, degrees_of_freedom)
    half_width = t * np.sqrt(p * (1 - p) / n + t**2 / (4 * n**2))
    wilson = (p + t**2 / (2 * n) + np.array([-half_width, half_width])) / (1 + t**2 / n)
    assert interval == pytest.approx(wilson, abs=0.001)


@pytest.mark.slow
def test_methods_omit_training_variance_for_a_fixed_threshold(default_rule_run):
    thresholded_run = mcdm_bc.explain(default_rule_run, cutoff="risk>=0.3").run
    assert "Training variance was added" not in get_methods_text(thresholded_run)
