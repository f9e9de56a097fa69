"""The `run` command."""

from typing import Any

import click

from mcdm_bc.api.evaluation import evaluate
from mcdm_bc.cli.options import add_flags, format_option, get_positive_class_prompt
from mcdm_bc.config import STUDY_OPTIONS
from mcdm_bc.presentation import terminal


@click.command("run")
@click.argument("source", metavar="[DATA|STUDY.toml|RUN]", required=False, type=click.Path())
@add_flags(*STUDY_OPTIONS)
@click.option("--scheduler", metavar="ADDRESS", help="A Dask scheduler, which receives the data.")
@click.option("--overwrite", is_flag=True, help="Replace a run of other data or settings in --out.")
@format_option
def run_command(source: str | None, out: str | None, output_format: str, **options: Any) -> None:
    """Evaluate candidate pipelines on a dataset, and rank them.

    DATA defaults to the bundled WDBC breast-cancer dataset. The run is checkpointed: the same
    command resumes it, and `mcdm-bc rank` reranks it without refitting. A RUN, or a directory of
    runs, is resumed with its stored configuration, and extended by any --models and --resamplers.

    \b
    Example:
      mcdm-bc run cases.csv --target diagnosis --models lr,rf,xgb -c screening
    """
    try:
        run_or_runs = evaluate(
            source, out=out or True, select_positive=get_positive_class_prompt(), **options
        )
    except KeyboardInterrupt as interrupt:
        terminal.show_diagnostics(getattr(interrupt, "__notes__", ()))
        raise
    # These imports are deferred, so that they do not delay the start of the workers.
    from mcdm_bc.api.ranking import compare
    from mcdm_bc.presentation.terminal.results import print_ranking

    runs = run_or_runs if isinstance(run_or_runs, list) else [run_or_runs]
    directories = [str(run.directory) for run in runs if run.directory]
    terminal.show_diagnostics(f"The run is saved in {directory}" for directory in directories)
    print_ranking(compare(runs, ()), output_format, paths=directories)
