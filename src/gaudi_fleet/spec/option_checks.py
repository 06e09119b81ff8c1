"""Checks the flags of `vllm serve` before any host is touched.

It refuses those that would stop the engine, and those that conflict with what gaudi-fleet sets itself.
"""

from __future__ import annotations

import json
import math
import re

from gaudi_fleet.errors import suggest
from gaudi_fleet.spec import variables, versions
from gaudi_fleet.spec.flag_values import check_values
from gaudi_fleet.spec.flags import Flag, FlagTable, parse_size
from gaudi_fleet.spec.locations import Diagnostics, Location, quoted
from gaudi_fleet.spec.options import Option, Options
from gaudi_fleet.spec.validation import InvalidValue

OURS, NO_GATE = "is set by gaudi-fleet", "leaves no plain HTTP server for the gate to probe"
REFUSED = {
    "--host": (OURS, "remove it; `allow_from` limits who reaches an engine"),
    "--port": (OURS, "remove it; clients use the service's `port`"),
    "--uds": (NO_GATE, "remove it; clients use the service's `port`"),
    "--shutdown-timeout": (OURS, "use the service's `drain_timeout`"),
    "--revision": (OURS, "use the service's `revision`"),
    "--model": (OURS, "use the recipe's `model.model_id` or `gaudi.serve_model`"),
    "--served-model-name": (OURS, "use the service's `served_names`"),
    "--api-key": ("would show in `ps`, and leaves some routes open", "use the service's `api_keys`"),
    "--hf-token": ("would show in `ps`", "use `weights.token`"),
    "--ssl-certfile": (NO_GATE, "use `tls.certificate`"),
    "--ssl-keyfile": (NO_GATE, "use `tls.certificate`"),
    "--headless": (NO_GATE, "remove it"),
    "--grpc": (NO_GATE, "remove it"),
    "--help": (NO_GATE, "remove it"),
}
PLUGINS = {"--tool-call-parser": "--tool-parser-plugin", "--reasoning-parser": "--reasoning-parser-plugin"}
PARALLELISM = tuple(f"--{kind}-parallel-size" for kind in ("tensor", "pipeline", "data", "prefill-context"))
COUNTS = (*PARALLELISM, "--max-num-seqs", "--block-size")
SIZES = ("--max-model-len", "--max-num-batched-tokens")
DEVICE_IDS = re.compile(r"[\d, ]+")
# vLLM reads the choices of these in any case, and with - for _.
LOOSE_CHOICES = ("--moe-backend", "--linear-backend", "--sparse-indexer-topk-backend")


def check_options(options: Options, table: FlagTable, version: str, report: Diagnostics, ported: bool = False) -> None:
    """Check each option's form and value, and its name too if the table is that of the image's version.

    `ported` means that the image holds a port (the cookbook's code for one model), which may register parsers that the
    table lacks.
    """
    for option in options:
        if not option.name and not option.resolved:
            continue  # It is a variable, which `setup` may set to a flag.
        try:
            _check_form(option)
            if versions.order(version) >= versions.order(table.version):
                _check_removed_device_flag(option)
            if table.version == version:
                _check_against(table, option)
                _check_choices(table, option, options, report if ported else None)
            if option.resolved and option.values and not option.key:
                _check_value(option.name, option.values[0])
            if option.resolved and option.values and not variables.has_shell_syntax(option.values[0]):
                check_values(option, table, exact=table.version == version)
        except InvalidValue as wrong:
            report.refuse(option.location, *wrong.args)
        else:
            _note_misreadings(option, options, table, report)
    auto = options.get("--enable-auto-tool-choice")
    if auto and not auto.negated and not options.get("--tool-call-parser"):
        report.refuse(auto.location, f"{auto.name} needs --tool-call-parser", "give both or neither")
    if config := options.get("--config"):
        report.note(config.location, "the flags in the file of --config are not checked, and choose no probes")


def check_cards(options: Options, cards: int, dropped_at: Location, report: Diagnostics) -> None:
    """Refuse parallel sizes whose product is not the recipe's number of cards."""
    given = [option for name in PARALLELISM if (option := options.get(name))]
    counts = [options.count(option.name) for option in given]
    ranks = math.prod(count or 0 for count in counts)
    if ranks not in (0, cards):  # 0 means that a size is not a number, which is reported elsewhere.
        flags = " with ".join(f"{option.name} {option.values[0]}" for option in given)
        report.refuse(
            next((option.location for option in given if option.location.file == dropped_at.file), None)
            or (given[0].location if given else dropped_at),
            f"{flags or f'without {PARALLELISM[0]} the engine'} uses {ranks} of the recipe's {cards} cards"
            if ranks < cards
            else f"{flags} needs {ranks} cards, and the recipe has {cards}",
            "make them agree; the cards are `gaudi.cards.total`, which you can change in a copy of the recipe",
        )


def _note_misreadings(option: Option, options: Options, table: FlagTable, report: Diagnostics) -> None:
    """Note what vLLM accepts, but may not read as its author meant."""
    if option.name in table.flags and option.typed.replace("_", "-") not in table.flags:
        what = f"vLLM {table.version} has no flag {option.typed}, and reads it as short for {option.name}"
        report.note(option.location, what, "write it in full if that is what you mean, or else remove it")
    if not option.key and any(other.key for other in options if other.name == option.name):
        what = f"vLLM drops this value, because {option.name} is also given in the dotted form"
        report.note(option.location, what, "use one of the two forms")


