"""Checks an image's name by the grammar of Docker's `distribution/reference`: [REGISTRY[:PORT]/]PATH[:TAG]."""

from __future__ import annotations

import re

from gaudi_fleet.spec.locations import quoted
from gaudi_fleet.spec.validation import InvalidValue

LABEL = "[A-Za-z0-9](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
REGISTRY = re.compile(rf"(?:{LABEL}(?:\.{LABEL})*|\[[0-9A-Fa-f:]+\])(?::[0-9]+)?")
COMPONENT = re.compile("[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*")
TAG = re.compile("[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
LONGEST = 255


def check_image_name(name: str) -> None:
    """Raise InvalidValue for a name, without its digest, that `docker pull` would refuse."""
    wrong = f"{quoted(name)} is not the name of an image"
    if not name or "//" in name:
        raise InvalidValue(wrong, "write REGISTRY/NAME@sha256:DIGEST")
    first, slash, rest = name.partition("/")
    # Any other first part is a Docker Hub name. A recent Docker would try one with capitals as a host, and fail.
    has_registry = slash and (re.search("[.:]", first) or first == "localhost")
    registry, (path, colon, tag) = (first, rest.partition(":")) if has_registry else ("", name.partition(":"))
    if registry and not (REGISTRY.fullmatch(registry) or COMPONENT.fullmatch(registry)):
        raise InvalidValue(f"{wrong}: {quoted(registry)} is not a registry", "write HOST or HOST:PORT")
    if path != path.lower():
        lowered = f"{registry}{'/' if registry else ''}{path.lower()}{colon}{tag}"
        raise InvalidValue(f"{wrong}: the part after the registry must be in lower case", f"write {quoted(lowered)}")
    if not all(COMPONENT.fullmatch(component) for component in path.split("/")):
        raise InvalidValue(
            wrong, "between slashes use a-z and 0-9, joined by one dot, one or two underscores, or hyphens"
        )
    if colon and not TAG.fullmatch(tag):
        raise InvalidValue(
            f"{wrong}: {quoted(tag)} is not a tag", "use up to 128 letters, digits and _ . -, or leave it out"
        )
    if len(path) > LONGEST:
        raise InvalidValue(f"{wrong}: it is longer than {LONGEST} characters", "shorten it")
