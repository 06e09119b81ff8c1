"""Turns `max_output_tokens` into `max_new_tokens` of vLLM's generation config, which caps every answer."""

from __future__ import annotations

import json
from dataclasses import replace

from gaudi_fleet.spec.locations import Diagnostics, Location
from gaudi_fleet.spec.option_checks import json_object
from gaudi_fleet.spec.options import Option, Options

FLAG, FIELD = "--override-generation-config", "max_new_tokens"
ROOM_TO_THINK = 8192  # what the probes allow a model that reasons


def with_output_limit(options: Options, limit: int, location: Location, report: Diagnostics) -> Options:
    """Add the limit to --override-generation-config, in its JSON or its dotted form, and keep its other fields."""
    if options.value("--reasoning-parser") and limit < ROOM_TO_THINK:
        what = "reasoning counts too, so answers and probes may be cut off before they begin"
        report.note(location, what, f"allow {ROOM_TO_THINK} or more")
    given = options.get(FLAG)
    if given and given.key:  # vLLM lets the last value of a field win.
        field = Option(FLAG, FLAG, location, ((f"{FLAG}.{FIELD}",), (str(limit),)), (str(limit),), FIELD)
        return Options((*(each for each in options if (each.name, each.key) != (FLAG, FIELD)), field))
    if given and not given.resolved:
        report.refuse(location, f"cannot be added to {FLAG}, which holds a variable", "give that flag in `args`")
        return options
    fields = json_object(given.values[0]) if given and len(given.values) == 1 else None
    if given and fields is None:
        return options  # The check of the flags says what is wrong with it.
    value = json.dumps({**(fields or {}), FIELD: limit})
    whole = replace(given or Option(FLAG, FLAG, location, ()), words=((FLAG,), (value,)), values=(value,))
    return Options(tuple(whole if each is given else each for each in options) if given else (*options, whole))
