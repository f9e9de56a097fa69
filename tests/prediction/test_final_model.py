import io
import json
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
)
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, scale

import mcdm_bc
from mcdm_bc.data import dataset_from_arrays
from mcdm_bc.diagnostics import Option
from mcdm_bc.estimators.dataset import NumericDataset
from mcdm_bc.estimators.registry import MODELS
from mcdm_bc.evaluation.fold import Fold
from mcdm_bc.evaluation.study import restore_study
from mcdm_bc.evaluation.training import train_candidate
from mcdm_bc.metrics.thresholds import ThresholdRule
from tests import datasets
from tests.assertions import assert_diagnostic, raises_diagnostic


class CustomClassifier(GaussianNB):
    pass


@pytest.fixture
def model_path(mcdm, tmp_path):
    X, y = datasets.make_mixed(200)
    data = datasets.write_csv(tmp_path / "cases.csv", X.assign(id=range(200)), y)
    datasets.evaluate(data, models=["lr", "knn"], resamplers=["smote"], out=tmp_path / "run")
    assert mcdm("fit", tmp_path / "run", "lr+smote", "-o", tmp_path / "model.skops").exit_code == 0
    return tmp_path / "model.skops"


def rewrite_archive(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, change(name, content))


def test_refitting_a_fold_reproduces_its_stored_predictions(tmp_path):
    X, y = datasets.make_mixed()
    datasets.evaluate(X, y, models=["svm", "dt"], resamplers=["enus"], recall=0.9, out=tmp_path)
    run = mcdm_bc.load_run(tmp_path)
    dataset = NumericDataset.from_dataset(dataset_from_arrays(X, y))
    is_held_out = run.cases.split_index == 1
    training_data = dataset.take(np.sort(run.cases.sample_index[~is_held_out]))
    for stored_result in run.candidates:
        study = restore_study(run.config, [stored_result.model], dataset, {}, None)
        (candidate,) = study.candidates
        fit_result = train_candidate(
            candidate, Fold(training_data, candidate.preprocessor, study.training_config)
        )
        predictor = replace(
            fit_result.predictor,
            threshold=ThresholdRule.parse("recall>=0.9").fit_threshold(fit_result.histogram),
        )
        predictions = predictor.predict(dataset.X[run.cases.sample_index[is_held_out]])
        np.testing.assert_array_equal(
            predictions.probability, stored_result.predictions.probability[is_held_out]
        )
        np.testing.assert_array_equal(
            predictions.label, stored_result.predictions.label[is_held_out]
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options"),
    [
        *((model, {}) for model in MODELS if not MODELS[model].extra),
        ({"knn": {"params": {"p": 3}}}, {}),
        ({"knn": {"params": {"algorithm": "ball_tree", "metric": "chebyshev"}}}, {}),
        ({"mlp": {"params": {"solver": "sgd"}}}, {}),
        ({"lr": {"params": {"C": np.inf}}}, {}),
        ({"boost": HistGradientBoostingClassifier(max_iter=5)}, {}),
        ({"boost": GradientBoostingClassifier(n_estimators=5)}, {}),
        ({"process": GaussianProcessClassifier()}, {}),
        ({"descent": SGDClassifier()}, {}),
        ("svm", {"approximate_kernels": True, "preprocessing": {"scale": "robust", "pca": 2}}),
        ("voting", {"approximate_kernels": True, "preprocessing": {"scale": "minmax", "rfe": 3}}),
    ],
)
def test_saved_and_reloaded_predictions_are_identical(tmp_path, model, options):
    X, y = datasets.make_mixed()
    grid = {"n_estimators": [5]} if model in ("rf", "et", "xgb") else {}
    models = model if isinstance(model, dict) else {model: {"grid": grid}}
    run = datasets.evaluate(X, y, models=models, folds=2, **options)
    fitted_model = mcdm_bc.fit(run, *models, X, y, include_training_rows=True)
    fitted_model.save(tmp_path / "model.skops")
    loaded_model = mcdm_bc.load_model(tmp_path / "model.skops")
    X_new = datasets.make_mixed(seed=5)[0]
    np.testing.assert_array_equal(
        loaded_model.predict_proba(X_new), fitted_model.predict_proba(X_new)
    )
    np.testing.assert_array_equal(loaded_model.predict(X_new), fitted_model.predict(X_new))


