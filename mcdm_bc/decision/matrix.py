"""The decision matrix, and the mapping between its headers and criterion names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Mask
from mcdm_bc.decision.catalogue import (
    NO_STAGE,
    get_stage_priority,
    identify_criterion,
    is_negated,
    normalize_name,
)
from mcdm_bc.diagnostics import Diagnostic, format_list
from mcdm_bc.exceptions import InputError, make_unknown_name_error
from mcdm_bc.metrics import Metric
from mcdm_bc.metrics.base import Direction

MAX_COLUMNS = 5000

_PERCENT_SUFFIX = re.compile(r"[ ,]*[(\[]?%[)\]]?$")


@dataclass(frozen=True, eq=False)
class DecisionMatrix:
    """A table with one row per alternative and one column per criterion.

    The cells are stored unparsed, because parsing depends on the criteria's terms and directions.

    `frame` is indexed by alternative, and its columns keep the user's headers. `folds`, if present,
    has the same headers and units, indexed by alternative and fold. `standard_errors` covers some
    of the columns of `frame`.

    For several datasets, `dataset_matrices` has one matrix per dataset, all with the same rows, and
    `frame` contains their means. For several experts, `expert_matrices` has the ratings of each.
    A mean of linguistic terms depends on the criteria's scale, so `parse_column` computes it.
    """

    frame: pd.DataFrame
    name: str = "the matrix"
    percent_columns: frozenset[str] = frozenset()  # converted from percentages to fractions
    nullable_columns: frozenset[str] = frozenset()  # columns in which NaN means "undefined"
    excluded: Mapping[str, Diagnostic] = field(default_factory=dict)  # alternative: reason
    notices: tuple[Diagnostic, ...] = ()
    folds: pd.DataFrame | None = None
    default_criteria: str | None = None  # the name of the built-in file to use by default
    joined_table_names: Mapping[str, str] = field(default_factory=dict)  # by header
    directions: Mapping[str, Direction] = field(default_factory=dict)  # of unrecognized scores
    unavailable_criteria: Mapping[str, str] = field(default_factory=dict)  # name: reason
    standard_errors: pd.DataFrame | None = None
    # The headers of the columns from which `standard_errors` were computed.
    uncertainty_columns: frozenset[str] = frozenset()
    dataset_matrices: Mapping[str, DecisionMatrix] = field(default_factory=dict)
    expert_matrices: Mapping[str, DecisionMatrix] = field(default_factory=dict)
    # The criteria tables in the matrix's file, by location, in descending order of precedence.
    settings: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    # The following are set only for a run's matrix.
    cutoff: str | None = None  # the threshold rule that was applied to all alternatives
    metrics: Mapping[str, Metric] = field(default_factory=dict)  # the run's metrics, by header
    # Classifiers that predict a single class, with the reason to exclude each.
    degenerate_alternatives: Mapping[str, Diagnostic] = field(default_factory=dict)
    # By header, the reason that some alternatives have no value.
    incomplete_criteria: Mapping[str, str] = field(default_factory=dict)

    headers: Mapping[str, str] = field(init=False)  # by criterion name

    def __post_init__(self) -> None:
        frame = self.frame.copy(deep=False)
        if frame.columns.dtype != "str":
            frame.columns = list(map(str, frame.columns.tolist()))
        if frame.index.name != "alternative":
            frame.index = frame.index.rename("alternative")
        if len(frame.columns) > MAX_COLUMNS:
            raise InputError(
                "too-many-columns",
                t"{self.name}: {len(frame.columns):,} columns are too many for a decision matrix. "
                t"The limit is {MAX_COLUMNS:,}.",
            )
        for axis_name, axis_labels in ("alternative", frame.index), ("column", frame.columns):
            if not axis_labels.is_unique:
                raise InputError(
                    f"duplicate-{axis_name}",
                    t"{self.name}: the {axis_name} "
                    t"{str(axis_labels[axis_labels.duplicated()][0])!r} appears more than once. "
                    t"Give each {axis_name} its own name.",
                )
        object.__setattr__(self, "frame", frame)
        object.__setattr__(self, "headers", _assign_criterion_names(frame.columns.tolist()))

    @property
    def known_criteria(self) -> list[str]:
        """The names of the known criteria among the columns."""
        criterion_infos = (identify_criterion(header) for header in self.headers.values())
        return list(
            dict.fromkeys(
                criterion_info.name for criterion_info in criterion_infos if criterion_info
            )
        )

    @cached_property
    def labels(self) -> dict[str, str]:
        """The user's label for each criterion whose name differs from its header.

        A percent sign is removed, because rates are displayed as fractions. A negated column has no
        label, because its values are displayed with their sign restored.
        """
        if self.dataset_matrices:
            return next(iter(self.dataset_matrices.values())).labels
        return {
            name: _PERCENT_SUFFIX.sub("", header)
            for name, header in self.headers.items()
            if header != name and not is_negated(header)
        }

    @cached_property
    def units(self) -> dict[str, str]:
        """The units in `settings`, by criterion name."""
        return {
            name: str(unit)
            for table in self.settings.values()
            for label, unit in zip(table.get("criterion", ()), table.get("unit", ()), strict=False)
            if pd.notna(unit) and (name := self.find_criterion(str(label)))
        }

    @property
    def is_eligible(self) -> Mask:
        """The mask of the rows that are not in `excluded`."""
        if not self.excluded:
            return np.ones(len(self.frame), dtype=bool)
        return np.asarray(~self.frame.index.astype("str").isin(list(self.excluded)))

    def has_values(self, name: str) -> bool:
        criterion_name = self.find_criterion(name)
        return criterion_name is not None and bool(
            self.frame[self.headers[criterion_name]].notna().any()
        )

    def find_criterion(self, name: str) -> str | None:
        """Return the key in `headers` for `name` (a header or a criterion's alias), or None."""
        if header_matches := self._names_by_header_key.get(normalize_name(name)):
            return self._get_unique_match(
                name,
                [
                    criterion_name
                    for criterion_name in header_matches
                    if self.headers[criterion_name] == name
                ]
                or header_matches,
            )
        criterion_info = identify_criterion(name)
        if criterion_info is None or criterion_info.name in self.headers:
            return criterion_info.name if criterion_info else None
        matching_names = [
            criterion_name
            for criterion_name, header in self.headers.items()
            if identify_criterion(header) is criterion_info
        ]
        return self._get_unique_match(name, matching_names) if matching_names else None

    def require_criterion(self, name: str) -> str:
        """Return `find_criterion(name)`, or raise InputError if there is no such column."""
        criterion_name = self.find_criterion(name)
        if criterion_name is not None:
            return criterion_name
        if criterion_info := identify_criterion(name):
            hint = f"Remove it, or choose from: {format_list(self.headers, 30)}."
            reason = self.unavailable_criteria.get(criterion_info.name, hint)
            raise InputError(
                "unavailable-criterion",
                t"{self.name} has no values of {criterion_info.name}. {reason}",
            )
        error = make_unknown_name_error("criterion", name, self.headers)
        raise InputError(
            error.diagnostic.code, t"{error.diagnostic} These are the columns of {self.name}."
        )

    def describe_column(self, name: str) -> str:
        """Return the table and header of the criterion `name`, as the location in a message."""
        header = self.headers[name]
        return f"{self.joined_table_names.get(header, self.name)}, column {header!r}"

    def join(self, other: DecisionMatrix) -> Self:
        """Return a copy with the columns of `other` added, matching rows by name.

        A row named `svm` in `other` also matches `svm+enus`, unless `other` has a row named
        `svm+enus`.
        """
        for name, header in other.headers.items():
            if self.find_criterion(name) is not None:
                raise InputError(
                    "duplicate-column",
                    t"{other.name}: {self.name} already has the column {header!r}. Rename it.",
                )
        row_indices_by_key = {
            normalize_row_name(name): row_index for row_index, name in enumerate(other.frame.index)
        }
        if len(row_indices_by_key) < len(other.frame):
            raise InputError(
                "duplicate-alternative",
                t"{other.name}: two rows differ only in case or spaces. Remove one.",
            )
        matched_indices = [
            _find_join_row(normalize_row_name(name), row_indices_by_key)
            for name in self.frame.index
        ]
        unmatched_indices = sorted(set(row_indices_by_key.values()) - set(matched_indices))
        unmatched_names = [str(name) for name in other.frame.index[unmatched_indices]]
        if len(unmatched_names) == len(row_indices_by_key):
            raise make_unknown_name_error(
                "alternative", unmatched_names[0], map(str, self.frame.index), other.name
            )
        new_columns = (
            other.frame.reset_index(drop=True).reindex(matched_indices).set_axis(self.frame.index)
        )
        diagnostic = Diagnostic(
            "unmatched-join-rows",
            t"{other.name}: no alternative matches the row for {format_list(unmatched_names)}.",
        )
        return replace(
            self,
            frame=pd.concat([self.frame, new_columns], axis="columns"),
            joined_table_names={
                **self.joined_table_names,
                **dict.fromkeys(other.frame, other.name),
            },
            percent_columns=self.percent_columns | other.percent_columns,
            notices=(*self.notices, *other.notices, *([diagnostic] if unmatched_names else [])),
            dataset_matrices={
                dataset: matrix.join(other) for dataset, matrix in self.dataset_matrices.items()
            },
        )

    @cached_property
    def _names_by_header_key(self) -> dict[str, list[str]]:
        names_by_key: dict[str, list[str]] = {}
        for name, header in self.headers.items():
            names_by_key.setdefault(normalize_name(header), []).append(name)
        return names_by_key

    def _get_unique_match(self, requested_name: str, matching_names: list[str]) -> str:
        if len(matching_names) > 1:
            raise InputError(
                "ambiguous-criterion",
                t"{self.name}: "
                t"{format_list([repr(self.headers[match]) for match in matching_names])} could "
                t"each be {requested_name}. Remove all but one, or name one in a criteria file.",
            )
        return matching_names[0]


def _assign_criterion_names(headers: list[str]) -> dict[str, str]:
    """Map each criterion name to its header in `headers`.

    A header is assigned a known criterion's name if it is the unique highest-priority match for
    that criterion. Any other header is used as its criterion name.
    """
    headers_by_name: dict[str, list[str]] = {}
    for header in headers:
        if criterion_info := identify_criterion(header):
            headers_by_name.setdefault(criterion_info.name, []).append(header)
    names_by_header = {
        _select_header(name, matching_headers): name
        for name, matching_headers in headers_by_name.items()
    }
    return {names_by_header.get(header, header): header for header in headers}


def _select_header(criterion_name: str, headers: list[str]) -> str | None:
    """Return the best match in `headers` for the known `criterion_name`, or None for a tie."""
    if len(headers) == 1:
        return headers[0]
    # The canonical name takes precedence over an alias.
    exact_headers = [
        header for header in headers if normalize_name(header) == normalize_name(criterion_name)
    ]
    priority_by_header = {header: get_stage_priority(header) for header in exact_headers or headers}
    # The stage with the best priority takes precedence, unless a header has no stage.
    best_priority = min(priority_by_header.values())
    best_headers = [
        header
        for header, priority in priority_by_header.items()
        if best_priority in (priority, NO_STAGE)
    ]
    return best_headers[0] if len(best_headers) == 1 else None


def normalize_row_name(name: object) -> str:
    return "".join(str(name).casefold().split())


def _find_join_row(row_key: str, row_indices_by_key: Mapping[str, int]) -> int:
    """Return the row index of the longest key in `row_indices_by_key` matching `row_key`, or −1.

    A key matches if it equals `row_key`, or is a prefix that ends before a separator such as "+".
    """
    end_offsets = [end for end, char in enumerate(row_key) if char in "+@/:[("] + [len(row_key)]
    return next(
        (
            row_indices_by_key[row_key[:end]]
            for end in reversed(end_offsets)
            if row_key[:end] in row_indices_by_key
        ),
        -1,
    )
