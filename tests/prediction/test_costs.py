"""The columns, file size and latency of the model that the user gets."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import mcdm_bc
from mcdm_bc.api.prediction import predict_with_details
from tests import datasets
from tests.assertions import assert_diagnostic, raises_diagnostic

X, Y = datasets.make_numeric(150, separation=1.5, column_count=12)
INFORMATIVE = ["x0", "x1", "x2"]
PIPELINE = make_pipeline(StandardScaler(), SelectKBest(k=12), LogisticRegression())

pytestmark = pytest.mark.filterwarnings("ignore::mcdm_bc.NoticeWarning")


def make_selection(*steps):
    return make_pipeline(*steps, SelectKBest(k=3), LogisticRegression())


def assert_needs_only(run, name, expected):
    model = mcdm_bc.fit(run, name, X, Y)
    assert model.used_features == expected
    np.testing.assert_array_equal(model.predict_proba(X[expected]), model.predict_proba(X))
    with raises_diagnostic("missing-column", "1 column", expected[0]):
        model.predict(X[expected[1:]].assign(other=0))


def test_a_built_in_model_needs_and_counts_only_the_columns_that_it_uses():
    models = {"lr": {"grid": {}}, "lasso": {"grid": {"C": [0.05]}}}
    run = datasets.evaluate(X, Y, models=models, variants={"all": {}, "three": {"rfe": 3}})
    assert run.matrix["n_features"][["lr@all", "lr@three", "lasso@all"]].tolist() == [12, 3, 3]
    for name in ("lr@three", "lasso@all"):
        assert_needs_only(run, name, INFORMATIVE)


def test_a_tree_model_needs_only_its_split_columns():
    grids = {"dt": {"max_depth": [1]}, "xgb": {"max_depth": [1], "n_estimators": [1]}}
    run = datasets.evaluate(X, Y, models={name: {"grid": grid} for name, grid in grids.items()})
    assert run.matrix["n_features"].tolist() == [1, 1]
    split_column = DecisionTreeClassifier(max_depth=1).fit(X, Y).tree_.feature[0]
    assert_needs_only(run, "dt", [X.columns[split_column]])


@pytest.mark.slow
def test_selection_is_traced_only_through_elementwise_steps_of_a_pipeline():
    reordering = make_column_transformer((StandardScaler(), ["x5", "x2"]), remainder="passthrough")
    cases = {
        "scaled": (make_selection(SimpleImputer(), StandardScaler()), INFORMATIVE),
        "reordered": (make_selection(reordering), INFORMATIVE),
        "normalized": (make_selection(Normalizer()), list(X)),
        "imputed": (make_selection(KNNImputer()), list(X)),
        "tree": (DecisionTreeClassifier(max_depth=2, max_leaf_nodes=2), None),
    }
    run = datasets.evaluate(X, Y, models={name: model for name, (model, _) in cases.items()})
    assert run.matrix["n_features"][list(cases)].tolist() == [3, 3, 12, 12, 1]
    for name, (_, expected) in cases.items():
        if expected:
            assert_needs_only(run, name, expected)


def test_training_rows_are_found_by_the_used_columns_alone():
    model = mcdm_bc.fit(datasets.evaluate(X, Y, preprocessing={"rfe": 3}), "lr", X, Y)
    _, result = predict_with_details(model, X[INFORMATIVE][:20].assign(x7=np.nan))
    assert_diagnostic(result.diagnostics, "training-rows", "20 rows")
    assert set(result.predictions["caution"]) == {"training row"}


def test_run_and_score_report_the_size_of_the_file(tmp_path):
    run = datasets.evaluate(X, Y, models=["lr", "gam", "blend"], preprocessing={"rfe": 3})
    paths = [tmp_path / f"{name}.skops" for name in run.matrix.index]
    for path in paths:
        mcdm_bc.fit(run, path.stem, X, Y, out=path)
    sizes = [path.stat().st_size for path in paths]
    np.testing.assert_allclose(run.matrix["model_size"], sizes, rtol=0.15)
    X_new, y_new = datasets.make_numeric(seed=1, column_count=12)
    table = X_new.assign(**{mcdm_bc.load_model(paths[0]).schema.target: y_new})
    matrix = mcdm_bc.score(table, models=paths, weights={"latency": "H"}).matrix
    assert matrix["model_size"].tolist() == sizes
    assert matrix["n_features"].tolist() == [3, 3, 3]
    assert (matrix["latency"] > 0).all()


def call_recording(function, rows):
    with warnings.catch_warnings(record=True, action="always") as records:
        return function(rows).tolist(), [str(record.message) for record in records]


def test_a_few_rows_are_predicted_as_a_table_is(monkeypatch):
    X_mixed, y = datasets.make_mixed()
    X_mixed["grade"] = np.arange(120) % 3 + 1
    run = datasets.evaluate(X_mixed, y, categorical=["grade"], missing={"x1": -1})
    model = mcdm_bc.fit(run, "lr", X_mixed, y)
    row = X_mixed.dropna()[:1]
    plain_tables = [row, row.iloc[:, ::-1], X_mixed.dropna()[:4], row.assign(x2=1 / 3, id="a")]
    other_tables = [
        *(row.assign(x1=value) for value in (-1, 1e6, np.nan, "0.5")),
        *(row.assign(site=value) for value in ("LEFT", "new", None)),
        row.astype({"x2": "float32"}),
    ]
    assert all(model._row_encoder.encode_rows(table) is not None for table in plain_tables)
    actual = [call_recording(model.predict_proba, table) for table in plain_tables + other_tables]
    monkeypatch.setattr(model._row_encoder, "encode_rows", lambda _: None)
    assert actual == [
        call_recording(model.predict_proba, table) for table in plain_tables + other_tables
    ]


@pytest.mark.slow
def test_a_study_file_tunes_any_step_of_a_named_pipeline(tmp_path):
    datasets.write_csv(tmp_path / "cases.csv", X, Y)
    (tmp_path / "study.toml").write_text(
        f"""
        data = "cases.csv"
        target = "outcome"
        tune_by = "roc_auc"
        [models.mine]
        estimator = "{__name__}.PIPELINE"
        grid = {{ selectkbest__k = [1, 3, 12], logisticregression__C = [0.001, 1] }}
        """
    )
    options = {"resamplers": ["none"], "folds": 2, "jobs": 1, "out": tmp_path / "run"}
    run = mcdm_bc.evaluate(tmp_path / "study.toml", **options)
    model = mcdm_bc.fit(tmp_path / "run", "mine")
    grid = {"selectkbest__k": [1, 3, 12], "logisticregression__C": [0.001, 1]}
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    expected = GridSearchCV(PIPELINE, grid, scoring="roc_auc", cv=folds).fit(X, Y).best_params_
    assert model.card.params == {"selectkbest__k": 3, "C": expected["logisticregression__C"]}
    assert expected["selectkbest__k"] == len(model.used_features) == 3
    assert pd.notna(run.matrix.loc["mine", ["tuning_impact", "scaling_impact"]]).all()
