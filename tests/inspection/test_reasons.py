"""The attributions of `predict --why`, compared with exact Shapley values."""

import io
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import mcdm_bc
from mcdm_bc.inspection import inspector
from tests.assertions import assert_diagnostic
from tests.prediction.clinic import (
    FORMAT_1_MODELS,
    load_format_1_model,
    make_format_1_samples,
    make_patients,
    train_model,
)

SAMPLES = make_patients(3, 25).drop(columns="died")
EFFECT_COLUMNS = ["effect_1", "effect_2", "effect_3"]


def compute_shapley_values(model):
    reference = pd.DataFrame(mcdm_bc.describe(model).typical, SAMPLES.index)
    attributions, orders = dict.fromkeys(SAMPLES, 0), list(permutations(SAMPLES))
    for order in orders:
        coalitions = [reference.assign(**SAMPLES[list(order[:end])]) for end in range(5)]
        contributions = np.diff([logit(model.predict_proba(X)[:, 1]) for X in coalitions], axis=0)
        for name, contribution in zip(order, contributions, strict=True):
            attributions[name] += contribution / len(orders)
    return pd.DataFrame(attributions)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tolerance"), [("lr", 1e-9), ("gam", 1e-9), ("svm-poly", 1e-9), ("svm", 0.05)]
)
def test_reported_effects_are_the_largest_shapley_values(name, tolerance):
    model = train_model(name)
    output, expected = mcdm_bc.predict(model, SAMPLES, why=True), compute_shapley_values(model)
    for (_, row), (_, attributions) in zip(output.iterrows(), expected.iterrows(), strict=True):
        for rank in 1, 2, 3:
            if isinstance(reason := row[f"reason_{rank}"], str):
                attribution = attributions[reason.partition(" = ")[0]]
                assert row[f"effect_{rank}"] == pytest.approx(attribution, abs=tolerance)
        largest_magnitudes = np.sort(attributions.abs())[:0:-1]
        assert row[EFFECT_COLUMNS].abs().tolist() == pytest.approx(
            largest_magnitudes, abs=tolerance
        )


@pytest.mark.parametrize("name", ["lr", "lr-every-step", "xgb", "nnet", "nb-three-classes"])
def test_effects_sum_to_the_log_odds_and_do_not_depend_on_other_rows(name, monkeypatch):
    model, samples = load_format_1_model(name), make_format_1_samples(40).drop(columns="y")
    samples.loc[:3, ["x1", "site"]] = [np.nan, "elsewhere"]
    output = mcdm_bc.predict(model, samples, why=True)
    total = output[[*EFFECT_COLUMNS, "effect_rest", "typical_log_odds"]].sum(axis=1)
    assert total.tolist() == pytest.approx(logit(output["probability"]), abs=1e-5)
    monkeypatch.setattr(inspector, "_MAX_BATCH_CELLS", 42)  # seven rows at a time
    subset_output = mcdm_bc.predict(model, samples[::-2], why=True)
    pd.testing.assert_frame_equal(
        subset_output[EFFECT_COLUMNS], output[EFFECT_COLUMNS][::-2], atol=1e-6
    )


def test_predict_why_command(mcdm, tmp_path):
    rows = ["id,x1,x2,x3,size [mm],age<50,site", "a,7.5,0,0,1000,0,left", "b,,,,,,", "c,,9,,,,"]
    (tmp_path / "new.csv").write_text("\n".join(rows))
    result = mcdm("predict", FORMAT_1_MODELS / "lr.skops", tmp_path / "new.csv", "--why")
    output = pd.read_csv(io.StringIO(result.stdout))
    assert output["reason_1"].fillna("").tolist() == ["x1 = 7.5", "", "x2 = 9"]
    assert output["effect_1"].isna().tolist() == [False, True, False]
    assert_diagnostic(result.diagnostics, "attribution-method", "exact")
