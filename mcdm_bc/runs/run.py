"""The `Run` type, and its construction by thresholding and bootstrapping."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from html import escape
from itertools import compress
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Ints, group_indices_by_code
from mcdm_bc.config import StudyConfig, get_model_name
from mcdm_bc.decision import KNOWN_CRITERIA, Criteria
from mcdm_bc.diagnostics import Diagnostic, Option, format_list
from mcdm_bc.exceptions import InputError, make_unknown_name_error
from mcdm_bc.metrics import METRICS, HeldOutSamples, Metric
from mcdm_bc.metrics.calibration import compute_default_risk_thresholds
from mcdm_bc.metrics.registry import compute_null_model_metrics, measure
from mcdm_bc.metrics.thresholds import ThresholdRule
from mcdm_bc.runs.records import (
    CandidateResult,
    DataSummary,
    EvaluationProcedure,
    LearningCurve,
    RankingConfig,
    SweepPoint,
)
from mcdm_bc.statistics.bootstrap import (
    BootstrapResult,
    SplitThresholds,
    bootstrap_metrics,
    find_chance_level_candidates,
)
from mcdm_bc.statistics.intervals import compute_metric_intervals, widen_target_rate_intervals
from mcdm_bc.statistics.usability import (
    USABILITY_CRITERIA,
    AblationScores,
    UsabilityResult,
    estimate_usability,
)

DEFAULT_RULE = "best mcc"
_NATIVE_RULE = ThresholdRule.parse("own")


def resolve_threshold_rules(
    candidate_names: Iterable[str],
    n_classes: int,
    config: StudyConfig | None,
    criteria: Criteria | None,
    cutoff_option: str | None,
    explicit_cutoffs: Collection[str] = (),
) -> dict[str, ThresholdRule]:
    """Return the threshold rule of each of `candidate_names`, for `n_classes` classes.

    The order of precedence is `cutoff_option`, the candidate's rule, then the rule of `criteria`. A
    model's rule is in `config`. A column in `explicit_cutoffs` keeps its explicit threshold, and
    any other baseline takes the most common rule of the models.
    """
    criteria_rule = criteria.cutoff if criteria else None
    if criteria and criteria.fallback_specs and n_classes > 2:
        criteria_rule = None  # the file has fallback weights for when its rule is not applicable
    model_rules = (
        {name: model_config.cutoff for name, model_config in config.models.items()}
        if config
        else {}
    )
    baseline_rule = Counter(model_rules.values()).most_common(1)[0][0] if model_rules else None
    rules_by_candidate = {}
    for name in candidate_names:
        candidate_rule = (
            _NATIVE_RULE.text
            if name in explicit_cutoffs
            else model_rules.get(get_model_name(name), baseline_rule)
        )
        rule_text = cutoff_option or candidate_rule or criteria_rule
        if n_classes == 2:
            rule_text = "risk>=0.5" if rule_text == "likeliest" else rule_text or DEFAULT_RULE
        rules_by_candidate[name] = rule = ThresholdRule.parse(
            rule_text or ("likeliest" if config else "own")
        )
        if rule.is_learned and config is None:
            if cutoff_option:
                raise InputError(
                    "cutoff-needs-training-rows",
                    t'"{rule.text}" is fitted on training rows, and these predictions have none. '
                    t"Fitting it on the test cases would be optimistically biased. Use "
                    t'"risk>=0.1", "cost=10:1" or "own".',
                )
            rules_by_candidate[name] = rule = _NATIVE_RULE
        if n_classes > 2 and rule.rule_type not in ("own", "likeliest"):
            raise InputError(
                "cutoff-needs-two-classes",
                t'the cut-off "{rule.text}" needs two classes, and the data has {n_classes}. Use '
                t'"likeliest" or "own", or set one class against the rest with '
                t"{Option('positive')}.",
            )
    return rules_by_candidate


def apply_threshold_rule(
    candidate: CandidateResult, samples: HeldOutSamples, rule: ThresholdRule
) -> CandidateResult:
    """Return `candidate` with the labels that `rule` predicts.

    A learned rule is fitted on the training rows of each split of `samples`.
    """
    if candidate.native_label is None:
        return candidate
    predictions = replace(candidate.predictions, label=candidate.native_label)
    if rule.is_learned:
        predicted_labels = np.empty_like(predictions.label)
        for row_indices, histogram in zip(
            group_indices_by_code(samples.split_index), candidate.histograms, strict=True
        ):
            predicted_labels[row_indices] = rule.fit_threshold(histogram).predict_labels(
                predictions.take(row_indices)
            )
    else:
        predicted_labels = rule.fit_threshold(None).predict_labels(predictions)
    return replace(candidate, predictions=replace(predictions, label=predicted_labels))


def compute_probability_thresholds(
    candidate: CandidateResult, rule: ThresholdRule
) -> list[float | None]:
    """Return the probability threshold of `rule` for `candidate` in each split."""
    if rule.rule_type == "own" or not candidate.histograms:
        return [record.probability_threshold for record in candidate.fit_records]
    if np.array_equal(candidate.predictions.score, candidate.predictions.probability):
        return [
            float(np.clip(rule.fit_threshold(histogram).value, 0, 1))
            for histogram in candidate.histograms
        ]
    return [
        histogram.interpolate_probability(rule.fit_threshold(histogram))
        for histogram in candidate.histograms
    ]


def has_varying_threshold(candidate: CandidateResult, rule: ThresholdRule) -> bool:
    """Return True if the threshold of `rule` for `candidate` can differ between splits."""
    if rule.is_learned and candidate.histograms:
        return len(candidate.histograms) > 1
    thresholds = set(compute_probability_thresholds(candidate, rule))
    return len(thresholds) > 1 and None not in thresholds


def _compute_split_thresholds(
    candidate: CandidateResult, samples: HeldOutSamples, rule: ThresholdRule, seed: int
) -> SplitThresholds:
    """Return the threshold of `rule` for `candidate` in each split of `samples`.

    The thresholds are probabilities, or training quantiles if `rule` has a target rate. Target
    rates lie in the tails, where different scores may be clipped to one probability. Tied scores
    are ordered at random with `seed`.
    """
    predictions = candidate.predictions
    if not (rule.has_target_rate and candidate.histograms):
        probability_thresholds = np.array(
            compute_probability_thresholds(candidate, rule), dtype=float
        )
        return SplitThresholds(probability_thresholds.tolist(), predictions.probability)
    # Break ties at random, or another split's threshold would select all tied samples or none.
    score_quantiles = np.random.default_rng([seed, 2]).random(len(samples.y_true))
    for row_indices, histogram in zip(
        group_indices_by_code(samples.split_index), candidate.histograms, strict=True
    ):
        score_quantiles[row_indices] = histogram.compute_cdf(
            predictions.score[row_indices], tie_weight=score_quantiles[row_indices]
        )
    quantile_thresholds = [
        float(histogram.compute_cdf(rule.fit_threshold(histogram).value))
        for histogram in candidate.histograms
    ]
    return SplitThresholds(quantile_thresholds, score_quantiles)


HeldOutResults = tuple[HeldOutSamples, tuple[CandidateResult, ...]]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Run:
    """The results of evaluating the candidates, from `mcdm_bc.evaluate` or `mcdm_bc.load_run`."""

    data: DataSummary
    bootstrap: BootstrapResult
    seed: int
    risk_thresholds: tuple[float, ...]  # over which net benefit is averaged
    chance_level: Mapping[str, Diagnostic]  # exclusion reasons; the rows remain in `matrix`
    # The usability criteria, times and size of each candidate.
    measurements: Mapping[str, Mapping[str, float]]
    rule_texts: Mapping[str, str]  # the threshold rule of each candidate
    supports_rethresholding: bool  # True if another rule can be applied
    # Ranking does not need the predictions, so a saved run loads them lazily.
    read_held_out: Callable[[], HeldOutResults]
    left_censored: tuple[str, ...] = ()  # candidates whose `samples_needed` is an upper bound
    # The candidates that never reach the target of `samples_needed`.
    right_censored: tuple[str, ...] = ()
    config: StudyConfig | None = None  # None for external predictions
    ranking_config: RankingConfig = field(default_factory=RankingConfig)
    failed: Mapping[str, Diagnostic] = field(default_factory=dict)  # these have no row in `matrix`
    notices: tuple[Diagnostic, ...] = ()
    # The "classes" or "risks" that each candidate lacks. Stored, so that ranking need not load the
    # predictions.
    missing_outputs: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    baselines: tuple[str, ...] = ()  # the candidates that are existing scores
    explicit_cutoffs: Mapping[str, str] = field(default_factory=dict)  # such as {"NEWS": ">=8"}
    sweep: tuple[SweepPoint, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    schema: Mapping[str, Any] = field(default_factory=dict)
    model_complexity: Mapping[str, int] = field(default_factory=dict)  # of the built-in models
    procedure: EvaluationProcedure = field(default_factory=EvaluationProcedure)
    directory: Path | None = None

    @property
    def matrix(self) -> pd.DataFrame:
        """The decision matrix: a row per candidate that finished, a column per criterion."""
        candidate_index = pd.Index(self.bootstrap.alternatives, name="alternative", dtype=str)
        metric_values = pd.DataFrame(
            self.bootstrap.estimate, candidate_index, list(self.bootstrap.criteria), copy=True
        )
        measurements = pd.DataFrame(
            [self.measurements[candidate_name] for candidate_name in candidate_index],
            candidate_index,
            dtype=float,
        )
        return pd.concat([metric_values, measurements], axis=1)

    @property
    def excluded(self) -> dict[str, Diagnostic]:
        """The reason for exclusion of each candidate that is not ranked."""
        return {**self.chance_level, **self.failed}

    @property
    def cases(self) -> HeldOutSamples:
        """The held-out samples of all splits."""
        return self._held_out[0]

    @property
    def candidates(self) -> tuple[CandidateResult, ...]:
        return self._held_out[1]

    def get_candidate(self, name: str) -> CandidateResult:
        for candidate in self.candidates:
            if candidate.name == name:
                return candidate
        raise make_unknown_name_error("candidate", name, self.measurements)

    def is_blend(self, name: str) -> bool:
        model_config = (
            self.config.models.get(self.get_candidate(name).model) if self.config else None
        )
        return model_config is not None and bool(model_config.members)

    @property
    def class_counts(self) -> Ints:
        """The count of each class code, in the proportions of the test samples."""
        if self.config and (self.config.complete_cases or self.config.validation.may_skip_samples):
            return self.cases.class_counts
        return np.array(list(self.data.class_counts.values()))

    @property
    def threshold_rules(self) -> dict[str, ThresholdRule]:
        return {
            candidate_name: ThresholdRule.parse(rule_text)
            for candidate_name, rule_text in self.rule_texts.items()
        }

    @property
    def applied_explicit_cutoffs(self) -> dict[str, str]:
        """The `explicit_cutoffs` that the `cutoff` option has not replaced."""
        return {
            baseline_name: condition
            for baseline_name, condition in self.explicit_cutoffs.items()
            if self.rule_texts.get(baseline_name) == _NATIVE_RULE.text
        }

    @cached_property
    def intervals(self) -> pd.DataFrame:
        """The `estimate`, `low` and `high` of each candidate and metric."""
        return widen_target_rate_intervals(
            compute_metric_intervals(self.bootstrap), self.bootstrap, self.threshold_rules
        )

    @cached_property
    def has_unweighted_sites(self) -> bool:
        """True if the stored ROC AUCs lack `cases.split_weights`, as in earlier releases."""
        if self.cases.site_column is None:
            return False
        candidate = self.candidates[0]
        auc = measure(self.cases, candidate.predictions)["roc_auc"]
        return bool(abs(auc - self.matrix.loc[candidate.name, "roc_auc"]) > 1e-9)

    @property
    def no_model(self) -> dict[str, float]:
        """The metrics of the null model, which predicts the majority class and the class priors."""
        return compute_null_model_metrics(
            self.bootstrap.metrics, self.class_counts, self.risk_thresholds
        )

    @property
    def incomplete_criteria(self) -> dict[str, str]:
        """The criteria that cannot be computed for some candidates, each with the reason."""
        reasons_by_criterion = {}
        for metric in self.bootstrap.metrics:
            if candidate_names := [
                candidate_name
                for candidate_name, missing_output_names in self.missing_outputs.items()
                if metric.needs in missing_output_names
            ]:
                reasons_by_criterion[metric.name] = (
                    f"there are no {metric.needs} from {format_list(candidate_names, 4)}"
                )
        for criterion_name in dict.fromkeys(
            criterion_name
            for measurements in self.measurements.values()
            for criterion_name in measurements
        ):
            if candidate_names := [
                candidate_name
                for candidate_name, measurements in self.measurements.items()
                if criterion_name not in measurements
            ]:
                reasons_by_criterion[criterion_name] = (
                    f"it was not measured for {format_list(candidate_names, 4)}"
                )
        return reasons_by_criterion

    @property
    def features_by_candidate(self) -> dict[str, list[str]]:
        feature_names, config = [feature["name"] for feature in self.data.features], self.config
        return (
            {
                candidate_name: config.get_candidate_features(candidate_name, feature_names)
                for candidate_name in self.measurements
            }
            if config
            else {}
        )

    def apply_ranking_config(self, ranking_config: RankingConfig) -> Self:
        """Return a copy with the threshold rule and the metrics of `ranking_config`.

        Thresholding uses `ranking_config.criteria[0]`. The metrics cover every item of
        `ranking_config.criteria`. No model is refitted.
        """
        run, criteria = self, ranking_config.criteria[0]
        if self.supports_rethresholding:
            n_classes = len(self.data.class_counts)
            rules_by_candidate = resolve_threshold_rules(
                self.rule_texts,
                n_classes,
                self.config,
                criteria,
                ranking_config.cutoff,
                self.explicit_cutoffs,
            )
            label_only_names = [
                candidate_name
                for candidate_name, missing_output_names in self.missing_outputs.items()
                if "risks" in missing_output_names
            ]
            run = run._apply_threshold_rules(
                rules_by_candidate | dict.fromkeys(label_only_names, _NATIVE_RULE)
            )
        requested_metrics = {
            metric.name: metric
            for criteria_set in ranking_config.criteria
            for metric in criteria_set.metrics
        }
        new_metrics = [
            metric for metric in requested_metrics.values() if metric not in self.bootstrap.metrics
        ]
        run = run._add_metrics(new_metrics, run._held_out) if new_metrics else run
        return replace(run, ranking_config=replace(ranking_config, criteria=(criteria,)))

    def _apply_threshold_rules(self, rules_by_candidate: Mapping[str, ThresholdRule]) -> Self:
        rule_texts = {
            candidate_name: rule.text for candidate_name, rule in rules_by_candidate.items()
        }
        if rule_texts == self.rule_texts:
            return self
        candidates = [
            apply_threshold_rule(candidate, self.cases, rules_by_candidate[candidate.name])
            for candidate in self.candidates
        ]
        # An unregistered metric may depend on the previous labels, so it is dropped.
        measurements = {
            candidate_name: {
                criterion_name: value
                for criterion_name, value in values_by_criterion.items()
                if criterion_name in KNOWN_CRITERIA
            }
            for candidate_name, values_by_criterion in self.measurements.items()
        }
        run = replace(self, rule_texts=rule_texts, measurements=measurements)
        label_metrics = [metric for metric in self.bootstrap.metrics if metric.needs == "classes"]
        return run._add_metrics(label_metrics, (self.cases, tuple(candidates)))

    def _add_metrics(self, metrics: Sequence[Metric], held_out: HeldOutResults) -> Self:
        bootstrap = _bootstrap_candidates(
            *held_out, self.rule_texts, metrics, self.risk_thresholds, self.seed
        )
        held_out_reader = partial(_get_held_out_predictions, *held_out)
        return replace(
            self, bootstrap=self.bootstrap.merge_criteria(bootstrap), read_held_out=held_out_reader
        )

    def pivot_by_resampler(self, criterion: str) -> pd.DataFrame:
        """Return `criterion` with a row per resampler and a column per model and variant."""
        criterion_values = self.matrix[criterion]
        values_by_model: dict[str, dict[str, float]] = {}
        for candidate in self.candidates:
            model_name = candidate.model + (f"@{candidate.variant}" if candidate.variant else "")
            values_by_model.setdefault(model_name, {})[candidate.resampler] = criterion_values[
                candidate.name
            ]
        return pd.DataFrame(values_by_model, dtype=float)

    @cached_property
    def _held_out(self) -> HeldOutResults:
        return self.read_held_out()

    def __repr__(self) -> str:
        heading, *exclusion_lines = self._format_summary_lines()
        return "\n".join([heading, repr(self.matrix.round(4)), *exclusion_lines])

    def _repr_html_(self) -> str:
        table_html = self.matrix.to_html(float_format="{:.4g}".format, na_rep="–")
        heading, *exclusion_paragraphs = (
            f"<p>{escape(line)}</p>" for line in self._format_summary_lines()
        )
        return "\n".join([heading, table_html, *exclusion_paragraphs])

    def _format_summary_lines(self) -> list[str]:
        return [
            f"Run on {self.data.name}: {self.data.size_description}",
            *(
                f"Excluded {candidate_name}: {reason}"
                for candidate_name, reason in self.excluded.items()
            ),
        ]


def make_run(
    data: DataSummary,
    samples: HeldOutSamples,
    candidates: Sequence[CandidateResult],
    *,
    seed: int = 0,
    risk_thresholds: Sequence[float] = (),
    config: StudyConfig | None = None,
    ranking_config: RankingConfig = RankingConfig(),  # noqa: B008 (it is frozen)
    ablation_scores: Mapping[str, Sequence[AblationScores]] | None = None,
    explicit_cutoffs: Mapping[str, str] = MappingProxyType({}),
    **other_fields: Any,
) -> Run:
    """Return a run with the thresholded and bootstrapped predictions of `candidates`.

    The predictions are for `samples` of the dataset that `data` describes. `config`,
    `ranking_config` and `explicit_cutoffs` determine the threshold rules, and `seed` seeds the
    bootstrap. Empty `risk_thresholds` select the defaults. `ablation_scores`, if given, adds the
    usability criteria. `other_fields` are passed to `Run`. The run also records the candidates that
    perform at chance level.
    """
    resolved_risk_thresholds = tuple(risk_thresholds or compute_default_risk_thresholds(samples))
    candidate_names = [candidate.name for candidate in candidates]
    criteria = next(iter(ranking_config.criteria), None)
    missing_outputs = {
        candidate.name: tuple(sorted(absent_outputs))
        for candidate in candidates
        if (absent_outputs := {"classes", "risks"} - candidate.predictions.available_outputs)
    }
    rules_by_candidate = resolve_threshold_rules(
        candidate_names,
        len(samples.classes),
        config,
        criteria,
        ranking_config.cutoff,
        explicit_cutoffs,
    )
    rules_by_candidate |= {
        candidate.name: _NATIVE_RULE for candidate in candidates if candidate.native_label is None
    }
    candidates = [
        apply_threshold_rule(candidate, samples, rules_by_candidate[candidate.name])
        for candidate in candidates
    ]
    rule_texts = {name: rule.text for name, rule in rules_by_candidate.items()}
    bootstrap = _bootstrap_candidates(
        samples, candidates, rule_texts, list(METRICS.values()), resolved_risk_thresholds, seed
    )
    cost_names = dict.fromkeys(name for candidate in candidates for name in candidate.split_costs)
    split_costs = {
        name: [candidate.split_costs.get(name, []) for candidate in candidates]
        for name in cost_names
    }
    bootstrap = replace(bootstrap, split_costs=split_costs)
    if ablation_scores:
        ordered_ablation_scores = [ablation_scores[name] for name in candidate_names]
        usability = estimate_usability(
            ordered_ablation_scores,
            len(bootstrap.replicates),
            bootstrap.test_train_ratio,
            seed,
            samples.split_weights.mean(axis=0),
        )
        candidates = [
            _add_usability_criteria(candidate, usability, candidate_index)
            for candidate_index, candidate in enumerate(candidates)
        ]
        bootstrap = replace(bootstrap, usability_replicates=usability.replicates)
        samples_needed = usability.estimate[:, 0]
        other_fields["left_censored"] = tuple(
            compress(candidate_names, samples_needed <= usability.sizes[0])
        )
        other_fields["right_censored"] = tuple(
            compress(candidate_names, samples_needed > usability.sizes[-1])
        )
    return Run(
        data=data,
        bootstrap=bootstrap,
        seed=seed,
        risk_thresholds=resolved_risk_thresholds,
        chance_level=find_chance_level_candidates(samples, bootstrap),
        measurements={candidate.name: dict(candidate.measurements) for candidate in candidates},
        rule_texts=rule_texts,
        explicit_cutoffs=dict(explicit_cutoffs),
        supports_rethresholding=not candidates
        or any(candidate.native_label is not None for candidate in candidates),
        missing_outputs=missing_outputs,
        read_held_out=partial(_get_held_out_predictions, samples, tuple(candidates)),
        config=config,
        ranking_config=ranking_config,
        **other_fields,
    )


def _add_usability_criteria(
    candidate: CandidateResult, usability: UsabilityResult, candidate_index: int
) -> CandidateResult:
    usability_values = dict(
        zip(USABILITY_CRITERIA, usability.estimate[candidate_index].tolist(), strict=True)
    )
    for criterion_name in candidate.unmeasurable_criteria:
        del usability_values[criterion_name]
    learning_curve = LearningCurve(
        tuple(usability.sizes.tolist()), tuple(usability.curves[candidate_index].tolist())
    )
    return replace(
        candidate,
        measurements={**usability_values, **candidate.measurements},
        learning_curve=learning_curve,
    )


def _bootstrap_candidates(
    samples: HeldOutSamples,
    candidates: Sequence[CandidateResult],
    rule_texts: Mapping[str, str],
    metrics: Sequence[Metric],
    risk_thresholds: Sequence[float],
    seed: int,
) -> BootstrapResult:
    predictions_by_candidate = {candidate.name: candidate.predictions for candidate in candidates}
    rules_by_candidate = {
        candidate_name: ThresholdRule.parse(rule_text)
        for candidate_name, rule_text in rule_texts.items()
    }
    split_thresholds = {
        candidate.name: _compute_split_thresholds(
            candidate, samples, rules_by_candidate[candidate.name], seed
        )
        for candidate in candidates
        if has_varying_threshold(candidate, rules_by_candidate[candidate.name])
    }
    return bootstrap_metrics(
        samples, predictions_by_candidate, metrics, risk_thresholds, seed, split_thresholds
    )


def _get_held_out_predictions(
    samples: HeldOutSamples, candidates: tuple[CandidateResult, ...]
) -> HeldOutResults:
    return samples, candidates  # not a lambda, so that a run can be pickled
