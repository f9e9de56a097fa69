"""The `mcdm-bc` command. The subcommand NAME is `NAME_command` in its module."""

import gc
import importlib
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click

from mcdm_bc import __version__
from mcdm_bc.diagnostics import NoticeWarning
from mcdm_bc.exceptions import InputError, NothingToRank

COMMAND_MODULES = {
    "run": "run",
    "score": "prediction",
    "rank": "ranking",
    "explain": "explain",
    "weigh": "weigh",
    "report": "ranking",
    "export": "prediction",
    "inspect": "inspection",
    "fit": "prediction",
    "describe": "prediction",
    "predict": "prediction",
    "recalibrate": "prediction",
    "criteria": "criteria",
    "list": "inspection",
}


class _InvalidInputError(click.ClickException):
    exit_code = 2


@contextmanager
def _print_diagnostics() -> Iterator[None]:
    """Print each distinct `NoticeWarning` of the block to stderr, regardless of warning filters."""
    show_other_warning = warnings.showwarning
    printed_notices: set[str] = set()

    def show_warning(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        if not isinstance(message, NoticeWarning):
            show_other_warning(message, *arguments, **keywords)
            return
        from mcdm_bc.presentation.terminal import show_diagnostics

        diagnostic = message.args[0]
        # The printed ranking lists the excluded alternatives itself.
        if (
            diagnostic not in printed_notices
            and getattr(diagnostic, "code", None) != "excluded-alternative"
        ):
            printed_notices.add(diagnostic)
            show_diagnostics([diagnostic])

    with warnings.catch_warnings(action="always", category=NoticeWarning):
        warnings.showwarning = show_warning
        yield


class _LazyGroup(click.Group):
    """A group that imports only the invoked command, and maps library errors to exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMAND_MODULES]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMAND_MODULES:
            return None
        module = importlib.import_module(f"{__name__}.{COMMAND_MODULES[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def invoke(self, ctx: click.Context) -> None:
        try:
            with _print_diagnostics():
                super().invoke(ctx)
            sys.stdout.flush()  # flush here, so that a full disk is reported as an `OSError`
        except NothingToRank as error:
            raise click.ClickException(error.diagnostic.format_for_cli()) from error
        except InputError as error:
            raise _InvalidInputError(error.diagnostic.format_for_cli()) from error
        except BrokenPipeError:
            raise  # click exits silently when a reader such as `head` closes the pipe
        except OSError as error:
            location = f"{error.filename}: " if error.filename else ""
            raise _InvalidInputError(f"{location}{error.strerror or error}") from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="mcdm-bc")
def cli() -> None:
    """Select a classifier: evaluate candidates on a dataset, then rank them by weighted criteria.

    \b
    Example:
      mcdm-bc run cases.csv --target diagnosis -c screening
    """


def main() -> None:
    # Imports allocate many objects and no garbage. Garbage collection during the imports and at
    # exit takes about 20% of a short command's run time.
    gc.set_threshold(50_000)
    # An unbuffered stream does not report a partial write. On Windows, a redirected stream also
    # uses a code page that cannot encode φ or all of the user's labels.
    sys.stdout = open(sys.stdout.fileno(), "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    try:
        cli(prog_name="mcdm-bc")
    finally:
        gc.freeze()
        with suppress(OSError):  # `invoke` has already reported any write error
            sys.stdout.close()
