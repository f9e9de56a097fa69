"""The output of `describe`, evaluated in Python and in a spreadsheet, matches `predict`."""

import io
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import mcdm_bc
from mcdm_bc.inspection import inspector
from tests.assertions import raises_diagnostic
from tests.prediction.clinic import (
    FAST_OPTIONS,
    FORMAT_1_MODELS,
    load_format_1_model,
    make_format_1_samples,
    make_patients,
    train_model,
)


def add_histology_and_dates(table):
    rng = np.random.default_rng(len(table))
    days = pd.to_timedelta(rng.integers(3000, size=len(table)), "D")
    return table.assign(
        histology=[
            f"type {chr(97 + number % 26) * (1 + number // 26)}"
            for number in rng.integers(35, size=len(table))
        ],
        seen=(pd.Timestamp("2010-01-01") + days).strftime("%Y-%m-%d"),
    )


def make_edge_case_patients():
    table = add_histology_and_dates(make_patients(7, 120)).astype({"age": float})
    table.loc[:5, "age"] = [np.nan, 0, 400, -900, 9000, 18]
    table.loc[6:8, "stage"] = table.loc[8:10, "histology"] = table.loc[11, "smoker"] = "new"
    table.loc[12, ["smoker", "histology", "seen"]] = np.nan
    return table


def train_wide_model():
    table = add_histology_and_dates(make_patients(0, 700))
    run = mcdm_bc.evaluate(table, "died", models=["lr"], keep=["seen"], **FAST_OPTIONS)
    return mcdm_bc.fit(run, "lr", table, "died", groups="none")


LINEAR_MODEL_FACTORIES = {
    "lr": train_model,
    "lasso": lambda: train_model("lasso"),
    "svm-linear": lambda: train_model("svm-linear"),
    "clipped": lambda: train_model("nnet"),
    "uncalibrated": lambda: train_model(calibrate=False),
    "resampled and rotated": lambda: train_model(resamplers=["smote"], preprocessing={"pca": 1}),
    "recalibrated": lambda: mcdm_bc.recalibrate(
        train_model(), make_patients(1, shift=1), slope=True
    ),
    "dates and many levels": train_wide_model,
}


def mark_slow_except(fast_names, names):
    return [
        pytest.param(name, marks=() if name in fast_names else pytest.mark.slow) for name in names
    ]


@pytest.fixture(scope="module", params=mark_slow_except(["lr", "clipped"], LINEAR_MODEL_FACTORIES))
def linear_model(request, tmp_path_factory):
    """The model's path, new samples with the training table's columns, and their probabilities."""
    model = LINEAR_MODEL_FACTORIES[request.param]()
    path = tmp_path_factory.mktemp("linear") / "model.skops"
    model.save(path)
    samples = make_edge_case_patients().reindex(columns=model.schema.columns)
    return path, samples, model.predict_proba(samples)[:, 1]


def evaluate_printed_equation(stdout, sample):
    lines = [re.split(r" {2,}", line.strip()) for line in stdout.split("\n\n")[1].splitlines()[2:]]
    total, lower_bound, upper_bound = 0, -np.inf, np.inf
    for number, term, *rest in lines:
        if term == "always":
            total += float(number)
        elif term == "is the least sum":
            lower_bound = float(number)
        elif term == "is the greatest sum":
            upper_bound = float(number)
        elif term.startswith("×"):
            value = sample[term[2:].removesuffix(" in days from 1970")]
            if isinstance(value, str):
                value = (pd.Timestamp(value) - pd.Timestamp("1970-01-01")).days
            total += float(rest[-1]) if pd.isna(value) else float(number) * value
        else:
            name, condition = re.fullmatch("if (.*?) is (.*)", term).groups()
            if pd.isna(sample[name]):
                applies = condition.startswith("missing")
            elif any(line[1] == f"if {name} is {sample[name]}" for line in lines):
                applies = condition == sample[name]
            else:
                applies = condition.endswith("anything else")
            total += float(number) if applies else 0
    return expit(np.clip(total, lower_bound, upper_bound))


