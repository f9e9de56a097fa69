"""The `inspect` and `list` commands."""

from pathlib import Path
from typing import Any

import click

from mcdm_bc.api.inspection import CATALOGUE_BUILDERS, inspect, list_catalogue
from mcdm_bc.cli.options import (
    add_data_flags,
    format_option,
    make_chart_directory_option,
    overwrite_option,
)
from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.presentation import terminal
from mcdm_bc.presentation.export import build_profile_frame, build_profile_json
from mcdm_bc.presentation.terminal import (
    show_diagnostics,
    show_json,
    show_renderables,
    show_results,
)
from mcdm_bc.presentation.terminal.inspection import render_audit_errors, render_profile


@click.command("inspect")
@click.argument("data", type=click.Path(allow_dash=True))
@add_data_flags
@format_option
@make_chart_directory_option("violin plots, level frequencies and the correlation map")
@overwrite_option
def inspect_command(data: str, output_format: str, out: Path | None, **options: Any) -> None:
    """Profile a dataset, and show the findings of its audit.

    The errors that would block a run are listed last, with the options that resolve them.

    DATA is a file, - for stdin, or a dataset name (see `mcdm-bc list datasets`).

    \b
    Example:
      mcdm-bc inspect cases.csv --target diagnosis -o plots
    """
    inspection = inspect(data, out=out, **options)
    profile, dataset = inspection.profile, inspection.profile.dataset
    if output_format == "table":
        show_renderables(*render_profile(profile))
    elif output_format == "json":
        show_json(build_profile_json(profile))
    else:
        show_results(build_profile_frame(profile), output_format, dataset.positive)
        show_diagnostics(
            Diagnostic("audit-error", t"A run would stop: {finding.reason}")
            for finding in inspection.stops
        )
        show_diagnostics(
            Diagnostic("dropped-column", t"Dropped {column_name!r} ({reason}).")
            for column_name, reason in inspection.dropped.items()
        )
    show_diagnostics(inspection.notices)
    if inspection.chart_paths:
        chart_names = ", ".join(path.stem for path in inspection.chart_paths)
        show_diagnostics([f"Saved {chart_names} in {out}, as SVG, PDF and PNG."])
    if output_format == "table":
        show_renderables(*render_audit_errors(dataset))


@click.command("list")
@click.argument("what", type=click.Choice(list(CATALOGUE_BUILDERS), case_sensitive=False))
@format_option
def list_command(what: str, output_format: str) -> None:
    """List the built-in datasets, models, resamplers or criteria.

    \b
    Example:
      mcdm-bc list models
    """
    terminal.show_frame(list_catalogue(what), output_format)
