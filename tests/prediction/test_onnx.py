"""ONNX exports, run by ONNX Runtime and compared with `predict`."""

import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import mcdm_bc
from mcdm_bc.data.variable import stack_numeric_columns
from mcdm_bc.diagnostics import Option
from mcdm_bc.estimators.neighbors import convert_neighbors
from mcdm_bc.estimators.onnx_graph import DOUBLE, OPSETS, Tensor, build_graph
from mcdm_bc.estimators.portable import convert_to_portable
from mcdm_bc.evaluation.candidates import EXTRA_DEFAULT_MODELS, PAPER_MODELS
from mcdm_bc.prediction import fitting
from mcdm_bc.prediction.onnx_inputs import _round_numbers
from tests.assertions import assert_diagnostic, raises_diagnostic, warns_diagnostic
from tests.prediction.clinic import FAST_OPTIONS, FORMAT_1_MODELS, make_patients, train_model

FORMATS = FORMAT_1_MODELS.parents[1]


def run_onnx(path, table):
    session = onnxruntime.InferenceSession(path)
    inputs = {
        info.name: table[[info.name]].to_numpy(float)
        if info.type == "tensor(double)"
        else table[[info.name]].fillna("").to_numpy(str)
        for info in session.get_inputs()
    }
    return session.run(["label", "probability"], inputs)


def read_metadata(path):
    return {entry.key: json.loads(entry.value) for entry in onnx.load(path).metadata_props}


def assert_same_predictions(model, path, table, onnx_table=None, tolerance=1e-6):
    onnx.checker.check_model(path, full_check=True)
    labels, risks = run_onnx(path, table if onnx_table is None else onnx_table)
    expected_risks = model.predict_proba(table)
    if model.card.positive:
        expected_risks = expected_risks[
            :, list(map(str, model.classes_)).index(model.card.positive)
        ]
    assert risks.shape == expected_risks.shape
    np.testing.assert_allclose(risks, expected_risks, rtol=0, atol=tolerance)
    assert labels.tolist() == [
        "" if label is None else str(label) for label in model.predict(table)
    ]


def evaluate_tensor(convert, X):
    input_info = onnx.helper.make_tensor_value_info("X", DOUBLE, X.shape)
    output_info = onnx.helper.make_tensor_value_info("Y", DOUBLE, None)
    graph = build_graph({"Y": convert(Tensor("Input", name="X"))}, [input_info], [output_info])
    opsets = [onnx.helper.make_opsetid(*opset) for opset in OPSETS.items()]
    model = onnx.helper.make_model_gen_version(graph, opset_imports=opsets)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"X": X})[0]


def make_new_patients():
    table = make_patients(1, 300).drop(columns="died").astype({"age": float})
    table.loc[::7, "stage"], table.loc[::9, "smoker"] = "IV", "former"
    table.loc[::11, "age"], table.loc[::13, "smoker"] = np.nan, None
    table.loc[5, ["age", "marker"]] = 1e4, -3.0
    return table


def make_three_classes(table):
    return table.assign(died=table["died"].mask(table["age"] % 20 < 5, "Lost"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.fixture(scope="module")
def model():
    return train_model()


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("onnx")
    make_patients(0, 150).to_csv(directory / "cases.csv", index=False)
    options = FAST_OPTIONS | {
        "models": {"lr": {}, "voting": {"grid": {}}},
        "out": directory / "run",
    }
    return mcdm_bc.evaluate(directory / "cases.csv", "died", **options).directory


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 3])
def test_every_default_candidate_matches_predict(class_count, path):
    table = make_patients(0, 200).assign(dose=np.random.default_rng(0).normal(size=200))
    table = table if class_count == 2 else make_three_classes(table)
    new_table = make_new_patients().assign(dose=np.random.default_rng(1).normal(size=300))
    run = mcdm_bc.evaluate(table, "died", **FAST_OPTIONS)
    assert {*PAPER_MODELS, *EXTRA_DEFAULT_MODELS, "blend"} <= {*run.matrix.index}
    for name in run.matrix.index:
        model = mcdm_bc.fit(
            run, name, table, "died", groups="none", include_training_rows=True, out=path
        )
        assert_same_predictions(model, path, new_table, tolerance=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model_path",
    sorted(FORMATS.glob("*/models/*.skops")),
    ids=lambda path: f"{path.parts[-3]}-{path.stem}",
)
def test_a_stored_model_is_exported_or_refused_by_name(model_path, path):
    model = mcdm_bc.load_model(model_path, trust=True)
    if model_path.stem.startswith(("own", "voting", "lightgbm", "catboost")):
        with raises_diagnostic("unsupported-onnx-model", model.card.candidate):
            model.save(path)
        assert not path.exists()
    else:
        model.save(path)
        table = pd.read_csv(
            model_path.parents[1] / "cases.csv", keep_default_na=False, na_values=[""]
        )
        assert_same_predictions(model, path, table)


