"""Sample metadata: the non-feature columns, such as IDs, subgroups, sites, times and baselines."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.data.audit.missing_values import find_missing_codes
from mcdm_bc.data.audit.roles import ColumnRoles
from mcdm_bc.data.feature import fit_feature
from mcdm_bc.data.predictions import ScoreColumn, read_predictions
from mcdm_bc.data.variable import is_numeric, match_codes, to_categorical_variable
from mcdm_bc.diagnostics import Cell, Option, pluralize, quote_value
from mcdm_bc.exceptions import InputError
from mcdm_bc.io import Table, validate_numeric_columns
from mcdm_bc.metrics import Predictions

_MAX_SUBGROUPS, _MAX_SITES = 30, 500
_MISSING_SUBGROUP_LABEL = "not recorded"
_MAX_UNBINNED_VALUES = 10  # a numeric column with more distinct values is binned
# Date formats whose numeric order is not chronological, as (column pattern, cell pattern). All
# cells must match the column pattern, and at least one must start with the cell pattern.
_AMBIGUOUS_DATE_PATTERNS = (
    (r"\d{3,4}(19|20)\d\d", r"\d"),  # 31012024 or 1312024
    (r"\d\d[.,]\d\d", r"0"),  # 04.22 or 31.01
    (r"(19|20)\d\d[.,](1[0-2]|[1-9])", r"\d+[.,]1\d"),  # 2022.9, then 2022.10
)


@dataclass(frozen=True, eq=False)
class SampleMetadata:
    """The non-feature columns of a table.

    Each method returns one value per sample. With frequency weights, a row has several samples.
    """

    table: Table
    row_indices: Ints  # each sample's row index in `table`
    subgroup_columns: tuple[str, ...] = ()
    site_column: str | None = None
    time_column: str | None = None
    baseline_columns: tuple[ScoreColumn, ...] = ()

    @classmethod
    def from_table(
        cls,
        table: Table,
        frequency_weights: Ints | None,
        roles: ColumnRoles,
        id_columns: Iterable[str],
    ) -> Self:
        """Return the metadata in `table`: `id_columns` and the metadata columns of `roles`.

        The columns are copied, so that the rest of `table` can be freed. `frequency_weights`, if
        not None, are the numbers of samples per row.
        """
        column_names = list(dict.fromkeys([*id_columns, *roles.by, *roles.metadata_columns]))
        raw_cells = {
            name: table.raw_cells[name] for name in column_names if name in table.raw_cells
        }
        row_indices = np.arange(len(table.frame)).repeat(
            1 if frequency_weights is None else frequency_weights
        )
        metadata_table = replace(table, frame=table.frame[column_names], raw_cells=raw_cells)
        return cls(metadata_table, row_indices, roles.by, roles.site, roles.time, roles.baseline)

    @property
    def row_numbers(self) -> Ints:
        """The row number of each sample in the source file."""
        return np.asarray(self.table.frame.index.to_numpy(np.intp)[self.row_indices])

    def get_raw_column(self, column: str) -> pd.Series:
        return self.table.get_raw_column(column).iloc[self.row_indices].reset_index(drop=True)

    def read_baselines(self, class_code_by_label: Mapping[str, int]) -> dict[str, Predictions]:
        """Return the `Predictions` of each baseline column, keyed by column name.

        `class_code_by_label` maps target labels to class codes.
        """
        return {
            baseline.column: read_predictions(self.table, baseline, class_code_by_label).take(
                self.row_indices
            )
            for baseline in self.baseline_columns
        }

    def read_subgroups(
        self, training_metadata: SampleMetadata | None = None
    ) -> dict[str, pd.Categorical]:
        """Return the subgroup of each sample, for each subgroup column and the site column.

        For a test set, `training_metadata` defines the quartile bins.
        """
        subgroups = {
            name: self._encode_subgroups(name, (training_metadata or self).table.frame[name])
            for name in self.subgroup_columns
        }
        if self.site_column:
            subgroups[self.site_column] = self.read_sites()
        return subgroups

    def read_sites(self) -> pd.Categorical:
        site_variable = to_categorical_variable(
            self._get_complete_column(self.site_column, "a site")
        )
        if not 2 <= len(site_variable.levels or ()) <= _MAX_SITES:
            raise InputError(
                "invalid-site-count",
                t"{Option('site')} needs 2 to {_MAX_SITES} sites, but "
                t"{quote_value(site_variable.name)} has {len(site_variable.levels or ()):,}. To "
                t"keep each patient in one fold, pass {Option('group', site_variable.name)}.",
            )
        return pd.Categorical.from_codes(
            site_variable.codes[self.row_indices], site_variable.levels
        )

    def read_times(self) -> Floats:
        """Return the time of each sample as a number that increases chronologically."""
        cells = self._get_complete_column(self.time_column, "a time")
        times = fit_feature(cells, "number" if is_numeric(cells) else "date")[1].values
        if is_numeric(cells):
            _validate_numeric_times(self.table.get_raw_column(cells.name))
            times = _convert_month_year(times)
        return times[self.row_indices]

    def _get_complete_column(self, column: str | None, value_description: str) -> pd.Series:
        cells = self.table.frame[column]
        if (is_missing := cells.isna()).any():
            raise InputError(
                "missing-value",
                t"row {is_missing.idxmax()}, column {quote_value(cells.name)}: every case needs "
                t"{value_description}, but it is missing in "
                t"{pluralize(int(is_missing.sum()), 'row')}. Fill in or remove them.",
            )
        return cells

    def _encode_subgroups(self, column_name: str, reference_cells: pd.Series) -> pd.Categorical:
        cells = self.table.frame[column_name]
        if (
            is_numeric(cells)
            and is_numeric(reference_cells)
            and reference_cells.nunique() > _MAX_UNBINNED_VALUES
        ):
            missing_codes = find_missing_codes(
                reference_cells, reference_cells.min(), reference_cells.max()
            )
            subgroup_codes, levels = _bin_by_quartiles(
                *(
                    series.mask(match_codes(series, missing_codes))
                    for series in (cells, reference_cells)
                )
            )
        else:
            variable = to_categorical_variable(cells)
            subgroup_codes, levels = variable.codes, list(variable.levels or ())
        if len(levels) > _MAX_SUBGROUPS:
            validate_numeric_columns(self.table, [column_name], "")
        if (subgroup_codes < 0).any():
            levels = list(dict.fromkeys([*levels, _MISSING_SUBGROUP_LABEL]))
            subgroup_codes = np.where(
                subgroup_codes < 0, levels.index(_MISSING_SUBGROUP_LABEL), subgroup_codes
            )
        if len(levels) > _MAX_SUBGROUPS:
            raise InputError(
                "too-many-subgroups",
                t"{Option('by')} allows at most {_MAX_SUBGROUPS} subgroups, but "
                t"{quote_value(column_name)} has {len(levels):,}. Merge some levels, or choose "
                t"another column.",
            )
        return pd.Categorical.from_codes(subgroup_codes[self.row_indices], levels)


def _validate_numeric_times(raw_cells: pd.Series) -> None:
    """Raise `InputError` if `raw_cells` are numeric dates with an ambiguous field order."""
    for column_pattern, cell_pattern in _AMBIGUOUS_DATE_PATTERNS:
        if (
            raw_cells.str.fullmatch(column_pattern).all()
            and (is_match := raw_cells.str.match(cell_pattern)).any()
        ):
            raise InputError(
                "ambiguous-time",
                t"row {is_match.idxmax()}, column {quote_value(raw_cells.name)}: "
                t"{Cell(quote_value(raw_cells[is_match].iloc[0]))} appears to be a date, which as "
                t"a number is not in order of time. Write the column as YYYY-MM-DD or YYYY-MM.",
            )


def _convert_month_year(times: Floats) -> Floats:
    """Return `times` as month indices if all are MM.YYYY or MMYYYY, and otherwise unchanged."""
    months, years = np.divmod(np.where(times < 13, times * 10_000, times).round(6), 10_000)
    is_month_year = np.isin(months, range(1, 13)) & np.isin(years, range(1900, 2100))
    return 12 * years + months if is_month_year.all() else times


def _bin_by_quartiles(cells: pd.Series, reference_cells: pd.Series) -> tuple[Ints, list[str]]:
    """Return the bin codes of `cells` and the bin labels, by the quartiles of `reference_cells`.

    The outer bins are open-ended, so that no label discloses an extreme value.
    """
    reference_values = reference_cells.to_numpy(float)
    quartiles = np.nanquantile(reference_values, [0.25, 0.5, 0.75], method="higher")
    bin_edges = np.unique(quartiles[quartiles > np.nanmin(reference_values)])
    if not len(bin_edges):  # at least 75% of the values equal the minimum
        bin_edges = np.array(
            [reference_values[reference_values > np.nanmin(reference_values)].min()]
        )
    edge_labels = [f"{edge:.10g}" for edge in bin_edges]
    inner_labels = (
        f"{lower_edge} to under {upper_edge}" for lower_edge, upper_edge in pairwise(edge_labels)
    )
    bin_codes = np.where(cells.isna(), -1, np.searchsorted(bin_edges, cells, side="right"))
    return bin_codes, [f"under {edge_labels[0]}", *inner_labels, f"{edge_labels[-1]} or more"]
