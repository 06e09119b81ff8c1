"""One round of `gaudi-fleet bench`: streams that start together. For a replica it runs on the replica's own host."""

from __future__ import annotations

import contextlib
import random
import resource
import select
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .. import paths
from ..rpc.calls import query
from .failures import ErrorEvent, Refused, failure_of
from .http import Transport
from .timing import Dialect, time_answer

TICK = 0.02
# Each is one token in the common tokenizers, so a prompt's length follows from its number of words.
WORDS = (
    "air book box boy car cat child city cold day dog door end eye fire fish food game girl glass green hand head hill "
    "home horse house idea king land letter life light line man map money moon music name night paper park place rain "
    "red river road rock room school sea ship snow song star stone sun table time town tree water wind"
)


@dataclass(frozen=True)
class Load:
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
    """One request. Times are in seconds from the start of its round."""

    sent: float = 0
    first: float = 0
    last: float = 0
    tokens: int = 0
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    error: str = ""
    status: int = 0  # of an HTTP error, or 200 for an error event in the stream
    notes: tuple[str, ...] = ()  # how the server differed from vLLM


@dataclass(frozen=True)
class Round:
    samples: tuple[Sample, ...]
    seconds: float
    busy: float = 0  # the client's share of one core, which is all that its threads can use
    lag: float = 0  # the longest that the client kept a thread waiting


def run(transport: Transport, load: Load, cancelled: Callable[[], bool]) -> Round:
    """Whatever the server does, nothing is raised. Once `cancelled`, the transport is aborted."""
    _allow_files(load.streams + 256)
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
        lag = max(lag, time.monotonic() - due)  # the readers wait their turn for as long as this thread does
    waited = time.monotonic() - started
    seconds = max(sample.last for sample in samples)
    return Round(
        tuple(samples), seconds, (time.process_time() - cpu) / waited, max(lag, *(sample.sent for sample in samples))
    )


@query
def on_replica(slot: int, load: Load) -> Round:
    # The controller sends nothing during a call, so input means that it has hung up, and the load must stop.
    transport = Transport(f"http://127.0.0.1:{paths.engine_port(slot)}")
    return run(transport, load, lambda: bool(select.select([sys.stdin], [], [], 0)[0]))


def prompts(load: Load) -> Iterator[str]:
    """They part at the first word after the shared ones, and a prefix cache reuses nothing past a difference."""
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
        status = failure.status if isinstance(failure, (Refused, ErrorEvent)) else 0
        return Sample(sent, last=time.monotonic() - started, error=failure.got, status=status)
    arrivals = timing.arrivals or (time.monotonic(),)  # a parser may keep a short answer to itself
    counts = timing.tokens, timing.prompt_tokens, timing.cached_tokens
    return Sample(sent, arrivals[0] - started, arrivals[-1] - started, *counts, notes=timing.notes)


def _allow_files(wanted: int) -> None:
    """The usual limit, 1,024, is just short of the widest round."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
