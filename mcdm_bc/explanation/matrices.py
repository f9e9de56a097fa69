"""The intermediate matrices of PROMETHEE: values, pairwise preferences and unicriterion flows."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mcdm_bc.arrays import split_into_chunks
from mcdm_bc.explanation.analysis import Analysis, View
from mcdm_bc.presentation.content import Section
from mcdm_bc.presentation.formats import concatenate_columns, format_cells, to_nested_dict


class _MatrixAnalysis(Analysis[pd.DataFrame]):
    """The base class of a matrix with one row per alternative, which only --table displays."""

    section_media = ()

    def sections(self, view: View) -> Iterator[Section]:
        """Yield the top rows, in as many blocks of columns as `view.width` requires."""
        table = self.table()
        index_column, *columns = zip(*format_cells(table.iloc[: view.max_rows]), strict=True)
        # A header wraps at spaces.
        column_widths = [2 + max(map(len, [*header.split(), *cells])) for header, *cells in columns]
        index_width = min(max(map(len, index_column)), view.width // 2)
        for block_index, column_indices in enumerate(
            split_into_chunks(column_widths, view.width - index_width)
        ):
            block_columns = [index_column, *(columns[index] for index in column_indices)]
            yield Section(
                "" if block_index else self.title,
                columns=[(header, cells) for header, *cells in block_columns],
                omitted_count=max(len(table) - view.max_rows, 0),
            )

    def json(self) -> dict[str, Any]:
        top_rows = self.result.iloc[: self.context.leader_count]
        return {self.name.replace("-", "_"): to_nested_dict(top_rows)}


class DecisionMatrixAnalysis(_MatrixAnalysis):
    """The defuzzified value of each alternative on each criterion."""

    name = "decision-matrix"
    title = "The decision matrix: the values from which the flows are computed"

    def compute(self) -> pd.DataFrame:
        return self.ranking.values

    def json(self) -> dict[str, Any]:
        return {}  # the ranking's JSON has the matrix under "values"


class PreferenceMatrixAnalysis(_MatrixAnalysis):
    """The aggregated preference index π(a, b) of each pair of top-ranked alternatives."""

    name = "preference-matrix"
    title = "The preference matrix: the weighted preference of each row over each column"

    def compute(self) -> pd.DataFrame:
        return self.ranking.compute_preference_matrix(self.context.leader_count)

    def table(self) -> pd.DataFrame:
        return concatenate_columns(self.result)  # the columns are alternatives, not criteria


class UnicriterionFlowAnalysis(_MatrixAnalysis):
    """The unweighted net flow of each alternative on each criterion."""

    name = "unicriterion-flows"
    title = "Unicriterion net flows, whose weighted sum is the net flow"

    def compute(self) -> pd.DataFrame:
        return self.ranking.criterion_flows
