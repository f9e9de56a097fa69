"""Stochastic multicriteria acceptability analysis (SMAA): the probability of each rank."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.decision.analysis.confidence_set import ConfidenceSet, compute_confidence_set
from mcdm_bc.decision.analysis.relations import MAX_PAIRWISE_ALTERNATIVES
from mcdm_bc.decision.columns import CriterionColumn, average_ratings
from mcdm_bc.decision.criterion import Criterion
from mcdm_bc.decision.flows import compute_unicriterion_flows
from mcdm_bc.decision.fuzzy import compute_centroids, compute_quantiles
from mcdm_bc.decision.ranking import TIE_TOLERANCE, Ranking
from mcdm_bc.statistics.hypothesis_tests import compute_corrected_variance

# Up to this size, one broadcast over all iterations is faster than one sort per iteration.
_MAX_BROADCAST_ALTERNATIVES = 128
_PAIRS_PER_BATCH = 1 << 16
_MAX_FOLDS_PER_REPEAT = 10

DEFAULT_ITERATIONS = 10_000
CLEAR_WINNER_ACCEPTABILITY = 2 / 3  # twice as probable as all other alternatives together

_MIN_ITERATIONS = 200
_MAX_TOTAL_FLOWS = 50_000_000  # iterations × alternatives; limits a large matrix's iterations
_FLOWS_PER_BATCH = 1 << 20
_MAX_SAMPLED_ALTERNATIVES = 1000  # only the top alternatives' values are sampled
_MAX_TOTAL_PAIRS = 4_000_000  # per criterion, summed over the value samples

ValueSource = Literal["cases", "folds", "spreads", "data sets", "experts", "fuzzy cells", "fixed"]


class CriterionReplicates(Protocol):
    """Replicates of criterion values, paired across alternatives, such as a run's bootstrap."""

    @property
    def alternatives(self) -> tuple[str, ...]: ...
    @property
    def replicates_by_criterion(self) -> Mapping[str, Floats]:
        """For each criterion, an array of shape (replicates, alternatives)."""


def sample_weights(ranking: Ranking, n_iterations: int, rng: np.random.Generator) -> Floats:
    """Sample normalized weights from `rng`, with shape (`n_iterations`, criteria).

    The fuzzy weights of `ranking` follow their membership functions. If `ranking` has no
    explicit weights, the samples are uniform on the simplex.
    """
    if not ranking.has_explicit_weights:
        return rng.dirichlet(np.ones(len(ranking.criteria)), n_iterations)
    trapezoids = ranking.weight_trapezoids
    is_fuzzy = trapezoids[:, 0] < trapezoids[:, 3]
    centroids = compute_centroids(trapezoids)
    weights = np.tile(centroids, (n_iterations, 1))
    weights[:, is_fuzzy] = compute_quantiles(
        trapezoids[is_fuzzy], rng.random((n_iterations, is_fuzzy.sum()))
    )
    # Sample once per group, because independent samples for its members would average out.
    for member_names in ranking.groups.values():
        member_indices = ranking.weights.index.get_indexer(member_names)
        reference_index = member_indices[centroids[member_indices].argmax()]
        weights[:, member_indices] = (
            weights[:, [reference_index]]
            * centroids[member_indices]
            / (centroids[reference_index] or 1)
        )
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def align_replicates(replicates: CriterionReplicates, alternatives: pd.Index) -> dict[str, Floats]:
    """Return each criterion's `replicates`, with the columns in the order of `alternatives`."""
    column_indices = [replicates.alternatives.index(name) for name in alternatives]
    return {
        name: criterion_replicates[:, column_indices]
        for name, criterion_replicates in replicates.replicates_by_criterion.items()
    }


