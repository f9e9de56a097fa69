"""Terminal and report summaries of errors, rankings, runs and saved models."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from mcdm_bc.arrays import Floats
from mcdm_bc.config import get_model_name
from mcdm_bc.decision import Comparison, Conflict, Ranking
from mcdm_bc.diagnostics import Diagnostic, format_list, join_parts, pluralize
from mcdm_bc.metrics import curves
from mcdm_bc.metrics.thresholds import ThresholdRule
from mcdm_bc.presentation.formatting import (
    format_interval,
    format_number,
    format_numbers,
    sanitize_text,
)
from mcdm_bc.runs import Run

_COHORT_SIZES = (1_000, 10_000, 100_000, 1_000_000)
_MIN_POSITIVE_COUNT = 10  # below this, rounding the counts distorts the false negative rate


@dataclass(frozen=True)
class ClassErrorCounts:
    """The one-vs-rest confusion counts of the class `name`."""

    name: str
    positives: float
    negatives: float
    false_negatives: float
    false_positives: float

    def format_counts(self) -> dict[str, str]:
        """Return the counts as formatted integers, with rounding that preserves the totals."""
        return {
            "positives": format_count(self.positives),
            "negatives": format_count(self.negatives),
            "true_positives": format_count(round(self.positives) - round(self.false_negatives)),
            "false_negatives": format_count(self.false_negatives),
            "false_positives": format_count(self.false_positives),
            "true_negatives": format_count(round(self.negatives) - round(self.false_positives)),
        }


@dataclass(frozen=True, eq=False)
class ConfusionSummary:
    """A candidate's confusion matrix, and its error counts scaled to `cohort_size`."""

    classes: tuple[str, ...]
    counts: Floats  # true class × predicted class, per repeat

    @classmethod
    def from_run(cls, run: Run, name: str) -> Self | None:
        """Return the summary of the candidate `name` in `run`.

        Return None if the candidate predicts scores but no labels.
        """
        predictions = run.get_candidate(name).predictions
        if "classes" not in predictions.available_outputs:
            return None
        return cls(run.cases.classes, curves.compute_confusion_matrix(run.cases, predictions))

    @property
    def is_binary(self) -> bool:
        return len(self.classes) == 2

    @property
    def cohort_size(self) -> int:
        """The sample count to which the error counts are scaled.

        The value is the first of `_COHORT_SIZES` with at least `_MIN_POSITIVE_COUNT` expected
        positives, or else the last of `_COHORT_SIZES`.
        """
        prevalence = self.counts[1].sum() / self.counts.sum() if self.is_binary else 1
        return next(
            (size for size in _COHORT_SIZES if size * prevalence >= _MIN_POSITIVE_COUNT),
            _COHORT_SIZES[-1],
        )

    @property
    def positive_counts(self) -> ClassErrorCounts:
        return self.counts_by_class[1]

    @property
    def observed_counts(self) -> ClassErrorCounts:
        """The unscaled counts of the positive class."""
        return self._count_errors(self.counts, 1)

    @property
    def counts_by_class(self) -> list[ClassErrorCounts]:
        scaled_counts = self.counts * self.cohort_size / self.counts.sum()
        return [
            self._count_errors(scaled_counts, class_code) for class_code in range(len(self.classes))
        ]

    @property
    def error_count(self) -> float:
        return sum(error_counts.false_negatives for error_counts in self.counts_by_class)

    def format_sentences(self, candidate_name: str) -> list[str]:
        cohort_text = f"Of {self.cohort_size:,} cases like these"
        if not self.is_binary:
            majority_class = max(self.counts_by_class, key=lambda counts: counts.positives)
            return [
                f"{cohort_text}, {candidate_name} puts {format_count(self.error_count)} in the "
                "wrong class.",
                f"With no model, calling every case {majority_class.name} would get "
                f"{format_count(majority_class.negatives)} wrong.",
            ]
        count_texts = self.positive_counts.format_counts()
        false_positive_noun = (
            "false alarm" if count_texts["false_positives"] in ("1", "<1") else "false alarms"
        )
        return [
            f"{cohort_text}, {count_texts['positives']} are positive "
            f"({self.positive_counts.name}): {candidate_name} "
            f"finds {count_texts['true_positives']}, misses {count_texts['false_negatives']} "
            f"and raises "
            f"{count_texts['false_positives']} {false_positive_noun}.",
            f"With no model, one would miss all {count_texts['positives']}, or else flag "
            f"everyone and "
            f"raise {count_texts['negatives']} false alarms.",
        ]

    def _count_errors(self, confusion_matrix: Floats, class_code: int) -> ClassErrorCounts:
        actual_count, predicted_count, correct_count = (
            confusion_matrix[class_code].sum(),
            confusion_matrix[:, class_code].sum(),
            confusion_matrix[class_code, class_code],
        )
        return ClassErrorCounts(
            self.classes[class_code],
            actual_count,
            confusion_matrix.sum() - actual_count,
            actual_count - correct_count,
            predicted_count - correct_count,
        )


