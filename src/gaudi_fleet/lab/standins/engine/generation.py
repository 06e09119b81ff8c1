"""Answers /v1/chat/completions and /v1/completions in the fake vLLM server, with fields recorded from real vLLM."""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import AsyncGenerator, Callable, Iterator
from dataclasses import replace
from typing import Any

from . import answers, logprobs, prompts, tokenizer
from .core import TOKENS_PER_SECOND, Core
from .errors import ApiError
from .middleware import Outputs
from .prompts import Body
from .tokenizer import THOUGHT_END
from .web import Response, document

Json = dict[str, Any]


class Generation:
    """Handles one request: validates it, decides its answer, and sends that whole or as a stream."""

    def __init__(self, core: Core, body: Body, *, chat: bool) -> None:
        self.core, self.body, self.chat = core, body, chat
        prompt = (prompts.chat if chat else prompts.raw)(core, body)
        prompts.check_parameters(core, body)
        if "truncate-prompt" in core.faults and len(prompt.tokens) > core.context // 2:
            kept = prompt.tokens[-core.context // 2 :]
            prompt = replace(prompt, tokens=kept, text="".join(kept))
        asked = body.get("max_completion_tokens") or body.get("max_tokens", None if chat else 16)
        room = prompts.room(core, prompt, asked)
        room = min(room, (core.launch.flags.override_generation_config or {}).get("max_new_tokens") or room)
        self.prompt = prompt
        self._trigger_faults()
        self.cached, self.added = core.prefill(prompt.tokens, body.get("cache_salt"))
        self.answer = (answers.to_chat if chat else answers.to_completion)(
            core, body, replace(prompt, cached=self.cached), room
        )
        self.id, self.created = f"{'chatcmpl' if chat else 'cmpl'}-{os.urandom(8).hex()}", int(time.time())
        self.streams_usage = bool((body.get("stream_options") or {}).get("include_usage"))

    async def respond(self, abandoned: Callable[[], bool]) -> Response:
        delay = 1.0 if "recompile" in self.core.faults and len(self.prompt.tokens) > 1500 else 0
        steps = len(self.answer.tokens) + (self.answer.finish != "length")  # The end of text is a token too.
        if "slow-seeds" in self.core.faults and self.body.get("ignore_eos") and self.body.get("seed") is not None:
            delay += steps / TOKENS_PER_SECOND
        streamed = bool(self.body.get("stream"))
        # `ignore_eos` asks for an answer that takes time. One that is not streamed and would take under a second comes
        # at once all the same, or the warm-up probe would add five seconds to every start.
        paced = bool(self.body.get("ignore_eos")) and (streamed or steps >= TOKENS_PER_SECOND)
        outputs = [Outputs(len(self.prompt.tokens), self.cached, streamed=streamed)]
        positions = self.core.decode(steps, abandoned, outputs, paced=paced, delay=delay)
        if streamed:
            return Response(self._stream(positions), "text/event-stream; charset=utf-8")
        async for _ in positions:
            pass
        return document(self._whole())

    def _trigger_faults(self) -> None:
        """Fail if this request triggers an active fault. Those that imitate a missing patch kill the engine."""
        core, flags = self.core, self.core.launch.flags
        if "die-on-prompt-logprobs" in core.faults and self.body.get("prompt_logprobs") is not None:
            raise core.die("AssertionError in the model runner, on a request with prompt_logprobs")
        if "die-on-bad-words" in core.faults and self.body.get("bad_words"):
            raise core.die("IndexError: list index out of range")
        if "error-when-full" in core.faults and core.pending >= (flags.max_num_seqs or 256):
            raise ApiError("no free slot", status=500)
        chunked = len(self.prompt.tokens) > (flags.max_num_batched_tokens or 2048)
        in_step = flags.async_scheduling is False and (flags.tensor_parallel_size or 1) > 1
        if "die-on-chunks" in core.faults and chunked and in_step:
            raise core.die("RuntimeError: [Rank:0] FATAL ERROR :: ValidateSyncInputTensors tensor_data is empty")

    def _whole(self) -> Json:
        core, body, tokens = self.core, self.body, self.answer.tokens
        of_prompt = {
            "prompt_logprobs": logprobs.of_prompt(core, body, self.prompt.tokens),
            "prompt_token_ids": self._ids(self.prompt.tokens),
        }
        said = {"message": self._message()} if self.chat else {"text": "".join(tokens), **of_prompt}
        choice = {"index": 0, **said, "logprobs": self._logprobs(tokens), "finish_reason": self.answer.finish}
        choice |= {"stop_reason": None, "token_ids": self._ids(self.answer.written)}
        return {
            **self._envelope("chat.completion", [{**choice, "routed_experts": None}]),
            "service_tier": None,
            "system_fingerprint": core.launch.fingerprint,
            "usage": self._usage(),
            **({**of_prompt, "prompt_text": None} if self.chat else {}),
            **dict.fromkeys(("kv_transfer_params", "ec_transfer_params", "metrics")),
        }

    def _message(self) -> Json:
        answer = self.answer
        reasoning = "".join(answer.tokens[: answer.reasoning]).removesuffix(THOUGHT_END)
        rest = "".join(answer.tokens[answer.reasoning :])
        message: Json = {"role": "assistant", "content": rest or (None if reasoning else "")}
        message |= dict.fromkeys(("refusal", "annotations", "audio", "function_call"))
        if answer.tool:
            message["content"] = None if self.body.get("tool_choice") in (None, "auto") else ""
            message["tool_calls"] = [self._call({"name": answer.tool, "arguments": rest})]
        return {**message, "reasoning": reasoning or None}

    async def _stream(self, positions: AsyncGenerator[range, None]) -> AsyncGenerator[str, None]:
        try:
            async with contextlib.aclosing(positions):
                async for due in positions:
                    if events := "".join(_event(chunk) for position in due for chunk in self._chunks(position)):
                        yield events
            if self.streams_usage:
                last = {"usage": self._usage(), "system_fingerprint": self.core.launch.fingerprint}
                yield _event({**self._envelope("chat.completion.chunk", []), **last})
        except ApiError as error:
            yield _event(error.body)
        except (ConnectionResetError, GeneratorExit):
            if "die-on-abort" in self.core.faults:
                self.core.die("KeyError in the model runner, for a request that was aborted")
            raise
        yield "data: [DONE]\n\n"

    def _chunks(self, position: int) -> Iterator[Json]:
        answer, kind = self.answer, "chat.completion.chunk"
        if self.chat and position == 0:
            opening = {"index": 0, "delta": {"role": "assistant", "content": ""}, "logprobs": None}
            of_prompt = {"prompt_token_ids": self._ids(self.prompt.tokens), "prompt_text": None}
            yield {**self._envelope(kind, [{**opening, "finish_reason": None}]), **of_prompt}
        pieces = answer.tokens[position : position + 1]
        last = position == len(answer.tokens) - (answer.finish == "length")
        written = answer.written[position : None if last else position + 1]
        deltas = self._deltas(position, last) if self.chat else [{}]
        # A token that a parser swallows gets a chunk only if its id is wanted.
        for delta in deltas or ([{}] if self.body.get("return_token_ids") else []):
            said = {"delta": delta} if self.chat else {"text": "".join(pieces)}
            choice = {"index": 0, **said, "logprobs": self._logprobs(pieces, position) if pieces else None}
            choice |= {"finish_reason": answer.finish, "stop_reason": None} if last else {"finish_reason": None}
            signed = {"system_fingerprint": self.core.launch.fingerprint} if last and not self.streams_usage else {}
            yield {**self._envelope(kind, [{**choice, "token_ids": self._ids(written)}]), **signed}
            written = []

    def _ids(self, pieces: list[str]) -> list[int] | None:
        return tokenizer.numbers(pieces) if self.body.get("return_token_ids") else None

    def _deltas(self, position: int, last: bool) -> list[Json]:
        answer = self.answer
        piece = "".join(answer.tokens[position : position + 1])
        if not piece or (position < answer.reasoning and piece == THOUGHT_END):
            return [{}] if last else []
        if position < answer.reasoning:
            return [{"reasoning": piece}]
        if not answer.tool:
            return [{"content": piece}]
        named = [self._call({"name": answer.tool})] if position == answer.reasoning else []
        parts = [*named, {"function": {"arguments": piece}}]
        return [{"content": None, "tool_calls": [{**part, "index": 0}]} for part in parts]

    def _call(self, function: Json) -> Json:
        return {"id": self.id.replace("-", "-tool-"), "type": "function", "function": function}

    def _logprobs(self, pieces: list[str], start: int = 0) -> Json | None:
        if self.chat:
            return logprobs.of_chat(self.core, self.body, pieces)
        return logprobs.of_completion(self.body, pieces, self.answer.predicted[start : start + len(pieces)])

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        kind = kind if self.chat else "text_completion"
        return {"id": self.id, "object": kind, "created": self.created, "model": self.core.names[0], "choices": choices}

    def _usage(self) -> Json:
        launch, read = self.core.launch, len(self.prompt.tokens)
        written = len(self.answer.tokens) + (self.answer.finish != "length")
        usage: Json = {"prompt_tokens": read, "total_tokens": read + written, "completion_tokens": written}
        details = {"cached_tokens": self.cached, "created_cache_tokens": self.added if self.chat else None}
        details |= {} if self.body.get("stream") else {"multimodal_tokens": None}
        usage["prompt_tokens_details"] = details if launch.flags.enable_prompt_tokens_details else None
        if launch.version != "0.26.0":
            thought = {"reasoning_tokens": self.answer.reasoning}
            usage["completion_tokens_details"] = thought if self.chat and launch.flags.reasoning_parser else None
        return {key: value for key, value in usage.items() if value is not None or not self.body.get("stream")}


def _event(value: Json) -> str:
    return f"data: {json.dumps(value, separators=(',', ':'))}\n\n"
