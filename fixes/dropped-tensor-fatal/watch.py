"""Tracks which of a checkpoint's tensors vLLM reads while it loads a model, to find those that it silently drops.

A tensor is tracked even if the loader renames it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

# These tell a tensor's shape or type. `__get__` stands for any property.
INQUIRIES = {"__get__", "__len__", "dim", "size", "numel", "element_size", "is_floating_point"}


@dataclass
class Entry:
    """What has become of one tensor. It does not hold the tensor, whose memory is freed as usual."""

    name: str
    is_read: bool = False
    is_excused: bool = False


class Watch(torch.overrides.TorchFunctionMode):
    """While it is entered, any operation on a followed tensor's values, even a slice, counts as reading it."""

    def __init__(self) -> None:
        super().__init__()
        self._entries: list[Entry] = []

    @property
    def read(self) -> list[str]:
        return [entry.name for entry in self._entries if entry.is_read]

    @property
    def unread(self) -> list[str]:
        return [entry.name for entry in self._entries if not (entry.is_read or entry.is_excused)]

    def follow(self, weights: Iterable[tuple[str, torch.Tensor]]) -> Iterator[tuple[str, torch.Tensor]]:
        for name, tensor in weights:
            # GPTQ writes a bias of zeros for every layer that has none, and leaving that out changes nothing.
            entry = Entry(name, is_excused=name.endswith("bias") and not tensor.any())
            self._entries.append(entry)
            vars(tensor)["_fleet_entry"] = entry
            yield name, tensor

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) or getattr(func, "__name__", None) not in INQUIRIES:
            for argument in tree_leaves((args, kwargs)):
                if entry := _entry_of(argument):
                    entry.is_read = True
        return result


def excuse(tensor: torch.Tensor) -> None:
    """Record that the model skips this tensor on purpose."""
    if entry := _entry_of(tensor):
        entry.is_excused = True


def _entry_of(value: object) -> Entry | None:
    return vars(value).get("_fleet_entry") if isinstance(value, torch.Tensor) else None