def _check_form(option: Option) -> None:
    """Refuse an argument that follows no flag, and the flags that gaudi-fleet cannot allow."""
    if not option.name:
        # Only the first word is quoted, because the rest may be an API key.
        first, *rest = option.typed.split() or [""]
        if rest and first.startswith("-"):
            raise InvalidValue(f"{quoted(first)} and its value are one item", "give each argument an item of its own")
        raise InvalidValue(f"{quoted(first)} follows no flag", "start with a flag; the model is not an argument")
    if option.name in REFUSED:
        why, next_step = REFUSED[option.name]
        raise InvalidValue(f"{option.name} {why}", next_step)
    if option.name == "--fail-on-environ-validation" and not option.negated:
        raise InvalidValue(
            f"{option.name} stops the engine, since vLLM does not know vllm-gaudi's variables", "remove it"
        )


def _check_removed_device_flag(option: Option) -> None:
    """Refuse the old `--device hpu`. vLLM now reads the flag as short for --device-ids, so `--device 0` does start."""
    if option.typed == "--device" and option.resolved and not DEVICE_IDS.fullmatch(" ".join(option.values)):
        what = f"{option.typed} is gone from vLLM, which would take it for {option.name}"
        raise InvalidValue(what, "remove it; vLLM finds the cards by itself, and the planner chooses which")


def _check_against(table: FlagTable, option: Option) -> None:
    """Check a flag's name and number of values against vLLM's own table."""
    found = table.matches(option.typed)
    if not found:
        next_step = suggest(option.typed, table.flags, "remove it, or name it in the service's `drop_args`")
        raise InvalidValue(f"vLLM {table.version} has no flag {quoted(option.typed)}", next_step)
    if len(found) > 1:
        raise InvalidValue(f"{option.typed} could be {' or '.join(found[:3])}", "write it in full")
    flag = table.flags[found[0]]
    if not option.resolved:
        return
    _check_value_count(flag, option)
    for adapter in option.values if flag.name == "--lora-modules" and not option.key else ():
        if not re.fullmatch("|None|[^=,]*=[^=,]*", adapter) and not {"name", "path"} <= set(json_object(adapter) or ()):
            raise InvalidValue(
                f"{flag.name} {quoted(adapter)} is not an adapter", "write NAME=PATH, or JSON with those two"
            )


def _check_choices(table: FlagTable, option: Option, options: Options, port_notes: Diagnostics | None) -> None:
    """Refuse a value that is none of a flag's choices. With `port_notes`, an unknown parser gets only a note there."""
    flag = table.flags[option.name]
    if not option.resolved or not flag.choices or options.get(PLUGINS.get(flag.name, "no plugin")):
        return  # A plugin registers parsers of its own.
    for value in option.values:
        if (value.lower().replace("-", "_") if flag.name in LOOSE_CHOICES else value) in flag.choices:
            continue
        wrong = f"vLLM {table.version} has no {flag.name} {quoted(value)}"
        if port_notes is None or flag.name not in PLUGINS:
            raise InvalidValue(wrong, suggest(re.sub(r"^(b?)fp?(16|32)$", r"\1float\2", value), flag.choices))
        port_notes.note(option.location, f"{wrong}, so the port must register it")


def _check_value_count(flag: Flag, option: Option) -> None:
    if flag.values == "0" and option.values:
        off = [alias for alias in flag.aliases if alias.startswith("--no-")]
        raise InvalidValue(f"{option.typed} takes no value", f"give it alone, or {off[0]}" if off else "give it alone")
    if flag.values in "1+" and not option.values:
        raise InvalidValue(f"{option.typed} needs a value", f"if the value starts with -, write {option.typed}=VALUE")
    if flag.values in "1?" and len(option.values) > 1:
        raise InvalidValue(
            f"{option.typed} takes one value, not {len(option.values)}", "put a value with commas in quotes"
        )


def _check_value(name: str, value: str) -> None:
    """Check the values that vLLM's parser accepts, but on which the engine would stop later."""
    given = f"{name} {quoted(value)}"
    if name in COUNTS and not (value.strip().isdecimal() and parse_size(value)):
        raise InvalidValue(f"{given} is not a whole number above 0")
    automatic = name == "--max-model-len" and value.lower() in ("auto", "-1")
    if name in SIZES and not automatic and not (parse_size(value) and re.fullmatch(r"[\d_ +]+|.*[a-zA-Z]", value)):
        raise InvalidValue(f"{given} is not a number of tokens", "write it like 131072 or 128K")
    if name == "--gpu-memory-utilization" and not 0 < (parse_size(value) or 0) <= 1:
        raise InvalidValue(f"{given} is not a fraction", "use more than 0 and at most 1, such as 0.9")
    if name == "--optimization-level" and value.strip() not in ("0", "1", "2", "3"):
        raise InvalidValue(f"{given} is not a level", "use 0, 1, 2 or 3")
    if name == "--device-ids" and not DEVICE_IDS.fullmatch(value):
        raise InvalidValue(f"{given} is not a list of numbers", "remove it; the planner chooses the cards")


def json_object(text: str) -> dict[str, object] | None:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None