def format_count(count: float) -> str:
    """Round `count` to an integer, with "<1" for a positive count that would round to 0."""
    return "<1" if 1e-9 < count <= 0.5 else f"{round(count):,}"


def describe_winner(ranking: Ranking) -> str:
    phi, winners = ranking.flows["phi"], ranking.winners
    if len(phi) == 1:
        return f"{winners[0]} is the only alternative ranked, so there is nothing to compare."
    predicate = "ranks first" if len(winners) == 1 else "share first place"
    winners_text = format_list(winners, 4)
    sentence = f"{winners_text} {predicate} of {len(phi):,}, with a net flow of {phi.iloc[0]:+z.4f}"
    if len(winners) == len(phi):
        return f"{sentence}."
    return f"{sentence}; {phi.index[len(winners)]} is next, with {phi.iloc[len(winners)]:+z.4f}."


_MAX_FILE_PAIRS = 3  # to describe in a summary


def merge_exclusion_reasons(comparison: Comparison) -> dict[str, Diagnostic]:
    """Return the exclusion reasons in `comparison`, keyed by alternative.

    A reason names its criteria files, unless all criteria files give the same reason.
    """
    reasons_by_alternative: dict[str, dict[Diagnostic, list[str]]] = {}
    for file_name, ranking in zip(comparison.names, comparison.rankings, strict=True):
        for alternative, reason in ranking.excluded.items():
            reasons_by_alternative.setdefault(alternative, {}).setdefault(reason, []).append(
                file_name
            )

    def join_reasons(files_by_reason: dict[Diagnostic, list[str]]) -> Diagnostic:
        clauses = (
            reason
            if file_names == comparison.names
            else t"{reason} (under {format_list(file_names, 4)})"
            for reason, file_names in files_by_reason.items()
        )
        return Diagnostic("excluded-by-criteria", join_parts("; ", clauses))

    return {
        alternative: join_reasons(files_by_reason)
        for alternative, files_by_reason in reasons_by_alternative.items()
    }


def summarize_comparison(comparison: Comparison) -> list[str]:
    common_winners = comparison.common_winners
    sentences = [
        f"First under every file: {format_list(common_winners, 4)}."
        if common_winners
        else "None is first under all."
    ]
    if comparison.is_panel:
        consensus = comparison.consensus
        winners_text = format_list(
            [str(name) for name in consensus.index[consensus["rank"] == 1]], 4
        )
        sentences.insert(0, f"With equal weight for each file, first place goes to {winners_text}.")
    rank_ranges = comparison.rank_ranges
    if max_range := rank_ranges.max():
        names_text = format_list(
            [str(name) for name in rank_ranges.index[rank_ranges == max_range]], 4
        )
        sentences.append(f"Moving most, by {pluralize(max_range, 'place')}: {names_text}.")
    conflicts, labels = comparison.conflicts, comparison.rankings[0].labels
    sentences += _describe_agreement(comparison)
    sentences += [
        f"Conflict: {describe_conflict(conflict, lambda name: labels.get(name, name))}"
        for conflict in conflicts[:_MAX_FILE_PAIRS]
    ]
    if len(conflicts) > _MAX_FILE_PAIRS:
        sentences.append(f"--format json has all {len(conflicts)} conflicts.")
    return sentences


def _describe_agreement(comparison: Comparison) -> list[str]:
    correlations = [
        (rho, file_pair) for file_pair, rho in comparison.agreement.items() if not math.isnan(rho)
    ]
    pair_texts = [
        f"{rho:z.2f} for {first_file} and {second_file}"
        for rho, (first_file, second_file) in sorted(correlations)
    ]
    correlations_text = (
        f"from {pair_texts[0]} to {pair_texts[-1]}"
        if len(pair_texts) > _MAX_FILE_PAIRS
        else "; ".join(pair_texts)
    )
    return [f"Rank correlation (Spearman): {correlations_text}."] if pair_texts else []


def describe_conflict(conflict: Conflict, format_name: Callable[[str], str] = str) -> str:
    clauses = []
    for side_index in 0, 1:
        reasons_text = format_list(map(format_name, conflict.reasons[side_index]), 4)
        justification = f" for {reasons_text}" if reasons_text else ""
        if conflict.ruled_out[side_index]:
            justification = f", as it rules out {conflict.winners[1 - side_index]}"
        clauses.append(
            f"{conflict.files[side_index]} picks {conflict.winners[side_index]}{justification}"
        )
    return f"{'; '.join(clauses)}."


