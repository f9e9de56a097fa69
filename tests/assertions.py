"""Assertions on a diagnostic's code and values, which survive a change of its wording."""

from contextlib import contextmanager

import pytest

from mcdm_bc.diagnostics import Diagnostic, Option
from mcdm_bc.exceptions import InputError


def matches_diagnostic(diagnostic, code, *values):
    """Return True if `diagnostic` has or embeds `code`, and mentions all of `values`.

    A value is an `Option`, which matches any option of its name unless it has a value, or text.
    """
    if not isinstance(diagnostic, Diagnostic) or code not in diagnostic.codes:
        return False
    options = diagnostic.find_parts(Option)
    options += [Option(option.name) for option in options]
    return all(
        value in options if isinstance(value, Option) else str(value) in diagnostic
        for value in values
    )


def has_diagnostic(diagnostics, code, *values):
    return any(matches_diagnostic(diagnostic, code, *values) for diagnostic in diagnostics)


def assert_diagnostic(diagnostics, code, *values):
    """Assert that `diagnostics`, or one of them, matches `code` and `values`."""
    diagnostics = [diagnostics] if isinstance(diagnostics, str) else list(diagnostics)
    actual = [(getattr(diagnostic, "codes", None), diagnostic) for diagnostic in diagnostics]
    assert has_diagnostic(diagnostics, code, *values), f"no {code} with {values} in {actual}"


@contextmanager
def raises_diagnostic(code, *values, error_type=InputError):
    with pytest.raises(error_type) as error_info:
        yield error_info
    assert_diagnostic(error_info.value.diagnostic, code, *values)


@contextmanager
def warns_diagnostic(code, *values):
    with pytest.warns(UserWarning) as records:  # noqa: PT030 (the code is checked below)
        yield records
    assert_diagnostic([record.message.args[0] for record in records], code, *values)
