"""The records of a run: predictions, measurements and settings, but no feature values."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from mcdm_bc.arrays import Ints
from mcdm_bc.config import MAX_SCORED_ROWS, get_model_name
from mcdm_bc.decision import Criteria, DecisionMatrix
from mcdm_bc.diagnostics import Diagnostic, format_list, quote_value
from mcdm_bc.exceptions import InputError
from mcdm_bc.io import match_columns
from mcdm_bc.metrics.base import Predictions
from mcdm_bc.metrics.thresholds import OutOfFoldHistogram


@dataclass(frozen=True)
class DataSummary:
    """The description of the dataset that a run evaluated."""

    name: str
    source: str | None  # an absolute path or a dataset name; None for arrays
    hash: str
    target: str
    class_counts: Mapping[str, int]  # in the order of the class codes
    positive: str | None  # None with three or more classes
    features: tuple[Mapping[str, Any], ...]  # name, kind (numeric or categorical), missing
    dropped: Mapping[str, str]  # column: reason
    grouped_by: str | None
    credit: str | None
    parameter_count: int | None = None  # of a linear model on all the features

    @property
    def size_description(self) -> str:
        """The sample and class counts as text, such as "569 cases; positive class M (212)"."""
        class_text = f"{len(self.class_counts)} classes, macro averages"
        if self.positive is not None:
            class_text = f"positive class {self.positive} ({self.class_counts[self.positive]:,})"
        return f"{sum(self.class_counts.values()):,} cases; {class_text}"


@dataclass(frozen=True)
class FitRecord:
    """The hyperparameters, class counts and diagnostics of a candidate's fit in one split."""

    params: Mapping[str, Any]  # chosen by tuning
    counts_before: tuple[int, ...]  # rows per class, before and after resampling
    counts_after: tuple[int, ...]
    probability_threshold: float | None  # the native decision threshold, as a probability
    diagnostics: tuple[Diagnostic, ...] = ()  # for example, why resampling was skipped


@dataclass(frozen=True)
class LearningCurve:
    """The mean held-out ROC AUC by training size, after isotonic regression."""

    sizes: tuple[float, ...]
    roc_auc: tuple[float, ...]


@dataclass(frozen=True)
class Importance:
    """A feature's permutation importance on held-out rows."""

    feature: str
    mean: float  # the mean decrease in ROC AUC over the splits
    sd: float
    top_three_fraction: float  # of the splits in which the feature ranks in the top three


@dataclass(frozen=True, eq=False)
class CandidateResult:
    """The held-out predictions, fit records and measurements of one candidate."""

    name: str
    model: str
    resampler: str
    variant: str | None  # the named preprocessing variant
    predictions: Predictions
    fit_records: tuple[FitRecord, ...]  # one per split; empty for external predictions
    # Criteria that are not computed from predictions: the four usability criteria (absent if
    # skipped, NaN if undefined), fit_time (s per fit), predict_time (s per 1,000 rows) and
    # model_size (bytes).
    measurements: Mapping[str, float] = field(default_factory=dict)
    # The timings and model sizes by criterion, with one value per timed split. Empty in a loaded
    # run.
    split_costs: Mapping[str, list[float]] = field(default_factory=dict)
    # The usability criteria that cannot be measured, and that `make_run` omits from `measurements`.
    unmeasurable_criteria: tuple[str, ...] = ()
    learning_curve: LearningCurve | None = None
    importance: tuple[Importance, ...] = ()
    # The model's default decisions, or None if rethresholding is unsupported.
    native_label: Ints | None = None
    histograms: tuple[OutOfFoldHistogram, ...] = ()  # one per split, with two classes


@dataclass(frozen=True)
class SweepPoint:
    """A candidate's metrics when the minority class is subsampled to `ratio` times the majority."""

    ratio: float
    candidate: str
    metrics: Mapping[str, float]


@dataclass(frozen=True)
class EvaluationProcedure:
    """The non-configurable settings of a run's evaluation, which differ between releases."""

    calibrates_log_odds: bool = True  # if False, one sigmoid is fitted per raw score
    # If False, out-of-fold scores are recomputed after tuning on a subsample only if a threshold
    # rule requires them.
    always_rescores_after_tuning: bool = True
    shares_learning_curve_target: bool = True  # if False, each candidate has a separate target
    max_scored_rows: int = MAX_SCORED_ROWS  # of a test set, for the ablations and for importance


def _sum_feature_costs(
    table: DecisionMatrix, features_by_candidate: Mapping[str, Collection[str]]
) -> DecisionMatrix:
    """Convert a `table` of costs by feature to the total cost of each candidate.

    `features_by_candidate` lists the features to sum. Return `table` unchanged if the row labels
    are not feature names.
    """
    all_feature_names = list(
        dict.fromkeys(
            name for feature_names in features_by_candidate.values() for name in feature_names
        )
    )
    cost_frame = table.frame.set_axis(table.frame.index.astype(str))
    row_labels_by_feature = match_columns(all_feature_names, cost_frame.index)
    model_names = set(map(get_model_name, features_by_candidate)) - set(all_feature_names)
    if not row_labels_by_feature or match_columns(
        [*model_names, *(features_by_candidate.keys() - set(all_feature_names))], cost_frame.index
    ):
        return table
    if missing_features := [
        name for name in all_feature_names if name not in row_labels_by_feature
    ]:
        raise InputError(
            "missing-feature-cost",
            t"{table.name} gives costs for features, and none for "
            t"{format_list(map(quote_value, missing_features))}. "
            t"Add a row for each, with 0 if it is free.",
        )
    cost_frame = (
        cost_frame.loc[list(row_labels_by_feature.values())]
        .set_axis(list(row_labels_by_feature))
        .apply(pd.to_numeric, errors="coerce")
    )
    if (is_invalid := cost_frame.isna().any(axis=1)).any():
        raise InputError(
            "invalid-feature-cost",
            t"{table.name}: the cost of {quote_value(is_invalid.idxmax())} is not a number.",
        )
    costs_by_candidate = {
        name: cost_frame.loc[list(feature_names)].sum()
        for name, feature_names in features_by_candidate.items()
    }
    return replace(table, frame=pd.DataFrame(costs_by_candidate).T)


@dataclass(frozen=True)
class RankingConfig:
    """The resolved ranking options: criteria, joined tables, consensus and threshold rule."""

    criteria: tuple[Criteria, ...] = ()  # with any weights and requirements that were added
    joined_tables: tuple[DecisionMatrix, ...] = ()
    consensus: bool = False
    cutoff: str | None = None  # the `cutoff` option, which overrides any other rule

    def join_tables[M: DecisionMatrix](
        self, matrix: M, features_by_candidate: Mapping[str, list[str]]
    ) -> M:
        """Return `matrix` joined with each of `joined_tables`.

        A table of feature costs is summed over each candidate's features in
        `features_by_candidate`.
        """
        for table in self.joined_tables:
            matrix = matrix.join(_sum_feature_costs(table, features_by_candidate))
        return matrix
