"""Serializes a fleet or a service to JSON for the ledger (the deployment record that hosts keep), and reads it back.

The conversion follows the dataclasses of `spec.model`, so a new field needs only a default. It leaves out whatever is
secret, or particular to one checkout: the sources of secrets, paths on the controller, and line numbers.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

from gaudi_fleet.agent.model.protection import FINGERPRINT_LENGTH
from gaudi_fleet.spec.model import Key, Secret

T = TypeVar("T")

# Fields that are stored empty, by name. A release's `files` are large, and are kept beside the ledger in its
# `Blueprint`.
EMPTIED: Mapping[str, object] = {"where": "", "notes": [], "missing_files": [], "images": {}, "files": {}}

_adapter = functools.cache(TypeAdapter)  # Building one takes far longer than using it.


def take(value: object) -> Any:
    """Return the value as plain JSON. A secret or a path keeps its key, but with an empty value."""
    if isinstance(value, Secret):
        return {}
    if isinstance(value, Path):
        return ""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Key) and value.sha256:  # Any user of a state host can read the ledger.
        value = dataclasses.replace(value, sha256=value.sha256[:FINGERPRINT_LENGTH])
    if dataclasses.is_dataclass(value):
        ours = EMPTIED if type(value).__module__ == Secret.__module__ else {}
        names = (field.name for field in dataclasses.fields(value))
        return {name: ours[name] if name in ours else take(getattr(value, name)) for name in names}
    if isinstance(value, Mapping):
        return {key: take(item) for key, item in value.items()}
    if isinstance(value, (frozenset, set)):
        return sorted(map(take, value))
    if isinstance(value, (tuple, list)):
        return [take(item) for item in value]
    return value


def restore(kind: type[T], data: object) -> T:
    """Build a value from what `take` gave, or raise ValueError if the data has another shape."""
    adapter: TypeAdapter[T] = _adapter(cast(Any, kind))
    return adapter.validate_python(data)
