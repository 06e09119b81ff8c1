"""Delays the prefill chunks of a long prompt, so that they take only a set share of the time and others can decode.

Each delay is worked out from how long the step with the last chunk took.
"""

import math
import os
import time
from dataclasses import dataclass, field

PREFIX = "VLLM_LONG_PREFILL_"


@dataclass
class Pacer:
    share: float
    min_tokens: float
    holds_in_flight: bool

    _scheduled_at: dict[int, float] = field(default_factory=dict)  # for each long step that has not completed
    _last_completed_at: float = -math.inf
    _held_until: float = -math.inf

    @classmethod
    def from_environment(cls) -> "Pacer | None":
        """Return None if long prompts are to have all the time that they can take."""
        share = _setting("SHARE", default=0, most=1)
        min_tokens = _setting("MIN_TOKENS", default=65_536, most=math.inf)
        holds_in_flight = _setting("SHARE_ASYNC", default=0, most=1) > 0
        return cls(share, min_tokens, holds_in_flight) if 0 < share < 1 else None

    def is_holding(self) -> bool:
        return time.monotonic() < self._held_until or (self.holds_in_flight and bool(self._scheduled_at))

    def release(self) -> None:
        self._held_until = -math.inf

    def long_step_scheduled(self, step: int) -> None:
        self._scheduled_at[step] = time.monotonic()

    def step_completed(self, step: int) -> None:
        now = time.monotonic()
        if step in self._scheduled_at:
            # Under async scheduling a step is queued early, and starts only when the one before it completes.
            took = now - max(self._scheduled_at.pop(step), self._last_completed_at)
            self._held_until = now + took * (1 - self.share) / self.share
        self._last_completed_at = now


def _setting(name: str, *, default: float, most: float) -> float:
    text = os.environ.get(PREFIX + name, "").strip()
    try:
        value = float(text or default)
    except ValueError:
        value = math.nan
    if not 0 <= value <= most:
        raise ValueError(f"{PREFIX}{name} is {text!r}. Give a number from 0 to {most}, or leave it unset.")
    return value
