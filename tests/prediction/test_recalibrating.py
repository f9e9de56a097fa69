import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import matthews_corrcoef

import mcdm_bc
from mcdm_bc.diagnostics import Option
from tests.assertions import assert_diagnostic, raises_diagnostic, warns_diagnostic
from tests.prediction.clinic import (
    FORMAT_1_MODELS,
    load_format_1_model,
    make_format_1_samples,
    make_patients,
    train_model,
)

HIGH_RISK_TABLE = make_patients(1, 1500, shift=1.2)
IS_POSITIVE = (HIGH_RISK_TABLE["died"] == "yes").to_numpy()


def predict_positive_proba(model, table=HIGH_RISK_TABLE):
    return model.predict_proba(table)[:, 1]


@pytest.fixture(scope="module")
def model():
    return train_model()


@pytest.fixture
def input_paths(model, tmp_path):
    model.save(tmp_path / "model.skops")
    HIGH_RISK_TABLE.to_csv(tmp_path / "new.csv", index=False)
    return tmp_path / "model.skops", tmp_path / "new.csv"


@pytest.mark.parametrize(
    ("slope", "coefficients", "standard_errors"),
    [  # statsmodels 0.15: GLM(y, 1, Binomial(), offset=log_odds), and GLM(y, [1, log_odds])
        (False, (0.41967106, 1), {"intercept": 0.15090518}),
        (True, (0.10153236, 0.62493052), {"intercept": 0.1580389, "slope": 0.08956751}),
    ],
)
def test_coefficients_match_statsmodels(slope, coefficients, standard_errors):
    table, base_model = make_format_1_samples(), load_format_1_model("lr")
    recalibrated_model = mcdm_bc.recalibrate(base_model, table, slope=slope)
    (update,) = recalibrated_model.card.recalibrations
    assert (update["intercept"], update["slope"]) == pytest.approx(coefficients, abs=1e-7)
    assert update["standard_errors"] == pytest.approx(standard_errors, abs=1e-7)
    expected = expit(
        coefficients[0] + coefficients[1] * logit(predict_positive_proba(base_model, table))
    )
    assert predict_positive_proba(recalibrated_model, table) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("name", ["lr-uncalibrated", "dt", "knn-threshold", "xgb", "svm", "nb"])
def test_recalibrated_model_matches_the_prevalence_and_loads_without_trust(name, tmp_path):
    table, base_model = make_format_1_samples(), load_format_1_model(name)
    mcdm_bc.recalibrate(base_model, table, slope=True).save(tmp_path / "new.skops")
    recalibrated_model = mcdm_bc.load_model(tmp_path / "new.skops")
    assert predict_positive_proba(recalibrated_model, table).mean() == pytest.approx(
        (table["y"] == "yes").mean()
    )
    if name == "knn-threshold":
        assert (
            (recalibrated_model.predict(table) == "yes")
            == (predict_positive_proba(recalibrated_model, table) >= 0.3)
        ).all()
    else:
        assert (recalibrated_model.predict(table) == base_model.predict(table)).all()


@pytest.mark.parametrize("slope", [False, True])
def test_multiclass_fit_satisfies_the_likelihood_equations(slope):
    table, base_model = make_format_1_samples(), load_format_1_model("lr-three-classes")
    base_proba = base_model.predict_proba(table)
    y = (
        np.log(base_proba * [4, 1, 1]) + np.random.default_rng(0).gumbel(size=base_proba.shape)
    ).argmax(1)
    recalibrated_model = mcdm_bc.recalibrate(
        base_model, table.assign(y=base_model.classes_[y]), slope=slope
    )
    residuals = recalibrated_model.predict_proba(table.drop(columns="y")) - np.eye(3)[y]
    assert residuals.sum(axis=0) == pytest.approx(0, abs=1e-5)
    assert (abs((residuals * np.log(base_proba)).sum()) < 1e-5) == slope


def test_probabilities_of_0_and_1_do_not_dominate_the_slope():
    base_model = train_model("knn", calibrate=False, cutoff="own")
    recalibrated_model = mcdm_bc.recalibrate(base_model, HIGH_RISK_TABLE, slope=True)
    assert predict_positive_proba(base_model).min() == 0
    assert recalibrated_model.card.recalibrations[0]["slope"] > 0.4


@pytest.mark.parametrize(
    "rule", ["recall>=0.9", "specificity>=0.9", "risk>=0.3", "cost=3:1", "best mcc", "own"]
)
def test_threshold_rule_is_preserved(rule):
    base_model = train_model(cutoff=rule)
    recalibrated_model = mcdm_bc.recalibrate(base_model, HIGH_RISK_TABLE)
    y_pred = recalibrated_model.predict(HIGH_RISK_TABLE) == "yes"
    y_proba = predict_positive_proba(recalibrated_model)
    assert recalibrated_model.card.cutoff == rule
    assert (y_pred == (y_proba >= recalibrated_model.card.flip_risk)).all()
    if rule == "recall>=0.9":
        assert 0.9 <= y_pred[IS_POSITIVE].mean() < 0.91
    elif rule == "specificity>=0.9":
        assert 0.9 <= 1 - y_pred[~IS_POSITIVE].mean() < 0.91
    elif rule == "best mcc":
        best_mcc = max(
            matthews_corrcoef(IS_POSITIVE, y_proba >= threshold)
            for threshold in np.linspace(0.1, 0.9, 17)
        )
        assert matthews_corrcoef(IS_POSITIVE, y_pred) > best_mcc - 0.03
    elif rule == "own":
        assert (
            recalibrated_model.predict(HIGH_RISK_TABLE) == base_model.predict(HIGH_RISK_TABLE)
        ).all()
    else:
        assert recalibrated_model.card.flip_risk == (0.3 if rule == "risk>=0.3" else 0.25)


