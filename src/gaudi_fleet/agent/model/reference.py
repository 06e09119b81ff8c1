"""Data classes for a reference: the tokens and logprobs that a trusted vLLM engine produced for fixed prompts.

The `drift` probe compares other engines with this baseline. Field names are the keys of stored JSON, so none may be
renamed, and a new field needs a default.
"""

from dataclasses import dataclass

OFFERING = "offering a reference"  # A gate shows this while it waits for the controller to fetch its recording.


@dataclass(frozen=True)
class Distance:
    """How much one engine's scores for some tokens differ from those of the engine that generated them.

    Each figure is a mean over the tokens.
    """

    tokens: int
    disagreement: float  # The share of the tokens that it would not have chosen.
    margin: float  # How far the token's logprob lies below that of its own choice, in nats.
    shift: float  # How far its logprob for the token lies from the generating engine's, in nats.


@dataclass(frozen=True)
class Passage:
    """A prompt and its greedy continuation, as token ids."""

    name: str
    prompt: tuple[int, ...]
    continuation: tuple[int, ...]
    logprobs: tuple[float, ...]  # The logprob of each token of the continuation, as it was decoded.
    noise: Distance  # The generating engine's distance from itself, when it was fed its own continuation.


@dataclass(frozen=True)
class Reference:
    """The prompts and continuations recorded from one engine, as a baseline for others."""

    model: str
    source: str  # Where it came from, for messages: a file, or a replica and its image.
    tokenizer: tuple[int, ...]  # The token ids of a sample text, which tell one tokenizer from another.
    passages: tuple[Passage, ...]


@dataclass(frozen=True)
class ReleaseReferenceHead:
    """The small fields of a `ReleaseReference`, which a deploy reads from each host without the reference itself."""

    serial: int  # Of two copies, the one with the higher serial is right.
    # If set, the reason why this release may differ, such as new weights. It then records a reference of its own, and a
    # difference from the given one is only reported.
    excuse: str = ""
    pinned: str = ""  # The digest of the last file that `probes.drift.reference` named for this release.


@dataclass(frozen=True)
class ReleaseReference(ReleaseReferenceHead):
    """The reference that the replicas of one release of a service are compared with. Only a controller writes it."""

    reference: Reference | None = None  # It can be None only if `excuse` is set.


def key_of(service: str, release: str) -> str:
    return f"{service}/{release}"
