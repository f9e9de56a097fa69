"""Analyses of a run's metrics: intervals, selection bias, the null model, blends, paired tests."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from mcdm_bc.diagnostics import Diagnostic, format_list
from mcdm_bc.explanation.analysis import RunAnalysis, View
from mcdm_bc.presentation.content import Section
from mcdm_bc.presentation.formats import concatenate_columns, to_nested_dict
from mcdm_bc.presentation.formatting import (
    format_criterion_name,
    format_numbers,
    format_p_value,
    format_percent,
    format_proportion,
)
from mcdm_bc.presentation.summaries import (
    ConfusionSummary,
    describe_null_model,
    group_candidates_by_rule,
)
from mcdm_bc.runs import CandidateResult, Run
from mcdm_bc.runs.inference import (
    INCONCLUSIVE_LABEL,
    BiasCorrection,
    compare_candidates,
    correct_selection_bias,
)
from mcdm_bc.runs.run import has_varying_threshold
from mcdm_bc.statistics.bootstrap import (
    MAX_CLUSTERS,
    has_complete_repeats,
)
from mcdm_bc.statistics.intervals import CONFIDENCE_LEVEL

_INTERVAL_FORMS = {"symmetric": "Wald intervals", "log": "Wald intervals on the log scale"}


class IntervalAnalysis(RunAnalysis[pd.DataFrame]):
    """The confidence interval of each candidate's metrics."""

    name = "intervals"
    title = "Each metric with its interval"
    section_media = ()

    def compute(self) -> pd.DataFrame:
        return self.run.intervals

    def json(self) -> dict[str, Any]:
        return {"statistics": {"level": CONFIDENCE_LEVEL, "intervals": to_nested_dict(self.result)}}

    def sections(self, view: View) -> Iterator[Section]:
        for metric in [view.metric] if view.metric else self.weighted_metrics:
            intervals = self.result.xs(metric, level="criterion").loc[self.ranking.alternatives]
            intervals = intervals.iloc[: view.max_rows]
            estimate_column = (metric, format_numbers(intervals["estimate"]))
            yield Section(
                columns=[("", intervals.index), estimate_column, _format_interval_column(intervals)]
            )
        yield Section(note=_describe_intervals(self.run))

    def methods(self) -> Iterator[str]:
        bootstrap, unit_text = self.run.bootstrap, "groups" if self.run.data.grouped_by else "cases"
        if bootstrap.cluster_count > MAX_CLUSTERS:
            unit_text += f", randomly assigned to {MAX_CLUSTERS:,} clusters"
        yield (
            f"The {format_percent(CONFIDENCE_LEVEL)} confidence intervals use the standard error "
            f"of {len(bootstrap.replicates):,} bootstrap replicates of the held-out {unit_text} "
            f"(Efron and Tibshirani 1993), and Student's t with {bootstrap.cluster_count - 1:,} "
            "degrees of freedom."
        )
        if bootstrap.variance_method is None:
            yield "The bootstrap replicates are those that an earlier release stored."
        elif variance_sources := describe_training_variance(self.run):
            yield (
                "Training variance was added by Rubin's (1987) rules, as the variance "
                f"{variance_sources}."
            )
        form_descriptions = [
            f"{description} for {format_list(metric_names, 40)}"
            for interval_form, description in _INTERVAL_FORMS.items()
            if (
                metric_names := [
                    format_criterion_name(metric.name)
                    for metric in bootstrap.metrics
                    if metric.interval == interval_form
                ]
            )
        ]
        yield (
            "They are Wilson (1927) score intervals at the effective sample size (Kish 1965)"
            f"{''.join(f'; {interval_form}' for interval_form in form_descriptions)}."
        )
        for rate_name in sorted(
            {rule.rule_type for rule in group_candidates_by_rule(self.run) if rule.has_target_rate}
        ):
            yield (
                f"That of the {rate_name}, which the cut-off fixes, also covers the beta "
                "distribution of an order statistic's coverage (Wilks 1941)."
            )
        if biased_metrics := [
            format_criterion_name(metric.name)
            for metric in bootstrap.metrics
            if metric.has_small_sample_bias
        ]:
            yield (
                f"The lower limits of {format_list(biased_metrics)} were reduced by the "
                "small-sample bias, estimated on the out-of-bag cases."
            )


def describe_training_variance(run: Run) -> str:
    """Return the sources of the training variance in the replicates of `run`, or "" if none."""
    if run.bootstrap.variance_method is None:
        return ""
    rules_by_candidate = run.threshold_rules
    variance_sources = ["between the repeats"] if has_complete_repeats(run.cases) else []
    if any(
        has_varying_threshold(candidate, rules_by_candidate[candidate.name])
        for candidate in run.candidates
    ):
        variance_sources.append("between the splits' cut-offs")
    return " and ".join(variance_sources)


