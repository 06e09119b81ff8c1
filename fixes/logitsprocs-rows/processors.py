"""Logits processors that last for one sampling call.

Their tensors are built on the host, outside the compiled sampler, and are dense, so that their shapes depend on the
batch bucket alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from fixkit.requests import Draw


@dataclass
class Bias:
    offsets: torch.Tensor

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        return logits + self.offsets


@dataclass
class Ban:
    banned: torch.Tensor

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        allowed = logits.masked_fill(self.banned, -torch.inf)
        # A finished grammar allows nothing but a stop token; with that banned too, any token could be drawn.
        return torch.where(allowed.amax(dim=-1, keepdim=True) > -torch.inf, allowed, logits)


@dataclass
class MinP:
    share: torch.Tensor

    def apply(self, logits: torch.Tensor) -> torch.Tensor:
        relative = (logits - logits.amax(dim=-1, keepdim=True)).exp()
        return logits.masked_fill(relative < self.share, -torch.inf)


def for_draws(
    draws: Sequence[Draw], rows: int, vocab_size: int, device: torch.device
) -> tuple[list[Bias | Ban], list[MinP]]:
    """The processors that can change the best token, and those that cannot."""
    before: list[Bias | Ban] = []
    if biased := [draw for draw in draws if draw.params.logit_bias]:
        offsets = torch.zeros(rows, vocab_size, dtype=torch.float32, device="cpu")
        for draw in biased:
            bias = {token: value for token, value in draw.params.logit_bias.items() if 0 <= token < vocab_size}
            offsets[draw.row, list(bias)] = offsets.new_tensor(list(bias.values()))
        before.append(Bias(offsets.to(device)))

    if unfinished := [draw for draw in draws if draw.outputs_so_far < draw.params.min_tokens]:
        banned = torch.zeros(rows, vocab_size, dtype=torch.bool, device="cpu")
        for draw in unfinished:
            banned[draw.row, [token for token in draw.params.all_stop_token_ids if 0 <= token < vocab_size]] = True
        before.append(Ban(banned.to(device)))

    after = []
    if any(draw.params.min_p for draw in draws):
        share = torch.zeros(rows, 1, dtype=torch.float32, device="cpu")
        for draw in draws:
            share[draw.row] = draw.params.min_p
        after.append(MinP(share.to(device)))
    return before, after
