"""Checks that an embedding model puts a paraphrase nearer to a text than an unrelated one (the `embedding` probe).

The vectors must also be finite and of one length.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...model.probes import Mode
from ..failures import ProbeFailure
from ..probe import Probe, ProbeClient

ROUTE = "/v1/embeddings"
# The paraphrase comes last, so that vectors in the wrong order do not pass.
TEXTS = (
    "The cat is sleeping on the sofa.",
    "Quarterly interest rates rose sharply across European banks.",
    "A cat sleeps on the couch.",
)
MARGIN = 0.01
REQUEST = f"embeddings of {len(TEXTS)} sentences"
SUSPECT = "the pooling settings, or the weights"


def check(client: ProbeClient) -> str:
    data = client.post(ROUTE, input=list(TEXTS), encoding_format="float")["data"]
    vectors = [entry["embedding"] for entry in sorted(data, key=lambda entry: entry["index"])]
    return require_nearer(vectors, REQUEST, "the paraphrase", "the unrelated text", SUSPECT)


def require_nearer(vectors: Sequence[Sequence[float]], request: str, like: str, unlike: str, suspect: str) -> str:
    """Require three valid vectors, with the third (`like`) nearer to the first than the second (`unlike`) is."""
    lengths = [len(vector) for vector in vectors]
    if len(vectors) != 3 or len(set(lengths)) != 1:
        raise ProbeFailure(request, "3 vectors of one length", f"lengths {lengths}", suspect)
    for vector in vectors:
        if not all(isinstance(value, (int, float)) and math.isfinite(value) for value in vector) or not any(vector):
            raise ProbeFailure(request, "finite vectors that are not zero", f"one that begins {vector[:4]}", suspect)
    far, near = (_cosine(vectors[0], other) for other in vectors[1:])
    measured = f"cosine {near:.3f} for {like} and {far:.3f} for {unlike}"
    if near < far + MARGIN:
        raise ProbeFailure(request, f"{like} nearer", measured, suspect)
    return f"{lengths[0]} dimensions; {measured}"


def _cosine(first: Sequence[float], second: Sequence[float]) -> float:
    return sum(a * b for a, b in zip(first, second, strict=True)) / (math.hypot(*first) * math.hypot(*second))


PROBE = Probe(
    "embedding",
    "finite vectors of one length, with a paraphrase nearest",
    check,
    applies=lambda subject, settings: subject.embedding,
    mode=Mode.BLOCK,
)