def _describe_intervals(run: Run) -> str:
    variance_clause = ", widened for training variance" if describe_training_variance(run) else ""
    return (
        f"Intervals come from a bootstrap of the held-out predictions{variance_clause}. They do "
        "not cover another hospital or year."
    )


def _format_interval_column(intervals: pd.DataFrame) -> tuple[str, list[str]]:
    """Return the header and the cells of a column with the `low` and `high` of `intervals`."""
    bound_texts = zip(
        format_numbers(intervals["low"]), format_numbers(intervals["high"]), strict=True
    )
    cells = [f"{low} to {high}" for low, high in bound_texts]
    return f"{format_percent(CONFIDENCE_LEVEL)} interval", cells


_SELECTION_BIAS_NOTE = (
    "The best of many is optimistically biased. Corrected scores repeat the selection on each "
    "bootstrap replicate and score it out of bag; they are never better than measured."
)


class SelectionBiasAnalysis(RunAnalysis[BiasCorrection]):
    """The winner's scores, corrected for selection bias by the bootstrap (BBC-CV)."""

    name = "corrected"
    title = "What to expect of"
    report_part = "performance"

    def compute(self) -> BiasCorrection:
        return correct_selection_bias(self.ranking, self.run.bootstrap)

    @property
    def has_selection_bias(self) -> bool:
        """True if the winner was selected from two or more candidates.

        Excluded candidates are counted.
        """
        return len(self.run.measurements) - len(self.run.chance_level) > 1

    def summary(self) -> Iterator[str]:
        if not self.has_selection_bias:
            return
        winner, metric = self.context.winner, self.weighted_metrics[0]
        estimate, low, high = self.run.intervals.loc[(winner, metric)]
        if not math.isnan(estimate):
            corrected_score = self.result.scores.loc[metric, "corrected"]
            yield (
                f"For {format_criterion_name(metric)}, {winner} scores {estimate:.3f} "
                f"({format_percent(CONFIDENCE_LEVEL)} interval {low:.3f} to {high:.3f}). Allowing "
                f"for its having been picked as the best, expect {corrected_score:.3f}."
            )
        if (pass_rate := self.result.requirement_pass_rate) is not None:
            yield (
                f"When the test cases are redrawn, {winner} meets the requirements "
                f"{format_proportion(pass_rate)} of the time."
            )

    def table(self) -> pd.DataFrame:
        return concatenate_columns(self.result.scores)

    def json(self) -> dict[str, Any]:
        scores, pass_rate = to_nested_dict(self.result.scores), self.result.requirement_pass_rate
        return {"statistics": {"corrected": scores, "meets_requirements": pass_rate}}

    def sections(self, view: View) -> Iterator[Section]:
        winner, note = self.context.winner, _describe_intervals(self.run)
        winner_intervals = self.run.intervals.loc[winner]
        metric_labels = [
            view.format_criterion(metric_name) for metric_name in winner_intervals.index
        ]
        columns = [
            ("metric", metric_labels),
            ("measured", format_numbers(winner_intervals["estimate"])),
            _format_interval_column(winner_intervals),
        ]
        if self.has_selection_bias:
            columns.append(("corrected", format_numbers(self.result.scores["corrected"])))
            note = f"{note} {_SELECTION_BIAS_NOTE}"
        if view.medium == "report":
            columns.append(
                ("meaning", [metric.description for metric in self.run.bootstrap.metrics])
            )
        yield Section(
            f"{self.title} {winner}", columns=columns, note=note, text_columns=["meaning"]
        )

    def methods(self) -> Iterator[str]:
        if self.has_selection_bias:
            unit_text = "groups" if self.run.data.grouped_by else "cases"
            yield (
                "The winner's scores were corrected for selection bias by repeating the selection "
                f"on each replicate and scoring it on the out-of-bag {unit_text} "
                f"(Tsamardinos et al. "
                "2018, doi:10.1007/s10994-018-5714-4); a correction was never allowed to improve "
                "a score."
            )


