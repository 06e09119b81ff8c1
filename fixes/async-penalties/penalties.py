"""Applies the repetition, frequency and presence penalties as a logits processor whose tensor shapes are static.

It works on a padded list of the distinct tokens that each request has seen.
"""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from fixkit.card import padded, upload
from fixkit.requests import Draw

# The narrowest table. It grows fourfold when a request has seen more distinct tokens than fit.
DISTINCT_TOKENS = 1024


@dataclass
class Penalties:
    """Each row's distinct tokens, how often each is in its output, and its three settings as (setting, row, 1)."""

    tokens: torch.Tensor
    counts: torch.Tensor
    settings: torch.Tensor

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        repetition, frequency, presence = self.settings.unbind()
        tokens = self.tokens.long()
        seen = logits.gather(-1, tokens)
        seen = torch.where(seen > 0, seen / repetition, seen * repetition)
        return logits.scatter(-1, tokens, seen - frequency * self.counts - presence * self.counts.clamp(max=1))


class Tally:
    """The distinct tokens of one request, with a count of those in its output. A step adds only the newest token."""

    def __init__(self, prompt: Iterable[int]) -> None:
        self._columns = {token: column for column, token in enumerate(dict.fromkeys(prompt))}
        self._counted = 0
        self.tokens = array("i", self._columns)
        self.counts = array("f", [0]) * len(self.tokens)

    def catch_up(self, output: Sequence[int]) -> None:
        for token in output[self._counted :]:
            if token not in self._columns:
                self._columns[token] = len(self.tokens)
                self.tokens.append(token)
                self.counts.append(0)
            self.counts[self._columns[token]] += 1
        self._counted = len(output)


def for_draws(draws: Sequence[Draw], rows: int, vocab_size: int, device: torch.device) -> Penalties:
    """The processor for these draws. It leaves every other row exactly as it is."""
    tallies = {draw.row: _tally_of(draw.request, vocab_size) for draw in draws}
    tokens = padded({row: tally.tokens for row, tally in tallies.items()}, rows, DISTINCT_TOKENS, numpy.int32)
    counts = padded({row: tally.counts for row, tally in tallies.items()}, rows, DISTINCT_TOKENS, numpy.float32)
    settings = numpy.zeros((3, rows, 1), numpy.float32)
    settings[0] = 1
    for draw in draws:
        if tallies[draw.row].tokens:  # An empty row is padded with token 0, which must not be penalised.
            params = draw.params
            settings[:, draw.row, 0] = params.repetition_penalty, params.frequency_penalty, params.presence_penalty
    return Penalties(upload(tokens, device), upload(counts, device), upload(settings, device))


def _tally_of(request: Any, vocab_size: int) -> Tally:
    """The request's tally, brought up to date. It is kept on the request, and so outlasts a preemption."""
    if not hasattr(request, "_fleet_tally"):
        # Only the repetition penalty looks at the prompt, where an image's placeholder may lie beyond the vocabulary.
        prompt = request.prompt_token_ids if request.sampling_params.repetition_penalty != 1 else ()
        request._fleet_tally = Tally(token for token in prompt if 0 <= token < vocab_size)
    tally: Tally = request._fleet_tally
    tally.catch_up(request.output_token_ids)
    return tally
