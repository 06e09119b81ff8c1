"""Sampling parameters are obeyed, and stay with their own request."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from typing import Any

from ... import text
from ..failures import Broken, Failure, Miss, excerpt
from ..probe import NO_THINKING, Probe, Trial, Turn, fresh_code
from ..reply import Reply
from ..retries import settle, together
from ..settings import Setting, count

QUESTION, WORD = "What is the capital of France?", "Paris"
CITIES = ["Paris", "Lyon"]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": CITIES}},
    "required": ["city"],
    "additionalProperties": False,
}
BYSTANDERS = 3
ROWS = "structured-output-rows, so-row-owners, sampling-rows-refresh"
IGNORED = "a server that ignores the parameter even when the request is alone"
UNSTEADY = "logits that differ from one run to the next, as they do beside other traffic"


def check(trial: Trial) -> str:
    token = trial.tokenize(" banana")[-1]
    piece = trial.post("/detokenize", tokens=[token])["prompt"].strip()
    bystander: Callable[[], None] = functools.partial(_undisturbed, trial, piece, _ask(trial).text)
    constrained: list[tuple[Callable[[], None], str]] = [
        (functools.partial(_biased, trial, token, piece), "logitsprocs-rows"),
        (functools.partial(_censored, trial), "bad-words-index"),
        (functools.partial(_structured, trial), ROWS),
    ]
    # Each request goes alone first. That is the control, after which a failure can be blamed on its neighbours.
    for job, _ in constrained:
        job()
    mixed = constrained + [(bystander, ROWS)] * BYSTANDERS
    for _ in range(trial.settings["rounds"]):
        together(lambda pair: _under_load(*pair), mixed)
    _seeds_repeat(trial)
    rounds = text.count(trial.settings["rounds"], "round")
    return f"logit_bias, bad_words and a schema obeyed without a leak in {rounds}; seeds repeat"


def _under_load(job: Callable[[], None], fixes: str) -> None:
    try:
        job()
    except Broken:
        raise
    except Failure as failure:
        raise failure.blaming(f"{fixes}, since the same request is right alone") from None


def _ask(trial: Trial, prompt: str = QUESTION, **options: Any) -> Reply:
    return trial.chat(prompt, **{"max_tokens": 48, "temperature": 0, **NO_THINKING, **options})


def _biased(trial: Trial, token: int, piece: str) -> None:
    text = _ask(trial, logit_bias={str(token): 100}, max_tokens=4).text
    if not text.strip() or text.replace(piece, "").strip():
        # No model can resist such a bias, and without the fix vllm-gaudi ignores it even in a batch of one.
        raise Failure(f"logit_bias of 100 on {piece!r}", "that token alone", excerpt(text), "logitsprocs-rows")


def _censored(trial: Trial) -> None:
    reply = _ask(trial, bad_words=[WORD], return_token_ids=True)
    if WORD not in reply.text:
        return
    # vLLM bans the word's usual tokens. A stubborn model may spell it with others, through no fault of the engine.
    plain, spaced = trial.tokenize(WORD), trial.tokenize(f" {WORD}")
    banned = [plain, spaced] if len(spaced) == len(plain) else [plain]
    ids = reply.choice.get("token_ids")
    if not ids or any(ids[start : start + len(plain)] in banned for start in range(len(ids))):
        raise Failure(f"{QUESTION} (bad_words {WORD})", f"no {WORD}", excerpt(reply.text), IGNORED)


def _structured(trial: Trial) -> None:
    reply = _ask(trial, response_format={"type": "json_schema", "json_schema": {"name": "city", "schema": SCHEMA}})
    # The grammar allows any amount of white space, so a reply that was cut need only be on its way.
    written = "".join(reply.content.split())
    valid = [json.dumps({"city": city}, separators=(",", ":")) for city in CITIES]
    if written not in valid and not (reply.finish == "length" and any(text.startswith(written) for text in valid)):
        raise Failure(f"{QUESTION} (JSON schema)", " or ".join(valid), excerpt(reply.content), IGNORED)


def _undisturbed(trial: Trial, piece: str, alone: str) -> None:
    """A plain request shows no sign of a neighbour's schema, bias or ban that its answer `alone` does not show."""

    def signs(text: str) -> tuple[bool, ...]:
        return text.lstrip().startswith("{"), piece * 2 in "".join(text.split()), WORD not in text

    text = _ask(trial).text
    if any(now and not before for now, before in zip(signs(text), signs(alone), strict=True)):
        raise Failure(f"{QUESTION} (plain, beside constrained requests)", "a plain answer", excerpt(text))


def _seeds_repeat(trial: Trial) -> None:
    def twice(request: str, **options: Any) -> None:
        first, second = (_ask(trial, "Tell me a story.", max_tokens=24, **options).text for _ in range(2))
        if first != second:
            raise Miss(f"{request}, twice in sequence", excerpt(first), excerpt(second), UNSTEADY)

    def seeded() -> None:
        seed = int(fresh_code())
        twice(f"seed {seed}", temperature=1, seed=seed)

    try:
        settle(seeded)
    except Miss as miss:
        twice("temperature 0")  # The control. If it fails, its own failure is the one to report.
        raise miss.blaming("seeded-sampling, since a greedy answer does repeat") from None


PROBE = Probe(
    "sampling",
    "logit_bias, bad_words, a schema and a seed obeyed, with no leak",
    check,
    settings={"rounds": Setting(count, 3)},
    turn=Turn.ALONE,  # logits move with the size of the batch, which would break a seed's repeat
    fatal=True,
    kills_without=("bad-words-index", "so-row-owners", "seeded-sampling"),
    second_run=False,
)