def test_inputs_outputs_and_metadata(model, path):
    inputs = mcdm_bc.export(model, out=path)
    session = onnxruntime.InferenceSession(path)
    assert [
        (info.name, info.type, info.shape)
        for info in [*session.get_inputs(), *session.get_outputs()]
    ] == [
        ("age", "tensor(double)", ["N", 1]),
        ("marker", "tensor(double)", ["N", 1]),
        ("stage", "tensor(string)", ["N", 1]),
        ("smoker", "tensor(string)", ["N", 1]),
        ("label", "tensor(string)", ["N"]),
        ("probability", "tensor(double)", ["N"]),
    ]
    metadata = read_metadata(path)
    assert metadata["probability_classes"] == ["yes"]
    assert metadata["card"]["flip_risk"] == model.card.flip_risk
    assert metadata["inputs"] == inputs.to_dict("records")
    assert metadata["inputs"][3]["levels"] == ["no", "yes"]
    assert list(path.parent.iterdir()) == [path]
    assert_same_predictions(model, path, make_new_patients())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("lr", {"cutoff": "recall>=0.9"}),
        ("dt", {"cutoff": "risk>=0.3", "calibrate": False}),
        ("nb", {"cutoff": "best f1"}),
        ("rbf", {"table": make_three_classes(make_patients(0))}),
    ],
)
def test_recalibration_is_included_without_its_digest(name, options, path):
    table = make_patients(2, shift=1.0)
    table = make_three_classes(table) if "table" in options else table
    model = mcdm_bc.recalibrate(train_model(name, **options), table, slope=True, out=path)
    assert_same_predictions(model, path, make_new_patients())
    assert model.card.recalibrations[0]["digest"].encode() not in path.read_bytes()


@pytest.mark.parametrize("columns", [["age", "marker"], ["stage", "smoker"]])
def test_a_table_with_one_column_type(columns, path):
    model = train_model("gam", make_patients(0)[[*columns, "died"]])
    model.save(path)
    assert_same_predictions(model, path, make_new_patients()[columns])


def test_unused_columns_are_not_inputs(path):
    model = train_model(preprocessing={"rfe": 1})
    assert mcdm_bc.export(model, out=path)["name"].tolist() == model.used_features
    assert len(model.used_features) == 1
    assert_same_predictions(model, path, make_new_patients())


def test_missing_value_codes_and_recodes_are_applied(path):
    table = make_patients(0).astype({"marker": object})
    table.loc[:20, "age"], table.loc[30:50, "stage"], table.loc[60:70, "stage"] = (
        -99,
        "not done",
        "2",
    )
    table.loc[80:90, "marker"], table.loc[100:110, "age"] = "<0.001", 999
    options = {"missing": ["age=-99", "stage=not done"]}
    options["recode"] = ["stage:2=II", "age:999=90", "marker:<0.001=0.0005"]
    model = train_model(table=table, **options)
    with warns_diagnostic("onnx-input-conversion", "marker", "'<0.001' as 0.0005"):
        model.save(path)
    assert_same_predictions(model, path, table, table.replace("<0.001", 0.0005))


