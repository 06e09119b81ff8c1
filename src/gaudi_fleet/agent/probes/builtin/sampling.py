"""Defines the `sampling` probe, which checks that vLLM obeys a request's sampling parameters.

They must also not affect other requests in the batch.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from typing import Any

from ... import text
from ..failures import InvalidReply, ProbeFailure, WrongAnswer, excerpt
from ..probe import NO_THINKING, Probe, ProbeClient, Scheduling, fresh_code
from ..reply import Reply
from ..retries import in_parallel, with_retries
from ..settings import Setting, count, list_of

QUESTION, WORD = "What is the capital of France?", "Paris"
CITIES = ["Paris", "Lyon"]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": CITIES}},
    "required": ["city"],
    "additionalProperties": False,
}
PARAMETERS = ("logit_bias", "bad_words", "response_format", "seed")
PLAIN_REQUESTS = 3
BATCH_ROW_FIXES = "structured-output-rows, so-row-owners, sampling-rows-refresh"
IGNORED = "a server that ignores the parameter even when the request is alone; `sampling.skip` accepts that"
UNSTEADY = "logits that differ from one run to the next, as they do beside other traffic"


def check(client: ProbeClient) -> str:
    token = client.tokenize(" banana")[-1]
    piece = client.post("/detokenize", tokens=[token])["prompt"].strip()
    plain_request: Callable[[], None] = functools.partial(_check_plain_request, client, piece, _ask(client).text)
    checks: dict[str, tuple[Callable[[], None], str]] = {
        "logit_bias": (functools.partial(_check_logit_bias, client, token, piece), "logitsprocs-rows"),
        "bad_words": (functools.partial(_check_bad_words, client), "bad-words-index"),
        "response_format": (functools.partial(_check_schema, client), BATCH_ROW_FIXES),
    }
    left_out = [name for name in PARAMETERS if name in (*client.subject.unsupported, *client.settings["skip"])]
    constrained = [each for name, each in checks.items() if name not in left_out]
    # Each request is sent alone first, so that a later failure can be blamed on the other requests in its batch.
    for request, _ in constrained:
        request()
    mixed = constrained + [(plain_request, BATCH_ROW_FIXES)] * PLAIN_REQUESTS
    for _ in range(client.settings["rounds"]):
        in_parallel(lambda pair: _under_load(*pair), mixed)
    if "seed" not in left_out:
        _check_seed(client)
    rounds = text.count(client.settings["rounds"], "round")
    obeyed = ", ".join(name for name in PARAMETERS if name not in left_out) or "nothing"
    return f"{obeyed} obeyed, without a leak in {rounds}" + (f"; left out: {', '.join(left_out)}" if left_out else "")


def _under_load(request: Callable[[], None], fixes: str) -> None:
    """Send a request that has already passed alone. If it fails in a batch, name these patches as the suspects."""
    try:
        request()
    except InvalidReply:
        raise
    except ProbeFailure as failure:
        raise failure.with_suspect(f"{fixes}, since the same request is right alone") from None


def _ask(client: ProbeClient, prompt: str = QUESTION, **options: Any) -> Reply:
    return client.chat(prompt, **{"max_tokens": 48, "temperature": 0, **NO_THINKING, **options})


def _check_logit_bias(client: ProbeClient, token: int, piece: str) -> None:
    text = _ask(client, logit_bias={str(token): 100}, max_tokens=4).text
    if not text.strip() or text.replace(piece, "").strip():
        # No model can resist such a bias, and without the fix vllm-gaudi ignores it even in a batch of one.
        raise ProbeFailure(f"logit_bias of 100 on {piece!r}", "that token alone", excerpt(text), "logitsprocs-rows")


def _check_bad_words(client: ProbeClient) -> None:
    reply = _ask(client, bad_words=[WORD], return_token_ids=True)
    if WORD not in reply.text:
        return
    # vLLM bans only the word's usual tokens. A model may spell it with others, which is not the engine's fault.
    plain, spaced = client.tokenize(WORD), client.tokenize(f" {WORD}")
    banned = [plain, spaced] if len(spaced) == len(plain) else [plain]
    ids = reply.choice.get("token_ids")
    if not ids or any(ids[start : start + len(plain)] in banned for start in range(len(ids))):
        raise ProbeFailure(f"{QUESTION} (bad_words {WORD})", f"no {WORD}", excerpt(reply.text), IGNORED)


def _check_schema(client: ProbeClient) -> None:
    reply = _ask(client, response_format={"type": "json_schema", "json_schema": {"name": "city", "schema": SCHEMA}})
    # The grammar allows any amount of white space, so a reply that was cut need only begin like a valid one.
    written = "".join(reply.content.split())
    valid = [json.dumps({"city": city}, separators=(",", ":")) for city in CITIES]
    if written not in valid and not (reply.finish == "length" and any(text.startswith(written) for text in valid)):
        raise ProbeFailure(f"{QUESTION} (JSON schema)", " or ".join(valid), excerpt(reply.content), IGNORED)


def _check_plain_request(client: ProbeClient, piece: str, alone: str) -> None:
    """Check that a plain request shows no sign of another's schema, bias or ban, beyond what it showed `alone`."""

    def signs(text: str) -> tuple[bool, ...]:
        return text.lstrip().startswith("{"), piece * 2 in "".join(text.split()), WORD not in text

    text = _ask(client).text
    if any(now and not before for now, before in zip(signs(text), signs(alone), strict=True)):
        raise ProbeFailure(f"{QUESTION} (plain, beside constrained requests)", "a plain answer", excerpt(text))


def _check_seed(client: ProbeClient) -> None:
    """Check that the same seed gives the same text twice."""

    def twice(request: str, **options: Any) -> None:
        first, second = (_ask(client, "Tell me a story.", max_tokens=24, **options).text for _ in range(2))
        if first != second:
            raise WrongAnswer(f"{request}, twice in sequence", excerpt(first), excerpt(second), UNSTEADY)

    def seeded() -> None:
        seed = int(fresh_code())
        twice(f"seed {seed}", temperature=1, seed=seed)

    try:
        with_retries(seeded)
    except WrongAnswer as wrong:
        twice("temperature 0")  # If even greedy answers differ, the seed is not at fault, and this raises instead.
        raise wrong.with_suspect("seeded-sampling, since a greedy answer does repeat") from None


def _parameter(value: object) -> str:
    if value not in PARAMETERS:
        raise ValueError(f"some of {', '.join(PARAMETERS)}")
    return str(value)


PROBE = Probe(
    "sampling",
    "logit_bias, bad_words, a schema and a seed obeyed, with no leak",
    check,
    settings={"rounds": Setting(count, 3), "skip": Setting(list_of(_parameter), ())},
    scheduling=Scheduling.ALONE,  # Logits vary with the size of the batch, so a seed would not repeat.
    may_crash_engine=True,
    crashes_without=("bad-words-index", "so-row-owners", "seeded-sampling"),
    second_run=False,
)
