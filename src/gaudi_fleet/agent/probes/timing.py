"""One streamed answer against the clock. The speed probe and `gaudi-fleet bench` both measure with this."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

from .failures import Broken
from .probe import CHAT, messages
from .transport import Transport


@dataclass(frozen=True)
class Timing:
    sent: float  # on the monotonic clock
    arrivals: tuple[float, ...]  # of the events that carried tokens; one event may carry several
    tokens: int
    prompt_tokens: int | None
    cached_tokens: int | None  # None if the server does not say


def time_answer(transport: Transport, model: str, prompt: str, tokens: int, timeout: float) -> Timing:
    """Asks for exactly `tokens` tokens, whatever the model would like to say."""
    body = {"model": model, "messages": messages(prompt), "max_tokens": tokens, "ignore_eos": True, "temperature": 0}
    body |= {"stream": True, "stream_options": {"include_usage": True}}
    usage: dict[str, Any] = {}
    arrivals, finished, sent = [], False, time.monotonic()
    for event in transport.stream(CHAT, body, timeout, 4 * tokens + 64):
        now = time.monotonic()
        usage = event.get("usage") or usage
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            finished = finished or bool(choice.get("finish_reason"))
            # Some servers announce the role before they have read the prompt. Later, empty text is a special token.
            if any(value for key, value in delta.items() if key != "role") or (delta and "role" not in delta):
                arrivals.append(now)
    if not finished:
        raise Broken(f"POST {CHAT}, streamed", "a finish_reason", "a cut stream: [DONE] came without one")
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    written = usage.get("completion_tokens") or len(arrivals)
    return Timing(sent, tuple(arrivals), written, usage.get("prompt_tokens"), cached)
