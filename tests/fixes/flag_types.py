"""Reads from real vLLM's argument parser what the value of each flag must be.

    PYTHONPATH=.cache/fixes/vllm-0.26.0 .venv-fixes/bin/python tests/fixes/flag_types.py v0.26.0

writes spec/flag_tables/values/v0.26.0.json, whose format `gaudi_fleet.spec.flag_values` describes.
"""

import dataclasses
import importlib
import importlib.util
import inspect
import json
import sys
from pathlib import Path

from pydantic import TypeAdapter

TABLES = Path(__file__).parents[2] / "src/gaudi_fleet/spec/flag_tables/values"
READERS = {
    "int": "int",
    "float": "float",
    "human_readable_int": "size",
    "human_readable_int_or_auto": "size",
    "loads": "json",
    "parse_dataclass": "config",
    "union_dict_and_str": "json",
}
EITHER = {"--pt-load-map-location"}  # JSON or plain text; the others that the parser lets be text fail later
# The parser takes any JSON for these. What they must hold is decided later, when vLLM builds its configuration.
LATER_CLASSES = {"--speculative-config": "SpeculativeConfig", "--diffusion-config": "DiffusionConfig"}
LATER_SHAPES = {
    "--allowed-headers": ["list"],
    "--allowed-methods": ["list"],
    "--allowed-origins": ["list"],
    "--limit-mm-per-prompt": [{"values": ["int", "dict"]}],
    "--media-io-kwargs": [{"values": ["dict"]}],
    "--default-mm-loras": [{"values": ["str"]}],
}


def real_parser():
    import vllm.platforms
    from vllm.platforms.cpu import CpuPlatform

    vllm.platforms.current_platform = CpuPlatform()  # the defaults ask for one, and there is no card here
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    home = "launchers" if importlib.util.find_spec("vllm.entrypoints.launchers") else "openai"
    return importlib.import_module(f"vllm.entrypoints.{home}.cli_args").make_arg_parser(FlexibleArgumentParser())


def table_of(parser):
    bounds = _bounds()
    rows = {action.option_strings[0]: _row(action, bounds) for action in parser._actions if action.option_strings}
    return {name: rows[name] for name in sorted(rows) if rows[name]}


def _row(action, bounds):
    import vllm.config

    name, reader, row = action.option_strings[0], action.type, {}
    while getattr(reader, "__name__", "") in ("_optional_type", "_parse_type"):
        if reader.__name__ == "_optional_type":
            row["optional"] = True
        reader = inspect.getclosurevars(reader).nonlocals["return_type"]
    kind = READERS.get(getattr(reader, "__name__", ""))
    if name in EITHER:
        return None
    if kind == "config":
        row["shape"] = _shape_of_class(reader.__defaults__[0])
    elif name in LATER_CLASSES:
        row["shape"] = _shape_of_class(getattr(vllm.config, LATER_CLASSES[name]))
    elif kind == "json":
        row["shape"] = LATER_SHAPES.get(name, ["dict"])
    elif kind and action.dest in bounds:
        row["bounds"] = bounds[action.dest]
    return {"kind": kind, **row} if kind else None


def _bounds():
    """The limits that vLLM's configuration classes put on numbers, for each field whose name occurs only once."""
    import vllm.config

    found = {}
    for config in {each for each in vars(vllm.config).values() if hasattr(each, "__pydantic_fields__")}:
        for name, field in config.__pydantic_fields__.items():
            limits = [dataclasses.asdict(each) for each in field.metadata if dataclasses.is_dataclass(each)]
            limits = {key: value for each in limits for key, value in each.items() if key in ("gt", "ge", "lt", "le")}
            found.setdefault(name, []).append(limits)
    return {name: limits[0] for name, limits in found.items() if len(limits) == 1 and limits[0]}


def _shape_of_class(config):
    return _shape(TypeAdapter(config).core_schema, {})


def _shape(schema, definitions):
    """Whatever passes through a function of vLLM's before it is validated may be anything, as far as we can tell."""
    kind = schema["type"]
    if kind == "definitions":
        return _shape(schema["schema"], {each["ref"]: each for each in schema["definitions"]})
    if kind == "definition-ref":
        return _shape(definitions[schema["schema_ref"]], definitions)
    if kind in ("default", "function-after"):
        return _shape(schema["schema"], definitions)
    if kind == "nullable":
        inner = _shape(schema["schema"], definitions)
        return inner if "any" in inner else [*inner, "null"]
    if kind == "union":
        return [option for each in schema["choices"] for option in _shape(each, definitions)]
    if kind == "literal":
        return [{"choices": sorted(schema["expected"], key=str)}]
    if kind == "dataclass":
        arguments = schema["schema"]
        if arguments["type"] != "dataclass-args" or schema["config"].get("extra_fields_behavior") != "forbid":
            return ["dict"]
        return [{"fields": {field["name"]: _field(field, definitions) for field in arguments["fields"]}}]
    if kind in ("set", "tuple"):
        return ["list"]
    return [kind if kind in ("int", "float", "bool", "str", "list", "dict") else "any"]


def _field(field, definitions):
    # The speculative configuration embeds those of whole models, which no command line sets.
    internal = field["name"].startswith(("target_", "draft_")) and field["name"].endswith("_config")
    return ["any"] if internal else _shape(field["schema"], definitions)


if __name__ == "__main__":
    lines = [f" {json.dumps(name)}: {json.dumps(row)}" for name, row in table_of(real_parser()).items()]
    (TABLES / f"{sys.argv[1]}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
