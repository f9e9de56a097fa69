"""The input columns that a fitted predictor depends on, found by tracing its steps in reverse.

A step of an unknown type is assumed to use all of its input columns.
"""

from typing import Any

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from mcdm_bc.arrays import Ints
from mcdm_bc.estimators.base import LabelDecodingClassifier
from mcdm_bc.estimators.blend import BlendClassifier
from mcdm_bc.estimators.portable import TREE_TYPES, TreeEnsemble, convert_to_portable
from mcdm_bc.estimators.preprocessing import (
    SCALER_TYPES,
    FeatureEncoder,
    FittedPipelineSteps,
    RawFrameTransformer,
)

type Columns = Ints | slice

_ALL_COLUMNS = slice(None)
_ELEMENTWISE_TYPES = (
    *SCALER_TYPES,
    preprocessing.OrdinalEncoder,
    preprocessing.PowerTransformer,
    preprocessing.QuantileTransformer,
)


def find_used_columns(predictor: Any, column_count: int) -> list[int]:
    """Return the indices of the columns that `predictor` uses, out of `column_count` columns."""
    if isinstance(predictor.estimator, BlendClassifier):
        members = predictor.estimator.members_
        return sorted(set().union(*(find_used_columns(member, column_count) for member in members)))
    used_columns = _find_step_inputs([predictor.transformer, predictor.estimator], _ALL_COLUMNS)
    return list(np.unique(np.arange(column_count)[used_columns]).tolist())


def _find_step_inputs(steps: list[Any], output_columns: Columns) -> Columns:
    for step in reversed(steps):
        output_columns = _find_transformer_inputs(step, output_columns)
    return output_columns


def _find_transformer_inputs(step: Any, output_columns: Columns) -> Columns:
    """Return the input columns of the fitted `step` that `output_columns` depend on."""
    match step:
        case FeatureEncoder():
            source_columns = step.get_source_columns()
            output_indices = np.arange(len(source_columns))[output_columns]
            return np.array(
                [
                    column
                    for output_index in output_indices
                    for column in source_columns[output_index]
                ],
                np.intp,
            )
        case RawFrameTransformer():
            return step.columns[output_columns]
        case FittedPipelineSteps():
            return _find_step_inputs(step.transformers, output_columns)
        case Pipeline():
            return _find_step_inputs([inner_step for _, inner_step in step.steps], output_columns)
        case ColumnTransformer():
            return _find_column_transformer_inputs(step, output_columns)
        case SelectorMixin():
            return np.flatnonzero(step.get_support())[output_columns]
        case SimpleImputer(add_indicator=False) if pd.notna(step.statistics_).all():
            return output_columns
        case None | "passthrough" | preprocessing.FunctionTransformer(func=None):
            return output_columns
        case LabelDecodingClassifier(estimator=estimator) | object(best_estimator_=estimator):
            return _find_transformer_inputs(estimator, output_columns)
    if isinstance(step, _ELEMENTWISE_TYPES) or hasattr(step, "fit_resample"):
        return output_columns
    return _find_classifier_inputs(convert_to_portable(step) if type(step) in TREE_TYPES else step)


def _find_classifier_inputs(classifier: Any) -> Columns:
    module_name = type(classifier).__module__
    if isinstance(classifier, TreeEnsemble):
        return classifier.features
    if module_name.startswith(("xgboost.", "lightgbm.")):
        return np.flatnonzero(classifier.feature_importances_)
    if module_name.startswith("mcdm_bc.") and hasattr(classifier, "rank_gauss_"):
        return np.asarray(classifier.rank_gauss_.columns)
    if module_name.startswith(("mcdm_bc.estimators.linear", "sklearn.linear_model.")):
        return np.flatnonzero(np.atleast_2d(classifier.coef_).any(axis=0))
    return _ALL_COLUMNS


def _find_column_transformer_inputs(step: ColumnTransformer, output_columns: Columns) -> Ints:
    output_indices = np.arange(
        max(output_slice.stop for output_slice in step.output_indices_.values())
    )[output_columns]
    input_indices = pd.Series(range(step.n_features_in_), getattr(step, "feature_names_in_", None))
    used_columns: list[int] = []
    for transformer_name, transformer, column_selector in step.transformers_:
        output_range = range(
            step.output_indices_[transformer_name].start,
            step.output_indices_[transformer_name].stop,
        )
        if len(transformer_outputs := np.flatnonzero(np.isin(output_range, output_indices))):
            column_keys = (
                [column_selector.start, column_selector.stop]
                if isinstance(column_selector, slice)
                else np.ravel(column_selector)
            )
            is_by_name = any(isinstance(key, str) for key in column_keys)
            transformer_inputs = np.ravel(
                (input_indices.loc if is_by_name else input_indices.iloc)[column_selector]
            )
            used_columns.extend(
                transformer_inputs[_find_transformer_inputs(transformer, transformer_outputs)]
            )
    return np.array(used_columns, np.intp)
