"""The options that describe a dataset. Each field is a study key, a keyword and a flag."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from mcdm_bc.io import ReadOptions
from mcdm_bc.options import (
    ANY_VALUE_CONSTRAINT,
    INLINE_MARKER,
    LABEL_CONSTRAINT,
    Flag,
    parse_labels,
)

NO_GROUPS = "none"


def normalize_missing_codes(codes: Any) -> tuple[str, ...]:
    """Return `codes` as "CODE" and "COLUMN=CODE" strings, from a code, a list or a mapping."""
    if isinstance(codes, Mapping):
        return tuple(
            f"{column_name}={code}"
            for column_name in codes
            for code in normalize_missing_codes(codes[column_name])
        )
    if isinstance(codes, str) or not isinstance(codes, Iterable):
        return () if codes is None else (str(codes),)
    return tuple(code for nested_codes in codes for code in normalize_missing_codes(nested_codes))


# A column name or a 1-based position.
Column = Annotated[str | int | None, LABEL_CONSTRAINT]
Columns = Annotated[tuple[str | int, ...], parse_labels]


@dataclass(frozen=True)
class DataOptions:
    """The column roles of a dataset, and the options for reading its file."""

    target: Annotated[Column, Flag("COL", "Target column: a name or a 1-based position.")] = None
    positive: Annotated[
        str | float | None, LABEL_CONSTRAINT, Flag("LABEL", "Label of the positive class.")
    ] = None
    group: Annotated[
        Column,
        Flag(
            "COL",
            "Group column: rows with equal values share a fold. Default: a detected patient ID. "
            f"{NO_GROUPS!r} treats all rows as independent.",
        ),
    ] = None
    count: Annotated[Column, Flag("COL", "Frequency weights: the sample count of each row.")] = None
    drop: Annotated[Columns, Flag("COL", "Exclude a column. Repeatable.")] = ()
    keep: Annotated[
        Columns, Flag("COL", "Use a column that the audit would drop or reject. Repeatable.")
    ] = ()
    categorical: Annotated[Columns, Flag("COL", "Treat a column as categorical. Repeatable.")] = ()
    missing: Annotated[
        tuple[str, ...],
        replace(ANY_VALUE_CONSTRAINT, convert=normalize_missing_codes),
        Flag("[COL=]CODE", "A missing-value code, for one column or for all. Repeatable."),
    ] = ()
    site: Annotated[
        Column, Flag("COL", "Site column for leave-one-site-out validation.", is_shared=False)
    ] = None
    time: Annotated[
        Column, Flag("COL", "Time column for temporal validation.", is_shared=False)
    ] = None
    by: Annotated[
        Columns,
        Flag(
            "COL",
            "Also evaluate each subgroup of this column. Numeric columns are binned. Repeatable.",
            is_shared=False,
        ),
    ] = ()
    baseline: Annotated[
        Columns,
        Flag(
            "COL",
            'Add an existing score as a candidate, with an optional threshold: "NEWS>=5".',
            is_shared=False,
        ),
    ] = ()
    read: Annotated[ReadOptions, INLINE_MARKER] = field(default_factory=ReadOptions)
