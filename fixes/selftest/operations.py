"""Records the PyTorch operations that code runs, so that a CPU test can find those that misbehave only on Gaudi."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


class Operations(TorchDispatchMode):
    def __init__(self) -> None:
        self._seen: list[tuple[str, torch.Tensor]] = []
        self._calls: list[str] = []
        super().__init__()  # type: ignore[no-untyped-call]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._seen.append((func.overloadpacket.__name__, result))
        arguments = tree_map_only(torch.Tensor, lambda tensor: f"{tensor.dtype}{list(tensor.shape)}", (args, kwargs))
        self._calls.append(f"{func}{arguments}")
        return result

    def results_of(self, *names: str) -> list[torch.Tensor]:
        return [result for name, result in self._seen if name in names]

    def graph(self) -> tuple[str, ...]:
        """Return all that lazy mode could compile into a graph: each call, with its shapes, types and numbers."""
        return tuple(self._calls)
