"""Sampling parameters are obeyed, and stay with their own request."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from typing import Any

from .. import words
from .failures import Failure, Miss, excerpt
from .probe import NO_THINKING, Probe, Trial, Turn, fresh_code
from .repeats import settle, together
from .reply import Reply
from .settings import Setting, count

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


def check(trial: Trial) -> str:
    token = trial.tokenize(" banana")[-1]
    piece = trial.post("/detokenize", tokens=[token])["prompt"].strip()
    bystander = functools.partial(_undisturbed, trial, piece, WORD in _ask(trial).text)
    jobs: list[Callable[[], None]] = [
        functools.partial(_biased, trial, token, piece),
        functools.partial(_censored, trial),
        functools.partial(_structured, trial),
        *[bystander] * BYSTANDERS,
    ]
    for _ in range(trial.settings["rounds"]):
        together(lambda job: job(), jobs)
    settle(lambda: _seeded(trial))
    rounds = words.count(trial.settings["rounds"], "round")
    return f"logit_bias, bad_words and a schema obeyed without a leak in {rounds}; seeds repeat"


def _ask(trial: Trial, prompt: str = QUESTION, **options: Any) -> Reply:
    return trial.chat(prompt, **{"max_tokens": 48, "temperature": 0, **NO_THINKING, **options})


def _biased(trial: Trial, token: int, piece: str) -> None:
    text = _ask(trial, logit_bias={str(token): 100}, max_tokens=4).text
    if not text.strip() or text.replace(piece, "").strip():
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
        raise Failure(f"{QUESTION} (bad_words {WORD})", f"no {WORD}", excerpt(reply.text), "bad-words-index")


def _structured(trial: Trial) -> None:
    reply = _ask(trial, response_format={"type": "json_schema", "json_schema": {"name": "city", "schema": SCHEMA}})
    # The grammar allows any amount of white space, so a reply that was cut need only be on its way.
    written = "".join(reply.content.split())
    valid = [json.dumps({"city": city}, separators=(",", ":")) for city in CITIES]
    if written not in valid and not (reply.finish == "length" and any(text.startswith(written) for text in valid)):
        raise Failure(f"{QUESTION} (JSON schema)", " or ".join(valid), excerpt(reply.content), ROWS)


def _undisturbed(trial: Trial, piece: str, knows: bool) -> None:
    text = _ask(trial).text
    if text.lstrip().startswith("{") or piece * 2 in "".join(text.split()) or (knows and WORD not in text):
        raise Failure(f"{QUESTION} (plain, beside constrained requests)", "a plain answer", excerpt(text), ROWS)


def _seeded(trial: Trial) -> None:
    seed = int(fresh_code())
    first, second = (_ask(trial, "Tell me a story.", temperature=1, seed=seed, max_tokens=24).text for _ in range(2))
    if first != second:
        raise Miss(f"seed {seed}, twice in sequence", excerpt(first), excerpt(second), "seeded-sampling")


PROBE = Probe(
    "sampling",
    "logit_bias, bad_words, a schema and a seed obeyed, with no leak",
    check,
    settings={"rounds": Setting(count, 3)},
    turn=Turn.ALONE,  # logits move with the size of the batch, which would break a seed's repeat
    fatal=True,
)
