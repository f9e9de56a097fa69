"""The `criteria` command and its subcommands."""

from pathlib import Path
from typing import Any

import click

from mcdm_bc import Criteria
from mcdm_bc.api.criteria import ask, create_criteria_template, merge, read_criteria
from mcdm_bc.cli.options import (
    add_flags,
    add_matrix_flags,
    add_ranking_flags,
    format_option,
    overwrite_option,
    sources_argument,
)
from mcdm_bc.presentation import terminal
from mcdm_bc.presentation.export import build_builtin_criteria_frame, build_criteria_frame
from mcdm_bc.presentation.terminal.elicitation import render_normalized_weights
from mcdm_bc.presentation.terminal.results import print_criteria_toml

_OUTPUT_PATH_TYPE = click.Path(dir_okay=False, path_type=Path)
_out_option = click.option(
    "-o", "--out", type=_OUTPUT_PATH_TYPE, help="The output file.  [default: standard output]"
)


@click.group("criteria")
def criteria_command() -> None:
    """List, show, create or merge criteria files.

    \b
    Example:
      mcdm-bc criteria show screening > mine.toml
    """


@criteria_command.command("list")
@format_option
def list_command(output_format: str) -> None:
    """List the names of the built-in criteria files.

    \b
    Example:
      mcdm-bc criteria list
    """
    terminal.show_frame(build_builtin_criteria_frame(), output_format)


@criteria_command.command("show")
@click.argument("name")
@format_option
def show_command(name: str, output_format: str) -> None:
    """Print the built-in criteria file NAME, or validate a custom file and list its criteria.

    \b
    Example:
      mcdm-bc criteria show clinical
    """
    criteria, built_in_text = read_criteria(name)
    if output_format == "table" and built_in_text:
        terminal.write_stdout(built_in_text)
    elif output_format == "table" and not criteria.specs and criteria.description:
        terminal.show_renderables(terminal.make_text(criteria.description))
    else:
        terminal.show_frame(build_criteria_frame(criteria), output_format)


@criteria_command.command("new")
@sources_argument
@_out_option
@overwrite_option
@add_flags("join")
@add_matrix_flags
def new_command(sources: tuple[str, ...], out: Path | None, **options: Any) -> None:
    """Write a commented criteria file template for the columns of a matrix or a run.

    \b
    Example:
      mcdm-bc criteria new results.csv -o mine.toml
    """
    toml_text = create_criteria_template(sources, out=out, **options)
    if out is None:
        terminal.write_stdout(toml_text)
    else:
        terminal.show_diagnostics([f"Wrote {out}. Edit it, then rank with -c {out}."])


@criteria_command.command("ask")
@sources_argument
@_out_option
@overwrite_option
@add_ranking_flags
@add_matrix_flags
def ask_command(sources: tuple[str, ...], out: Path | None, **options: Any) -> None:
    """Elicit weights by the best-worst method, over the observed range of each criterion.

    The prompts cover the source's ranking criteria, or those of -c. The answers are checked for
    consistency.

    \b
    Example:
      mcdm-bc criteria ask results.csv -o mine.toml
    """
    _print_new_criteria(ask(sources, out=out, **options), out)


@criteria_command.command("merge")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path())
@_out_option
@overwrite_option
def merge_command(files: tuple[str, ...], out: Path | None, overwrite: bool) -> None:
    """Aggregate a panel's criteria files into fuzzy weights that span the members' weights.

    The members have equal weights. A table may contain one column per member.

    \b
    Example:
      mcdm-bc criteria merge doctor.toml nurse.toml -o agreed.toml
    """
    _print_new_criteria(merge(files, out=out, overwrite=overwrite), out)


def _print_new_criteria(criteria: Criteria, out: Path | None) -> None:
    if out is None:
        print_criteria_toml(criteria)
        return
    terminal.show_renderables(*render_normalized_weights(criteria))
    terminal.show_diagnostics([f"Wrote {out}. Rank with -c {out}."])
