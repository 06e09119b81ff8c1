"""Redirects PyTorch's Gaudi device, `hpu`, to the CPU, so that tests can run vllm-gaudi without a card.

It also makes the CPU accept what vllm-gaudi expects a card to accept, such as int32 indices and padding ids of -1.
"""

import functools
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
import torch.utils._device

CPU = torch.device("cpu")


def is_hpu(value) -> bool:
    if isinstance(value, str):
        return value == "hpu" or value.startswith("hpu:")
    return isinstance(value, torch.device) and value.type == "hpu"


def on_cpu(value):
    return CPU if is_hpu(value) else value


def to(tensor, *args, **kwargs):
    """A move between host and card is a copy. An alias would show the host's later writes to the "card"."""
    moves = any(isinstance(value, (str, torch.device)) for value in (*args, kwargs.get("device")))
    result = torch.Tensor.to(tensor, *map(on_cpu, args), **{name: on_cpu(value) for name, value in kwargs.items()})
    return result.clone() if moves and result is tensor and not isinstance(tensor, torch.nn.Parameter) else result


def one_hot(tensor, num_classes=-1):
    """Padding blocks are in group -1, and get a row of zeros."""
    classes = num_classes if num_classes >= 0 else int(tensor.max()) + 1
    return (tensor.unsqueeze(-1) == torch.arange(classes)).long()


def embedding(ids, weight, *args, **kwargs):
    """Padding has the token id -1. Any other id out of range stays an error."""
    return torch.nn.functional.embedding(torch.where(ids == -1, 0, ids), weight, *args, **kwargs)


def with_any_index(operation):
    """The plugin passes int32 indices, and -1 for a spare last row."""

    def call(tensor, dim, index, *args, **kwargs):
        index = index.long()
        return operation(tensor, dim, torch.where(index == -1, tensor.size(dim) - 1, index), *args, **kwargs)

    return call


REPLACED = {
    torch.Tensor.to: to,
    torch.Tensor.cpu: lambda tensor: to(tensor, CPU),
    torch.Tensor.pin_memory: lambda tensor, *args, **kwargs: tensor,
    torch.nn.functional.one_hot: one_hot,
    torch.nn.functional.embedding: embedding,
    **{
        operation: with_any_index(operation)
        for operation in (torch.Tensor.index_copy_, torch.Tensor.index_reduce_, torch.Tensor.index_select)
    },
}


class Redirect(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in REPLACED:
            return REPLACED[func](*args, **(kwargs or {}))
        if not kwargs:
            return func(*args)
        if "device" in kwargs or "pin_memory" in kwargs:
            kwargs = {name: on_cpu(value) for name, value in kwargs.items() if name != "pin_memory"}
            if isinstance(kwargs.get("device"), int):  # A bare number means that card, as `current_device` gives it.
                kwargs["device"] = CPU
        return func(*args, **kwargs)


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls, on_cpu(device))


def _redirect_default_device() -> None:
    """`with torch.device("hpu")` puts its mode under ours, where we would not see the device that it adds."""
    context = torch.utils._device.DeviceContext
    init = context.__init__
    context.__init__ = lambda self, device: init(self, on_cpu(device))


def _gloo_for_hccl() -> None:
    """Ranks meet through a file, since PyTorch's TCP store listens on every interface."""
    init, new_group = dist.init_process_group, dist.new_group

    @functools.wraps(init)
    def init_on_gloo(backend=None, init_method="", **kwargs):
        kwargs.pop("device_id", None)
        store = Path(
            os.environ.get("HPU_CPU_STORE") or tempfile.gettempdir(), f"hpu-on-cpu-{init_method.rpartition(':')[2]}"
        )
        return init("gloo", init_method=store.as_uri(), **kwargs)

    @functools.wraps(new_group)
    def new_gloo_group(*args, backend=None, **kwargs):
        return new_group(*args, backend="gloo", **kwargs)

    dist.init_process_group, dist.new_group = init_on_gloo, new_gloo_group
    dist.is_backend_available = lambda backend: backend in ("hccl", "gloo")


def install() -> None:
    _redirect_default_device()
    _gloo_for_hccl()
    torch.Generator = Generator
    Redirect().__enter__()  # For good, on the main thread, which is where the worker runs.
