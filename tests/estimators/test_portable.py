"""The plain-array form of an estimator predicts as scikit-learn's does."""

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.feature_selection import RFE
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from mcdm_bc.estimators.base import predict_scores
from mcdm_bc.estimators.portable import TREE_TYPES, convert_to_portable
from mcdm_bc.estimators.svm import ApproximateSVC


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        RFE(LogisticRegression(), n_features_to_select=2),
        DecisionTreeClassifier(random_state=0),
        DecisionTreeClassifier(min_samples_split=1_000),
        RandomForestClassifier(5, random_state=0),
        ExtraTreesClassifier(5, random_state=0),
        *(SVC(kernel=kernel, break_ties=True) for kernel in ("rbf", "poly", "linear")),
        ApproximateSVC(kernel="linear"),
        ApproximateSVC(multi_class="ovo", n_components=20, random_state=0),
    ],
    ids=repr,
)
def test_scores_and_classes_equal_the_original(estimator, class_count):
    rng = np.random.default_rng(0)
    y = rng.integers(class_count, size=1_300)
    X = (rng.normal(size=(1_300, 4)) + np.eye(4)[y]).round(1)
    if isinstance(estimator, TREE_TYPES):
        X[rng.random(X.shape) < 0.1] = np.nan
    portable = convert_to_portable(estimator.fit(X[:100], y[:100] + 3))
    assert type(portable) is not type(estimator)
    np.testing.assert_allclose(predict_scores(portable, X), predict_scores(estimator, X), atol=1e-8)
    np.testing.assert_array_equal(portable.predict(X), estimator.predict(X))
