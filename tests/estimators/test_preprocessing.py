import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.feature_selection import RFE
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler, StandardScaler

from mcdm_bc.data import MAX_LEVELS
from mcdm_bc.estimators.dataset import FeatureLayout, NumericDataset
from mcdm_bc.estimators.preprocessing import Preprocessing
from mcdm_bc.evaluation.fold import Fold
from mcdm_bc.evaluation.training import train_candidate
from tests import datasets


def make_dataset(X, levels=None):
    X = np.array(X, dtype=float).reshape(len(X), -1)
    layout = FeatureLayout(tuple("abcdef"[: X.shape[1]]), levels or (None,) * X.shape[1])
    return NumericDataset(
        X,
        np.arange(len(X)) % 2,
        None,
        layout,
        ("0", "1"),
        np.arange(2),
        np.zeros(len(X), bool),
        np.zeros(len(X)),
    )


@pytest.mark.parametrize(
    ("steps", "reference_steps"),
    [
        ({}, [SimpleImputer(strategy="median"), StandardScaler()]),
        ({"impute": "mean"}, [SimpleImputer(), StandardScaler()]),
        ({"scale": "robust"}, [SimpleImputer(strategy="median"), RobustScaler()]),
        ({"pca": 2}, [SimpleImputer(strategy="median"), StandardScaler(), PCA(2)]),
        ({"pca": 0.6}, [SimpleImputer(strategy="median"), StandardScaler(), PCA(0.6)]),
        (
            {"rfe": 2},
            [
                SimpleImputer(strategy="median"),
                StandardScaler(),
                RFE(LogisticRegression(), n_features_to_select=2),
            ],
        ),
    ],
)
def test_steps_match_scikit_learn(steps, reference_steps):
    rng = np.random.default_rng(0)
    X = np.where(rng.random((80, 5)) < 0.1, np.nan, rng.lognormal(size=(80, 5)))
    training_data = make_dataset(X[:60])
    transformer, model_input = Preprocessing(**steps).fit(training_data, seed=0)
    reference = make_pipeline(*reference_steps).fit(training_data.X, training_data.y)
    np.testing.assert_allclose(model_input.X, reference.transform(X[:60]), atol=1e-9)
    np.testing.assert_allclose(
        transformer.transform(X[60:]), reference.transform(X[60:]), atol=1e-9
    )


def test_minmax_maps_the_means_of_the_five_lowest_and_highest_values_to_0_and_1():
    transformer, _ = Preprocessing(scale="minmax").fit(make_dataset([*range(19), 39]), 0)
    np.testing.assert_allclose(transformer.transform(np.array([[2.0], [21]])), [[0], [1]])


def test_outliers_are_replaced_by_quartiles_except_in_sparse_columns():
    X = np.column_stack([[1, 2, 3, 4, 5, 6, 7, 8, 100], [0] * 8 + [1], [0] * 7 + [3, 9]])
    transformer, model_input = Preprocessing(outliers="quartiles", scale="none").fit(
        make_dataset(np.tile(X, (5, 1))), 0
    )
    assert model_input.X[-1].tolist() == [7, 1, 9]
    assert transformer.transform(np.array([[-50.0, 0, 0], [12, 0, 0]]))[:, 0].tolist() == [3, 12]


def test_later_of_two_correlated_columns_is_dropped():
    a, b = np.random.default_rng(0).normal(size=(2, 50))
    steps = Preprocessing(max_correlation=0.9, scale="none")
    _, model_input = steps.fit(make_dataset(np.column_stack([a, -2 * a + b / 10, b])), 0)
    np.testing.assert_array_equal(model_input.X, np.column_stack([a, b]))


def test_incomplete_rows_are_dropped_from_training_and_imputed_in_testing():
    steps = Preprocessing(impute="drop", scale="none")
    transformer, model_input = steps.fit(make_dataset([1, 2, np.nan, 9] * 3), 0)
    assert model_input.X.ravel().tolist() == [1, 2, 9] * 3
    assert transformer.transform(np.array([[np.nan]])).item() == 2


def test_infrequent_and_unseen_levels_share_a_column():
    codes = np.repeat(np.arange(100), [5] * MAX_LEVELS + [1] * (100 - MAX_LEVELS))
    steps = Preprocessing(target_encode=False)
    transformer, model_input = steps.fit(make_dataset(codes, (tuple(map(str, range(100))),)), 0)
    assert model_input.categorical_blocks == (tuple(range(MAX_LEVELS + 1)),)
    assert (model_input.X.sum(axis=1) == 1).all()
    assert transformer.transform(np.array([[99.0], [-1.0]]))[:, -1].tolist() == [1, 1]


@pytest.mark.parametrize("steps", [{}, {"pca": 2}, {"rfe": 6}])
@pytest.mark.parametrize("resampler", ["smote", "enus"])
def test_synthetic_rows_have_valid_one_hot_blocks(resampler, steps):
    plan = datasets.make_plan(*datasets.make_mixed(), resamplers=[resampler], preprocessing=steps)
    (candidate,) = plan.candidates
    preprocessed_data = Fold(
        plan.dataset, candidate.preprocessor, plan.study.training_config
    ).full_train
    resampled_input = preprocessed_data.get_model_input(candidate, {})
    assert len(resampled_input.y) > len(preprocessed_data.unresampled.y)
    assert preprocessed_data.unresampled.categorical_blocks
    for block in preprocessed_data.unresampled.categorical_blocks:
        assert set(map(tuple, resampled_input.X[:, block])) == set(
            map(tuple, preprocessed_data.unresampled.X[:, block])
        )


def test_preprocessing_is_fitted_on_training_rows_only():
    X, y = datasets.make_mixed()
    steps = {"outliers": "quartiles", "pca": 2, "rfe": 4, "max_correlation": 0.9}
    options = {"preprocessing": steps, "resamplers": ["smote"], "recall": 0.9}
    run = datasets.evaluate(X, y, **options)
    plan = datasets.make_plan(X, y, **options)
    (candidate,), split = plan.candidates, plan.splits[0]
    fit_result = train_candidate(
        candidate,
        Fold(plan.dataset.take(split.train), candidate.preprocessor, plan.study.training_config),
    )
    row_probabilities = [
        fit_result.predictor.predict(plan.dataset.X[[row]]).probability for row in split.test
    ]
    stored_probabilities = run.candidates[0].predictions.probability[run.cases.split_index == 0]
    np.testing.assert_allclose(np.concatenate(row_probabilities), stored_probabilities, atol=1e-12)


def test_variants_are_crossed_with_models_and_resamplers():
    variants = {"all": {}, "noise-only": {"drop": ["x0", "X1", "x2"]}}
    run = datasets.evaluate(*datasets.make_numeric(), resamplers=["none", "ros"], variants=variants)
    auc = run.matrix["roc_auc"]
    assert list(auc.index) == ["lr@all", "lr+ros@all", "lr@noise-only", "lr+ros@noise-only"]
    assert auc["lr@all"] > 0.85 > 0.65 > auc["lr@noise-only"]
