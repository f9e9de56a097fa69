"""The metadata of a saved model. This module imports no estimator library."""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mcdm_bc.diagnostics import Diagnostic
from mcdm_bc.io.files import AnyPath, expand_path

CARD_FILE = "card.json"


@dataclass(frozen=True)
class ModelCard:
    """The metadata of a model, which is stored as JSON and read before any object is loaded."""

    candidate: str
    data: str
    cases: int
    positive: str | None
    params: Mapping[str, Any]
    flip_risk: float | None
    holds_rows: bool | None  # whether the model contains training rows; None for a custom estimator
    validated: Mapping[str, float | None]  # the run's held-out metrics
    risk_thresholds: list[float]
    schema: Mapping[str, Any]
    versions: Mapping[str, str]
    cutoff: str | None = None  # the threshold rule; format 1 did not store it
    selected_by: str | None = None  # the selection criteria; None for an explicit candidate
    # The recalibrations, in order. `validated` describes the model before any recalibration.
    recalibrations: list[Mapping[str, Any]] = field(default_factory=list)
    # Each feature's marginal distribution: rounded `values` and their proportions, `shares`. Format
    # 1 did not store it.
    population: Mapping[str, Any] = field(default_factory=dict)


def make_training_rows_warning(card: ModelCard) -> Diagnostic:
    verb = "contains" if card.holds_rows else "may contain"
    return Diagnostic(
        "model-contains-training-rows",
        t"This model {verb} training rows. Protect the file as you do the data.",
    )


def is_onnx_path(path: AnyPath | None) -> bool:
    return path is not None and expand_path(path).suffix.lower() == ".onnx"


def read_decimal_mark(model_file: AnyPath) -> str | None:
    """Return the training table's decimal mark from the card of `model_file`.

    The model is not loaded. Return None if the card is unreadable, because loading the model
    reports that error.
    """
    try:
        with zipfile.ZipFile(expand_path(model_file)) as archive:
            decimal_mark = json.loads(archive.read(CARD_FILE))["schema"]["decimal"]
    except Exception:
        return None
    return decimal_mark if decimal_mark in (".", ",") else None
