"""`explain`, and the functions that prepare an `Explanation` for each output format."""

from dataclasses import replace
from typing import Any

import pandas as pd
from rich.console import RenderableType

from mcdm_bc.api.boundary import emit_warnings
from mcdm_bc.api.ranking import open_source
from mcdm_bc.api.ranking_options import AnyCriteria, Rankable
from mcdm_bc.decision import identify_criterion
from mcdm_bc.diagnostics import Option
from mcdm_bc.exceptions import make_unknown_name_error
from mcdm_bc.explanation import ANALYSES, Analysis, Explanation, RunAnalysis, View
from mcdm_bc.explanation.explanation import CHECK_CLAIMS as CHECK_CLAIMS
from mcdm_bc.explanation.explanation import render_explanation, serialize_explanation
from mcdm_bc.explanation.multi_dataset import MultiDatasetAnalysis
from mcdm_bc.explanation.overview import list_run_notices
from mcdm_bc.explanation.overview import render_overview as render_overview
from mcdm_bc.global_state import with_isolated_state
from mcdm_bc.io.files import is_file
from mcdm_bc.metrics import METRICS
from mcdm_bc.persistence import is_run
from mcdm_bc.runs import SourcedRanking


@with_isolated_state
def explain(
    source: Rankable,
    criteria: AnyCriteria = None,
    *,
    a: object = None,
    b: object = None,
    check: str | None = None,
    metric: str | None = None,
    **options: Any,
) -> Explanation:
    """Return the contribution, robustness and sensitivity analyses of a ranking.

    No model is refitted, and the run's stored diagnostics are not emitted again.

    Args:
        source: Any `source` that `rank` accepts.
        criteria: Any `criteria` that `rank` accepts.
        a: The alternative to compare with `b`. By default, `a` and `b` are the two top-ranked
            alternatives.
        check: The hypothesis to test for `a` against `b`: `"better"` or `"no-worse"`. The result
            is stored in `check_result`.
        metric: The metric of `check`. By default, the metric with the highest weight.

    Example:
        explanation = mcdm_bc.explain(ranking)
        print(explanation.winner, explanation.first_place)
    """
    ranking_options, loaded_source = open_source(source, criteria, options)
    ranking = ranking_options.rank(loaded_source)
    run_notices = list_run_notices(ranking)
    emit_warnings([notice for notice in ranking.notices if notice not in run_notices])
    metric = _resolve_metric(ranking, metric) if metric else None
    explanation = Explanation(ranking, metric=metric)
    if check:
        explanation = replace(explanation, check_result=explanation.check(check, a, b, metric))
        if {a, b} & ranking.excluded.keys():  # an excluded candidate has no flows to compare
            return explanation
    return replace(explanation, a=a, b=b)


def is_source_path(path: str) -> bool:
    """Return True if `path` is a run directory or a file."""
    return is_run(path) or is_file(path)


def select_analysis(explanation: Explanation, analysis_name: str | None) -> Analysis[Any] | None:
    """Return the `Analysis` of `explanation` that is named `analysis_name`.

    If `analysis_name` is None, return the pair analysis, or None if `explanation.a` is also None.
    """
    analysis_name = analysis_name or (None if explanation.a is None else "pair")
    if analysis_name and analysis_name.lower() not in ANALYSES:
        raise make_unknown_name_error("analysis", analysis_name, list(ANALYSES), Option("table"))
    analysis = (
        explanation.get_applicable_analysis(ANALYSES[analysis_name.lower()])
        if analysis_name
        else None
    )
    if explanation.metric and not explanation.ranking.data_sets:
        explanation.get_applicable_analysis(ANALYSES["intervals"])
    return analysis


def build_explanation_json(explanation: Explanation) -> dict[str, Any]:
    """Return `explanation` as JSON values, with any `check_result` under the key "check"."""
    check_result = explanation.check_result
    return serialize_explanation(explanation) | (
        {} if check_result is None else {"check": check_result}
    )


def render_analyses(
    explanation: Explanation, analysis: Analysis[Any] | None, max_rows: int, terminal_width: int
) -> list[RenderableType]:
    """Return the Rich renderables of `analysis`, formatted for `terminal_width` characters.

    `max_rows` limits the rows of each table. If `analysis` is None, render every default analysis
    of `explanation`.
    """
    view = View("alone" if analysis else "overview", max_rows, terminal_width, explanation.metric)
    return render_explanation(explanation, view, analysis)


def build_analysis_table(explanation: Explanation, analysis: Analysis[Any] | None) -> pd.DataFrame:
    """Return the flat table of `analysis`, or the contributions if `analysis` is None.

    If `explanation.metric` is set, a run or multi-dataset table with a `criterion` column is
    filtered to that metric.
    """
    analysis = analysis or explanation.get_applicable_analysis(ANALYSES["contributions"])
    table = analysis.table()
    if (
        explanation.metric
        and isinstance(analysis, RunAnalysis | MultiDatasetAnalysis)
        and "criterion" in table
    ):
        return table[table["criterion"] == explanation.metric]
    return table


def _resolve_metric(ranking: SourcedRanking, metric_name: str) -> str:
    valid_names = [*ranking.matrix.metrics] or [*METRICS]
    canonical_name = (
        metric_name
        if metric_name in valid_names
        else getattr(identify_criterion(metric_name), "name", "")
    )
    if canonical_name not in valid_names:
        raise make_unknown_name_error("metric", metric_name, valid_names, Option("metric"))
    return canonical_name
