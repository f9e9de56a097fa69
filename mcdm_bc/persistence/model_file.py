"""The model file: a skops archive with the model's card as the member `card.json`."""

import hashlib
import inspect
import io
import json
import warnings
import zipfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath
from pkgutil import resolve_name
from typing import Any

import numpy as np
import skops.io

import mcdm_bc.estimators.preprocessing
import mcdm_bc.estimators.registry  # noqa: F401 (these imports fill `STORED_TYPES`)
from mcdm_bc import resampling
from mcdm_bc.arrays import Floats
from mcdm_bc.diagnostics import Cell, Diagnostic, Option, format_list
from mcdm_bc.estimators.boosting import get_xgboost_import_error
from mcdm_bc.estimators.dataset import FeatureLayout
from mcdm_bc.estimators.portable import map_components
from mcdm_bc.estimators.predictor import AnyPredictor
from mcdm_bc.exceptions import InputError, summarize_error
from mcdm_bc.io.files import AnyPath, expand_path
from mcdm_bc.io.outputs import OutputKind, write_outputs
from mcdm_bc.json_values import to_json_value
from mcdm_bc.persistence.codec import RecordCodec
from mcdm_bc.persistence.data_schema import decode_schema
from mcdm_bc.persistence.estimator_records import decode_estimator, encode_estimator
from mcdm_bc.persistence.model_card import CARD_FILE, ModelCard, is_onnx_path
from mcdm_bc.persistence.model_migrations import (
    FORMAT_1_TYPES,
    migrate_hashes,
    migrate_predictor,
    unpack_tree_nodes,
)
from mcdm_bc.persistence.private_file import (
    TrainingHashes,
    check_model_outputs,
    encode_private_file,
    get_private_path,
    read_private_file,
)
from mcdm_bc.stored_types import STORED_TYPES

# An object in the `schema.json` of a skops archive.
type SchemaNode = dict[str, Any]

# skops trusts scikit-learn's estimators, but not their component classes.
_TRUSTED_MODULES = (
    "sklearn._loss.",
    "sklearn.calibration.",
    "sklearn.ensemble._hist_gradient_boosting.",
    "sklearn.gaussian_process.",
    "sklearn.metrics._dist_metrics.",
    "sklearn.neighbors.",
    "sklearn.neural_network.",
    "sklearn.tree.",
)
_TRUSTED_TYPES = {
    "catboost.core.CatBoostClassifier",
    "collections.OrderedDict",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "numpy.dtype",
    "sklearn.utils._bunch.Bunch",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
}


def is_trusted_type(import_path: str) -> bool:
    """Return True if the type at `import_path` is safe to load without `trust`."""
    if import_path in _TRUSTED_TYPES or import_path in map(_get_import_path, STORED_TYPES):
        return True
    if not import_path.startswith(_TRUSTED_MODULES) or ".tests." in import_path:
        return False
    cls = resolve_name(import_path)  # `import_path` may name an object that its module imported
    return inspect.isclass(cls) and _get_import_path(cls) == import_path


def to_stored_names(archive: bytes) -> io.BytesIO:
    """Return a compressed copy of the skops `archive`, with classes and attributes renamed.

    Each class in `STORED_TYPES` and its attributes get the names that `stored_as` declares.
    """
    stored_types_by_path = {
        _get_import_path(cls): stored_type for cls, stored_type in STORED_TYPES.items()
    }

    sequential_ids: dict[int, int] = {}

    def translate_node(node: SchemaNode) -> SchemaNode:
        # skops identifies objects by their memory addresses, which would vary the file's size.
        if node.get("__loader__") in ("JsonNode", "TypeNode"):
            del node["__id__"]
        elif isinstance(node.get("__id__"), int):
            node["__id__"] = sequential_ids.setdefault(node["__id__"], len(sequential_ids) + 1)
        import_path = _get_type_name(node)
        if stored_type := stored_types_by_path.get(import_path):
            stored_names = stored_type.stored_names
            if undeclared_attributes := [
                attribute_name
                for attribute_name in _get_attributes(node)
                if attribute_name not in stored_names
            ]:
                raise InputError(
                    "undeclared-attribute",
                    t"cannot save {import_path}: its `stored_as` decorator does not declare "
                    t"{format_list(map(repr, undeclared_attributes))}.",
                )
            _rename_node(node, stored_type.name, stored_names)
        return node

    return _transform_schema(archive, translate_node, zipfile.ZIP_DEFLATED)


