"""The options that several commands share, most of them generated from `StudyConfig`.

A command receives a generated option as a keyword of the same name, which is None if the flag is
absent.
"""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from mcdm_bc.api.boundary import MATRIX_OPTIONS
from mcdm_bc.config import DATA_KEYS, RANKING_KEYS, READ_KEYS, STUDY_OPTIONS
from mcdm_bc.diagnostics import quote_value
from mcdm_bc.presentation.formatting import sanitize_text

type Decorator = Callable[[Any], Any]

_CLICK_TYPES: Mapping[type, Any] = {Path: click.Path(), dict: str, list: str}
_OPTION_SPECS = {**MATRIX_OPTIONS, **STUDY_OPTIONS}


def add_flags(*option_names: str) -> Decorator:
    """Return a decorator that adds the command-line flag of each option in `option_names`.

    An option that has no flag is skipped.
    """

    def decorate_command(command: Any) -> Any:
        for option_name in reversed(option_names):
            if _OPTION_SPECS[option_name].flag:
                command = _create_option(option_name)(command)
        return command

    return decorate_command


def format_flags(keywords: Mapping[str, Any]) -> list[str]:
    """Return the command-line arguments that are equivalent to `keywords`."""
    arguments = []
    for option_name, value in keywords.items():
        flag_name = _get_flag_names(option_name)[0]
        if isinstance(value, bool):
            arguments.append(flag_name if value else f"--no-{flag_name.removeprefix('--')}")
        elif isinstance(value, Mapping):
            arguments += [
                argument
                for flag_value in value.items()
                for argument in (flag_name, "=".join(flag_value))
            ]
        elif value is not None:
            for flag_value in value if isinstance(value, list | tuple) else [value]:
                arguments += [flag_name, "tab" if flag_value == "\t" else str(flag_value)]
    return arguments


def get_positive_class_prompt() -> Callable[[str, Sequence[str]], str] | None:
    """Return the prompt function for the positive class, or None without a terminal."""
    return _prompt_for_positive_class if sys.stdin.isatty() and sys.stderr.isatty() else None


def _prompt_for_positive_class(target_column: str, class_labels: Sequence[str]) -> str:
    labels_by_text = {sanitize_text(label): label for label in class_labels}
    prompt_text = f"The class of {quote_value(target_column)} to detect"
    return labels_by_text[
        click.prompt(prompt_text, type=click.Choice(labels_by_text, case_sensitive=False), err=True)
    ]


def _get_flag_names(option_name: str) -> tuple[str, ...]:
    flag = _OPTION_SPECS[option_name].flag
    return flag.names if flag and flag.names else (f"--{option_name.replace('_', '-')}",)


def _create_option(option_name: str) -> Decorator:
    option_spec, flag_names = _OPTION_SPECS[option_name], _get_flag_names(option_name)
    assert option_spec.flag
    metavar, value_type = option_spec.flag.metavar, option_spec.flag.value_type
    if metavar is None:
        if option_spec.default in (None, True):
            flag_names = (f"{flag_names[0]}/--no-{flag_names[0].removeprefix('--')}",)
        return click.option(
            *flag_names, option_name, is_flag=True, default=None, help=option_spec.flag.help
        )

    def convert_option_value(_context: click.Context, _option: click.Parameter, value: Any) -> Any:
        if value == ():
            return None
        if value_type is dict:
            return _parse_key_value_pairs(value, metavar)
        return value[0] if value_type is list and len(value) == 1 else value

    return click.option(
        *flag_names,
        option_name,
        metavar=metavar,
        type=_CLICK_TYPES.get(value_type, value_type),
        multiple=option_spec.is_collection or value_type is list,
        callback=convert_option_value,
        help=option_spec.flag.help,
    )


def _parse_key_value_pairs(arguments: Iterable[str], metavar: str) -> dict[str, str]:
    values_by_name = {}
    for argument in arguments:
        name, _, value = (token.strip() for token in argument.rpartition("="))
        if not name or not value:
            raise click.BadParameter(f"cannot read {argument!r}. Write it as {metavar}.")
        values_by_name[name] = value
    return values_by_name


add_read_flags = add_flags(*READ_KEYS)
add_matrix_flags = add_flags(*MATRIX_OPTIONS)
add_data_flags = add_flags(
    *(key for key in DATA_KEYS if (flag := _OPTION_SPECS[key].flag) and flag.is_shared)
)
add_ranking_flags = add_flags(*RANKING_KEYS)


OUTPUT_FORMATS = ("table", "json", "csv", "markdown", "latex")

format_option = click.option(
    "--format",
    "output_format",
    type=click.Choice(OUTPUT_FORMATS, case_sensitive=False),
    default="table",
    show_default=True,
    help="The output format.",
)

sources_argument = click.argument(
    "sources", metavar="MATRIX|RUN...", nargs=-1, required=True, type=click.Path(allow_dash=True)
)

trust_option = click.option(
    "--trust", is_flag=True, help="Load a custom estimator, which can execute arbitrary code."
)

overwrite_option = click.option(
    "--overwrite",
    is_flag=True,
    help="Replace an output file that was edited or has another type.",
)

moved_data_option = click.option(
    "--data", metavar="DATA", type=click.Path(), help="The run's dataset, if its path has changed."
)


def make_chart_directory_option(chart_description: str) -> Decorator:
    path_type = click.Path(file_okay=False, path_type=Path)
    return click.option(
        "-o",
        "--out",
        metavar="DIR",
        type=path_type,
        help=f"Save {chart_description} in this directory, as SVG, PDF and PNG.",
    )
