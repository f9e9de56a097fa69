"""Tests that a ranking keeps a reference to its source runs."""

from dataclasses import replace

import pandas as pd
import pytest

import mcdm_bc
from mcdm_bc.decision import DecisionMatrix, FuzzyNumber, load_criteria, rank_matrix
from tests.runs.synthetic import simulate_run

pytestmark = pytest.mark.filterwarnings("ignore::mcdm_bc.NoticeWarning")


@pytest.fixture(scope="module")
def run():
    return simulate_run({"a": 2, "b": 1.5})


def test_derived_rankings_keep_the_run(run):
    ranking = mcdm_bc.rank(run, {"recall": "H", "roc_auc": "M"})
    consensus = mcdm_bc.rank(run, [{"recall": "H"}, {"roc_auc": "H"}], consensus=True)
    reweighted_ranking = ranking.with_weights({"recall": FuzzyNumber.from_crisp(5)})
    for derived_ranking in (
        ranking,
        consensus,
        reweighted_ranking,
        ranking.by_group,
        mcdm_bc.rank(ranking),
    ):
        assert derived_ranking.matrix.run.data == run.data
        assert derived_ranking.matrix.runs == [derived_ranking.matrix.run]


def test_multi_dataset_matrix_has_one_run_per_dataset(run):
    runs = [replace(run, data=replace(run.data, name=name, hash=name)) for name in ("x", "y")]
    matrix = mcdm_bc.rank(runs).matrix
    assert matrix.run is None
    assert {name: part.data.hash for name, part in matrix.runs_by_dataset.items()} == {
        "x": "x",
        "y": "y",
    }


def test_a_ranking_from_the_decision_package_has_no_run():
    matrix = DecisionMatrix(pd.DataFrame({"recall": [0.9, 0.8]}, ["a", "b"]))
    explanation = mcdm_bc.explain(rank_matrix(matrix, load_criteria("equal")))
    assert (explanation.winner, explanation.run) == ("a", None)
