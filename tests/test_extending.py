"""A metric or splitter that is registered from outside the package reaches every output."""

import json

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mean_absolute_error
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    PredefinedSplit,
    RepeatedStratifiedKFold,
    TimeSeriesSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import mcdm_bc
from mcdm_bc.persistence import save_run
from mcdm_bc.runs import CandidateResult, make_run
from tests import datasets
from tests.assertions import raises_diagnostic

X, Y = datasets.make_numeric()
RISK_ERROR = mcdm_bc.Metric(
    "risk_gap",
    "gap",
    "min",
    "fraction",
    0.02,
    "Mean distance of the risk from the outcome",
    needs="risks",
    value=lambda evidence: evidence.mean(np.abs(evidence.risk - evidence.truth)),
)


class OddAndEven(mcdm_bc.Splitter):
    def splits(self, sample, seed):
        rows = np.arange(len(sample.y))
        return [(rows[::2], rows[1::2]), (rows[1::2], rows[::2])]

    def describe(self, sample):
        return "odd rows against even ones"


def evaluate(**settings):
    folds = None if "splitter" in settings else 3
    return datasets.evaluate(X, Y, **{"folds": folds, "models": ["lr", "nb"]} | settings)


@pytest.mark.usefixtures("blank_charts")
def test_custom_metric_and_splitter_reach_ranking_bootstrap_json_and_report(
    monkeypatch, mcdm, tmp_path
):
    monkeypatch.setitem(mcdm_bc.METRICS, RISK_ERROR.name, RISK_ERROR)
    run = evaluate(splitter=OddAndEven(), criteria={"risk gap": "VH"}, out=tmp_path)
    errors = {
        candidate.name: mean_absolute_error(run.cases.y_true, candidate.predictions.probability)
        for candidate in run.candidates
    }
    ranking = mcdm_bc.rank(run)
    assert ranking.values["risk_gap"].to_dict() == pytest.approx(errors)
    assert ranking.winners == [min(errors, key=errors.get)]
    assert set(run.cases.sample_index[run.cases.split_index == 0] % 2) == {1}
    assert run.bootstrap.select_criteria(["risk_gap"]).replicates.std(axis=0).min() > 0

    explanation = json.loads(mcdm("explain", tmp_path, "--format", "json").stdout)
    interval = explanation["statistics"]["intervals"]["lr"]["risk_gap"]
    assert interval["low"] < errors["lr"] < interval["high"]
    assert explanation["acceptability"]["held_fixed"] == []
    assert explanation["data"]["tested_by"] == "odd rows against even ones"
    page = mcdm_bc.report(run).html
    assert "odd rows against even ones" in page
    assert f"{errors['lr']:.3f}" in page
    validated_metrics = mcdm_bc.fit(tmp_path, None, X, Y).card.validated
    assert validated_metrics["risk_gap"] == pytest.approx(min(errors.values()))


def test_saved_run_gains_a_registered_metric_and_keeps_an_unregistered_one(monkeypatch, tmp_path):
    evaluate(out=tmp_path / "before")
    with monkeypatch.context() as patch:
        patch.setitem(mcdm_bc.METRICS, RISK_ERROR.name, RISK_ERROR)
        expected_run = evaluate(out=tmp_path / "during")
        extended_run = mcdm_bc.explain(tmp_path / "before", {"risk_gap": "H"}).run
        np.testing.assert_allclose(
            extended_run.bootstrap.replicates, expected_run.bootstrap.replicates
        )
    stored_values = mcdm_bc.load_run(tmp_path / "during").matrix["risk_gap"]
    assert stored_values.equals(expected_run.matrix["risk_gap"])


@pytest.mark.parametrize(
    ("splitter", "repeats"),
    [
        (RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=1), 2),
        (TimeSeriesSplit(2), 1),
        (PredefinedSplit(np.arange(len(Y)) % 3), 1),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_scikit_learn_splitters_match_cross_val_score(splitter, repeats):
    run = evaluate(splitter=splitter, models={"lr": {"grid": {}}})
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    expected = cross_val_score(pipeline, X, Y, cv=splitter, scoring="roc_auc").mean()
    assert run.matrix.loc["lr", "roc_auc"] == pytest.approx(expected)
    assert len(set(run.cases.repeat_by_split)) == repeats
    assert mcdm_bc.fit(run, "lr", X, Y).score(X, Y) > 0.7


def test_splitter_that_divides_a_group_is_rejected():
    groups = np.arange(len(Y)) // 2
    assert not evaluate(splitter=GroupKFold(3), groups=groups).failed
    with raises_diagnostic("invalid-split"):
        evaluate(splitter=KFold(3, shuffle=True, random_state=0), groups=groups)


def test_fit_requires_a_splitter_with_custom_inner_splits(tmp_path):
    evaluate(splitter=TimeSeriesSplit(2), out=tmp_path)
    with raises_diagnostic("object-not-stored", "splitter="):
        mcdm_bc.fit(tmp_path, "lr", X, Y)
    assert mcdm_bc.fit(tmp_path, "lr", X, Y, splitter=TimeSeriesSplit(2)).score(X, Y) > 0.7


@pytest.mark.usefixtures("blank_charts")
def test_run_without_a_study_can_be_ranked_explained_and_reported(tmp_path, mcdm):
    run = evaluate()
    candidates = [
        CandidateResult(c.name, c.name, "none", None, c.predictions, ()) for c in run.candidates
    ]
    save_run(make_run(run.data, run.cases, candidates), tmp_path)
    assert mcdm_bc.rank(tmp_path, "clinical").flows.equals(mcdm_bc.rank(run, "clinical").flows)
    for command in ("rank", "explain"):
        assert mcdm(command, tmp_path).exit_code == 0
    assert "lr" in mcdm_bc.report(tmp_path).html
    with raises_diagnostic("external-predictions"):
        mcdm_bc.fit(tmp_path)