@pytest.mark.parametrize("labels", [(1, 0), (False, True), ("well", "ill")])
def test_the_classifier_follows_scikit_learns_conventions(labels):
    X, y = datasets.make_numeric(separation=2)
    y = np.array(labels)[y]
    model = mcdm_bc.fit(datasets.evaluate(X, y, positive=labels[1], keep=list(X)), None, X, y)
    assert model.classes_.tolist() == sorted(labels)
    assert model.score(X, y) > 0.9
    assert roc_auc_score(y, model.predict_proba(X.iloc[:, ::-1])[:, 1]) > 0.95


def test_final_model_keeps_variant_preprocessing_and_class_weights():
    X, y = datasets.make_numeric()
    options = {"preprocessing": {"pca": 1}, "variants": {"few": {}, "all": {"pca": False}}}
    models = {"lr": {"params": {"class_weight": {0: 9, 1: 1}}, "grid": {}}}
    run = datasets.evaluate(X, 1 - y, positive=0, models=models, **options)
    pca_predictor, full_predictor = (
        mcdm_bc.fit(run, f"lr@{name}", X, 1 - y).predictor for name in ("few", "all")
    )
    assert pca_predictor.estimator.estimator.coef_.shape == (1, 1)
    reference = LogisticRegression(class_weight={0: 9, 1: 1}).fit(scale(X), 1 - y)
    np.testing.assert_allclose(full_predictor.estimator.estimator.coef_, reference.coef_)


def test_default_candidate_is_the_winner_under_the_study_criteria():
    X, y = datasets.make_numeric(300, prevalence=0.15, separation=0.8)
    for criteria, winner in {"screening": "lr+ros", "confirmation": "lr"}.items():
        run = datasets.evaluate(X, y, resamplers=["none", "ros"], criteria=criteria, cutoff="own")
        assert mcdm_bc.fit(run, None, X, y).card.candidate == winner


def test_a_pipeline_is_saved_only_if_it_can_be_loaded(tmp_path):
    X, y = datasets.make_mixed()
    one_hot_pipeline = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["age<50"])), GaussianNB()
    )
    lambda_pipeline = make_pipeline(FunctionTransformer(lambda X: X[["x1"]]), GaussianNB())
    run = datasets.evaluate(X, y, models={"flags": one_hot_pipeline, "anonymous": lambda_pipeline})
    mcdm_bc.fit(run, "flags", X, y).save(path := tmp_path / "model.skops")
    with raises_diagnostic("unserializable-estimator"):
        mcdm_bc.fit(run, "anonymous", X, y).save(path)
    assert mcdm_bc.load_model(path, trust=True).card.candidate == "flags"


def test_fit_rejects_different_or_unavailable_data():
    X, y = datasets.make_numeric()
    run = datasets.evaluate(X, y)
    with raises_diagnostic("data-mismatch"):
        mcdm_bc.fit(run, "lr", X + 1, y)
    with raises_diagnostic("data-unavailable", Option("data")):
        mcdm_bc.fit(run, "lr")


def test_fit_command_defaults_to_the_winner_and_accepts_moved_data(mcdm, model_path):
    directory = model_path.parent
    (directory / "cases.csv").rename(directory / "moved.csv")
    options = "--include-training-rows", "-o", model_path
    assert "--data" in mcdm("fit", directory / "run", *options).stderr
    result = mcdm("fit", directory / "run", "--data", directory / "moved.csv", *options)
    assert f"Saved {mcdm_bc.rank(directory / 'run').flows.index[0]}," in result.stdout
    result = mcdm(
        "fit", directory / "run", "knn+smote", "--data", directory / "moved.csv", *options
    )
    assert_diagnostic(result.diagnostics, "model-contains-training-rows", "model contains")


def test_predict_copies_ids_and_validates_externally(mcdm, model_path):
    X, y = datasets.make_mixed(80, seed=3)
    X.loc[0, ["site", "x1"]] = "both", 1e4
    ids = [f"{number:05}" for number in range(80)]
    input_path = datasets.write_csv(
        model_path.with_name("new.csv"), X.assign(id=ids).iloc[:, ::-1], y
    )
    result = mcdm(
        "predict", model_path, input_path, "-o", model_path.with_name("out.csv"), "--format", "json"
    )
    output = pd.read_csv(model_path.with_name("out.csv"), dtype={"id": str})
    assert list(output) == ["id", "prediction", "probability", "probability_of", "caution"]
    assert output["id"].tolist() == ids
    external_metrics = {row["criterion"]: row["external"] for row in json.loads(result.stdout)}
    assert external_metrics["recall"] == pytest.approx(
        recall_score(y, output["prediction"], pos_label="yes")
    )
    assert external_metrics["roc_auc"] == pytest.approx(roc_auc_score(y, output["probability"]))
    assert_diagnostic(result.diagnostics, "unseen-level")
    assert_diagnostic(result.diagnostics, "out-of-range-value")
    assert "predicted from" in result.stderr


