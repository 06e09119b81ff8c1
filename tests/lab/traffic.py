"""Sends streaming chat requests to a simulated fleet during a test, and records which were answered, cut or failed.

The clients stream in a loop, with the official `openai` package.
"""

import contextlib
import ctypes
import json
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import openai

from lab.rig import MODELS, PORTS, wait_for

SHORT, LONG = 10, 600  # tokens, at 50 a second: a long stream outlasts the start of a replica
LONGEST_RUN = 600  # seconds


@contextlib.contextmanager
def inside(lab, threads=32):
    """Yield an executor whose threads are on the lab's network."""

    def join():
        with open(lab.network) as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0

    with ThreadPoolExecutor(threads, initializer=join) as executor:
        yield executor


def client(lab, service, balancer="lb1", **options):
    """Return an OpenAI client for a service, given by name or port. It never retries, so that no failure is hidden."""
    url = f"http://{lab.hosts[balancer].address}:{PORTS.get(service, service)}/v1"
    defaults = {"base_url": url, "api_key": "none", "max_retries": 0, "timeout": 30}
    return openai.OpenAI(**{"http_client": openai.DefaultHttpxClient(trust_env=False), **defaults, **options})


def call(lab, function):
    """Call a function on the lab's network, and return its result."""
    with inside(lab) as executor:
        return executor.submit(function).result()


@dataclass
class Request:
    outcome: str = "failed"  # "cut" once the stream has begun, and "good" once it has a finish_reason and [DONE]
    error: str = ""
    by: str = ""  # the engine that answered, as HOST/PORT/IMAGE-LABEL
    started: float = 0  # when that engine's process started, which tells one start from another
    received: float = 0  # when that engine received the request


def stream(api, model, tokens, request=None):
    """Stream one answer, and return its record. Pass a `request` to watch that record from another thread."""
    request = request or Request()
    messages, finished = [{"role": "user", "content": f"Tell a story about {uuid.uuid4()}."}], False
    try:
        with api.chat.completions.with_streaming_response.create(
            model=model, messages=messages, max_tokens=tokens, stream=True, extra_body={"ignore_eos": True}
        ) as response:
            request.outcome = "cut"
            request.started, request.received = (
                float(response.headers[f"x-standin-{h}"]) for h in ("started", "received")
            )
            for data in (line.removeprefix("data: ") for line in response.iter_lines() if line):
                if data == "[DONE]":
                    request.outcome = "good" if finished else "cut"
                    continue
                chunk = json.loads(data)
                request.by = chunk.get("system_fingerprint") or request.by
                finished |= any(choice["finish_reason"] for choice in chunk.get("choices", ()))
    except Exception as error:
        request.error = repr(error)
    return request


class Traffic:
    """Streams for as long as its `with` block runs, with one client for each of `lengths`, in tokens.

    `lowest` is the smallest number of replicas that the balancer had in that time.
    """

    def __init__(self, rig, service="gemma", lengths=(SHORT, SHORT, 100), balancer="lb1"):
        self.rig, self.service, self.lengths, self.balancer = rig, service, lengths, balancer
        self.requests, self.lowest = [], None
        self._stop, self._stack = threading.Event(), contextlib.ExitStack()
        self._deadline = time.monotonic() + LONGEST_RUN

    def __enter__(self):
        executor = self._stack.enter_context(inside(self.rig.lab))
        self._stack.callback(self._stop.set)
        self._futures = [executor.submit(self._watch), *(executor.submit(self._loop, n) for n in self.lengths)]
        try:
            self.goes_on()
        except BaseException:
            self._stack.close()
            raise
        return self

    def __exit__(self, *error):
        self._stack.close()
        for future in self._futures:
            future.result()

    def goes_on(self):
        """Wait for three more good answers."""
        before = self.count("good")
        wait_for(lambda: self.count("good") >= before + 3, f"answers from {self.service}")

    def count(self, outcome):
        return sum(request.outcome == outcome for request in self.requests)

    def labels(self):
        """Return the labels of the images that answered."""
        return {request.by.rpartition("/")[2] for request in self.requests if request.by}

    def assert_lossless(self):
        assert [request for request in self.requests if request.outcome != "good"] == []
        self.assert_probed_first()

    def assert_probed_first(self):
        """Check that each request reached a process that had already passed its probes. All hosts share one clock."""
        passed = [r for host in self.rig.gaudi for r in self.rig.receipts(host) if r["passed"]]
        answered = [request for request in self.requests if request.started]
        assert answered
        for request in answered:
            own = [r for r in passed if r["replica"].startswith(self.service) and r["started"] <= request.started]
            assert any(request.started <= r["finished"] <= request.received for r in own), request

    def _running(self):
        return not self._stop.is_set() and time.monotonic() < self._deadline

    def _loop(self, tokens):
        with client(self.rig.lab, self.service, self.balancer) as api:
            while self._running():
                self.requests.append(request := stream(api, MODELS[self.service], tokens))
                self._stop.wait(0.02 if request.outcome == "good" else 0.1)

    def _watch(self):
        while self._running():
            if servers := self.rig.servers(self.service, self.balancer):  # There are none while HAProxy is down.
                up = sum(status.startswith("UP") for status in servers.values())
                self.lowest = up if self.lowest is None else min(self.lowest, up)
            self._stop.wait(0.1)
