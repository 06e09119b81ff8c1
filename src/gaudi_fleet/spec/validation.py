"""Validates part of a YAML file with a pydantic model, and turns pydantic's errors into our messages."""

from __future__ import annotations

import functools
import operator
import typing
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from gaudi_fleet.errors import suggest
from gaudi_fleet.spec.locations import Diagnostics, Location, quoted
from gaudi_fleet.spec.yaml_reader import Null

MAPPING = ("must be a mapping", "write `key: value`, with a space after the colon")
WORDING = {
    "dict_type": MAPPING,
    "model_type": MAPPING,
    "tuple_type": ("must be a list", "write [one, two]"),
    "too_short": ("must not be empty", "add an item, or remove the key"),
}


class InvalidValue(ValueError):
    """A value is not acceptable. The arguments are what is wrong and, optionally, the next step."""


class Section(BaseModel):
    """The base of every mapping in a file. A key with no value counts as not given."""

    # Fields have a `description`, because `use_attribute_docstrings` parses each class's source at every start.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {key: value for key, value in data.items() if not (isinstance(value, Null) and key in cls.model_fields)}


Model = TypeVar("Model", bound=Section)


def validate(model: type[Model], location: Location, report: Diagnostics) -> Model | None:
    """Report every wrong key, then validate again without those keys, so that later checks can still run."""
    data = location.node.plain()
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        errors = failure.errors()
    for error in errors:
        _report(error, model, location, report)
    if not isinstance(data, dict):
        return None
    wrong = {key for error in errors for key in error["loc"][:1]}
    try:
        return model.model_validate({key: value for key, value in data.items() if key not in wrong})
    except ValidationError:
        return None


def _report(error: ErrorDetails, model: type[Section], root: Location, report: Diagnostics) -> None:
    steps = list(error["loc"])
    if steps[-1:] == ["[key]"] and error["type"] != "extra_forbidden":  # pydantic's mark for a wrong key
        steps.pop()
    location: Location = functools.reduce(operator.truediv, steps, root)
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, InvalidValue):
        report.refuse(location, *cause.args)
    elif error["type"] == "extra_forbidden":
        report.refuse(location, "unknown key", suggest(str(steps[-1]), _keys(model, steps[:-1])))
    elif error["type"] == "missing":
        report.refuse(location, "is missing", "add it")
    elif error["type"] == "literal_error" and isinstance(error["input"], str):
        report.refuse(location, f"{quoted(error['input'])} is not known", f"use {error['ctx']['expected']}")
    else:
        report.refuse(location, *WORDING.get(error["type"], (error["msg"].replace("Input should", "must"),)))


def _keys(model: type[Section], steps: list[str | int]) -> list[str]:
    """Return the keys of the section that these steps lead to."""
    for step in steps:
        if isinstance(step, str) and step in model.model_fields:
            model = _section_in(model.model_fields[step].annotation) or model
    return list(model.model_fields)


def _section_in(annotation: Any) -> type[Section] | None:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(_section_in, typing.get_args(annotation))), None)
