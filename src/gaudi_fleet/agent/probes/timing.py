"""Sends one streamed chat request to an LLM server, and records when each token arrives.

The `speed` probe (a check of a vLLM engine) and `gaudi-fleet bench` both measure with this.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .failures import InvalidReply, UnterminatedStream
from .http import Transport
from .probe import CHAT, messages

# The parameters that a server may refuse, in the order in which they are dropped, each with the note that says so.
OPTIONAL = {
    "ignore_eos": "the server fails with ignore_eos, so it was left out, and answers may end early",
    "stream_options": "the server refuses stream_options, so it was left out",
    "temperature": "the server refuses a temperature of 0, so its own was used",
    "max_tokens": "the server refuses max_tokens, so max_completion_tokens was sent",
}
NO_DONE = "the server's streams lack the closing [DONE], so one that had its finish_reason was taken as whole"
NO_FINISH = "the server's streams lack a finish_reason, so one that had its tokens and [DONE] was taken as whole"

Event = Mapping[str, Any]


@dataclass(frozen=True)
class Dialect:
    """The allowances for a server that is not vLLM. Without them, a stream needs both its finish_reason and [DONE]."""

    left_out: tuple[str, ...] = ()  # the parameters in OPTIONAL that are not sent


@dataclass(frozen=True)
class Timing:
    """When a request was sent and its tokens arrived, with the server's token counts."""

    sent: float  # on the monotonic clock
    arrivals: tuple[float, ...]  # of the events that carried tokens; one event may carry several
    tokens: int
    prompt_tokens: int | None
    cached_tokens: int | None  # None if the server does not say
    notes: tuple[str, ...] = ()  # how the server differed from vLLM


def time_answer(
    transport: Transport, model: str, prompt: str, tokens: int, timeout: float, dialect: Dialect | None = None
) -> Timing:
    """Ask for exactly `tokens` tokens, ignoring the end of the model's answer, and record when they arrive."""
    left_out = dialect.left_out if dialect else ()
    body, notes = _body(model, prompt, tokens, left_out), [OPTIONAL[name] for name in left_out]
    counts: dict[str, int] = {}
    deltas: list[tuple[float, bool]] = []
    finished, sent = False, time.monotonic()
    try:
        for event in transport.stream(CHAT, body, timeout, 4 * tokens + 64):
            now = time.monotonic()
            counts |= _counts(event)
            for choice in event.get("choices") or ():
                delta = choice.get("delta") or {}
                finished = finished or bool(choice.get("finish_reason"))
                has_text = any(value for key, value in delta.items() if key != "role")
                # A delta with only the role is not a token: some servers send it before they read the prompt.
                if has_text or (delta and "role" not in delta):
                    deltas.append((now, has_text))
    except UnterminatedStream:
        if not (dialect and finished):
            raise
        notes.append(NO_DONE)
    counted = counts.get("written")
    arrivals = _arrivals(deltas, counted or tokens)
    if not finished:
        if not (dialect and (counted or len(arrivals)) >= tokens):
            raise InvalidReply(f"POST {CHAT}, streamed", "a finish_reason", "a cut stream: [DONE] came without one")
        notes.append(NO_FINISH)
    return Timing(
        sent, arrivals, counted or len(arrivals), counts.get("read") or None, counts.get("cached"), tuple(notes)
    )


def _body(model: str, prompt: str, tokens: int, left_out: Sequence[str]) -> dict[str, Any]:
    limit = "max_completion_tokens" if "max_tokens" in left_out else "max_tokens"
    body = {"model": model, "messages": messages(prompt), limit: tokens, "ignore_eos": True, "temperature": 0}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    return {name: value for name, value in body.items() if name not in left_out}


def _arrivals(deltas: Sequence[tuple[float, bool]], tokens: int) -> tuple[float, ...]:
    """Return the times at which tokens arrived.

    A delta with no text is a special token, unless there are more deltas than tokens, in which case it is padding.
    """
    return tuple(at for at, has_text in deltas if has_text or len(deltas) <= tokens)


def _counts(event: Event) -> dict[str, int]:
    """Return the counts of tokens read, cached and written that this event holds, wherever the server puts them."""
    holders = (event, *(event.get("choices") or ()), event.get("x_groq") or {})
    if usage := next((holder["usage"] for holder in holders if holder.get("usage")), None):
        details = usage.get("prompt_tokens_details") or {}
        found = {
            "read": usage.get("prompt_tokens", usage.get("input_tokens")),
            "cached": details.get("cached_tokens", usage.get("prompt_cache_hit_tokens")),
            "written": usage.get("completion_tokens", usage.get("output_tokens")),
        }
    elif timings := event.get("timings"):  # This is llama.cpp's form, whose prompt_n excludes cached tokens.
        read = (timings.get("prompt_n") or 0) + (timings.get("cache_n") or 0)
        found = {"read": read, "cached": timings.get("cache_n"), "written": timings.get("predicted_n")}
    else:
        return {}
    return {name: int(count) for name, count in found.items() if count is not None}
