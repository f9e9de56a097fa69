"""The four usability criteria and their replicates, from each split's held-out ROC AUCs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcdm_bc.arrays import Floats, safe_divide
from mcdm_bc.statistics.hypothesis_tests import compute_corrected_variance

USABILITY_CRITERIA = ("samples_needed", "scaling_impact", "tuning_impact", "noise_tolerance")
CHANCE_AUC = 0.5
_TARGET_GAIN_FRACTION = 0.9
CENSORED_SIZE_FACTOR = 2  # times the full training size, for a curve that never reaches the target


@dataclass(frozen=True)
class AblationScores:
    """One candidate's ROC AUCs in one split, for the ablations and the learning curve."""

    sizes: tuple[int, ...]  # the learning curve's sizes, followed by the full training size
    full_train: float  # fitted on all training rows
    tuned: float  # on large data, this and the next three are fitted on one subsample
    untuned: float
    unscaled: float
    noisy: float
    curve: tuple[float, ...]  # below the full size


@dataclass(frozen=True, eq=False)
class UsabilityResult:
    """The learning curves and usability criteria of all candidates."""

    sizes: Floats
    curves: Floats  # shape (candidates, sizes), after isotonic regression
    estimate: Floats  # shape (candidates, usability criteria)
    replicates: Floats  # shape (replicates, candidates, usability criteria)


def estimate_usability(
    ablation_scores: Sequence[Sequence[AblationScores]],
    n_replicates: int,
    test_train_ratio: float,
    seed: int,
    split_weights: Floats | None = None,
) -> UsabilityResult:
    """Return the learning curves and usability criteria from `ablation_scores`.

    `ablation_scores` is indexed by candidate, then split. The AUCs are averaged over the splits
    first, with any `split_weights`. Each of the `n_replicates` replicates adds Gaussian noise,
    drawn with `seed`, with the covariance of those means corrected for `test_train_ratio`.
    """
    aucs = np.array(
        [
            [
                (
                    split_scores.untuned,
                    split_scores.unscaled,
                    split_scores.noisy,
                    split_scores.tuned,
                    *split_scores.curve,
                    split_scores.full_train,
                )
                for split_scores in candidate_scores
            ]
            for candidate_scores in ablation_scores
        ]
    ).swapaxes(0, 1)
    is_usable = ~np.isnan(aucs[..., -1]).all(axis=1)  # a split's test rows may lack a class
    averaging_weights = np.ones(len(aucs)) if split_weights is None else split_weights[: len(aucs)]
    aucs, averaging_weights = (
        (aucs[is_usable], averaging_weights[is_usable])
        if is_usable.any()
        else (aucs, averaging_weights + 1)
    )
    train_sizes = np.mean(
        [split_scores.sizes for split_scores in ablation_scores[0]], axis=0
    ).round()
    mean_aucs, n_splits = np.average(aucs, axis=0, weights=averaging_weights), len(aucs)
    normal_deviates = np.random.default_rng([seed, 2]).normal(size=(n_replicates, n_splits))
    normal_deviates *= averaging_weights / averaging_weights.mean()
    variance_factor = compute_corrected_variance(
        1 / max(n_splits - 1, 1), n_splits, test_train_ratio
    )
    replicates = mean_aucs + np.tensordot(normal_deviates, aucs - mean_aucs, 1) * np.sqrt(
        variance_factor
    )
    learning_curve_aucs = fit_isotonic_regression(mean_aucs[:, 4:])
    return UsabilityResult(
        train_sizes,
        learning_curve_aucs,
        _compute_usability_criteria(mean_aucs, train_sizes),
        _compute_usability_criteria(replicates, train_sizes),
    )


def _compute_usability_criteria(aucs: Floats, train_sizes: Floats) -> Floats:
    """Return `USABILITY_CRITERIA` on the last axis, with ablated AUCs capped at the tuned AUC.

    The last axis of `aucs` contains the untuned, unscaled, noisy and tuned AUCs, followed by the
    learning curve at `train_sizes`.
    """
    untuned_aucs, unscaled_aucs, noisy_aucs, tuned_aucs = (
        aucs[..., column_index] for column_index in range(4)
    )
    criterion_values = [
        compute_samples_needed(fit_isotonic_regression(aucs[..., 4:]), train_sizes),
        np.maximum(tuned_aucs - unscaled_aucs, 0),
        np.maximum(tuned_aucs - untuned_aucs, 0),
        safe_divide(noisy_aucs - CHANCE_AUC, tuned_aucs - CHANCE_AUC).clip(0, 1),
    ]
    return np.stack(criterion_values, axis=-1)


def fit_isotonic_regression(curves: Floats) -> Floats:
    """Return the isotonic regression of `curves` along the last axis, by the max-min formula."""
    point_count = curves.shape[-1]
    isotonic_curves = np.full_like(curves, -np.inf)
    for start_index in range(point_count):
        running_means = curves[..., start_index:].cumsum(axis=-1) / np.arange(
            1, point_count - start_index + 1
        )
        min_means = np.minimum.accumulate(running_means[..., ::-1], axis=-1)[..., ::-1]
        isotonic_curves[..., start_index:] = np.maximum(
            isotonic_curves[..., start_index:], min_means
        )
    return isotonic_curves


def compute_samples_needed(curves: Floats, train_sizes: Floats) -> Floats:
    """Return the log-interpolated size at which each of `curves` reaches the target AUC.

    `curves` has shape (..., candidates, sizes), and `train_sizes` gives the sizes of the last
    axis. All candidates share one target, because a per-curve target would favor a model that
    converges to a low AUC.
    """
    auc_gains = curves - CHANCE_AUC
    target_gain = _TARGET_GAIN_FRACTION * np.fmax.reduce(
        auc_gains[..., -1:], axis=-2, keepdims=True
    )
    auc_deficits = np.maximum(target_gain - auc_gains, 0)
    # The fraction of each interval between two sizes in which the curve is below the target.
    fractions_below = np.where(
        auc_deficits[..., 1:] > 0, 1, safe_divide(auc_deficits[..., :-1], np.diff(auc_gains))
    )
    crossing_sizes = np.ceil(
        train_sizes[0] * np.exp(np.nan_to_num(fractions_below) @ np.diff(np.log(train_sizes)))
        - 1e-9
    )
    required_sizes = np.where(
        auc_deficits[..., -1] > 0, CENSORED_SIZE_FACTOR * train_sizes[-1], crossing_sizes
    )
    return np.asarray(
        np.where((target_gain[..., 0] > 0) & ~np.isnan(auc_gains[..., -1]), required_sizes, np.nan)
    )
