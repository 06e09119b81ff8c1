"""Checks that a vLLM server lists its model with the declared context length, and can finish a request.

This is the `health` probe, the first of the tests that an engine gets before it takes traffic.
"""

from __future__ import annotations

from ...model.probes import Mode
from ..failures import HttpError, ProbeFailure, excerpt
from ..probe import Probe, ProbeClient, Scheduling, stream_label

LISTING_SECONDS = 30  # This can be short, since the API server lists its models even while the engine compiles.
TOKENS = 16
QUESTION = "What is the capital of France?"
ANOTHER_KIND = "a model of another kind than its recipe says: `meta.tasks` takes text, embedding or reranking"


def check(client: ProbeClient) -> str:
    model, declared = client.subject.model, client.subject.context
    listing = client.transport.json("/v1/models", None, min(client.settings["timeout"], LISTING_SECONDS))
    contexts = {entry["id"]: entry.get("max_model_len") for entry in listing["data"]}
    if model not in contexts:
        raise ProbeFailure(
            "GET /v1/models", model, excerpt(", ".join(contexts)), "--served-model-name, or another engine"
        )
    served = contexts[model]
    if declared and served and served != declared:
        raise ProbeFailure("GET /v1/models", f"a context of {declared} tokens", str(served), "--max-model-len")
    try:
        _finish_a_request(client)
    except HttpError as error:
        raise error.with_suspect(ANOTHER_KIND if error.status == 404 else error.suspect) from None
    return f"{model} answers" + (f", with a context of {served} tokens" if served else "")


def _finish_a_request(client: ProbeClient) -> None:
    if not client.subject.generates:
        # A classifier with several labels has /pooling too, though it has no route for scores.
        route, field = ("/v1/embeddings", "embedding") if client.subject.embedding else ("/pooling", "data")
        if not client.post(route, input=QUESTION)["data"][0][field]:
            raise ProbeFailure(f"POST {route}", "a vector", "an empty one")
        return
    for stream in (False, True):
        reply = client.chat(QUESTION, stream=stream, max_tokens=client.settings["max_tokens"] or TOKENS)
        if reply.finish not in ("stop", "length") or not reply.text.strip():
            request = f"{QUESTION} ({stream_label(stream)})"
            got = f"{excerpt(reply.text)} with finish_reason {reply.finish}"
            raise ProbeFailure(request, "some text", got, "the weights or the chat template")


PROBE = Probe(
    "health",
    "the model listed with its context, and a finished request",
    check,
    applies=lambda subject, settings: True,
    mode=Mode.BLOCK,
    scheduling=Scheduling.FIRST,
)