class NullModelAnalysis(RunAnalysis[pd.DataFrame]):
    """The comparison of the winner's metrics with those of the null model."""

    name = "no-model"
    title = "Against the null model"
    report_part = "performance"

    def compute(self) -> pd.DataFrame:
        columns = {
            "no_model": pd.Series(self.run.no_model),
            "winner": self.run.matrix.loc[self.context.winner],
        }
        table = pd.DataFrame(columns).loc[list(self.run.bootstrap.criteria)]
        return table.rename_axis("criterion")

    def summary(self) -> Iterator[str]:
        winner = self.context.winner
        if confusion_summary := ConfusionSummary.from_run(self.run, winner):
            yield from confusion_summary.format_sentences(winner)

    def json(self) -> dict[str, Any]:
        return {}  # the ranking's JSON already has these values

    def sections(self, view: View) -> Iterator[Section]:
        scores = self.result if view.medium == "alone" else self.result.loc[self.weighted_metrics]
        columns = [
            ("metric", map(view.format_criterion, scores.index)),
            (self.context.winner, format_numbers(scores["winner"])),
            ("null model", format_numbers(scores["no_model"])),
        ]
        note = f"The null model means {describe_null_model(self.run)}."
        if "net_benefit" in scores.index:
            note += " For net benefit, it means the better of treating all and treating none."
        yield Section(self.title, columns=columns, note=note)


_BLEND_NOTE = (
    "A blend's log-odds are its members' calibrated log-odds, summed with these weights. Each "
    "split learned its own from its training rows; the weight shown is their mean."
)

_NO_BLEND_DIAGNOSTIC = Diagnostic("no-blend", t"this run has no blend.")


class BlendAnalysis(RunAnalysis[pd.DataFrame]):
    """The mean, minimum and maximum weight of each blend's members over the splits."""

    name = "blend"
    title = "The members of"
    report_part = "performance"

    @property
    def blends(self) -> list[CandidateResult]:
        return [candidate for candidate in self.run.candidates if self.run.is_blend(candidate.name)]

    def refusal(self) -> Diagnostic | None:
        return super().refusal() or (None if self.blends else _NO_BLEND_DIAGNOSTIC)

    def compute(self) -> pd.DataFrame:
        member_rows = []
        for blend in self.blends:
            weights_by_split = pd.DataFrame(
                [dict(fit_record.params) for fit_record in blend.fit_records]
            )
            for member in weights_by_split.mean().sort_values(ascending=False, kind="stable").index:
                member_rows.append(
                    (blend.name, member, *weights_by_split[member].agg(["mean", "min", "max"]))
                )
        return pd.DataFrame(member_rows, columns=["blend", "member", "weight", "lowest", "highest"])

    def summary(self) -> Iterator[str]:
        winner_rows = self.result[self.result["blend"] == self.context.winner]
        if len(winner_rows):
            member_texts = (f"{row.member} ({row.weight:.2f})" for row in winner_rows.itertuples())
            yield f"It blends {format_list(member_texts, 8)}."

    def table(self) -> pd.DataFrame:
        return self.result

    def json(self) -> dict[str, Any]:
        weights_by_blend = self.result.set_index("member").groupby("blend", sort=False)["weight"]
        return {
            "blend": {blend_name: weights.to_dict() for blend_name, weights in weights_by_blend}
        }

    def sections(self, view: View) -> Iterator[Section]:
        members_by_blend = dict(list(self.result.groupby("blend", sort=False)))
        blend_names = [
            blend_name for blend_name in self.ranking.alternatives if blend_name in members_by_blend
        ]
        blend_names += [
            blend_name for blend_name in members_by_blend if blend_name not in blend_names
        ]
        for blend_name in blend_names[:1] if view.medium == "overview" else blend_names:
            visible_rows = members_by_blend[blend_name].iloc[: view.max_rows]
            weight_columns = [
                (column_name, format_numbers(visible_rows[column_name]))
                for column_name in ("weight", "lowest", "highest")
            ]
            yield Section(
                f"{self.title} {blend_name}",
                columns=[("member", visible_rows["member"]), *weight_columns],
                note=_BLEND_NOTE,
                omitted_count=len(members_by_blend[blend_name]) - len(visible_rows),
            )


_TEST_DESCRIPTIONS = {
    "corrected t": "the corrected resampled t-test (Nadeau and Bengio 2003)",
    "bootstrap": "the paired bootstrap that gives the intervals",
}
_NO_TEST_DESCRIPTION = "no test, as the cases are too few"


