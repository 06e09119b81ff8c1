"""Answers two routes of the fake vLLM server that wrap chat: chat batches, and /v1/responses for plain text."""

from __future__ import annotations

import json
from collections.abc import Callable

from . import prompts
from .core import Core
from .errors import ApiError
from .generation import Generation, Json
from .prompts import Body
from .web import Response, document


async def batch(core: Core, body: Body, abandoned: Callable[[], bool]) -> Response:
    answers = [await _chat(core, {**body, "messages": each}, abandoned) for each in prompts.required(body, "messages")]
    choices = [{**answer["choices"][0], "index": index} for index, answer in enumerate(answers)]
    counts = ("prompt_tokens", "completion_tokens", "total_tokens")
    usage = {count: sum(answer["usage"][count] for answer in answers) for count in counts}
    return document({**answers[0], "choices": choices, "usage": usage})


async def responses(core: Core, body: Body, abandoned: Callable[[], bool]) -> Response:
    given = prompts.required(body, "input")
    messages = [{"role": "user", "content": given}] if isinstance(given, str) else given
    request = {"messages": messages, "max_tokens": body.get("max_output_tokens"), "stream": body.get("stream")}
    answer = await _chat(core, request, abandoned)
    (choice,), usage = answer["choices"], answer["usage"]
    text: Json = {"type": "output_text", "text": choice["message"]["content"] or "", "annotations": []}
    return document(
        {
            "id": answer["id"].replace("chatcmpl-", "resp_"),
            "object": "response",
            "created_at": answer["created"],
            "model": answer["model"],
            "status": "incomplete" if choice["finish_reason"] == "length" else "completed",
            "output": [{"id": "msg_0", "type": "message", "role": "assistant", "content": [text]}],
            "usage": {
                "input_tokens": usage["prompt_tokens"],
                "output_tokens": usage["completion_tokens"],
                "total_tokens": usage["total_tokens"],
            },
        }
    )


async def _chat(core: Core, body: Body, abandoned: Callable[[], bool]) -> Json:
    if body.get("stream"):
        raise ApiError("The stand-in engine does not stream on this route.", "stream")
    response = await Generation(core, body, chat=True).respond(abandoned)
    assert isinstance(response.body, str)
    answer: Json = json.loads(response.body)
    return answer
