"""The data for the report's templates and script: a view per criteria file and threshold rule."""

import base64
import math
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mcdm_bc.decision import TIE_TOLERANCE
from mcdm_bc.decision.criteria_toml import split_ranking_toml
from mcdm_bc.diagnostics import format_list
from mcdm_bc.metrics.thresholds import ThresholdRule
from mcdm_bc.presentation.formatting import (
    format_criterion_name,
    format_interval,
    format_percent,
    get_criterion_title,
    lowercase_first_letter,
    sanitize_text,
)
from mcdm_bc.presentation.report.privacy import strip_directories
from mcdm_bc.presentation.summaries import (
    ClassErrorCounts,
    ConfusionSummary,
    describe_candidate,
    describe_model,
    describe_threshold_rules,
    format_count,
)
from mcdm_bc.runs import Run, SourcedRanking
from mcdm_bc.runs.run import DEFAULT_RULE, compute_probability_thresholds
from mcdm_bc.statistics.intervals import CONFIDENCE_LEVEL

_LEARNED_RULES = (
    "recall>=0.99", "recall>=0.95", "recall>=0.9", "recall>=0.8", "best mcc",
    "specificity>=0.9", "specificity>=0.95", "specificity>=0.99",
)  # fmt: skip
_PROBABILITY_RULES = (
    "risk>=0.02", "risk>=0.05", "risk>=0.1", "risk>=0.2", "risk>=0.3", "risk>=0.5",
)  # fmt: skip
_MAX_HEADLINE_MEMBERS = 8


@dataclass(frozen=True, eq=False)
class RankingView:
    """The ranking of one criteria file under one threshold rule."""

    ranking: SourcedRanking
    rule: str | None = None  # None for the configured rule

    @property
    def run(self) -> Run | None:
        return self.ranking.matrix.run

    @cached_property
    def confusions(self) -> dict[str, ConfusionSummary]:
        """The `ConfusionSummary` of each candidate that predicts binary labels, keyed by name."""
        if self.run is None or self.run.data.positive is None:
            return {}
        summaries = {
            name: ConfusionSummary.from_run(self.run, name) for name in self.run.rule_texts
        }
        return {name: summary for name, summary in summaries.items() if summary}

    @property
    def top_candidate(self) -> str | None:
        """The top-ranked candidate that predicts class labels, or None."""
        return next((name for name in self.ranking.alternatives if name in self.confusions), None)

    def format_error_counts(self, candidate_name: object) -> list[str]:
        """Return the formatted false negative and false positive counts of `candidate_name`."""
        if (summary := self.confusions.get(str(candidate_name))) is None:
            return ["–", "–"]
        count_texts = summary.positive_counts.format_counts()
        return [count_texts["false_negatives"], count_texts["false_positives"]]

    @property
    def threshold_description(self) -> str:
        return "; ".join(describe_threshold_rules(self.run)) if self.run else ""

    def format_options(self, joined_tables: Sequence[str]) -> str:
        """Return the command-line options that reproduce `ranking` from its criteria file.

        The options apply to the saved criteria file, and have one --join for each of
        `joined_tables`. The options include --cutoff, because the threshold rule of a run overrides
        the rule in the criteria file.
        """
        arguments = ["-c", "weights.toml"]
        for table_name in joined_tables:
            arguments += ["--join", table_name]
        if self.run and self.run.ranking_config.cutoff:
            arguments += ["--cutoff", self.run.ranking_config.cutoff]
        return shlex.join(arguments)


@dataclass(frozen=True)
class ThresholdRow:
    """A row of the threshold selector: a rule's `label` and its `error_counts`."""

    view_index: int  # index into the criteria file's views
    label: str
    error_counts: list[str]


def list_alternative_rules(run: Run) -> list[str]:
    """Return the threshold rules to offer in the report, excluding the rule of `run`.

    External predictions have no training set to fit a threshold on, so only fixed thresholds are
    returned if `run.config` is None.
    """
    if not run.supports_rethresholding or run.data.positive is None:
        return []
    rules = _LEARNED_RULES if run.config else _PROBABILITY_RULES
    return [rule for rule in rules if {rule} != set(run.rule_texts.values())]


