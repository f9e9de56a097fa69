"""A file that `fit` saves by default has no training row, extreme value or rare level."""

import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import mcdm_bc
from mcdm_bc.diagnostics import Option
from mcdm_bc.estimators.aggregation import compute_centers
from mcdm_bc.estimators.dataset import ModelInput
from mcdm_bc.estimators.gaussian_process import LaplaceKernelClassifier
from mcdm_bc.estimators.portable import TreeEnsemble
from mcdm_bc.estimators.registry import MODELS
from tests import datasets
from tests.assertions import assert_diagnostic, raises_diagnostic, warns_diagnostic

INPUTS = Path(__file__).with_name("inputs")
FORMAT_2 = Path(__file__).parents[1] / "formats" / "2"
SAFE_MODELS = [
    name
    for name, model in MODELS.items()
    if model.is_installed and not model.contains_training_rows
]
QUICK_MODELS = ("lr", "gam", "gp", "rbf", "et", "xgb")

pytestmark = pytest.mark.filterwarnings("ignore::mcdm_bc.NoticeWarning")


def fit_and_save(path, X, y, name, resampler="none", **settings):
    members = {"members": ["gam", "gp", "rbf"]}
    trees = {"grid": {"n_estimators": [12]}}
    has_trees = name in ("rf", "et", "xgb", "lightgbm", "catboost")
    models = {name: members if name == "blend" else trees if has_trees else {"grid": {}}}
    run = datasets.evaluate(X, y, models=models, resamplers=[resampler], folds=2, **settings)
    candidate = name if resampler == "none" else f"{name}+{resampler}"
    mcdm_bc.fit(run, candidate, X, y, out=path)
    return mcdm_bc.load_model(path)


def read_arrays(path):
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        return [np.load(io.BytesIO(archive.read(name))) for name in names]


def read_text(path):
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist())).decode("latin-1")


def get_predictors(model):
    return getattr(model.predictor.estimator, "members_", [model.predictor])


def read_stored_numbers(path, model):
    """Return the floats in the arrays, card and text of `path`, and in any binary booster."""
    text, estimator = read_text(path), model.predictor.estimator
    numbers = [array.ravel() for array in read_arrays(path) if array.dtype.kind == "f"]
    if hasattr(estimator, "get_booster"):
        text += estimator.get_booster().save_raw("json").decode()
    if hasattr(estimator, "get_borders"):
        numbers += estimator.get_borders().values()
    numbers.append(list(map(float, re.findall(r"-?\d+\.\d+(?:[eE][-+]?\d+)?", text))))
    return np.concatenate(numbers)


def iter_representations(model, X):
    """Yield `X` in the original units, and after each preprocessing step of `model`."""
    yield X
    for predictor in get_predictors(model):
        yield (X_encoded := np.asarray(predictor.transformer.transform(X)))
        if isinstance(estimator := predictor.estimator, LaplaceKernelClassifier):
            yield estimator.rank_gauss_.transform(X_encoded) * estimator.scales_


def count_stored(values, stored_numbers):
    sorted_numbers = np.sort(stored_numbers)
    low, high = np.sort([values * (1 - 2e-7), values * (1 + 2e-7)], axis=0)  # float32 precision
    return int(
        (sorted_numbers.searchsorted(high, "right") > sorted_numbers.searchsorted(low)).sum()
    )


def assert_no_disclosure(path, model, X):
    stored_numbers = read_stored_numbers(path, model)
    for rows in iter_representations(model, X):
        sorted_rows = np.sort(rows, axis=0)
        assert count_stored(np.delete(sorted_rows, np.s_[4:-4], axis=0), stored_numbers) == 0
        for array in read_arrays(path):
            if array.ndim == 2 and array.shape[1] == rows.shape[1] and array.dtype.kind == "f":
                assert cdist(array, rows).min() > 1e-3 * rows.std()


