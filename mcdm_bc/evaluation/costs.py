"""The costs of a fitted model: its prediction times, and the size of its file."""

import math

import numpy as np

from mcdm_bc.arrays import Floats
from mcdm_bc.data import Dataset
from mcdm_bc.estimators.dataset import NumericDataset
from mcdm_bc.estimators.predictor import AnyPredictor
from mcdm_bc.evaluation.disclosure import pool_rare_levels, restrict_schema, summarize_marginals
from mcdm_bc.evaluation.fold import get_cpu_time
from mcdm_bc.exceptions import InputError
from mcdm_bc.metrics import METRICS
from mcdm_bc.persistence.data_schema import encode_schema
from mcdm_bc.persistence.model_card import ModelCard

COST_CRITERIA = ("fit_time", "predict_time", "latency", "model_size", "n_features")
TIMED_SPLIT_COUNT = 3  # prediction times and size are measured only in the first splits
_TIMED_ROW_COUNT = 1_000
_MAX_TIMED_CELLS = 1_000_000
_LATENCY_REPEATS = 3
_MAX_SUMMARIZED_ROWS = 20_000


def measure_prediction_times(
    predictor: AnyPredictor, X: Floats, predict_seconds: float | None = None
) -> dict[str, float]:
    """Return the seconds that `predictor` takes to predict rows of `X`, by criterion name.

    "predict_time" is per `_TIMED_ROW_COUNT` rows, and "latency" is for one row. `predict_seconds`
    is the measured time to predict all of `X`, or None.
    """

    def time_prediction(X_batch: Floats) -> float:
        start_time = get_cpu_time()
        predictor.predict(X_batch)
        return get_cpu_time() - start_time

    min_row_count = min(_TIMED_ROW_COUNT, _MAX_TIMED_CELLS // X.shape[1])
    if (
        predict_seconds is None or len(X) < min_row_count
    ):  # on few rows, the call overhead dominates
        predict_seconds = time_prediction(
            X := np.resize(X[:min_row_count], (min_row_count, X.shape[1]))
        )
    return {
        "predict_time": predict_seconds * _TIMED_ROW_COUNT / len(X),
        "latency": min(time_prediction(X[:1]) for _ in range(_LATENCY_REPEATS)),
    }


def measure_predictor_size(predictor: AnyPredictor) -> float:
    """Return the serialized size of `predictor` in bytes, or NaN if serialization fails."""
    from mcdm_bc.persistence.model_file import serialize_predictor

    try:
        return len(serialize_predictor(predictor))
    except InputError:
        return math.nan


def measure_card_size(dataset: Dataset, numeric_dataset: NumericDataset) -> int:
    """Return the size in bytes of a model file for `dataset`, excluding the predictor.

    `numeric_dataset` is the numeric form of `dataset`.
    """
    from mcdm_bc.persistence.model_file import serialize_model

    row_count = len(numeric_dataset.y)
    train_subsample = numeric_dataset.take(
        np.arange(0, row_count, row_count // _MAX_SUMMARIZED_ROWS + 1)
    )
    train_subsample = pool_rare_levels(train_subsample, np.arange(len(train_subsample.y)))
    model_card = ModelCard(
        candidate="",
        data=dataset.name,
        cases=row_count,
        positive=dataset.positive,
        params={},
        flip_risk=None,
        holds_rows=False,
        validated={
            metric_name: 1 / math.sqrt(metric_number)
            for metric_number, metric_name in enumerate(METRICS, 2)
        },
        risk_thresholds=[],
        schema=encode_schema(restrict_schema(dataset.schema, train_subsample)),
        versions={},
        population=summarize_marginals(train_subsample),
    )
    return len(serialize_model(model_card, train_subsample.layout, None))
