"""Makes up the fake vLLM server's tool calls and JSON answers, with values taken from the prompt."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .core import Core
from .prompts import Body, Prompt

GEMMA_QUOTE = '<|"|>'
BLANKS: dict[str, Any] = {"integer": 1, "number": 1.0, "boolean": True, "null": None}


@dataclass(frozen=True)
class EngineToolCall:
    name: str
    arguments: str  # as the parser delivers them
    written: str  # the whole call as the model wrote it


def choose(core: Core, body: Body, prompt: Prompt) -> EngineToolCall | None:
    """Return the tool call that answers this request, or None for an answer in prose."""
    functions = [tool["function"] for tool in body.get("tools") or ()]
    choice = body.get("tool_choice") or "auto"
    if isinstance(choice, dict):
        functions = [function for function in functions if function["name"] == choice["function"]["name"]]
    if not functions or choice == "none" or (choice != "auto" and "forced-prose" in core.faults):
        return None
    words = _words(prompt.question[-2000:])
    overlaps = [len(words & _words(f"{f['name']} {f.get('description', '')}")) for f in functions]
    free = choice == "auto" or "no-tool-grammar" in core.faults
    if free and (prompt.after_tool or not (max(overlaps) or words & {"tool", "tools", "call", "function"})):
        return None
    function = functions[overlaps.index(max(overlaps))]
    arguments = fill(function.get("parameters") or {"type": "object"}, prompt.question)
    if "tool-bad-arguments" in core.faults:
        arguments = {f"{key}_name": value for key, value in arguments.items()}
    if "over-escape" in core.faults and choice == "auto":
        arguments = {k: v.replace('"', '\\"') if isinstance(v, str) else v for k, v in arguments.items()}
    written = _in_own_syntax(core.launch.flags.tool_call_parser, function["name"], arguments)
    if "stream-drops-escapes" in core.faults and body.get("stream"):
        arguments = {k: re.sub(r"[\\\n]", "", v) if isinstance(v, str) else v for k, v in arguments.items()}
    return EngineToolCall(function["name"], json.dumps(arguments), written)


def _in_own_syntax(parser: str | None, name: str, arguments: Mapping[str, Any]) -> str:
    """Write a call in the syntax that vLLM's parser of this name reads. Only the default, Hermes, escapes strings."""

    def value(given: Any, quote: str = "") -> str:
        return f"{quote}{given}{quote}" if isinstance(given, str) else json.dumps(given)

    if parser == "gemma4":
        fields = ",".join(f"{key}:{value(given, GEMMA_QUOTE)}" for key, given in arguments.items())
        return f"<|tool_call>call:{name}{{{fields}}}<tool_call|>"
    if parser == "poolside_v1":
        pairs = (f"<arg_key>{key}</arg_key><arg_value>{value(given)}</arg_value>" for key, given in arguments.items())
        return f"<tool_call>{name}{''.join(pairs)}</tool_call>"
    return f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"


def fill(schema: Mapping[str, Any], text: str, key: str = "") -> Any:
    """Return a value that fits a JSON schema, with strings taken from the text where it has fitting ones."""
    kind = schema.get("type", "object" if "properties" in schema else "string")
    kind = kind[0] if isinstance(kind, list) else kind
    if options := schema.get("enum") or ([schema["const"]] if "const" in schema else None):
        return next((option for option in options if str(option) in text), options[0])
    if kind == "object":
        return {name: fill(inner, text, name) for name, inner in schema.get("properties", {}).items()}
    if kind == "array":
        return [fill(schema.get("items", {}), text, key)]
    if kind != "string":
        return schema.get("minimum", BLANKS[kind])
    tagged = re.search(rf"<{re.escape(key)}>(.*?)</{re.escape(key)}>", text, re.DOTALL)
    place = re.search(r"\b(?:in|for|at|of) ([A-Z]\w+(?: [A-Z]\w+)*)", text)
    found = tagged or place
    return (found[1] if found else "Paris")[: schema.get("maxLength")]


def _words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{4,}", text.lower()))
