"""Sends streaming chat requests to real vLLM engines during a test, and records which were answered, cut or failed.

The clients stream in a loop, with the `openai` package.
"""

import contextlib
import json
import threading
import time
from dataclasses import dataclass, field

from lab.rig import wait_for
from lab.traffic import client, inside

TEXT, PORT = "HuggingFaceTB/SmolLM2-135M-Instruct", 8001
TIMEOUT, LONGEST_RUN = 900, 3600  # seconds


@dataclass
class Request:
    outcome: str = "failed"  # "cut" once the stream has begun, and "good" once it has all its tokens and [DONE]
    error: str = ""
    version: str = ""  # of the vLLM that answered
    sent: float = field(default_factory=time.time)
    ended: float = 0


def stream(api, tokens, prompt="Tell a story."):
    request, received = Request(), 0
    try:
        with api.chat.completions.with_streaming_response.create(
            model=TEXT,
            messages=[{"role": "user", "content": prompt}],
            max_tokens=tokens,
            stream=True,
            stream_options={"include_usage": True},
            extra_body={"ignore_eos": True},
        ) as response:
            request.outcome = "cut"
            for data in (line.removeprefix("data: ") for line in response.iter_lines() if line):
                if data == "[DONE]":
                    request.outcome = "good" if received == tokens and not request.error else "cut"
                elif error := (chunk := json.loads(data)).get("error"):
                    request.error = str(error)
                elif chunk.get("usage"):
                    received, request.version = chunk["usage"]["completion_tokens"], _version(chunk)
    except Exception as error:
        request.error = repr(error)
    request.ended = time.time()
    return request


def _version(chunk):
    return chunk["system_fingerprint"].split("-")[1]  # vllm-VERSION-HASH


class Load:
    """Streams for as long as its `with` block runs: one client for each length, in tokens."""

    def __init__(self, lab, lengths):
        self.lab, self.lengths, self.requests = lab, lengths, []
        self._stop, self._stack = threading.Event(), contextlib.ExitStack()

    def __enter__(self):
        executor = self._stack.enter_context(inside(self.lab))
        self._stack.callback(self._stop.set)
        self._futures = [executor.submit(self._loop, tokens) for tokens in self.lengths]
        return self

    def __exit__(self, *error):
        self._stack.close()
        for future in self._futures:
            future.result()

    def goes_on(self):
        """Wait until some requests that are sent from now on have been answered."""
        now = time.time()
        wait_for(lambda: sum(r.sent > now and r.outcome == "good" for r in self.requests) >= 3, "answers", TIMEOUT)

    def lost(self):
        return [request for request in self.requests if request.outcome != "good"]

    def _loop(self, tokens):
        deadline = time.monotonic() + LONGEST_RUN
        with client(self.lab, PORT, timeout=TIMEOUT) as api:
            while time.monotonic() < deadline and not self._stop.wait(0.2):
                self.requests.append(stream(api, tokens))
