"""The user-facing exception classes, and helpers that construct and annotate them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from string.templatelib import Template
from typing import overload

from mcdm_bc.diagnostics import Diagnostic

_MAX_CHOICES = 25


class DiagnosticError(Exception):
    """An exception whose message is a `Diagnostic`."""

    @overload
    def __init__(self, code: str, template: Template, /) -> None: ...
    @overload
    def __init__(self, message: str, /) -> None: ...
    def __init__(self, code_or_message: str, template: Template | None = None, /) -> None:
        if template is not None:
            self.diagnostic = Diagnostic(code_or_message, template)
        elif isinstance(code_or_message, Diagnostic):
            self.diagnostic = code_or_message
        else:  # raised by a custom metric, splitter or analysis
            self.diagnostic = Diagnostic("custom", [code_or_message])
        super().__init__(self.diagnostic)


class InputError(DiagnosticError, ValueError):
    """Invalid input. The message names the file, the location and the fix. Exit status 2."""


class NothingToRank(DiagnosticError):
    """Every alternative failed or was excluded. The message gives each reason. Exit status 1."""


@contextmanager
def prefix_errors(location: object) -> Iterator[None]:
    """Prefix `location` to the message of any `InputError` that is raised in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(error.diagnostic.with_location(location)) from None


def make_unknown_name_error(
    category: str, name: object, valid_names: Iterable[str], location: object = ""
) -> InputError:
    """Return an `InputError` for a `name` not in `valid_names`, which suggests the closest match.

    `category` is the noun for `name` in the message, such as "model". A non-empty `location`
    prefixes the message.
    """
    from difflib import get_close_matches

    names_by_casefold = {choice.casefold(): choice for choice in valid_names}
    close_matches = get_close_matches(str(name).casefold(), names_by_casefold, n=1)
    choices = list(names_by_casefold.values())
    if len(choices) > _MAX_CHOICES:
        choices[_MAX_CHOICES:] = ["…"]
    hint = t" Did you mean {names_by_casefold[close_matches[0]]!r}?" if close_matches else t""
    message = t"unknown {category} {name!r}.{hint} Choose from: {', '.join(choices)}."
    return InputError(Diagnostic("unknown-name", message).with_location(location))


def summarize_error(error: BaseException) -> str:
    """Return the type name of `error` and the first line of its message."""
    first_line = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first_line[:300]}".removesuffix(": ")
