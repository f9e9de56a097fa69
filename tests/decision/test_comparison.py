import numpy as np
import pandas as pd
import pytest

import mcdm_bc
from tests.decision.published import BRANS

MATRIX = pd.DataFrame(
    {"recall": [0.99, 0.90, 0.96, 0.85], "specificity": [0.88, 0.99, 0.95, 0.85]},
    ["eager", "wary", "middling", "poor"],
)


def test_comparison_reports_ranks_agreement_and_conflicts():
    from scipy.stats import spearmanr

    comparison = mcdm_bc.compare(MATRIX, ["screening", "confirmation"])
    assert comparison.ranks.loc[MATRIX.index].to_numpy().tolist() == [
        [1, 3],
        [3, 1],
        [2, 2],
        [4, 4],
    ]
    assert comparison.rank_ranges.to_dict() == {"eager": 2, "wary": 2, "middling": 0, "poor": 0}
    assert comparison.common_winners == []
    expected = spearmanr([1, 3, 2, 4], [3, 1, 2, 4]).statistic
    assert comparison.agreement == {("screening", "confirmation"): pytest.approx(expected)}
    (conflict,) = comparison.conflicts
    assert conflict.winners == ("eager", "wary")
    assert conflict.reasons == (("recall",), ("specificity",))
    assert mcdm_bc.compare(MATRIX, ["screening", {"recall": 1}]).common_winners == ["eager"]


def test_consensus_uses_mean_weights_and_all_requirements():
    strict_criteria = {"recall": {"weight": 9, "require": ">= 0.95"}, "specificity": 1}
    comparison = mcdm_bc.compare(MATRIX, [strict_criteria, {"recall": 0.1, "specificity": 0.3}])
    mean_weights = {"recall": 0.9 + 0.25, "specificity": 0.1 + 0.75}
    expected = mcdm_bc.rank(MATRIX, mean_weights, require="recall>=0.95").flows
    pd.testing.assert_frame_equal(comparison.consensus, expected)
    assert comparison.names == ["criteria (1)", "criteria (2)"]
    assert comparison.ranks.loc["poor"].isna().tolist() == [True, False]


@pytest.mark.parametrize("method", ["entropy", "critic"])
def test_objective_weights_match_pymcdm(method):
    from pymcdm import weights

    table = MATRIX.assign(f1=[0.5, 0.7, 0.9, 0.8])
    expected = getattr(weights, f"{method}_weights")(table.to_numpy())
    actual = mcdm_bc.rank(table.assign(npv=0.9), method).weights
    np.testing.assert_allclose(actual, [*expected, 0])


def test_objective_weights_inherit_directions_from_another_file():
    custom_ranking, equal_ranking, entropy_ranking = mcdm_bc.compare(
        BRANS.matrix, [BRANS.criteria_entries, "equal", "entropy"]
    ).rankings
    pd.testing.assert_frame_equal(equal_ranking.flows, custom_ranking.flows)
    assert [criterion.direction for criterion in entropy_ranking.criteria] == [
        criterion.direction for criterion in custom_ranking.criteria
    ]
    assert entropy_ranking.weights.nunique() == 6
