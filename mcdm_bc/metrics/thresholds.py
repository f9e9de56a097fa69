"""Decision thresholds, and the rules that fit them on out-of-fold scores of the training rows."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.diagnostics import quote_value
from mcdm_bc.exceptions import InputError
from mcdm_bc.metrics.base import ConfusionCounts, Predictions
from mcdm_bc.metrics.classification import ConfusionFormula
from mcdm_bc.metrics.registry import METRICS
from mcdm_bc.stored_types import stored_as

_QUANTILES_PER_CLASS = 300  # used if there are too many distinct scores to store
_SEARCH_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")
_NUMBER_PATTERN = r"(\d+\.?\d*|\.\d+)"
_RULE_TYPE_BY_NAME = {
    "recall": "recall",
    "sensitivity": "recall",
    "specificity": "specificity",
    "risk": "risk",
}
_OPTIMIZABLE_METRICS = ("mcc", "f1", "kappa", "g_mean", "accuracy", "balanced_accuracy")
_RULE_EXAMPLES = (
    '"recall>=0.95", "specificity>=0.95", "risk>=0.1", "cost=10:1", "best mcc" or "own"'
)


@stored_as("cut", on="basis", at="value")
@dataclass(frozen=True)
class DecisionThreshold:
    """The decision threshold of one fitted model: `value`, on the scale that `basis` names."""

    basis: Literal["score", "risk", "likeliest", "own"]
    value: float = 0.0

    def predict_labels(self, predictions: Predictions) -> Ints:
        """Return the class code of each row of `predictions` under this threshold.

        `predictions.label` must contain the model's native labels.
        """
        if self.basis == "own":
            return predictions.label
        if self.basis == "likeliest":
            return np.asarray(predictions.probability.argmax(axis=1))
        is_positive = (
            predictions.score > self.value
            if self.basis == "score"
            else predictions.probability >= self.value
        )
        return is_positive.astype(np.intp)


@dataclass(frozen=True, eq=False)
class OutOfFoldHistogram:
    """The out-of-fold scores of one split's training rows, in ascending bins.

    Only binary classification is supported.
    """

    bin_min: Floats
    bin_max: Floats
    sample_counts: Ints
    positive_counts: Ints
    expected_positives: Floats  # the sum of the calibrated probabilities

    @classmethod
    def from_scores(cls, scores: Floats, y: Ints, y_proba: Floats) -> Self:
        """Return a histogram with one bin per distinct value of `scores`.

        The labels `y` give each bin's observed positives, and the probabilities `y_proba` give the
        expected positives. Quantile bins are used instead if `scores` has more than 4 ×
        `_QUANTILES_PER_CLASS` distinct values.
        """
        upper_edges = np.unique(scores)
        if len(upper_edges) > 4 * _QUANTILES_PER_CLASS:
            # The quantiles are denser in the tails, where a high recall or specificity lies.
            quantile_levels = (1 - np.cos(np.linspace(0, np.pi, _QUANTILES_PER_CLASS))) / 2
            quantiles = [
                np.quantile(scores[y == class_code], quantile_levels, method="lower")
                for class_code in (0, 1)
            ]
            upper_edges = np.unique(np.append(quantiles, np.nextafter(quantiles, -np.inf)))
        bin_index = np.unique(np.searchsorted(upper_edges, scores), return_inverse=True)[1]
        sorted_scores, sample_counts = np.sort(scores), np.bincount(bin_index)
        bin_ends = sample_counts.cumsum()
        positive_counts = np.bincount(bin_index, y).astype(np.intp)
        expected_positives = np.bincount(bin_index, y_proba).astype(float)
        return cls(
            sorted_scores[bin_ends - sample_counts],
            sorted_scores[bin_ends - 1],
            sample_counts,
            positive_counts,
            expected_positives,
        )

    def compute_confusion_counts(self, positive_counts: Floats | Ints) -> ConfusionCounts:
        """Return the confusion counts for `positive_counts` at each candidate threshold.

        There is one threshold below each bin, and one threshold above the last bin.
        """
        counts_below = np.zeros((len(positive_counts) + 1, 2))
        np.cumsum(
            np.column_stack([self.sample_counts - positive_counts, positive_counts]),
            axis=0,
            out=counts_below[1:],
        )
        counts_above = counts_below[-1] - counts_below
        true_positives = np.column_stack([counts_below[:, 0], counts_above[:, 1]])
        predicted_counts = np.column_stack([counts_below.sum(axis=1), counts_above.sum(axis=1)])
        return ConfusionCounts(
            true_positives, counts_below[-1] + np.zeros_like(true_positives), predicted_counts
        )

    def find_midpoint_threshold(self, first_index: int, last_index: int) -> DecisionThreshold:
        """Return the threshold midway between the bins `first_index - 1` and `last_index`."""
        if first_index == 0 or last_index == len(self.bin_max):
            return DecisionThreshold("score", -math.inf if first_index == 0 else math.inf)
        midpoint = (self.bin_max[first_index - 1] + self.bin_min[last_index]) / 2
        return DecisionThreshold(
            "score", float(min(midpoint, np.nextafter(self.bin_min[last_index], -np.inf)))
        )

    def compute_cdf(self, scores: Floats | float, tie_weight: Floats | float = 1) -> Floats:
        """Return the fraction of samples below `scores`, counting ties with weight `tie_weight`."""
        cumulative_fractions = np.append(0, self.sample_counts.cumsum()) / self.sample_counts.sum()
        fraction_below, fraction_at_or_below = (
            cumulative_fractions[self.bin_max.searchsorted(scores, side)] for side in _SEARCH_SIDES
        )
        return np.asarray(fraction_below + tie_weight * (fraction_at_or_below - fraction_below))

    def interpolate_probability(self, threshold: DecisionThreshold) -> float:
        """Return `threshold` on the probability scale."""
        probabilities = self.expected_positives / self.sample_counts
        return (
            threshold.value
            if threshold.basis == "risk"
            else float(np.interp(threshold.value, self.bin_max, probabilities))
        )


@dataclass(frozen=True)
class RuleText:
    """The display texts of a threshold rule: a label, a phrase and a Methods sentence."""

    label: str  # the non-technical label of a report control
    phrase: str  # follows "the cut-off was"
    methods: str  # sentences for the methods section of a paper


@dataclass(frozen=True)
class ThresholdRule:
    """A rule that determines a decision threshold, such as "recall>=0.95" or "best mcc"."""

    rule_type: Literal["recall", "specificity", "risk", "cost", "best", "likeliest", "own"]
    text: str  # the canonical form, as written in a criteria file
    level: float = 0.0  # the target rate, or the probability threshold

    @classmethod
    def parse(cls, raw_value: object) -> Self:
        normalized_text = " ".join(
            str(raw_value).casefold().replace("≥", ">=").replace(",", ".").split()
        )
        if normalized_text in ("own", "likeliest"):
            return cls("own" if normalized_text == "own" else "likeliest", normalized_text)
        metric_name = normalized_text.removeprefix("best ").replace(" ", "_").replace("-", "_")
        if normalized_text.startswith("best ") and metric_name in _OPTIMIZABLE_METRICS:
            return cls("best", f"best {metric_name}")
        if match := re.fullmatch(
            rf"cost ?= ?{_NUMBER_PATTERN} ?: ?{_NUMBER_PATTERN}", normalized_text
        ):
            fn_cost, fp_cost = map(float, match.groups())
            if fn_cost and fp_cost:
                return cls(
                    "cost", f"cost={fn_cost:.12g}:{fp_cost:.12g}", fp_cost / (fn_cost + fp_cost)
                )
        match = re.fullmatch(rf"(\w+) ?>= ?({_NUMBER_PATTERN}(?:e-?\d+)?) ?(%?)", normalized_text)
        if not match or match[1] not in _RULE_TYPE_BY_NAME:
            raise InputError(
                "invalid-cutoff",
                t"cannot read the cut-off {quote_value(str(raw_value))}. Write it like "
                t"{_RULE_EXAMPLES}, in quotes so that the shell keeps it.",
            )
        rule_type = _RULE_TYPE_BY_NAME[match[1]]
        level = round(float(match[2]) / (100 if match[4] else 1), 12)
        if not 0 < level <= 1 or (rule_type, level) == ("risk", 1):
            raise InputError(
                "cutoff-out-of-range",
                t"the cut-off's {rule_type} is a fraction, such as 0.95 or 95%: {raw_value}",
            )
        return cls(rule_type, f"{rule_type}>={level!r}", level)  # type: ignore[arg-type]

    @property
    def is_learned(self) -> bool:
        """True if the threshold is fitted on the training rows."""
        return self.rule_type in ("recall", "specificity", "best")

    @property
    def has_target_rate(self) -> bool:
        return self.rule_type in ("recall", "specificity")

    def fit_threshold(self, histogram: OutOfFoldHistogram | None) -> DecisionThreshold:
        """Return the rule's threshold. `histogram` is required if `is_learned` is True."""
        if self.rule_type == "own" or self.rule_type == "likeliest":
            return DecisionThreshold(self.rule_type)
        if not self.is_learned:
            return DecisionThreshold("risk", self.level)
        assert histogram is not None
        if self.rule_type == "best":
            return self._maximize_metric(histogram)
        confusion_counts = histogram.compute_confusion_counts(histogram.positive_counts)
        true_negatives, true_positives = confusion_counts.true_positives.T
        # Among the thresholds that meet the target, select those that maximize the other rate.
        target_counts, other_counts = (
            (true_positives, true_negatives)
            if self.rule_type == "recall"
            else (true_negatives, true_positives)
        )
        meets_target = target_counts >= math.ceil(round(self.level * target_counts.max(), 9))
        best_indices = np.flatnonzero(
            meets_target & (other_counts == other_counts[meets_target].max())
        )
        return histogram.find_midpoint_threshold(int(best_indices[0]), int(best_indices[-1]))

    def _maximize_metric(self, histogram: OutOfFoldHistogram) -> DecisionThreshold:
        """Return the threshold in `histogram` that maximizes the rule's metric.

        The metric is computed on the expected counts, which vary less than the observed counts.
        """
        metric_function = METRICS[self.text.removeprefix("best ")].value
        assert isinstance(metric_function, ConfusionFormula)
        confusion_counts = histogram.compute_confusion_counts(histogram.expected_positives)
        # Break ties toward the threshold whose predicted positive count is nearest the actual
        # count.
        prevalence_errors = (
            np.abs(confusion_counts.predicted_counts - confusion_counts.actual_counts)[:, 1]
            / histogram.sample_counts.sum()
        )
        objective_values = (
            np.nan_to_num(metric_function.formula(confusion_counts)) - 1e-6 * prevalence_errors
        )[1:-1]
        best_index = int(objective_values.argmax()) + 1 if len(objective_values) else 1
        return histogram.find_midpoint_threshold(best_index, best_index)

    def describe(self) -> str:
        return self.format_text().phrase

    def format_text(self, format_metric: Callable[[str], str] = str) -> RuleText:
        """Return the rule's display texts. `format_metric` returns a metric's title."""
        percent_text = f"{100 * self.level:.4g}%"
        methods_template = (
            "The cut-off was set in each training set, as the one with the highest {} inner "
            "out-of-fold scores. It was then applied unchanged to the held-out cases."
        )
        match self.rule_type:
            case "recall" | "specificity":
                label_verb = "find" if self.rule_type == "recall" else "clear"
                other_rate_name = "specificity" if self.rule_type == "recall" else "recall"
                target_text = f"{self.rule_type} of {100 * self.level:.6g}%"
                return RuleText(
                    f"Aim to {label_verb} {percent_text}",
                    f"set for {percent_text} {self.rule_type} in training",
                    methods_template.format(
                        f"{other_rate_name} that reached a {target_text} on the"
                    ),
                )
            case "best":
                metric_title = format_metric(self.text.removeprefix("best "))
                return RuleText(
                    f"Best {metric_title}",
                    f"set for the {self.text} expected in training",
                    methods_template.format(f"{metric_title} expected from the calibrated"),
                )
            case "risk" | "cost":
                cost_text = f", for costs of {self.text.removeprefix('cost=')} (FN : FP)"
                return RuleText(
                    f"Flag from {percent_text} risk",
                    f"at a risk of {percent_text}{cost_text if self.rule_type == 'cost' else ''}",
                    f"Cases were called positive when their predicted risk was {self.level:g} "
                    "or more.",
                )
            case "likeliest":
                return RuleText(
                    "The model's own",
                    "the class with the highest risk",
                    "The predicted class was the one with the highest risk.",
                )
            case "own":
                return RuleText(
                    "The model's own",
                    "each model's own decision",
                    "No threshold was set: each model used its default decision rule.",
                )
