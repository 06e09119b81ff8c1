"""Defines the types in which a patch states its assumptions about the source code of vLLM and vllm-gaudi.

apply_all.py checks each such claim before it applies the patch. A claim has a `place`, written `module:Class.method`,
and `names`, which are separated by spaces.
"""

from dataclasses import dataclass

PROFILES = ("v0.26.0", "v0.30.0")

BATCH = "vllm_gaudi.v1.worker.hpu_input_batch:InputBatch"
RUNNER = "vllm_gaudi.v1.worker.hpu_model_runner:HPUModelRunner"


@dataclass(frozen=True)
class Reliance:
    place: str
    names: str


class Has(Reliance):
    """Claims that the class at `place` itself defines or assigns these attributes."""


class Mentions(Reliance):
    """Claims that the function at `place` uses these names, which shows, for example, that it calls what we wrap."""


class Takes(Reliance):
    """Claims that the first parameters of the function at `place` are these, in this order."""


class Imports(Reliance):
    """Claims that the module at `place` imports each `module:name` from there, and binds the name to nothing else."""


# These claim that vllm-gaudi uses vLLM's sampler. If it brought its own copy, vLLM's would still be installed, and
# every other check would pass although the patches had no effect.
VLLMS_SAMPLER = (
    Imports("vllm_gaudi.v1.worker.hpu_model_runner", "vllm.v1.sample.sampler:Sampler"),
    Imports("vllm_gaudi.v1.worker.hpu_input_batch", "vllm.v1.sample.metadata:SamplingMetadata"),
    Mentions(f"{RUNNER}.__init__", "Sampler"),
)


def module_of(place: str) -> str:
    return place.partition(":")[0]


def path_in_module(place: str) -> list[str]:
    return place.partition(":")[2].split(".")
