"""Reads and writes the file of `gaudi-fleet reference`: a trusted engine's tokens and logprobs for some prompts.

The drift probe compares other engines with this baseline.
"""

from __future__ import annotations

import hashlib
import json
import math
from dataclasses import astuple, replace
from pathlib import Path

from gaudi_fleet.agent import codec
from gaudi_fleet.agent.model.reference import Passage, Reference
from gaudi_fleet.spec.locations import display_path, quoted
from gaudi_fleet.spec.validation import InvalidValue

FORMAT = 1
RECORD_ONE = "record one with `gaudi-fleet reference`"


def text_of(reference: Reference) -> str:
    return json.dumps({"format": FORMAT, **codec.encode(reference)}) + "\n"


def read(path: Path, model: str) -> Reference:
    """Return the reference in a file, with the file as its source. Raise InvalidValue unless it is of this model."""
    name = quoted(display_path(path))
    try:
        data = json.loads(path.read_bytes())
        reference = codec.decode(Reference, data) if data["format"] <= FORMAT else None
    except OSError as error:
        raise InvalidValue(f"{name} cannot be read: {error.strerror}", RECORD_ONE) from None
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InvalidValue(f"{name} is not a reference, or is damaged", RECORD_ONE) from None
    if reference is None:
        what = f"{name} has format {data['format']}, and this version reads up to {FORMAT}"
        raise InvalidValue(what, "upgrade gaudi-fleet")
    if not reference.passages or not all(map(_is_whole, reference.passages)):
        raise InvalidValue(f"{name} is damaged: its passages are incomplete", RECORD_ONE)
    if reference.model != model:
        raise InvalidValue(f"{name} is a reference of {quoted(reference.model)}, not of {quoted(model)}", RECORD_ONE)
    return replace(reference, source=name)


def digest(reference: Reference) -> str:
    """Hash a reference's numbers. Moving or reformatting its file changes nothing."""
    return hashlib.sha256(codec.dumps(replace(reference, source="")).encode()).hexdigest()[:12]


def _is_whole(passage: Passage) -> bool:
    return (
        len(passage.prompt) > 0
        and len(passage.continuation) == len(passage.logprobs) == passage.noise.tokens > 0
        and min(passage.prompt + passage.continuation) >= 0
        and all(map(math.isfinite, (*passage.logprobs, *astuple(passage.noise))))
    )
