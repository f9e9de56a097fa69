"""Ranking across several datasets: per-dataset flows, their mean, and rank tests."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import mcdm_bc
from mcdm_bc.decision import analysis
from mcdm_bc.diagnostics import format_list
from mcdm_bc.statistics import hypothesis_tests
from tests.assertions import assert_diagnostic, raises_diagnostic

# autorank 1.3.0 gave the mean ranks and p value below for this table.
TIED_SCORES = pd.DataFrame(
    {
        "a": [0.86, 0.79, 0.77, 0.79, 0.81, 0.8, 0.79, 0.79, 0.83, 0.72, 0.81, 0.8],
        "b": [0.73, 0.8, 0.91, 0.79, 0.8, 0.86, 0.83, 0.84, 0.83, 0.84, 0.83, 0.81],
        "c": [0.84, 0.77, 0.84, 0.8, 0.86, 0.85, 0.89, 0.8, 0.83, 0.8, 0.82, 0.87],
        "d": [0.83, 0.84, 0.84, 0.84, 0.84, 0.83, 0.84, 0.84, 0.87, 0.8, 0.82, 0.87],
    }
)
WILCOXON_P = 0.10546875  # b against a; precomputed, because SciPy takes seconds
NAMES = ["lr", "lr+smote", "rf", "rf+smote"]
CRITERIA = {"roc_auc": "VH", "log_loss": "L", "cost": {"weight": "M", "direction": "min"}}


def make_results(n_datasets=5, names=NAMES, seed=0):
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product(
        [[f"d{n}" for n in range(n_datasets)], names], names=["dataset", "model"]
    )
    base_auc = np.repeat(rng.uniform(0.6, 0.9, n_datasets), len(names))
    noise = rng.normal(size=(3, len(index)))
    columns = {"roc_auc": base_auc + 0.01 * noise[0], "log_loss": 1.2 - base_auc + 0.03 * noise[1]}
    return pd.DataFrame({**columns, "cost": 10 ** (5 * base_auc) * (9 + noise[2])}, index)


def test_flows_are_the_mean_of_per_dataset_flows():
    table = make_results()
    rankings = [mcdm_bc.rank(rows.droplevel(0), CRITERIA) for _, rows in table.groupby("dataset")]
    ranking = mcdm_bc.rank(table, CRITERIA)
    expected = sum(
        dataset_ranking.flows[["phi", "phi_plus"]] for dataset_ranking in rankings
    ) / len(rankings)
    np.testing.assert_allclose(
        ranking.flows[["phi", "phi_plus"]], expected.loc[ranking.alternatives]
    )
    mean_preference = sum(
        dataset_ranking.preference("lr", "rf") for dataset_ranking in rankings
    ) / len(rankings)
    np.testing.assert_allclose(ranking.preference("lr", "rf"), mean_preference)
    list_ranking = mcdm_bc.rank(
        [rows.droplevel(0) for _, rows in table.groupby("dataset")], CRITERIA
    )
    pd.testing.assert_frame_equal(list_ranking.flows, ranking.flows)


def test_one_large_difference_does_not_outweigh_the_other_datasets():
    table = pd.DataFrame({"dataset": list("aabbcc"), "model": ["x", "y"] * 3})
    table["accuracy"] = [0.99, 0.5, 0.8, 0.86, 0.7, 0.76]
    assert mcdm_bc.rank(table).winners == ["y"]
    assert analysis.dominated(mcdm_bc.rank(table)) == {}


@pytest.mark.parametrize("seed", range(8))
def test_removals_match_leave_one_out_rankings(seed):
    table = make_results(3, seed=seed)[["roc_auc", "log_loss"]]
    ranking = mcdm_bc.rank(table)
    winners_by_removal = {
        name: mcdm_bc.rank(table.drop(name, level=1)).winners for name in ranking.alternatives[1:]
    }
    expected = {
        name: tuple(winners)
        for name, winners in winners_by_removal.items()
        if winners != ranking.winners
    }
    assert analysis.removals(ranking) == expected


def test_missing_row_excludes_the_alternative_and_missing_value_is_rejected():
    table = make_results()
    ranking = mcdm_bc.rank(table.drop(("d3", "rf")), CRITERIA)
    assert list(ranking.excluded) == ["rf"]
    assert_diagnostic(ranking.excluded["rf"], "missing-data-set-result", "d3")
    pd.testing.assert_frame_equal(
        ranking.flows, mcdm_bc.rank(table.drop("rf", level=1), CRITERIA).flows
    )
    table.loc[("d3", "rf"), "roc_auc"] = np.nan
    with raises_diagnostic("missing-criterion-value", "dataset 'd3', column 'roc_auc'", "'rf'"):
        mcdm_bc.rank(table, CRITERIA)


def test_requirements_apply_to_means_and_dataset_violations_are_reported():
    table = pd.DataFrame({"dataset": list("aabb"), "model": ["x", "y"] * 2})
    ranking = mcdm_bc.rank(table.assign(recall=[0.99, 0.8, 0.85, 0.8]), require="recall>=0.9")
    assert list(ranking.excluded) == ["y"]
    assert_diagnostic(ranking.notices[-1], "requirement-unmet-on-dataset", "x on 1")


def test_datasets_may_use_different_headers_and_units():
    first, second = (make_results().loc[name, ["roc_auc", "log_loss"]] for name in ("d0", "d1"))
    converted_table = pd.DataFrame(
        {"AUC (%)": 100 * second["roc_auc"], "neg_log_loss": -second["log_loss"]}
    )
    ranking, expected = mcdm_bc.rank([first, converted_table[::-1]]), mcdm_bc.rank([first, second])
    pd.testing.assert_frame_equal(ranking.flows, expected.flows)
    pd.testing.assert_frame_equal(ranking.values, expected.values)
    with raises_diagnostic("duplicate-data-set"):
        mcdm_bc.rank([first, first])


def test_joined_columns_apply_to_each_dataset():
    ratings = pd.DataFrame({"trust": ["H", "L"]}, ["lr", "rf"])
    ranking = mcdm_bc.rank(make_results(), {"trust": {"direction": "max"}}, join=ratings)
    assert ranking.winners == ["lr", "lr+smote"]


def test_mean_ranks_match_autorank():
    result = hypothesis_tests.compute_mean_ranks(TIED_SCORES)
    np.testing.assert_allclose(
        result.ranks, [3.4583333333333335, 2.3333333333333335, 2.25, 1.9583333333333333]
    )
    assert result.friedman_p == pytest.approx(0.016729817073161447)


@given(st.integers(2, 60), st.integers(3, 300), st.integers(1, 6), st.floats(0, 2))
def test_friedman_matches_scipy(n_datasets, n_alternatives, digits, effect_std):
    rng = np.random.default_rng(n_datasets)
    values = (
        rng.normal(size=(n_datasets, n_alternatives)) + effect_std * rng.normal(size=n_alternatives)
    ).round(digits)
    expected = stats.friedmanchisquare(*values.T).pvalue
    assert hypothesis_tests.compute_mean_ranks(pd.DataFrame(values)).friedman_p == pytest.approx(
        expected, rel=1e-8, abs=1e-300
    )


def test_friedman_equals_the_sign_test_for_two_alternatives():
    assert hypothesis_tests.compute_mean_ranks(TIED_SCORES[["a", "b"]]).friedman_p == pytest.approx(
        stats.binomtest(8, 10).pvalue
    )


@pytest.mark.parametrize("n_datasets", [2, 3, 5, 6, 7, 14, 30, 50, 60])
@pytest.mark.parametrize("digits", [0, 1, 6])
def test_wilcoxon_matches_scipy_with_and_without_ties(n_datasets, digits):
    differences = np.random.default_rng(n_datasets).normal(1, 2, n_datasets).round(digits)
    p_value = hypothesis_tests.compare_with_reference(
        pd.DataFrame({"a": 0.0, "b": differences}), "a"
    )["p_value"]["b"]
    assert p_value == pytest.approx(stats.wilcoxon(differences).pvalue)


def test_explanation_reports_wilcoxon_and_holm_adjusted_p_values():
    table = make_results(9)
    explanation = mcdm_bc.explain(table, CRITERIA)
    values = table["roc_auc"].unstack()
    tests = explanation.across.loc["roc_auc"].drop(explanation.winner).sort_values("p_value")
    for competitor, row in tests.iterrows():
        assert row["p_value"] == pytest.approx(
            stats.wilcoxon(values[competitor], values[explanation.winner]).pvalue
        )
        assert row["wins"] == (values[competitor] > values[explanation.winner]).sum()
    expected = np.maximum.accumulate(tests["p_value"] * [3, 2, 1]).clip(upper=1)
    np.testing.assert_allclose(tests["p_holm"], expected)
    tied_result = hypothesis_tests.compare_with_reference(TIED_SCORES, "a").loc["b"]
    assert tied_result[["wins", "ties", "losses"]].tolist() == [8, 2, 2]
    assert tied_result["p_value"] == pytest.approx(WILCOXON_P)


def test_verdict_has_the_sign_of_the_rank_sum_and_not_of_the_win_count():
    differences = np.append(np.full(55, -0.01), np.ones(45))
    test = hypothesis_tests.compare_with_reference(pd.DataFrame({"a": 0, "b": differences}), "a")
    assert test.loc["b", ["wins", "losses", "verdict"]].tolist() == [45, 55, "better"]


def assert_outputs_share_their_verdicts(table):
    """Assert that the chart, sentence, tests and confidence set agree, and return the verdicts."""
    explanation = mcdm_bc.explain(table)
    tests = explanation.across.loc["phi"].drop(explanation.winner)
    (axes,) = mcdm_bc.charts.critical_difference(table).axes
    labels = [label.get_text() for label in axes.get_yticklabels()]
    plotted_verdicts = {
        labels[int(row)]: markers.get_gid()
        for markers in axes.collections
        for _, row in markers.get_offsets()
    }
    assert plotted_verdicts == {explanation.winner: "reference", **tests["verdict"]}
    is_worse = tests["verdict"] == "worse"
    assert (tests.loc[is_worse, "p_holm"] < 0.05).all()
    assert (tests.loc[is_worse, "mean_difference"] < 0).all()
    assert explanation.confidence_set == [explanation.winner, *tests.index[~is_worse]]
    (sentence,) = explanation.sentences_by_analysis["across"]
    worse_text = f"significantly worse than {explanation.winner}: "
    assert (worse_text in sentence) == is_worse.any()
    assert not is_worse.any() or worse_text + format_list(tests.index[is_worse], 4) in sentence
    return tests["verdict"]


@pytest.mark.slow
@pytest.mark.parametrize(("n_datasets", "worse_count"), [(12, 21), (3, 0)])
def test_chart_shows_all_24_alternatives_with_the_verdicts_of_the_text(n_datasets, worse_count):
    table = pd.read_csv(Path(__file__).parents[1] / "statistics/data/twelve-data-sets.csv")
    verdicts = assert_outputs_share_their_verdicts(table[: 24 * n_datasets])
    assert (len(verdicts), (verdicts == "worse").sum()) == (23, worse_count)


@pytest.mark.parametrize("seed", range(5))
def test_chart_sentence_and_confidence_set_never_disagree(seed):
    rng = np.random.default_rng(seed)
    table = make_results(rng.integers(4, 20), list("abcde"), seed)[["roc_auc"]]
    table["roc_auc"] += np.resize(rng.uniform(0, 0.03, 5), len(table))
    assert_outputs_share_their_verdicts(table)


def test_resamplers_are_compared_on_models_with_all_resamplers():
    table = make_results(8, [*NAMES, "blend"])
    table.loc[table.index.get_level_values(1).str.endswith("smote"), "roc_auc"] += 0.05
    explanation = mcdm_bc.explain(table, {"roc_auc": 1})
    values = table["roc_auc"].unstack()
    gain = (values["lr+smote"] + values["rf+smote"] - values["lr"] - values["rf"]) / 2
    smote = explanation.by_resampler.loc[("roc_auc", "smote")]
    assert smote["mean_difference"] == pytest.approx(gain.mean())
    assert (smote["wins"], smote["p_value"]) == (8, pytest.approx(2 / 2**8))
    assert set(explanation.by_model.loc["phi"].index) == {"lr", "rf"}
    assert mcdm_bc.explain(make_results(names=["a", "b"]), CRITERIA).by_resampler is None


def iter_winner_acceptabilities(n_datasets, advantage, seeds):
    for seed in seeds:
        table = make_results(n_datasets, ["a", "b"], seed)[["roc_auc"]]
        table.loc[(slice(None), "a"), "roc_auc"] += advantage
        yield analysis.rank_acceptability(mcdm_bc.rank(table), draws=1).first_place.iloc[0]


def test_winning_on_two_of_two_datasets_has_acceptability_below_one():
    assert list(iter_winner_acceptabilities(2, 0.08, [0])) == pytest.approx([7 / 8], abs=0.03)
    assert min(iter_winner_acceptabilities(10, 0.03, range(3))) > 0.95


@pytest.mark.release
@pytest.mark.parametrize("n_datasets", [2, 3, 5, 10, 30])
def test_equal_alternatives_rarely_give_a_robust_winner(n_datasets):
    assert (
        np.mean(np.array(list(iter_winner_acceptabilities(n_datasets, 0, range(200)))) >= 0.975)
        <= 0.08
    )


def test_commands_accept_several_datasets(mcdm, tmp_path):
    paths = [tmp_path / f"{name}.csv" for name in ("d0", "d1", "d2")]
    for path in paths:
        make_results().loc[path.stem].to_csv(path)
    document = json.loads(mcdm("rank", *paths, "--format", "json").stdout)
    expected = make_results()["log_loss"].unstack().iloc[:3]
    assert document["across"]["log_loss"] == {
        "mean_rank": pytest.approx(expected.rank(axis=1).mean().to_dict()),
        "friedman_p": pytest.approx(stats.friedmanchisquare(*expected.T.to_numpy()).pvalue),
    }
    assert "the data sets are resampled" in " ".join(mcdm("rank", *paths).stdout.split())
    assert "too" not in mcdm("explain", *paths, "lr", "rf").stderr
    assert "no test can tell" in " ".join(mcdm("explain", *paths).stdout.split())
    table = mcdm("explain", *paths, "--table", "by-resampler", "--metric", "auc", "--format", "csv")
    assert len(table.stdout.splitlines()) == 3
    assert (
        json.loads(mcdm("explain", *paths, "--format", "json").stdout)["across"]
        == document["across"]
    )


@pytest.mark.slow
def test_report_has_the_critical_difference_chart_and_rank_does_not_import_scipy(tmp_path):
    report = mcdm_bc.report(make_results(), CRITERIA)
    assert "critical_difference" in report.figures
    assert "Friedman" in report.html
    assert mcdm_bc.charts.critical_difference(make_results(), CRITERIA, by="model").axes
    make_results().to_csv(tmp_path / "all.csv")
    command = [sys.executable, "-X", "importtime", "-m", "mcdm_bc", "rank", tmp_path / "all.csv"]
    process = subprocess.run(
        [*command, "--format", "json"], capture_output=True, text=True, check=True
    )
    assert "scipy" not in process.stderr
