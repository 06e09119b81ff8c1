"""Converts dataclasses to JSON and back, for everything that is stored on a host or sent to one."""

from __future__ import annotations

import dataclasses
import enum
import functools
import json
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")

SCALARS = (str, int, bool, float, types.NoneType)


class UnsupportedType(Exception):
    """A type annotation that JSON cannot carry. This is a bug in the code, and never a fault of the data."""


def encode(value: object) -> Any:
    """Return the value as plain dictionaries, lists and scalars, which `json.dumps` accepts."""
    if type(value) in SCALARS:  # Most values are, so this test comes first.
        return value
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
    """Build a value of this type from what `json.loads` gave, or raise ValueError if the data has another shape.

    Unknown keys are ignored and absent ones take their default, so a field can be added without a migration.
    """
    convert = decoder(typing.cast(Any, kind))
    try:
        return typing.cast(T, convert(data))
    except (TypeError, AttributeError) as error:
        raise ValueError(f"not a valid {getattr(kind, '__name__', kind)}: {error}") from error


def dumps(value: object, indent: int | None = None) -> str:
    return json.dumps(encode(value), indent=indent, sort_keys=True)


def loads(kind: type[T], text: str | bytes) -> T:
    return decode(kind, json.loads(text))


hints = functools.cache(typing.get_type_hints)


@functools.cache
def decoder(kind: Any) -> Callable[[Any], Any]:
    """Return the function that decodes this type, or raise UnsupportedType if the type or any part of it has none."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return lambda data: data
    if kind in SCALARS:
        return functools.partial(_checked, kind)
    if isinstance(kind, enum.EnumMeta):
        return kind
    if origin in (types.UnionType, typing.Union) and arguments[1:] == (types.NoneType,):
        present = decoder(arguments[0])
        return lambda data: None if data is None else present(data)
    if origin is list or (origin is tuple and arguments[1:] == (...,)):
        item = decoder(arguments[0])
        return lambda data: origin(map(item, _checked_list(data)))
    if origin in (Mapping, dict) and arguments[0] is str:
        value = decoder(arguments[1])
        return lambda data: {key: value(each) for key, each in data.items()}
    if origin is None and dataclasses.is_dataclass(kind):
        build: Any = kind
        fields = {name: decoder(hint) for name, hint in hints(build).items()}
        return lambda data: build(**{key: fields[key](each) for key, each in data.items() if key in fields})
    raise UnsupportedType(f"{kind} cannot be decoded from JSON")


def _checked(kind: type, data: object) -> object:
    if not isinstance(data, (int, float) if kind is float else kind):
        raise TypeError(f"{data!r} is not a {kind.__name__}")
    return data


def _checked_list(data: object) -> Iterable[object]:
    if not isinstance(data, (list, tuple)):  # An empty text or object would otherwise pass for an empty list.
        raise TypeError(f"a {type(data).__name__} is not a list")
    return data
