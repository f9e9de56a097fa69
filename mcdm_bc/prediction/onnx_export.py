"""Export of a model as one ONNX graph, from input features to labels and probabilities."""

import json
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from mcdm_bc import __version__
from mcdm_bc.data import Feature, Schema, convert_array_to_table
from mcdm_bc.data.feature import UNSEEN_LEVEL
from mcdm_bc.diagnostics import Diagnostic, format_list, quote_value
from mcdm_bc.estimators.dataset import FeatureLayout
from mcdm_bc.estimators.onnx_graph import (
    DOUBLE,
    OPSETS,
    STRING,
    ConversionError,
    build_graph,
    gather_values,
    stack_columns,
)
from mcdm_bc.estimators.predictor import AnyPredictor
from mcdm_bc.exceptions import InputError
from mcdm_bc.persistence.data_schema import decode_schema
from mcdm_bc.persistence.model_card import ModelCard, make_training_rows_warning
from mcdm_bc.persistence.model_file import encode_card
from mcdm_bc.prediction.onnx_inputs import convert_inputs, describe_inputs

_CHECK_ROW_COUNT = 64
_RISK_TOLERANCE = 1e-4
_MODEL_DOC_STRING = (
    "Each input has shape [N, 1]. Pass the table's cells in their original units, with percentages "
    'as fractions, NaN for a missing number and "" for a missing level. Apply the `conversions` in '
    "the metadata `inputs` first. A string that is not in `levels` is an unseen level. A row that "
    'cannot be predicted has the label "" and the probability NaN. The metadata '
    "`probability_classes` names the class of each probability."
)


def require_onnx_extra() -> None:
    if not all(map(find_spec, ("onnx", "onnxmltools", "skl2onnx"))):
        raise InputError(
            "missing-extra",
            t"ONNX export needs the extra `onnx`. In the project directory, run: "
            t'pip install ".[onnx]"',
        )


def make_export_error(candidate_name: str, component_name: str) -> InputError:
    return InputError(
        "unsupported-onnx-model",
        t"{candidate_name} cannot be exported to ONNX, because there is no converter for "
        t"{component_name}. "
        t"Use a .skops file, or export another candidate.",
    )


def serialize_onnx(
    card: ModelCard, layout: FeatureLayout, predictor: AnyPredictor, used_columns: list[int]
) -> tuple[bytes, list[Diagnostic]]:
    """Return the verified ONNX file for `card`, `layout` and `predictor`, and its warnings.

    The file has an input for each feature index in `used_columns`.
    """
    require_onnx_extra()
    from onnx import helper

    schema = decode_schema(card.schema)
    features = [schema.inputs[index] for index in used_columns]
    # The columns of `probability` are in the order of `Classifier.predict_proba`.
    is_binary = len(schema.classes) == 2
    class_codes = np.array(1) if is_binary else np.argsort(schema.typed_classes)
    try:
        graph = _build_model_graph(schema, features, predictor, class_codes)
    except ConversionError as error:
        raise make_export_error(card.candidate, str(error)) from error
    onnx_model = helper.make_model_gen_version(
        graph,
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        producer_name="mcdm-bc",
        producer_version=__version__,
        doc_string=_MODEL_DOC_STRING,
    )
    input_table = describe_inputs(schema, features)
    # A digest identifies the table of a recalibration.
    recalibrations: list[Mapping[str, Any]] = [
        {key: value for key, value in recalibration.items() if key != "digest"}
        for recalibration in card.recalibrations
    ]
    metadata = {
        "card": encode_card(replace(card, recalibrations=recalibrations)),
        "inputs": input_table.to_dict("records"),
        "probability_classes": [schema.classes[code] for code in class_codes.flat],
    }
    helper.set_model_props(onnx_model, {key: json.dumps(value) for key, value in metadata.items()})
    _verify_predictions(onnx_model, card, layout, predictor, class_codes)
    diagnostics = [
        Diagnostic(
            "onnx-input-conversion",
            t"The ONNX input {quote_value(input_name)} is a number. "
            t"Pass {format_list(conversions, 10)}.",
        )
        for input_name, conversions in zip(
            input_table["name"], input_table["conversions"], strict=True
        )
        if conversions
    ]
    if card.holds_rows:
        diagnostics.append(make_training_rows_warning(card))
    return onnx_model.SerializeToString(), diagnostics


