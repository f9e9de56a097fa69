"""Helpers of the public functions: emitting diagnostics as warnings, and parsing read options."""

import inspect
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from mcdm_bc.config import READ_KEYS
from mcdm_bc.diagnostics import Diagnostic, NoticeWarning
from mcdm_bc.importers import MatrixOptions
from mcdm_bc.io import ReadOptions
from mcdm_bc.options import get_option_specs, parse_options

MATRIX_OPTIONS = get_option_specs(MatrixOptions)  # the read options of the ranking functions


def emit_warnings(diagnostics: Iterable[Diagnostic]) -> None:
    """Emit each distinct item of `diagnostics` as a `NoticeWarning`.

    The warning is attributed to the first stack frame outside this package.
    """
    frame, stack_level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("mcdm_bc."):
        frame, stack_level = frame.f_back, stack_level + 1
    for diagnostic in dict.fromkeys(diagnostics):
        warnings.warn(diagnostic, NoticeWarning, stacklevel=stack_level)


def emit_exclusion_warnings(exclusion_reasons: Mapping[str, str]) -> None:
    """Emit a warning with the reason for each alternative in `exclusion_reasons`."""
    emit_warnings(
        Diagnostic("excluded-alternative", t"Excluded {alternative_name}: {reason}")
        for alternative_name, reason in exclusion_reasons.items()
    )


def split_read_options(options: Mapping[str, Any]) -> tuple[ReadOptions, dict[str, Any]]:
    """Return the `ReadOptions` parsed from `options`, and a dict of the remaining keywords."""
    read_keywords = {key: value for key, value in options.items() if key in READ_KEYS}
    other_keywords = {key: value for key, value in options.items() if key not in READ_KEYS}
    return parse_options(ReadOptions, read_keywords), other_keywords


def parse_read_options(options: Mapping[str, Any]) -> ReadOptions:
    """Parse the keywords `options` as read options. Raise `TypeError` for any other key."""
    read_options, other_keywords = split_read_options(options)
    if other_keywords:
        raise TypeError(f"unexpected keyword argument {next(iter(other_keywords))!r}")
    return read_options
