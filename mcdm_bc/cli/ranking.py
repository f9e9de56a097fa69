"""The `rank` and `report` commands."""

import os
from pathlib import Path
from typing import Any

import click

from mcdm_bc.api.boundary import split_read_options
from mcdm_bc.api.ranking import compare, report
from mcdm_bc.api.ranking_options import RankingOptions
from mcdm_bc.cli.options import (
    add_matrix_flags,
    add_ranking_flags,
    format_flags,
    format_option,
    overwrite_option,
    sources_argument,
)
from mcdm_bc.presentation import terminal
from mcdm_bc.presentation.terminal.results import print_ranking


@click.command("rank")
@sources_argument
@add_ranking_flags
@click.option("--top", type=click.IntRange(1), metavar="N", help="Show only ranks 1 to N.")
@format_option
@add_matrix_flags
def rank_command(
    sources: tuple[str, ...],
    criteria: tuple[str, ...] | None,
    top: int | None,
    output_format: str,
    **options: Any,
) -> None:
    """Rank a saved run or a decision matrix by weighted criteria.

    Without -c, a run is ranked by its stored criteria, and a matrix by its known criteria, equally
    weighted. Repeat -c to compare rankings. Several runs or tables are treated as datasets, and
    are combined into one ranking.

    \b
    Example:
      mcdm-bc rank results.csv -c screening --require "specificity>=0.9"
    """
    comparison = compare(sources, criteria or (), **options)
    # `explain` takes one criteria file, unless several are merged.
    first_criteria = RankingOptions.from_keywords(criteria).criteria[:1]
    explain_keywords = {"criteria": criteria if options["consensus"] else first_criteria}
    explain_keywords |= {
        option_name: options[option_name]
        for option_name in (
            "consensus",
            "weights",
            "require",
            "cutoff",
            "join",
            "expert",
            "criteria_sheet",
        )
    }
    explain_flags = format_flags(explain_keywords | vars(split_read_options(options)[0]))
    print_ranking(comparison, output_format, max_rows=top, paths=sources, flags=explain_flags)


@click.command("report")
@sources_argument
@add_ranking_flags
@click.option(
    "-o",
    "--output",
    "out",
    default="report.html",
    show_default=True,
    metavar="FILE",
    type=click.Path(dir_okay=False, allow_dash=True),
    help="The output HTML file; - is standard output.",
)
@click.option(
    "--figures",
    metavar="DIR",
    type=click.Path(file_okay=False),
    help="Also save each chart in this directory, as SVG, PDF and PNG.",
)
@click.option(
    "--tables",
    metavar="DIR",
    type=click.Path(file_okay=False),
    help="Also save the publication tables in this directory, as LaTeX and as one workbook.",
)
@overwrite_option
@click.option("--title", help="The page title.  [default: the dataset name]")
@add_matrix_flags
def report_command(sources: tuple[str, ...], out: str, figures: str | None, **options: Any) -> None:
    """Write a self-contained HTML page: the recommendation, its evidence, and the methods.

    The page works offline, is printable, and contains no sample-level values. Repeat -c
    to add a selector of criteria files; the first determines the recommendation.

    \b
    Example:
      mcdm-bc report runs/cases-1a2b3c4d -c screening -c general -o report.html
    """
    is_stdout = out == "-"
    page = report(sources, out=None if is_stdout else out, figures=figures, **options)
    status_lines = []
    if is_stdout:
        terminal.write_stdout(page.html)
    else:
        status_lines.append(f"Saved the report to {Path(os.path.expanduser(out))}")  # noqa: PTH111
    if figures:
        status_lines.append(f"Saved {len(page.figures)} charts in {figures}, as SVG, PDF and PNG")
    if tables := options["tables"]:
        status_lines.append(
            f"Saved {len(page.tables)} tables in {tables}, as LaTeX and in tables.xlsx"
        )
    terminal.show_lines(status_lines, stderr=is_stdout)