def test_a_date_is_passed_as_days(path):
    table = make_patients(0)
    days = 18_000 + 10 * table["age"] + table.index % 9
    table["seen"] = pd.to_datetime(days, unit="D").dt.strftime("%Y-%m-%d")
    model = train_model(table=table, keep=["seen"])
    with warns_diagnostic("onnx-input-conversion", "seen", "days since 1970-01-01"):
        model.save(path)
    assert_same_predictions(model, path, table, table.assign(seen=days))
    assert np.isnan(run_onnx(path, table.assign(seen=days * 86_400))[1]).all()


def test_another_spelling_of_a_level_is_converted_or_gives_no_prediction(path):
    table = make_patients(0).assign(
        grade=lambda table: (table["age"] % 3).map({0: "0", 1: "1.5", 2: "Non-basal type"})
    )
    model = train_model(table=table, categorical=["grade"])
    model.save(path)
    for column, converted_cells, rejected_cells in [
        ("smoker", ["YES", "y", "True", "1", "0.0", "NA", "yess", "10"], ["yEs", " no", "01"]),
        ("grade", ["0.0", "non-basal type", "15", "basal"], ["1.50", "+0", "Non−basal  type "]),
    ]:
        samples = table.head(len(converted_cells)).assign(**{column: converted_cells})
        assert_same_predictions(model, path, samples)
        labels, risks = run_onnx(path, table.head(3).assign(**{column: rejected_cells}))
        assert labels.tolist() == [""] * 3
        assert np.isnan(risks).all()


@pytest.mark.slow
def test_a_column_with_many_levels_runs_without_log_messages(path, capfd):
    table = make_patients(0, 8_000).assign(
        zone=lambda table: [f"zone {i % 1_500} b" for i in table.index]
    )
    model = train_model(table=table, keep=["zone"])
    model.save(path)
    assert len(model.schema.inputs[-1].levels) == 1_500
    assert_same_predictions(model, path, table.head(100))
    assert run_onnx(path, table.head(1).assign(zone="zone  999 b"))[0].tolist() == [""]
    assert not capfd.readouterr().err


@pytest.mark.slow
def test_a_linear_booster_is_refused(path):
    table = make_patients(0)
    models = {"xgb": {"grid": {}, "params": {"booster": "gblinear"}}}
    with raises_diagnostic("unsupported-onnx-model", "gblinear"):
        mcdm_bc.fit(
            mcdm_bc.evaluate(table, "died", models=models, **FAST_OPTIONS),
            "xgb",
            table,
            "died",
            groups="none",
            out=path,
        )


def test_an_empty_or_infinite_row_gets_no_prediction(model, path):
    model.save(path)
    table = make_patients(1, 3).astype({"age": float})
    table.loc[0], table.loc[1, "age"] = np.nan, np.inf
    labels, risks = run_onnx(path, table)
    assert labels.tolist() == ["", "", *model.predict(table[2:])]
    assert np.isnan(risks).tolist() == [True, True, False]


def test_knn_gives_no_prediction_that_depends_on_a_tie():
    knn = KNeighborsClassifier(2).fit([[0.0], [1], [2], [10], [11], [12]], [0, 0, 1, 1, 0, 1])
    X = np.array([[0.2], [1], [11]])
    risks = evaluate_tensor(lambda X: convert_neighbors(knn, X), X)
    np.testing.assert_array_equal(risks[[0, 2]], knn.predict_proba(X[[0, 2]]))
    is_rejected = evaluate_tensor(lambda X: convert_neighbors(knn, X).invalid_masks[0].cast(), X)
    assert is_rejected.ravel().tolist() == [0, 1, 0]


def test_trees_branch_as_in_scikit_learn_next_to_each_threshold():
    rng = np.random.default_rng(0)
    tree = DecisionTreeClassifier().fit(rng.normal(size=(200, 1)), rng.integers(3, size=200))
    ensemble = convert_to_portable(tree)
    thresholds = ensemble.thresholds
    steps = np.spacing(thresholds.astype(np.float32)) * np.array([-1, -0.5, 0, 0.5, 1])[:, None]
    X = (thresholds + steps).reshape(-1, 1)
    np.testing.assert_array_equal(evaluate_tensor(ensemble.to_onnx, X), tree.predict_proba(X))