def test_printed_equation_reproduces_the_probabilities(linear_model, mcdm, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    path, samples, y_proba = linear_model
    stdout = mcdm("describe", path).stdout
    assert [
        evaluate_printed_equation(stdout, sample) for _, sample in samples.iterrows()
    ] == pytest.approx(y_proba, abs=1e-6)


@pytest.mark.skipif(not shutil.which("ssconvert"), reason="needs Gnumeric")
def test_spreadsheet_formula_reproduces_the_probabilities(linear_model, mcdm, tmp_path):
    path, samples, y_proba = linear_model
    formula = mcdm("describe", path, "--formula").stdout.strip()
    workbook = openpyxl.Workbook()
    workbook.active.append([*samples, "risk"])
    typed_samples = samples.assign(
        **{name: pd.to_datetime(samples[name]) for name in samples if name == "seen"}
    )
    for row, sample in enumerate(typed_samples.itertuples(index=False), 2):
        row_formula = re.sub(r"\b([A-Z])2\b", rf"\g<1>{row}", formula)
        workbook.active.append([*(None if pd.isna(cell) else cell for cell in sample), row_formula])
    workbook.save(tmp_path / "cases.xlsx")
    subprocess.run(["ssconvert", "--recalc", "cases.xlsx", "cases.csv"], cwd=tmp_path, check=True)
    assert pd.read_csv(tmp_path / "cases.csv")["risk"].tolist() == pytest.approx(y_proba, abs=1e-6)


@pytest.mark.slow
def test_odds_ratios_match_unpenalized_logistic_regression():
    table = make_patients(0).dropna()
    steps = make_column_transformer(
        (OneHotEncoder(drop="first"), ["stage", "smoker"]), remainder="passthrough"
    )
    pipeline = make_pipeline(steps, LogisticRegression(C=np.inf, solver="newton-cholesky"))
    run = mcdm_bc.evaluate(
        table, "died", models={"plain": pipeline}, calibrate=False, **FAST_OPTIONS
    )
    terms = mcdm_bc.describe(mcdm_bc.fit(run, "plain", table, "died", groups="none")).table
    pipeline.fit(table.iloc[:, :4], table["died"])
    stage_2, stage_3, smoker, age, marker = pipeline[-1].coef_[0]
    assert terms["odds_ratio"][1:].tolist() == pytest.approx(
        np.exp([age, marker / 100, 0, stage_2, stage_3, 0, smoker]), rel=1e-4
    )
    assert terms["per"].dropna().tolist() == [1, 0.01]
    assert terms["if_missing"].isna().all()  # this pipeline rejects missing values


FORMAT_1_KINDS = {
    **dict.fromkeys(["lr", "lr-recall", "lr-rfe", "lr-uncalibrated", "bagged-lr"], "equation"),
    **dict.fromkeys(["svm-linear", "svm-linear-large", "own-pipeline"], "equation"),
    "lr-every-step": "curves",
}


@pytest.mark.parametrize(
    "name", mark_slow_except(["lr", "dt"], sorted(p.stem for p in FORMAT_1_MODELS.glob("*.skops")))
)
def test_format_1_models_are_described(name, monkeypatch):
    monkeypatch.setattr(inspector, "_MAX_TEST_SAMPLES", 300)
    model, samples = load_format_1_model(name), make_format_1_samples(30)
    description = mcdm_bc.describe(model)
    assert description.kind == FORMAT_1_KINDS.get(name, "drivers")
    assert "estimated from their ranges" in str(description)
    if description.kind == "equation":
        terms = description.table.set_index("term")
        total = terms.loc["constant", "coefficient"] + sum(
            row.coefficient
            * (samples[row.feature] == row.level if row.level else samples[row.feature])
            for row in terms.fillna({"level": ""}).itertuples()
            if row.Index in ("number", "level")
        )
        assert expit(total).tolist() == pytest.approx(model.predict_proba(samples)[:, 1], abs=1e-6)


def test_additive_curves_sum_to_the_log_odds():
    model = train_model("gam")
    description = mcdm_bc.describe(model).to_json()
    points = pd.DataFrame(description["curves"])
    sampled_curves = [
        curve.sample(50, replace=True, random_state=len(curve))
        for _, curve in points.groupby("feature")
    ]
    samples = pd.DataFrame(
        {curve["feature"].iloc[0]: curve["value"].to_numpy() for curve in sampled_curves}
    )
    total = logit(description["typical_risk"]) + sum(
        curve["log_odds"].to_numpy() for curve in sampled_curves
    )
    y_proba = model.predict_proba(samples.replace("(missing)", None))[:, 1]
    assert description["kind"] == "curves"
    assert y_proba == pytest.approx(expit(total), abs=1e-9)
    with raises_diagnostic("no-equation"):
        mcdm_bc.describe(model).formula()


def test_partial_dependence_detects_a_pure_interaction():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(500, 4)), columns=["noise", "a", "more", "b"])
    table["died"] = np.where(table["a"] * table["b"] + rng.normal(0, 0.2, 500) > 0, "yes", "no")
    dependence_table = mcdm_bc.describe(train_model("svm", table)).table
    assert set(dependence_table["feature"][:2]) == {"a", "b"}
    assert dependence_table["moves_risk"][1] > 3 * dependence_table["moves_risk"][2]


