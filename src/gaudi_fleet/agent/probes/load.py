"""Generates the load for one round of `gaudi-fleet bench`: a number of streamed requests that start together.

For a replica, this runs on the replica's own host.
"""

from __future__ import annotations

import contextlib
import random
import resource
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .. import paths
from ..rpc.calls import query
from ..rpc.server import has_hung_up
from .failures import ErrorEvent, HttpError, failure_of
from .http import Transport
from .timing import Dialect, time_answer

TICK = 0.02  # seconds between checks for the end of a round
# Each of these words is one token in the common tokenizers, so a prompt's length follows from its number of words.
WORDS = (
    "air book box boy car cat child city cold day dog door end eye fire fish food game girl glass green hand head hill "
    "home horse house idea king land letter life light line man map money moon music name night paper park place rain "
    "red river road rock room school sea ship snow song star stone sun table time town tree water wind"
)


@dataclass(frozen=True)
class Load:
    """The requests of one round."""

    model: str
    streams: int
    words: int  # in each prompt
    tokens: int  # in each answer
    timeout: float
    shared: int = 0  # how many of the words, at the start, are the same for every request with this seed
    seed: int = 0
    dialect: Dialect | None = None  # for a server that may not be vLLM


@dataclass(frozen=True)
class Sample:
    """The measurements of one request. Times are in seconds from the start of its round."""

    sent: float = 0
    first: float = 0  # when the first token arrived
    last: float = 0  # when the last token, or the error, arrived
    tokens: int = 0
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    error: str = ""
    status: int = 0  # of an HTTP error, or 200 for an error event in the stream
    notes: tuple[str, ...] = ()  # how the server differed from vLLM


@dataclass(frozen=True)
class LoadRound:
    """The measurements of one round, with two figures that show whether the client was the bottleneck."""

    samples: tuple[Sample, ...]
    seconds: float
    busy: float = 0  # the fraction of one core that the client used; its threads cannot use more than one
    lag: float = 0  # the longest time for which one of the client's threads waited to run


def run(transport: Transport, load: Load, cancelled: Callable[[], bool]) -> LoadRound:
    """Run one round. A failed request becomes a sample with an error, and `cancelled` is polled to abort the round."""
    _raise_open_file_limit(load.streams + 256)
    go, samples = threading.Event(), list[Sample]()

    def stream(prompt: str) -> None:
        go.wait()
        samples.append(_sample(transport, load, prompt, started))

    for prompt in prompts(load):
        threading.Thread(target=stream, args=(prompt,), daemon=True).start()
    started, cpu, lag = time.monotonic(), time.process_time(), 0.0
    go.set()
    while len(samples) < load.streams:
        if cancelled():
            transport.abort()
        due = time.monotonic() + TICK
        time.sleep(TICK)
        lag = max(lag, time.monotonic() - due)  # The reading threads are delayed as much as this one is.
    waited = time.monotonic() - started
    seconds = max(sample.last for sample in samples)
    return LoadRound(
        tuple(samples), seconds, (time.process_time() - cpu) / waited, max(lag, *(sample.sent for sample in samples))
    )


@query
def on_replica(slot: int, load: Load) -> LoadRound:
    """Run one round against the engine in this slot of this host."""
    transport = Transport(f"http://127.0.0.1:{paths.engine_port(slot)}")
    return run(transport, load, has_hung_up)


def prompts(load: Load) -> Iterator[str]:
    """Yield one prompt for each stream: the shared words, then random ones, which a prefix cache cannot reuse."""
    words, own = WORDS.split(), load.words - load.shared
    shared = random.Random(load.seed).choices(words, k=load.shared)
    for _ in range(load.streams):
        yield " ".join(shared + random.choices(words, k=own))


def _sample(transport: Transport, load: Load, prompt: str, started: float) -> Sample:
    sent = time.monotonic() - started
    try:
        timing = time_answer(transport, load.model, prompt, load.tokens, load.timeout, load.dialect)
    except Exception as error:
        failure = failure_of(error)
        status = failure.status if isinstance(failure, (HttpError, ErrorEvent)) else 0
        return Sample(sent, last=time.monotonic() - started, error=failure.got, status=status)
    arrivals = timing.arrivals or (time.monotonic(),)  # A parser may hold back all of a short answer.
    counts = timing.tokens, timing.prompt_tokens, timing.cached_tokens
    return Sample(sent, arrivals[0] - started, arrivals[-1] - started, *counts, notes=timing.notes)


def _raise_open_file_limit(wanted: int) -> None:
    """Allow enough sockets for the round. The usual limit, 1,024, is just too low for the widest one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
