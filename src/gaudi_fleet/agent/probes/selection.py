"""Chooses which probes (test requests) an engine must answer, from its features and the `probes:` settings in YAML.

The settings come from the model's recipe and from the service.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..model.probes import Choice, EngineFeatures, Mode, Suite
from . import custom, settings
from .builtin import PROBES, probe_for
from .settings import SettingError

CUSTOM_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def choose(subject: EngineFeatures, *layers: Mapping[str, Any]) -> Suite:
    """Build the suite. Each layer maps a probe's name to a mode or to settings, and later layers win, key by key.

    A probe that does not apply to the engine is left out, whatever its mode. A bad entry raises `SettingError`.
    """
    entries: dict[str, dict[str, Any]] = {name: {} for name in PROBES}
    for layer in layers:
        for name, entry in layer.items():
            given = entry if isinstance(entry, Mapping) else {"mode": entry}
            if name not in entries:
                _check_new_name(str(name), given, entries)
            entries.setdefault(str(name), {}).update(_read(str(name), given, mode_only=given is not entry))
    choices = []
    for name, values in entries.items():
        probe = probe_for(name)
        is_on = probe.by_default(subject) or any(name in layer for layer in layers)
        mode = values.pop("mode", probe.mode if is_on else Mode.OFF)
        if probe is custom.PROBE:
            custom.validate(name, values, subject)
        if probe.applies(subject, probe.with_defaults(values, subject)):
            choices.append(Choice(name, mode, values))
    return Suite(subject, tuple(choices))


def _check_new_name(name: str, given: Mapping[str, Any], known: Iterable[str]) -> None:
    """Accept a name that is not built in only for a custom probe, so that a misspelling is an error."""
    if not given.keys() & custom.PROBE.settings.keys():
        advice = "a probe of your own needs question and answer, or command"
        raise SettingError(name, None, f"no probe is called {name!r}; {_suggest(name, known)} ({advice})")
    if not CUSTOM_NAME.fullmatch(name):
        raise SettingError(name, None, f"{name!r} cannot name a probe; use up to 64 letters, digits and - _ .")


def _read(name: str, given: Mapping[str, Any], *, mode_only: bool) -> dict[str, Any]:
    """Parse one probe's entry. `mode_only` means that it was written as a bare mode, such as `vision: warn`."""
    readers: dict[str, Callable[[Any], Any]] = {"mode": settings.mode}
    readers |= {key: setting.read for key, setting in probe_for(name).all_settings.items()}
    values = {}
    for key, value in given.items():
        if key not in readers:
            raise SettingError(name, str(key), f"{name} has no setting {key!r}; {_suggest(str(key), readers)}")
        try:
            values[key] = readers[key](value)
        except ValueError as error:
            near = _nearest(str(value), ("block", "warn", "off")) if key == "mode" else None
            problem = f"wanted {error}, got {value!r}" + (f"; did you mean {near}?" if near else "")
            raise SettingError(name, None if mode_only else key, problem) from None
    return values


def _nearest(word: str, known: Iterable[str]) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(word, list(known), n=1)), None)


def _suggest(word: str, known: Iterable[str]) -> str:
    near = _nearest(word, known)
    return f"did you mean {near}?" if near else f"choose from {', '.join(known)}"