def make_skewed_cases():
    X, y = datasets.make_numeric(80, column_count=3)
    return np.exp(X).round(6), y


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in QUICK_MODELS else pytest.mark.slow)
        for name in SAFE_MODELS
    ],
)
def test_file_has_no_training_row_and_no_extreme_value(name, tmp_path):
    X, y = make_skewed_cases()
    model = fit_and_save(path := tmp_path / "model.skops", X, y, name)
    assert model.card.holds_rows is False
    assert_no_disclosure(path, model, X.to_numpy())
    assert MODELS[name].extra or not re.search(r'"(sklearn|xgboost)\.', read_text(path))
    if isinstance(trees := model.predictor.estimator, TreeEnsemble):
        values = np.sort(model.predictor.transformer.transform(X.to_numpy()), axis=0)
        low, high = values[[4, -5]] if name != "et" else (values[:5].mean(0), values[-5:].mean(0))
        assert (low[trees.features] <= trees.thresholds).all()
        assert (trees.thresholds <= high[trees.features]).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *((name, {"resampler": "ros"}) for name in ("gp", "rbf", "xgb")),
        ("lr", {"preprocessing": {"scale": "minmax"}}),
        ("svm", {"approximate_kernels": True}),
    ],
)
def test_resampling_and_other_settings_disclose_nothing(name, settings, tmp_path):
    X, _ = make_skewed_cases()
    y = (X["x0"] > X["x0"].quantile(0.88)) * 1  # oversampling repeats the most extreme rows
    y[:4] = 1 - y[:4]
    model = fit_and_save(path := tmp_path / "model.skops", X, y, name, keep=list(X), **settings)
    assert_no_disclosure(path, model, X.to_numpy())


@pytest.mark.parametrize("name", ["gam", "gp", "knn"])
def test_the_search_finds_the_rows_in_a_released_file(name):
    model = mcdm_bc.load_model(path := FORMAT_2 / "models" / f"{name}.skops")
    table = pd.read_csv(FORMAT_2 / "cases.csv", keep_default_na=False, na_values=[""])
    X = model.to_matrix(table[["x1", "x2", "x3"]])
    X_encoded = model.predictor.transformer.transform(X)[:, :3]
    assert count_stored(X_encoded.max(axis=0), read_stored_numbers(path, model)) == 3


@pytest.mark.parametrize("name", ["gam", "nets", "xgb"])
def test_sixty_rows_are_not_in_the_file(name, tmp_path):
    X = pd.read_csv(INPUTS / "sixty-rows.csv")
    y = X.pop("outcome")
    model = fit_and_save(path := tmp_path / "model.skops", X, y, name)
    X_encoded = model.predictor.transformer.transform(X.to_numpy())
    stored_count = count_stored(X_encoded, read_stored_numbers(path, model))
    # Of the 180 values, only one that equals a mean of five by coincidence can be found.
    assert stored_count <= 3


@pytest.mark.parametrize("name", ["lr", pytest.param("lightgbm", marks=pytest.mark.slow)])
def test_a_rare_level_is_neither_named_nor_encoded(name, tmp_path):
    pytest.importorskip(MODELS[name].extra or "sklearn")
    X = pd.read_csv(INPUTS / "rare-levels.csv")
    y, counts = X.pop("outcome"), X["occupation"].value_counts()
    rare_levels = counts.index[counts < 5].tolist()
    model = fit_and_save(path := tmp_path / "model.skops", X, y, name, categorical=["occupation"])
    assert len(rare_levels) >= 20
    assert set(re.findall(r"job [a-z]+", read_text(path))) == set(counts.index[counts >= 5])
    risks = model.predict_proba(pd.DataFrame({"occupation": [*rare_levels, "new"], "x": 0.5}))
    assert np.ptp(risks[:, 1]) == 0


@pytest.mark.parametrize("name", ["lr", pytest.param("lightgbm", marks=pytest.mark.slow)])
def test_the_saved_model_equals_the_validated_one_on_rare_levels(name, tmp_path):
    pytest.importorskip(MODELS[name].extra or "sklearn")
    table = pd.read_csv(INPUTS / "rare-levels.csv")
    table[:240].to_csv(train_path := tmp_path / "train.csv", index=False)
    table[240:].to_csv(test_path := tmp_path / "test.csv", index=False)
    options = {"test": test_path, "models": {name: {"grid": {}}}, "group": "none"}
    run = datasets.evaluate(train_path, "outcome", categorical=["occupation"], **options)
    risks = mcdm_bc.fit(run, name).predict_proba(table[240:])[:, 1]
    np.testing.assert_allclose(risks, run.candidates[0].predictions.probability, atol=1e-9)


