"""The pydantic types of the scalars in fleet files and recipes. Each is parsed from the text that was typed."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, PlainValidator, WithJsonSchema

from gaudi_fleet.spec import versions
from gaudi_fleet.spec.locations import quoted
from gaudi_fleet.spec.validation import InvalidValue
from gaudi_fleet.spec.yaml_reader import Null

SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
SPAN = r"([0-9]{1,9}(?:\.[0-9]+)?) ?(ms|sec|min|s|m|h|d) ?"
YES, NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0")


def json_types(*names: str) -> WithJsonSchema:
    """Declare the JSON Schema types of a field. An editor sees numbers and booleans where our reader keeps text."""
    return WithJsonSchema({"type": list(names)})


def text(value: Any) -> str:
    """Return a scalar's text, or refuse it if no process could be given it."""
    if not isinstance(value, str):
        raise InvalidValue(
            "must be text, not a list or a mapping", "put JSON, and text that holds `: `, in single quotes"
        )
    if "\0" in value:
        raise InvalidValue("holds a NUL character, which no process can be given", "remove it")
    if re.search("[\ud800-\udfff]", value):
        raise InvalidValue("holds a lone surrogate, which UTF-8 cannot encode", "write the character itself")
    return str(value)


def matching(pattern: str, kind: str, next_step: str) -> AfterValidator:
    """Return a validator that refuses text that does not match the pattern, saying that it is not `kind`."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value, re.DOTALL):
            raise InvalidValue(f"{quoted(value)} is not {kind}", next_step)
        return value

    return AfterValidator(check)


def whole_number(least: int, most: int) -> Callable[[Any], int]:
    """Return a parser for whole numbers in this range."""

    def parse(value: Any) -> int:
        match = re.fullmatch(r"\+?([0-9]{1,9})(\.0)?", text(value).strip())
        if not match or not least <= int(match[1]) <= most:
            raise InvalidValue(f"{quoted(value)} is not a whole number from {least} to {most}")
        return int(match[1])

    return parse


def seconds_in(typed: str) -> float:
    """Parse a duration of any length."""
    typed = typed.strip()
    spans = typed + "s" if re.fullmatch(r"[0-9.]+", typed) else typed
    if not re.fullmatch(f"(?:{SPAN})+", spans):
        raise InvalidValue(
            f"{quoted(typed)} is not a duration", "write seconds, or a unit: 1800, 250ms, 90s, 30m, 1h30m"
        )
    return sum(float(number) * SECONDS[unit] for number, unit in re.findall(SPAN, spans))


def _duration(value: Any) -> float:
    seconds = seconds_in(typed := text(value).strip())
    if not 0.001 <= seconds <= 7 * SECONDS["d"]:
        raise InvalidValue(f"{quoted(typed)} is out of range", "use 1ms to 7d")
    return seconds


def _switch(value: Any) -> bool:
    if text(value).lower() not in YES + NO:
        raise InvalidValue(f"{quoted(value)} is neither true nor false")
    return value.lower() in YES


def _version(value: Any) -> str:
    if version := versions.parse(text(value)):
        return version
    raise InvalidValue(f"{quoted(value)} is not a vllm-gaudi version", "write it like v0.30.0")


def nulls_as_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {text(key): nulls_as_none(each) for key, each in value.items()}
    if isinstance(value, list):
        return [nulls_as_none(each) for each in value]
    return None if isinstance(value, Null) else text(value)


Text = Annotated[str, PlainValidator(text), json_types("string", "number", "boolean")]
NonEmptyText = Annotated[Text, matching(".+", "allowed to be empty", "fill it in")]
Duration = Annotated[float, PlainValidator(_duration), json_types("string", "number")]
Switch = Annotated[bool, PlainValidator(_switch), json_types("boolean", "string")]
Version = Annotated[str, PlainValidator(_version), json_types("string")]
FixId = Annotated[Text, matching(r"\w[\w.-]*", "the id of a fix", "write it like prompt-order")]
EnvName = Annotated[
    Text,
    matching("[A-Za-z_][A-Za-z0-9_]*", "a name that a shell can export", "write NAME: value, in letters, digits and _"),
]
Env = Annotated[
    dict[EnvName, Annotated[Text | None, BeforeValidator(lambda value: None if isinstance(value, Null) else value)]],
    WithJsonSchema({"type": "object", "additionalProperties": {"type": ["string", "number", "boolean", "null"]}}),
]
# The probes check their own names and settings.
Probes = dict[Text, Annotated[Any, AfterValidator(nulls_as_none)]]
