"""Generate the command reference from the commands' help. Run it with `make docs`."""

import copy
from collections.abc import Iterator
from pathlib import Path

import click

from mcdm_bc.cli import cli
from mcdm_bc.cli.options import add_data_flags, add_ranking_flags, add_read_flags

PAGE = Path(__file__).parent / "reference" / "commands.md"
WIDTH = 116
INTRODUCTION = """\
# Commands

<!-- Written by `make docs` from the commands' help. -->

Results go to stdout, and progress and notices to stderr. The exit status is 0 on success, 1 if
nothing could be ranked, 2 for bad input, and 3 if `explain --check` fails. Every command takes
`--help`, and `python -m mcdm_bc` is the same as `mcdm-bc`.

For completion by Tab, add one line to your shell's start-up file:

| Shell | Line |
|---|---|
| bash | `eval "$(_MCDM_BC_COMPLETE=bash_source mcdm-bc)"` |
| zsh | `eval "$(_MCDM_BC_COMPLETE=zsh_source mcdm-bc)"` |
| fish | `_MCDM_BC_COMPLETE=fish_source mcdm-bc \\| source` |
"""

HelpRecord = tuple[str, str] | None  # an option's line of help


def iter_contexts(context: click.Context) -> Iterator[click.Context]:
    yield context
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            yield from iter_contexts(click.Context(group.get_command(context, name), context, name))


def make_root_context() -> click.Context:
    return click.Context(cli, info_name="mcdm-bc", terminal_width=WIDTH, **cli.context_settings)


def get_help_texts() -> dict[str, str]:
    return {
        context.command_path: context.get_help() for context in iter_contexts(make_root_context())
    }


def get_help_records(command: click.Command) -> list[HelpRecord]:
    return [option.get_help_record(make_root_context()) for option in command.params]


def get_shared_options() -> dict[str, list[HelpRecord]]:
    ranking_records, data_records, read_records = (
        get_help_records(click.command()(add_flags(lambda: None)))
        for add_flags in (add_ranking_flags, add_data_flags, add_read_flags)
    )
    return {
        "ranking": ranking_records,
        "a table of cases": [record for record in data_records if record not in read_records],
        "reading a file": read_records,
    }


def format_command_section(
    context: click.Context, shared_options: dict[str, list[HelpRecord]]
) -> str:
    """Return a command's help, with a link in place of each complete set of `shared_options`."""
    command, command_records = copy.copy(context.command), get_help_records(context.command)
    topics = [
        topic for topic, options in shared_options.items() if set(options) <= set(command_records)
    ]
    linked_records = {record for topic in topics for record in shared_options[topic]}
    command.params = [
        option
        for option, record in zip(command.params, command_records, strict=True)
        if record not in linked_records
    ]
    command.add_help_option = False
    context.command = command
    section = f"## {context.command_path}\n\n```text\n{context.get_help()}\n```\n"
    if topics:
        links = (f"[{topic}](#options-for-{topic.replace(' ', '-')})" for topic in topics)
        section += f"\nIt also takes the options for: {', '.join(links)}.\n"
    return section


def format_options_section(topic: str, options: list[HelpRecord]) -> str:
    formatter = click.HelpFormatter(width=WIDTH)
    formatter.write_dl(options)
    return f"## Options for {topic}\n\n```text\n{formatter.getvalue()}```\n"


def render_page() -> str:
    shared_options = get_shared_options()
    commands = [
        format_command_section(context, shared_options)
        for context in iter_contexts(make_root_context())
    ]
    options = [format_options_section(topic, options) for topic, options in shared_options.items()]
    return "\n".join([INTRODUCTION, *commands, *options])


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
