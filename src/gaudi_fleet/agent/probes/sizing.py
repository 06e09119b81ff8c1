"""How many paragraphs of filler give a prompt of a wanted size, in the engine's own tokens."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .failures import Refused
from .probe import NOT_ROUTED, Trial, messages

SAMPLE = 4  # paragraphs


@dataclass(frozen=True)
class PromptSize:
    bare: float  # the tokens of the chat template and of the words around the filler
    per_paragraph: float
    server_limit: int | None  # the context that /tokenize reports, if the server has that route

    def paragraphs_within(self, tokens: int) -> int:
        return max(0, int((tokens - self.bare) / self.per_paragraph))

    def tokens(self, paragraphs: int) -> int:
        return round(self.bare + paragraphs * self.per_paragraph)


def measure(trial: Trial, prompt: Callable[[int], str]) -> PromptSize:
    """Count the tokens of two samples. `prompt` takes a number of paragraphs, and must vary in nothing else."""
    # Neither sample is empty: a join that tokenizes differently would be multiplied by thousands of paragraphs.
    single, limit = _count(trial, prompt(SAMPLE))
    each = (_count(trial, prompt(2 * SAMPLE))[0] - single) / SAMPLE
    return PromptSize(single - SAMPLE * each, each, limit)


def _count(trial: Trial, prompt: str) -> tuple[int, int | None]:
    try:
        counted = trial.post("/tokenize", messages=messages(prompt))
    except Refused as refusal:
        if refusal.status not in NOT_ROUTED:
            raise
        return trial.chat(prompt, max_tokens=1).prompt_tokens or len(prompt) // 3, None
    return counted["count"], counted.get("max_model_len")
