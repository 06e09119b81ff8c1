"""Computes the sampling noise of all seeded requests in a batch, on the card, from a few numbers for each request.

A token's noise is its id, encrypted under keys that the host derives from the request's seed and from the index of the
token being drawn. The cipher is a Feistel network in the style of Philox, on two halves of 16 bits. Gaudi narrows int64
to int32, and we do not know whether its arithmetic wraps or saturates, so every value here lies between 0 and 2^31.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy
import torch
from fixkit.card import upload
from fixkit.requests import Draw

# After five rounds each bit of a token's id flips each bit of the result half the time. The sixth is a margin.
ROUNDS = 6
# Odd, so that no round loses information, and below 2^15, so that its product with a half fits in int32.
MULTIPLIER = 0x6ED9
HALF = 2**16
LARGEST_BELOW_ONE = 1 - 2**-24


@dataclass
class Seeds:
    """The keys of every row, as (round, row, 1), and which rows are seeded. The other rows' keys are zero."""

    keys: torch.Tensor
    is_seeded: torch.Tensor

    def sample(self, probs: torch.Tensor) -> torch.Tensor:
        """Draw one token for each row. The largest ratio of probability to exponential noise is a fair draw."""
        return (probs / exponential_noise(self.keys, probs.shape[-1])).argmax(dim=-1)


def seeds_of(draws: Sequence[Draw], rows: int, device: torch.device) -> Seeds:
    keys = numpy.zeros((ROUNDS, rows, 1), numpy.int32)
    is_seeded = numpy.zeros(rows, bool)
    for draw in draws:
        digest = hashlib.shake_128(f"{draw.params.seed} {draw.outputs_so_far}".encode()).digest(2 * ROUNDS)
        keys[:, draw.row, 0] = numpy.frombuffer(digest, "<u2")
        is_seeded[draw.row] = True
    return Seeds(upload(keys, device), upload(is_seeded, device))


def exponential_noise(keys: torch.Tensor, vocab_size: int) -> torch.Tensor:
    """Standard exponential noise for each row and token, which is always positive and finite."""
    tokens = torch.arange(vocab_size, dtype=torch.int32, device=keys.device)
    low, high = tokens.bitwise_right_shift(16), tokens & (HALF - 1)
    for key in keys.unbind():
        product = (high ^ key) * MULTIPLIER
        low, high = product & (HALF - 1), product.bitwise_right_shift(15) ^ low
    return exponential_of(high, low)


def exponential_of(high: torch.Tensor, low: torch.Tensor) -> torch.Tensor:
    """Turn 32 random bits into noise. An unlikely token wins on tiny noise, so the small end keeps all of the bits."""
    uniform = ((high.float() + (low.float() + 0.5) / HALF) / HALF).clamp(max=LARGEST_BELOW_ONE)
    # The maximum changes nothing in exact arithmetic. It keeps the noise above zero if a kernel rounds 1 - u to one.
    return torch.maximum(-torch.log1p(-uniform), uniform)