def test_second_recalibration_composes_with_the_first(model):
    recalibrated_model = mcdm_bc.recalibrate(
        mcdm_bc.recalibrate(model, make_patients(2, shift=-1)), HIGH_RISK_TABLE
    )
    assert len(recalibrated_model.card.recalibrations) == 2
    assert predict_positive_proba(recalibrated_model) == pytest.approx(
        predict_positive_proba(mcdm_bc.recalibrate(model, HIGH_RISK_TABLE))
    )
    assert model.card.recalibrations == []


def test_all_input_forms_give_the_same_intercept(model, input_paths):
    X, y = HIGH_RISK_TABLE.drop(columns="died"), HIGH_RISK_TABLE["died"]
    padded_table = pd.concat(
        [HIGH_RISK_TABLE, make_patients(0), make_patients(3).assign(died=None)], ignore_index=True
    )
    argument_lists = [
        (model, X, y),
        (model, X.to_numpy(), list(y)),
        input_paths,
        (model, HIGH_RISK_TABLE),
    ]
    intercepts = [
        mcdm_bc.recalibrate(*arguments).card.recalibrations[0]["intercept"]
        for arguments in argument_lists
    ]
    assert intercepts == pytest.approx([intercepts[0]] * 4)
    with warns_diagnostic("excluded-training-rows") as records:
        update = mcdm_bc.recalibrate(model, padded_table).card.recalibrations[0]
    assert any(re.search(r"\b4\d\d cases", str(record.message)) for record in records)
    assert update["intercept"] == pytest.approx(intercepts[0], abs=0.03)


def test_unusable_recalibration_data_is_rejected(model):
    y_proba = predict_positive_proba(model)
    for table, *expected in [
        (HIGH_RISK_TABLE.drop(columns="died"), "missing-target", "'died'"),
        (HIGH_RISK_TABLE[~IS_POSITIVE], "too-few-cases", "'yes'", "0 new cases"),
        (make_patients(0), "only-training-rows"),
        (HIGH_RISK_TABLE.assign(died=np.where(IS_POSITIVE, "dead", "no")), "unknown-name", "dead"),
        (
            HIGH_RISK_TABLE.assign(died=np.where(IS_POSITIVE, "no", "yes")),
            "negative-calibration-slope",
        ),
        (
            HIGH_RISK_TABLE.assign(died=np.where(y_proba > 0.4, "yes", "no")),
            "complete-separation",
            Option("slope", True),
        ),
        (HIGH_RISK_TABLE.assign(age=50, marker=0.02, stage="I", smoker="no"), "constant-risk"),
    ]:
        with raises_diagnostic(*expected):
            mcdm_bc.recalibrate(model, table, slope=True)
    with raises_diagnostic("index-mismatch"):
        mcdm_bc.recalibrate(model, HIGH_RISK_TABLE, HIGH_RISK_TABLE["died"][::-1])


def test_recalibrate_command(mcdm, input_paths, tmp_path):
    output_path = tmp_path / "local.skops"
    assert (
        "Recalibrated on 1,500 cases of new.csv"
        in mcdm("recalibrate", *input_paths, "-o", output_path).stdout
    )
    summary = json.loads(
        mcdm("recalibrate", *input_paths, "-o", output_path, "--format", "json").stdout
    )
    assert summary["intercept"] == pytest.approx(1.2, abs=0.3)
    assert summary["metrics"][0]["after"] == pytest.approx(1)
    assert_diagnostic(
        mcdm("predict", output_path, input_paths[1]).diagnostics, "recalibration-rows"
    )


def test_command_overwrites_neither_its_inputs_nor_a_table(mcdm, input_paths, tmp_path):
    make_patients(0).to_csv(tmp_path / "training.csv")
    for path in (*input_paths, tmp_path / "training.csv"):
        content = path.read_bytes()
        assert mcdm("recalibrate", *input_paths, "-o", path).exit_code == 2
        assert path.read_bytes() == content


def test_command_prints_multiclass_intercepts(mcdm, tmp_path):
    table = make_format_1_samples()
    table.assign(y=np.resize(list("abca"), len(table))).to_csv(tmp_path / "new.csv", index=False)
    arguments = FORMAT_1_MODELS / "nb-three-classes.skops", tmp_path / "new.csv"
    assert "intercepts 0.000 for a" in mcdm("recalibrate", *arguments, "-o", tmp_path / "m").stdout