def test_a_model_with_only_rare_levels_in_a_column_can_be_described(tmp_path):
    X, y = make_skewed_cases()
    X["ward"] = [f"ward {index % 20}" for index in range(80)]
    model = fit_and_save(tmp_path / "model.skops", X, y, "lr", keep=["ward"])
    assert model.used_features == ["x0", "x1", "x2"]
    assert "ward 1" not in str(mcdm_bc.describe(model))


def test_the_card_does_not_depend_on_which_tail_case_is_extreme(tmp_path):
    X, y = make_skewed_cases()
    X["sparse"] = np.where(np.arange(80) == 3, 41.5, 0)
    cards = []
    for tail_values in ([50, 60, 70, 80, 740], [200] * 5):
        X.loc[:4, "x0"] = tail_values
        card = fit_and_save(tmp_path / "model.skops", X, y, "lr").card
        cards.append(json.dumps([card.schema, card.population]))
    assert cards[0] == cards[1]
    assert "sparse" not in mcdm_bc.load_model(tmp_path / "model.skops").used_features


def test_a_center_is_the_mean_of_five_distinct_groups_of_one_class():
    rows, y = np.eye(800), np.arange(800) // 4 % 2
    groups = np.arange(800) // 4
    X = np.hstack([rows, 3 * np.eye(200)[groups]])  # the rows of a group are nearest to each other
    centers = compute_centers(ModelInput(X, y, groups=groups), 300, np.random.default_rng(0))
    memberships = np.isclose(centers[:, :800], 0.2)
    assert len(centers) > 150
    assert memberships.sum(axis=0).max() == 1
    assert {(len(set(groups[row])), len(set(y[row]))) for row in memberships} == {(5, 1)}


def test_fit_stops_for_a_model_of_rows_and_names_the_best_other_candidate(mcdm, tmp_path):
    data_path = datasets.write_csv(tmp_path / "cases.csv", *datasets.make_numeric())
    models = ["knn", "svm", "nb", "lr", "blend"]
    run = datasets.evaluate(data_path, "outcome", models=models, out=tmp_path / "run")
    best_name = next(name for name in mcdm_bc.rank(run).flows.index if name in ("lr", "nb"))
    for name in ("knn", "svm", "blend"):
        option = Option("include_training_rows", True)
        with raises_diagnostic("training-rows-required", f"none is {best_name}.", option):
            mcdm_bc.fit(run, name)
    arguments = "fit", tmp_path / "run", "knn", "-o", tmp_path / "model.skops"
    assert mcdm(*arguments).exit_code == 2
    assert not list(tmp_path.glob("model.*"))
    result = mcdm(*arguments, "--include-training-rows")
    assert_diagnostic(result.diagnostics, "model-contains-training-rows")
    assert mcdm_bc.load_model(tmp_path / "model.skops").card.holds_rows


def test_a_run_that_validated_rows_as_centers_must_be_updated(tmp_path, monkeypatch):
    data_path = datasets.write_csv(tmp_path / "cases.csv", *datasets.make_numeric())
    with monkeypatch.context() as patch:
        patch.setattr("mcdm_bc.evaluation.study.MIN_AGGREGATE_SIZE", 1)
        datasets.evaluate(data_path, "outcome", models=["gp", "lr"], out=tmp_path / "run")
    with raises_diagnostic("outdated-candidate", "mcdm-bc run"):
        mcdm_bc.fit(tmp_path / "run", "gp")
    with warns_diagnostic("outdated-aggregation"):
        mcdm_bc.fit(tmp_path / "run", "lr")
    mcdm_bc.evaluate(tmp_path / "run", jobs=1)
    assert mcdm_bc.fit(tmp_path / "run", "gp").card.holds_rows is False
