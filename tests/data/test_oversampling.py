import numpy as np
import pandas as pd
import pytest
from imblearn.combine import SMOTEENN
from imblearn.over_sampling import ADASYN, SMOTE, BorderlineSMOTE, RandomOverSampler

from mcdm_bc.data import dataset_from_arrays
from mcdm_bc.diagnostics import Option
from tests.assertions import assert_diagnostic, raises_diagnostic

RNG = np.random.default_rng(0)
Y = np.arange(400) < 56
NOISE = RNG.normal(size=(400, 10))


@pytest.mark.parametrize("sampler", [SMOTE, BorderlineSMOTE, ADASYN, SMOTEENN])
@pytest.mark.parametrize("digits", [2, 10])
def test_collinear_rows_block_a_run(sampler, digits):
    X, y = sampler(random_state=0).fit_resample(NOISE, Y)
    with raises_diagnostic("collinear-rows", Option("group", "none")):
        dataset_from_arrays(X.round(digits), y)


def test_group_none_downgrades_oversampling_to_a_warning():
    dataset = dataset_from_arrays(*SMOTE(random_state=0).fit_resample(NOISE, Y), groups="none")
    assert_diagnostic(dataset.notices, "optimistic-scores")


def test_smote_on_binary_features_is_detected():
    X, y = SMOTE(random_state=0).fit_resample((NOISE[:, :6] > 0.3) * 1.0, Y)
    with raises_diagnostic("synthetic-samples"):
        dataset_from_arrays(X, y)


def test_smote_truncated_to_integers_is_detected():
    X, y = SMOTE(random_state=0).fit_resample((NOISE * 3 + 20).astype(int), Y)
    with raises_diagnostic("synthetic-samples"):
        dataset_from_arrays(X, y)


def test_duplicates_with_added_noise_are_detected():
    X, y = RandomOverSampler(shrinkage=0.1, random_state=0).fit_resample(NOISE, Y)
    with raises_diagnostic("near-duplicate-rows"):
        dataset_from_arrays(X, y)


@pytest.mark.parametrize("seed", range(4))
def test_duplicates_in_discrete_data_share_a_group(seed):
    X = np.random.default_rng(seed).integers(0, 3, (400, 5))
    X, y = RandomOverSampler(random_state=0).fit_resample(X, Y)
    groups = pd.Series(dataset_from_arrays(X, y).groups)
    assert groups[y].groupby(list(X[y].T)).nunique().max() == 1


UNRESAMPLED_TABLES = {
    "noise": NOISE,
    "integers": (NOISE * 3).round(),
    "discrete": (NOISE[:, :5] > 0) * 1 + (NOISE[:, 5:] > 0),
    "powers": np.column_stack([NOISE[:, 0] + 5, (NOISE[:, 0] + 5) ** 2, NOISE[:, 1].round()]),
    "sums": np.column_stack([NOISE[:, :2], NOISE[:, :2].sum(axis=1), NOISE[:, 0] - NOISE[:, 1]]),
    "one low-variance class": NOISE * np.where(np.arange(400) % 2, 1, 0.1)[:, np.newaxis],
}


@pytest.mark.parametrize("name", UNRESAMPLED_TABLES)
def test_balanced_unresampled_tables_are_not_flagged(name):
    assert dataset_from_arrays(UNRESAMPLED_TABLES[name], np.arange(400) % 2 == 0).groups is None
