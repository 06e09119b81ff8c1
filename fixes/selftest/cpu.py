"""Lets vllm and vllm_gaudi run without a Gaudi card: mocks Habana's packages, and maps the device `hpu` to the CPU."""

import importlib.abc
import importlib.machinery
import os
import sys
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

# The runner imports numba for speculative decoding, which nothing here uses.
STOOD_IN = ("habana_frameworks", "numba")


class StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports mocks of the packages in `STOOD_IN`.

    They win even over installed packages, so that a self-test never takes a card from a serving replica.
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] not in STOOD_IN:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> Any:
        return MagicMock(name=spec.name, __path__=[], __spec__=spec)

    def exec_module(self, module: ModuleType) -> None:
        pass


def prepare() -> None:
    """Set the environment and install the mocks. Call this before torch or vLLM is imported."""
    os.environ.update(
        TORCH_DEVICE_BACKEND_AUTOLOAD="0",
        VLLM_PLUGINS="",
        VLLM_NO_USAGE_STATS="1",
        HF_HUB_OFFLINE="1",
        OMP_NUM_THREADS="1",
    )
    sys.meta_path.insert(0, StandIns())

    import torch
    import torch._dynamo  # It reads `torch.hpu` as it is imported, and must not find the stand-in.

    vars(torch)["hpu"] = MagicMock(name="torch.hpu")


def hpu_is_cpu() -> AbstractContextManager[object]:
    import torch

    class Redirect(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func is torch.Tensor.pin_memory:
                return args[0]
            kwargs = {name: _on_cpu(value) for name, value in (kwargs or {}).items() if name != "pin_memory"}
            return func(*map(_on_cpu, args), **kwargs)

    return Redirect()


def _on_cpu(value: object) -> object:
    return "cpu" if isinstance(value, str) and value == "hpu" else value
