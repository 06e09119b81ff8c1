"""Implements `logit_bias`, `min_tokens` and `min_p` as logits processors that are built anew for each sampling call.

Their tensor shapes depend on the batch's bucket (its padded size) alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
import torch
from fixkit.card import padded, upload
from fixkit.requests import Draw

# These are the limits of vLLM's own newer runner. A longer list still works here, in a wider graph.
BIASED_TOKENS = 1024
STOP_TOKENS = 128


@dataclass
class Offsets:
    """Adds each row's `amounts` to the logits of its `tokens`."""

    tokens: torch.Tensor
    amounts: torch.Tensor

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        tokens = self.tokens.long()
        return logits.scatter(-1, tokens, logits.gather(-1, tokens) + self.amounts)


@dataclass
class Ban:
    stop_tokens: Offsets

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        allowed = self.stop_tokens.apply(logits)
        # A finished grammar allows nothing but a stop token; with that banned too, any token could be drawn.
        return torch.where(allowed.amax(dim=-1, keepdim=True) > -torch.inf, allowed, logits)


@dataclass
class MinP:
    share: torch.Tensor

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        relative = (logits - logits.amax(dim=-1, keepdim=True)).exp()
        return logits.masked_fill(relative < self.share, -torch.inf)


class TokenList:
    """One request's offsets as arrays, which a step copies into its table without a loop in Python."""

    def __init__(self, amounts: Mapping[int, float], vocab_size: int) -> None:
        known = {token: amount for token, amount in amounts.items() if 0 <= token < vocab_size}
        self.tokens = numpy.fromiter(known, numpy.int32)
        self.amounts = numpy.fromiter(known.values(), numpy.float32)


def for_draws(
    draws: Sequence[Draw], rows: int, vocab_size: int, device: torch.device
) -> tuple[list[Offsets | Ban], list[MinP]]:
    """The processors that can change the best token, and those that cannot.

    If any row needs one of the three, all three run, so that a bucket has one more graph and not seven.
    """
    draws = [draw for draw in draws if draw.params.logit_bias or draw.params.min_p or _is_too_short(draw)]
    if not draws:
        return [], []

    biases, bans, share = {}, {}, numpy.zeros((rows, 1), numpy.float32)
    for draw in draws:
        biases[draw.row], stop_tokens = _token_lists(draw.request, vocab_size)
        if _is_too_short(draw):
            bans[draw.row] = stop_tokens
        share[draw.row] = draw.params.min_p

    def offsets(lists: Mapping[int, TokenList], width: int) -> Offsets:
        tokens = padded({row: each.tokens for row, each in lists.items()}, rows, width, numpy.int32)
        amounts = padded({row: each.amounts for row, each in lists.items()}, rows, width, numpy.float32)
        return Offsets(upload(tokens, device), upload(amounts, device))

    return [offsets(biases, BIASED_TOKENS), Ban(offsets(bans, STOP_TOKENS))], [MinP(upload(share, device))]


def _is_too_short(draw: Draw) -> bool:
    return bool(draw.outputs_so_far < draw.params.min_tokens)


def _token_lists(request: Any, vocab_size: int) -> tuple[TokenList, TokenList]:
    """The request's bias, and the ban on its stop tokens. They are made once, and kept on the request."""
    if not hasattr(request, "_fleet_token_lists"):
        params = request.sampling_params
        request._fleet_token_lists = (
            TokenList(params.logit_bias or {}, vocab_size),
            TokenList(dict.fromkeys(params.all_stop_token_ids, -torch.inf), vocab_size),
        )
    lists: tuple[TokenList, TokenList] = request._fleet_token_lists
    return lists