def _build_model_graph(
    schema: Schema, features: list[Feature], predictor: AnyPredictor, class_codes: Any
) -> Any:
    """Return the ONNX graph of `predictor`, with an input for each of `features` in `schema`.

    The output `probability` contains the classes in `class_codes`, in that order.
    """
    from onnx.helper import make_tensor_value_info

    y_pred, _, y_proba = predictor.to_onnx(convert_inputs(schema, features), len(schema.classes))
    is_invalid = stack_columns(y_proba.invalid_masks).any()
    label_indices = y_pred.replace(is_invalid, np.int64(len(schema.classes))).take_columns(0)
    output_tensors = {
        "label": gather_values(np.array([*schema.classes, ""], dtype=object), label_indices),
        "probability": y_proba.replace(is_invalid, np.nan).take_columns(class_codes),
    }
    input_infos = []
    for feature in features:
        if feature.name in output_tensors:
            raise ConversionError(f"a feature named {feature.name!r}, which is an output's name")
        data_type = DOUBLE if feature.kind == "numeric" else STRING
        input_infos.append(make_tensor_value_info(feature.name, data_type, ["N", 1]))
    output_infos = [
        make_tensor_value_info("label", STRING, ["N"]),
        make_tensor_value_info("probability", DOUBLE, ["N", *class_codes.shape]),
    ]
    return build_graph(output_tensors, input_infos, output_infos)


def _verify_predictions(
    onnx_model: Any,
    card: ModelCard,
    layout: FeatureLayout,
    predictor: AnyPredictor,
    class_codes: Any,
) -> None:
    """Raise `InputError` unless `onnx_model` matches `predictor` on synthetic rows.

    The rows are sampled from the marginals in `card`, and encoded by `layout`. `class_codes` gives
    the order of the output probabilities. onnx's reference evaluator runs `onnx_model`, because
    onnxruntime may not be installed.
    """
    from onnx.reference import ReferenceEvaluator

    schema, rng = decode_schema(card.schema), np.random.default_rng(0)
    values_by_feature = {}
    for feature in schema.inputs:
        possible_values: Any = np.array([*feature.levels, UNSEEN_LEVEL, ""], dtype=object)
        if feature.kind == "numeric":
            quantiles = card.population.get(feature.name, {}).get("values")
            low, high = feature.expected_range or (0, 1)
            possible_values = quantiles or np.linspace(low, high, 9).tolist()
            possible_values = np.array([*possible_values, None], dtype=float)
        values_by_feature[feature.name] = rng.choice(possible_values, _CHECK_ROW_COUNT)
    frame = pd.DataFrame(values_by_feature)
    for feature_name in (feature.name for feature in schema.inputs if feature.dtype == "date"):
        values_by_feature[feature_name] = values_by_feature[feature_name].round()
        frame[feature_name] = pd.to_datetime(values_by_feature[feature_name], unit="D")
    encoded_table = schema.encode_features(convert_array_to_table(frame))
    expected_predictions = predictor.predict(layout.to_matrix(encoded_table.features))
    with np.errstate(all="ignore"):
        outputs: Any = ReferenceEvaluator(onnx_model).run(
            None,
            {
                input_info.name: values_by_feature[input_info.name][:, None]
                for input_info in onnx_model.graph.input
            },
        )
    predicted_labels, y_proba = outputs
    expected_proba = (
        expected_predictions.probability[:, class_codes]
        if y_proba.ndim > 1
        else expected_predictions.probability
    )
    absolute_errors = np.abs(y_proba - expected_proba).reshape(_CHECK_ROW_COUNT, -1).max(axis=1)
    is_match = (absolute_errors <= _RISK_TOLERANCE) & (
        predicted_labels == np.take(schema.classes, expected_predictions.label)
    )
    if mismatch_count := np.count_nonzero(~is_match & ~encoded_table.is_empty):
        raise InputError(
            "onnx-mismatch",
            t"{card.candidate} cannot be exported to ONNX: the graph differs from `predict` on "
            t"{mismatch_count} of {_CHECK_ROW_COUNT} synthetic rows. Use a .skops file, or export "
            t"another candidate.",
        )
