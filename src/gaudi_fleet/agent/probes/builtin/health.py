"""The model is listed with the declared context, and a request finishes."""

from __future__ import annotations

from ...model.probes import Mode
from ..failures import Failure, excerpt
from ..probe import Probe, Trial, Turn, manner

LISTING_SECONDS = 30  # the API server answers this itself, whatever the engine is compiling
TOKENS = 16
QUESTION = "What is the capital of France?"


def check(trial: Trial) -> str:
    model, declared = trial.subject.model, trial.subject.context
    listing = trial.transport.json("/v1/models", None, min(trial.settings["timeout"], LISTING_SECONDS))
    contexts = {entry["id"]: entry.get("max_model_len") for entry in listing["data"]}
    if model not in contexts:
        raise Failure("GET /v1/models", model, excerpt(", ".join(contexts)), "--served-model-name, or another engine")
    served = contexts[model]
    if declared and served and served != declared:
        raise Failure("GET /v1/models", f"a context of {declared} tokens", str(served), "--max-model-len")
    if trial.subject.embedding:
        if not trial.post("/v1/embeddings", input=QUESTION)["data"][0]["embedding"]:
            raise Failure("POST /v1/embeddings", "a vector", "an empty one")
    else:
        for stream in (False, True):
            reply = trial.chat(QUESTION, stream=stream, max_tokens=trial.settings["max_tokens"] or TOKENS)
            if reply.finish not in ("stop", "length") or not reply.text.strip():
                got = f"{excerpt(reply.text)} with finish_reason {reply.finish}"
                raise Failure(f"{QUESTION} ({manner(stream)})", "some text", got, "the weights or the chat template")
    return f"{model} answers" + (f", with a context of {served} tokens" if served else "")


PROBE = Probe(
    "health",
    "the model listed with its context, and a finished request",
    check,
    applies=lambda subject, settings: True,
    mode=Mode.BLOCK,
    turn=Turn.FIRST,
)
