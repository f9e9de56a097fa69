import numpy as np
import pytest
from scipy.stats import norm

from mcdm_bc.runs import HeldOutSamples, Predictions
from mcdm_bc.statistics.bootstrap import compute_null_error_bounds
from tests.assertions import assert_diagnostic
from tests.runs.synthetic import (
    make_samples,
    make_synthetic_run,
    simulate_predictions,
    simulate_run,
)

Y_TRUE = np.arange(200) < 80


def compute_null_error(positives, negatives):
    return np.sqrt((positives + negatives + 1) / (12 * positives * negatives))


def make_run_with_z_scores(**z_scores):
    samples = make_samples(Y_TRUE, folds=1)
    negatives, positives = (norm.ppf((np.arange(n) + 0.5) / n) for n in (120, 80))
    predictions = {}
    for name, z_score in z_scores.items():
        shift = np.sqrt(2) * norm.ppf(0.5 + z_score * compute_null_error(80, 120))
        score = np.concatenate([positives + shift, negatives])
        predictions[name] = Predictions((score > 0).astype(np.intp), score, norm.cdf(score))
    return make_synthetic_run(samples, predictions, failed={"broken": "it raised"})


def test_winner_and_inclusion_z_thresholds():
    run = make_run_with_z_scores(good=3.8, fair=2.4, poor=2.2)
    assert set(run.excluded) == {"poor", "broken"}
    assert list(run.matrix.index) == ["good", "fair", "poor"]
    assert_diagnostic(
        run.excluded["poor"], "chance-level", f"{0.5 + 2.3 * compute_null_error(80, 120):.3f}"
    )


def test_all_candidates_are_excluded_below_the_winner_threshold():
    assert set(make_run_with_z_scores(good=3.6, fair=2.4).chance_level) == {"good", "fair"}


@pytest.mark.parametrize(("group_size", "repeats"), [(1, 1), (3, 1), (1, 5)])
def test_duplicates_and_repeats_do_not_reduce_the_null_error(group_size, repeats):
    group = np.arange(200).repeat(group_size)
    bounds = compute_null_error_bounds(make_samples(Y_TRUE[group], group=group, repeats=repeats))
    assert bounds == pytest.approx([compute_null_error(80, 120)] * 2)


def test_informative_candidate_is_ranked_with_few_mixed_class_groups():
    rng = np.random.default_rng(0)
    samples = make_samples(rng.random(2000) < 0.3, group=np.arange(2000) % 8, folds=4)
    assert compute_null_error_bounds(samples)[1] == pytest.approx(compute_null_error(8, 8))
    run = make_synthetic_run(
        samples,
        {
            "real": simulate_predictions(samples, 1, rng),
            "noise": simulate_predictions(samples, 0, rng),
        },
    )
    assert list(run.excluded) == ["noise"]


def test_single_class_splits_exclude_candidates_for_undefined_auc():
    rows, y_true = np.arange(20), np.repeat([0, 1], 10)
    samples = HeldOutSamples(
        ("B", "M"), y_true, rows, rows, y_true, np.array([0, 0]), np.array([10, 10])
    )
    run = make_synthetic_run(
        samples, {"a": simulate_predictions(samples, 5, np.random.default_rng(0))}
    )
    assert_diagnostic(run.excluded["a"], "undefined-auc")


@pytest.mark.slow
def test_random_scores_rarely_pass_the_chance_test():
    separations = dict.fromkeys("abcdef", 0.0)
    runs = (
        simulate_run(separations, n=120, seed=seed, split_options={"folds": 5})
        for seed in range(150)
    )
    assert sum(len(run.excluded) < len(separations) for run in runs) <= 3