_UNABBREVIATED_DESCRIPTIONS = {
    "svm": "Support vector machine, RBF kernel",
    "svm-linear": "Support vector machine, linear kernel",
    "svm-poly": "Support vector machine, polynomial kernel of degree 2",
}


def describe_validation(run: Run) -> str:
    """Describe the validation of `run`, such as "stratified 10-fold cross-validation"."""
    return run.config.validation.description if run.config else "predictions made elsewhere"


def describe_model(run: Run, candidate_name: str) -> str:
    """Return the model description of `candidate_name` in `run`, without loading predictions."""
    if run.config is None:
        return candidate_name
    model_name = get_model_name(candidate_name)
    if candidate_name in run.baselines or (model := run.config.models.get(model_name)) is None:
        return f"The existing score {candidate_name}"
    description = model.description if model.model else f"Your own model {model_name}"
    return _UNABBREVIATED_DESCRIPTIONS.get(model.model or "", description)


def describe_candidate(run: Run, candidate_name: str) -> str:
    """Return a phrase with the model, resampler and preprocessing variant of `candidate_name`.

    The candidate is looked up in `run`.
    """
    description = describe_model(run, candidate_name)
    if run.config is None or candidate_name in run.baselines:
        return description
    candidate = run.get_candidate(candidate_name)
    if (resampler := run.config.resamplers[candidate.resampler].resampler) != "none":
        description += f", with the classes rebalanced by {resampler}"
    return (
        f"{description}, on the variant {candidate.variant}" if candidate.variant else description
    )


def group_candidates_by_rule(run: Run) -> dict[ThresholdRule, list[str]]:
    """Return the candidate names of `run`, grouped by threshold rule.

    The candidates in `run.applied_explicit_cutoffs` are excluded.
    """
    names_by_rule: dict[ThresholdRule, list[str]] = {}
    for name, rule in run.threshold_rules.items():
        if name not in run.applied_explicit_cutoffs:
            names_by_rule.setdefault(rule, []).append(name)
    return names_by_rule


def describe_threshold_rules(run: Run) -> list[str]:
    descriptions = [
        rule.describe()
        if len(candidate_names) == len(run.rule_texts)
        else f"{rule.describe()} ({format_list(candidate_names, 4)})"
        for rule, candidate_names in group_candidates_by_rule(run).items()
    ]
    explicit_cutoffs = [
        name + condition for name, condition in run.applied_explicit_cutoffs.items()
    ]
    return descriptions + [f"as stated ({format_list(explicit_cutoffs, 4)})"] * bool(
        explicit_cutoffs
    )


def describe_null_model(run: Run) -> str:
    majority_class = list(run.data.class_counts)[int(run.class_counts.argmax())]
    return f"calling every case {majority_class}"


def format_class_counts(class_counts: Mapping[str, int]) -> str:
    return format_list(
        f"{count:,} of class {class_name}" for class_name, count in class_counts.items()
    )


def describe_subsample(row_count: int) -> str:
    caveat = "enlarged if need be to hold 200 cases of the rarest class"
    return f"a stratified subsample of {row_count:,} rows, {caveat}"


# The keys are the values of `updated` in a model card's recalibration entries.
_UPDATED_PARAMETERS = {"intercept": ["intercept"], "intercept and slope": ["intercept", "slope"]}


def describe_decision_threshold(positive: str | None, probability_threshold: float | None) -> str:
    if positive is None:
        return "Each class has its probability."
    if probability_threshold is None:
        return f"The probability is that of {positive}. The prediction is the model's own class."
    return (
        f"The probability is that of {positive}, which is predicted from "
        f"{probability_threshold:.3g} up."
    )


def describe_recalibration(update: Mapping[str, Any]) -> str:
    """Describe `update`, one of the recalibration entries of a model card."""

    def format_estimate(parameter_name: str) -> str:
        estimate, standard_error = (
            update[parameter_name],
            update["standard_errors"].get(parameter_name),
        )
        if standard_error is None:
            intercepts = zip(update["cases"], estimate, strict=True)
            intercept_texts = (
                f"{format_number(intercept)} for {label}" for label, intercept in intercepts
            )
            return f"intercepts {format_list(intercept_texts)}"
        interval_text = format_interval(
            estimate - 1.96 * standard_error, estimate + 1.96 * standard_error
        )
        return f"{parameter_name} {format_number(estimate)} (95% interval {interval_text})"

    estimates_text = ", ".join(map(format_estimate, _UPDATED_PARAMETERS[update["updated"]]))
    return (
        f"Recalibrated on {sum(update['cases'].values()):,} cases of {update['data']}: "
        f"{estimates_text}."
    )


def describe_rule_after_recalibration(rule: ThresholdRule) -> str:
    if rule.is_learned:
        return f'The cut-off was set anew on these cases, by the same rule: "{rule.text}".'
    if rule.rule_type == "own":
        return "Each case keeps the class that it had."
    return f'The cut-off rule, "{rule.text}", now applies to the new risks.'


