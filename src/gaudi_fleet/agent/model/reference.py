"""The drift probe's reference: what a trusted engine wrote for a fixed set of prompts, and how sure it was.

Field names are the keys of stored JSON, so none may be renamed, and a new field needs a default.
"""

from dataclasses import dataclass

OFFERING = "offering a reference"  # A gate shows this while it waits for the controller to fetch its recording.


@dataclass(frozen=True)
class Distance:
    """How far an engine that is fed some tokens lies from the engine that wrote them. Each figure is a mean."""

    tokens: int
    disagreement: float  # The share of the tokens that it would not have chosen.
    margin: float  # How far the token's logprob lies below that of its own choice, in nats.
    shift: float  # How far its logprob for the token lies from the writer's, in nats.


@dataclass(frozen=True)
class Passage:
    """A prompt and its greedy continuation, as token ids."""

    name: str
    prompt: tuple[int, ...]
    continuation: tuple[int, ...]
    logprobs: tuple[float, ...]  # Those of the continuation, as it was decoded.
    noise: Distance  # What the writer itself showed when it was fed the continuation.


@dataclass(frozen=True)
class Reference:
    """The passages that one engine wrote."""

    model: str
    source: str  # Where it came from, for messages: a file, or a replica and its image.
    tokenizer: tuple[int, ...]  # The token ids of a sample text, which tell one tokenizer from another.
    passages: tuple[Passage, ...]


@dataclass(frozen=True)
class ExpectationHead:
    """The part of an expectation that a survey reads."""

    serial: int  # Of two copies, the one with the higher serial is right.
    # Why the release is to record a reference of its own, and only reports how it differs from any that it is given.
    excuse: str = ""
    pinned: str = ""  # The digest of the last file that `probes.drift.reference` named for this release.


@dataclass(frozen=True)
class Expectation(ExpectationHead):
    """What the replicas of one release of a service are compared with. Only a controller writes it."""

    reference: Reference | None = None  # Without an excuse, there is always one.


def key_of(service: str, release: str) -> str:
    return f"{service}/{release}"
