"""The package's own classifiers, compared with scikit-learn or their mathematical definitions."""

import numpy as np
import pytest
from scipy.interpolate import BSpline
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from scipy.special import expit, log_softmax
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import ConstantKernel, Matern
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

from mcdm_bc.estimators import gaussian_process, networks
from mcdm_bc.estimators.base import MAX_FEATURES
from mcdm_bc.estimators.gaussian_process import LaplaceKernelClassifier
from mcdm_bc.estimators.linear import L1LogisticClassifier, SplineLogisticClassifier
from mcdm_bc.estimators.networks import MLPEnsembleClassifier
from mcdm_bc.estimators.rank_gauss import RankGaussTransformer

SMOOTH_MODELS = [
    SplineLogisticClassifier(),
    LaplaceKernelClassifier(random_state=0),
    MLPEnsembleClassifier(random_state=0),
]


def make_samples(log_odds, n=500, columns=4, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, columns))
    return X, (rng.random(n) < expit(log_odds(X))).astype(int)


def compute_quadratic_log_odds(X):
    return 2 * X[:, 0] ** 2 - 2 + X[:, 1]


def compute_interaction_log_odds(X):
    return 4 * X[:, 0] * X[:, 1]


@pytest.mark.parametrize(
    ("model", "log_odds"),
    [
        (SMOOTH_MODELS[0], compute_quadratic_log_odds),
        *(
            (model, log_odds)
            for model in SMOOTH_MODELS[1:]
            for log_odds in (compute_quadratic_log_odds, compute_interaction_log_odds)
        ),
    ],
)
def test_smooth_models_approach_the_bayes_loss_on_nonlinear_data(model, log_odds):
    (X, y), (X_test, y_test) = make_samples(log_odds), make_samples(log_odds, 3_000, seed=1)
    bayes_loss = log_loss(y_test, expit(log_odds(X_test)))
    linear_loss = log_loss(y_test, LogisticRegression().fit(X, y).predict_proba(X_test))
    assert log_loss(y_test, model.fit(X, y).predict_proba(X_test)) < bayes_loss + 0.3 * (
        linear_loss - bayes_loss
    )


@pytest.mark.parametrize("model", SMOOTH_MODELS)
def test_predictions_are_scale_invariant_and_constant_beyond_the_training_range(model):
    X, y = make_samples(compute_quadratic_log_odds, 150)
    expected = model.fit(X, y).predict_proba(X)
    scales = np.array([1e-4, 1, 1e6, 3])
    np.testing.assert_allclose(
        model.fit(X * scales, y).predict_proba(X * scales), expected, atol=0.01
    )
    outlier_proba, maximum_proba = model.predict_proba(
        [[1e12, 0, 0, 0], [X[:, 0].max() * 2e-4, 0, 0, 0]]
    )
    np.testing.assert_allclose(outlier_proba, maximum_proba, atol=1e-6)


@pytest.mark.parametrize("model", [*SMOOTH_MODELS, L1LogisticClassifier(random_state=0)])
def test_constant_columns_give_the_prevalence(model):
    y_proba = model.fit(np.ones((200, 2)), np.arange(200) % 4 == 0).predict_proba(np.ones((1, 2)))
    assert y_proba[0, 1] == pytest.approx(0.25, abs=0.03)


def test_rank_gauss_selects_informative_columns_of_wide_data():
    X, y = make_samples(lambda X: 3 * X[:, 700], 100, columns=900)
    columns = RankGaussTransformer(X, y).columns
    assert len(columns) == MAX_FEATURES
    assert 700 in columns


def test_the_splines_are_integrals_of_linear_b_splines():
    X, y = make_samples(compute_quadratic_log_odds, columns=2)
    X_new = np.vstack([X[:, :1], [[-100], [100]]])  # includes both ends of the map
    X_transformed, splines = np.hsplit(
        RankGaussTransformer(X[:, :1], y).transform_with_splines(X_new, 4, scale=1), [1]
    )
    knots = np.linspace(X_transformed.min(), X_transformed.max(), 6)
    for index, spline in enumerate(splines.T):
        antiderivative = BSpline.basis_element(knots[index : index + 3]).antiderivative()
        clipped_values = X_transformed[:, 0].clip(knots[index], knots[index + 2])
        np.testing.assert_allclose(
            (spline + 1) / 2, antiderivative(clipped_values) / np.diff(knots)[0], atol=1e-9
        )


