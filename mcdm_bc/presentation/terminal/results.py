"""Printing of rankings, comparisons and criteria files in each output format."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from mcdm_bc.decision import Criteria
from mcdm_bc.decision.analysis import Acceptability, rank_acceptability
from mcdm_bc.decision.criteria_toml import format_criteria_toml
from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.io.files import expand_path
from mcdm_bc.presentation import terminal
from mcdm_bc.presentation.export import (
    build_comparison_frame,
    build_comparison_json,
    build_flows_frame,
    build_ranking_json,
    select_comparison_rows,
)
from mcdm_bc.presentation.formatting import UNDEFINED_PLACEHOLDER
from mcdm_bc.presentation.summaries import merge_exclusion_reasons, summarize_comparison
from mcdm_bc.presentation.terminal import (
    join_blocks,
    make_text,
    render_columns,
    render_frame,
    render_omitted_count,
)
from mcdm_bc.presentation.terminal.ranking import (
    DEFAULT_MAX_ROWS,
    render_bar,
    render_exclusions,
    render_ranking,
    render_source_line,
    render_validation_lines,
)
from mcdm_bc.runs import Run, SourcedComparison, SourcedRanking

_MAX_WIDE_RANK_COLUMNS = 4  # above this column count, flows and padding are omitted


def _render_comparison(comparison: SourcedComparison, max_rows: int | None) -> list[RenderableType]:
    alternatives, run = (
        select_comparison_rows(comparison, max_rows),
        comparison.rankings[0].matrix.run,
    )
    alternatives = alternatives if max_rows else alternatives[:DEFAULT_MAX_ROWS]
    weights_line = Text.assemble("Weights: ", make_text(", ".join(comparison.names), "bold"))
    weight_texts = comparison.weights.rename(comparison.rankings[0].labels).map(
        lambda weight: f"{weight:.0%}" if weight else UNDEFINED_PLACEHOLDER
    )
    weights_table = render_frame(weight_texts.reset_index(names="weight of", allow_duplicates=True))
    if len(comparison.names) > _MAX_WIDE_RANK_COLUMNS:
        weights_table.padding = (0, 0)
    for column in weights_table.columns[1:]:
        column.justify = "right"
    return join_blocks(
        [render_source_line(comparison.rankings[0]), *render_validation_lines(run), weights_line],
        [_render_comparison_table(comparison, alternatives, "candidate" if run else "alternative")],
        render_omitted_count(len(comparison.ranks) - len(alternatives)),
        [make_text(sentence) for sentence in summarize_comparison(comparison)],
        [weights_table],
        render_exclusions(merge_exclusion_reasons(comparison)),
    )


def _render_comparison_table(
    comparison: SourcedComparison, alternatives: pd.Index, index_header: str
) -> Table:
    ranks, phi = comparison.ranks.loc[alternatives], comparison.phi.loc[alternatives]
    shows_flows = (
        len(comparison.names) + (2 if comparison.is_panel else 0) <= _MAX_WIDE_RANK_COLUMNS
    )
    if shows_flows:
        columns = [
            (file_name, list(map(_render_rank, ranks[file_name], phi[file_name], strict=True)))
            for file_name in comparison.names
        ]
    else:
        columns = [
            (file_name, [_render_rank(rank) for rank in ranks[file_name]])
            for file_name in comparison.names
        ]
    if comparison.is_panel:
        consensus = comparison.consensus.reindex(alternatives)
        max_flow = float(consensus["phi"].abs().max())
        bars = [render_bar(flow, max_flow) for flow in consensus["phi"].fillna(0)]
        columns[:0] = [
            (
                "consensus",
                list(map(_render_rank, consensus["rank"], consensus["phi"], strict=True)),
            ),
            ("", bars),
        ]
    columns.append(
        (
            "moves",
            [make_text(rank_range or "") for rank_range in comparison.rank_ranges[alternatives]],
        )
    )
    return render_columns(
        [(index_header, alternatives.astype("str")), *columns], [""], 1 if shows_flows else 0
    )


def _render_rank(rank: Any, phi: float | None = None) -> Text:
    if pd.isna(rank):
        return make_text(UNDEFINED_PLACEHOLDER)
    flow_text = "" if phi is None else f" {phi:+z.4f}"
    return Text.assemble((f"{rank:.0f}", "bold" if rank == 1 else ""), (flow_text, "dim"))


_SWEEP_METRICS = ["balanced_accuracy", "recall", "specificity", "f1", "roc_auc"]
_MAX_IMPORTANCE_ROWS = 10


def _render_sweep_and_importance(run: Run) -> Iterator[RenderableType]:
    if run.sweep:
        title = "Minority ratio sweep, averaged over the models (the ranking is of all the data)"
        yield from (render_frame(_build_sweep_frame(run), title), "")
    if run.config and run.config.importance and len(importance := _build_importance_frame(run)):
        title = "Permutation importance, averaged over the candidates that use each feature"
        yield from (render_frame(importance.head(_MAX_IMPORTANCE_ROWS), title), "")


def _build_sweep_frame(run: Run) -> pd.DataFrame:
    resampler_names = {candidate.name: candidate.resampler for candidate in run.candidates}
    sweep_frame = pd.DataFrame(
        [
            {
                "ratio": f"{point.ratio:.0%}",
                "resampler": resampler_names[point.candidate],
                **point.metrics,
            }
            for point in run.sweep
            if point.candidate in resampler_names
        ],
        columns=["ratio", "resampler", *_SWEEP_METRICS],
    )
    return sweep_frame.groupby(["ratio", "resampler"], sort=False).mean().reset_index()


def _build_importance_frame(run: Run) -> pd.DataFrame:
    importances = pd.DataFrame(
        [
            (importance.feature, importance.mean, importance.top_three_fraction)
            for candidate in run.candidates
            if candidate.name not in run.excluded
            for importance in candidate.importance
        ],
        columns=["feature", "ROC AUC lost", "in the top three"],
    )
    mean_importances = (
        importances.groupby("feature").mean().sort_values("ROC AUC lost", ascending=False)
    )
    mean_importances["in the top three"] = mean_importances["in the top three"].map("{:.0%}".format)
    return mean_importances.reset_index()


_MAX_EXCLUSION_DIAGNOSTICS = 30


def print_ranking(
    comparison: SourcedComparison,
    output_format: str,
    *,
    max_rows: int | None = None,
    paths: Sequence[str] = (),
    flags: Sequence[str] = (),
) -> None:
    """Print `comparison` in `output_format`, with the rows limited by `max_rows`.

    If `output_format` is "table", the output ends with the `explain` command for `paths` and
    `flags`.
    """
    first_ranking, *other_rankings = comparison.rankings
    run = first_ranking.matrix.run
    if output_format == "table" and run:
        terminal.show_renderables(*_render_sweep_and_importance(run))
    if other_rankings:
        _print_comparison(comparison, output_format, max_rows)
    else:
        _print_single_ranking(first_ranking, output_format, max_rows)
    paths = [str(run.directory)] if run and run.directory else paths
    if output_format == "table" and paths and all(expand_path(path).exists() for path in paths):
        command = shlex.join(["mcdm-bc", "explain", *paths, *flags])
        terminal.show_renderables("")
        terminal.show_lines([f"Next, see why: {command}"], "dim")


def print_criteria_toml(criteria: Criteria) -> None:
    terminal.write_stdout(format_criteria_toml(criteria))


def _print_single_ranking(
    ranking: SourcedRanking, output_format: str, max_rows: int | None
) -> None:
    acceptability, run = compute_acceptability(ranking), ranking.matrix.run
    if output_format == "json":
        terminal.show_json(build_ranking_json(ranking, max_rows, acceptability))
    elif output_format == "table":
        terminal.show_renderables(
            *render_ranking(ranking, terminal.create_console().width, max_rows, acceptability)
        )
    else:
        _show_exclusions(ranking.excluded)
        frame = build_flows_frame(ranking.flows, max_rows, acceptability)
        terminal.show_results(frame, output_format, run.data.positive if run else None)


def _print_comparison(
    comparison: SourcedComparison, output_format: str, max_rows: int | None
) -> None:
    if output_format == "json":
        documents = [
            build_ranking_json(ranking, max_rows, compute_acceptability(ranking))
            for ranking in comparison.rankings
        ]
        terminal.show_json({"rankings": documents} | build_comparison_json(comparison, max_rows))
    elif output_format == "table":
        terminal.show_renderables(*_render_comparison(comparison, max_rows))
    else:
        _show_exclusions(merge_exclusion_reasons(comparison))
        frame, run = build_comparison_frame(comparison, max_rows), comparison.rankings[0].matrix.run
        terminal.show_results(frame, output_format, run.data.positive if run else None)


def compute_acceptability(ranking: SourcedRanking) -> Acceptability | None:
    """Return the rank acceptabilities of `ranking`.

    Return None if the criterion values have no known uncertainty.
    """
    run, matrix = ranking.matrix.run, ranking.matrix
    if (
        not (run or matrix.dataset_matrices or matrix.expert_matrices or ranking.fuzzy_criteria)
        and matrix.folds is None
        and matrix.standard_errors is None
    ):
        return None
    acceptability = rank_acceptability(ranking, run.bootstrap if run else None)
    return None if acceptability.values == "fixed" else acceptability


def _show_exclusions(exclusion_reasons: Mapping[str, str]) -> None:
    if len(exclusion_reasons) > _MAX_EXCLUSION_DIAGNOSTICS:
        terminal.show_diagnostics(
            [f"{len(exclusion_reasons):,} are excluded; --format json gives the reasons."]
        )
    else:
        terminal.show_diagnostics(
            Diagnostic("excluded-alternative", t"Excluded {name}: {reason}")
            for name, reason in exclusion_reasons.items()
        )
