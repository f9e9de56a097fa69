"""The usability criteria of a search object, whose inner estimator the probes cannot modify."""

import pytest
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB

import mcdm_bc
from tests.assertions import assert_diagnostic


@pytest.mark.filterwarnings("ignore::mcdm_bc.NoticeWarning")
def test_unmeasurable_criterion_is_omitted_from_the_ranking(tmp_path):
    X, y = make_classification(80, 4, random_state=0)
    models = {"search": GridSearchCV(GaussianNB(), {"var_smoothing": [1e-9]}, cv=2), "nb": "nb"}
    options = {"resamplers": ["none"], "folds": 2, "repeats": 1, "jobs": 1, "out": tmp_path}
    mcdm_bc.evaluate(X, y, positive=1, models=models, **options)
    ranking = mcdm_bc.rank(tmp_path)
    assert "tuning_impact" not in ranking.values
    assert "noise_tolerance" in ranking.values
    assert_diagnostic(ranking.notices, "incomplete-criteria", "tuning_impact", "search")
