"""Checks the value of a flag as vLLM will read it: a number within its bounds, or JSON with the right fields.

The tables in flag_tables/values/ are written by tests/fixes/flag_types.py from vLLM's own parser. A row has a `kind`:
`int`, `float`, `size` (a whole number that may end in k or M), `json`, or `config` (JSON in which sizes may stand).
JSON has a `shape`, which lists what it may be: the name of a type, or a mapping with one key. `choices` lists the
values, `fields` gives the shape of each field that an object may have, and `values` gives that of all its values.
"""

from __future__ import annotations

import functools
import json
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gaudi_fleet.errors import suggest
from gaudi_fleet.spec.flags import FOLDER, FlagTable, parse_size
from gaudi_fleet.spec.locations import quoted
from gaudi_fleet.spec.options import Option
from gaudi_fleet.spec.validation import InvalidValue

Shape = Sequence[str | Mapping[str, Any]]

TYPES: dict[str, tuple[Any, str]] = {
    "int": (int, "a whole number"),
    "float": (float, "a number"),
    "bool": (bool, "true or false"),
    "str": (str, "text"),
    "list": (list, "a JSON list"),
    "dict": (dict, "a JSON object"),
    "null": (None, "null"),
    "any": (Any, "anything"),
}
BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
SUFFIXED = r"\d+(?:\.\d+)?[kmgt]|\d+[KMGT]"


@dataclass(frozen=True)
class ValueType:
    """What the value of one flag may be. The module's docstring describes `kind` and `shape`."""

    kind: str
    optional: bool = False  # `None` and the empty string mean that the flag is not set
    bounds: Mapping[str, float] = field(default_factory=dict)
    shape: Shape = ()


@functools.cache
def value_types(version: str) -> dict[str, ValueType]:
    rows = json.loads((FOLDER / "values" / f"{version}.json").read_bytes())
    return {name: ValueType(**row) for name, row in rows.items()}


def check_values(option: Option, table: FlagTable, exact: bool) -> None:
    """Raise InvalidValue for a value that vLLM would refuse.

    Fields and bounds change between versions, so they are checked only if the table is `exact`ly that of the image.
    """
    wanted = value_types(table.version).get(option.name)
    if option.key and not (wanted and wanted.shape):
        if exact and option.name != "--lora-modules":  # That flag parses its JSON itself.
            raise InvalidValue(
                f"{option.name} does not take JSON, so it has no field {quoted(option.key)}", "give it a value"
            )
    elif wanted and option.key:
        if exact:
            _check_fields(option.name, json_of(option), wanted.shape)
    elif wanted:
        for text in option.values:
            if wanted.optional and text in ("", "None"):
                continue
            if wanted.shape:
                _check_json(option.name, text, wanted, exact)
            else:
                _check_number(option.name, text, wanted, exact)


def json_of(option: Option) -> Any:
    """Return a flag's value as JSON, or None. `--flag.a.b 1` is {"a": {"b": 1}}, and `--flag.a+ x,y` is a list."""
    text = option.values[0] if option.values else ""
    if not option.key:
        return _loads(text, None)
    value = _loads(text, parse_size(text) if re.fullmatch(SUFFIXED, text) else text)
    if option.key.endswith("+"):
        value = text.split(",")
    for key in reversed(option.key.removesuffix("+").split(".")):
        value = {key: value}
    return value


def _loads(text: str, otherwise: object) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return otherwise


def _check_number(name: str, text: str, wanted: ValueType, exact: bool) -> None:
    if name == "--max-model-len" and text.strip().lower() == "auto":
        return
    try:
        suffixed = parse_size(text) if wanted.kind == "size" and re.fullmatch(SUFFIXED, text.strip()) else None
        number = suffixed if suffixed is not None else float(text) if wanted.kind == "float" else int(text)
    except ValueError:
        noun = "a number" if wanted.kind == "float" else "a whole number"
        example = "write it like 4096, 4K or 1.5g" if wanted.kind == "size" else ""
        raise InvalidValue(f"{name} {quoted(text)} is not {noun}", example) from None
    if exact and not all(getattr(operator, test)(number, limit) for test, limit in wanted.bounds.items()):
        limits = " and ".join(f"{BOUNDS[test]} {limit:g}" for test, limit in wanted.bounds.items())
        raise InvalidValue(f"{name} {quoted(text)} is out of range", f"it must be {limits}")


def _check_json(name: str, text: str, wanted: ValueType, exact: bool) -> None:
    expanded = text
    if wanted.kind == "config":  # vLLM replaces an unquoted size, such as 4k, with its number.
        sizes = re.compile(rf'("(?:[^"\\]|\\.)*")|\b(?:{SUFFIXED})\b')
        expanded = sizes.sub(lambda match: match[1] or str(parse_size(match[0])), text)
    value = _loads(expanded, text)
    if value is None and wanted.kind == "json":
        return
    if "list" in wanted.shape:
        # The server only tests `"*" in value`, which is also true of the string "*".
        if not isinstance(value, list) and text.strip() != '"*"':
            raise InvalidValue(f"{name} {quoted(text)} is not a JSON list", """write it like '["a", "b"]'""")
    elif not isinstance(value, dict):
        raise InvalidValue(f"{name} {quoted(text)} is not a JSON object", """write it like '{"key": 1}'""")
    elif exact:
        _check_fields(name, value, wanted.shape)


def _check_fields(path: str, value: Any, shape: Shape) -> None:
    """Check a JSON value and its fields against a shape. `path` names the value in vLLM's dotted form."""
    choices = [choice for each in shape if isinstance(each, Mapping) for choice in each.get("choices", ())]
    if value in choices or any(_is_of_type(value, each) for each in shape if isinstance(each, str)):
        return
    objects = [each for each in shape if isinstance(each, Mapping) and "choices" not in each]
    if not (objects and isinstance(value, dict)):
        shown = quoted(value if isinstance(value, str) else json.dumps(value))
        if choices:
            raise InvalidValue(f"{path} cannot be {shown}", suggest(str(value), map(str, choices)))
        raise InvalidValue(f"{path} {shown} is not {' or '.join(_nouns(shape))}")
    fields = objects[0].get("fields")
    for key, each in value.items():
        if fields is not None and key not in fields:
            raise InvalidValue(f"{path} has no field {quoted(key)}", suggest(key, fields, "remove it"))
        _check_fields(f"{path}.{quoted(key)}", each, fields[key] if fields else objects[0]["values"])


def _is_of_type(value: object, name: str) -> bool:
    """Whether the value converts to the type, as "3" does to a number. vLLM decides this with pydantic too."""
    try:
        TypeAdapter(TYPES[name][0]).validate_python(value)
    except ValidationError:
        return False
    return True


def _nouns(shape: Shape) -> Iterable[str]:
    """Describe each type that a shape allows, for a message."""
    return dict.fromkeys(TYPES[each if isinstance(each, str) else "dict"][1] for each in shape if each != "null")
