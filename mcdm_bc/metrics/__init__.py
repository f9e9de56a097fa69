"""Metrics and chart curves computed from held-out predictions."""

from mcdm_bc.metrics.base import (
    BootstrapWeights,
    ConfusionCounts,
    CriterionInfo,
    HeldOutSamples,
    Metric,
    MetricInput,
    Predictions,
)
from mcdm_bc.metrics.registry import METRICS, measure

__all__ = [
    "METRICS",
    "BootstrapWeights",
    "ConfusionCounts",
    "CriterionInfo",
    "HeldOutSamples",
    "Metric",
    "MetricInput",
    "Predictions",
    "measure",
]