def test_training_table_gets_no_external_validation(mcdm, model_path):
    pd.read_csv(model_path.with_name("cases.csv"), dtype=str, keep_default_na=False)[::-1].to_csv(
        model_path.with_name("reversed.csv"), index=False
    )
    result = mcdm("predict", model_path, model_path.with_name("reversed.csv"))
    assert len(pd.read_csv(io.StringIO(result.stdout))) == 200
    assert_diagnostic(result.diagnostics, "only-training-rows")
    assert "roc_auc" not in result.stderr


def test_predict_rejects_a_missing_column_and_never_overwrites_its_input(mcdm, model_path):
    input_path = model_path.with_name("new.csv")
    datasets.make_mixed(20)[0].drop(columns="x2").to_csv(input_path, index=False)
    result = mcdm("predict", model_path, input_path)
    assert (result.exit_code, "'x2'" in result.stderr) == (2, True)
    assert_diagnostic(
        mcdm("predict", model_path, input_path, "-o", input_path).diagnostics, "output-is-input"
    )


def test_multiclass_predictions(mcdm, tmp_path):
    X, y = datasets.make_multiclass()
    mcdm_bc.fit(datasets.evaluate(X, y), "lr", X, y).save(tmp_path / "model.skops")
    result = mcdm("predict", tmp_path / "model.skops", "-", input=X[:1].to_csv(index=False))
    (row,) = pd.read_csv(io.StringIO(result.stdout)).to_dict("records")
    assert row["probability"] == row[f"probability_{row['prediction']}"]
    assert sum(row[f"probability_{label}"] for label in "abc") == pytest.approx(1)


def test_custom_class_requires_trust(tmp_path):
    X, y = datasets.make_numeric()
    run = datasets.evaluate(X, y, models={"mine": CustomClassifier()}, out=tmp_path / "run")
    mcdm_bc.fit(run, "mine", X, y).save(tmp_path / "model.skops")
    with raises_diagnostic("untrusted-types", "CustomClassifier", Option("trust", True)):
        mcdm_bc.load_model(tmp_path / "model.skops")
    assert mcdm_bc.load_model(tmp_path / "model.skops", trust=True).score(X, y) > 0.8
    with raises_diagnostic("object-not-stored", "estimator="):
        mcdm_bc.fit(tmp_path / "run", "mine", X, y)
    with raises_diagnostic("estimator-mismatch"):
        mcdm_bc.fit(tmp_path / "run", "mine", X, y, estimator=ExtraTreesClassifier())
    assert (
        mcdm_bc.fit(tmp_path / "run", "mine", X, y, estimator=CustomClassifier()).score(X, y) > 0.8
    )


def test_newer_or_corrupt_file_error_names_the_file(model_path):
    original_bytes = model_path.read_bytes()
    rewrite_archive(
        model_path, lambda _, text: text.replace(b'"format_version": 3', b'"format_version": 4')
    )
    with raises_diagnostic("unsupported-format-version", "model.skops", "format 4"):
        mcdm_bc.load_model(model_path)
    model_path.write_bytes(original_bytes[: len(original_bytes) // 2])
    with raises_diagnostic("corrupt-model-file", "model.skops"):
        mcdm_bc.load_model(model_path)


def test_model_whose_predictions_changed_is_rejected(model_path, monkeypatch):
    monkeypatch.setattr("mcdm_bc.estimators.predictor.log_softmax", np.tanh)
    with raises_diagnostic("prediction-mismatch"):
        mcdm_bc.load_model(model_path)


@pytest.mark.slow
def test_a_smote_winner_predicts_the_true_prevalence(public_data):
    table = pd.read_csv(public_data / "mammography.csv", header=None, quotechar="'")
    X, y = table.iloc[:, :-1].add_prefix("x"), table.iloc[:, -1]
    run = datasets.evaluate(X[::2], y[::2], models=["lr", "svm", "xgb"], resamplers=["smote"])
    model = mcdm_bc.fit(run, None, X[::2], y[::2], include_training_rows=True)
    assert model.predict_proba(X[1::2])[:, 1].mean() == pytest.approx((y == 1).mean(), rel=0.2)