class PairedTestAnalysis(RunAnalysis[pd.DataFrame]):
    """The paired tests of the winner against each competitor, on each metric."""

    name = "tests"
    title = "against each competitor on"
    needs_competitors = True

    def compute(self) -> pd.DataFrame:
        winner, *competitors = self.ranking.alternatives
        return compare_candidates(self.ranking, self.run.bootstrap, winner, competitors)

    def summary(self) -> Iterator[str]:
        metric = self.weighted_metrics[0]
        if math.isnan(self.run.matrix.loc[self.context.winner, metric]):
            return
        test_results = self.result.loc[metric]
        is_significant = test_results["p_holm"] < 1 - CONFIDENCE_LEVEL
        is_significantly_better = is_significant & (test_results["better"] > test_results["worse"])
        winner = self.context.winner
        masks_by_direction = {
            "better": is_significantly_better,
            "worse": is_significant & ~is_significantly_better,
        }
        clauses = [
            f"{direction} than {_format_competitors(mask)}"
            for direction, mask in masks_by_direction.items()
            if mask.any()
        ]
        sentence_prefix = f"On {format_criterion_name(metric)} alone,"
        if not clauses:
            competitor_text = (
                _format_competitors(~is_significant)
                if len(test_results) == 1
                else "any of its rivals"
            )
            yield f"{sentence_prefix} these cases cannot tell {winner} from {competitor_text}."
            return
        others_clause = "" if is_significant.all() else "; these cases cannot tell it from the rest"
        yield f"{sentence_prefix} {winner} is significantly {' and '.join(clauses)}{others_clause}."

    def json(self) -> dict[str, Any]:
        return {"statistics": {"tests": to_nested_dict(self.result)}}

    def sections(self, view: View) -> Iterator[Section]:
        winner, is_report = self.context.winner, view.medium == "report"
        if self.result.empty:
            yield Section(sentences=[f"{winner} has no competitor to be tested against."])
            return
        title_suffix = "" if is_report else " (--metric shows another)"
        note_suffix = (
            "The p-values are adjusted for the number of competitors, but not for the selection "
            "of the winner on these same cases."
        )
        metrics = self.weighted_metrics if is_report else [view.metric or self.weighted_metrics[0]]
        for metric_index, metric in enumerate(metrics):
            title = f"{winner} {self.title} {view.format_criterion(metric)}{title_suffix}"
            test_results = self.result.loc[metric]
            section = make_tests_section(
                title, test_results.iloc[: view.max_rows], ("winner", "other"), note_suffix
            )
            yield replace(
                section,
                omitted_count=len(test_results[view.max_rows :]),
                is_collapsed=metric_index > 0,
            )

    def methods(self) -> Iterator[str]:
        yield (
            "The winner was compared with each competitor by "
            f"{_describe_test_methods(self.result)}. The p-values had Holm's adjustment over the "
            "competitors on each metric."
        )


def _format_competitors(mask: pd.Series) -> str:
    """Return the competitor names at which `mask` is True, or their count if it exceeds two."""
    if mask.sum() <= 2:
        return format_list(mask.index[mask])
    count_text = "all" if mask.all() else f"{mask.sum()} of its"
    return f"{count_text} {len(mask)} rivals"


def _describe_test_methods(tests: pd.DataFrame) -> str:
    descriptions = (
        description
        for method, description in _TEST_DESCRIPTIONS.items()
        if method in set(tests["method"])
    )
    return ", or where that does not apply, by ".join(descriptions) or _NO_TEST_DESCRIPTION


def make_tests_section(
    title: str, tests: pd.DataFrame, alternative_labels: tuple[str, str], note_suffix: str
) -> Section:
    """Return a section named `title` with the table of paired `tests`.

    `alternative_labels` names the two alternatives, and `note_suffix` is appended to the section's
    note.
    """
    p_label, p_column = ("Holm p", "p_holm") if "p_holm" in tests else ("p", "p_value")
    posteriors = tests[["better", "equal", "worse"]].clip(0.001, 0.999)  # avoids 0% and 100%
    posteriors.columns = pd.Index(
        [f"{alternative_labels[0]} better", "equal", f"{alternative_labels[1]} better"]
    )
    columns = [
        ("", tests.index),
        ("difference", format_numbers(tests["difference"], "+z.3f")),
        _format_interval_column(tests),
        (
            p_label,
            [
                INCONCLUSIVE_LABEL if math.isnan(p_value) else format_p_value(p_value)
                for p_value in tests[p_column]
            ],
        ),
        *(
            (outcome_label, map(format_proportion, probabilities))
            for outcome_label, probabilities in posteriors.items()
        ),
    ]
    margin_text = f"{tests['margin'].min():.2g}"
    if tests["margin"].nunique() > 1:
        margin_text += f" to {tests['margin'].max():.2g}, depending on the metric"
    note = (
        f"The difference is {alternative_labels[0]} minus {alternative_labels[1]}. The last "
        f"three columns are Bayesian "
        f"probabilities, where equal means within {margin_text}. Tested by "
        f"{_describe_test_methods(tests)}. {note_suffix}"
    )
    return Section(title, columns=columns, note=note)
