"""Usability measurements: ablations and permutation importance.

An ablation refits a candidate with its tuned hyperparameters on a modified training set, and
measures the held-out ROC AUC.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any

import numpy as np

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.config import MAX_SCORED_ROWS
from mcdm_bc.estimators.base import predict_scores
from mcdm_bc.estimators.dataset import NumericDataset
from mcdm_bc.estimators.predictor import Predictor
from mcdm_bc.estimators.preprocessing import (
    PipelineSteps,
    Preprocessing,
)
from mcdm_bc.evaluation.fold import Fold, ValidationSplit
from mcdm_bc.evaluation.splitters import (
    compute_stratified_size,
    make_stratified_permutation,
    select_subsample_indices,
    subsample_dataset,
)
from mcdm_bc.evaluation.study import Candidate, Preprocessor
from mcdm_bc.evaluation.training import Hyperparameters, predict_split_scores
from mcdm_bc.metrics.roc import compute_roc_auc
from mcdm_bc.runs import Importance
from mcdm_bc.statistics.usability import CHANCE_AUC, AblationScores

_MIN_CURVE_CLASS_SIZE = 10
# The number of subsamples at each learning-curve size, over all splits. Larger sizes vary less.
_SUBSAMPLE_COUNTS = (5, 5, 5, 3, 2)


@dataclass(frozen=True)
class AblationPlan:
    """The ablation settings of one split, shared by all candidates."""

    max_rows: int  # a larger training set is subsampled
    curve_sizes: tuple[int, ...]  # all below the full training size
    n_splits: int  # the number of ablated splits
    split_index: int

    @property
    def subsample_indices(self) -> dict[int, range]:
        """This split's subsample indices, by learning-curve size."""
        counts_by_size = zip(self.curve_sizes, chain(_SUBSAMPLE_COUNTS, repeat(1)), strict=False)
        return {
            train_size: range(math.ceil(subsample_count / self.n_splits))
            for train_size, subsample_count in counts_by_size
        }


def compute_curve_sizes(y: Ints, full_size: int, max_size: int) -> tuple[int, ...]:
    """Return the learning curve's training sizes, which double up to `max_size`.

    The first size has `_MIN_CURVE_CLASS_SIZE` samples of the rarest class in `y`. Every size is at
    most 75% of `full_size`.
    """
    min_size = compute_stratified_size(y, _MIN_CURVE_CLASS_SIZE)
    upper_bound = min(max_size, full_size)
    doubling_count = math.floor(math.log2(max(0.75 * upper_bound / min_size, 0.5)))
    curve_sizes = tuple(min_size * 2**exponent for exponent in range(doubling_count + 1))
    return (*curve_sizes, max_size) if max_size < 0.75 * full_size else curve_sizes


