"""`Explanation`, the registry of analyses, hypothesis checks, and the output in each format."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import pandas as pd
from rich.console import RenderableType

from mcdm_bc.diagnostics import format_list
from mcdm_bc.exceptions import InputError, make_unknown_name_error
from mcdm_bc.explanation.analysis import Analysis, AnalysisContext, View
from mcdm_bc.explanation.experts import ExpertAnalysis
from mcdm_bc.explanation.flows import ContributionAnalysis, DuplicateCriteriaAnalysis, GaiaAnalysis
from mcdm_bc.explanation.matrices import (
    DecisionMatrixAnalysis,
    PreferenceMatrixAnalysis,
    UnicriterionFlowAnalysis,
)
from mcdm_bc.explanation.methods import MethodComparisonAnalysis
from mcdm_bc.explanation.multi_dataset import (
    ByModelAnalysis,
    ByResamplerAnalysis,
    MultiDatasetAnalysis,
)
from mcdm_bc.explanation.outranking import (
    DominanceAnalysis,
    IncomparabilityAnalysis,
    PairAnalysis,
    RankReversalAnalysis,
)
from mcdm_bc.explanation.performance import (
    BlendAnalysis,
    IntervalAnalysis,
    NullModelAnalysis,
    PairedTestAnalysis,
    SelectionBiasAnalysis,
)
from mcdm_bc.explanation.robustness import (
    AcceptabilityAnalysis,
    FuzzyFlowAnalysis,
    StabilityAnalysis,
    describe_requirement_effect,
)
from mcdm_bc.explanation.subgroups import SiteAnalysis, SubgroupAnalysis
from mcdm_bc.presentation.content import MAX_SECTION_ROWS, ReportContent
from mcdm_bc.presentation.export import build_ranking_json
from mcdm_bc.presentation.summaries import describe_winner
from mcdm_bc.presentation.terminal import join_blocks, make_text
from mcdm_bc.presentation.terminal.ranking import render_exclusions, render_heading
from mcdm_bc.runs import SourcedRanking
from mcdm_bc.runs.inference import INCONCLUSIVE_LABEL, compare_candidates
from mcdm_bc.statistics.intervals import CONFIDENCE_LEVEL

ANALYSES: dict[str, type[Analysis[Any]]] = {
    analysis_type.name: analysis_type
    for analysis_type in (
        ContributionAnalysis,
        PairAnalysis,
        DecisionMatrixAnalysis,
        PreferenceMatrixAnalysis,
        UnicriterionFlowAnalysis,
        AcceptabilityAnalysis,
        FuzzyFlowAnalysis,
        StabilityAnalysis,
        ExpertAnalysis,
        MultiDatasetAnalysis,
        ByModelAnalysis,
        ByResamplerAnalysis,
        IncomparabilityAnalysis,
        DominanceAnalysis,
        RankReversalAnalysis,
        DuplicateCriteriaAnalysis,
        GaiaAnalysis,
        MethodComparisonAnalysis,
        IntervalAnalysis,
        SelectionBiasAnalysis,
        NullModelAnalysis,
        BlendAnalysis,
        PairedTestAnalysis,
        SubgroupAnalysis,
        SiteAnalysis,
    )
}


CHECK_CLAIMS = ("better", "no-worse")


@dataclass(frozen=True)
class CheckResult:
    """The result of testing `claim` about two candidates on `metric`.

    The truth value of an instance is `passed`.
    """

    claim: str
    metric: str
    passed: bool
    sentence: str

    def __bool__(self) -> bool:
        return self.passed


def check_claim(
    ranking: SourcedRanking, a: object, b: object, claim: str, metric: str
) -> CheckResult:
    """Return the test result of `claim` for candidate `a` against `b` on `metric`.

    The test uses the bootstrap of the run of `ranking`. "better" tests superiority: the confidence
    interval of the difference must exclude 0 in favor of `a`. "no-worse" tests non-inferiority: the
    interval may favor `b` by at most the margin.
    """
    if claim not in CHECK_CLAIMS:
        raise make_unknown_name_error("check", claim, CHECK_CLAIMS)
    if (run := ranking.matrix.run) is None or a is None or b is None or a == b:
        raise InputError(
            "check-needs-pair", t"a check compares two candidates of a run. Give the run, A and B."
        )
    for candidate_name in a, b:
        if candidate_name not in run.bootstrap.alternatives:
            raise make_unknown_name_error("candidate", candidate_name, run.bootstrap.alternatives)
    if metric not in run.bootstrap.criteria:
        raise make_unknown_name_error("metric", metric, run.bootstrap.criteria)
    test_result = compare_candidates(ranking, run.bootstrap, str(a), [str(b)]).loc[metric, b]
    if claim == "better":
        has_passed = (
            test_result["p_value"] < 1 - CONFIDENCE_LEVEL
            and test_result["better"] > test_result["worse"]
        )
        claim_text = f"better than {b} on {metric}"
    else:
        has_passed = test_result["worse"] < (1 - CONFIDENCE_LEVEL) / 2
        claim_text = f"no worse than {b} on {metric}, to within {test_result['margin']:g}"
    evidence_text = "the cases are too few to tell"
    if test_result["method"] != INCONCLUSIVE_LABEL:
        evidence_text = (
            f"the difference is {test_result['difference']:+z.4f} ({CONFIDENCE_LEVEL:.0%} interval "
            f"{test_result['low']:+z.4f} to {test_result['high']:+z.4f})"
        )
    verdict_prefix = (
        f"Check passed: {a} is" if has_passed else f"Check failed: {a} is not shown to be"
    )
    return CheckResult(
        claim, metric, bool(has_passed), f"{verdict_prefix} {claim_text}; {evidence_text}."
    )


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(AnalysisContext):
    """The analyses of a ranking, including criterion contributions and sensitivity.

    The result of each analysis is an attribute with the analysis's name, such as `stability` or
    `fuzzy_flows`. A result is computed on first access, and is None if the analysis does not apply.
    Tables are sorted by rank.
    """

    metric: str | None = None  # the requested metric of the tests and intervals
    check_result: CheckResult | None = None  # the result of the requested check

    def __post_init__(self) -> None:
        if self.a is not None or self.b is not None:
            self.get_analysis(ANALYSES["pair"]).compute()  # validates `a` and `b` eagerly

    @property
    def applicable_analyses(self) -> list[Analysis[Any]]:
        """The analyses that apply to the ranking, in the order of `ANALYSES`."""
        return [
            analysis
            for analysis in map(self.get_analysis, ANALYSES.values())
            if not analysis.refusal()
        ]

    @property
    def default_analyses(self) -> list[Analysis[Any]]:
        """The applicable analyses that are displayed if no analysis is requested by name."""
        has_competitors = len(self.ranking.alternatives) > 1
        return [
            analysis
            for analysis in self.applicable_analyses
            if has_competitors or not analysis.needs_competitors
        ]

    @property
    def first_place(self) -> pd.Series:
        """The rank-1 acceptability of each alternative."""
        return self.acceptability.first_place

    @property
    def confidence_set(self) -> list[str] | None:
        """The winner and the alternatives that are statistically tied with it, in rank order.

        The value is None if the criterion values have no known uncertainty.
        """
        return list(self.get_analysis(AcceptabilityAnalysis).tied_alternatives) or None

    @property
    def p_beats_winner(self) -> pd.Series | None:
        """Each alternative's probability of a higher net flow than the winner's, or None."""
        confidence_set = self.acceptability.confidence_set
        return confidence_set.p_beats_winner if confidence_set else None

    @cached_property
    def sentences_by_analysis(self) -> dict[str, list[str]]:
        """The summary sentences of each default analysis, keyed by analysis name."""
        return {analysis.name: list(analysis.summary()) for analysis in self.default_analyses}

    @property
    def summary(self) -> list[str]:
        """The summary sentences of the ranking.

        The sentences on the winner, the winner's errors and the ranking's robustness precede the
        sentences of the other analyses.
        """
        remaining_sentences_by_analysis = dict(self.sentences_by_analysis)
        intro_sentences = [
            describe_winner(self.ranking),
            *remaining_sentences_by_analysis.pop("no-model", []),
            *remaining_sentences_by_analysis.pop("acceptability", []),
            *self.deciding_factors,
        ]
        return [
            *intro_sentences,
            *chain(*remaining_sentences_by_analysis.values()),
            *self.limitations,
        ]

    @cached_property
    def deciding_factors(self) -> list[str]:
        """The sentences on the effect of the requirements."""
        return list(describe_requirement_effect(self.ranking))

    @property
    def limitations(self) -> list[str]:
        """A sentence on the scope of the pairwise analyses, if they omit some alternatives."""
        alternative_count = len(self.ranking.alternatives)
        if self.leader_count == alternative_count:
            return []
        return [
            f"Of the {alternative_count:,} alternatives, only the {self.leader_count} leaders are "
            "covered by the analyses of pairs (incomparable, dominated, who wins after a removal) "
            "and the table of ranks."
        ]

    def check(
        self, claim: str, a: object = None, b: object = None, metric: str | None = None
    ) -> CheckResult:
        """Test `claim` about candidate `a` against candidate `b` on `metric`.

        `claim` is "better" (superiority) or "no-worse" (non-inferiority). `metric` defaults to the
        metric with the highest weight.
        """
        metric = metric or (
            self.get_analysis(PairedTestAnalysis).weighted_metrics[0] if self.run else ""
        )
        return check_claim(self.ranking, a or self.a, b or self.b, claim, metric)

    def __getattr__(self, name: str) -> Any:
        if (analysis_type := ANALYSES.get(name.replace("_", "-"), ANALYSES.get(name))) is None:
            raise AttributeError(f"an Explanation has no {name!r}; see {format_list(ANALYSES, 40)}")
        analysis = self.get_analysis(analysis_type)
        return None if analysis.refusal() else analysis.result

    def __repr__(self) -> str:
        overview = self._build_overview().round(4)
        return f"Explanation of the ranking by {self.ranking.name}\n{overview!r}"

    def _repr_html_(self) -> str:
        return str(
            self._build_overview().to_html(float_format="{:z.4f}".format, max_rows=60, border=0)
        )

    def _build_overview(self) -> pd.DataFrame:
        contributions = self.contributions.add_prefix("phi from ")
        columns = [self.ranking.flows[["rank", "phi"]], self.first_place, contributions]
        return pd.concat(columns, axis="columns")


def render_explanation(
    explanation: Explanation, view: View, selected_analysis: Analysis[Any] | None = None
) -> list[RenderableType]:
    """Return the terminal output of `explanation`, within the size limits of `view`.

    The output shows `selected_analysis` if given, and otherwise the summary and the overview
    analyses.
    """
    if selected_analysis:
        blocks = [
            *selected_analysis.render_terminal(view),
            [make_text(limitation, "dim") for limitation in explanation.limitations],
        ]
    else:
        analysis_blocks = (
            analysis.render_terminal(view)
            for analysis in explanation.default_analyses
            if "overview" in analysis.section_media
        )
        blocks = [
            map(make_text, explanation.summary),
            *chain(*analysis_blocks),
            render_exclusions(explanation.ranking.excluded),
        ]
    return join_blocks(render_heading(explanation.ranking), *blocks)


def serialize_explanation(explanation: Explanation) -> dict[str, Any]:
    """Return the JSON document of `explanation`.

    Contributions and rank-1 acceptabilities cover all alternatives. The other tables cover only the
    `leader_count` top-ranked alternatives.
    """
    document: dict[str, Any] = {
        "summary": explanation.summary,
        "winners": explanation.ranking.winners,
        "leaders": explanation.leader_count,
        "pair": None,
        "statistics": None,
    }
    for analysis in explanation.applicable_analyses:
        for json_key, json_value in analysis.json().items():
            document[json_key] = (
                document[json_key] | json_value if document.get(json_key) else json_value
            )
    acceptability = explanation.acceptability if explanation.confidence_set else None
    return document | build_ranking_json(
        explanation.ranking, explanation.leader_count, acceptability
    )


def build_report_content(explanation: Explanation) -> ReportContent:
    """Return the report's sentences, charts and sections for `explanation`.

    The content comes from `explanation.default_analyses`.
    """
    figures_by_part, sections_by_part, methods_by_heading = (
        defaultdict[str, list[Any]](list) for _ in range(3)
    )
    for analysis in explanation.default_analyses:
        figures_by_part[analysis.report_part] += analysis.exhibits()
        methods_by_heading[analysis.methods_heading] += analysis.methods()
        if "report" in analysis.section_media:
            sections_by_part[analysis.report_part] += analysis.sections(
                View("report", MAX_SECTION_ROWS, labels=explanation.ranking.labels)
            )
    has_selection_bias = (
        explanation.run and explanation.get_analysis(SelectionBiasAnalysis).has_selection_bias
    )
    sentences_by_analysis = explanation.sentences_by_analysis
    robustness_sentences = [
        *sentences_by_analysis.get("acceptability", []),
        *sentences_by_analysis.get("across", []),
    ]
    opening_sentences = [
        *robustness_sentences,
        *explanation.deciding_factors,
        *sentences_by_analysis.get("no-model", []),
    ]
    return ReportContent(
        robustness=robustness_sentences,
        tie_breakers=explanation.deciding_factors,
        reasons=[sentence for sentence in explanation.summary if sentence not in opening_sentences],
        is_toss_up=len(explanation.ranking.alternatives) > 1
        and max(len(explanation.confidence_set or ()), len(explanation.acceptability.toss_up)) > 1,
        confidence_set=explanation.acceptability.confidence_set,
        intervals=explanation.intervals,
        corrected_scores=explanation.corrected.scores["corrected"] if has_selection_bias else None,
        figures=figures_by_part,
        sections=sections_by_part,
        methods=methods_by_heading,
    )
