"""`rank`, `compare` and `report`, for a run, a file or a DataFrame."""

from __future__ import annotations  # `inspect.signature` must not evaluate type-only imports

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from mcdm_bc.api.boundary import emit_warnings, split_read_options
from mcdm_bc.api.ranking_options import (
    AnyCriteria,
    Rankable,
    RankingOptions,
    list_input_files,
    open_matrix,
)
from mcdm_bc.decision import Comparison, CriteriaSource, Ranking, rank_matrix
from mcdm_bc.exceptions import InputError, NothingToRank
from mcdm_bc.global_state import with_isolated_state
from mcdm_bc.io.files import AnyPath, expand_path
from mcdm_bc.io.outputs import OutputKind, check_chart_outputs, check_output
from mcdm_bc.presentation.formatting import get_file_name
from mcdm_bc.runs import SourcedComparison, SourcedRanking

if TYPE_CHECKING:
    from mcdm_bc.presentation.report.page import Report


@with_isolated_state
def rank(source: Rankable, criteria: AnyCriteria = None, **options: Any) -> SourcedRanking:
    """Rank the alternatives of `source` by fuzzy PROMETHEE.

    Args:
        source: A run, a ranking, a DataFrame with a row per alternative, or the path of a run or
            a table.
        criteria: A built-in name, a file's path, or `{criterion: {"weight": "VH", ...}}`. By
            default, a run or a ranking uses its stored criteria, and a table uses its known
            criteria with equal weights.

    Example:
        ranking = mcdm_bc.rank(run, "general", weights={"recall": "VH"}, require="roc_auc>=0.9")
        print(ranking.flows)
    """
    ranking_options, loaded_source = open_source(source, criteria, options)
    ranking = ranking_options.rank(loaded_source)
    emit_ranking_warnings([ranking], source)
    return ranking


@with_isolated_state
def compare(
    source: Rankable, criteria: Sequence[CriteriaSource], **options: Any
) -> SourcedComparison:
    """Rank `source` once for each item of `criteria`. The other arguments are as in `rank`.

    Example:
        print(mcdm_bc.compare(run, ["screening", "clinical"]).ranks)
    """
    if not isinstance(criteria, list | tuple):
        raise InputError(
            "invalid-argument",
            t'compare takes a list of criteria, such as ["screening", "general"].',
        )
    ranking_options, loaded_source = open_source(source, criteria, options)
    comparison = ranking_options.compare(loaded_source)
    emit_ranking_warnings(comparison.rankings, source)
    return comparison


def open_source(
    source: Rankable, criteria: AnyCriteria, options: Mapping[str, Any]
) -> tuple[RankingOptions, Rankable]:
    """Return the `RankingOptions` for `criteria` and `options`, and the loaded `source`.

    `options` contains both read and ranking keywords. A `Ranking` is returned unchanged.
    """
    read_options, ranking_keywords = split_read_options(options)
    ranking_options = RankingOptions.from_keywords(criteria, **ranking_keywords)
    loaded_source = (
        source if isinstance(source, Ranking) else ranking_options.open_matrix(source, read_options)
    )
    return ranking_options, loaded_source


def list_ranking_inputs(
    source: Rankable, ranking_options: RankingOptions, loaded_source: Rankable
) -> list[object]:
    """Return the inputs of a ranking, which no output may replace.

    The inputs are `source`, the files in `ranking_options`, and the input files of the run in
    `loaded_source`, if any.
    """
    run_files = list_input_files(open_matrix(loaded_source))
    return [*_list_sources(source), *ranking_options.input_files, *run_files]


def emit_ranking_warnings(rankings: Iterable[SourcedRanking], source: Rankable) -> None:
    """Emit the diagnostics of `rankings` as warnings.

    The diagnostics of the underlying run are included only if `source` is a path.
    """
    is_path = any(
        isinstance(dataset_source, str | os.PathLike) for dataset_source in _list_sources(source)
    )
    diagnostics = []
    for ranking in rankings:
        run = None if is_path else ranking.matrix.run
        diagnostics += [
            diagnostic for diagnostic in ranking.notices if not (run and diagnostic in run.notices)
        ]
    emit_warnings(diagnostics)


def _list_sources(source: Rankable) -> Sequence[object]:
    return source if isinstance(source, list | tuple) else [source]


