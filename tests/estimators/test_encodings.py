"""Target encoding of high-cardinality features, and missing-value indicators."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import TargetEncoder

from mcdm_bc.data import dataset_from_arrays
from mcdm_bc.estimators.dataset import FeatureLayout, NumericDataset
from mcdm_bc.estimators.preprocessing import Preprocessing, TargetEncoderBlock
from tests import datasets


def make_dataset(codes, y, groups=None):
    layout = FeatureLayout(("code",), (tuple(map(str, range(codes.max() + 1))),))
    template = NumericDataset.from_dataset(dataset_from_arrays(*datasets.make_numeric(len(y))))
    X, classes = codes[:, None].astype(float), tuple("abc"[: y.max() + 1])
    return replace(template, X=X, y=y, groups=groups, layout=layout, classes=classes)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_target_encoding_matches_scikit_learn_up_to_scale(n_classes):
    rng = np.random.default_rng(0)
    codes, y = rng.integers(50, size=400), rng.integers(n_classes, size=400)
    X_new = np.append(np.arange(50.0), [-1, 77])[:, None]  # the last two are unseen levels
    reference = TargetEncoder(smooth=10).fit(codes[:, None].astype(float), y)
    priors = reference.target_mean_
    expected = 5 * (reference.transform(X_new) - priors) / np.sqrt(priors * (1 - priors))
    expected[np.flatnonzero(np.bincount(codes) < 5)] = 0
    np.testing.assert_allclose(
        TargetEncoderBlock(make_dataset(codes, y), 0).transform(X_new), expected, atol=1e-9
    )


@pytest.mark.parametrize("has_groups", [False, True])
def test_target_encoding_leaks_no_row_or_group_target(has_groups):
    rng = np.random.default_rng(0)
    groups = np.arange(1_200) // (3 if has_groups else 1)
    codes, y = rng.integers(200, size=1_200)[groups], rng.integers(2, size=1_200)[groups]
    train = make_dataset(codes, y, groups if has_groups else None)
    encoder, model_input = Preprocessing().fit(train, seed=0)
    is_encoded = np.bincount(codes)[codes] >= 5
    assert roc_auc_score(y[is_encoded], encoder.transform(train.X)[is_encoded, -1]) > 0.7
    assert roc_auc_score(y, model_input.X[:, -1]) == pytest.approx(0.5, abs=0.07)
    assert model_input.categorical_blocks == (tuple(range(31)),)


def test_target_encoding_of_infrequent_levels_improves_auc():
    rng = np.random.default_rng(0)
    codes = rng.integers(150, size=1_500)
    y = rng.random(1_500) < expit(rng.normal(0, 2, 150)[codes])
    X = pd.DataFrame({"diagnosis": [f"d{code}" for code in codes], "age": rng.random(1_500)})
    variants = {"on": {}, "off": {"target_encode": False}}
    run = datasets.evaluate(X, y * 1, positive=1, categorical=["diagnosis"], variants=variants)
    assert run.matrix.loc["lr@on", "roc_auc"] > run.matrix.loc["lr@off", "roc_auc"] + 0.15


def test_indicator_of_informative_missingness_improves_auc():
    X, y = datasets.make_numeric(400, separation=0)
    X["x0"] = X["x0"].mask(np.random.default_rng(1).random(400) < 0.15 + 0.45 * y)
    run = datasets.evaluate(X, y, variants={"on": {}, "off": {"mark_gaps": False}})
    assert run.matrix.loc["lr@on", "roc_auc"] > run.matrix.loc["lr@off", "roc_auc"] + 0.1
