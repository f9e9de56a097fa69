import imblearn.pipeline
import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    PredefinedSplit,
    StratifiedKFold,
    cross_val_predict,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

from mcdm_bc.evaluation.plan import Task
from mcdm_bc.evaluation.tasks import TaskRunner
from tests import datasets
from tests.assertions import assert_diagnostic, raises_diagnostic

FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)


def run_first_fold(X, y, estimator, **options):
    plan = datasets.make_plan(X, y, models={"mine": estimator}, **options)
    return TaskRunner(plan)(Task(0, 0)), plan.splits[0].test


def make_named_column_pipeline():
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["size [mm]", "x1"]),
        (OneHotEncoder(handle_unknown="ignore"), ["site"]),
    )
    return make_pipeline(columns, KNeighborsClassifier(15))


@pytest.mark.parametrize(
    "pipeline",
    [
        make_named_column_pipeline(),
        GridSearchCV(make_named_column_pipeline(), {"kneighborsclassifier__p": [1, 2]}, cv=2),
        make_pipeline(make_named_column_pipeline()[0], SMOTE(random_state=1), LogisticRegression()),
    ],
)
def test_pipeline_matches_cross_val_predict(pipeline):
    X, y = datasets.make_mixed()
    result, test_indices = run_first_fold(X, y, pipeline, calibrate=False)
    expected = cross_val_predict(pipeline, X.fillna(np.nan), y, cv=FOLDS, method="predict_proba")
    np.testing.assert_allclose(result.predictions.probability, expected[test_indices, 1], atol=1e-6)


def test_pipeline_receives_unscaled_values():
    X, y = datasets.make_numeric()
    pipeline = make_pipeline(FunctionTransformer(np.log), LogisticRegression())
    result, _ = run_first_fold(np.exp(X), y, pipeline)
    assert np.isfinite(result.predictions.probability).all()


def test_a_resampler_runs_before_the_pipelines_last_step():
    X, y = datasets.make_numeric()
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    custom_result, _ = run_first_fold(X, y, pipeline, resamplers=["smote"])
    built_in_result, _ = run_first_fold(X, y, {"model": "lr", "grid": {}}, resamplers=["smote"])
    np.testing.assert_allclose(
        custom_result.predictions.probability, built_in_result.predictions.probability
    )


def test_ablations_apply_to_a_pipeline():
    ablation_scores = run_first_fold(
        *datasets.make_mixed(300), make_named_column_pipeline(), probes=True
    )[0].ablation_scores
    assert ablation_scores.unscaled != ablation_scores.tuned
    assert ablation_scores.noisy != ablation_scores.tuned


def test_estimator_given_by_import_path_is_seeded_and_tuned():
    model_config = {
        "estimator": "sklearn.ensemble.ExtraTreesClassifier",
        "grid": {"n_estimators": [2, 9]},
    }
    path_result, _ = run_first_fold(*datasets.make_numeric(), model_config)
    instance_result, _ = run_first_fold(
        *datasets.make_numeric(), model_config | {"estimator": ExtraTreesClassifier()}
    )
    np.testing.assert_array_equal(
        path_result.predictions.probability, instance_result.predictions.probability
    )
    assert path_result.fit_record.params == {"n_estimators": 9}


def test_regressor_is_rejected():
    with raises_diagnostic("not-a-classifier"):
        datasets.evaluate(*datasets.make_numeric(), models={"mine": LinearRegression()})


def test_local_estimator_class_runs_with_built_in_models():
    class LocalClassifier(LogisticRegression):
        pass

    run = datasets.evaluate(
        *datasets.make_numeric(), models=[{"lr": {"grid": {}}, "mine": LocalClassifier()}, "nb"]
    )
    matrix = datasets.get_untimed_matrix(run)
    pd.testing.assert_series_equal(matrix.loc["mine"], matrix.loc["lr"], check_names=False)


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_pipeline_can_select_columns_by_dtype(dtype):
    X, y = datasets.make_mixed()
    X["site"] = X["site"].astype(dtype)
    column_transformer = make_column_transformer(
        (OneHotEncoder(), make_column_selector(dtype_include=dtype))
    )
    pipeline = make_pipeline(column_transformer, LogisticRegression())
    result, test_indices = run_first_fold(X, y, pipeline, calibrate=False)
    expected = cross_val_predict(pipeline, X, y, cv=FOLDS, method="predict_proba")
    np.testing.assert_allclose(result.predictions.probability, expected[test_indices, 1], atol=1e-6)


