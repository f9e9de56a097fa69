"""Options as annotated fields. One declaration gives a study key, a keyword and a flag.

    folds: Annotated[int | None, require_integer(2), Flag("N", "Number of folds.", int)] = None

The callable in the annotation parses the raw value. A field without one is not an option.
"""

import copy
import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from numbers import Integral, Real
from typing import Any, get_origin, get_type_hints

from mcdm_bc.exceptions import InputError, make_unknown_name_error

# Marks a field whose nested fields are options of the enclosing class.
INLINE_MARKER = "inline"


@dataclass(frozen=True)
class Location:
    """The `source` and the TOML `table` that define an option, for error messages."""

    source: str = "options"
    table: str = ""

    def __str__(self) -> str:
        return f"{self.source}, [{self.table}]" if self.table else self.source

    def enter_table(self, table_name: str) -> Location:
        return Location(self.source, f"{self.table}.{table_name}" if self.table else table_name)


KEYWORD_LOCATION = Location()

# Takes the raw value, its key and its location. Returns the parsed value or raises InputError.
type Parser = Callable[[Any, str, Location], Any]


@dataclass(frozen=True)
class Flag:
    """The command-line form of an option. Without a `metavar`, it takes no value."""

    metavar: str | None
    help: str
    # `dict` reads NAME=VALUE pairs. `list` reads one value, or several if the flag is repeated.
    value_type: type = str
    names: tuple[str, ...] = ()  # by default, the key with hyphens
    is_shared: bool = True  # if False, only the `run` command has this data option


@dataclass(frozen=True)
class OptionSpec:
    """The declaration of one option. `path` is its attribute path through the inline fields."""

    path: tuple[str, ...]
    parse: Parser
    flag: Flag | None
    default: Any
    is_collection: bool


@dataclass(frozen=True)
class Constraint:
    """A parser that validates a value and applies `convert`.

    `expected` describes the valid values.
    """

    expected: str
    is_valid: Callable[[Any], bool]
    convert: Callable[[Any], Any] = lambda value: value

    def __call__(self, value: Any, key: str, location: Location) -> Any:
        if not self.is_valid(value):
            raise InputError(
                "invalid-value", t"{location}: {key} must be {self.expected}, not {value!r}."
            )
        return self.convert(value)


