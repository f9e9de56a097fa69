"""The result of PROMETHEE II, with the unicriterion flows needed to explain or reweight it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from typing import Self

import numpy as np
import pandas as pd

from mcdm_bc.arrays import Floats, Ints
from mcdm_bc.decision.columns import CriterionColumn
from mcdm_bc.decision.criteria import Criteria
from mcdm_bc.decision.criterion import Criterion
from mcdm_bc.decision.fuzzy import FuzzyNumber
from mcdm_bc.decision.matrix import DecisionMatrix
from mcdm_bc.diagnostics import Diagnostic, Option
from mcdm_bc.exceptions import InputError, make_unknown_name_error

TIE_TOLERANCE = 1e-12  # flows that differ by no more than this are tied
MAX_PREFERENCE_MATRIX_SIZE = 2000  # alternatives; the matrix then occupies 32 MB


@dataclass(frozen=True, eq=False, repr=False)
class Ranking[M: DecisionMatrix = DecisionMatrix]:
    """The ranked alternatives, with their flows, criteria and weights.

    Every table lists the alternatives in rank order, and the criteria in their specified order.
    Flows are computed among the ranked alternatives, so excluded alternatives do not affect them.
    For several datasets, the flows and `values` are means over the datasets.
    """

    matrix: M
    criteria_config: Criteria
    criteria: tuple[Criterion, ...]
    excluded: Mapping[str, Diagnostic]  # alternative: reason
    notices: tuple[Diagnostic, ...]
    # These keep the matrix's row order, so that reweighting reuses them. The flows have shape
    # (criteria, alternatives).
    _alternatives: pd.Index
    _columns: tuple[CriterionColumn, ...]
    _positive_flows: Floats
    _negative_flows: Floats
    _dataset_rankings: Mapping[str, Ranking] = field(default_factory=dict)  # weights are unused

    def __post_init__(self) -> None:
        if not any(criterion.weight.centroid > 0 for criterion in self.criteria):
            criterion_list = ", ".join(criterion.name for criterion in self.criteria)
            raise InputError(
                "zero-weights",
                t"{self.name}: every weight is zero ({criterion_list}). Set at least one "
                t"above zero.",
            )

    @property
    def name(self) -> str:
        """The name of the criteria file."""
        return self.criteria_config.name

    @property
    def labels(self) -> Mapping[str, str]:
        """The user's label for each criterion whose name differs from its header."""
        return self.matrix.labels

    def get_label(self, criterion_name: str) -> str:
        """Return the user's label for `criterion_name`, or that name if it has no label."""
        return self.labels.get(criterion_name, criterion_name)

    def apply_labels[T: (pd.DataFrame, pd.Series)](self, table: T) -> T:
        """Return `table` with `labels` in place of the criterion names on its axes.

        The rows are relabeled only if the index is named "criterion".
        """
        if table.index.name == "criterion":
            table = table.rename(index=self.labels)
        return table.rename(columns=self.labels) if isinstance(table, pd.DataFrame) else table

    @property
    def has_explicit_weights(self) -> bool:
        """Whether weights were specified, as opposed to being equal by default."""
        return self.criteria_config.weighting != "equal" or bool(self.criteria_config.overrides)

    @cached_property
    def weights(self) -> pd.Series:
        """Each criterion's defuzzified weight (Yager index), normalized to sum to 1."""
        return pd.Series(self._weight_vector, self._criterion_names, name="weight")

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The names of the criteria in each group."""
        groups: dict[str, list[str]] = {}
        for criterion in self.criteria:
            if criterion.group:
                groups.setdefault(criterion.group, []).append(criterion.name)
        return groups

    @cached_property
    def by_group(self) -> Self:
        """This ranking with one criterion per group, whose values are the group's net flows."""
        if not self.groups:
            return self
        indices_by_group: dict[str, list[int]] = {}
        for index, criterion in enumerate(self.criteria):
            indices_by_group.setdefault(criterion.group or criterion.name, []).append(index)
        aggregation_matrix = np.zeros((len(indices_by_group), len(self.criteria)))
        for matrix_row, criterion_indices in zip(
            aggregation_matrix, indices_by_group.values(), strict=True
        ):
            member_weights = self.weights.to_numpy()[criterion_indices]
            matrix_row[criterion_indices] = (
                member_weights / member_weights.sum()
                if member_weights.any()
                else 1 / len(criterion_indices)
            )
        group_criteria = tuple(
            Criterion(
                name,
                FuzzyNumber.sum(self.criteria[index].weight for index in criterion_indices),
                "max",
                "usual",
            )
            for name, criterion_indices in indices_by_group.items()
        )
        phi_plus = aggregation_matrix @ self._positive_flows
        phi_minus = aggregation_matrix @ self._negative_flows
        group_columns = tuple(CriterionColumn(flows, None) for flows in phi_plus - phi_minus)
        return replace(
            self,
            criteria=group_criteria,
            _columns=group_columns,
            _positive_flows=phi_plus,
            _negative_flows=phi_minus,
            _dataset_rankings={},
        )

    @property
    def weight_trapezoids(self) -> Floats:
        """The vertices of each unnormalized weight, with shape (criteria, 4)."""
        return np.array([criterion.weight.trapezoid for criterion in self.criteria], dtype=float)

    @cached_property
    def flows(self) -> pd.DataFrame:
        """The `rank`, `phi`, `phi_plus` and `phi_minus` of each alternative."""
        return build_flows_table(self._alternatives, *self._aggregated_flows)

    @property
    def alternatives(self) -> pd.Index:
        return self.flows.index

    @property
    def winners(self) -> list[str]:
        """The names of the alternatives with rank 1."""
        return [str(name) for name in self.alternatives[self._aggregated_flows[3] == 1]]

    @cached_property
    def criterion_positive_flows(self) -> pd.DataFrame:
        return self._build_table(self._positive_flows)

    @cached_property
    def criterion_flows(self) -> pd.DataFrame:
        """The unweighted unicriterion net flows: `criterion_flows @ weights` equals `phi`."""
        return self._build_table(self._positive_flows - self._negative_flows)

    @cached_property
    def values(self) -> pd.DataFrame:
        """The cells as numbers in each criterion's unit: rates as fractions, NaN where missing."""
        return self._build_table([column.values for column in self._columns])

    @cached_property
    def columns(self) -> list[CriterionColumn]:
        """The parsed column of each criterion, with the alternatives in rank order."""
        return [column.select_rows(self._aggregated_flows[2]) for column in self._columns]

    @cached_property
    def trapezoids(self) -> Floats:
        """The vertices of each cell's fuzzy number, with shape (alternatives, criteria, 4)."""
        return np.stack([column.trapezoids for column in self.columns], axis=1)

    @cached_property
    def fuzzy_values(self) -> pd.DataFrame:
        """The cells as `FuzzyNumber`s, whose centroids are `values`. None where missing."""
        fuzzy_rows = [
            [None if math.isnan(vertices[0]) else FuzzyNumber(*vertices) for vertices in row]
            for row in self.trapezoids.tolist()
        ]
        return pd.DataFrame(fuzzy_rows, self.alternatives, self._criterion_names, dtype=object)

    @property
    def fuzzy_criteria(self) -> list[str]:
        """The names of the criteria with a cell that is not crisp."""
        return [
            name
            for name, column in zip(self._criterion_names, self._columns, strict=True)
            if column.fuzzy_values is not None
        ]

    @cached_property
    def oriented_values(self) -> pd.DataFrame:
        """`values` after `Criterion.orient_values`, so that higher is better."""
        return self._build_table(self._oriented_columns)

    @property
    def linguistic_criteria(self) -> set[str]:
        """The names of the criteria whose cells include linguistic terms."""
        return {
            name
            for name, column in zip(self._criterion_names, self._columns, strict=True)
            if column.is_linguistic
        }

    @cached_property
    def fold_values(self) -> pd.DataFrame | None:
        """`values` by alternative and fold, for the criteria that have per-fold values."""
        folds, headers = self.matrix.folds, self.matrix.headers
        if folds is None:
            return None
        folds = folds[folds.index.get_level_values(0).isin(self._alternatives)]
        numeric_headers = folds.select_dtypes("number").columns
        fold_values_by_criterion = {
            name: folds[headers[name]] * column.scale_factor
            for name, column in zip(self._criterion_names, self._columns, strict=True)
            if headers[name] in numeric_headers
        }
        return pd.DataFrame(fold_values_by_criterion, folds.index)

    @cached_property
    def standard_errors(self) -> pd.DataFrame:
        """The standard errors of `values`, for the criteria for which `matrix` has any."""
        matrix_standard_errors, headers = self.matrix.standard_errors, self.matrix.headers
        standard_errors_by_name = {
            name: matrix_standard_errors.loc[self.alternatives, headers[name]]
            * abs(column.scale_factor)
            for name, column in zip(self._criterion_names, self._columns, strict=True)
            if matrix_standard_errors is not None and headers[name] in matrix_standard_errors
        }
        return pd.DataFrame(standard_errors_by_name, self.alternatives)

    @property
    def data_sets(self) -> list[str]:
        """The names of the datasets. Empty unless the ranking combines several."""
        return list(self._dataset_rankings)

    @cached_property
    def flows_by_data_set(self) -> Floats:
        """`criterion_flows` per dataset, with shape (datasets, alternatives, criteria)."""
        return self._stack_datasets(
            [
                ranking._positive_flows - ranking._negative_flows
                for ranking in self._component_rankings
            ]
        )

    @cached_property
    def values_by_data_set(self) -> Floats:
        """`values` per dataset, with shape (datasets, alternatives, criteria)."""
        return self._stack_datasets(
            [[column.values for column in ranking._columns] for ranking in self._component_rankings]
        )

    @cached_property
    def oriented_by_data_set(self) -> Floats:
        """`oriented_values` per dataset, with shape (datasets, alternatives, criteria)."""
        return self._stack_datasets(
            [ranking._oriented_columns for ranking in self._component_rankings]
        )

    @property
    def criteria_by_data_set(self) -> list[tuple[Criterion, ...]]:
        """`criteria` per dataset. Estimated thresholds may differ between datasets."""
        return [ranking.criteria for ranking in self._component_rankings]

    def get_dataset_columns(self, criterion_index: int) -> list[tuple[Criterion, CriterionColumn]]:
        """Return the criterion at `criterion_index` and its column in rank order, per dataset."""
        rank_order = self._aggregated_flows[2]
        return [
            (
                ranking.criteria[criterion_index],
                ranking._columns[criterion_index].select_rows(rank_order),
            )
            for ranking in self._component_rankings
        ]

    def with_dataset_rankings(self, rankings: Mapping[str, Ranking]) -> Self:
        """Return a copy with the mean flows of `rankings`.

        Each of `rankings` has the same alternatives and criteria as this ranking.
        """
        phi_plus, phi_minus = np.mean(
            [(ranking._positive_flows, ranking._negative_flows) for ranking in rankings.values()],
            axis=0,
        )
        return replace(
            self, _positive_flows=phi_plus, _negative_flows=phi_minus, _dataset_rankings=rankings
        )

    def get_position(self, alternative: object) -> int:
        """Return the zero-based row index of `alternative` in the tables."""
        name, ranked_names = str(alternative), self.alternatives.astype("str")
        if name in self.excluded:
            raise InputError(
                "excluded-alternative", t"{name} was not ranked: {self.excluded[name]}"
            )
        if name not in ranked_names:
            raise make_unknown_name_error(
                "alternative", name, ranked_names[:1000], self.matrix.name
            )
        return int(ranked_names.get_loc(name))

    def preference(self, a: object, b: object) -> pd.Series:
        """Return the preference degree of the alternative `a` over `b`, by criterion."""
        return pd.Series(
            self.compute_preference_degrees(self.get_position(a), self.get_position(b)),
            self._criterion_names,
        )

    def compute_preference_matrix(self, max_alternatives: int | None = None) -> pd.DataFrame:
        """Return π(a, b), the weighted preference of each row's alternative over each column's.

        The matrix covers the `max_alternatives` top-ranked alternatives, or all by default. Raise
        InputError if their number exceeds `MAX_PREFERENCE_MATRIX_SIZE`.
        """
        alternatives = self.alternatives[:max_alternatives]
        if len(alternatives) > MAX_PREFERENCE_MATRIX_SIZE:
            raise InputError(
                "too-many-alternatives",
                t"a preference matrix is limited to {MAX_PREFERENCE_MATRIX_SIZE:,} alternatives, "
                t"but {len(alternatives):,} are ranked. Exclude some with {Option('require')}.",
            )
        weights, column_slice = self.weights.to_numpy(), slice(len(alternatives))
        preference_rows = [
            weights @ self.compute_preference_degrees(position, column_slice)
            for position in range(len(alternatives))
        ]
        return pd.DataFrame(preference_rows, alternatives, alternatives.rename(None))

    def compute_preference_degrees(self, a: int | slice, b: int | slice) -> Floats:
        """Return the preference degrees of the alternatives at positions `a` over those at `b`.

        The first axis indexes the criteria. Degrees are averaged over the datasets.
        """
        criteria_with_values = zip(
            self.criteria_by_data_set, self.oriented_by_data_set, strict=True
        )
        preference_degrees = [
            [
                criterion.preference_function(column[a], column[b])
                for criterion, column in zip(criteria, values.T, strict=True)
            ]
            for criteria, values in criteria_with_values
        ]
        return np.asarray(np.mean(preference_degrees, axis=0))

    def with_weights(self, weights: Mapping[str, FuzzyNumber]) -> Self:
        """Return a copy with `weights` replaced. The unicriterion flows are not recomputed."""
        if unknown_names := weights.keys() - self._criterion_names:
            raise make_unknown_name_error("criterion", unknown_names.pop(), self._criterion_names)
        criteria = tuple(
            replace(criterion, weight=weights.get(criterion.name, criterion.weight))
            for criterion in self.criteria
        )
        criteria_config = replace(self.criteria_config, weighting=None, members=())
        return replace(self, criteria=criteria, criteria_config=criteria_config)

    def __repr__(self) -> str:
        return f"Ranking by {self.name}\n{self.flows.round(4)!r}"

    def _repr_html_(self) -> str:
        table_html = self.flows.to_html(float_format="{:z.4f}".format, max_rows=60, border=0)
        exclusion_lines = [
            f"Excluded: {name}, {reason}" for name, reason in list(self.excluded.items())[:60]
        ]
        paragraphs = "".join(f"<p>{escape(line)}</p>" for line in [*exclusion_lines, *self.notices])
        return f"<p><strong>Ranking by {escape(self.name)}</strong></p>{table_html}{paragraphs}"

    @cached_property
    def _criterion_names(self) -> list[str]:
        return [criterion.name for criterion in self.criteria]

    @cached_property
    def _weight_vector(self) -> Floats:
        centroids = np.array([criterion.weight.centroid for criterion in self.criteria], float)
        return np.asarray(centroids / centroids.sum())

    @cached_property
    def _aggregated_flows(self) -> tuple[Floats, Floats, Ints, Ints]:
        """φ+ and φ− in the matrix's row order, then the order and ranks from `rank_descending`."""
        phi_plus = self._weight_vector @ self._positive_flows
        phi_minus = self._weight_vector @ self._negative_flows
        return phi_plus, phi_minus, *rank_descending(phi_plus - phi_minus)

    @property
    def _component_rankings(self) -> list[Ranking]:
        """The ranking of each dataset, or only this ranking if there is a single dataset."""
        return list(self._dataset_rankings.values()) or [self]

    @property
    def _oriented_columns(self) -> list[Floats]:
        criterion_columns = zip(self.criteria, self._columns, strict=True)
        return [criterion.orient_values(column.values) for criterion, column in criterion_columns]

    def _stack_datasets(self, dataset_columns: Sequence[Floats | Sequence[Floats]]) -> Floats:
        return np.asarray(dataset_columns)[:, :, self._aggregated_flows[2]].transpose(0, 2, 1)

    def _build_table(self, columns: Floats | Sequence[Floats]) -> pd.DataFrame:
        sorted_columns = np.asarray(columns)[:, self._aggregated_flows[2]]
        return pd.DataFrame(sorted_columns.T, self.alternatives, self._criterion_names, copy=False)