def to_python_names(archive: bytes, format_version: int) -> io.BytesIO:
    """Return a copy of `archive` that skops can load: the inverse of `to_stored_names`.

    `format_version` is the version of the model file format of `archive`.
    """
    legacy_names = FORMAT_1_TYPES if format_version == 1 else {}
    classes_by_stored_name = {stored_type.name: cls for cls, stored_type in STORED_TYPES.items()}

    def translate_node(node: SchemaNode) -> SchemaNode:
        type_name = _get_type_name(node)
        if cls := classes_by_stored_name.get(legacy_names.get(type_name, type_name)):
            _rename_node(node, _get_import_path(cls), STORED_TYPES[cls].attributes)
            if format_version < 3 and (estimator_node := _get_attributes(node).get("estimator")):
                unpack_tree_nodes(estimator_node)
        elif type_name in legacy_names:
            _rename_node(node, legacy_names[type_name], {})
        elif (
            type_name.startswith("mcdm_bc.resampling.") and node["__class__"] in resampling.__all__
        ):
            # A custom pipeline may contain this package's samplers, whose only stable import path
            # is the public one.
            node["__module__"] = resampling.__name__
        return node

    return _transform_schema(archive, translate_node, zipfile.ZIP_STORED)


def _get_import_path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__name__}"


def _get_type_name(node: SchemaNode) -> str:
    return f"{node.get('__module__')}.{node.get('__class__')}"


def _get_attributes(node: SchemaNode) -> dict[str, SchemaNode]:
    """Return the `__dict__` entries of the serialized instance `node`.

    The result is empty if `node` is a class reference.
    """
    state_node = node.get("content", {})
    return state_node["content"] if state_node.get("__loader__") == "DictNode" else {}


def _rename_node(node: SchemaNode, type_name: str, new_attribute_names: Mapping[str, str]) -> None:
    node["__module__"], _, node["__class__"] = type_name.rpartition(".")
    if attributes := _get_attributes(node):
        node["content"]["content"] = {
            new_attribute_names.get(attribute_name, attribute_name): attribute_node
            for attribute_name, attribute_node in attributes.items()
        }


def _transform_schema(
    archive: bytes, transform_node: Callable[[SchemaNode], SchemaNode], compression: int
) -> io.BytesIO:
    output_buffer = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(archive)) as source_archive,
        zipfile.ZipFile(output_buffer, "w", compression) as destination_archive,
    ):
        new_member_names: dict[str, str] = {}

        def rename_member(node: SchemaNode) -> SchemaNode:
            if "__loader__" in node and isinstance(member_name := node.get("file"), str):
                node["file"] = new_member_names.setdefault(
                    member_name, f"{len(new_member_names)}{PurePath(member_name).suffix}"
                )
            return transform_node(node)

        schema = json.loads(source_archive.read("schema.json"), object_hook=rename_member)
        for member_name, new_name in new_member_names.items():
            destination_archive.writestr(new_name, source_archive.read(member_name))
        destination_archive.writestr("schema.json", json.dumps(schema))
    return output_buffer


FORMAT_VERSION = 3
_CHECK_ROW_COUNT = 20
_SERIALIZATION_ERRORS = (TypeError, ValueError, AttributeError, ImportError)

MODEL_CARD = RecordCodec(
    ModelCard,
    lambda card: {
        "candidate": card.candidate,
        "data": card.data,
        "cases": card.cases,
        "positive": card.positive,
        "params": card.params,
        "flip_risk": card.flip_risk,
        "holds_rows": card.holds_rows,
        "validated": card.validated,
        "risk_thresholds": card.risk_thresholds,
        "schema": card.schema,
        "versions": card.versions,
        "cutoff": card.cutoff,
        "selected_by": card.selected_by,
        "recalibrations": card.recalibrations,
        "population": card.population,
    },
)
# The keys that prediction, inspection and privacy depend on, in the order that is hashed.
_DIGEST_KEYS = (
    "candidate",
    "schema",
    "flip_risk",
    "holds_rows",
    "validated",
    "cutoff",
    "recalibrations",
    "population",
)


