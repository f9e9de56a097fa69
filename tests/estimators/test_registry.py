"""Every registered model and resampler, on every type of dataset."""

import numpy as np
import pytest

from mcdm_bc.estimators.registry import MODELS as EVERY_MODEL
from mcdm_bc.resampling import RESAMPLERS
from tests import datasets
from tests.assertions import assert_diagnostic

DATASET_FACTORIES = [
    datasets.make_numeric,
    datasets.make_mixed,
    datasets.make_tiny,
    datasets.make_multiclass,
]
TREE_MODELS = ("rf", "et", "xgb", "lightgbm", "catboost")
SMALL_TREE_CONFIGS = {name: {"grid": {"n_estimators": [5, 10]}} for name in TREE_MODELS}
MODELS = [name for name, model in EVERY_MODEL.items() if model.is_installed and name != "blend"]


def assert_valid_run(run):
    assert not run.failed
    for candidate in run.candidates:
        y_proba = candidate.predictions.probability
        assert np.all((y_proba >= 0) & (y_proba <= 1))
    assert run.matrix[["accuracy", "recall", "roc_auc", "log_loss"]].notna().all(axis=None)


@pytest.mark.parametrize(
    ("model", "make_dataset"),
    [
        # The quick tests rotate through the data sets, and the slow ones cover the other pairs.
        pytest.param(
            model, factory, marks=pytest.mark.slow if (i + j) % len(DATASET_FACTORIES) else ()
        )
        for i, model in enumerate(MODELS)
        for j, factory in enumerate(DATASET_FACTORIES)
    ],
)
def test_model_learns(model, make_dataset):
    run = datasets.evaluate(
        *make_dataset(), models={model: SMALL_TREE_CONFIGS.get(model)}, resamplers=["smote"]
    )
    assert_valid_run(run)
    assert run.matrix["roc_auc"].item() > 0.65


@pytest.mark.slow
@pytest.mark.parametrize("make_dataset", DATASET_FACTORIES)
def test_resamplers_run(make_dataset):
    run = datasets.evaluate(*make_dataset(), models=["nb"], resamplers=list(RESAMPLERS))
    for name, reason in run.failed.items():
        assert make_dataset is datasets.make_multiclass
        assert name.partition("+")[2] in reason
        assert "two classes" in reason
    assert len(run.failed) + len(run.candidates) == len(RESAMPLERS)
    assert (run.matrix["roc_auc"] > 0.6).all()


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_class_weights_increase_recall_or_are_reported_as_unsupported(model):
    X, y = datasets.make_numeric(300, prevalence=0.1, separation=0.6)
    model_configs = {"dt": {"grid": {"max_depth": [2]}}, "mlp": {"params": {"alpha": 1.0}}}
    model_configs |= {
        name: {"grid": {"max_depth": [2], "n_estimators": [10]}} for name in SMALL_TREE_CONFIGS
    }
    run = datasets.evaluate(
        X,
        y,
        models={model: model_configs.get(model)},
        resamplers=["none", "class-weight"],
        cutoff="own",
    )
    if model in ("knn", "voting"):
        assert list(run.failed) == [f"{model}+class-weight"]
        assert_diagnostic(run.failed.values(), "class-weights-unsupported", model)
    else:
        unweighted_recall, weighted_recall = run.matrix["recall"]
        assert weighted_recall > unweighted_recall


@pytest.mark.slow
@pytest.mark.parametrize("make_dataset", [datasets.make_mixed, datasets.make_multiclass])
def test_approximate_kernels_learn_and_emit_a_diagnostic(make_dataset):
    models = ["svm", "svm-linear", "svm-poly", "voting"]
    run = datasets.evaluate(*make_dataset(), models=models, approximate_kernels=True)
    assert_valid_run(run)
    assert (run.matrix["roc_auc"] > 0.75).all()
    assert_diagnostic(run.notices, "kernel-approximated", "svm-poly")


def test_kernels_are_approximated_above_5000_samples():
    assert not datasets.make_plan(
        *datasets.make_numeric(5_000), models=["svm"]
    ).study.config.approximate_kernels
    assert datasets.make_plan(
        *datasets.make_numeric(5_001), models=["svm"]
    ).study.config.approximate_kernels


@pytest.mark.slow
@pytest.mark.parametrize("make_dataset", DATASET_FACTORIES)
def test_every_model_with_every_resampler(make_dataset):
    """The model × resampler pairs are divided among the datasets, so that each pair runs once."""
    offset, stride = DATASET_FACTORIES.index(make_dataset), len(DATASET_FACTORIES)
    models = {
        name: {
            "grid": {"n_estimators": [5]} if name in SMALL_TREE_CONFIGS else {},
            "resamplers": list(RESAMPLERS)[(index + offset) % stride :: stride],
        }
        for index, name in enumerate(MODELS)
    }
    run = datasets.evaluate(*make_dataset(), models=models, resamplers=list(RESAMPLERS), folds=2)
    for name, reason in run.failed.items():
        # Undersampling can leave one row of a class, too few to calibrate the SVM's vote.
        has_too_few_samples = name.startswith("voting+") and "less than 2 examples" in reason
        assert (
            has_too_few_samples
            or "class-weights-unsupported" in reason.codes
            or "two classes" in reason
        )
    assert run.matrix["log_loss"].notna().all()
