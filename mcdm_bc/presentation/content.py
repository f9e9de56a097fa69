"""The content that analyses supply to the terminal and the report.

Strings are not parsed as markup.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from mcdm_bc.decision.analysis import ConfidenceSet

MAX_SECTION_ROWS = 60  # in a report, including the collapsed rows


@dataclass(frozen=True)
class Section:
    """A titled block of text and a table.

    The terminal and the report render the fields in declaration order.
    """

    title: str = ""
    sentences: Sequence[str] = ()
    items: Sequence[str] = ()
    columns: Iterable[tuple[str, Iterable[object]]] = ()  # Iterated once. The first has row labels.
    note: str = ""
    omitted_count: int = 0  # rows or items that are not displayed
    text_columns: Collection[str] = ()  # labels of further columns to left-align
    is_collapsed: bool = False  # on screen, the report displays only the title until clicked


@dataclass(frozen=True, eq=False)
class CaptionedFigure:
    """A report `figure` with its `name`, `title` and `caption`."""

    name: str  # the file stem, and the name of the function in `mcdm_bc.charts`
    title: str
    caption: str
    figure: Figure


@dataclass(frozen=True, eq=False)
class ReportContent:
    """The content that the analyses of the first ranking supply to a report."""

    robustness: Sequence[str]  # sentences on the uncertainty of the winner
    tie_breakers: Sequence[str]  # sentences on the simplest contender and on the requirements
    reasons: Sequence[str]  # the remaining sentences of the summary
    is_toss_up: bool  # True if the winner is not robust
    confidence_set: ConfidenceSet | None  # None if the values have no uncertainty
    intervals: pd.DataFrame | None  # indexed by alternative and criterion; None without a run
    corrected_scores: pd.Series | None  # the winner's scores, corrected for selection bias
    figures: Mapping[str, Sequence[CaptionedFigure]]  # keyed by part of the report
    sections: Mapping[str, Sequence[Section]]
    methods: Mapping[str, Sequence[str]]  # sentences by heading
