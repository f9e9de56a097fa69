"""The stored form of the library estimators that a built-in model predicts with.

A record has no private attribute or module path, and loading calls only public methods.
"""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np

from mcdm_bc.estimators.boosting import get_xgboost_import_error
from mcdm_bc.exceptions import InputError
from mcdm_bc.stored_types import stored_as

_PACKAGES_BY_CLASS = {
    "BaggingClassifier": "sklearn.ensemble",
    "GaussianNB": "sklearn.naive_bayes",
    "KNeighborsClassifier": "sklearn.neighbors",
    "LogisticRegression": "sklearn.linear_model",
    "MLPClassifier": "sklearn.neural_network",
    "PCA": "sklearn.decomposition",
    "XGBClassifier": "xgboost",
}


@stored_as("library-estimator", "class_name", "attributes")
@dataclass(frozen=True, eq=False)
class EstimatorRecord:
    class_name: str
    attributes: dict[str, Any]


def encode_estimator(estimator: Any) -> Any:
    """Return the `EstimatorRecord` of `estimator`.

    Return `estimator` unchanged if its class is not in `_PACKAGES_BY_CLASS`.
    """
    class_name, module_name = type(estimator).__name__, type(estimator).__module__
    if class_name not in _PACKAGES_BY_CLASS or not module_name.startswith(("sklearn.", "xgboost.")):
        return estimator
    if class_name == "XGBClassifier":
        attributes = {"model": np.frombuffer(estimator.get_booster().save_raw("ubj"), np.uint8)}
    elif class_name == "KNeighborsClassifier":
        y = estimator.classes_[estimator._y]
        attributes = {"params": estimator.get_params(), "X": estimator._fit_X, "y": y}
    else:
        attributes = {
            attribute_name: _map_items(encode_estimator, value)
            for attribute_name, value in vars(estimator).items()
            if not attribute_name.startswith("_")
        }
    return EstimatorRecord(class_name, attributes)


def decode_estimator(record: Any) -> Any:
    """Return the estimator of `record`, or `record` if it is not an `EstimatorRecord`."""
    if not isinstance(record, EstimatorRecord):
        return record
    class_name, attributes = record.class_name, record.attributes
    if class_name == "XGBClassifier" and (import_error := get_xgboost_import_error()):
        raise InputError("library-unavailable", t"{import_error}")
    estimator = resolve_name(f"{_PACKAGES_BY_CLASS[class_name]}:{class_name}")()
    if class_name == "XGBClassifier":
        estimator.set_params(n_jobs=1).load_model(bytearray(attributes["model"]))
    elif class_name == "KNeighborsClassifier":
        estimator.set_params(**attributes["params"]).fit(attributes["X"], attributes["y"])
    else:
        vars(estimator).update(
            {
                attribute_name: _map_items(decode_estimator, value)
                for attribute_name, value in attributes.items()
            }
        )
    return estimator


def _map_items(converter: Any, attribute_value: Any) -> Any:
    return (
        list(map(converter, attribute_value))
        if isinstance(attribute_value, list)
        else converter(attribute_value)
    )