def test_numbers_are_rounded_as_in_predict():
    rng = np.random.default_rng(0)
    values = rng.normal(size=5_000) * 10.0 ** rng.integers(-6, 9, 5_000)
    values = np.concatenate([values, values.round(11), 10.0 ** np.arange(-5, 8), [0, np.nan]])
    expected = stack_numeric_columns([pd.Series(values)])
    np.testing.assert_array_equal(evaluate_tensor(_round_numbers, values[None]), expected)


def test_a_graph_that_differs_from_predict_is_not_written(model, path, monkeypatch):
    monkeypatch.setattr(
        type(model.predictor.estimator),
        "to_onnx",
        lambda self, X: X @ self.coef_.T * 1.01 + self.intercept_,
    )
    with raises_diagnostic("onnx-mismatch", "lr"):
        model.save(path)
    assert not path.exists()


@pytest.mark.slow
def test_commands_write_the_same_file_and_obey_the_overwrite_rule(mcdm, run_directory, path):
    skops_path = path.with_suffix(".skops")
    assert "ONNX Runtime" in mcdm("fit", run_directory, "lr", "-o", path).stdout
    content = path.read_bytes()
    mcdm("fit", run_directory, "lr", "-o", skops_path)
    assert "4 inputs" in mcdm("export", skops_path, "-o", path).stderr
    assert path.read_bytes() == content
    with raises_diagnostic("onnx-model-as-input"):
        mcdm_bc.load_model(path)
    path.write_bytes(b"edited")
    with raises_diagnostic("output-exists"):
        mcdm_bc.export(skops_path, out=path)
    assert mcdm("export", skops_path, "-o", path, "--overwrite").exit_code == 0


def test_training_rows_are_exported_only_on_request(mcdm, path):
    model_path = FORMATS / "2" / "models" / "gp.skops"
    with raises_diagnostic("training-rows-required", Option("include_training_rows", True)):
        mcdm_bc.export(model_path, out=path)
    assert not path.exists()
    result = mcdm("export", model_path, "-o", path, "--include-training-rows")
    assert_diagnostic(result.diagnostics, "model-contains-training-rows")
    assert read_metadata(path)["card"]["holds_rows"] is True


@pytest.mark.slow
def test_fit_refuses_before_training(run_directory, path, monkeypatch):
    table = make_patients(0, 100)
    run = mcdm_bc.evaluate(table, "died", models={"mine": LogisticRegression()}, **FAST_OPTIONS)
    monkeypatch.delattr(fitting, "train_final_model")
    with raises_diagnostic("unsupported-onnx-model", "mine"):
        mcdm_bc.fit(run, "mine", table, "died", out=path)
    with raises_diagnostic("unsupported-onnx-model", "voting"):
        mcdm_bc.fit(run_directory, "voting", out=path, include_training_rows=True)
    with raises_diagnostic("unsupported-output-format", ".pkl"):
        mcdm_bc.fit(run_directory, "lr", out=path.with_suffix(".pkl"))
    monkeypatch.setitem(sys.modules, "skl2onnx", None)
    with raises_diagnostic("missing-extra", 'pip install ".[onnx]"'):
        mcdm_bc.fit(run_directory, "lr", out=path)


@pytest.mark.slow
def test_export_refuses_a_mismatched_source_and_output(model, run_directory, path):
    for source, out in [(run_directory, path), (model, path.with_suffix(".csv")), (model, None)]:
        with raises_diagnostic("unsupported-output-format"):
            mcdm_bc.export(source, out=out)
    with raises_diagnostic("invalid-argument", Option("cutoff")):
        mcdm_bc.export(model, out=path, cutoff="risk>=0.1")
    assert not list(path.parent.iterdir())


def test_a_feature_named_like_an_output_is_refused(path):
    with raises_diagnostic("unsupported-onnx-model", "'label'"):
        train_model(table=make_patients(0).rename(columns={"stage": "label"})).save(path)


@pytest.mark.slow
def test_onnx_is_imported_only_on_export():
    script = (
        "import sys, mcdm_bc; mcdm_bc.load_model(sys.argv[1]); assert 'onnx' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, FORMAT_1_MODELS / "lr.skops"], check=True)
