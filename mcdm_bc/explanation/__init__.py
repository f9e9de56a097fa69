"""The analyses that explain a ranking.

To add an analysis, subclass `Analysis` and add the subclass to `ANALYSES`.
"""

from mcdm_bc.explanation.analysis import Analysis, RunAnalysis, View
from mcdm_bc.explanation.explanation import ANALYSES, Explanation
from mcdm_bc.presentation.content import CaptionedFigure, Section

__all__ = [
    "ANALYSES",
    "Analysis",
    "CaptionedFigure",
    "Explanation",
    "RunAnalysis",
    "Section",
    "View",
]
