"""Comparison with `mcda-promethee`, an independent implementation that enumerates the pairs."""

import numpy as np
import pandas as pd
import promethee
import pytest

import mcdm_bc
from mcdm_bc.decision import analysis
from mcdm_bc.decision.ranking import MAX_PREFERENCE_MATRIX_SIZE
from tests.assertions import raises_diagnostic

# The thresholds and the values are dyadic, so that a difference can equal a threshold exactly.
PEER_FUNCTIONS = {
    "usual": ("usual", {}),
    "ushape": ("u_shape", {"q": 0.5}),
    "vshape": ("v_shape", {"p": 1.5}),
    "level": ("level", {"q": 0.25, "p": 1.5}),
    "linear": ("v_shape_with_indifference", {"q": 0.25, "p": 1.5}),
    "gaussian": ("gaussian", {"s": 0.75}),
}


@pytest.mark.parametrize("row_count", [9, 60], ids=["pairwise", "sorted"])
@pytest.mark.parametrize("preference", [*PEER_FUNCTIONS, "mixed"])
def test_results_equal_those_of_the_peer_library(preference, row_count):
    rng = np.random.default_rng(row_count)
    preferences = list(PEER_FUNCTIONS) if preference == "mixed" else [preference] * 6
    frame = pd.DataFrame(rng.integers(-8, 9, (row_count, 6)) / 4, columns=list("uvwxyz"))
    weights, signs = rng.dirichlet(np.ones(6)), np.array([1, -1] * 3)
    criteria = {
        name: {"weight": weight, "direction": "max" if sign > 0 else "min", "preference": shape}
        | PEER_FUNCTIONS[shape][1]
        for name, weight, sign, shape in zip(frame, weights, signs, preferences, strict=True)
    }
    ranking = mcdm_bc.rank(frame, criteria)

    table = promethee.PerformanceTable(frame.loc[ranking.alternatives].to_numpy() * signs)
    functions = promethee.build_preference_functions([PEER_FUNCTIONS[key] for key in preferences])
    parameters = promethee.ParametersPromethee(weights=weights, preference_functions=functions)
    partial_ranking = promethee.PrometheeI(table, parameters)
    complete_ranking = promethee.PrometheeII(table, parameters)
    for actual, expected in (
        (ranking.flows["phi"], complete_ranking.net_flows),
        (ranking.flows["phi_plus"], partial_ranking.positive_flows),
        (ranking.flows["phi_minus"], partial_ranking.negative_flows),
        (ranking.criterion_flows, complete_ranking.monocriterion_net_flows),
        (ranking.compute_preference_matrix(), complete_ranking.pairwise_preferences),
    ):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-10)
    np.testing.assert_array_equal(analysis.outranking(ranking), partial_ranking.relation)


def test_preference_matrix_has_a_size_limit():
    frame = pd.DataFrame({"x": np.arange(MAX_PREFERENCE_MATRIX_SIZE + 1)})
    ranking = mcdm_bc.rank(frame, {"x": {"direction": "max", "preference": "usual"}})
    assert ranking.compute_preference_matrix(2).to_numpy().tolist() == [[0, 1], [0, 0]]
    with raises_diagnostic("too-many-alternatives", "2,001"):
        ranking.compute_preference_matrix()
