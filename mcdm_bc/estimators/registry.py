"""The registry of built-in models. Each model is an entry of `MODELS`."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, VotingClassifier
from sklearn.feature_selection import RFE
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

from mcdm_bc.estimators.aggregation import clip_tails
from mcdm_bc.estimators.base import Estimator, Model
from mcdm_bc.estimators.blend import BLEND_MODEL
from mcdm_bc.estimators.boosting import CATBOOST_MODEL, LIGHTGBM_MODEL, XGBOOST_MODEL
from mcdm_bc.estimators.forest import EXTRA_TREES, RANDOM_FOREST
from mcdm_bc.estimators.gaussian_process import GAUSSIAN_PROCESS
from mcdm_bc.estimators.linear import (
    GAM_MODEL,
    LASSO_MODEL,
    LOGISTIC_MODEL,
    build_logistic_regression,
)
from mcdm_bc.estimators.neighbors import NEAREST_NEIGHBORS
from mcdm_bc.estimators.networks import MLP_ENSEMBLE
from mcdm_bc.estimators.svm import ApproximateSVC, make_svm_model

LARGE_DATA_THRESHOLD = 5_000  # above this sample count, `Model.large_data_variant` is used

_RBF_SVM = make_svm_model(
    "SVM, RBF kernel",
    {"C": [1, 0.3, 3, 10], "gamma": ["scale", 0.01]},
    large_sample_grid={"C": [1, 0.3, 10]},
    kernel="rbf",
    complexity=120,
)
_APPROXIMATE_RBF_SVM = _RBF_SVM.large_data_variant or _RBF_SVM


def _make_voting_model(svm: Model) -> Model:
    def build_estimator() -> Estimator:
        members = {
            "svm": CalibratedClassifierCV(svm.build(), cv=2, ensemble=False),
            "lr": build_logistic_regression(),
            "knn": KNeighborsClassifier(),
        }
        return VotingClassifier(list(members.items()), voting="soft")

    return Model(
        "Mean probability of an SVM, logistic regression and kNN",
        build_estimator,
        {"svm__estimator__C": [1, 10]},
        neighbors_parameter="knn__n_neighbors",
        supports_sample_weight=False,
        supports_onnx=False,
        contains_training_rows=True,
        uses_centers=svm.uses_centers,
        complexity=210,
    )


# Ties in tuning go to a grid's first point. Very small values of C are omitted: they can win by a
# negligible margin while the default decision rule predicts only the majority class.
MODELS: dict[str, Model] = {
    "svm": _RBF_SVM,
    "rbf": replace(
        _APPROXIMATE_RBF_SVM,
        description="SVM with an RBF kernel on means of five rows",
        build=partial(ApproximateSVC, multi_class="ovo"),
        complexity=125,
    ),
    "svm-linear": make_svm_model(
        "SVM, linear kernel", {"C": [1, 0.1]}, kernel="linear", complexity=50
    ),
    "svm-poly": make_svm_model(
        "SVM, polynomial kernel of degree 2",
        {"C": [1, 0.3, 5]},
        kernel="poly",
        degree=2,
        coef0=1,
        complexity=110,
    ),
    "knn": NEAREST_NEIGHBORS,
    "lr": LOGISTIC_MODEL,
    "lr-rfe": Model(
        "Logistic regression on the half of the features that recursive elimination keeps",
        lambda: RFE(build_logistic_regression(), n_features_to_select=0.5, step=0.05),
        {"estimator__C": [1, 0.1]},
        complexity=10,
    ),
    "lasso": LASSO_MODEL,
    "gam": GAM_MODEL,
    "gp": GAUSSIAN_PROCESS,
    "nb": Model(
        "Gaussian naive Bayes",
        GaussianNB,
        {"var_smoothing": [1e-9, 1e-3, 1e-1]},
        uses_feature_selection=True,
        complexity=70,
    ),
    "dt": Model(
        "Decision tree",
        DecisionTreeClassifier,
        {"max_depth": [3, 5, 8], "min_samples_leaf": [1, 10]},
        probability_resolution=0.005,
        coarsen_input=clip_tails,
        complexity=60,
    ),
    "rf": RANDOM_FOREST,
    "et": EXTRA_TREES,
    "xgb": XGBOOST_MODEL,
    "lightgbm": LIGHTGBM_MODEL,
    "catboost": CATBOOST_MODEL,
    "nnet": Model(
        "Neural network with no hidden layer",
        partial(MLPClassifier, hidden_layer_sizes=(), solver="lbfgs", max_iter=500),
        {"alpha": [1e-4, 0.1, 1]},
        complexity=40,
    ),
    "mlp": Model(
        "Neural network with one hidden layer of 32 units",
        partial(MLPClassifier, hidden_layer_sizes=(32,), learning_rate_init=0.01),
        {"alpha": [1e-3, 0.1]},
        complexity=140,
    ),
    "nets": MLP_ENSEMBLE,
    "bagged-lr": Model(
        "Ten logistic regressions, each on a bootstrap of the rows",
        lambda: BaggingClassifier(build_logistic_regression()),
        {"estimator__C": [1, 0.1]},
        complexity=90,
    ),
    "voting": replace(
        _make_voting_model(_RBF_SVM),
        large_data_variant=_make_voting_model(_APPROXIMATE_RBF_SVM),
    ),
    "blend": BLEND_MODEL,
}


def filter_available_models(model_names: Iterable[str]) -> list[str]:
    """Return the `model_names` whose library is installed and can be imported."""
    return [
        model_name
        for model_name in model_names
        if MODELS[model_name].is_installed and not MODELS[model_name].get_import_error()
    ]
