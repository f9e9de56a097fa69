"""Models that take raw categories and missing values, and third-party estimators."""

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import RandomOverSampler
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import recall_score
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mcdm_bc
from mcdm_bc.estimators.registry import MODELS
from mcdm_bc.evaluation.fold import Fold
from mcdm_bc.evaluation.plan import Task
from mcdm_bc.evaluation.tasks import TaskRunner
from mcdm_bc.resampling import RESAMPLERS
from tests import datasets
from tests.assertions import assert_diagnostic, raises_diagnostic

FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)
BOOSTED_TREES = HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=5)
RAW_MODEL_CONFIG = {"estimator": BOOSTED_TREES, "input": "raw"}


def run_first_split(X, y, model, **options):
    plan = datasets.make_plan(X, y, models={"mine": model}, **options)
    return TaskRunner(plan)(Task(0, 0)), plan.splits[0]


@pytest.mark.parametrize("resampler", ["none", "ros"])
def test_raw_model_matches_a_fit_on_the_original_frame(resampler):
    X, y = datasets.make_mixed(200)
    result, split = run_first_split(X, y, RAW_MODEL_CONFIG, calibrate=False, resamplers=[resampler])
    X = X.astype({"site": "category"})
    training_data = X.iloc[split.train], y[split.train]
    if resampler == "ros":
        training_data = RandomOverSampler(random_state=0).fit_resample(*training_data)
    expected = clone(BOOSTED_TREES).fit(*training_data).predict_proba(X.iloc[split.test])[:, 1]
    np.testing.assert_allclose(result.predictions.probability, expected)


@pytest.mark.parametrize(
    "name", [name for name, spec in RESAMPLERS.items() if not spec.creates_synthetic_rows]
)
def test_raw_and_encoded_models_get_the_same_resampled_rows(name):
    plan = datasets.make_plan(
        *datasets.make_mixed(), models={"lr": {}, "mine": RAW_MODEL_CONFIG}, resamplers=[name]
    )
    encoded_input, raw_input = (
        Fold(
            plan.dataset, candidate.preprocessor, plan.study.training_config
        ).full_train.get_model_input(candidate, {})
        for candidate in plan.candidates
    )
    assert (raw_input.y == encoded_input.y).all()
    assert np.corrcoef(raw_input.X["x1"], encoded_input.X[:, 0])[0, 1] == pytest.approx(1)
    assert raw_input.X["size [mm]"].isna().any()
    assert raw_input.X["site"].dtype == "category"


def test_raw_model_supports_ablations_dropped_columns_and_saving(tmp_path):
    X, y = datasets.make_mixed(200)
    options = {"probes": True, "resamplers": ["rus", "smote"], "preprocessing": {"drop": ["x1"]}}
    run = datasets.evaluate(X, y, models={"mine": RAW_MODEL_CONFIG}, **options)
    assert_diagnostic(run.failed["mine+smote"], "resampler-needs-encoded-input", "smote")
    assert run.matrix.notna().all(axis=None)
    assert run.matrix.loc["mine+rus", ["scaling_impact", "n_features"]].tolist() == [0, 5]
    model = mcdm_bc.fit(run, "mine+rus", X, y)
    model.save(tmp_path / "model.skops")
    X_new = X.assign(site="never seen")
    loaded_model = mcdm_bc.load_model(tmp_path / "model.skops", trust=True)
    assert (loaded_model.predict_proba(X_new.assign(x1=0)) == model.predict_proba(X_new)).all()


class DuckTypedClassifier:
    """A classifier with no base class, like CatBoost's."""

    def get_params(self, deep=True):
        return {}

    def set_params(self):
        return self

    def __sklearn_tags__(self):
        return GaussianNB().__sklearn_tags__()

    def fit(self, X, y):
        self.model_ = GaussianNB().fit(X, y)
        self.classes_ = self.model_.classes_
        return self

    def predict(self, X):
        return self.model_.predict(X)

    def predict_proba(self, X):
        return self.model_.predict_proba(X)


def test_duck_typed_estimator_is_accepted():
    X, y = datasets.make_numeric()
    result, split = run_first_split(X, y, DuckTypedClassifier(), calibrate=False)
    expected = cross_val_predict(DuckTypedClassifier(), X, y, cv=FOLDS, method="predict_proba")[
        split.test, 1
    ]
    np.testing.assert_allclose(result.predictions.probability, expected, atol=1e-6)