def test_the_lasso_equals_saga():
    X, y = make_samples(lambda X: X[:, 0] - X[:, 1] - 1, columns=12)
    model = L1LogisticClassifier(C=0.05, random_state=0).fit(X, y)
    reference = LogisticRegression(C=0.05, l1_ratio=1, solver="saga", tol=1e-8, random_state=0).fit(
        X, y
    )
    np.testing.assert_array_equal(model.coef_ == 0, reference.coef_ == 0)
    np.testing.assert_allclose(model.predict_proba(X), reference.predict_proba(X), atol=0.01)


@pytest.mark.parametrize(("has_rows_as_centers", "tolerance"), [(True, 0.02), (False, 0.1)])
def test_gaussian_process_matches_the_posterior_mode_of_scikit_learn(
    has_rows_as_centers, tolerance, monkeypatch
):
    if has_rows_as_centers:  # the Nyström approximation is then exact
        monkeypatch.setattr(gaussian_process, "compute_centers", lambda train, *_: train.X)
    (X, y) = make_samples(compute_interaction_log_odds, 300)
    (X_test, _) = make_samples(compute_interaction_log_odds, seed=1)
    model = LaplaceKernelClassifier(C=5, random_state=0).fit(X, y)
    X_scaled, X_test_scaled = (
        model.rank_gauss_.transform(array) * model.scales_ for array in (X, X_test)
    )
    free_intercept = ConstantKernel(1e3)
    reference = GaussianProcessClassifier(5 * Matern(nu=0.5) + free_intercept, optimizer=None)
    mode, _ = reference.fit(X_scaled, y).latent_mean_and_variance(X_test_scaled)
    assert np.abs(model.decision_function(X_test) - mode).mean() < tolerance


def test_evidence_gradient_matches_finite_differences():
    X, y = make_samples(compute_interaction_log_odds, 60)
    targets = np.eye(2)[y] - np.eye(2)[y].mean(axis=0)

    def compute_evidence(log_scales):
        matrix = np.exp(-cdist(X * np.exp(log_scales), X * np.exp(log_scales))) + 0.3 * np.eye(60)
        data_fit = np.trace(targets.T @ np.linalg.solve(matrix, targets))
        return -60 * np.log(data_fit) - np.linalg.slogdet(matrix)[1]

    gradient = gaussian_process.compute_evidence_gradient(X.astype(np.float32), targets)
    np.testing.assert_allclose(
        2 * gradient, approx_fprime(np.zeros(4), compute_evidence), atol=0.02
    )


def test_gaussian_process_learns_feature_relevance():
    (X, y) = make_samples(compute_interaction_log_odds, columns=10)
    (X_test, y_test) = make_samples(compute_interaction_log_odds, 2_000, 10, seed=1)
    relevance_model, isotropic_model = (
        LaplaceKernelClassifier(relevance_steps=n, random_state=0).fit(X, y) for n in (5, 0)
    )
    assert set(relevance_model.scales_.argsort()[-2:]) == {0, 1}
    aucs = [
        roc_auc_score(y_test, model.decision_function(X_test))
        for model in (relevance_model, isotropic_model)
    ]
    assert aucs[0] > aucs[1] + 0.03


@pytest.mark.parametrize("n_outputs", [1, 3])
def test_backward_pass_matches_finite_differences(n_outputs):
    rng = np.random.default_rng(0)
    layers = [
        rng.normal(size=array.shape)
        for array in networks.LayerParameters(2, 3, 4, n_outputs).arrays
    ]
    X, weights = rng.normal(size=(2, 9, 3)), rng.uniform(1, 2, size=(2, 9, 1))
    one_hot = np.eye(max(n_outputs, 2))[rng.integers(max(n_outputs, 2), size=(2, 9))]
    gradient = [np.empty_like(array) for array in layers]
    networks.run_backward_pass(layers, X, one_hot[..., -n_outputs:], weights, gradient)

    def compute_loss(flat_parameters, index):
        perturbed_layers = [
            *layers[:index],
            flat_parameters.reshape(layers[index].shape),
            *layers[index + 1 :],
        ]
        scores = networks.run_forward_pass(perturbed_layers, X)[-1]
        if n_outputs == 1:
            scores = np.concatenate([0 * scores, scores], axis=-1)
        return -(weights * one_hot * log_softmax(scores, axis=-1)).sum()

    for index, array in enumerate(layers):
        numeric_gradient = approx_fprime(array.ravel(), compute_loss, 1e-7, index)
        np.testing.assert_allclose(gradient[index].ravel(), numeric_gradient, atol=1e-3)
