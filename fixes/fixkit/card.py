"""Helps the sampling patches to copy data to the Gaudi card without causing a graph compilation or a wait.

In Gaudi's lazy mode, shapes, slices and Python numbers are part of a graph, and each new graph is compiled while every
stream waits. So whatever differs between requests travels as the contents of a tensor with one row for each row of
logits.

This module imports torch, so a `fix.py` imports it only inside its functions.
"""

from collections.abc import Mapping
from typing import Any

import numpy
import torch
from numpy.typing import DTypeLike, NDArray


def upload(values: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Start copying an array to the card. The copy may run later, so the caller must not change the array again."""
    return torch.from_numpy(values).to(device, non_blocking=True)


def padded(lists: Mapping[int, Any], rows: int, width: int, dtype: DTypeLike) -> NDArray[Any]:
    """Lay out the lists, which are keyed by row, as a table. A row that has no list, or an empty one, holds zeros.

    A list is padded with its first entry, so a scatter of the padding only repeats a write. If a list is longer than
    `width`, the table grows fourfold until it fits, which keeps the number of shapes small.
    """
    while width < max(map(len, lists.values()), default=0):
        width *= 4
    table = numpy.zeros((rows, width), dtype)
    for row, entries in lists.items():
        if len(entries):
            table[row, : len(entries)] = entries
            table[row, len(entries) :] = entries[0]
    return table


def join_columns(*parts: torch.Tensor) -> torch.Tensor:
    """Concatenate token ids in a lazy graph of their own, since fusing it with other operations may corrupt them."""
    _end_lazy_graph()
    joined = torch.cat(parts, dim=1)
    _end_lazy_graph()
    return joined


def _end_lazy_graph() -> None:
    """Launch the operations that lazy mode has gathered so far. This does not wait for their results."""
    if not torch.compiler.is_compiling():
        from habana_frameworks.torch import core

        core.mark_step()