def build_views(
    ranking: SourcedRanking, rankings_by_rule: Mapping[str, SourcedRanking]
) -> list[RankingView]:
    return [
        RankingView(ranking),
        *(RankingView(rule_ranking, rule) for rule, rule_ranking in rankings_by_rule.items()),
    ]


def build_threshold_rows(views: Sequence[RankingView]) -> list[ThresholdRow]:
    """Return the top candidate's error counts in each of `views`, by ascending false negatives."""
    top_candidate = views[0].top_candidate
    if len(views) == 1 or top_candidate is None:
        return []
    error_counts = [view.confusions[top_candidate].positive_counts for view in views]
    view_indices = sorted(
        range(len(views)),
        key=lambda index: (
            error_counts[index].false_negatives,
            -error_counts[index].false_positives,
        ),
    )
    rule_texts = [view.rule or view.ranking.matrix.cutoff for view in views]
    return [
        ThresholdRow(
            index,
            _format_rule_label(rule_texts[index]),
            views[index].format_error_counts(top_candidate),
        )
        for index in view_indices
    ]


def _format_rule_label(rule_text: str | None) -> str:
    if rule_text is None:
        return "As given"
    if rule_text == DEFAULT_RULE:
        return "Balance the two"
    return ThresholdRule.parse(rule_text).format_text(format_criterion_name).label


# The page embeds the flows of all alternatives or of none, because any alternative may rank first
# after reweighting.
MAX_EMBEDDED_FLOWS = 2_000_000  # alternatives × criteria, over all the criteria files
_MAX_ALTERNATIVES_WITH_PARTIAL_FLOWS = 5_000  # above this, the page embeds φ without φ+ and φ−
_SLIDER_STEPS = 200


def can_embed_flows(rankings: Sequence[SourcedRanking]) -> bool:
    """Return True if the flows of all `rankings` together fit in `MAX_EMBEDDED_FLOWS`."""
    flow_count = sum(len(ranking.alternatives) * len(ranking.criteria) for ranking in rankings)
    return flow_count <= MAX_EMBEDDED_FLOWS


def can_embed_partial_flows(ranking: SourcedRanking) -> bool:
    return len(ranking.alternatives) <= _MAX_ALTERNATIVES_WITH_PARTIAL_FLOWS


def compute_slider_range(ranking: SourcedRanking) -> dict[str, str]:
    """Return the `max` and `step` of the weight sliders of `ranking`.

    `max` is twice the largest weight, rounded up to 1, 2 or 5 times a power of 10.
    """
    min_upper_bound = 2 * max(criterion.weight.centroid for criterion in ranking.criteria)
    power_of_ten = 10.0 ** math.floor(math.log10(min_upper_bound))
    upper_bound = next(
        power_of_ten * factor
        for factor in (1, 2, 5, 10)
        if power_of_ten * factor >= min_upper_bound
    )
    return {"max": f"{upper_bound:.6g}", "step": f"{upper_bound / _SLIDER_STEPS:.6g}"}


def build_script_data(view: RankingView, criterion_colors: Mapping[str, str]) -> dict[str, Any]:
    """Return the names, weights, encoded flows and error counts of `view`, as a dict for report.js.

    Each criterion group has a single slider, whose color is looked up by name in
    `criterion_colors`.
    """
    ungrouped_ranking, ranking = view.ranking, view.ranking.by_group
    # Rows are in matrix order, which is also the order of tied alternatives.
    row_order = np.argsort(ranking.matrix.frame.index.get_indexer(ranking.alternatives))

    def encode_flows(flows: pd.DataFrame) -> str:
        return base64.b64encode(flows.to_numpy("<f8")[row_order].tobytes()).decode()

    return {
        "names": list(map(sanitize_text, ranking.alternatives[row_order])),
        "criteria": [
            {
                "title": get_criterion_title(criterion.name, ranking.labels),
                "color": criterion_colors[criterion.name],
                "weight": criterion.weight.centroid,
            }
            for criterion in ranking.criteria
        ],
        "errorCounts": list(map(view.format_error_counts, ranking.alternatives[row_order]))
        if view.confusions
        else None,
        "netFlows": encode_flows(ranking.criterion_flows),
        "positiveFlows": encode_flows(ranking.criterion_positive_flows)
        if can_embed_partial_flows(ranking)
        else None,
        "tieTolerance": TIE_TOLERANCE,
        "tomlSegments": split_ranking_toml(ungrouped_ranking, f"Adjusted from {ranking.name}."),
    }


