"""Answers Anthropic's /v1/messages in the fake vLLM server, by translating to and from chat as vLLM does."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import AsyncGenerator, Callable, Iterator

from . import prompts
from .core import Core
from .generation import Generation, Json
from .prompts import Body
from .web import Response, document

STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


async def respond(core: Core, body: Body, abandoned: Callable[[], bool]) -> Response:
    request = {**_as_chat(body), "max_tokens": prompts.required(body, "max_tokens")}
    request |= {"stream": body.get("stream"), "stream_options": {"include_usage": True}}
    generation = Generation(core, request, chat=True)
    response = await generation.respond(abandoned)
    if isinstance(response.body, str):
        return document(_whole(json.loads(response.body)))
    return Response(_Stream(len(generation.prompt.tokens)).translate(response.body), response.content_type)


def count_tokens(core: Core, body: Body) -> Response:
    count = len(prompts.chat(core, _as_chat(body)).tokens)
    return document({"input_tokens": count, "context_management": {"original_input_tokens": count}})


def _as_chat(body: Body) -> Json:
    """Translate the fields that the stand-in acts on. Like vLLM, this drops chat-only ones such as `ignore_eos`."""
    prompts.required(body, "model")
    system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
    request = {key: body[key] for key in ("temperature", "cache_salt", "chat_template_kwargs") if key in body}
    request["messages"] = [turn for each in (*system, *prompts.required(body, "messages")) for turn in _turns(each)]
    request["tools"] = [_function(tool) for tool in body.get("tools") or ()]
    if choice := body.get("tool_choice"):
        named = {"type": "function", "function": {"name": choice.get("name")}}
        request["tool_choice"] = TOOL_CHOICES.get(choice["type"], named)
    return request


def _function(tool: Json) -> Json:
    described = {"name": tool["name"], "description": tool.get("description"), "parameters": tool["input_schema"]}
    return {"type": "function", "function": described}


def _turns(message: Json) -> Iterator[Json]:
    """Yield the chat messages for one of Anthropic's, in which each result of a tool is a message of its own."""
    if isinstance(message["content"], str):
        yield message
        return
    parts = []
    for block in message["content"]:
        if block["type"] == "tool_result":
            yield {"role": "tool", "content": block.get("content")}
        elif block["type"] == "image":
            source = block["source"]
            url = source.get("url") or f"data:{source['media_type']};base64,{source['data']}"
            parts.append({"type": "image_url", "image_url": {"url": url}})
        elif block["type"] == "text":
            parts.append(block)
    if parts or message["role"] != "user":
        yield {"role": message["role"], "content": parts}


def _whole(completion: Json) -> Json:
    (choice,) = completion["choices"]
    message, content = choice["message"], []
    if message["reasoning"]:
        content.append({"type": "thinking", "thinking": message["reasoning"], "signature": os.urandom(16).hex()})
    if message["content"]:
        content.append({"type": "text", "text": message["content"]})
    for call in message.get("tool_calls", ()):
        content.append({**_tool_use(call), "input": json.loads(call["function"]["arguments"])})
    ending = {"stop_reason": STOP_REASONS[choice["finish_reason"]], "usage": _usage(completion["usage"])}
    return {**_head(completion), "content": content or [{"type": "text", "text": ""}], **ending}


def _head(completion: Json) -> Json:
    return {"id": completion["id"], "type": "message", "role": "assistant", "model": completion["model"]}


def _tool_use(call: Json) -> Json:
    return {"type": "tool_use", "id": call["id"], "name": call["function"]["name"], "input": {}}


def _usage(usage: Json) -> Json:
    """Translate token counts. Anthropic's `input_tokens` leaves out those read from the cache or written to it."""
    details = usage.get("prompt_tokens_details") or {}
    names = {"cache_read_input_tokens": "cached_tokens", "cache_creation_input_tokens": "created_cache_tokens"}
    cache = {theirs: details[ours] for theirs, ours in names.items() if details.get(ours) is not None}
    fresh = max(0, usage["prompt_tokens"] - sum(cache.values()))
    return {"input_tokens": fresh, "output_tokens": usage["completion_tokens"], **cache}


class _Stream:
    """Turns the chunks of a chat stream into Anthropic's events."""

    def __init__(self, prompt_tokens: int) -> None:
        self._prompt_tokens = prompt_tokens
        self._index, self._open, self._finish = -1, "", "stop"

    async def translate(self, pieces: AsyncGenerator[str, None]) -> AsyncGenerator[str, None]:
        async with contextlib.aclosing(pieces):
            async for piece in pieces:
                for data in (line.removeprefix("data: ") for line in piece.split("\n") if line):
                    for event in [{"type": "message_stop"}] if data == "[DONE]" else self._events(json.loads(data)):
                        yield f"event: {event['type']}\ndata: {json.dumps(event, separators=(',', ':'))}\n\n"
                        if event["type"] == "error":
                            return

    def _events(self, chunk: Json) -> Iterator[Json]:
        if "error" in chunk:
            yield {"type": "error", "error": {"type": "internal_error", "message": chunk["error"]["message"]}}
        elif not chunk["choices"]:
            yield from self._close()
            ending = {"stop_reason": STOP_REASONS[self._finish], "stop_sequence": None}
            yield {"type": "message_delta", "delta": ending, "usage": _usage(chunk["usage"])}
        elif "role" in chunk["choices"][0]["delta"]:
            usage = {"input_tokens": self._prompt_tokens, "output_tokens": 0}
            empty: Json = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
            yield {"type": "message_start", "message": {**_head(chunk), **empty}}
        else:
            self._finish = chunk["choices"][0]["finish_reason"] or self._finish
            yield from self._content(chunk["choices"][0]["delta"])

    def _content(self, delta: Json) -> Iterator[Json]:
        for field, kind in (("reasoning", "thinking"), ("content", "text")):
            if delta.get(field):
                yield from self._begin({"type": kind, kind: ""}) if self._open != kind else ()
                yield self._delta({"type": f"{kind}_delta", kind: delta[field]})
        for call in delta.get("tool_calls", ()):
            if "id" in call:
                yield from self._begin(_tool_use(call))
            else:
                yield self._delta({"type": "input_json_delta", "partial_json": call["function"]["arguments"]})

    def _begin(self, block: Json) -> Iterator[Json]:
        yield from self._close()
        self._index, self._open = self._index + 1, block["type"]
        yield {"type": "content_block_start", "index": self._index, "content_block": block}

    def _delta(self, delta: Json) -> Json:
        return {"type": "content_block_delta", "index": self._index, "delta": delta}

    def _close(self) -> Iterator[Json]:
        if self._open == "thinking":
            yield self._delta({"type": "signature_delta", "signature": os.urandom(16).hex()})
        if self._open:
            yield {"type": "content_block_stop", "index": self._index}