def is_number(value: Any) -> bool:
    """Return True if `value` is a finite real number and not a bool."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def to_list(value: Any) -> list[Any]:
    """Return the iterable `value` as a list, or `[value]` for a scalar, mapping or estimator."""
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return list(value) if is_collection and not hasattr(value, "fit") else [value]


def split_names(value: Any) -> list[Any]:
    """Return the items of `value`, with each string split at its commas."""
    names: list[Any] = []
    for element in to_list(value):
        names += (
            filter(None, map(str.strip, element.split(",")))
            if isinstance(element, str)
            else [element]
        )
    return names


def require_integer(minimum: int, maximum: float = math.inf) -> Constraint:
    range_text = (
        f"from {minimum:,} to {maximum:,}" if maximum < math.inf else f"of at least {minimum:,}"
    )
    return Constraint(
        f"an integer {range_text}",
        lambda value: is_integer(value) and minimum <= value <= maximum,
        int,
    )


def require_choice(choices: Collection[str]) -> Parser:
    """Return a parser that accepts any of `choices`, case-insensitively."""

    def parse_choice(value: Any, key: str, location: Location) -> str:
        choice: str = TEXT_CONSTRAINT(value, key, location).strip().casefold()
        if choice not in choices:
            raise make_unknown_name_error(key, value, choices, str(location))
        return choice

    return parse_choice


def allow_false(parser: Parser) -> Parser:
    """Return `parser` extended to accept False, which disables the option."""
    return lambda value, key, location: value is not False and parser(value, key, location)


ANY_VALUE_CONSTRAINT = Constraint("a value", lambda _: True)
BOOLEAN_CONSTRAINT = Constraint("true or false", lambda value: isinstance(value, bool))
TEXT_CONSTRAINT = Constraint(
    "text in quotes", lambda value: isinstance(value, str | os.PathLike), os.fspath
)
# A column or a class, which may be written as a number.
LABEL_CONSTRAINT = Constraint("a name", lambda value: isinstance(value, str | Real))
FRACTION_CONSTRAINT = Constraint(
    "a fraction above 0 and below 1, such as 0.95",
    lambda value: is_number(value) and 0 < value < 1,
    float,
)
INCLUSIVE_FRACTION_CONSTRAINT = Constraint(
    "a fraction above 0 and up to 1, such as 0.95",
    lambda value: is_number(value) and 0 < value <= 1,
    float,
)


def parse_labels(value: Any, key: str, location: Location) -> tuple[Any, ...]:
    """Return `value`, one column or class label or an iterable of labels, as a tuple.

    `key` and `location` identify the option in error messages.
    """
    labels = tuple(to_list(value))
    if not all(isinstance(label, str | Integral) for label in labels):
        raise InputError(
            "invalid-value", t"{location}: {key} must be a list of names, not {value!r}."
        )
    return labels


def validate_table(table: Any, location: Location) -> dict[str, Any]:
    """Return `table` as a dict.

    Raise InputError at `location` unless `table` is a mapping with string keys.
    """
    if not isinstance(table, Mapping):
        raise InputError("invalid-value", t"{location}: expected a table of keys, not {table!r}.")
    for key in table:
        if not isinstance(key, str):
            raise InputError("invalid-value", t"{location}: a key must be text, not {key!r}.")
    return dict(table)


@cache
def get_option_specs(cls: type) -> Mapping[str, OptionSpec]:
    """Return the `OptionSpec` of each option of `cls` and its inline fields, by option name."""
    specs_by_key, default_instance = {}, cls()
    for field_name, type_hint in get_type_hints(cls, include_extras=True).items():
        metadata = getattr(type_hint, "__metadata__", ())
        if INLINE_MARKER in metadata:
            for key, spec in get_option_specs(type_hint.__origin__).items():
                specs_by_key[key] = copy.replace(spec, path=(field_name, *spec.path))
        elif parser := next(filter(callable, metadata), None):
            flag = next(
                (annotation for annotation in metadata if isinstance(annotation, Flag)), None
            )
            is_collection = get_origin(type_hint.__origin__) in (tuple, Mapping)
            specs_by_key[field_name] = OptionSpec(
                (field_name,), parser, flag, getattr(default_instance, field_name), is_collection
            )
    return specs_by_key


def parse_values(cls: type, table: Any, location: Location = KEYWORD_LOCATION) -> dict[str, Any]:
    """Parse `table`, a mapping from option names of `cls` to raw values, and return a dict.

    Keys whose value is None are omitted. `location` prefixes error messages.
    """
    option_specs, parsed_values = get_option_specs(cls), {}
    for key, raw_value in validate_table(table, location).items():
        if key not in option_specs:
            raise make_unknown_name_error("key", key, option_specs, str(location))
        if raw_value is not None:
            parsed_values[key] = option_specs[key].parse(raw_value, key, location)
    return parsed_values


def parse_options[T](cls: type[T], keywords: Mapping[str, Any]) -> T:
    """Return an instance of `cls` from flat `keywords`, such as `target=` and `sheet=`."""
    return replace_values(cls(), parse_values(cls, keywords))


def get_values(options: object) -> dict[str, Any]:
    """Return the option values of `options` by key, including those of inline fields."""
    cls: type = type(options)
    return {key: reduce(getattr, spec.path, options) for key, spec in get_option_specs(cls).items()}


def replace_values[T](options: T, values_by_key: Mapping[str, Any]) -> T:
    """Return a copy of `options` updated with `values_by_key`, the parsed option values."""

    def replace_path(parent: Any, attribute_path: tuple[str, ...], value: Any) -> Any:
        field_name, remaining_path = attribute_path[0], attribute_path[1:]
        field_value = (
            replace_path(getattr(parent, field_name), remaining_path, value)
            if remaining_path
            else value
        )
        return copy.replace(parent, **{field_name: field_value})

    cls: type = type(options)
    for key, value in values_by_key.items():
        options = replace_path(options, get_option_specs(cls)[key].path, value)
    return options
