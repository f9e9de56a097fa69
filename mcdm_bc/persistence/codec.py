"""Conversion between dataclasses and stored values, under explicit stored keys.

One key mapping per record type is used to encode and decode, so field names are never stored:

    POINT = RecordCodec(Point, lambda point: {"x": point.horizontal, "y": point.vertical})
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cached_property, partial
from types import NoneType, SimpleNamespace
from typing import Any, TypeAliasType, Union, cast, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
from numpy.typing import NDArray

from mcdm_bc.json_values import to_json_value


@dataclass(frozen=True)
class Codec[T]:
    """The functions that convert an instance of `cls` to its stored value and back."""

    cls: type[T]
    encode: Callable[[T], Any]
    decode: Callable[[Any], T]


class RecordCodec[T]:
    """A converter between the dataclass `cls` and a dict of JSON values and arrays.

    Args:
        cls: The dataclass. Each field's annotation determines how its value is converted.
        get_stored_fields: Returns `{stored key: record.field}`. A None instead of a field is
            written as null and ignored on reading.
        *nested_codecs: The codecs of the other classes that the annotations name.
        get_excluded_fields: Returns the fields that this codec does not store. `decode` sets these
            fields to their defaults, or None, for the caller to replace.
    """

    def __init__(
        self,
        cls: type[T],
        get_stored_fields: Callable[[T], Mapping[str, object]],
        *nested_codecs: Codec[Any] | RecordCodec[Any],
        get_excluded_fields: Callable[[T], Iterable[object]] = lambda _: (),
    ) -> None:
        self.cls = cls
        self._nested_codecs = {codec.cls: codec for codec in (self, *nested_codecs)}
        record_fields = fields(cast(Any, cls))
        # Each attribute of the proxy equals its name, so the callbacks return field names.
        field_name_proxy = cast(
            T, SimpleNamespace({field.name: field.name for field in record_fields})
        )
        self.field_names = cast(Mapping[str, str | None], get_stored_fields(field_name_proxy))
        self.excluded_names = set(get_excluded_fields(field_name_proxy))
        self._placeholders = {
            field.name: None
            for field in record_fields
            if field.name in self.excluded_names
            and field.default is field.default_factory is MISSING
        }

    def encode(self, record: T) -> dict[str, Any]:
        return {
            stored_key: self._field_codecs[field_name].encode(getattr(record, field_name))
            if field_name
            else None
            for stored_key, field_name in self.field_names.items()
        }

    def decode(self, stored_value: object) -> T:
        """Return the record for `stored_value`, with the default for each missing key.

        Raises:
            msgspec.ValidationError: A value has the wrong type.
            TypeError: The key of a field with no default is missing.
        """
        values_by_stored_key = msgspec.convert(stored_value, dict)
        field_values = {
            field_name: self._field_codecs[field_name].decode(values_by_stored_key[stored_key])
            for stored_key, field_name in self.field_names.items()
            if field_name and stored_key in values_by_stored_key
        }
        return self.cls(**self._placeholders, **field_values)

    @cached_property
    def _field_codecs(self) -> dict[str, Codec[Any] | RecordCodec[Any]]:
        annotations = get_type_hints(self.cls)
        stored_field_names = filter(None, self.field_names.values())
        return {
            field_name: self._build_codec(annotations[field_name])
            for field_name in stored_field_names
        }

    def _build_codec(self, annotation: Any) -> Codec[Any] | RecordCodec[Any]:
        if isinstance(annotation, TypeAliasType):
            return self._build_codec(annotation.__value__)
        if annotation in self._nested_codecs:
            return self._nested_codecs[annotation]
        if is_dataclass(annotation):
            raise TypeError(f"The codec of {self.cls} has no nested codec for {annotation}.")
        origin, type_arguments = get_origin(annotation), get_args(annotation)
        if origin in (np.ndarray, NDArray):
            return Codec(np.ndarray, np.asarray, np.asarray)
        if origin is Union and type_arguments[1:] == (NoneType,):
            return _make_optional_codec(self._build_codec(type_arguments[0]))
        if origin in (list, Sequence) or (origin is tuple and type_arguments[-1] is ...):
            container_type = tuple if origin is tuple else list
            return _make_sequence_codec(container_type, self._build_codec(type_arguments[0]))
        if origin in (dict, Mapping):
            return _make_mapping_codec(self._build_codec(type_arguments[1]))
        if annotation is float:
            return Codec(float, encode_json_value, _decode_float)
        return Codec(annotation, encode_json_value, partial(msgspec.convert, type=annotation))


def encode_json_value(value: object) -> Any:
    """Return `value` as strict JSON, with NaN as null and infinity as a string."""
    return to_json_value(value, infinity_as_text=True)


def _decode_float(stored_value: object) -> float:
    return math.nan if stored_value is None else msgspec.convert(stored_value, float, strict=False)


def _make_optional_codec(codec: Codec[Any] | RecordCodec[Any]) -> Codec[Any]:
    return Codec(
        codec.cls,
        lambda value: None if value is None else codec.encode(value),
        lambda stored_value: None if stored_value is None else codec.decode(stored_value),
    )


def _make_sequence_codec(
    container_type: type, element_codec: Codec[Any] | RecordCodec[Any]
) -> Codec[Any]:
    return Codec(
        container_type,
        lambda items: [element_codec.encode(item) for item in items],
        lambda stored_value: container_type(
            map(element_codec.decode, msgspec.convert(stored_value, list))
        ),
    )


def _make_mapping_codec(value_codec: Codec[Any] | RecordCodec[Any]) -> Codec[Any]:
    def encode(mapping: Mapping[Any, Any]) -> dict[str, Any]:
        return {str(key): value_codec.encode(value) for key, value in mapping.items()}

    def decode(stored_value: object) -> dict[str, Any]:
        return {
            key: value_codec.decode(value)
            for key, value in msgspec.convert(stored_value, dict).items()
        }

    return Codec(dict, encode, decode)
