"""Turns a streamed JSON array of tool calls into OpenAI stream deltas, one for each complete call.

vLLM's own extractor parses partial JSON. It raises IndexError on an unmatched bracket, and sends arguments to the
wrong call when one delta spans two of them.
"""

import json
from typing import Any

from vllm.entrypoints.chat_utils import make_tool_call_id

# These moved between releases; this module of vLLM's imports them from the right place in each.
from vllm.tool_parsers.streaming import DeltaFunctionCall, DeltaMessage, DeltaToolCall


class CallStream:
    def __init__(self) -> None:
        self._unread = ""
        self._sent = 0

    def feed(self, text: str) -> Any | None:
        self._unread += text
        deltas = []
        while "}" in text and (call := self._next_call()) is not None:
            arguments = json.dumps(call.get("parameters", {}), ensure_ascii=False)
            function = DeltaFunctionCall(name=call["name"], arguments=arguments)
            deltas.append(DeltaToolCall(index=self._sent, id=make_tool_call_id(), type="function", function=function))
            self._sent += 1
        return DeltaMessage(tool_calls=deltas) if deltas else None

    def _next_call(self) -> dict[str, Any] | None:
        rest = self._unread.lstrip("[, \t\r\n")
        try:
            call, end = json.JSONDecoder(strict=False).raw_decode(rest)
        except ValueError:
            return None
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            return None
        self._unread = rest[end:]
        return call