def save_model(
    path: AnyPath,
    card: ModelCard,
    layout: FeatureLayout,
    predictor: AnyPredictor,
    training_hashes: TrainingHashes | Diagnostic,
    overwrite: bool,
) -> None:
    """Write `card`, `layout` and `predictor` to `path`, and `training_hashes` to MODEL.private.

    If `training_hashes` is a `Diagnostic`, no private file is written. If `overwrite` is True, an
    edited or unrelated file may be replaced.
    """
    check_model_outputs(path, overwrite)
    model_content = serialize_model(card, layout, predictor)
    try:
        # skops can save objects that it cannot load
        _load_objects(path, model_content, FORMAT_VERSION, trust=True)
    except _SERIALIZATION_ERRORS as error:
        raise _make_serialization_error(error) from error
    outputs = [(path, model_content, OutputKind.MODEL)]
    if isinstance(training_hashes, TrainingHashes):
        card_digest = _compute_card_digest(encode_card(card))
        private_content = encode_private_file(training_hashes, card_digest)
        outputs.append((get_private_path(path), private_content, OutputKind.PRIVATE))
    write_outputs(outputs, overwrite)


def encode_card(card: ModelCard) -> dict[str, Any]:
    # In this format an infinite parameter is null, which the codec would write as "inf".
    return MODEL_CARD.encode(replace(card, params=to_json_value(card.params)))


def serialize_predictor(predictor: AnyPredictor) -> bytes:
    return _serialize_objects(map_components(predictor, encode_estimator)).getvalue()


def _serialize_objects(stored_objects: Any) -> io.BytesIO:
    try:
        return to_stored_names(skops.io.dumps(stored_objects))
    except _SERIALIZATION_ERRORS as error:
        raise _make_serialization_error(error) from error


def serialize_model(
    card: ModelCard, layout: FeatureLayout, predictor: AnyPredictor | None
) -> bytes:
    """Return the content of the model file for `card`, `layout` and `predictor`."""
    stored_card = encode_card(card)
    stored_objects: dict[str, Any] = {
        "layout": layout,
        "predictor": map_components(predictor, encode_estimator),
        "card_digest": _compute_card_digest(stored_card),
    }
    with suppress(ValueError):  # a custom encoder may reject unseen values
        check_rows = _generate_check_rows(card, layout)
        stored_objects |= {
            "check_rows": check_rows,
            "check_risks": predictor and predictor.predict(check_rows).probability,
        }
    archive = _serialize_objects(stored_objects)
    with zipfile.ZipFile(archive, "a", zipfile.ZIP_DEFLATED) as zip_file:
        zip_file.writestr(
            CARD_FILE, json.dumps({"format_version": FORMAT_VERSION, **stored_card}, indent=2)
        )
    return archive.getvalue()


def _make_serialization_error(error: Exception) -> InputError:
    if isinstance(error, InputError):
        return error
    return InputError(
        "unserializable-estimator",
        t"skops cannot serialize this estimator ({Cell(str(error))}). Define its classes and "
        t"functions in a module, with no lambda.",
    )


def read_model(
    path: AnyPath, trust: bool
) -> tuple[ModelCard, FeatureLayout, AnyPredictor, TrainingHashes | Diagnostic]:
    """Return the card, layout, predictor and training hashes of the model file `path`.

    The stored card and stored predictions are verified. If `trust` is True, types that no built-in
    model uses are also loaded, which can run arbitrary code.
    """
    if not expand_path(path).is_file():
        raise InputError(
            "file-not-found", t"{path}: no such model file. `mcdm-bc fit` creates one."
        )
    if is_onnx_path(path) and not zipfile.is_zipfile(expand_path(path)):
        raise InputError(
            "onnx-model-as-input",
            t"{path} is an ONNX export, which runs in ONNX Runtime. Pass the model's .skops file.",
        )
    file_content = expand_path(path).read_bytes()
    try:
        version, stored_card = _read_card(path, file_content)
        card = MODEL_CARD.decode(stored_card)
        # Library version warnings are redundant, since the predictions are verified below.
        with warnings.catch_warnings(action="ignore"):
            stored_objects = _load_objects(path, file_content, version, trust)
            _validate_card(path, card, stored_card, stored_objects)
            predictions_match = "check_rows" not in stored_objects or np.allclose(
                stored_objects["predictor"].predict(stored_objects["check_rows"]).probability,
                stored_objects["check_risks"],
                atol=1e-6,
            )
    except InputError:
        raise
    except Exception as error:  # a corrupt file can raise any exception type
        raise InputError(
            "corrupt-model-file",
            t"{path} is corrupt, or is not a model that `mcdm-bc fit` saved "
            t"({Cell(summarize_error(error))}).",
        ) from error
    if not predictions_match:
        versions_text = ", ".join(
            f"{library_name} {version}" for library_name, version in card.versions.items()
        )
        raise InputError(
            "prediction-mismatch",
            t"{path} does not reproduce the predictions that were saved with it. Fit it again, or "
            t"install the versions that saved it: {versions_text}.",
        )
    training_hashes = (
        migrate_hashes(stored_card, stored_objects)
        if version < 3
        else read_private_file(path, _compute_card_digest(stored_card))
    )
    return card, stored_objects["layout"], stored_objects["predictor"], training_hashes