def test_positional_selector_is_rejected_if_the_audit_drops_a_column():
    X, y = datasets.make_numeric()
    pipeline = make_pipeline(make_column_transformer((StandardScaler(), [1])), LogisticRegression())
    assert run_first_fold(X, y, pipeline)[0].fit_record
    with raises_diagnostic("shifted-column-positions", "'id'"):
        run_first_fold(pd.concat([pd.Series(range(120), name="id"), X], axis=1), y, pipeline)


def test_class_weights_are_keyed_by_original_labels():
    X, y = datasets.make_numeric()
    estimator = LogisticRegression(class_weight={0: 20, 1: 1})
    result, test_indices = run_first_fold(X, 1 - y, estimator, positive=0)
    expected = cross_val_predict(make_pipeline(StandardScaler(), estimator), X, 1 - y, cv=FOLDS)
    np.testing.assert_array_equal(result.predictions.label, expected[test_indices] == 0)
    with raises_diagnostic("unknown-name", "class '0'"):
        run_first_fold(X, np.where(y, "yes", "no"), estimator)


def test_search_estimator_skips_ablations_and_rejects_resampling():
    search = GridSearchCV(make_named_column_pipeline(), {"kneighborsclassifier__p": [1, 2]}, cv=2)
    ablation_scores = run_first_fold(*datasets.make_mixed(), search, probes=True)[0].ablation_scores
    assert np.isnan(
        [ablation_scores.untuned, ablation_scores.unscaled, ablation_scores.noisy]
    ).all()
    failure = run_first_fold(*datasets.make_mixed(), search, resamplers=["ros"])[0]
    assert_diagnostic(failure.reason, "resampled-search")


def test_frozen_estimator_is_rejected():
    X, y = datasets.make_numeric()
    with raises_diagnostic("frozen-estimator"):
        run_first_fold(X, y, FrozenEstimator(LogisticRegression().fit(X, y)))


def test_pipeline_receives_original_column_names():
    X, y = datasets.make_numeric()
    column_transformer = make_column_transformer((StandardScaler(), ["T  Stage "]))
    pipeline = make_pipeline(column_transformer, LogisticRegression())
    assert run_first_fold(X.rename(columns={"x0": "T  Stage "}), y, pipeline)[0].fit_record


@pytest.mark.slow
@pytest.mark.parametrize("labels", [("well", "ill"), (2, 1), (0, 1)], ids=str)
def test_estimators_receive_original_labels(labels):
    X, codes = datasets.make_numeric(150)
    y, positive = np.array(labels)[codes], labels[1]
    models = {
        "priors": GaussianNB(priors=[0.9, 0.1]),
        "weights": LogisticRegression(class_weight={positive: 5}),
        "cut": FixedThresholdClassifier(LogisticRegression(), threshold=0.1, pos_label=positive),
        "sampled": imblearn.pipeline.make_pipeline(
            RandomOverSampler(sampling_strategy={positive: 300}, random_state=0), GaussianNB()
        ),
    }
    built_in_models = {"nb": {"params": {"priors": [0.9, 0.1]}, "grid": {}}}
    options = {"positive": positive, "cutoff": "own", "preprocessing": {"scale": "none"}}
    run = datasets.evaluate(X, y, models=models | built_in_models, **options)
    for candidate in run.candidates:
        reference = models.get(candidate.name, models["priors"])
        expected = cross_val_predict(
            reference,
            X,
            y,
            cv=PredefinedSplit(run.cases.split_index[np.argsort(run.cases.sample_index)]),
        )
        assert (
            np.array(labels)[candidate.predictions.label] == expected[run.cases.sample_index]
        ).all()
    assert len(run.candidates) == 5
    assert (run.matrix["roc_auc"] > 0.8).all()


def test_custom_xgboost_accepts_string_labels():
    run = datasets.evaluate(*datasets.make_mixed(), models={"own": XGBClassifier(n_estimators=5)})
    assert run.matrix.loc["own", "roc_auc"] > 0.7
