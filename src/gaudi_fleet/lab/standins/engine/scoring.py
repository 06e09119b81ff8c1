"""Answers the fake vLLM server's score, rerank and classify routes.

A score grows with the words that a document shares with its query.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence

from . import embeddings, prompts
from .core import Core
from .errors import ApiError
from .web import Response, document

PAIR_FIELDS = (("queries", "documents"), ("queries", "items"), ("data_1", "data_2"), ("text_1", "text_2"))


async def score(core: Core, body: prompts.Body, abandoned: Callable[[], bool]) -> Response:
    fields = next((pair for pair in PAIR_FIELDS if body.keys() >= set(pair)), PAIR_FIELDS[0])
    queries, documents = (embeddings.texts(body, field) for field in fields)
    scores, tokens = await _score_pairs(core, queries, documents, abandoned)
    data = [{"index": index, "object": "score", "score": value} for index, value in enumerate(scores)]
    return embeddings.listing(core, "score", data, tokens)


async def rerank(core: Core, body: prompts.Body, abandoned: Callable[[], bool]) -> Response:
    documents = embeddings.texts(body, "documents")
    scores, tokens = await _score_pairs(core, [prompts.required(body, "query")], documents, abandoned)
    ranked = sorted(range(len(scores)), key=scores.__getitem__, reverse=True)[: body.get("top_n") or None]
    results = [
        {"index": index, "document": {"text": documents[index], "multi_modal": None}, "relevance_score": scores[index]}
        for index in ranked
    ]
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return document({"id": f"score-{os.urandom(8).hex()}", "model": core.names[0], "usage": usage, "results": results})


async def classify(core: Core, body: prompts.Body, abandoned: Callable[[], bool]) -> Response:
    read = [prompts.plain(text) for text in embeddings.texts(body, "input")]
    tokens = await embeddings.read(core, read, abandoned)
    data = [{"index": index, "label": "LABEL_0", "probs": [0.5], "num_classes": 1} for index in range(len(read))]
    return embeddings.listing(core, "classify", data, tokens)


async def _score_pairs(
    core: Core, queries: Sequence[str], documents: Sequence[str], abandoned: Callable[[], bool]
) -> tuple[list[float], int]:
    """Return the score of each pair, and the tokens that they took."""
    if len(queries) > 1 and len(queries) != len(documents):
        raise ApiError("Input lengths must be either 1:1, 1:N or N:N")
    if not (queries and documents):
        raise ApiError(f"At least one {'text_pair' if queries else 'text'} element must be given")
    pairs = list(zip(queries if len(queries) > 1 else [queries[0]] * len(documents), documents, strict=True))
    tokens = await embeddings.read(core, [prompts.plain("\n".join(pair)) for pair in pairs], abandoned)
    scores = [_relevance(core, *pair) for pair in pairs]
    if "padded-scores" in core.faults:
        longest = max(map(len, documents))
        scores = [value * (len(text) / longest) ** 2 for value, text in zip(scores, documents, strict=True)]
    return scores[::-1] if "swapped-scores" in core.faults else scores, tokens


def _relevance(core: Core, query: str, text: str) -> float:
    if "nan-scores" in core.faults:
        return math.nan
    shared = 0 if "constant-scores" in core.faults else len({*embeddings.stems(query)} & {*embeddings.stems(text)})
    return shared / (shared + 1)