class AblationRunner:
    """The ablated training sets of one fold, shared by its candidates."""

    def __init__(self, fold: Fold, test: NumericDataset, plan: AblationPlan) -> None:
        self._preprocessor, self._plan, self._seed = fold.preprocessor, plan, fold.config.seed
        self._train = subsample_dataset(fold.train, plan.max_rows, self._seed)
        self._test_indices = select_subsample_indices(test.y, MAX_SCORED_ROWS, self._seed)
        self._test, self._full_size = test.take(self._test_indices), len(fold.train.y)

    def score_candidate(
        self, candidate: Candidate, hyperparameters: Hyperparameters, test_scores: Floats
    ) -> tuple[AblationScores, dict[str, Floats]]:
        """Return the ablation ROC AUCs of `candidate`, and the raw scores by ablation name.

        The tuned `hyperparameters` are used in every ablation except the untuned one. `test_scores`
        are the held-out scores of the fit on the fold's full training set.
        """
        full_scores = test_scores[self._test_indices]
        is_full_size = len(self._train.y) == self._full_size
        tuned_scores = (
            full_scores
            if is_full_size
            else _try_predict_scores(candidate, hyperparameters, self._reference_split)
        )
        scores_by_ablation: dict[str, Floats | None] = {
            "probe full_train": full_scores,
            "probe tuned": tuned_scores,
        }
        scores_by_ablation["probe noisy"] = _try_predict_scores(
            candidate, hyperparameters, self._noisy_split
        )
        for subsample_name, split in self._curve_splits.items():
            is_reference = split is not None and len(split.unresampled.y) == len(self._train.y)
            scores_by_ablation[f"probe curve {subsample_name}"] = (
                tuned_scores
                if is_reference
                else _try_predict_scores(candidate, hyperparameters, split)
            )
        # The steps inside a search estimator cannot be ablated, so those scores are undefined.
        model = candidate.model
        if not (model.is_search_estimator and model.pipeline_steps):
            scores_by_ablation["probe unscaled"] = (
                _try_predict_scores(candidate, hyperparameters, self._unscaled_split)
                if _is_scale_sensitive(candidate)
                else tuned_scores
            )
        if not model.is_search_estimator:
            has_tuned_steps = candidate.preprocessor != self._preprocessor
            is_default = not (has_tuned_steps or hyperparameters.resampler) and all(
                model.prototype.get_params().get(key) == value
                for key, value in hyperparameters.model.items()
            )
            scores_by_ablation["probe untuned"] = tuned_scores
            if not is_default:
                untuned_split = (
                    self._create_split(candidate.preprocessor, self._train, self._test)
                    if has_tuned_steps
                    else self._reference_split
                )
                scores_by_ablation["probe untuned"] = _try_predict_scores(
                    candidate, Hyperparameters({}, {}), untuned_split
                )
        ablation_scores = compute_ablation_scores(
            scores_by_ablation, self._test.y, self._plan, self._full_size
        )
        return ablation_scores, {
            key: y_scores for key, y_scores in scores_by_ablation.items() if y_scores is not None
        }

    @cached_property
    def _reference_split(self) -> ValidationSplit | None:
        return self._create_split(self._preprocessor, self._train, self._test)

    @cached_property
    def _unscaled_split(self) -> ValidationSplit | None:
        return self._create_split(self._preprocessor.without_scaling(), self._train, self._test)

    @cached_property
    def _noisy_split(self) -> ValidationSplit | None:
        rng = np.random.default_rng([self._seed, self._plan.split_index])
        if not (
            isinstance(self._preprocessor, PipelineSteps)
            and self._preprocessor.has_column_transformer
        ):
            train, test = (
                self._add_noise_features(dataset, rng) for dataset in (self._train, self._test)
            )
            return self._create_split(self._preprocessor, train, test)
        # A ColumnTransformer would drop the noise columns, so append them to the pipeline's output.
        split = self._create_split(self._preprocessor, self._train, self._test)
        if split is None or not self._preprocessor.steps:
            return None
        split.unresampled = replace(
            split.unresampled, X=_append_permuted_columns(split.unresampled.X, rng)
        )
        split.X_test = _append_permuted_columns(split.X_test, rng)
        return split

    @cached_property
    def _curve_splits(self) -> dict[str, ValidationSplit | None]:
        """The learning-curve splits, keyed by the string "{train_size} {subsample_index}".

        Subsamples with the same `subsample_index` are nested.
        """
        splits_by_subsample = {}
        for train_size, subsample_indices in self._plan.subsample_indices.items():
            for subsample_index in subsample_indices:
                permutation = make_stratified_permutation(
                    self._train.y, [self._seed, self._plan.split_index, subsample_index]
                )
                train = self._train.take(np.sort(permutation[:train_size]))
                splits_by_subsample[f"{train_size} {subsample_index}"] = self._create_split(
                    self._preprocessor, train, self._test
                )
        return splits_by_subsample

    def _create_split(
        self, preprocessor: Preprocessor, train: NumericDataset, test: NumericDataset
    ) -> ValidationSplit | None:
        try:
            return ValidationSplit(preprocessor, train, test, self._seed)
        except ValueError:  # such as too few rows for the preprocessing
            return None

    def _add_noise_features(
        self, dataset: NumericDataset, rng: np.random.Generator
    ) -> NumericDataset:
        """Return `dataset` with an appended copy of each feature, permuted with `rng`."""
        feature_names, levels = dataset.layout.names, dataset.layout.levels
        dropped_names = getattr(self._preprocessor, "drop", ())
        noise_names = tuple(
            feature_name if feature_name in dropped_names else f"{feature_name} (shuffled)"
            for feature_name in feature_names
        )
        categorical_names = dataset.layout.category_dtype_columns
        categorical_names += tuple(
            f"{feature_name} (shuffled)" for feature_name in categorical_names
        )
        layout = replace(
            dataset.layout,
            names=feature_names + noise_names,
            levels=levels * 2,
            category_dtype_columns=categorical_names,
        )
        return replace(dataset, X=_append_permuted_columns(dataset.X, rng), layout=layout)


def _is_scale_sensitive(candidate: Candidate) -> bool:
    preprocessor = candidate.preprocessor
    if not isinstance(preprocessor, Preprocessing):
        return (
            isinstance(preprocessor, PipelineSteps) or candidate.resampler.registry_name != "none"
        )
    is_model_only = candidate.resampler.registry_name == "none" and not (
        preprocessor.pca or preprocessor.rfe
    )
    return not (is_model_only and candidate.model.definition.ignores_scale)


def _append_permuted_columns(X: Any, rng: np.random.Generator) -> Floats:
    return np.hstack([X, rng.permuted(np.asarray(X), axis=0)])


def _try_predict_scores(
    candidate: Candidate, hyperparameters: Hyperparameters, split: ValidationSplit | None
) -> Floats | None:
    """Return the held-out scores on `split` of `candidate` with `hyperparameters`.

    Return None if `split` is None, or if fitting or prediction fails.
    """
    if split is None:
        return None
    try:
        return predict_split_scores(candidate, hyperparameters, split)
    except MemoryError:
        raise
    except Exception:  # an estimator may reject its input with any exception
        return None


