"""Runs built from simulated scores, without fitting a model."""

import numpy as np

from mcdm_bc.config import ModelConfig, ResamplerConfig, StudyConfig, ValidationConfig
from mcdm_bc.runs import (
    CandidateResult,
    DataSummary,
    FitRecord,
    HeldOutSamples,
    Predictions,
    make_run,
)


def make_samples(y_true, *, folds=10, repeats=1, group=None, holdout=None, seed=0):
    """Return the samples of repeated group k-fold, or of hold-outs of the fraction `holdout`."""
    rng = np.random.default_rng(seed)
    y_true = np.asarray(y_true, dtype=np.intp)
    group = np.arange(len(y_true)) if group is None else np.asarray(group)
    test_sets, repeat_by_split = [], []
    for repeat in range(repeats):
        shuffled_groups = rng.permutation(np.unique(group))
        fold_groups = np.array_split(shuffled_groups, folds)
        if holdout:
            fold_groups = [shuffled_groups[: round(holdout * len(shuffled_groups))]]
        test_sets += [np.flatnonzero(np.isin(group, groups)) for groups in fold_groups]
        repeat_by_split += [repeat] * len(fold_groups)
    sample_index, sizes = (
        np.concatenate(test_sets),
        np.array([len(test_set) for test_set in test_sets]),
    )
    return HeldOutSamples(
        classes=tuple("BMXYZ"[: max(2, y_true.max() + 1)]),
        y_true=y_true[sample_index],
        sample_index=sample_index,
        group=group[sample_index],
        split_index=np.repeat(np.arange(len(test_sets)), sizes),
        repeat_by_split=np.array(repeat_by_split),
        train_sizes=np.where(sizes < len(y_true), len(y_true) - sizes, 4 * sizes),  # or a test set
    )


def simulate_predictions(samples, separation, rng, *, by="sample_index", decimals=None):
    """Return normal scores whose class means differ by `separation`.

    Rows with the same value of the attribute `by` of `samples` have the same noise.
    """
    noise_index, n_classes = getattr(samples, by), len(samples.classes)
    if n_classes == 2:
        score = rng.normal(size=noise_index.max() + 1)[noise_index] + separation * (
            samples.y_true - 0.5
        )
        score = score if decimals is None else score.round(decimals)
        return Predictions(
            (score > 0).astype(np.intp), score, 1 / (1 + np.exp(-separation * score))
        )
    score = rng.normal(size=(noise_index.max() + 1, n_classes))[noise_index]
    score += separation * np.eye(n_classes)[samples.y_true]
    score = score if decimals is None else score.round(decimals)
    odds = np.exp(separation * score)
    return Predictions(score.argmax(axis=1), score, odds / odds.sum(axis=1, keepdims=True))


def make_synthetic_run(
    samples, predictions, *, measurements=None, failed=None, seed=0, risk_thresholds=None
):
    """Return a run of `predictions` by name. `measurements` is {name: {criterion: value}}."""
    fit_records = (FitRecord({"C": 1.0}, (9, 3), (9, 9), 0.4),) * len(samples.train_sizes)
    _, first_indices = np.unique(samples.sample_index, return_index=True)
    counts = np.bincount(samples.y_true[first_indices], minlength=len(samples.classes)).tolist()
    config = StudyConfig(
        models={
            name: ModelConfig(description=name, model=name, grid={}, input="encoded", screen=False)
            for name in predictions
        },
        resamplers={"none": ResamplerConfig(resampler="none", grid={})},
        validation=ValidationConfig(
            description="stratified 10-fold cross-validation",
            inner_description="",
            folds=10,
            repeats=1,
            inner_folds=3,
        ),
        approximate_kernels=False,
        probes=False,
        seed=seed,
    )
    return make_run(
        DataSummary(
            name="simulated",
            source=None,
            hash="0",
            target="diagnosis",
            class_counts=dict(zip(samples.classes, counts, strict=True)),
            positive="M" if len(counts) == 2 else None,
            features=({"name": "size", "kind": "numeric", "missing": 0},),
            dropped={},
            grouped_by=None if np.array_equal(samples.group, samples.sample_index) else "patient",
            credit=None,
        ),
        samples,
        [
            CandidateResult(
                name,
                name,
                "none",
                None,
                candidate_predictions,
                fit_records,
                (measurements or {}).get(name, {}),
            )
            for name, candidate_predictions in predictions.items()
        ],
        seed=seed,
        risk_thresholds=risk_thresholds or (),
        config=config,
        versions={"numpy": np.__version__},
        failed=failed or {},
    )


def simulate_run(separations, *, n=300, prevalence=0.35, seed=0, split_options=None, **options):
    """Return a run on simulated samples, with one candidate per entry of `separations`."""
    rng = np.random.default_rng([seed, 1])
    samples = make_samples(rng.random(n) < prevalence, seed=seed, **split_options or {})
    predictions = {
        name: simulate_predictions(samples, separation, rng)
        for name, separation in separations.items()
    }
    return make_synthetic_run(samples, predictions, seed=seed, **options)
