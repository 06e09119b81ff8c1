"""Forces PyTorch code to run on the CPU even if it names another device, so that rotary tables are computed there."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map, tree_map_only

CPU = torch.device("cpu")


class OnCpu(TorchFunctionMode):
    """Redirects tensors and named devices, and remembers where the work would have been."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if isinstance(kwargs.get("device"), str):
            kwargs["device"] = torch.device(kwargs["device"])
        if func is torch.Tensor.to:
            args = tree_map_only(str, torch.device, args)
        return func(*tree_map(self._redirect, args), **tree_map(self._redirect, kwargs))

    def _redirect(self, value: Any) -> Any:
        if isinstance(value, torch.device) and value != CPU:
            self.device = value
            return CPU
        if isinstance(value, torch.Tensor) and value.device != CPU:
            self.device = value.device
            return value.cpu()
        return value


def computed_on_cpu(compute: Callable[[], Any]) -> Any:
    """The tensors that `compute` returns, on the device that they would have had."""
    mode = OnCpu(torch.empty(0).device)
    with CPU, mode:
        tables = compute()
    return tree_map_only(torch.Tensor, lambda table: table.to(mode.device), tables)
