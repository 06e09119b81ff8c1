"""How a fix says what it relies on. A place is `module:Class.method`; names are separated by spaces."""

from dataclasses import dataclass

PROFILES = ("v0.26.0", "v0.30.0")

BATCH = "vllm_gaudi.v1.worker.hpu_input_batch:InputBatch"
RUNNER = "vllm_gaudi.v1.worker.hpu_model_runner:HPUModelRunner"


@dataclass(frozen=True)
class Reliance:
    place: str
    names: str


class Has(Reliance):
    """The class itself defines or assigns these attributes."""


class Mentions(Reliance):
    """The function's body uses these names: the evidence that a wrapper is on its path."""


class Takes(Reliance):
    """The function's first parameters are these, in this order."""


class Imports(Reliance):
    """The module at `place` takes each `module:name` from that module, and binds the name to nothing else."""


# A plugin that brings its own copy of the sampler leaves vLLM's in place, where every other check would still pass.
VLLMS_SAMPLER = (
    Imports("vllm_gaudi.v1.worker.hpu_model_runner", "vllm.v1.sample.sampler:Sampler"),
    Imports("vllm_gaudi.v1.worker.hpu_input_batch", "vllm.v1.sample.metadata:SamplingMetadata"),
    Mentions(f"{RUNNER}.__init__", "Sampler"),
)


def module_of(place: str) -> str:
    return place.partition(":")[0]


def path_in_module(place: str) -> list[str]:
    return place.partition(":")[2].split(".")
