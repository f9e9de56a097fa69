"""The scikit-learn baseline: python -m benchmarks.sklearn_baseline STUDY DATA OUT.npz

A pipeline in a grid search, then calibrated, for every outer fold in parallel on all cores. It
reads the grids from the same study file, and has the same splits, seeds and iteration limits.
"""

import sys
import tomllib
import warnings
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from imblearn.combine import SMOTEENN, SMOTETomek
from imblearn.over_sampling import SMOTE, BorderlineSMOTE, RandomOverSampler
from imblearn.pipeline import Pipeline
from imblearn.under_sampling import EditedNearestNeighbours, RandomUnderSampler, TomekLinks
from joblib import Parallel, delayed
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from xgboost import XGBClassifier

SEED = 0


class PassthroughClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose decision function is its input, so that calibration sees log-odds."""

    def fit(self, X: Any, y: Any) -> Self:
        self.classes_ = np.unique(y)
        return self

    def predict(self, X: Any) -> Any:
        return (X[:, 0] > 0).astype(int)

    def decision_function(self, X: Any) -> Any:
        return X[:, 0]


def calibrate_scores(out_of_fold: Any, y: Any, scores: Any, model: str) -> Any:
    """Return the probabilities for `scores`, by Platt scaling on the `out_of_fold` scores."""
    if out_of_fold.ndim == 2:
        clip = {"knn": 0.02, "rf": 0.005}.get(model, 1e-6)
        out_of_fold, scores = (array[:, 1].astype(float) for array in (out_of_fold, scores))
        if ((distance := np.minimum(out_of_fold, 1 - out_of_fold)) == 0).any():  # a unanimous vote
            clip = np.clip(distance[distance > 0].min(initial=1) / 2, clip, 0.1)
        out_of_fold, scores = (logit(array.clip(clip, 1 - clip)) for array in (out_of_fold, scores))
    if out_of_fold[y == 1].mean() <= out_of_fold[y == 0].mean():  # the slope may not be negative
        out_of_fold, scores = 0 * out_of_fold, 0 * scores
    indices = np.arange(len(y))
    platt = CalibratedClassifierCV(PassthroughClassifier(), cv=[(indices, indices)]).fit(
        out_of_fold[:, None], y
    )
    return platt.predict_proba(scores[:, None])[:, 1]


def make_sampler(name: str) -> Any:
    if name == "spider":  # imbalanced-learn has none
        from mcdm_bc.resampling import SPIDER

        return SPIDER()
    return {
        "none": "passthrough",
        "rus": RandomUnderSampler(random_state=SEED),
        "enn": EditedNearestNeighbours(),
        "tl": TomekLinks(),
        "ros": RandomOverSampler(random_state=SEED),
        "smote": SMOTE(random_state=SEED),
        "blsmote": BorderlineSMOTE(random_state=SEED),
        "smote-enn": SMOTEENN(random_state=SEED),
        "smote-tl": SMOTETomek(random_state=SEED),
    }[name]


def make_model_steps(name: str, params: dict[str, Any], is_large: bool) -> list[tuple[str, Any]]:
    if name == "svm" and is_large:
        # At LinearSVC's default tolerance, its own probabilities are not settled to 1e-4.
        kernel = Nystroem(n_components=300, random_state=SEED, **params)
        return [("kernel", kernel), ("model", LinearSVC(dual=False, tol=1e-6))]
    model = {
        "svm": SVC(max_iter=300_000),
        "knn": KNeighborsClassifier(),
        "lr": LogisticRegression(max_iter=1_000),
        "nb": GaussianNB(),
        "rf": RandomForestClassifier(random_state=SEED),
        "xgb": XGBClassifier(n_estimators=100, n_jobs=1, random_state=SEED),
        "mlp": MLPClassifier((32,), learning_rate_init=0.01, random_state=SEED),
    }[name]
    return [("model", model.set_params(**params))]


def evaluate_fold(
    study: dict[str, Any], model: str, resampler: str, X: Any, y: Any, train: Any, test: Any
) -> tuple[Any, Any]:
    """Return the tuned model's labels and calibrated probabilities for the `test` rows."""
    warnings.simplefilter("ignore")
    settings = study["models"][model]
    steps = make_model_steps(model, settings.get("params", {}), is_large=len(y) > 5_000)
    pipeline = Pipeline([("scale", StandardScaler()), ("sample", make_sampler(resampler)), *steps])
    inner_splitter = StratifiedKFold(3, shuffle=True, random_state=SEED)
    if grid := {f"model__{key}": values for key, values in settings["grid"].items()}:
        # No refit: the winner is fitted on all the rows below.
        search = GridSearchCV(pipeline, grid, scoring="roc_auc", cv=inner_splitter, refit=False)
        results = search.fit(X[train], y[train]).cv_results_
        pipeline.set_params(**results["params"][results["mean_test_score"].round(12).argmax()])
    method = "decision_function" if hasattr(pipeline, "decision_function") else "predict_proba"
    out_of_fold = cross_val_predict(pipeline, X[train], y[train], cv=inner_splitter, method=method)
    scores = getattr(pipeline.fit(X[train], y[train]), method)(X[test])
    return pipeline.predict(X[test]), calibrate_scores(out_of_fold, y[train], scores, model)


def load_data(data: str) -> tuple[Any, Any]:
    if data == "wdbc":
        X, benign = load_breast_cancer(return_X_y=True)
        return np.ascontiguousarray(X), 1 - benign
    if not data.endswith("mammography.csv"):
        table = pd.read_csv(data, float_precision="round_trip")
        y = (table.pop("label") == "yes").to_numpy(int)
        return np.ascontiguousarray(table, dtype=float), y
    table = pd.read_csv(data, header=None, quotechar="'", float_precision="round_trip")
    return np.ascontiguousarray(table.iloc[:, :-1]), (table.iloc[:, -1] == 1).to_numpy(int)


def make_outer_folds(study: dict[str, Any], y: Any) -> list[tuple[Any, Any]]:
    outer = StratifiedKFold(study["validation"]["folds"], shuffle=True, random_state=SEED)
    return list(outer.split(y, y))


def main(study_file: str, data: str, output_file: str) -> None:
    study = tomllib.loads(Path(study_file).read_text())
    X, y = load_data(data)
    folds = make_outer_folds(study, y)
    candidates = [(model, sampler) for model in study["models"] for sampler in study["resamplers"]]
    results = Parallel(n_jobs=-1)(
        delayed(evaluate_fold)(study, *candidate, X, y, *fold)
        for candidate in candidates
        for fold in folds
    )
    arrays = {}
    for index, (model, resampler) in enumerate(candidates):
        fold_results = results[index * len(folds) : (index + 1) * len(folds)]
        arrays[f"{model}+{resampler}".removesuffix("+none")] = np.hstack(fold_results)
    np.savez(output_file, **arrays)


if __name__ == "__main__":
    from benchmarks import sklearn_baseline  # so that the workers can import its class by name

    sklearn_baseline.main(*sys.argv[1:])
