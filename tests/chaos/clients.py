"""Sends and records the client requests of a chaos run.

They are a steady load through every load balancer, and a census: a burst that tries to reach every replica.
"""

from __future__ import annotations

import http.client
import itertools
import json
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from chaos.checker.history import STEADY_KEY, STRANGER_KEY, Request
from lab.rig import MODELS, PORTS

ADDRESS = "10.77.0.9"  # The clients' own, so that a partition can tell them from the controller.
PATIENCE = 8  # Seconds of silence after which a client gives up.
PAUSE = 0.1  # Between two requests of the steady load.
MIX = ("gemma", "gemma", "laguna")
TOKENS = (2, 2, 10, 2, 2, 25, 2, 2, 2, 10, 100)  # At 50 a second.
CENSUS_REQUESTS, CENSUS_PAUSE = 60, 0.04  # So many requests miss one of four replicas once in ten million times.


def secret(key: str) -> str:
    return f"the-secret-of-the-key-{key}"


class Clients:
    """Sends requests on a clock, each in a thread of its own, so that one that hangs holds up no other."""

    def __init__(
        self, pool: ThreadPoolExecutor, balancers: Mapping[str, str], record: Callable[[Request], None]
    ) -> None:
        self._pool, self._balancers, self._record = pool, balancers, record
        self._numbers = itertools.count(1)

    def load(self, stop: threading.Event) -> None:
        targets = itertools.cycle(itertools.product(MIX, self._balancers))
        for number, (service, balancer), tokens in zip(itertools.count(), targets, itertools.cycle(TOKENS)):
            if stop.wait(PAUSE):
                return
            self._pool.submit(self._ask, service, balancer, STRANGER_KEY if number % 13 == 0 else STEADY_KEY, tokens)

    def census(self, replicas: Mapping[str, int], keys: Sequence[str]) -> None:
        """Try each key, and ask until as many replicas have answered through each balancer as there should be."""
        found = {target: set() for target in itertools.product(replicas, self._balancers)}

        def ask(service: str, balancer: str) -> None:
            if engine := self._ask(service, balancer, STEADY_KEY, 1):
                found[service, balancer].add(engine)

        for (service, balancer), key in itertools.product(found, keys):
            self._pool.submit(self._ask, service, balancer, key, 1)
        for _ in range(CENSUS_REQUESTS):
            if not (short := [target for target, engines in found.items() if len(engines) < replicas[target[0]]]):
                return
            for target in short:
                self._pool.submit(ask, *target)
            time.sleep(CENSUS_PAUSE)

    def _ask(self, service: str, balancer: str, key: str, tokens: int) -> str:
        """Stream one answer and record how that went. Return the engine's fingerprint, if the whole answer came."""
        name, sent, status, engine, error = f"r{next(self._numbers)}", time.time(), 0, "", ""
        body = {"model": MODELS[service], "messages": [{"role": "user", "content": f"Tell story {name}."}]}
        body |= {"max_tokens": tokens, "stream": True, "ignore_eos": True}
        headers = {"Authorization": f"Bearer {secret(key)}", "Content-Type": "application/json", "X-Request-Id": name}
        connection = http.client.HTTPConnection(self._balancers[balancer], PORTS[service], PATIENCE, (ADDRESS, 0))
        try:
            connection.request("POST", "/v1/chat/completions", json.dumps(body), headers)
            with connection.getresponse() as response:
                status = response.status
                engine = _fingerprint(status, response.read().decode())
        except (OSError, ValueError, http.client.HTTPException) as failure:
            error = repr(failure)[:200]
        finally:
            connection.close()
        self._record(Request(name, service, balancer, key, sent, time.time(), status, error))
        return engine


def _fingerprint(status: int, stream: str) -> str:
    """Return who signed a stream's last chunk, or raise ValueError if the stream is not whole."""
    *events, last = (block.removeprefix("data: ") for block in stream.strip().split("\n\n"))
    if status != 200 or last != "[DONE]":
        raise ValueError(f"HTTP {status}: {last}")
    chunks = list(map(json.loads, events))
    if not any(choice["finish_reason"] for chunk in chunks for choice in chunk.get("choices", ())):
        raise ValueError(f"no finish_reason: {events[-1:]}")
    return chunks[-1].get("system_fingerprint", "")
