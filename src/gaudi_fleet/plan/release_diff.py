"""Lists the differences in image, model, environment, flags and patches between two releases of a service.

The plan prints them to show why the service's engines restart.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from gaudi_fleet.agent.model.replica import Release
from gaudi_fleet.render.launch import DEFAULT_ENV

# Every release of format 1 got these defaults, so this list never changes. Any other default came later, and the plan
# names it as the cause of a rollout that the operator did not ask for.
ORIGINAL_DEFAULTS = (
    "HABANA_LOGS",
    "HF_HUB_OFFLINE",
    "OMPI_MCA_btl_vader_single_copy_mechanism",
    "PT_HPU_RECIPE_CACHE_CONFIG",
)


def changes(old: Release, new: Release) -> Iterator[tuple[str, str]]:
    """Yield each difference as a topic, such as `image` or `flags`, and a line of text."""
    if old.image != new.image:
        same_digest = old.image.partition("@")[2] == new.image.partition("@")[2]
        yield "image", f"{old.image} -> {new.image}" if same_digest else f"{_digest(old)} -> {_digest(new)}"
    if (old.model, old.folder, old.weights) != (new.model, new.folder, new.weights):
        yield "model", f"{old.weights or old.folder} -> {new.weights or new.folder}"
    if old.cards != new.cards:
        yield "cards", f"{old.cards} -> {new.cards}"
    defaults = {
        name: value
        for name, value in DEFAULT_ENV.items()
        if name not in (*ORIGINAL_DEFAULTS, *old.env) and new.env.get(name) == value
    }
    yield from (("env", f"{line}, a new default of gaudi-fleet") for line in _differences({}, defaults))
    yield from (("env", line) for line in _differences({**old.env, **defaults}, new.env))
    if old.args != new.args:
        yield from (
            ("flags", line) for line in _differences(_flags(old.args), _flags(new.args)) or ["in another order"]
        )
    if old.setup != new.setup:
        yield "setup", "changed"
    if old.mounts != new.mounts:
        yield "mounts", f"{', '.join(old.mounts) or 'none'} -> {', '.join(new.mounts) or 'none'}"
    if gone := [fix for fix in old.fixes if fix not in new.fixes]:
        yield "fixes", f"no longer applied: {', '.join(gone)}"
    if added := [fix for fix in new.fixes if fix not in old.fixes]:
        yield "fixes", f"added: {', '.join(added)}"
    if old.files != new.files and not gone and not added:
        yield "fixes", "their code, or a file beside the recipe, changed"
    if old.counter and new.counter and old.counter != new.counter:
        yield "usage", "the token-counting code changed in this gaudi-fleet version"
    elif old.counter != new.counter:
        yield "usage", "counted from now on, for `endpoint` or `keys`" if new.counter else "no longer counted"


def _digest(release: Release) -> str:
    return release.image.partition("@")[2][:19]


def _flags(args: Sequence[str]) -> dict[str, str]:
    """Map each flag of a command line to its values, joined by spaces."""
    flags: dict[str, list[str]] = {}
    values: list[str] = []
    for arg in args:
        if re.match(r"--?[A-Za-z]", arg):
            name, equals, value = arg.partition("=")
            values = flags[name] = [value] if equals else []
        else:
            values.append(arg)
    return {name: " ".join(values) for name, values in flags.items()}


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Return a line for each name that was added, removed or given another value."""

    def line(name: str) -> str:
        if name not in new:
            return f"{name} removed"
        return f"{name} {old[name]!r} -> {new[name]!r}" if name in old else f"{name} added: {new[name]!r}"

    return [line(name) for name in {**old, **new} if old.get(name) != new.get(name)]