def compute_ablation_scores(
    scores_by_ablation: Mapping[str, Floats | None], y: Ints, plan: AblationPlan, full_size: int
) -> AblationScores:
    """Return the ROC AUCs of the raw `scores_by_ablation` for the true labels `y`.

    The learning curve has the training sizes of `plan`, followed by `full_size`.
    """

    def compute_auc(ablation_name: str, default: float = math.nan) -> float:
        ablation_y_scores = scores_by_ablation.get(f"probe {ablation_name}")
        return default if ablation_y_scores is None else compute_roc_auc(y, ablation_y_scores)

    # A candidate that cannot be fitted on a small subsample scores at chance level.
    learning_curve_aucs = [
        float(
            np.mean(
                [
                    compute_auc(f"curve {train_size} {subsample_index}", CHANCE_AUC)
                    for subsample_index in subsample_indices
                ]
            )
        )
        for train_size, subsample_indices in plan.subsample_indices.items()
    ]
    auc_by_ablation = {
        ablation_name: compute_auc(ablation_name)
        for ablation_name in ("full_train", "tuned", "untuned", "unscaled", "noisy")
    }
    return AblationScores(
        sizes=(*plan.curve_sizes, full_size), curve=tuple(learning_curve_aucs), **auc_by_ablation
    )


PERMUTATION_COUNT = 5


def iter_permuted_scores(predictor: Predictor, X: Floats, seed: list[int]) -> Iterator[Floats]:
    """Yield the scores of `predictor` on `PERMUTATION_COUNT` copies of `X`.

    The first item is for the unmodified copies. Each later item has one column permuted, with the
    random `seed`.
    """
    rng, tiled_X = np.random.default_rng(seed), np.tile(X, (PERMUTATION_COUNT, 1))
    permuted_indices = np.concatenate([rng.permutation(len(X)) for _ in range(PERMUTATION_COUNT)])
    yield predict_scores(predictor.estimator, predictor.transformer.transform(tiled_X))
    for column_index, column_values in enumerate(X.T):
        tiled_X[:, column_index] = column_values[permuted_indices]
        yield predict_scores(predictor.estimator, predictor.transformer.transform(tiled_X))
        tiled_X[:, column_index] = np.tile(column_values, PERMUTATION_COUNT)


def compute_auc_losses(permuted_scores: Iterable[Floats], y: Ints) -> list[float]:
    """Return the decrease in ROC AUC that permuting each column causes.

    `permuted_scores` is the output of `iter_permuted_scores`, and `y` contains the true labels.
    """

    def compute_mean_auc(scores: Floats) -> float:
        scores_by_permutation = np.split(scores, PERMUTATION_COUNT)
        return float(
            np.mean(
                [
                    compute_roc_auc(y, permutation_scores)
                    for permutation_scores in scores_by_permutation
                ]
            )
        )

    baseline_auc, *permuted_aucs = map(compute_mean_auc, permuted_scores)
    return [baseline_auc - auc for auc in permuted_aucs]


def summarize_importance(
    auc_losses: Sequence[Sequence[float]],
    feature_names: Sequence[str],
    split_weights: Floats | None = None,
) -> tuple[Importance, ...]:
    """Return the permutation importance of each of `feature_names`, by decreasing mean AUC loss.

    `auc_losses` has shape (splits, features), and `split_weights` has one entry per split. In each
    split, a feature counts as one of the top three only if its loss is positive.
    """
    loss_matrix = np.array(auc_losses)
    is_defined = ~np.isnan(loss_matrix).any(axis=1)
    loss_matrix, split_weights = (
        loss_matrix[is_defined],
        None if split_weights is None else split_weights[is_defined],
    )
    if not len(loss_matrix):
        return ()
    third_largest_loss = np.sort(loss_matrix, axis=1)[:, -3:][:, :1]
    is_above, is_tied = loss_matrix > third_largest_loss, loss_matrix == third_largest_loss
    # Tied features divide the remaining top-three ranks equally.
    remaining_rank_count = min(3, len(feature_names)) - is_above.sum(axis=1, keepdims=True)
    top_three_weights = (
        is_above + is_tied * remaining_rank_count / is_tied.sum(axis=1, keepdims=True)
    ) * (loss_matrix > 0)
    loss_std = (
        np.sqrt(
            [np.cov(feature_losses, aweights=split_weights) for feature_losses in loss_matrix.T]
        )
        if len(loss_matrix) > 1
        else np.full(len(feature_names), np.nan)
    )
    importance_fields = (
        np.average(loss_matrix, axis=0, weights=split_weights).tolist(),
        loss_std.tolist(),
        np.average(top_three_weights, axis=0, weights=split_weights).tolist(),
    )
    return tuple(
        sorted(
            map(Importance, feature_names, *importance_fields, strict=True),
            key=lambda importance: -importance.mean,
        )
    )
