"""The threshold rule of an existing score, with and without a stated cut-off."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import recall_score

import mcdm_bc
from mcdm_bc.diagnostics import Option
from tests.assertions import assert_diagnostic, raises_diagnostic

pytestmark = pytest.mark.filterwarnings("ignore::mcdm_bc.NoticeWarning")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    news = (4 + 2 * x + rng.normal(size=300)).round()
    return pd.DataFrame({"x": x, "NEWS": news, "died": (rng.random(300) < expit(2 * x - 1)) * 1})


def evaluate_table(table, baseline, **study):
    options = {"models": ["nb"], "resamplers": ["none"], "probes": False, "jobs": 1}
    return mcdm_bc.evaluate(table, "died", baseline=baseline, folds=3, repeats=1, **options | study)


def get_recall(source, name="NEWS", **options):
    return mcdm_bc.rank(source, **options).matrix.frame.loc[name, "recall"]


def test_stated_cutoff_is_kept_unless_the_cutoff_option_replaces_it(table, tmp_path):
    evaluate_table(table, "NEWS>=8", out=tmp_path / "run")
    run = mcdm_bc.load_run(tmp_path / "run")
    expected = pytest.approx(recall_score(table["died"], table["NEWS"] >= 8))
    assert run.matrix.loc["NEWS", "recall"] == get_recall(run) == expected

    screening = mcdm_bc.rank(run, "screening")
    assert screening.matrix.frame.loc["NEWS", "recall"] == expected
    assert screening.matrix.frame.loc["nb", "recall"] > 0.9
    # The recalls differ, so weights that assume equal recalls do not apply.
    assert_diagnostic(screening.notices, "fallback-weights")

    replaced = mcdm_bc.rank(run, cutoff="recall>=0.9")
    assert replaced.matrix.frame.loc["NEWS", "recall"] > 0.88
    assert_diagnostic(replaced.notices, "stated-cutoff-replaced", Option("cutoff"), "NEWS")


def test_stated_reversed_cutoff_takes_precedence_over_the_study_rule(table):
    run = evaluate_table(table.assign(NEWS=-table["NEWS"]), "NEWS<=-8", recall=0.95)
    assert run.rule_texts == {"nb": "recall>=0.95", "NEWS": "own"}
    assert get_recall(run) == pytest.approx(recall_score(table["died"], table["NEWS"] >= 8))


@pytest.mark.parametrize(
    ("study", "rule"), [({"recall": 0.95}, "recall>=0.95"), ({"threshold": 0.05}, "risk>=0.05")]
)
def test_study_rule_applies_to_models_and_baselines(table, tmp_path, study, rule):
    run = evaluate_table(table, "NEWS", out=tmp_path / "run", **study)
    assert run.rule_texts == {"nb": rule, "NEWS": rule}
    assert get_recall(tmp_path / "run", criteria="confirmation") > 0.93


def test_score_keeps_a_stated_cutoff_under_a_criteria_rule(table, tmp_path):
    (path := tmp_path / "c.toml").write_text('cutoff = "risk>=0.1"\n[criteria]\nrecall = "H"\n')
    table = table.assign(stated=expit(table["x"]), other=expit(table["x"] - 1))
    run = mcdm_bc.score(table, "died", columns=["NEWS>=8", "stated>=80%", "other"])
    recalls = mcdm_bc.rank(run, path).matrix.frame["recall"]
    for name, threshold in {"NEWS": 8, "stated": 0.8, "other": 0.1}.items():
        assert recalls[name] == pytest.approx(recall_score(table["died"], table[name] >= threshold))


def test_percentage_cutoff_on_a_column_of_percentage_points_is_rejected(table):
    table = table.assign(risk=100 * expit(table["x"]))
    with raises_diagnostic("cutoff-unit-mismatch", '"risk>=20"'):
        mcdm_bc.score(table, "died", columns=["risk>=20%"])
    recall = mcdm_bc.score(table, "died", columns=["risk>=20"]).matrix.loc["risk", "recall"]
    assert recall == pytest.approx(recall_score(table["died"], table["risk"] >= 20))


def test_two_cutoffs_need_two_columns(table):
    with raises_diagnostic("duplicate-baseline", "NEWS"):
        evaluate_table(table, ["NEWS>=5", "NEWS>=8"])
    run = evaluate_table(table.assign(copy=table["NEWS"]), ["NEWS>=5", "copy>=8"])
    assert run.matrix.loc["NEWS", "recall"] > run.matrix.loc["copy", "recall"]


@pytest.mark.slow
def test_report_names_the_stated_cutoff(table):
    methods = mcdm_bc.report(evaluate_table(table, "NEWS>=8")).methods
    assert "called positive at NEWS>=8" in " ".join(methods.values())


@pytest.mark.parametrize("code", [99, -99])
def test_missing_value_code_in_an_existing_score_is_rejected(table, code):
    table = table.assign(NEWS=table["NEWS"].mask(table.index % 50 == 3, code))
    with raises_diagnostic("missing-prediction-code", code):
        evaluate_table(table, "NEWS>=8")
    with raises_diagnostic("missing-prediction-code", code):
        mcdm_bc.score(table, "died", columns=["NEWS>=8"])
    assert (
        "NEWS" in mcdm_bc.score(table[table["NEWS"] != code], "died", columns=["NEWS"]).matrix.index
    )
