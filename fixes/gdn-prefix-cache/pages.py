"""Stores a recurrent state, bit for bit, in the unused part of an attention layer's KV cache that belongs to a block.

All groups of layers draw their blocks from one pool, but the plugin gives every attention layer tensors of its own. So
while a block belongs to recurrent layers, its part of those tensors is unused, and vLLM has sized it to hold a state.

Places are given as index tensors of one shape, so that the card compiles each copy once and not once for each block.
"""

from collections.abc import Sequence

import torch


class Pages:
    def __init__(self, cache: Sequence[torch.Tensor], block_size: int, kernel_block_size: int) -> None:
        keys, values, *_scales = cache
        # A row is one of the kernel's blocks.
        self._halves = [half.view(len(half) // kernel_block_size, -1) for half in (keys, values)]
        self._rows_in_a_block = block_size // kernel_block_size
        self._dtype, self._device = keys.dtype, keys.device
        self._capacity = 2 * self._rows_in_a_block * self._halves[0].size(1)

    def rows_of(self, block: int) -> torch.Tensor:
        return (torch.arange(self._rows_in_a_block) + block * self._rows_in_a_block).to(self._device)

    def can_hold(self, states: Sequence[torch.Tensor]) -> bool:
        """Whether a block has room for one slot of each of these."""
        return sum(state[0].nbytes for state in states) <= self._capacity * self._dtype.itemsize

    def clear(self, rows: torch.Tensor) -> None:
        for half in self._halves:
            half.index_copy_(0, rows, half.new_zeros(len(rows), half.size(1)))

    def write(self, rows: torch.Tensor, tensors: Sequence[torch.Tensor]) -> None:
        parts = [tensor.flatten().view(self._dtype) for tensor in tensors]
        parts.append(parts[0].new_zeros(self._capacity - sum(map(len, parts))))
        for half, contents in zip(self._halves, torch.cat(parts).view(2, len(rows), -1), strict=True):
            half.index_copy_(0, rows, contents)

    def read(self, rows: torch.Tensor, like: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Return what `write` was given. `like` has the same shapes and types."""
        contents = torch.cat([half.index_select(0, rows) for half in self._halves]).flatten()
        sizes = [tensor.nbytes // self._dtype.itemsize for tensor in like]
        parts = torch.split(contents[: sum(sizes)], sizes)
        return [part.clone().view(tensor.dtype).view(tensor.shape) for part, tensor in zip(parts, like, strict=True)]

    def check_copies(self) -> None:
        """Fail unless this device keeps every bit, also of what looks to it like a NaN or a denormal number.

        The trial uses block 0, which vLLM gives to no request.
        """
        count = min(2**16, self._capacity * self._dtype.itemsize // 2)
        patterns = torch.linspace(-(2**15), 2**15 - 1, count).to(torch.int16)
        sent, rows = [patterns.view(torch.float32).to(self._device)], self.rows_of(0)
        self.write(rows, sent)
        (received,) = self.read(rows, sent)
        self.clear(rows)
        if not torch.equal(received.cpu().view(torch.int16), patterns):
            raise RuntimeError("This device alters a recurrent state that is cached. Use --no-enable-prefix-caching.")
