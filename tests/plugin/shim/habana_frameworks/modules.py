"""Fakes the parts of Intel's `habana_frameworks.torch` and `torch.hpu` that vllm-gaudi uses, for tests on a CPU.

Any other name is an AttributeError.
"""

import contextlib
import enum
import importlib.machinery
import os
import sys
from types import ModuleType, SimpleNamespace

import torch

from . import kernels

MEMORY = int(os.environ.get("HPU_CPU_MEMORY_MIB", "1200")) * 2**20


class DeviceType(enum.Enum):
    synDeviceGaudi2 = 2
    synDeviceGaudi3 = 3


def nothing(*args, **kwargs) -> None:
    pass


def no_context(*args, **kwargs):
    return contextlib.nullcontext()


class Finished:
    """A stream or an event. Everything on a CPU is done by the time its call returns."""

    __init__ = record = synchronize = wait = wait_stream = wait_event = nothing


def wrap_in_hpu_graph(model, **options):
    """Records nothing and replays nothing, but takes the wrapper's own argument away as the real one does."""
    forward = model.forward
    model.forward = lambda *args, bypass_hpu_graphs=False, **kwargs: forward(*args, **kwargs)
    return model


def module(name: str, **members) -> ModuleType:
    name = f"habana_frameworks.{name}"
    made = sys.modules[name] = ModuleType(name)
    vars(made).update(members, __path__=[], __spec__=importlib.machinery.ModuleSpec(name, None, is_package=True))
    parent, _, child = name.rpartition(".")
    setattr(sys.modules[parent], child, made)
    return made


def install() -> None:
    module("torch", torch=torch)
    module("torch.core", mark_step=nothing)
    module("torch.internal")
    module("torch.internal.bridge_config", env_setting=no_context, get_pt_compile_only_mode=lambda: False)
    module("torch.utils")
    module("torch.utils.internal", is_lazy=lambda: os.environ.get("PT_HPU_LAZY_MODE", "0") != "0")
    module(
        "torch.utils.experimental",
        synDeviceType=DeviceType,
        _get_device_type=lambda: DeviceType.synDeviceGaudi2,
        _data_ptr=torch.Tensor.data_ptr,
    )
    module("torch.hpex")
    module("torch.hpex.normalization", FusedRMSNorm=kernels.FusedRMSNorm)
    module(
        "torch.hpex.kernels",
        FusedSDPA=kernels.FusedSDPA,
        RotaryPosEmbeddingMode=kernels.RotaryPosEmbeddingMode,
        apply_rotary_pos_emb=kernels.apply_rotary_pos_emb,
    )
    torch.hpu = module(
        "torch.hpu",
        is_available=lambda: False,  # So that transformers and PyTorch itself do not go looking for more.
        device_count=lambda: 8,
        current_device=lambda: 0,
        synchronize=nothing,
        mem_get_info=lambda: (MEMORY, MEMORY),
        random=SimpleNamespace(manual_seed_all=nothing),
        Stream=Finished,
        Event=Finished,
        current_stream=Finished,
        stream=no_context,
        wrap_in_hpu_graph=wrap_in_hpu_graph,
    )
    torch.ops.hpu.mixture_of_experts = kernels.mixture_of_experts


def let_torchvision_import() -> None:
    """The usual wheel is built for CUDA, and cannot load its operators beside a CPU PyTorch. No model uses them."""
    if torch.version.cuda is None:
        for name in ("nms", "qnms"):
            torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
