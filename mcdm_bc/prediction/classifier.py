"""A fitted candidate as a scikit-learn classifier."""

import warnings
from functools import cache, cached_property
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import gen_batches
from threadpoolctl import ThreadpoolController

from mcdm_bc.arrays import Floats, Mask
from mcdm_bc.data import EncodedTable, Schema, convert_array_to_table, prefix_table_errors
from mcdm_bc.diagnostics import Cell, Diagnostic, NoticeWarning
from mcdm_bc.estimators.blend import BlendClassifier
from mcdm_bc.estimators.dataset import FeatureLayout
from mcdm_bc.estimators.predictor import AnyPredictor, RecalibratedPredictor
from mcdm_bc.estimators.used_columns import find_used_columns
from mcdm_bc.exceptions import InputError
from mcdm_bc.global_state import with_isolated_state
from mcdm_bc.io import Table
from mcdm_bc.io.files import AnyPath, expand_path
from mcdm_bc.io.outputs import OutputKind, write_output
from mcdm_bc.metrics.thresholds import ThresholdRule
from mcdm_bc.persistence.data_schema import decode_schema
from mcdm_bc.persistence.model_card import ModelCard, is_onnx_path
from mcdm_bc.persistence.model_file import read_model, save_model, serialize_model
from mcdm_bc.persistence.model_migrations import get_cutoff_rule
from mcdm_bc.persistence.private_file import TrainingHashes
from mcdm_bc.prediction.onnx_export import serialize_onnx
from mcdm_bc.prediction.row_encoder import RowEncoder
from mcdm_bc.runs import Predictions

_BATCH_SIZE = 50_000


class Classifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A trained model, from `mcdm_bc.fit` or `mcdm_bc.load_model`. Columns are matched by name."""

    def __init__(
        self,
        card: ModelCard,
        layout: FeatureLayout,
        predictor: AnyPredictor,
        training_hashes: TrainingHashes | Diagnostic,  # a diagnostic if unavailable
    ) -> None:
        self.card = card
        self.layout = layout
        self.predictor = predictor
        self.training_hashes = training_hashes

    @cached_property
    def schema(self) -> Schema:
        return decode_schema(self.card.schema)

    @property
    def base_predictor(self) -> AnyPredictor:
        """The predictor as originally fitted, without any recalibration."""
        predictor = self.predictor
        while isinstance(predictor, RecalibratedPredictor):
            predictor = predictor.base
        return predictor

    @property
    def blend_weights(self) -> dict[str, float]:
        """Each blend member's weight on the log-odds. Empty if the model is not a blend."""
        blend = getattr(self.base_predictor, "estimator", None)
        if not isinstance(blend, BlendClassifier):
            return {}
        return dict(zip(blend.names_, blend.weights_.tolist(), strict=True))

    @property
    def threshold_rule(self) -> ThresholdRule:
        return get_cutoff_rule(self.card, self.base_predictor)

    @property
    def classes_(self) -> Any:
        """The class labels in sorted order, which is the order of `predict_proba`'s columns."""
        return np.sort(self.schema.typed_classes)

    @property
    def feature_names_in_(self) -> Any:
        return np.array(self.layout.names, dtype=object)

    @property
    def n_features_in_(self) -> int:
        return len(self.layout.names)

    @cached_property
    def used_columns(self) -> list[int]:
        return find_used_columns(self.base_predictor, self.n_features_in_) or [0]

    @property
    def used_features(self) -> list[str]:
        """The names of the features that affect a prediction. All other features are optional."""
        return [self.layout.names[index] for index in self.used_columns]

    @cached_property
    def file_size(self) -> int:
        """The size of the model file in bytes."""
        return len(serialize_model(self.card, self.layout, self.predictor))

    @cached_property
    def _fill_values(self) -> Floats:
        """A valid value of each feature, substituted for an unused column that the input omits."""
        marginals = (self.card.population.get(name, {"values": [0]}) for name in self.layout.names)
        return np.array([marginal["values"][0] for marginal in marginals], dtype=np.float64)

    @cached_property
    def _row_encoder(self) -> RowEncoder:
        return RowEncoder(self.schema, self.used_columns)

    def encode_features(self, schema: Schema, table: Table) -> EncodedTable:
        """Return the features of `table`, parsed by `schema`. Only `used_features` are required."""
        return schema.encode_features(
            table, optional_features={*self.layout.names} - {*self.used_features}
        )

    def to_matrix(self, features: pd.DataFrame) -> Floats:
        """Return the predictor's input for `features`, with a valid value in each absent column."""
        X = self.layout.to_matrix(features)
        if features.shape[1] < self.n_features_in_:
            np.copyto(X, self._fill_values, where=~np.isin(self.layout.names, features.columns))
        return X

    def predict(self, X: Any) -> Any:
        """Return the predicted label of each row of `X`.

        The label is None for a row in which all values are missing.
        """
        predictions, is_empty = self._predict_table(X)
        predicted_labels = self.schema.typed_classes[predictions.label]
        return (
            np.where(is_empty, np.array(None), predicted_labels)
            if is_empty.any()
            else predicted_labels
        )

    def predict_proba(self, X: Any) -> Floats:
        """Return the class probabilities of each row of `X`.

        The probabilities are NaN for a row in which all values are missing.
        """
        predictions, is_empty = self._predict_table(X)
        y_proba = predictions.probability
        proba_by_code = np.column_stack([1 - y_proba, y_proba]) if y_proba.ndim == 1 else y_proba
        return np.where(
            is_empty[:, np.newaxis], np.nan, proba_by_code[:, np.argsort(self.schema.typed_classes)]
        )

    def fit(self, X: Any, y: Any) -> NoReturn:
        raise InputError(
            "already-fitted", t"this model is already fitted. `mcdm_bc.fit` fits a run's candidate."
        )

    @with_isolated_state
    def save(self, path: AnyPath, *, overwrite: bool = False) -> None:
        """Write the model to `path`, and the hashes of its training samples to a .private file.

        If `path` ends in .onnx, only an ONNX graph is written. Unless `overwrite` is True, an
        existing file is replaced only if it is an unedited file of the same kind.
        """
        model_parts = self.card, self.layout, self.predictor
        if not is_onnx_path(path):
            save_model(path, *model_parts, self.training_hashes, overwrite)
            return
        onnx_content, diagnostics = serialize_onnx(*model_parts, self.used_columns)
        write_output(path, onnx_content, OutputKind.MODEL, overwrite)
        for diagnostic in diagnostics:
            warnings.warn(diagnostic, NoticeWarning, stacklevel=3)

    @classmethod
    @with_isolated_state
    def load(cls, path: AnyPath, trust: bool = False) -> Self:
        model = cls(*read_model(path, trust))
        model.file_size = expand_path(path).stat().st_size
        return model

    @with_isolated_state
    def predict_features(self, features: pd.DataFrame) -> Predictions:
        """Return the `Predictions` for the encoded `features`, in batches of `_BATCH_SIZE` rows."""
        batches = (
            features.iloc[row_slice] for row_slice in gen_batches(len(features), _BATCH_SIZE)
        )
        return Predictions.concatenate([self._predict_matrix(self.to_matrix(X)) for X in batches])

    def _predict_matrix(self, X: Floats) -> Predictions:
        try:
            # As in validation: the thread count affects the tie-breaking among nearest neighbors.
            with _get_openmp_controller().limit(limits=1):
                return self.predictor.predict(X)
        except ValueError as error:
            raise InputError(
                "prediction-failed",
                t"{self.card.candidate} cannot predict these rows: {Cell(str(error))}",
            ) from error

    @with_isolated_state
    def _predict_table(self, X: Any) -> tuple[Predictions, Mask]:
        if (used_values := self._row_encoder.encode_rows(X)) is not None:
            X = np.tile(self._fill_values, (len(X), 1))
            X[:, self.used_columns] = used_values
            return self._predict_matrix(X), np.zeros(len(X), dtype=bool)
        schema = self.schema
        with prefix_table_errors("X"):
            encoded_table = self.encode_features(schema, convert_array_to_table(X, schema.decimal))
        for diagnostic in encoded_table.diagnostics:
            warnings.warn(diagnostic, NoticeWarning, stacklevel=4)
        return self.predict_features(encoded_table.features), encoded_table.is_empty

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"Classifier({self.card.candidate}, trained on {self.card.data})"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self)}


@cache
def _get_openmp_controller() -> Any:
    return ThreadpoolController().select(user_api="openmp")
