import pickle

import numpy as np
import pandas as pd
import pytest
from imblearn import under_sampling
from imblearn.pipeline import make_pipeline
from imblearn.utils import estimator_checks
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler, scale

from mcdm_bc import resampling
from mcdm_bc.resampling import ENUS, SBC, SPIDER, EditedNearestNeighbours, resample, samplers
from tests.assertions import assert_diagnostic, raises_diagnostic

RESAMPLER_NAMES = {
    "ADOMS": "adoms",
    "AHC": "ahc",
    "CNNTomek": "cnn-tl",
    "CondensedNearestNeighbour": "cnn",
    "ENUS": "enus",
    "EditedNearestNeighbours": "enn",
    "SBC": "sbc",
    "SMOTEENN": "smote-enn",
    "SMOTETomek": "smote-tl",
    "SPIDER": "spider",
    "SPIDER2": "spider2",
    "SafeLevelSMOTE": "sl-smote",
    "TomekLinks": "tl",
}


def make_seeded_sampler(name):
    sampler = getattr(resampling, name)()
    return sampler.set_params(random_state=0) if "random_state" in sampler.get_params() else sampler


parametrize_samplers = pytest.mark.parametrize("name", samplers.__all__)


@parametrize_samplers
def test_sampler_passes_imblearn_estimator_checks(name):
    checks = list(estimator_checks.estimator_checks_generator(make_seeded_sampler(name)))
    assert len(checks) >= 15
    for sampler, check in checks:
        check(sampler)


@parametrize_samplers
def test_parameters_and_column_names_are_validated(name):
    estimator_checks.check_param_validation(name, make_seeded_sampler(name))
    estimator_checks.check_dataframe_column_names_consistency(name, make_seeded_sampler(name))


@parametrize_samplers
def test_sampler_class_matches_resampling_by_name(name, blobs):
    X, y = blobs(150, 40)
    labels = np.array(["benign", "malignant"])
    X_resampled, y_resampled = pickle.loads(pickle.dumps(make_seeded_sampler(name))).fit_resample(
        X, labels[y]
    )
    expected = resample(RESAMPLER_NAMES[name], X, y, seed=0)
    assert_array_equal(X_resampled, expected.X)
    assert_array_equal(y_resampled, labels[expected.y])


@parametrize_samplers
def test_sampler_works_in_a_pipeline(name, blobs):
    pipeline = make_pipeline(StandardScaler(), make_seeded_sampler(name), LogisticRegression())
    assert pipeline.fit(*blobs(150, 40)).score(*blobs(100, 100, seed=1)) > 0.65


def test_ratio_and_k_can_be_tuned(blobs):
    grid = {"enus__sampling_strategy": [0.1, 1.0], "enus__k_neighbors": [3, 5]}
    pipeline = make_pipeline(ENUS(random_state=0), LogisticRegression())
    search = GridSearchCV(pipeline, grid, scoring="recall", cv=3, error_score="raise")
    assert search.fit(*blobs(200, 30)).best_params_["enus__sampling_strategy"] == 1.0


@parametrize_samplers
def test_binary_and_one_hot_columns_are_detected_after_scaling(name, mixed_data):
    X, y, blocks = mixed_data
    X = scale(X)
    X_resampled, _ = make_seeded_sampler(name).fit_resample(X, y)
    for block in blocks:
        assert set(map(tuple, X_resampled[:, block])) <= set(map(tuple, X[:, block]))


def test_a_data_frame_keeps_its_levels_and_is_not_truncated(blobs):
    X, y = blobs(100, 20)
    indices = np.arange(120)
    frame = pd.DataFrame(
        {
            "age": (10 * X[:, 0]).astype(int),
            "smoker": X[:, 1] > 0,
            "stage": pd.Categorical(indices % 4),
            "site": indices % 3 * 10,
        }
    )
    X_resampled, _ = ENUS(categorical_features=["smoker", "site"], random_state=0).fit_resample(
        frame, y
    )
    assert (X_resampled["age"] % 1 != 0).any()
    for column in ["smoker", "stage", "site"]:
        assert set(X_resampled[column]) == set(frame[column])


def test_integer_columns_are_interpolated_without_categorical_features(mixed_data):
    X, y, _ = mixed_data
    X_resampled, _ = ENUS(categorical_features=None, random_state=0).fit_resample(X.astype(int), y)
    assert ((X_resampled[:, 2:] > 0) & (X_resampled[:, 2:] < 1)).any()


def test_sampling_strategies(blobs):
    X, y = blobs(100, 40, 20)

    def count_resampled_classes(sampler):
        return np.bincount(sampler.fit_resample(X, y)[1]).tolist()

    assert count_resampled_classes(ENUS(sampling_strategy="minority")) == [100, 40, 100]
    assert count_resampled_classes(ENUS(sampling_strategy={1: 55})) == [100, 55, 20]
    assert count_resampled_classes(ENUS(sampling_strategy=0.3)) == [100, 40, 30]
    assert count_resampled_classes(SBC(sampling_strategy={0: 50}, n_clusters=1)) == [50, 40, 20]
    sampler = EditedNearestNeighbours(sampling_strategy="all")
    reference = under_sampling.EditedNearestNeighbours(sampling_strategy="all")
    assert count_resampled_classes(sampler) == count_resampled_classes(reference)
    assert_array_equal(sampler.sample_indices_, reference.sample_indices_)


def test_ratio_already_met_sets_a_note(blobs):
    X, y = blobs(50, 40)
    sampler = ENUS(sampling_strategy=0.5)
    X_resampled, _ = sampler.fit_resample(X, y)
    assert_array_equal(X_resampled, X)
    assert not np.shares_memory(X_resampled, X)
    assert_diagnostic(sampler.note_, "ratio-already-met", "0.5")


@pytest.mark.parametrize(
    ("sampler", "code", "value"),
    [
        (ENUS(k_neighbors=0), "invalid-resampler-setting", "k must be"),
        (ENUS(sampling_strategy=2), "invalid-resampler-setting", "ratio must be"),
        (ENUS(categorical_features=[9]), "column-out-of-range", "from 0 to 3"),
        (ENUS(categorical_features=[True, False]), "column-out-of-range", "True"),
        (ENUS(categorical_features="all"), "unknown-name", "auto"),
        (SPIDER(mode="relable"), "unknown-name", "Did you mean 'relabel'"),
    ],
)
def test_invalid_parameters_are_rejected(sampler, code, value, blobs):
    with raises_diagnostic(code, value):
        sampler.fit_resample(*blobs(30, 10))


@pytest.mark.parametrize("sampler", [ENUS(random_state=0), SPIDER()], ids=repr)
def test_boolean_category_keeps_its_values(sampler):
    rng, y = np.random.default_rng(0), np.arange(40) < 10
    X = pd.DataFrame({"size": rng.normal(size=40), "smokes": rng.random(40) < 0.5})
    expected = sampler.fit_resample(X, y)[0].astype({"smokes": "category"})
    actual = sampler.fit_resample(X.astype({"smokes": "category"}), y)[0]
    pd.testing.assert_frame_equal(actual, expected)