@with_isolated_state
def report(
    source: Rankable,
    criteria: AnyCriteria = None,
    *,
    out: AnyPath | None = None,
    figures: AnyPath | None = None,
    tables: AnyPath | None = None,
    title: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Report:
    """Build a self-contained HTML report of the ranking of `source` under `criteria`.

    Args:
        source: Any `source` that `rank` accepts.
        criteria: Any `criteria` that `rank` accepts, a ranking of `source`, or a list of these. The
            first item determines the recommendation.
        out: The path of the output HTML file. If None, no file is written.
        figures: The output directory for the charts, as SVG, PDF and PNG.
        tables: The output directory for the publication tables, as LaTeX and as one workbook.
        title: The page title. By default, the dataset name.
        overwrite: If True, replace an output file that was edited or has another type.

    Example:
        mcdm_bc.report(run, ["screening", "general"], out="report.html")
    """
    from mcdm_bc.explanation.tables import TABLE_FILE_NAMES
    from mcdm_bc.presentation.report.page import (
        RANKING_CHART_NAMES,
        RUN_CHART_NAMES,
        check_report_extension,
    )

    ranking_options, loaded_source = open_source(source, criteria, options)
    input_files = list_ranking_inputs(source, ranking_options, loaded_source)
    check_output(out, OutputKind.REPORT, overwrite, input_files)
    if out is not None:
        check_report_extension(out)
    chart_names = RANKING_CHART_NAMES + (RUN_CHART_NAMES if open_matrix(loaded_source).run else ())
    check_chart_outputs(figures or None, chart_names, overwrite, input_files)
    if tables:
        for file_name in TABLE_FILE_NAMES:
            check_output(expand_path(tables) / file_name, OutputKind.TABLE, overwrite, input_files)
    comparison = ranking_options.compare(loaded_source)
    emit_ranking_warnings(comparison.rankings, source)
    page = _build_report(comparison, title)
    if out is not None:
        page.save(out, overwrite=overwrite)
    if figures:
        page.save_figures(figures, overwrite=overwrite)
    if tables:
        page.save_tables(tables, overwrite=overwrite)
    return page


def _build_report(comparison: SourcedComparison, title: str | None) -> Report:
    from mcdm_bc.explanation import Explanation
    from mcdm_bc.explanation.explanation import build_report_content
    from mcdm_bc.explanation.tables import iter_tables
    from mcdm_bc.presentation.report.page import build_report
    from mcdm_bc.presentation.report.privacy import redact_rankings

    rankings = [comparison.final_ranking] if comparison.is_panel else []
    rankings += comparison.rankings
    joined_paths = list(dict.fromkeys(rankings[0].matrix.joined_table_names.values()))
    redacted_rankings = redact_rankings(rankings, joined_paths)
    rankings_by_rule = [
        {
            threshold_rule: replace(
                redact_rankings([rule_ranking], joined_paths)[0],
                criteria_config=redacted_ranking.criteria_config,
            )
            for threshold_rule, rule_ranking in _rank_by_threshold_rule(ranking).items()
        }
        for ranking, redacted_ranking in zip(rankings, redacted_rankings, strict=True)
    ]
    explanation = Explanation(redacted_rankings[0])
    report_content = build_report_content(explanation)
    joined_names = [get_file_name(path) for path in joined_paths]
    page = build_report(
        Comparison(tuple(redacted_rankings)), report_content, rankings_by_rule, joined_names, title
    )
    return replace(page, _iter_tables=partial(iter_tables, explanation))


def _rank_by_threshold_rule(ranking: SourcedRanking) -> dict[str, SourcedRanking]:
    """Return `ranking` recomputed under each threshold rule that the report offers.

    Each result equals the ranking with that rule passed as `--cutoff`. A rule that excludes every
    alternative is omitted.
    """
    from mcdm_bc.presentation.report.views import list_alternative_rules

    if (run := ranking.matrix.run) is None:
        return {}
    rankings_by_rule = {}
    for threshold_rule in list_alternative_rules(run):
        ranking_config = replace(
            run.ranking_config, criteria=(ranking.criteria_config,), cutoff=threshold_rule
        )
        with suppress(NothingToRank):
            rankings_by_rule[threshold_rule] = rank_matrix(
                ranking.matrix.apply_ranking_config(ranking_config), ranking.criteria_config
            )
    return rankings_by_rule