def _list_blend_members(run: Run, candidate_name: str) -> list[str]:
    return (
        list(run.get_candidate(candidate_name).fit_records[0].params)
        if run.is_blend(candidate_name)
        else []
    )


def describe_headline(run: Run, candidate_name: str) -> str:
    """Return the description of `candidate_name` in `run`, which lists the members of a blend."""
    description = describe_candidate(run, candidate_name)
    if members := _list_blend_members(run, candidate_name):
        suffix = description.removeprefix(
            describe_model(run, candidate_name)
        )  # the resampler and variant
        return f"A blend of {format_list(members, _MAX_HEADLINE_MEMBERS)}{suffix}"
    return description


def describe_blend_members(run: Run, candidate_name: str) -> str:
    """Return a sentence on the member models of `candidate_name` in `run`, or "" if not a blend."""
    descriptions = [
        strip_directories(lowercase_first_letter(describe_model(run, member)))
        for member in _list_blend_members(run, candidate_name)
    ]
    return f"It combines the risks from: {'; '.join(descriptions)}." if descriptions else ""


def describe_hyperparameters(run: Run, candidate_name: str) -> Iterator[str]:
    """Yield a sentence on the most frequently selected hyperparameters of `candidate_name`.

    The frequency is over the splits of `run`. Nothing is yielded for a blend.
    """
    candidate = run.get_candidate(candidate_name)
    hyperparameter_counts = Counter(
        ", ".join(f"{key} = {value}" for key, value in fit_record.params.items())
        for fit_record in candidate.fit_records
    )
    # A blend's parameters are its member weights, which have a separate table.
    if (
        hyperparameter_counts
        and not run.is_blend(candidate_name)
        and (hyperparameters := max(hyperparameter_counts, key=hyperparameter_counts.__getitem__))
    ):
        split_count = hyperparameter_counts.total()
        frequency_clause = (
            f" in {hyperparameter_counts[hyperparameters]:,} of {split_count:,} splits"
            if split_count > 1
            else ""
        )
        yield f"It was tuned to {strip_directories(hyperparameters)}{frequency_clause}."


def describe_threshold(run: Run, candidate_name: str) -> Iterator[str]:
    """Yield sentences on the threshold rule of `candidate_name` in `run`.

    The sentences include the range of the fitted probability thresholds over the splits, if known.
    """
    candidate, rule = run.get_candidate(candidate_name), run.threshold_rules[candidate_name]
    if condition := run.applied_explicit_cutoffs.get(candidate_name):
        yield f"Cut-off: as stated, {candidate_name}{condition}."
        return
    rule_text = rule.describe()
    if rule.rule_type == "best":
        metric = rule.text.removeprefix("best ")
        rule_text = f"set for the best {format_criterion_name(metric)} in training"
    yield f"Cut-off: {rule_text}."
    if rule.rule_type in ("risk", "cost") or run.data.positive is None:
        return
    thresholds, predictions = compute_probability_thresholds(candidate, rule), candidate.predictions
    if not thresholds and np.array_equal(predictions.label, predictions.probability >= 0.5):
        thresholds = [0.5]  # external predictions have no fit records
    defined_thresholds = [threshold for threshold in thresholds if threshold is not None]
    if defined_thresholds and len(defined_thresholds) == len(thresholds):
        min_text, max_text = f"{min(defined_thresholds):.1%}", f"{max(defined_thresholds):.1%}"
        range_text = "" if min_text == max_text else f" to {max_text}, depending on the split"
        yield f"It calls a case positive from a predicted risk of {min_text}{range_text}."


