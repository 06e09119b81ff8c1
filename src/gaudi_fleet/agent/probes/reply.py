"""Parses a chat completion into a `Reply`, which is the same whether or not the response was streamed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: str


@dataclass(frozen=True)
class Reply:
    content: str
    reasoning: str
    calls: tuple[ToolCall, ...]
    finish: str | None  # the finish_reason
    prompt_tokens: int | None
    choice: Mapping[str, Any] = field(default_factory=dict)  # the raw `choices[0]`; empty for a streamed reply
    token_ids: tuple[int, ...] = ()  # all that the model wrote, if the request set `return_token_ids`

    @property
    def text(self) -> str:
        return self.reasoning + self.content


def from_document(document: Mapping[str, Any]) -> Reply:
    """Parse a response that was not streamed."""
    choice = document["choices"][0]
    message = choice["message"]
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    calls = tuple(ToolCall(function["name"], function["arguments"]) for function in functions)
    content, tokens = message.get("content") or "", _prompt_tokens(document)
    ids = tuple(choice.get("token_ids") or ())
    return Reply(content, _reasoning(message), calls, choice.get("finish_reason"), tokens, choice, ids)


def from_events(events: Sequence[Mapping[str, Any]]) -> Reply:
    """Assemble a reply from the events of a stream."""
    choices = [choice for event in events for choice in event["choices"]]
    deltas = [choice.get("delta") or {} for choice in choices]
    parts: dict[int, list[Mapping[str, Any]]] = {}
    for delta in deltas:
        for call in delta.get("tool_calls") or ():
            parts.setdefault(call["index"], []).append(call.get("function") or {})
    return Reply(
        content=_joined(deltas, "content"),
        reasoning="".join(map(_reasoning, deltas)),
        calls=tuple(ToolCall(_joined(pieces, "name"), _joined(pieces, "arguments")) for pieces in parts.values()),
        finish=next((choice["finish_reason"] for choice in choices if choice.get("finish_reason")), None),
        prompt_tokens=_prompt_tokens(events[-1]) if events else None,
        token_ids=tuple(token for choice in choices for token in choice.get("token_ids") or ()),
    )


def _joined(pieces: Sequence[Mapping[str, Any]], key: str) -> str:
    return "".join(piece.get(key) or "" for piece in pieces)


def _reasoning(message: Mapping[str, Any]) -> str:
    return message.get("reasoning") or message.get("reasoning_content") or ""


def _prompt_tokens(document: Mapping[str, Any]) -> int | None:
    tokens: int | None = (document.get("usage") or {}).get("prompt_tokens")
    return tokens