MISSING_LABEL = "(missing)"
CAVEATS_BY_KIND = {
    "equation": "Each odds ratio holds the other features fixed. They are shrunk for prediction, "
    "so they have no intervals and are no estimates of cause.",
    "curves": "Each curve holds the other features fixed, and is no estimate of cause.",
    "drivers": "Synthetic cases ignore feature correlations, so correlated features share or swap "
    "their effects. None of this is an estimate of cause.",
}
_CONDITION_PHRASES = {
    "missing": "is missing",
    "other": "is anything else",
    "missing or other": "is missing or anything else",
}
_SUM_TERM_PHRASES = {
    "constant": "always",
    "lowest": "is the least sum",
    "highest": "is the greatest sum",
}


@dataclass(frozen=True, eq=False)
class EffectCurve:
    """The log-odds or mean predicted probabilities at selected values of one feature."""

    feature: str
    value_labels: list[str]
    effects: Floats
    effect_size: float  # the mean absolute deviation of the effect
    class_name: str | None = None  # for multiclass models, the class with the largest effect
    line_points: tuple[Any, Floats] | None = None  # x and y of a numeric feature's line


def describe_equation_table(positive: str | None) -> str:
    return (
        f"The risk of {positive} is 1 / (1 + exp(−sum)), adding up the lines that apply. "
        "Where a number is missing, add the last column in place of its line."
    )


def describe_curves_table(positive: str | None, baseline: float) -> str:
    return (
        f"The risk of {positive} is 1 / (1 + exp(−sum)), where the sum is {baseline:.4f} plus one "
        "value from each feature's curve. These are points on the curves, which bend between them."
    )


def describe_partial_dependence_table(positive: str | None, sample_count: int) -> str:
    extremes_clause = f"and the mean risk at its two ends, among {sample_count} synthetic cases."
    if positive is None:
        return (
            "For each feature: the class whose risk it moves most, how far on average, "
            f"{extremes_clause}"
        )
    return (
        "No equation or set of curves gives its risks. This is how far each feature moves the "
        f"risk of {positive} on average, {extremes_clause}"
    )


def format_description_table(description_kind: str, table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with its values formatted as strings.

    Values have full precision if `description_kind` is "equation".
    """
    return {
        "equation": _format_equation_table,
        "curves": _format_curves_table,
        "drivers": _format_partial_dependence_table,
    }[description_kind](table)


def _format_equation_table(table: pd.DataFrame) -> pd.DataFrame:
    rows = [
        (
            _format_signed_number(row.coefficient),
            _format_term(row),
            _format_odds_ratio(row),
            _format_signed_number(row.if_missing),
        )
        for row in table.itertuples()
    ]
    return pd.DataFrame(rows, columns=["Add", "Term", "Odds ratio", "If missing"])


def _format_signed_number(value: float) -> str:
    return "" if math.isnan(value) else f"{value:+}" if value else "0"


def _format_term(term_row: Any) -> str:
    if term_row.term in _SUM_TERM_PHRASES:
        return _SUM_TERM_PHRASES[term_row.term]
    if term_row.term in ("number", "date"):
        return sanitize_text(
            f"× {term_row.feature}{' in days from 1970' if term_row.term == 'date' else ''}"
        )
    return sanitize_text(
        f"if {term_row.feature} {_CONDITION_PHRASES.get(term_row.term, f'is {term_row.level}')}"
    )


def _format_odds_ratio(term_row: Any) -> str:
    if math.isnan(term_row.odds_ratio):
        return ""
    ratio_text = f"{term_row.odds_ratio:#.4g}".rstrip(".") if term_row.coefficient else "1"
    return ratio_text if pd.isna(term_row.per) else f"{ratio_text} per {term_row.per:g}"


def _format_curves_table(table: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "Feature": table["feature"].mask(table["feature"].duplicated(), ""),
        "Value": table["value"],
        "Log-odds": format_numbers(table["log_odds"], "+z.4f"),
        "Odds ratio": format_numbers(table["odds_ratio"]),
    }
    return pd.DataFrame(columns).map(sanitize_text)


def _format_partial_dependence_table(table: pd.DataFrame) -> pd.DataFrame:
    columns = {"Feature": table["feature"], "Class": table.get("class")}
    columns["Moves risk"] = format_numbers(table["moves_risk"])
    for extreme_name in "lowest", "highest":
        points = zip(table[f"{extreme_name}_risk"], table[f"{extreme_name}_at"], strict=True)
        columns[extreme_name.capitalize()] = [
            f"{probability:.3f} at {value}" for probability, value in points
        ]
    present_columns = {name: cells for name, cells in columns.items() if cells is not None}
    return pd.DataFrame(present_columns).map(sanitize_text)
