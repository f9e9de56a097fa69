"""The `explain` command."""

from typing import Any

import click

from mcdm_bc import ANALYSES, Explanation
from mcdm_bc.api.explanation import (
    CHECK_CLAIMS,
    build_analysis_table,
    build_explanation_json,
    explain,
    is_source_path,
    render_analyses,
    render_overview,
    select_analysis,
)
from mcdm_bc.cli.options import add_matrix_flags, add_ranking_flags, format_option
from mcdm_bc.presentation import terminal

_MAX_OVERVIEW_ROWS, _MAX_TABLE_ROWS = 5, 15


@click.command("explain")
@click.argument(
    "arguments",
    metavar="MATRIX|RUN... [A] [B]",
    nargs=-1,
    required=True,
    type=click.Path(allow_dash=True),
)
@add_ranking_flags
@click.option("--all", "shows_all", is_flag=True, help="Show all analyses, not the overview.")
@click.option(
    "--table",
    metavar="NAME",
    help=f"Show one analysis only: {', '.join(ANALYSES)}.",
)
@click.option(
    "--metric",
    metavar="NAME",
    help="Show a run's tests or intervals for this metric.",
)
@click.option(
    "--check",
    type=click.Choice(CHECK_CLAIMS),
    help="Exit with status 3 unless A passes this test against B, on --metric or the "
    "highest-weighted metric.",
)
@click.option(
    "--top",
    type=click.IntRange(1),
    metavar="N",
    help=f"Maximum rows per table.  [default: {_MAX_OVERVIEW_ROWS} in the overview, "
    f"else {_MAX_TABLE_ROWS}]",
)
@format_option
@add_matrix_flags
def explain_command(
    arguments: tuple[str, ...],
    shows_all: bool,
    table: str | None,
    top: int | None,
    output_format: str,
    **options: Any,
) -> None:
    """Explain a ranking: criterion contributions, robustness and sensitivity.

    With A and B, compare those two alternatives on each criterion. B defaults to the top-ranked
    alternative other than A. JSON contains every analysis. CSV, Markdown and LaTeX contain one
    table: the contributions, the pair, or the one that --table names.

    \b
    Example:
      mcdm-bc explain results.csv svm knn -c screening
    """
    sources, a, b = _split_sources_and_pair(arguments)
    explanation = explain(sources, a=a, b=b, **options)
    check_result = explanation.check_result
    if check_result is None or not {a, b} & explanation.ranking.excluded.keys():
        _print_explanation(explanation, table, shows_all, top, output_format)
    elif output_format == "json":
        terminal.show_json({"check": check_result})
    if check_result is not None:
        console = terminal.create_console(stderr=output_format != "table")
        console.print(terminal.make_text(check_result.sentence, "bold"))
        if not check_result.passed:
            raise click.exceptions.Exit(3)


def _print_explanation(
    explanation: Explanation,
    analysis_name: str | None,
    shows_all: bool,
    max_rows: int | None,
    output_format: str,
) -> None:
    analysis, run = select_analysis(explanation, analysis_name), explanation.run
    if output_format == "json":
        terminal.show_json(build_explanation_json(explanation))
    elif output_format == "table":
        width = terminal.create_console().width
        if analysis or shows_all or explanation.metric:
            renderables = render_analyses(explanation, analysis, max_rows or _MAX_TABLE_ROWS, width)
        else:
            renderables = render_overview(explanation, max_rows or _MAX_OVERVIEW_ROWS, width)
        terminal.show_renderables(*renderables)
    else:
        frame = build_analysis_table(explanation, analysis)
        terminal.show_diagnostics(explanation.limitations)
        terminal.show_results(frame, output_format, run.data.positive if run else None)


def _split_sources_and_pair(arguments: tuple[str, ...]) -> tuple[list[str], str | None, str | None]:
    """Split `arguments` into the list of sources, and the alternative names A and B or None.

    The first argument is always a source. Each following run directory or file is also a source.
    """
    sources, alternative_names = [arguments[0]], list(arguments[1:])
    while alternative_names and is_source_path(alternative_names[0]):
        sources.append(alternative_names.pop(0))
    if len(alternative_names) > 2:
        raise click.UsageError(
            f"{alternative_names[0]} is not a run or file; at most two names may follow."
        )
    name_iterator = iter(alternative_names)
    return sources, next(name_iterator, None), next(name_iterator, None)