def test_blend_description_lists_its_members():
    table = make_patients(0)
    run = mcdm_bc.evaluate(table, "died", models=["lr", "nb", "dt", "blend"], **FAST_OPTIONS)
    model = mcdm_bc.fit(run, "blend", table, "died", groups="none")
    for classifier in model, mcdm_bc.recalibrate(model, make_patients(1)):
        description = mcdm_bc.describe(classifier)
        assert description.members == {
            name: weight for name, weight in model.card.params.items() if weight
        }
        assert f"{description.members['lr']:g} × lr" in str(description)


def test_model_card_discloses_no_individual_value():
    table = make_patients(0).assign(income=np.random.default_rng(0).lognormal(10, 1, 400))
    values = train_model(table=table).card.population["income"]["values"]
    assert not set(values) & set(table["income"].round())
    assert values[4] == pytest.approx(table["income"].median(), rel=0.03)
    assert (table["income"] > values[-1]).sum() >= 4


@pytest.mark.parametrize(
    "name", mark_slow_except(["lr-every-step"], ["lr", "lr-every-step", "nb-three-classes"])
)
def test_describe_writes_every_format_and_the_chart(name, mcdm, tmp_path):
    path = FORMAT_1_MODELS / f"{name}.skops"
    description = json.loads(mcdm("describe", path, "--format", "json", "-o", tmp_path).stdout)
    row_count = len(description[description["kind"]])
    assert (
        len(pd.read_csv(io.StringIO(mcdm("describe", path, "--format", "csv").stdout))) == row_count
    )
    assert mcdm("describe", path, "--format", "markdown").stdout.count("\n") == row_count + 2
    assert mcdm("describe", path, "--format", "latex").stdout.count(r"\\") == row_count + 1
    assert "x1" in "".join(ElementTree.parse(tmp_path / "effects.svg").getroot().itertext())


def test_feature_limit_applies_only_to_nonlinear_models(monkeypatch):
    monkeypatch.setattr(inspector, "_MAX_FEATURES", 5)
    assert mcdm_bc.describe(load_format_1_model("lr")).kind == "equation"
    with raises_diagnostic("too-many-features", "up to 5"):
        mcdm_bc.describe(load_format_1_model("dt"))


def test_hashed_levels_give_no_equation():
    table = make_patients(0).assign(patient_name=[f"A. Name{number % 90}" for number in range(400)])
    run = mcdm_bc.evaluate(table, "died", models=["lr"], keep=["patient_name"], **FAST_OPTIONS)
    description = str(mcdm_bc.describe(mcdm_bc.fit(run, "lr", table, "died", groups="none")))
    assert "patient_name are stored only as digests" in description
    assert "A. Name" not in description
