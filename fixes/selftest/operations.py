"""Records the tensor operations that some code runs, for defects whose failure only a card can show."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class Operations(TorchDispatchMode):
    def __init__(self) -> None:
        self._seen: list[tuple[str, torch.Tensor]] = []
        super().__init__()  # type: ignore[no-untyped-call]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self._seen.append((func.overloadpacket.__name__, result))
        return result

    def results_of(self, *names: str) -> list[torch.Tensor]:
        return [result for name, result in self._seen if name in names]
