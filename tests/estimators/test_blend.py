import json
import zipfile

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.naive_bayes import GaussianNB

import mcdm_bc
from mcdm_bc.estimators.blend import (
    compute_blend_scores,
    convert_to_probabilities,
    fit_blend_weights,
)
from mcdm_bc.estimators.linear import LinearClassifier
from mcdm_bc.evaluation import tasks
from mcdm_bc.evaluation.plan import Task
from mcdm_bc.evaluation.tasks import iter_blend_outcomes
from tests import datasets
from tests.assertions import assert_diagnostic, raises_diagnostic

MODELS = ["lr", "nb", "knn", "blend"]


def get_candidates(run):
    return {candidate.name: candidate for candidate in run.candidates}


def get_member_names(models, **options):
    plan = datasets.make_plan(*datasets.make_numeric(), models=models, **options)
    return {
        candidate.name: [member.name for member in candidate.members]
        for candidate in plan.candidates
    }


def test_weights_match_logistic_regression_on_a_large_sample():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(40_000, 3))
    y = (rng.random(40_000) < expit(logits @ [0.9, 0.3, -0.5])).astype(int)
    reference = LogisticRegression(C=np.inf, fit_intercept=False).fit(logits[:, :2], y)
    weights = fit_blend_weights(list(expit(logits).T), y)
    np.testing.assert_allclose(weights, [*reference.coef_[0], 0], atol=0.01)


def test_independent_multiclass_members_get_unit_weights():
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=2_000)
    views = [np.exp(rng.normal(size=(2_000, 3)) + np.eye(3)[y]) for _ in range(2)]
    probabilities = [view / view.sum(axis=1, keepdims=True) for view in views]
    weights = fit_blend_weights(probabilities, y)
    np.testing.assert_allclose(weights, 1, atol=0.12)  # Bayes' rule multiplies them
    assert (
        log_loss(y, convert_to_probabilities(compute_blend_scores(probabilities, weights)))
        < log_loss(y, probabilities[0]) - 0.1
    )


def test_blend_sums_member_log_odds_and_costs_without_refitting(trained):
    run = datasets.evaluate(*datasets.make_mixed(200), models=MODELS, holdout=0.3, probes=True)
    assert trained == ["lr", "nb", "knn"]
    candidates = get_candidates(run)
    weights = candidates["blend"].fit_records[0].params
    log_odds = sum(
        weight * logit(candidates[name].predictions.probability) for name, weight in weights.items()
    )
    np.testing.assert_allclose(candidates["blend"].predictions.probability, expit(log_odds))
    member_rows = run.matrix.loc[[name for name, weight in weights.items() if weight]]
    for cost in ("predict_time", "latency"):
        assert run.matrix.loc["blend", cost] == pytest.approx(member_rows[cost].sum())
    assert run.matrix.loc["blend", "fit_time"] > member_rows["fit_time"].sum()
    assert run.matrix.loc["blend"].notna().all()
    assert mcdm_bc.rank(run, "deployment").winners != ["blend"]


