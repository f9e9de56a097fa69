"""The confidence set for the best alternative: multiple comparisons with the best."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats
from mcdm_bc.decision.analysis.weights import compute_dataset_flows
from mcdm_bc.decision.ranking import TIE_TOLERANCE, Ranking
from mcdm_bc.statistics.hypothesis_tests import (
    SIGNIFICANCE_LEVEL,
    adjust_holm,
    compare_with_reference,
)


@dataclass(frozen=True, eq=False)
class ConfidenceSet:
    """The alternatives whose net flow is not significantly lower than the winner's."""

    members: tuple[str, ...]  # in rank order, starting with the winner
    # The fraction of samples with a higher net flow than the winner's, by alternative. A tie counts
    # as half. The winner's own entry is NaN.
    p_beats_winner: pd.Series


def compute_confidence_set(ranking: Ranking, sampled_flows: Floats) -> ConfidenceSet:
    """Return the 95% confidence set for the best alternative under the weights of `ranking`.

    `sampled_flows` gives the unicriterion net flows of the top alternatives, with shape (samples,
    criteria, alternatives). Each alternative is compared with the winner by a two-sided percentile
    test with Holm's adjustment. A test that uses a standard error would be invalid, because the
    preference functions saturate. Across datasets, the tests are those of `compare_with_reference`.
    """
    phi = ranking.weights.to_numpy() @ sampled_flows
    differences_from_winner = phi[:, 1:] - phi[:, :1]
    win_or_tie_fractions = np.mean(differences_from_winner >= -TIE_TOLERANCE, axis=0)
    win_fractions = np.mean(differences_from_winner > TIE_TOLERANCE, axis=0)
    is_member = np.append(True, adjust_holm(2 * win_or_tie_fractions) >= SIGNIFICANCE_LEVEL)
    if ranking.data_sets:
        test_results = compare_with_reference(
            compute_dataset_flows(ranking), ranking.alternatives[0]
        )
        is_member[1:] = test_results["verdict"].iloc[: phi.shape[1] - 1] != "worse"
    is_member[: len(ranking.winners)] = True
    alternatives = ranking.alternatives[: phi.shape[1]]
    win_probabilities = np.append(np.nan, (win_fractions + win_or_tie_fractions) / 2)
    return ConfidenceSet(
        tuple(map(str, alternatives[is_member])),
        pd.Series(win_probabilities, alternatives, name="p_beats_winner"),
    )
