"""The base classes of the analyses, and the context that they share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal

import pandas as pd
from rich.console import RenderableType

from mcdm_bc.decision.analysis import MAX_PAIRWISE_ALTERNATIVES
from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.exceptions import InputError
from mcdm_bc.presentation.content import CaptionedFigure, Section
from mcdm_bc.presentation.formats import concatenate_columns, to_nested_dict
from mcdm_bc.presentation.formatting import get_criterion_title, sort_criteria_by_weight
from mcdm_bc.presentation.terminal import render_section
from mcdm_bc.runs import Run, SourcedRanking


@dataclass(frozen=True)
class View:
    """The output `medium` of an analysis's sections, with the limits `max_rows` and `width`."""

    medium: Literal["overview", "alone", "report"]  # the first two are terminal output
    max_rows: int
    width: int = 80
    metric: str | None = None  # the value of --metric, if any
    labels: Mapping[str, str] = field(default_factory=dict)  # custom labels by criterion

    def format_criterion(self, criterion: str) -> str:
        """Return the title of `criterion` for a report, or the option name for a terminal."""
        return get_criterion_title(criterion, self.labels) if self.medium == "report" else criterion


@dataclass(frozen=True, eq=False, repr=False)
class AnalysisContext:
    """The inputs that all analyses of `ranking` share, and one cached instance of each analysis."""

    ranking: SourcedRanking
    # `a` and `b` name the pair to compare, and default to the top-ranked alternatives.
    a: object = None
    b: object = None
    _instances: dict[type, Any] = field(default_factory=dict, init=False)

    @property
    def run(self) -> Run | None:
        return self.ranking.matrix.run

    @property
    def winner(self) -> str:
        """The top-ranked alternative. A tie is resolved to the first listed alternative."""
        return self.ranking.winners[0]

    @property
    def leader_count(self) -> int:
        """The number of top-ranked alternatives included in the pairwise analyses."""
        return min(len(self.ranking.alternatives), MAX_PAIRWISE_ALTERNATIVES)

    def get_analysis[T: Analysis[Any]](self, analysis_type: type[T]) -> T:
        """Return the cached instance of `analysis_type`."""
        instance: T = self._instances.setdefault(analysis_type, analysis_type(self))
        return instance

    def get_applicable_analysis[T: Analysis[Any]](self, analysis_type: type[T]) -> T:
        """Return the instance of `analysis_type`.

        Raise `InputError` if the analysis is not applicable.
        """
        analysis = self.get_analysis(analysis_type)
        if skip_reason := analysis.refusal():
            raise InputError(skip_reason)
        return analysis


class Analysis[Result](ABC):
    """The base class of an analysis of a ranking.

    A subclass that is listed in `ANALYSES` is included in `explain` and in the report. A subclass
    must define `name`, `title` and `compute`. Every other member has a default.
    """

    # The value of --table. With _ for -, also the JSON key and the attribute name.
    name: ClassVar[str]
    title: ClassVar[str]
    # If True, the analysis is hidden by default when only one alternative is ranked.
    needs_competitors: ClassVar[bool] = False
    section_media: ClassVar[Collection[str]] = ("overview", "report")  # "alone" is implied
    report_part: ClassVar[Literal["firmness", "performance", "usability"]] = "firmness"
    methods_heading: ClassVar[str] = "Uncertainty"

    def __init__(self, context: AnalysisContext) -> None:
        self.context, self.ranking, self.run = context, context.ranking, context.run

    @abstractmethod
    def compute(self) -> Result: ...

    @cached_property
    def result(self) -> Result:
        return self.compute()

    def refusal(self) -> Diagnostic | None:
        """Return the reason for skipping the analysis, or None if it is applicable."""
        return None

    def summary(self) -> Iterable[str]:
        """Return the sentences to add to the summary of `explain` and of the report."""
        return ()

    def table(self) -> pd.DataFrame:
        """Return the result as a flat table for CSV, Markdown and LaTeX, which omit the index."""
        return concatenate_columns(self.ranking.apply_labels(pd.DataFrame(self.result)))

    def json(self) -> dict[str, Any]:
        """Return this analysis's top-level entries of the JSON document of `explain`.

        If several analyses return a dict under the same key, the dicts are merged.
        """
        serialized_result = (
            to_nested_dict(self.result) if isinstance(self.result, pd.DataFrame) else self.result
        )
        return {self.name.replace("-", "_"): serialized_result}

    def sections(self, view: View) -> Iterable[Section]:
        """Yield the sections to display in `view`. The default is the first rows of `table()`."""
        table = self.table()
        visible_rows = table.iloc[: view.max_rows]
        yield Section(
            self.title,
            columns=visible_rows.items(),
            omitted_count=len(table) - len(visible_rows),
            text_columns=list(table.select_dtypes(exclude="number")),
        )

    def render_terminal(self, view: View) -> Iterable[Iterable[RenderableType]]:
        return map(render_section, self.sections(view))

    def exhibits(self) -> Iterable[CaptionedFigure]:
        """Return the report's figures. Import matplotlib only here, to keep `explain` fast."""
        return ()

    def methods(self) -> Iterable[str]:
        """Return the sentences to add to the report's Methods section."""
        return ()

    def make_list_section(self, view: View, items: Sequence[str]) -> Section:
        visible_items = items[: view.max_rows]
        return Section(
            self.title,
            items=visible_items or ["none"],
            omitted_count=len(items) - len(visible_items),
        )


class RunAnalysis[Result](Analysis[Result]):
    """The base class of an analysis that requires the held-out predictions of a run."""

    run: Run

    def refusal(self) -> Diagnostic | None:
        if self.context.run:
            return None
        return Diagnostic(
            "run-required",
            t"{self.ranking.matrix.name} is a table of results, and this analysis needs the "
            t"predictions of a run. Give a run directory.",
        )

    @property
    def weighted_metrics(self) -> list[str]:
        """The names of the metrics with a positive weight, in descending order of weight.

        The result is `["roc_auc"]` if no metric has a positive weight.
        """
        available_metrics = self.run.bootstrap.criteria
        weighted_names = [
            name for name in sort_criteria_by_weight(self.ranking) if name in available_metrics
        ]
        return weighted_names or ["roc_auc"]