def sample_from_folds(
    ranking: Ranking, alternatives: pd.Index, n_iterations: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """Sample each criterion's mean over the folds of `ranking`, with the generator `rng`.

    Return an array of shape (`n_iterations`, `alternatives`) per criterion name. The samples are
    paired by fold and follow the posterior of the corrected resampled t-test. A bootstrap of five
    or ten overlapping folds would underestimate the variance.
    """
    folds = ranking.fold_values
    fold_labels = [] if folds is None else folds.index.unique(level=1)
    if folds is None or len(fold_labels) < 2:
        return {}
    chi_scale = np.sqrt(
        rng.chisquare(len(fold_labels) - 1, (n_iterations, 1)) / (len(fold_labels) - 1)
    )
    multipliers = rng.normal(size=(n_iterations, len(fold_labels))) / chi_scale
    complete_folds = folds.reindex(pd.MultiIndex.from_product([alternatives, fold_labels]))
    folds_per_repeat, sampled_values = _count_folds_per_repeat(fold_labels), {}
    for criterion in (criterion for criterion in ranking.criteria if criterion.name in folds):
        fold_values = complete_folds[criterion.name].to_numpy(float).reshape(len(alternatives), -1)
        means = ranking.values.loc[alternatives, criterion.name].to_numpy()
        fold_counts = np.maximum(np.sum(~np.isnan(fold_values), axis=1), 2)
        residuals = np.nan_to_num(fold_values - means[:, None])
        noise = np.einsum("df,af->da", multipliers, residuals)
        noise *= compute_fold_standard_error(
            (fold_counts - 1) ** -0.5, fold_counts, folds_per_repeat
        )
        sampled_values[criterion.name] = _add_noise(criterion, means, noise)
    return sampled_values


def _count_folds_per_repeat(fold_labels: Iterable[object]) -> int | None:
    """Return the number of `fold_labels` in one repeat, or None if the labels name no repeats.

    The importers write "REPEAT/FOLD", and caret writes "Fold1.Rep1".
    """
    repeat_matches = (re.search(r".*/|\.Rep\d+$", str(label)) for label in fold_labels)
    fold_count = max(Counter(match[0] for match in repeat_matches if match).values(), default=0)
    return fold_count if fold_count > 1 else None


def sample_from_standard_errors(
    ranking: Ranking, alternatives: pd.Index, n_iterations: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """Sample each criterion's values from the standard errors in `ranking`, using `rng`.

    Return an array of shape (`n_iterations`, `alternatives`) per criterion name. Standard errors
    contain no correlations, so alternatives are sampled independently, and all criteria of one
    alternative share one normal deviate. A missing standard error is imputed with the column
    median.
    """
    standard_errors = ranking.standard_errors.loc[alternatives].dropna(axis="columns", how="all")
    standard_errors = standard_errors.fillna(standard_errors.median())
    deviates = (
        rng.normal(size=(n_iterations, len(alternatives))) if len(standard_errors.columns) else 0
    )
    sampled_values = {}
    for criterion in (
        criterion for criterion in ranking.criteria if criterion.name in standard_errors
    ):
        means = ranking.values.loc[alternatives, criterion.name].to_numpy()
        noise = deviates * standard_errors[criterion.name].to_numpy(float)
        sampled_values[criterion.name] = _add_noise(
            criterion, means, noise if criterion.direction == "max" else -noise
        )
    return sampled_values


def sample_fuzzy_cells(
    columns: Mapping[str, CriterionColumn], n_iterations: int, rng: np.random.Generator
) -> dict[str, Floats]:
    """Sample from `rng` the values of those `columns` that are fuzzy, or on which experts disagree.

    Return an array of shape (`n_iterations`, alternatives) per criterion name. Each iteration pools
    one bootstrap sample of the experts for all criteria. Each cell is then sampled independently,
    with its membership function as the density.
    """
    sampled_values, expert_counts = {}, None
    for name, column in columns.items():
        trapezoids, ratings = column.trapezoids, column.expert_ratings
        if ratings is not None and (ratings > np.fmin.reduce(ratings)).any():
            if expert_counts is None:
                probabilities = np.full(len(ratings), 1 / len(ratings))
                expert_counts = rng.multinomial(len(ratings), probabilities, n_iterations)
            # A cell that none of the sampled experts rated keeps its pooled value.
            mean_ratings = average_ratings(ratings, expert_counts.astype(float))
            trapezoids = np.where(np.isnan(mean_ratings), trapezoids, mean_ratings)
        elif column.fuzzy_values is None:
            continue
        sampled_values[name] = compute_quantiles(
            trapezoids, rng.random((n_iterations, len(column.values)))
        )
    return sampled_values


def sample_dataset_flows(ranking: Ranking, n_iterations: int, rng: np.random.Generator) -> Floats:
    """Sample mean net flows from `rng`, by a Bayesian bootstrap of the datasets of `ranking`.

    The result has shape (`n_iterations`, criteria, alternatives). One pseudo-dataset, with the
    alternatives' results randomly permuted, represents unobserved datasets. Without the
    pseudo-dataset, winning on two of two datasets would have probability 1. Fuzzy cells are
    sampled within each dataset.
    """
    dataset_order = np.argsort(ranking.data_sets)  # makes the result independent of input order
    flows = ranking.flows_by_data_set[dataset_order].transpose(0, 2, 1)
    n_datasets, n_criteria, n_alternatives = flows.shape
    dataset_weights = rng.dirichlet(np.ones(n_datasets + 1), n_iterations)
    sampled_flows = (dataset_weights[:, 1:] @ flows.reshape(n_datasets, -1)).reshape(
        n_iterations, n_criteria, n_alternatives
    )
    for iteration_flows, pseudo_dataset_weight, source_index in zip(
        sampled_flows,
        dataset_weights[:, 0],
        rng.integers(n_datasets, size=n_iterations),
        strict=True,
    ):
        iteration_flows += (
            pseudo_dataset_weight * flows[source_index][:, rng.permutation(n_alternatives)]
        )
    for criterion_index in ranking.weights.index.get_indexer(ranking.fuzzy_criteria):
        dataset_columns = ranking.get_dataset_columns(criterion_index)
        for sorted_index, dataset_index in enumerate(dataset_order):
            criterion, column = dataset_columns[dataset_index]
            for values in sample_fuzzy_cells({criterion.name: column}, n_iterations, rng).values():
                cell_flows = _compute_net_flows(criterion, criterion.orient_values(values))
                flow_changes = cell_flows - flows[sorted_index, criterion_index]
                sampled_flows[:, criterion_index] += (
                    dataset_weights[:, [sorted_index + 1]] * flow_changes
                )
    return np.asarray(sampled_flows)


def compute_fold_standard_error(std: Any, n_folds: Any, folds_per_repeat: int | None = None) -> Any:
    """Return the corrected standard error of a mean over `n_folds` with standard deviation `std`.

    The ratio of test to training rows is 1 / (`folds_per_repeat` − 1). If `folds_per_repeat` is
    None, more than ten folds are assumed to be repeats of 10-fold cross-validation.
    """
    test_train_ratio = 1 / ((folds_per_repeat or np.minimum(n_folds, _MAX_FOLDS_PER_REPEAT)) - 1)
    return np.sqrt(compute_corrected_variance(std**2, n_folds, test_train_ratio))


def _add_noise(criterion: Criterion, means: Floats, noise: Floats) -> Floats:
    if criterion.scale != "log":
        return means + noise
    return np.asarray(
        means * np.exp((noise / np.maximum(means, criterion.zero_substitute)).clip(-30, 30))
    )


def compute_sampled_flows(
    criteria: Sequence[Criterion],
    values: pd.DataFrame,
    sampled_values: Mapping[str, Floats],
    is_competing: np.ndarray | bool = True,
) -> Floats:
    """Return the net flows on each of `criteria`, for each Monte Carlo iteration.

    The result has shape (iterations, criteria, alternatives). Criteria that are not in
    `sampled_values` keep their `values`. The mask `is_competing`, of shape (iterations,
    alternatives), selects the alternatives that each iteration compares.
    """
    criterion_flows = []
    for criterion in criteria:
        criterion_values = sampled_values.get(
            criterion.name, values[criterion.name].to_numpy()[None]
        )
        oriented_values = criterion.orient_values(np.where(is_competing, criterion_values, np.nan))
        criterion_flows.append(
            _compute_net_flows(criterion, np.where(is_competing, oriented_values, np.nan))
        )
    return np.stack(np.broadcast_arrays(*criterion_flows), axis=1)


def _compute_net_flows(criterion: Criterion, oriented_values: Floats) -> Floats:
    n_alternatives = oriented_values.shape[1]
    if n_alternatives > _MAX_BROADCAST_ALTERNATIVES:
        return np.array(
            [
                np.subtract(*compute_unicriterion_flows(row, criterion.preference_function))
                for row in oriented_values
            ]
        )
    flows = np.empty_like(oriented_values)
    batch_size = max(1, _PAIRS_PER_BATCH // n_alternatives**2)
    for start in range(0, len(oriented_values), batch_size):
        batch = oriented_values[start : start + batch_size]
        preference_degrees = criterion.preference_function(batch[:, :, None], batch[:, None, :])
        positive_sums, negative_sums = (
            np.einsum("dab->da", preference_degrees),
            np.einsum("dab->db", preference_degrees),
        )
        flows[start : start + batch_size] = positive_sums - negative_sums
    return flows / max(n_alternatives - 1, 1)


@dataclass(frozen=True, eq=False)
class Acceptability:
    """Rank acceptability indices: the fraction of iterations in which an alternative has a rank.

    Alternatives that tie in an iteration divide the ranks that they span equally.
    """

    first_place: pd.Series  # first-rank acceptability by alternative, in ranking order
    ranks: pd.DataFrame  # top alternatives × ranks, starting at 1
    toss_up: tuple[str, ...]  # contenders by decreasing acceptability; empty if the winner is clear
    draws: int  # the number of iterations
    weights: Literal["triangles", "simplex", "fixed"]  # the distribution of the weights
    values: ValueSource
    held_fixed: tuple[str, ...]  # criteria whose values are not sampled
    confidence_set: ConfidenceSet | None  # None unless a weighted criterion is sampled

    @property
    def is_stochastic(self) -> bool:
        """Whether weights or values were sampled. If False, the indices are deterministic."""
        return (self.weights, self.values) != ("fixed", "fixed")


def rank_acceptability(
    ranking: Ranking,
    samples: CriterionReplicates | None = None,
    *,
    draws: int = DEFAULT_ITERATIONS,
    seed: int = 0,
) -> Acceptability:
    """Estimate the rank acceptability indices of `ranking` by Monte Carlo (SMAA).

    Weights are sampled in about `draws` iterations, with the random seed `seed`. Criterion values
    are sampled too if there are `samples` (bootstrap replicates), folds, standard errors, fuzzy
    cells, or several datasets or experts.
    """
    rng = np.random.default_rng(seed)
    value_source, flows, fixed_criteria = _sample_criterion_flows(ranking, samples, rng)
    alternatives = ranking.alternatives[: flows.shape[-1]]
    weight_source = _get_weight_source(ranking)
    min_iterations = (
        1
        if weight_source == "fixed"
        else min(draws, max(_MAX_TOTAL_FLOWS // len(alternatives), _MIN_ITERATIONS))
    )
    weights_per_sample = math.ceil(min_iterations / len(flows))
    weights = sample_weights(ranking, weights_per_sample * len(flows), rng).reshape(
        len(flows), weights_per_sample, -1
    )
    first_rank_fractions, rank_fractions = _compute_acceptability_indices(weights, flows)
    first_rank_acceptability = pd.Series(first_rank_fractions, alternatives, name="first_place")
    has_sampled_flows = ranking.weights.drop(list(fixed_criteria)).any() and len(alternatives) > 1
    return Acceptability(
        first_place=first_rank_acceptability,
        ranks=pd.DataFrame(
            rank_fractions, alternatives[: len(rank_fractions)], range(1, len(rank_fractions) + 1)
        ),
        toss_up=_find_contenders(first_rank_acceptability, len(ranking.winners)),
        draws=weights_per_sample * len(flows),
        weights=weight_source,
        values=value_source,
        held_fixed=fixed_criteria,
        confidence_set=compute_confidence_set(ranking, flows) if has_sampled_flows else None,
    )


def _sample_criterion_flows(
    ranking: Ranking, replicates: CriterionReplicates | None, rng: np.random.Generator
) -> tuple[ValueSource, Floats, tuple[str, ...]]:
    """Sample the criterion values of `ranking` from `rng`, and compute their net flows.

    Return the source of the samples, the flows with shape (value samples, criteria, alternatives),
    and the names of the unsampled criteria. The source is the first available of: several datasets,
    the bootstrap `replicates`, folds, and standard errors. Any remaining criteria are
    sampled by `sample_fuzzy_cells`.
    """
    if ranking.data_sets:
        n_value_samples = int(
            np.clip(_MAX_TOTAL_PAIRS // ranking.criterion_flows.size, _MIN_ITERATIONS, 2000)
        )
        return "data sets", sample_dataset_flows(ranking, n_value_samples, rng), ()
    alternatives = ranking.alternatives[:_MAX_SAMPLED_ALTERNATIVES]
    n_value_samples = int(
        np.clip(_MAX_TOTAL_PAIRS // len(alternatives) ** 2, _MIN_ITERATIONS, 2000)
    )
    value_source: ValueSource
    if replicates is not None:
        value_source = "cases"
        sampled_values = {
            name: values[:n_value_samples]
            for name, values in align_replicates(replicates, alternatives).items()
        }
    elif ranking.matrix.folds is not None:
        value_source = "folds"
        sampled_values = sample_from_folds(ranking, alternatives, n_value_samples, rng)
    else:
        value_source = "spreads"
        sampled_values = sample_from_standard_errors(ranking, alternatives, n_value_samples, rng)
    if not sampled_values:
        value_source = "experts" if ranking.matrix.expert_matrices else "fuzzy cells"
    remaining_columns = {
        criterion.name: column.select_rows(np.arange(len(alternatives)))
        for criterion, column in zip(ranking.criteria, ranking.columns, strict=True)
        if criterion.name not in sampled_values
    }
    sample_count = min(map(len, sampled_values.values()), default=n_value_samples)
    sampled_values |= sample_fuzzy_cells(remaining_columns, sample_count, rng)
    fixed_criteria = tuple(name for name in ranking.weights.index if name not in sampled_values)
    if len(fixed_criteria) == len(ranking.criteria):
        return "fixed", ranking.criterion_flows.to_numpy().T[None], fixed_criteria
    return (
        value_source,
        compute_sampled_flows(
            ranking.criteria, ranking.values.iloc[: len(alternatives)], sampled_values
        ),
        fixed_criteria,
    )


def _get_weight_source(ranking: Ranking) -> Literal["triangles", "simplex", "fixed"]:
    if np.count_nonzero(ranking.weights) == 1:
        return "fixed"
    if not ranking.has_explicit_weights:
        return "simplex"
    return (
        "fixed" if all(criterion.weight.is_crisp for criterion in ranking.criteria) else "triangles"
    )


def _compute_acceptability_indices(weights: Floats, flows: Floats) -> tuple[Floats, Floats]:
    """Return the rank-1 acceptability indices, and the indices for every rank.

    The rank-1 indices cover all alternatives, and the indices for every rank cover only the
    top-ranked alternatives. `weights` and `flows` are the sampled weights and unicriterion net
    flows.
    """
    n_alternatives = flows.shape[-1]
    n_ranks = min(n_alternatives, MAX_PAIRWISE_ALTERNATIVES)
    first_rank_counts = np.zeros(n_alternatives)
    # Differences between consecutive ranks, so that a tie of any size updates two entries.
    count_differences = np.zeros(n_ranks * (n_ranks + 1))
    batch_size = max(1, _FLOWS_PER_BATCH // (n_alternatives * len(flows)))
    for offset in range(0, weights.shape[1], batch_size):
        alternative_indices, span_starts, span_ends = _compute_rank_spans(
            (weights[:, offset : offset + batch_size] @ flows).reshape(-1, n_alternatives), n_ranks
        )
        tie_fractions = 1 / (span_ends - span_starts)
        first_rank_counts += np.bincount(
            alternative_indices[span_starts == 0], tie_fractions[span_starts == 0], n_alternatives
        )
        is_top = alternative_indices < n_ranks
        for span_boundaries, increments in (
            (span_starts, tie_fractions),
            (span_ends, -tie_fractions),
        ):
            flat_indices = alternative_indices * (n_ranks + 1) + np.minimum(
                span_boundaries, n_ranks
            )
            count_differences += np.bincount(
                flat_indices[is_top], increments[is_top], len(count_differences)
            )
    n_iterations = weights.shape[0] * weights.shape[1]
    rank_fractions = (
        count_differences.reshape(n_ranks, n_ranks + 1).cumsum(axis=1)[:, :n_ranks] / n_iterations
    )
    return (first_rank_counts / n_iterations).round(12), np.abs(rank_fractions.round(12))


def _compute_rank_spans(phi: Floats, n_ranks: int) -> tuple[Ints, Ints, Ints]:
    """Return the alternative index and the tie's start and end per sorted position.

    `phi` has shape (iterations, alternatives). Only alternatives that are in the top `n_ranks` of
    some iteration are included. Starts are zero-based and ends are exclusive.
    """
    column_indices = np.arange(phi.shape[1])
    if len(column_indices) > n_ranks:
        min_top_flows = np.partition(phi, -n_ranks, axis=1)[:, [-n_ranks]]
        column_indices = column_indices[(phi >= min_top_flows - TIE_TOLERANCE).any(axis=0)]
        phi = phi[:, column_indices]
    order = np.argsort(-phi, axis=1)
    is_new_rank = np.diff(np.take_along_axis(phi, order, axis=1), prepend=np.inf) < -TIE_TOLERANCE
    tie_starts = np.flatnonzero(is_new_rank)
    tie_sizes = np.diff(tie_starts, append=is_new_rank.size)
    span_starts = (tie_starts % len(column_indices)).repeat(tie_sizes)
    return column_indices[order.ravel()], span_starts, span_starts + tie_sizes.repeat(tie_sizes)


def _find_contenders(first_rank_acceptability: pd.Series, n_winners: int) -> tuple[str, ...]:
    """Return the contenders for rank 1, by decreasing `first_rank_acceptability`.

    The first `n_winners` alternatives are always contenders. Return () if there is one winner, with
    an acceptability of at least `CLEAR_WINNER_ACCEPTABILITY`.
    """
    acceptabilities = first_rank_acceptability.to_numpy()
    if n_winners == 1 and acceptabilities[0] >= CLEAR_WINNER_ACCEPTABILITY:
        return ()
    is_contender = acceptabilities >= acceptabilities[1:].max() / 2
    is_contender[:n_winners] = True
    contenders = first_rank_acceptability[is_contender].sort_values(ascending=False, kind="stable")
    return tuple(map(str, contenders.index))