def format_error_ranges(counts: ClassErrorCounts, intervals: pd.DataFrame) -> dict[str, str]:
    """Return the formatted ranges of false negatives and false positives.

    The ranges are derived from the recall and specificity `intervals`, and the class sizes in
    `counts`.
    """
    range_texts = {}
    for error_type, metric, class_size in (
        ("false_negatives", "recall", counts.positives),
        ("false_positives", "specificity", counts.negatives),
    ):
        _, low, high = intervals.loc[metric]
        if not math.isnan(low):
            range_texts[error_type] = (
                f"{round(class_size * (1 - high)):,} to {format_count(class_size * (1 - low))}"
            )
    return range_texts


def describe_observed_errors(
    summary: ConfusionSummary, run: Run, corrected_scores: pd.Series | None
) -> Iterator[str]:
    """Yield sentences on the observed and the bias-corrected error counts.

    `summary` contains the observed counts, `run` provides the repeat count, and `corrected_scores`
    contains the bias-corrected metrics.
    """
    observed_counts, scaled_counts = summary.observed_counts, summary.positive_counts
    repeat_count = run.cases.n_repeats
    yield (
        f"In testing it missed {format_count(observed_counts.false_negatives)} of "
        f"{format_count(observed_counts.positives)} positive cases and falsely flagged "
        f"{format_count(observed_counts.false_positives)} of "
        f"{format_count(observed_counts.negatives)} "
        f"others{f', on average over {repeat_count:,} repeats' if repeat_count > 1 else ''}."
    )
    if corrected_scores is None or corrected_scores[["recall", "specificity"]].hasnans:
        return
    false_negatives = format_count(scaled_counts.positives * (1 - corrected_scores["recall"]))
    false_positives = format_count(scaled_counts.negatives * (1 - corrected_scores["specificity"]))
    if (false_negatives, false_positives) != (
        format_count(scaled_counts.false_negatives),
        format_count(scaled_counts.false_positives),
    ):
        yield (
            f"The best of several looks better than it is, so of {summary.cohort_size:,} new "
            f"cases expect nearer {false_negatives} missed and {false_positives} falsely flagged."
        )


def describe_reported_rates(ranking: SourcedRanking) -> Iterator[str]:
    """Yield the winner's error counts per 1,000 samples of each class, from `ranking.values`."""
    winner_values = ranking.values.iloc[0].drop(list(ranking.linguistic_criteria))
    if 0 <= (recall := winner_values.get("recall", math.nan)) <= 1:
        yield (
            f"By its {format_criterion_name('recall', ranking.labels)}, of 1,000 positive cases it "
            f"finds {round(1000 * recall):,} and misses {format_count(1000 * (1 - recall))}."
        )
    if 0 <= (specificity := winner_values.get("specificity", math.nan)) <= 1:
        yield (
            f"By its {format_criterion_name('specificity', ranking.labels)}, of 1,000 negative "
            f"cases it falsely flags {format_count(1000 * (1 - specificity))}."
        )


def describe_target_rate(run: Run, candidate_name: str, intervals: pd.DataFrame) -> str:
    """Return sentences that compare the held-out recall or specificity with its target rate.

    `intervals` contains the estimate and the confidence interval of `candidate_name`. Return an
    empty string if the candidate's threshold rule in `run` has no target rate.
    """
    candidate, rule = run.get_candidate(candidate_name), run.threshold_rules[candidate_name]
    if not rule.has_target_rate:
        return ""
    (estimate, low, high), target_rate = intervals.loc[(candidate_name, rule.rule_type)], rule.level
    interval_text = format_interval(low, high, ".1%")
    conclusion = (
        "which meets"
        if low >= target_rate
        else f"so the true {rule.rule_type} may lie on either side of"
    )
    if high < target_rate:
        conclusion = "which falls short of"
    return (
        f"The cut-off aimed at a {rule.rule_type} of {format_percent(target_rate)} on "
        f"training rows. On "
        f"held-out cases it reached {estimate:.1%} ({format_percent(CONFIDENCE_LEVEL)} interval "
        f"{interval_text}), {conclusion} the target. To do so it flags "
        f"{candidate.predictions.label.mean():.0%} of all cases."
    )