def test_estimator_without_scores_is_scored_by_its_labels():
    X, y = datasets.make_numeric(200)
    estimator = VotingClassifier([("nb", GaussianNB())], voting="hard")
    run = datasets.evaluate(X, y, models={"vote": estimator}, cutoff="own")
    recall = recall_score(y, cross_val_predict(estimator, X, y, cv=FOLDS))
    assert run.matrix.loc["vote", "recall"] == pytest.approx(recall)
    auc, balanced_accuracy = run.matrix.loc["vote", ["roc_auc", "balanced_accuracy"]]
    assert auc == pytest.approx(balanced_accuracy, abs=0.005)


@pytest.mark.parametrize(
    "estimator",
    [
        LogisticRegression(),
        make_pipeline(StandardScaler(), GaussianNB()),
        GridSearchCV(GaussianNB(), {}, cv=2),
        DuckTypedClassifier(),
    ],
)
def test_fitted_estimator_is_rejected(estimator):
    X, y = datasets.make_numeric()
    with raises_diagnostic("fitted-estimator", "`score`"):
        datasets.make_plan(X, y, models={"mine": clone(estimator).fit(X, y)})


def test_all_expands_to_every_model_and_resampler_and_keeps_overrides():
    models = [{"lr": {"grid": {}}}, "all"]
    study = datasets.make_plan(*datasets.make_numeric(), models=models, resamplers="ALL").study
    assert [spec.name for spec in study.resamplers] == list(RESAMPLERS)
    grids = {spec.name: spec.grid for spec in study.models}
    assert list(grids) == [name for name, model in MODELS.items() if model.is_installed]
    assert not grids["lr"]


def test_missing_optional_dependency_is_reported(monkeypatch):
    monkeypatch.setattr("mcdm_bc.estimators.base.find_spec", lambda name: None)
    with raises_diagnostic("library-unavailable", "pip install catboost"):
        datasets.make_plan(*datasets.make_numeric(), models=["catboost"])


@pytest.mark.slow
@pytest.mark.parametrize("make_dataset", [datasets.make_mixed, datasets.make_multiclass])
@pytest.mark.parametrize("name", ["lightgbm", "catboost"])
def test_optional_booster_writes_no_output_and_loads_without_trust(
    name, make_dataset, tmp_path, monkeypatch, capfd
):
    pytest.importorskip(name)
    monkeypatch.chdir(tmp_path)
    X, y = make_dataset()
    models = {name: {"params": {"n_estimators": 30}}}
    run = datasets.evaluate(X, y, models=models, resamplers=["none", "rus", "enus"], probes=True)
    assert not run.failed
    assert (run.matrix["roc_auc"] > 0.7).all()
    assert run.matrix["noise_tolerance"].notna().all()
    assert not capfd.readouterr().out
    assert not list(tmp_path.iterdir())
    model = mcdm_bc.fit(run, name, X, y)
    model.save("model.skops")
    assert (mcdm_bc.load_model("model.skops").predict_proba(X) == model.predict_proba(X)).all()


@pytest.mark.parametrize("labels", [("no", "yes"), (False, True), (2, 4)])
def test_custom_catboost_matches_a_direct_fit(labels):
    catboost = pytest.importorskip("catboost")
    X, y = datasets.make_mixed()
    X, y = X.fillna({"site": "left"}), np.array(labels)[(y == "yes") * 1]
    estimator = catboost.CatBoostClassifier(iterations=10)
    instance_config = {"estimator": estimator, "input": "raw", "grid": {"depth": [3]}}
    result, split = run_first_split(X, y, instance_config, calibrate=False)
    reference = clone(estimator).set_params(
        depth=3, random_seed=0, verbose=0, allow_writing_files=False
    )
    reference.fit(X.iloc[split.train], y[split.train], cat_features=["site"])
    expected = pd.DataFrame(reference.predict_proba(X.iloc[split.test]))[1]
    np.testing.assert_allclose(result.predictions.probability, expected)
    assert (result.predictions.label == (expected > 0.5)).all()
    path_config = {"estimator": "catboost.CatBoostClassifier", "params": {"iterations": 5}}
    assert run_first_split(X, y, path_config)[0].fit_record