@pytest.mark.parametrize("make_dataset", [datasets.make_mixed, datasets.make_multiclass])
@pytest.mark.parametrize("calibrate", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_fit_reproduces_the_evaluated_blend(make_dataset, calibrate, tmp_path):
    X, y = make_dataset(180)
    test_path = datasets.write_csv(tmp_path / "later.csv", X[120:], y[120:])
    train_path = datasets.write_csv(tmp_path / "earlier.csv", X[:120], y[:120])
    models = ["gam", "gp", "nets", "lasso", "blend"]
    run = datasets.evaluate(
        train_path, "outcome", test=test_path, models=models, calibrate=calibrate
    )
    mcdm_bc.fit(run, "blend").save(tmp_path / "blend.skops")
    model = mcdm_bc.load_model(tmp_path / "blend.skops")
    candidate_result = get_candidates(run)["blend"]
    y_proba = model.predict_proba(X[120:])
    y_proba = y_proba[:, 1] if y_proba.shape[1] == 2 else y_proba
    np.testing.assert_allclose(y_proba, candidate_result.predictions.probability, atol=1e-9)
    labels = np.array(run.cases.classes)[candidate_result.predictions.label]
    assert model.predict(X[120:]).tolist() == labels.tolist()
    assert model.card.params == candidate_result.fit_records[0].params
    assert model.card.holds_rows is False
    assert b"mcdm_bc" not in zipfile.ZipFile(tmp_path / "blend.skops").read("schema.json")


def test_blend_of_identical_members_has_their_ablations_and_importance():
    models = {"lr": {}, "twin": "lr", "blend": {}}
    run = datasets.evaluate(*datasets.make_mixed(200), models=models, probes=True, importance=True)
    criteria = ["roc_auc", "samples_needed", "scaling_impact", "tuning_impact", "noise_tolerance"]
    np.testing.assert_allclose(*run.matrix.loc[["blend", "lr"], criteria].to_numpy(), atol=1e-9)
    blend, lr = (
        [importance.mean for importance in get_candidates(run)[name].importance]
        for name in ("blend", "lr")
    )
    np.testing.assert_allclose(blend, lr, atol=1e-9)


def test_ablation_aucs_are_computed_from_blended_predictions():
    plan = datasets.make_plan(*datasets.make_mixed(200), models=MODELS, holdout=0.4, probes=True)
    outcomes = {task: tasks.TaskRunner(plan)(task) for task in plan.iter_tasks()}
    blend = dict(iter_blend_outcomes(plan, outcomes))[Task(0, 3)]
    y, weights = plan.dataset.y[plan.splits[0].test], list(blend.fit_record.params.values())
    for ablation, ablation_weights in (
        ("noisy", weights),
        ("unscaled", weights),
        ("untuned", [1, 1, 1]),
    ):
        probabilities = np.column_stack(
            [outcome.probabilities[f"probe {ablation}"] for outcome in outcomes.values()]
        )
        logits = logit(probabilities.clip(1e-6, 1 - 1e-6))
        assert getattr(blend.ablation_scores, ablation) == pytest.approx(
            roc_auc_score(y, logits @ ablation_weights)
        )


def test_adding_a_blend_to_a_finished_run_refits_no_member(tmp_path, trained):
    options = {"probes": True, "out": tmp_path / "run"}
    datasets.evaluate(*datasets.make_mixed(), models=MODELS[:3], **options)
    trained.clear()
    resumed_run = datasets.evaluate(*datasets.make_mixed(), models=MODELS, **options)
    assert not trained
    fresh_run = datasets.evaluate(*datasets.make_mixed(), models=MODELS, probes=True)
    assert datasets.get_untimed_matrix(resumed_run).equals(datasets.get_untimed_matrix(fresh_run))


def test_blend_follows_the_threshold_rule():
    run = datasets.evaluate(*datasets.make_numeric(300), models=MODELS)
    recalls = [
        mcdm_bc.rank(run, {"recall": "H"}, cutoff=rule).matrix.frame.loc["blend", "recall"]
        for rule in ("specificity>=0.97", "recall>=0.95")
    ]
    assert recalls[0] < 0.75 < 0.9 < recalls[1]


def test_default_and_explicit_members():
    assert get_member_names(MODELS)["blend"] == ["lr", "nb", "knn"]
    assert list(get_member_names(["blend"])) == [*get_member_names(["blend"])["blend"], "blend"]
    assert get_member_names(["blend"])["blend"] == get_member_names(None, resamplers=None)["blend"]
    explicit_members = get_member_names(
        {"lr": {}, "two": {"model": "blend", "members": ["NB", "lr"]}, "knn": {}}
    )
    assert explicit_members == {"lr": [], "knn": [], "nb": [], "two": ["nb", "lr"]}
    variant_members = get_member_names(
        ["lr", "nb", "blend"], resamplers=["rus"], variants={"a": {}, "b": {}}
    )
    assert variant_members["blend+rus@b"] == ["lr+rus@b", "nb+rus@b"]


def test_default_study_resamples_only_the_papers_models():
    default_members = get_member_names(None, resamplers=None)
    resampled_models = {name.removesuffix("+enus") for name in default_members if "+" in name}
    assert resampled_models == {"svm", "knn", "lr", "nb", "rf", "xgb"}
    assert resampled_models | {"gam", "et", "lasso", "blend"} <= set(default_members)
    assert "blend+smote" in get_member_names(None, resamplers=["smote"])


@pytest.mark.parametrize(
    ("models", "code", "value"),
    [
        ({"blend": {"members": ["lr"]}}, "invalid-members", "members of blend"),
        ({"blend": {"members": ["lr", "lr"]}}, "invalid-members", "members of blend"),
        ({"blend": {"members": []}}, "empty-list", "members"),
        ({"blend": {"members": ["lr", "gan"]}}, "unknown-name", "model 'gan'"),
        ({"blend": {"members": ["lr", "blend"]}}, "nested-blend", "members of blend"),
        ({"blend": {"grid": {"C": [1]}}}, "unknown-name", "parameter 'C'"),
        ({"lr": {"members": ["nb", "knn"]}}, "inapplicable-option", "[models.lr]"),
        ({"lr": {"resamplers": ["smote"]}}, "unknown-name", "resampler 'smote'"),
    ],
)
def test_invalid_blend_config_is_rejected(models, code, value):
    with raises_diagnostic(code, value):
        get_member_names(models)


def test_evaluate_and_fit_skip_a_failed_member():
    X, y = datasets.make_numeric()
    run = datasets.evaluate(X, y, models=MODELS, resamplers=["class-weight"])
    assert_diagnostic(run.notices, "blend-member-failed", "knn+class-weight")
    model = mcdm_bc.fit(run, "blend+class-weight", X, y)
    assert list(model.card.params) == ["lr+class-weight", "nb+class-weight"]
    assert model.card.holds_rows is False
    single_member_run = datasets.evaluate(
        X, y, models=["lr", "knn", "blend"], resamplers=["class-weight"]
    )
    assert_diagnostic(single_member_run.failed["blend+class-weight"], "too-few-blend-members")


def test_fitted_blend_calls_each_member_once(monkeypatch):
    X, y = datasets.make_numeric()
    model = mcdm_bc.fit(datasets.evaluate(X, y, models=["lr", "nb", "blend"]), "blend", X, y)
    calls, decision_function = [], LinearClassifier.decision_function
    monkeypatch.setattr(
        LinearClassifier,
        "decision_function",
        lambda *args: calls.append(1) or decision_function(*args),
    )
    model.predict_proba(X)
    assert len(calls) == 1


def test_custom_estimator_can_be_a_member(tmp_path):
    X, y = datasets.make_numeric()
    run = datasets.evaluate(
        X, y, models=["lr", {"mine": GaussianNB()}, "blend"], out=tmp_path / "r"
    )
    with raises_diagnostic("object-not-stored", "estimator={'mine': ...}"):
        mcdm_bc.fit(tmp_path / "r", "blend", X, y)
    refitted_model = mcdm_bc.fit(tmp_path / "r", "blend", X, y, estimator={"mine": GaussianNB()})
    assert (
        refitted_model.predict_proba(X) == mcdm_bc.fit(run, "blend", X, y).predict_proba(X)
    ).all()


@pytest.mark.slow
def test_explain_lists_members_and_weights(mcdm, tmp_path):
    run = datasets.evaluate(*datasets.make_numeric(), models=MODELS, out=tmp_path / "run")
    weights = [training.params for training in get_candidates(run)["blend"].fit_records]
    means = {name: np.mean([fold_weights[name] for fold_weights in weights]) for name in MODELS[:3]}
    explanation = json.loads(mcdm("explain", tmp_path / "run", "--format", "json").stdout)
    assert explanation["blend"] == {"blend": pytest.approx(means)}
    assert f"{means['knn']:.3f}" in mcdm("explain", tmp_path / "run", "--all").stdout
    assert "The candidate blend combined lr, nb and knn." in mcdm_bc.report(run).html


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_auc_is_at_chance_on_random_labels(seed):
    X, y = datasets.make_numeric(200, separation=0, seed=seed, column_count=10)
    run = datasets.evaluate(X, y, models=["lr", "knn", "gam", "gp", "blend"], folds=5)
    assert run.matrix.loc["blend", "roc_auc"] == pytest.approx(0.5, abs=0.1)
    assert "blend" in run.chance_level
