"""Counts each key's requests and tokens inside vLLM's API server, which loads `Middleware` through `--middleware`.

vLLM hands every output of a request to that request's `RequestOutputCollector`, whatever the route, and also when the
client has gone. The counting happens there, so no answer is parsed or changed. This file is hashed into the release:
any edit restarts the engines of every fleet that counts usage.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib
import json
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

KEY_HEADER = b"x-gaudi-key"  # Only a balancer sets it, so probes and `bench` are not counted.
FOLDER_VARIABLE = "GAUDI_FLEET_USAGE"
HOUR_FORMAT = "%Y-%m-%dT%H"
RETRY_SECONDS = 5


class Journal:
    """Appends counts to files in a folder, a line of JSON for each key. Counts that cannot be written wait in memory.

    Each hour gets a new file, whose name is never used again, so that a finished one can be summed and removed.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._hour = self._name = ""
        self._unwritten: dict[str, Counter[str]] = {}
        self._lock = threading.Lock()

    def add(self, key: str, counts: Mapping[str, int]) -> None:
        with self._lock:
            self._unwritten.setdefault(key, Counter()).update(counts)

    def flush(self) -> None:
        """Write what has been added, or raise OSError and keep the rest for the next time."""
        with self._lock:
            batch, self._unwritten = self._unwritten, {}
        if not batch:
            return
        now = int(time.time())
        if (hour := time.strftime(HOUR_FORMAT, time.gmtime(now))) != self._hour:
            self._hour, self._name = hour, f"{hour}-{os.urandom(6).hex()}.jsonl"
        lines = (json.dumps({"format": 1, "at": now, "key": key, **counts}) + "\n" for key, counts in batch.items())
        try:
            append(self._folder / self._name, "".join(lines))
        except OSError:
            for key, counts in batch.items():
                self.add(key, counts)
            raise


def append(path: Path, text: str) -> None:
    """Add all of the text to a file that has one writer, or none of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab", buffering=0) as file:
        end, left = file.tell(), text.encode()
        try:
            while left:
                left = left[file.write(left) :]
        except OSError:
            file.truncate(end)
            raise


class Recorder:
    """Writes a journal from a thread of its own, so that a slow or full disk never holds up an answer."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._added = journal, threading.Event()
        threading.Thread(target=self._write_forever, name="gaudi-fleet-usage", daemon=True).start()

    def add(self, key: str, counts: Mapping[str, int]) -> None:
        self._journal.add(key, counts)
        self._added.set()

    def _write_forever(self) -> None:
        failing = False
        while True:
            self._added.wait(RETRY_SECONDS)
            self._added.clear()
            try:
                self._journal.flush()
                failing = False
            except OSError as error:
                with contextlib.suppress(OSError):
                    if not failing:
                        print(f"gaudi-fleet keeps usage in memory until it can be written: {error}", file=sys.stderr)
                failing = True


class Tally:
    """One HTTP request, which has a prompt for each text that it wants completed or embedded."""

    def __init__(self, key: str, recorder: Recorder) -> None:
        self.key, self.recorder = key, recorder
        self.is_counted = self.searches_beams = False

    def add(self, tokens: Mapping[str, int]) -> None:
        self.recorder.add(self.key, {"requests": int(not self.is_counted), **tokens})
        self.is_counted = True


class Meter:
    """Counts one prompt and its output, for all `n` choices together."""

    def __init__(self, tally: Tally, gets_deltas: bool) -> None:
        self._tally, self._gets_deltas = tally, gets_deltas
        self._prompt: dict[str, int] = {}
        self._generated = 0
        self._ended = False

    def see(self, output: Any) -> None:
        """Take a `RequestOutput`, a `PoolingRequestOutput`, or the exception that ends the request."""
        if isinstance(output, Exception):
            self._end()
            return
        is_pooled = not isinstance(output.outputs, list)
        if not is_pooled and (self._gets_deltas or output.finished):
            for choice in output.outputs:
                self._generated += len(choice.token_ids)
        # A request that was abandoned before its first token may never have left the queue, so it costs nothing.
        if not self._prompt and (self._generated or is_pooled):
            tokens = len(output.prompt_token_ids or ())
            self._prompt = {"prompt_tokens": tokens, "cached_tokens": output.num_cached_tokens or 0}
        if output.finished:
            self._end()

    def _end(self) -> None:
        if self._prompt and not self._ended:
            self._tally.add({**self._prompt, "output_tokens": self._generated})
        self._ended = True


current_tally: contextvars.ContextVar[Tally | None] = contextvars.ContextVar("current_tally", default=None)


class Middleware:
    """An ASGI middleware that gives each request from a balancer a tally, which vLLM's tasks for it inherit."""

    def __init__(self, app: Callable[..., Awaitable[None]]) -> None:
        self._app, self._recorder = app, Recorder(Journal(Path(os.environ[FOLDER_VARIABLE])))
        _patch_vllm()

    async def __call__(self, scope: dict[str, Any], receive: object, send: object) -> None:
        # The first is the balancer's. A web server may add a request's trailers to this list, and a client sets those.
        key = next((value for name, value in scope.get("headers", ()) if name == KEY_HEADER), None)
        current_tally.set(None if key is None else Tally(key.decode(errors="replace"), self._recorder))
        await self._app(scope, receive, send)


@functools.cache
def _patch_vllm() -> None:
    _meter_collectors(importlib.import_module("vllm.v1.engine.output_processor").RequestOutputCollector)
    with contextlib.suppress(ImportError):  # A version that keeps it elsewhere has each step of a search counted.
        _meter_beam_search(
            importlib.import_module("vllm.entrypoints.generate.beam_search.online").BeamSearchOnlineMixin
        )


def _meter_collectors(collector: Any) -> None:
    """A collector is made in its request's task, where the tally is known, and is filled from vLLM's shared task."""
    original_init, original_put = collector.__init__, collector.put

    def init(self: Any, *args: object, **kwargs: object) -> None:
        original_init(self, *args, **kwargs)
        if (tally := current_tally.get()) and not tally.searches_beams:
            self.gaudi_fleet_meter = Meter(tally, self.aggregate)

    def put(self: Any, output: object) -> None:
        if meter := self.gaudi_fleet_meter:
            meter.see(output)
        original_put(self, output)

    collector.__init__, collector.put, collector.gaudi_fleet_meter = init, put, None


def _meter_beam_search(mixin: Any) -> None:
    """A beam search sends its prompt again for each beam and token, but tells its client only of the result."""
    original = mixin.beam_search

    async def beam_search(*args: object, **kwargs: object) -> AsyncIterator[object]:
        if tally := current_tally.get():
            tally.searches_beams = True
        async for output in original(*args, **kwargs):
            if tally:
                Meter(tally, gets_deltas=False).see(output)
            yield output

    mixin.beam_search = beam_search
