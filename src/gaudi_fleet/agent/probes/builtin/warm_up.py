"""The `warm-up` probe: compiles common shapes before users arrive, by sending each until it is answered quickly."""

from __future__ import annotations

import time

from .. import sizing
from ..failures import ProbeFailure
from ..probe import FILLER, MODEL_SAMPLING, Probe, ProbeClient, Scheduling, fresh_code
from ..retries import in_parallel
from ..settings import Setting, count, list_of, seconds

SHORT = 64  # tokens in each prompt of a batch
MARGIN = 8  # tokens under each length: one token over it would compile the next bucket instead
DECODED_ALONE, DECODED_TOGETHER = 4, 16  # the answers of a batch must last until all of it is decoding
TRIES = 3  # a batch forms differently each time, and so can meet a second cold graph
LARGEST_BATCH = 32


def check(client: ProbeClient) -> str:
    longest = (client.subject.context or 4096) * 3 // 4
    widest = min(client.subject.max_seqs or 8, LARGEST_BATCH)
    batches = client.settings["batches"] or sorted({min(1 << power, widest) for power in range(1, 6)})
    shapes = [(1, tokens) for tokens in sorted({min(tokens, longest) for tokens in client.settings["lengths"]})]
    shapes += [(batch, SHORT) for batch in batches]
    prompt_size = sizing.measure(client, lambda paragraphs: _prompt("123456", paragraphs))
    slowest = max(
        _warm(client, batch, tokens, prompt_size.paragraphs_within(tokens - MARGIN)) for batch, tokens in shapes
    )
    return f"{len(shapes)} shapes, the slowest in {slowest:.1f} s"


def _prompt(code: str, paragraphs: int) -> str:
    return f"Ticket {code}. {FILLER * paragraphs}Tell me a story."


def _warm(client: ProbeClient, batch: int, tokens: int, paragraphs: int) -> float:
    """Send a batch of this shape until it is answered in time, and return how many seconds that took."""

    def send(_: int) -> None:
        # The sampler's graph must be that of an ordinary request. A temperature or `min_tokens` would change it.
        decoded = DECODED_TOGETHER if batch > 1 else DECODED_ALONE
        client.chat(_prompt(fresh_code(), paragraphs), max_tokens=decoded, ignore_eos=True, **MODEL_SAMPLING)

    limit: float = client.settings["within"]
    for _ in range(TRIES):
        started = time.monotonic()
        in_parallel(send, range(batch))
        if (took := time.monotonic() - started) <= limit:
            return took
    request = f"{batch} x about {tokens} tokens, for the {TRIES}rd time"
    raise ProbeFailure(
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
    scheduling=Scheduling.ALONE,
    fatal=True,
    crashes_without=("logits-empty-guard",),
)
