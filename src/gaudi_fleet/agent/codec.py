"""Frozen dataclasses to JSON and back, for whatever is stored on a host or sent to one."""

from __future__ import annotations

import dataclasses
import enum
import functools
import json
import types
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")


def encode(value: object) -> Any:
    if dataclasses.is_dataclass(value):
        return {field.name: encode(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [encode(item) for item in value]
    return value


def decode(kind: type[T], data: object) -> T:
    """Unknown keys are ignored and absent ones take their default, so a field can be added without a migration.

    Raises ValueError when the data has another shape.
    """
    try:
        return typing.cast(T, _decode(kind, data))
    except (TypeError, AttributeError) as error:
        raise ValueError(f"not a valid {getattr(kind, '__name__', kind)}: {error}") from error


def dumps(value: object, indent: int | None = None) -> str:
    return json.dumps(encode(value), indent=indent, sort_keys=True)


def loads(kind: type[T], text: str | bytes) -> T:
    return decode(kind, json.loads(text))


hints = functools.cache(typing.get_type_hints)


def _decode(kind: Any, data: Any) -> Any:
    if kind in (str, int, bool, float):  # first, since most values are
        if not isinstance(data, (int, float) if kind is float else kind):
            raise TypeError(f"{data!r} is not a {kind.__name__}")
        return data
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # only `X | None` crosses the wire
        return None if data is None else _decode(arguments[0], data)
    if origin is tuple:
        return tuple(_decode(arguments[0], item) for item in data)
    if origin is Mapping:
        return {key: _decode(arguments[1], item) for key, item in data.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        fields = hints(kind)
        return kind(**{key: _decode(fields[key], item) for key, item in data.items() if key in fields})
    return kind(data) if isinstance(kind, enum.EnumMeta) else data
