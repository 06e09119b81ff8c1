"""Representative shapes are compiled before users arrive: each is sent until it comes back quickly."""

from __future__ import annotations

import time

from .failures import Failure
from .probe import FILLER, FILLER_TOKENS, Probe, Trial, Turn, fresh_code
from .repeats import together
from .settings import Setting, count, list_of, seconds

SHORT, DECODED = 32, 16
TRIES = 3  # a batch forms differently each time, and so can meet a second cold graph
LARGEST_BATCH = 32


def check(trial: Trial) -> str:
    longest = (trial.subject.context or 4096) * 3 // 4
    widest = min(trial.subject.max_seqs or 8, LARGEST_BATCH)
    batches = trial.settings["batches"] or sorted({min(1 << power, widest) for power in range(1, 6)})
    shapes = [(1, tokens) for tokens in sorted({min(tokens, longest) for tokens in trial.settings["lengths"]})]
    shapes += [(batch, SHORT) for batch in batches]
    slowest = max(_warm(trial, batch, tokens) for batch, tokens in shapes)
    return f"{len(shapes)} shapes, the slowest in {slowest:.1f} s"


def _warm(trial: Trial, batch: int, tokens: int) -> float:
    def send(_: int) -> None:
        prompt = f"Ticket {fresh_code()}. {FILLER * (tokens // FILLER_TOKENS)}Tell me a story."
        trial.chat(prompt, max_tokens=DECODED, min_tokens=DECODED)

    limit: float = trial.settings["within"]
    for _ in range(TRIES):
        started = time.monotonic()
        together(send, range(batch))
        if (took := time.monotonic() - started) <= limit:
            return took
    request = f"{batch} x about {tokens} tokens, for the {TRIES}rd time"
    raise Failure(
        request, f"an answer within {limit:g} s", f"{took:.1f} s", "graphs compiled anew: the bucket settings"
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
)
