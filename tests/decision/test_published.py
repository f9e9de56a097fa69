from pathlib import Path

import numpy as np
import pytest

import mcdm_bc
from tests.decision import published
from tests.decision.published import BRANS

MUSTAPHA_DIRECTORY = Path(__file__).parents[2] / "examples" / "mustapha2022"


@pytest.mark.parametrize("name", ["BRANS", "CARS", "ZHAO", "SUPPLIERS", "SUPPLIERS_BY_LEVEL"])
def test_flows_match_published_examples(name):
    example = getattr(published, name)
    ranking = mcdm_bc.rank(example.matrix, example.criteria_entries)
    names = example.matrix.index
    for key in "phi", "phi_plus", "phi_minus", "rank":
        if expected := getattr(example, key):
            assert list(ranking.flows.loc[names, key]) == pytest.approx(
                expected, abs=example.tolerance
            )
    if example.pi:
        pi = [[ranking.preference(a, b) @ ranking.weights for b in names] for a in names]
        np.testing.assert_allclose(pi, example.pi, atol=1e-3)


def test_unnormalized_flows_match_brans():
    phi = mcdm_bc.rank(BRANS.matrix, BRANS.criteria_entries).flows["phi"].sort_index()
    expected = [-0.728, 0.085, -0.447, -0.102, 1.466, -0.274]
    assert list(5 * phi) == pytest.approx(expected, abs=0.0025)


@pytest.mark.parametrize(
    ("weights", "expected_winner"), [([10, 50, 10, 10, 10, 10], "A6"), ([9, 9, 9, 9, 55, 9], "A2")]
)
def test_brans_winners_under_other_weights(weights, expected_winner):
    weights = dict(zip(BRANS.criteria_entries, weights, strict=True))
    assert mcdm_bc.rank(BRANS.matrix, BRANS.criteria_entries, weights=weights).winners == [
        expected_winner
    ]


def test_brans_with_usual_preferences_has_a_tie():
    criteria = {
        name: {"direction": fields["direction"], "preference": "usual"}
        for name, fields in BRANS.criteria_entries.items()
    }
    tied_flows = mcdm_bc.rank(BRANS.matrix, criteria).flows.loc[["A3", "A6"]]
    assert list(tied_flows["phi"]) == pytest.approx([-1 / 15] * 2)
    assert tied_flows["rank"].nunique() == 1


def test_mustapha_table_3():
    phi = mcdm_bc.rank(
        MUSTAPHA_DIRECTORY / "table3.csv", MUSTAPHA_DIRECTORY / "criteria.toml"
    ).flows["phi"]
    assert list(phi.round(4).items()) == [
        ("SVM", 0.7940),
        ("KNN", 0.0621),
        ("Random Forest", -0.2351),
        ("Naive Bayes", -0.3033),
        ("Logistic Regression", -0.3176),
    ]


def test_mustapha_table_5():
    assert mcdm_bc.rank(
        MUSTAPHA_DIRECTORY / "table5.csv", MUSTAPHA_DIRECTORY / "criteria.toml"
    ).winners == ["SVM"]
