"""A finished run: the metrics and statistics computed from its predictions."""

from mcdm_bc.metrics import measure
from mcdm_bc.metrics.base import HeldOutSamples, Predictions
from mcdm_bc.runs.ranking import SourcedComparison, SourcedMatrix, SourcedRanking
from mcdm_bc.runs.records import (
    CandidateResult,
    DataSummary,
    FitRecord,
    Importance,
    LearningCurve,
    SweepPoint,
)
from mcdm_bc.runs.run import Run, make_run

__all__ = [
    "CandidateResult",
    "DataSummary",
    "FitRecord",
    "HeldOutSamples",
    "Importance",
    "LearningCurve",
    "Predictions",
    "Run",
    "SourcedComparison",
    "SourcedMatrix",
    "SourcedRanking",
    "SweepPoint",
    "make_run",
    "measure",
]
