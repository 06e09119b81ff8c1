"""Works out how many paragraphs of filler make a prompt of a given size, in the engine's own tokens."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from .failures import HttpError
from .probe import NOT_ROUTED, ProbeClient, messages

SAMPLE = 4  # paragraphs


@dataclass(frozen=True)
class PromptSize:
    """The size of a prompt as a linear function of its number of paragraphs."""

    overhead: float  # the tokens of the chat template and of the words around the filler
    per_paragraph: float
    server_limit: int | None  # the context that /tokenize reports, if the server has that route

    def paragraphs_within(self, tokens: int) -> int:
        return max(0, int((tokens - self.overhead) / self.per_paragraph))

    def tokens(self, paragraphs: int) -> int:
        return round(self.overhead + paragraphs * self.per_paragraph)


def measure(client: ProbeClient, prompt: Callable[[int], str]) -> PromptSize:
    """Count the tokens of two samples. `prompt` takes a number of paragraphs, and must vary in nothing else."""
    # Neither sample is empty: a join that tokenizes differently would be multiplied by thousands of paragraphs.
    single, limit = _count(client, prompt(SAMPLE))
    each = (_count(client, prompt(2 * SAMPLE))[0] - single) / SAMPLE
    return PromptSize(single - SAMPLE * each, each, limit)


def _count(client: ProbeClient, prompt: str) -> tuple[int, int | None]:
    """Return the prompt's tokens and the server's context limit. Without /tokenize, send it and read the usage."""
    try:
        counted = client.post("/tokenize", messages=messages(prompt))
    except HttpError as error:
        if error.status not in NOT_ROUTED:
            raise
        return client.chat(prompt, max_tokens=1).prompt_tokens or len(prompt) // 3, None
    return counted["count"], counted.get("max_model_len")
