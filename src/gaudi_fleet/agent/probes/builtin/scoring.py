"""Checks that a reranker model ranks the answer to a query first (the `scoring` probe).

It must also score that answer the same alone as in a batch.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...model.probes import Mode
from ..failures import ProbeFailure, excerpt
from ..probe import Probe, ProbeClient

QUERY = "What is the capital of France?"
# The answer is the shortest, so that a batch pads it. It moves if the order is reversed or rotated.
DOCUMENTS = (
    "Quarterly interest rates rose sharply last spring, which surprised most bankers and many home buyers.",
    "Paris is the capital of France.",
    "Knead your dough for ten minutes, cover it, and leave it somewhere warm until it has doubled.",
    "Penguins cannot fly, although they swim very well in cold water.",
)
ANSWER = 1
MARGIN = 0.01
# Models differ in the range of their scores, so rounding may move one by a share of the range in these documents.
ROUNDING_SHARE, LEAST_ROUNDING = 0.2, 0.05
REQUEST = f"{len(DOCUMENTS)} documents ranked for {QUERY!r}"
SUSPECT = "the weights, the pooling settings, or a score template that the model needs in --chat-template"
BATCHING = "the padding or the order of a batch"


def check(client: ProbeClient) -> str:
    results = client.post("/v1/rerank", query=QUERY, documents=DOCUMENTS)["results"]
    scores = [entry["relevance_score"] for entry in sorted(results, key=lambda entry: entry["index"])]
    _require_finite(scores, len(DOCUMENTS))
    data = client.post("/v1/score", queries=QUERY, documents=DOCUMENTS[ANSWER])["data"]
    _require_finite([entry["score"] for entry in data], 1)
    alone, answer, other = data[0]["score"], scores[ANSWER], max(scores[:ANSWER] + scores[ANSWER + 1 :])
    if abs(answer - alone) > max(ROUNDING_SHARE * (max(scores) - min(scores)), LEAST_ROUNDING):
        raise ProbeFailure(REQUEST, f"about {alone:.3f} for the answer, as when it is alone", f"{answer:.3f}", BATCHING)
    measured = f"{answer:.3f} for the answer and at most {other:.3f} for the others"
    if answer < other + MARGIN:
        raise ProbeFailure(REQUEST, "the answer first", measured, SUSPECT)
    return measured


def _require_finite(scores: Sequence[object], wanted: int) -> None:
    if len(scores) != wanted or not all(isinstance(each, (int, float)) and math.isfinite(each) for each in scores):
        raise ProbeFailure(REQUEST, "a finite score for each", excerpt(scores), SUSPECT)


PROBE = Probe(
    "scoring",
    "the answer to a query first, with the score that it has alone",
    check,
    applies=lambda subject, settings: subject.scoring,
    mode=Mode.BLOCK,
)
