"""Implements vLLM's ToolParser for Llama 4: finds a reply's tool calls and gives their arguments the schema's types.

It drops the parallel calls that LLAMA4_TOOL_CALL_POLICY does not allow.
"""

import json
from collections.abc import Iterator
from typing import Any

from vllm.entrypoints.chat_utils import make_tool_call_id
from vllm.logger import init_logger
from vllm.tool_parsers import ToolParser

# These moved between releases; this module of vLLM's imports them from the right place in each.
from vllm.tool_parsers.hermes_tool_parser import (
    DeltaFunctionCall,
    DeltaMessage,
    DeltaToolCall,
    ExtractedToolCallInformation,
    FunctionCall,
    ToolCall,
)
from vllm.tool_parsers.utils import coerce_to_schema_type, extract_types_from_schema, find_tool_properties

from .literals import Call
from .policy import SETTING, policy_from_environment
from .reader import Reader

logger = init_logger("vllm.tool_parsers.llama4_lenient")


class LenientParser(ToolParser):  # type: ignore[misc]
    """One instance serves one stream."""

    def __init__(self, tokenizer: Any, tools: Any = None) -> None:
        super().__init__(tokenizer, tools)
        self._names = [getattr(tool, "function", tool).name for tool in self.tools]
        self._keeps = policy_from_environment()
        self._stream = Reader(self._names)
        self._streamed: list[str] = []  # the name of every call that the stream has had, kept or not

    def extract_tool_calls(self, model_output: str, request: Any) -> Any:
        prose, found = Reader(self._names).feed(model_output, is_last=True)
        calls = [ToolCall(function=FunctionCall(**fields)) for _, fields in self._kept(found, [])]
        content = (prose if prose.strip() else None) if calls else model_output
        return ExtractedToolCallInformation(tools_called=bool(calls), tool_calls=calls, content=content)

    def extract_tool_calls_streaming(self, previous_text: str, current_text: str, delta_text: str, *_: Any) -> Any:
        return self._extended(None, *self._stream.feed(delta_text))

    def last_delta(self, delta: Any) -> Any:
        """Add all that is still held back to the stream's last delta, which may be None."""
        return self._extended(delta, *self._stream.feed("", is_last=True))

    def _extended(self, delta: Any, prose: str, found: list[Call]) -> Any:
        calls = [
            DeltaToolCall(index=index, id=make_tool_call_id(), type="function", function=DeltaFunctionCall(**fields))
            for index, fields in self._kept(found, self._streamed)
        ]
        if not (prose or calls):
            return delta
        delta = delta or DeltaMessage()
        if prose:
            delta.content = (delta.content or "") + prose
        if calls:
            delta.tool_calls = [*delta.tool_calls, *calls]
        return delta

    def _kept(self, calls: list[Call], names: list[str]) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield the index, name and arguments of each call that is kept. No policy keeps one after dropping one."""
        for call in calls:
            names.append(call.name)
            if self._keeps(names):
                yield len(names) - 1, {"name": call.name, "arguments": self._arguments(call)}
            else:
                logger.info("Dropped a parallel call of %s, as %s asks", call.name, SETTING)

    def _arguments(self, call: Call) -> str:
        properties = find_tool_properties(self.tools, call.name)
        # A surplus positional argument gets a name that the client will refuse, and is not dropped in silence.
        names = [name for name in properties if name not in call.keywords]
        names += [f"argument_{number + 1}" for number in range(len(names), len(call.positional))]
        arguments = dict(zip(names, call.positional, strict=False)) | call.keywords
        return json.dumps(typed(arguments, {"properties": properties}), ensure_ascii=False)


def typed(value: Any, schema: Any) -> Any:
    """Convert "3" where the schema wants a number, 3 where it wants only a string, and so on at every depth."""
    if not isinstance(schema, dict):
        return value
    types = set(extract_types_from_schema(schema)) if schema.keys() & {"type", "enum", "anyOf", "oneOf"} else set()
    if "string" in types and _allows_only_string_or_null(schema) and not isinstance(value, str | None):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, str) and types and "string" not in types:
        value = coerce_to_schema_type(value, list(types))
    if isinstance(value, dict):
        return {name: typed(each, schema.get("properties", {}).get(name)) for name, each in value.items()}
    if isinstance(value, list):
        return [typed(each, schema.get("items")) for each in value]
    return value


def _allows_only_string_or_null(schema: Any) -> bool:
    """vLLM's list of types cannot tell: it also has "string" for a schema that it cannot see into, such as a `$ref`."""
    if not isinstance(schema, dict):
        return False
    if declared := schema.get("type"):
        return all(name in ("string", "null") for name in (declared if isinstance(declared, list) else [declared]))
    if isinstance(values := schema.get("enum"), list) and values:
        return all(isinstance(each, str | None) for each in values)
    choices = schema.get("anyOf") or schema.get("oneOf")
    return isinstance(choices, list) and bool(choices) and all(map(_allows_only_string_or_null, choices))