def _validate_card(
    path: AnyPath, card: ModelCard, stored_card: Mapping[str, Any], stored_objects: dict[str, Any]
) -> None:
    """Raise `InputError` unless `card` matches the `stored_objects` loaded from `path`.

    The checks cover the digest of `stored_card`, the feature columns and the positive class.
    """
    schema, layout = decode_schema(card.schema), stored_objects["layout"]
    card_features = [(feature.name, feature.levels) for feature in schema.inputs]
    layout_features = [
        (feature_name, tuple(levels or ()))
        for feature_name, levels in zip(layout.names, layout.levels, strict=True)
    ]
    positive_class = schema.classes[1] if len(schema.classes) == 2 else None
    saved_digest = stored_objects.get("card_digest")  # format 1 has none
    digest_matches = saved_digest is None or saved_digest == _compute_card_digest(stored_card)
    if not digest_matches or card_features != layout_features or card.positive != positive_class:
        raise InputError(
            "model-card-mismatch",
            t"{path}: its {CARD_FILE} was modified or belongs to another model, and does not "
            t"describe the file's contents. Fit the model again.",
        )


def _compute_card_digest(stored_card: Mapping[str, Any]) -> str:
    digest_inputs = [stored_card[key] for key in _DIGEST_KEYS]
    return hashlib.sha256(json.dumps(digest_inputs, sort_keys=True).encode()).hexdigest()


def _read_card(path: AnyPath, file_content: bytes) -> tuple[int, dict[str, Any]]:
    with zipfile.ZipFile(io.BytesIO(file_content)) as archive:
        stored_card: dict[str, Any] = json.loads(archive.read(CARD_FILE))
    format_version = stored_card.pop("format_version")
    if format_version > FORMAT_VERSION:
        raise InputError(
            "unsupported-format-version",
            t"{path} has model format {format_version}, and this mcdm-bc reads up to "
            t"{FORMAT_VERSION}. "
            t"Upgrade mcdm-bc.",
        )
    return format_version, stored_card


def _load_objects(path: AnyPath, file_content: bytes, format_version: int, trust: bool) -> Any:
    archive = to_python_names(file_content, format_version).getvalue()
    type_names = skops.io.get_untrusted_types(data=archive)
    if not trust and (
        untrusted_types := [type_name for type_name in type_names if not is_trusted_type(type_name)]
    ):
        raise InputError(
            "untrusted-types",
            t"{path} contains types that no built-in model has: {format_list(untrusted_types)}. "
            t"Loading them can run arbitrary code. If you trust its author, pass "
            t"{Option('trust', True)}.",
        )
    if any(type_name.startswith("xgboost.") for type_name in type_names) and (
        import_error := get_xgboost_import_error()
    ):
        raise InputError("library-unavailable", t"{import_error}")
    stored_objects = skops.io.loads(archive, trusted=type_names)
    predictor = map_components(stored_objects["predictor"], decode_estimator)
    return stored_objects | {
        "predictor": migrate_predictor(predictor) if format_version < 3 else predictor
    }


def _generate_check_rows(card: ModelCard, layout: FeatureLayout) -> Floats:
    """Return synthetic rows, whose predictions are saved and then verified on loading.

    The values are sampled from the numeric ranges in `card` and the levels in `layout`, because
    real rows would disclose training data.
    """
    rng = np.random.default_rng(0)
    columns = [
        rng.integers(len(levels), size=_CHECK_ROW_COUNT)
        if levels
        else np.interp(
            rng.uniform(0.25, 0.75, _CHECK_ROW_COUNT), (0, 1), feature.expected_range or (0, 1)
        )
        for feature, levels in zip(decode_schema(card.schema).inputs, layout.levels, strict=True)
    ]
    return np.column_stack(columns).astype(np.float64)
