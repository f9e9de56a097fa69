"""Error and warning messages as values, which the CLI and the Python API format differently.

A message is written as a template string, so that its parts keep their types:

    Diagnostic("constant-column", t"{name!r} is always {Cell(value)}. Pass {Option('drop', name)}.")
"""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from string.templatelib import Interpolation, Template, convert
from typing import Self

# Options whose flag or keyword does not follow from the option's name.
_FLAGS_BY_OPTION = {"criteria": "-c", "output": "-o", "weights": "--weight"}
_KEYWORDS_BY_OPTION = {
    "column": "columns",
    "count": "counts",
    "data": "X",
    "group": "groups",
    "model": "models",
    "output": "out",
    "target": "y",
}


@dataclass(frozen=True)
class Option:
    """A reference to the option `name`, with the `value` that the message suggests, if any."""

    name: str
    value: str | bool | float | Mapping[str, str] | None = None

    def format_flag(self) -> str:
        """Return the command-line form, such as `--drop age` or `--no-header`."""
        flag = _FLAGS_BY_OPTION.get(self.name, f"--{self.name.replace('_', '-')}")
        match self.value:
            case None | True:
                return flag
            case False:
                return f"--no-{flag.removeprefix('--')}"
            case Mapping():
                flag_values = [f"{key}={value}" for key, value in self.value.items()]
            case _:
                flag_values = [str(self.value)]
        return " ".join(f"{flag} {_quote_argument(flag_value)}" for flag_value in flag_values)

    def format_keyword(self) -> str:
        """Return the Python form, such as `drop='age'` or `header=False`."""
        keyword = _KEYWORDS_BY_OPTION.get(self.name, self.name)
        return f"{keyword}=" if self.value is None else f"{keyword}={self.value!r}"


@dataclass(frozen=True)
class Cell:
    """Text that may contain a cell value from the dataset, and is redacted in a run's report."""

    text: str


@dataclass(frozen=True)
class Parameter:
    """The formatted text of an interpolated value that is neither an `Option` nor a `Cell`."""

    text: str


type Part = str | Parameter | Option | Cell | Diagnostic


class Diagnostic(str):
    """A message with a stable `code`, whose `str` formats options as Python keywords.

    To embed a `Diagnostic` in another message, interpolate it in a template string. An f-string
    would discard the `Option` and `Cell` parts.
    """

    code: str
    parts: tuple[Part, ...]

    def __new__(cls, code: str, message: Template | Iterable[Part]) -> Self:
        parts = tuple(_iter_parts(message) if isinstance(message, Template) else message)
        diagnostic = super().__new__(cls, "".join(map(_format_for_python, parts)))
        diagnostic.code, diagnostic.parts = code, parts
        return diagnostic

    def __reduce__(self) -> tuple[type[Diagnostic], tuple[str, tuple[Part, ...]]]:
        return Diagnostic, (self.code, self.parts)

    @property
    def codes(self) -> list[str]:
        """`code`, followed by the codes of the embedded diagnostics."""
        return [self.code, *(part.code for part in self.find_parts(Diagnostic))]

    @property
    def has_cell_values(self) -> bool:
        return bool(self.find_parts(Cell))

    def find_parts[T: Parameter | Option | Cell | Diagnostic](self, part_type: type[T]) -> list[T]:
        """Return the parts of `part_type`, including those of embedded diagnostics."""
        matching_parts: list[T] = []
        for part in self.parts:
            if isinstance(part, part_type):
                matching_parts.append(part)
            if isinstance(part, Diagnostic):
                matching_parts += part.find_parts(part_type)
        return matching_parts

    def format_for_cli(self) -> str:
        """Return the message with its options as command-line flags."""
        return "".join(map(format_for_cli, self.parts))

    def with_location(self, location: object) -> Diagnostic:
        """Return a copy that is prefixed with `location`, unless `location` is empty."""
        if not location:
            return self
        return Diagnostic(self.code, (*_iter_parts(t"{location}: "), *self.parts))

    def replace_parameter(self, old_name: str, new_name: str) -> Diagnostic:
        """Return a copy with `old_name` replaced by `new_name` in the interpolated values."""

        def replace_name_in_part(part: Part) -> Part:
            if isinstance(part, Diagnostic):
                return part.replace_parameter(old_name, new_name)
            if isinstance(part, Parameter | Cell):
                return type(part)(part.text.replace(old_name, new_name))
            if isinstance(part, Option) and isinstance(part.value, str):
                return Option(part.name, part.value.replace(old_name, new_name))
            return part

        return Diagnostic(self.code, map(replace_name_in_part, self.parts))


class NoticeWarning(UserWarning):
    """The category of the package's warnings. `args[0]` is the message."""


def format_for_cli(part: Part) -> str:
    """Return `part` as text, with any options as command-line flags."""
    if isinstance(part, Diagnostic):
        return part.format_for_cli()
    return part.format_flag() if isinstance(part, Option) else _format_for_python(part)


def join_parts(separator: str, message_parts: Iterable[object]) -> Template:
    """Return a `Template` of `message_parts` joined by `separator`, like `str.join`.

    `Option` and `Cell` instances are interpolated without conversion to `str`.
    """
    template_parts = [
        template_part
        for message_part in message_parts
        for template_part in (separator, Interpolation(message_part))
    ]
    return Template(*template_parts[1:])


def _iter_parts(template: Template) -> Iterator[Part]:
    for template_part in template:
        if isinstance(template_part, str):
            yield template_part
        elif isinstance(template_part.value, Template):
            yield from _iter_parts(template_part.value)
        elif isinstance(template_part.value, Option | Cell | Diagnostic):
            yield template_part.value
        else:
            yield Parameter(
                format(
                    convert(template_part.value, template_part.conversion),
                    template_part.format_spec,
                )
            )


def _format_for_python(part: Part) -> str:
    if isinstance(part, str):
        return part
    return part.format_keyword() if isinstance(part, Option) else part.text


def _quote_argument(argument: str) -> str:
    return shlex.quote(argument) if argument.isprintable() else repr(argument)


_MAX_QUOTE_LENGTH = 60


def format_list(items: Iterable[object], max_items: int = 12) -> str:
    """Join `items` as "a, b and c", or as "a, b and 3 more" if there are over `max_items`."""
    item_texts = [str(item) for item in items]
    if len(item_texts) > max_items:
        item_texts[max_items:] = [f"{len(item_texts) - max_items:,} more"]
    return " and ".join(filter(None, [", ".join(item_texts[:-1]), *item_texts[-1:]]))


def quote_value(text: str) -> str:
    """Return `text` quoted, truncated to `_MAX_QUOTE_LENGTH`, with control characters escaped."""
    return repr(text if len(text) <= _MAX_QUOTE_LENGTH else text[: _MAX_QUOTE_LENGTH - 1] + "…")


def pluralize(count: int, noun: str, plural: str = "") -> str:
    """Return `count` followed by `noun`, or by `plural` (default: `noun` + "s") if it is not 1."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
