"""Pooling of several experts' ratings, and the agreement of their rankings."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mcdm_bc
from mcdm_bc.decision import DecisionMatrix, analysis, format_template_toml, pool_expert_matrices
from mcdm_bc.decision.analysis.experts import compute_kendall_w
from mcdm_bc.diagnostics import Option
from tests.assertions import assert_diagnostic, raises_diagnostic, warns_diagnostic

RATINGS = {
    "E1": {"A": ["H", "VH", "M"], "B": ["M", "M", "H"], "C": ["L", "H", "VH"]},
    "E2": {"A": ["VH", "H", "L"], "B": ["M", "L", "H"], "C": ["M", "H", "H"]},
    "E3": {"C": ["VL", "M", "VH"], "B": ["H", "M", "VH"], "A": ["H", "H", "M"]},
}
WEIGHTS = {"Comfort": "H:max", "Usability": "M:max", "Safety": "VH:max"}
FRAMES = {expert: pd.DataFrame(rows, list(WEIGHTS)).T for expert, rows in RATINGS.items()}
USUAL = {"weight": 1, "direction": "max", "preference": "usual"}


def pool_frames(frames):
    matrices = {expert: DecisionMatrix(frame) for expert, frame in frames.items()}
    return pool_expert_matrices(matrices, "panel")


def pool_columns(*columns):
    """Return the pooled matrix of the criterion x, from one of `columns` per expert."""
    return pool_frames(
        {
            f"E{number}": pd.DataFrame({"x": cells}, list("abc")[: len(cells)])
            for number, cells in enumerate(columns, 1)
        }
    )


def test_pooled_cell_is_the_mean_fuzzy_number():
    ranking = mcdm_bc.rank(pool_frames(FRAMES), weights=WEIGHTS)
    expected = np.mean([(0, 0.25, 0.5), (0.25, 0.5, 0.75), (0, 0, 0.25)], axis=0)
    assert ranking.fuzzy_values.loc["C", "Comfort"].vertices == pytest.approx(expected)
    assert ranking.values.loc["C", "Comfort"] == pytest.approx(expected.mean())


def test_terms_are_pooled_on_the_scale_of_the_criteria():
    matrix = pool_columns(["poor", "good"], ["good", "good"])
    ranking = mcdm_bc.rank(matrix, {"x": USUAL | {"labels": ["poor", "fair", "good"]}})
    assert ranking.values["x"].to_dict() == {"b": 3, "a": 2}


def test_names_are_matched_regardless_of_case_spaces_and_order():
    first_frame = pd.DataFrame({"x": [1, 2], "Sensitivity": [0.5, 0.7]}, ["Pump A", "Pump B"])
    second_frame = pd.DataFrame({"recall": [0.9, 0.7], "X": [4, 1]}, ["pump b", "PumpA"])
    ranking = mcdm_bc.rank(
        pool_frames({"E1": first_frame, "E2": second_frame}), {"x": USUAL, "recall": 1}
    )
    assert list(ranking.alternatives) == ["Pump B", "Pump A"]
    np.testing.assert_allclose(ranking.values, [[3, 0.8], [1, 0.6]])


def test_joined_table_of_experts_has_their_mean():
    matrix = DecisionMatrix(pd.DataFrame({"recall": [0.9, 0.8]}, ["a", "b"]))
    ranking = mcdm_bc.rank(matrix.join(pool_columns(["H", "L"], ["M", "L"])), {"x": USUAL})
    assert ranking.fuzzy_values["x"]["a"].vertices == (0.375, 0.625, 0.875)


def test_criteria_template_lists_the_terms_of_all_experts():
    template = format_template_toml(pool_columns(["poor", "good"], ["fair", "good"]))
    assert 'labels = ["poor", "fair", "good"]' in template


@pytest.mark.parametrize("template", ["{0:.1f}", "({1:.1f}, {0:.1f}, {2:.1f})"])
def test_rounding_error_does_not_break_ties_between_pooled_cells(template):
    tenths = np.random.default_rng(0).integers(-9, 10, (5, 40))
    frames = {
        f"E{index}": pd.DataFrame({"x": [template.format(x, x - 0.1, x + 0.2) for x in row / 10]})
        for index, row in enumerate(tenths)
    }
    ranks = mcdm_bc.rank(pool_frames(frames), {"x": USUAL}).flows["rank"].sort_index()
    assert ranks.tolist() == stats.rankdata(-tenths.sum(axis=0), "min").tolist()


def test_scales_that_differ_between_experts_are_rejected():
    with raises_diagnostic("mixed-terms-and-numbers", "E1", "E2"):
        mcdm_bc.rank(pool_columns(["H", "L"], [7, 3]), {"x": USUAL})


def test_unrated_cell_takes_the_mean_of_the_other_experts():
    with warns_diagnostic("missing-expert-ratings", "E2", "'c'"):
        ranking = mcdm_bc.rank(pool_columns([1, 2, 9], [1, 4], [1, 3, 5]), {"x": USUAL})
    assert ranking.values["x"].to_dict() == {"c": 7, "b": 3, "a": 1}
    assert analysis.compare_experts(ranking).ranks["E2"].to_dict() == {"c": 1, "b": 2, "a": 3}
    assert analysis.rank_acceptability(ranking).first_place["c"] == 1


def test_each_expert_has_the_ranking_of_their_matrix_alone():
    agreement = mcdm_bc.explain(pool_frames(FRAMES), weights=WEIGHTS).experts
    for expert, frame in FRAMES.items():
        expected = mcdm_bc.rank(frame, weights=WEIGHTS).flows
        assert agreement.phi[expert].to_dict() == pytest.approx(expected["phi"].to_dict())
        assert agreement.ranks[expert].to_dict() == expected["rank"].to_dict()


def test_each_expert_has_their_weights_from_a_panel(tmp_path):
    (path := tmp_path / "panel.csv").write_text("criterion,direction,E1,E2\nx,max,3,1\ny,max,1,3\n")
    frame = pd.DataFrame({"x": [1, 0], "y": [0, 1]}, ["a", "b"])
    matrix = pool_frames({"E1": frame, "E2": frame})
    agreement = mcdm_bc.explain(matrix, path).experts
    assert agreement.ranks.loc["a"].to_dict() == {"E1": 1, "E2": 2}
    assert (agreement.kendall_w, agreement.has_individual_weights) == (0, True)
    assert mcdm_bc.explain(matrix, path, weights={"y": 0}).experts.kendall_w == 1


@pytest.mark.parametrize(
    ("overrides", "expected_phi"),
    [({"x": "max", "y": "max"}, [0.5, -0.5]), ({"g": 0}, [1, 1]), ({"y": 0}, [1, 1])],
)
def test_only_weight_overrides_replace_the_weights_of_experts(overrides, expected_phi, tmp_path):
    (path := tmp_path / "panel.csv").write_text(
        "criterion,direction,preference,group,E1,E2\nx,max,usual,,3,1\ng,,,,1,3\ny,max,usual,g,1,1\n"
    )
    frame = pd.DataFrame({"x": [1, 0], "y": [0, 1]}, ["a", "b"])
    matrix = pool_frames({"E1": frame, "E2": frame})
    agreement = mcdm_bc.explain(matrix, path, weights=overrides).experts
    assert agreement.phi.loc["a"].tolist() == pytest.approx(expected_phi)


def test_requirements_apply_to_the_pooled_values():
    ranking = mcdm_bc.rank(pool_columns([1, 4, 9], [4, 8, 1]), {"x": USUAL}, require="x>=3")
    assert analysis.compare_experts(ranking).ranks.to_dict("list") == {"E1": [2, 1], "E2": [1, 2]}


def test_crisp_ratings_are_resampled_by_expert():
    ranking = mcdm_bc.rank(pool_columns([1, 0], [1, 0], [0, 1]), {"x": USUAL})
    expected = stats.binom(3, 2 / 3).sf(1)  # a majority of the resampled experts prefers a
    assert analysis.rank_acceptability(ranking).first_place["a"] == pytest.approx(
        expected, abs=0.03
    )


def test_a_small_unanimous_panel_is_not_called_firm():
    summary = " ".join(mcdm_bc.explain(pool_columns([9, 0], [8, 1]), {"x": USUAL}).summary)
    assert "only 2 experts" in summary


@pytest.mark.parametrize("seed", range(3))
def test_kendall_w_matches_the_friedman_statistic_and_the_exact_test(seed):
    midranks = stats.rankdata(np.random.default_rng(seed).integers(4, size=(3, 4)), axis=1)
    kendall_w, p_value = compute_kendall_w(midranks)
    assert kendall_w == pytest.approx(stats.friedmanchisquare(*midranks.T).statistic / (3 * 3))
    permuted_sums = midranks[0] + np.sum(
        list(itertools.product(*map(itertools.permutations, midranks[1:]))), axis=1
    )
    expected = np.mean((permuted_sums**2).sum(axis=1) >= (midranks.sum(axis=0) ** 2).sum())
    assert p_value == pytest.approx(expected, abs=0.015)


def test_kendall_w_is_undefined_if_every_alternative_is_tied():
    explanation = mcdm_bc.explain(pool_columns([1, 1], [2, 2]), {"x": USUAL})
    assert np.isnan(explanation.experts.kendall_w)
    assert "Kendall" not in " ".join(explanation.summary)


@pytest.mark.usefixtures("blank_charts")
def test_commands_show_the_rankings_and_their_agreement(tmp_path, mcdm):
    path = tmp_path / "experts.csv"
    pd.concat(FRAMES, names=["expert", "Device"]).to_csv(path)
    arguments = [path, *(f"--weight={name}={weight}" for name, weight in WEIGHTS.items())]
    expected = mcdm_bc.explain(pool_frames(FRAMES), weights=WEIGHTS).experts
    document = json.loads(mcdm("explain", *arguments, "--format", "json").stdout)["experts"]
    assert (document["ranks"], document["kendall_w"]) == (
        expected.ranks.to_dict(),
        expected.kendall_w,
    )
    table = mcdm("explain", *arguments, "--table", "experts", "--format", "csv").stdout
    assert table.startswith("alternative,rank,phi,rank_E1,rank_E2,rank_E3,phi_E1")
    mcdm("report", *arguments, "-o", tmp_path / "report.html")
    for output in mcdm("explain", *arguments).stdout, (tmp_path / "report.html").read_text():
        assert f"W = {expected.kendall_w:.2f}" in " ".join(output.split())


def test_analysis_requires_several_experts(tmp_path, mcdm):
    FRAMES["E1"].to_csv(path := tmp_path / "one.csv", index_label="Device")
    result = mcdm("explain", path, "--weight=Comfort=H:max", "--table", "experts")
    assert_diagnostic(result.diagnostics, "experts-required", Option("expert"))
