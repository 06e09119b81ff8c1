"""Representative shapes are compiled before users arrive: each is sent until it comes back quickly."""

from __future__ import annotations

import time

from .. import sizing
from ..failures import Failure
from ..probe import FILLER, OWN_SAMPLING, Probe, Trial, Turn, fresh_code
from ..retries import together
from ..settings import Setting, count, list_of, seconds

SHORT = 64  # tokens in each prompt of a batch
MARGIN = 8  # tokens under each length: one token over it would compile the next bucket instead
DECODED_ALONE, DECODED_TOGETHER = 4, 16  # the answers of a batch must last until all of it is decoding
TRIES = 3  # a batch forms differently each time, and so can meet a second cold graph
LARGEST_BATCH = 32


def check(trial: Trial) -> str:
    longest = (trial.subject.context or 4096) * 3 // 4
    widest = min(trial.subject.max_seqs or 8, LARGEST_BATCH)
    batches = trial.settings["batches"] or sorted({min(1 << power, widest) for power in range(1, 6)})
    shapes = [(1, tokens) for tokens in sorted({min(tokens, longest) for tokens in trial.settings["lengths"]})]
    shapes += [(batch, SHORT) for batch in batches]
    scale = sizing.measure(trial, lambda paragraphs: _prompt("123456", paragraphs))
    slowest = max(_warm(trial, batch, tokens, scale.paragraphs_within(tokens - MARGIN)) for batch, tokens in shapes)
    return f"{len(shapes)} shapes, the slowest in {slowest:.1f} s"


def _prompt(code: str, paragraphs: int) -> str:
    return f"Ticket {code}. {FILLER * paragraphs}Tell me a story."


def _warm(trial: Trial, batch: int, tokens: int, paragraphs: int) -> float:
    def send(_: int) -> None:
        # The sampler's graph must be that of an ordinary request. A temperature or `min_tokens` would change it.
        decoded = DECODED_TOGETHER if batch > 1 else DECODED_ALONE
        trial.chat(_prompt(fresh_code(), paragraphs), max_tokens=decoded, ignore_eos=True, **OWN_SAMPLING)

    limit: float = trial.settings["within"]
    for _ in range(TRIES):
        started = time.monotonic()
        together(send, range(batch))
        if (took := time.monotonic() - started) <= limit:
            return took
    request = f"{batch} x about {tokens} tokens, for the {TRIES}rd time"
    raise Failure(
        request,
        f"an answer within {limit:g} s",
        f"{took:.1f} s",
        "graphs compiled anew, by the bucket settings; else a slow engine",
    )


PROBE = Probe(
    "warm-up",
    "each shape quick once it has compiled",
    check,
    settings={
        "lengths": Setting(list_of(count), (128, 1024, 2048, 4096, 8192)),
        "batches": Setting(list_of(count)),
        "within": Setting(seconds, 20.0),
    },
    turn=Turn.ALONE,
    fatal=True,
    kills_without=("logits-empty-guard",),
)