def rank_descending(phi: Floats) -> tuple[Ints, Ints]:
    """Return the indices that sort `phi` in descending order, and the rank at each position.

    Tied values share the lowest rank (1, 1, 3) and keep their input order.
    """
    order = np.argsort(-phi)
    is_new_rank = np.diff(phi[order], prepend=np.inf) < -TIE_TOLERANCE
    ranks = np.maximum.accumulate(np.where(is_new_rank, np.arange(1, len(phi) + 1), 1))
    if not is_new_rank.all():
        order = np.sort(ranks * len(phi) + order) % len(phi)
    return order, ranks


def compute_ranks(scores: Floats) -> Ints:
    """Return the rank of each of `scores` in its input order. The highest score has rank 1."""
    order, sorted_ranks = rank_descending(scores)
    return sorted_ranks[np.argsort(order)]


def build_flows_table(
    alternatives: pd.Index, phi_plus: Floats, phi_minus: Floats, order: Ints, ranks: Ints
) -> pd.DataFrame:
    """Build a table like `Ranking.flows`. `order` and `ranks` come from `rank_descending`.

    `phi_plus` and `phi_minus` are in the order of `alternatives`.
    """
    phi_plus, phi_minus = phi_plus[order], phi_minus[order]
    columns = {
        "rank": ranks,
        "phi": phi_plus - phi_minus,
        "phi_plus": phi_plus,
        "phi_minus": phi_minus,
    }
    return pd.DataFrame(columns, alternatives.take(order), copy=False)
