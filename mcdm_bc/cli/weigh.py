"""The interactive `weigh` command."""

import sys
from pathlib import Path
from typing import Any

import click

from mcdm_bc.api.weighing import start_weighing_session
from mcdm_bc.cli.options import (
    add_matrix_flags,
    add_ranking_flags,
    overwrite_option,
    sources_argument,
)
from mcdm_bc.exceptions import InputError
from mcdm_bc.presentation import terminal


@click.command("weigh")
@sources_argument
@add_ranking_flags
@click.option(
    "-o",
    "--out",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The output criteria file.  [default: weights.toml, numbered if it exists]",
)
@overwrite_option
@add_matrix_flags
def weigh_command(sources: tuple[str, ...], **options: Any) -> None:
    """Edit the weights interactively, with a live ranking.

    The arrow keys adjust the weights. Tab cycles through the -c files, or the built-in criteria
    files. A file is reloaded when it changes on disk. Press ? for all key bindings.

    \b
    Example:
      mcdm-bc weigh results.csv -c screening -c general -o ours.toml
    """
    session = start_weighing_session(sources, **options)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise InputError(
            "terminal-required",
            t"weigh needs a terminal. In a script, use `mcdm-bc rank --weight recall=VH` instead, "
            t"or `mcdm-bc rank -c a.toml -c b.toml` to compare files.",
        )
    from mcdm_bc.tui.app import run_application  # `--help` imports every command's module

    terminal.show_diagnostics(run_application(session))
