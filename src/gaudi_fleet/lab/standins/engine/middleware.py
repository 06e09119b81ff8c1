"""Loads `--middleware` classes into the fake vLLM server, as vLLM does.

It also fakes vLLM's `RequestOutputCollector`, the one class that a middleware may patch to count tokens.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable
from types import ModuleType, SimpleNamespace

from .web import App


class RequestOutputCollector:
    """Gets every output of one prompt, as vLLM's class of this name does. Nothing here reads them back."""

    def __init__(self, aggregate: bool) -> None:
        self.aggregate = aggregate

    def put(self, output: SimpleNamespace | Exception) -> None:
        pass


class Outputs:
    """Gives a prompt's collector what vLLM would: each new token of a stream, or else everything at the end."""

    def __init__(self, prompt_tokens: int, cached: int = 0, *, streamed: bool = False, pooled: bool = False) -> None:
        self._collector = RequestOutputCollector(aggregate=streamed)
        self._prompt = {"prompt_token_ids": range(prompt_tokens), "num_cached_tokens": cached}
        self._pooled, self._unsent = pooled, 0

    def add(self, tokens: int, *, finished: bool) -> None:
        self._unsent += tokens
        if finished or self._collector.aggregate:
            made = SimpleNamespace() if self._pooled else [SimpleNamespace(token_ids=range(self._unsent))]
            self._collector.put(SimpleNamespace(outputs=made, finished=finished, **self._prompt))
            self._unsent = 0

    def fail(self, error: Exception) -> None:
        self._collector.put(error)


def wrap(app: App, names: Iterable[str]) -> App:
    """Put each named class around the app, the last one outermost. vLLM takes functions too, and this does not."""
    module = sys.modules["vllm.v1.engine.output_processor"] = ModuleType("output_processor")
    vars(module).update(RequestOutputCollector=RequestOutputCollector)
    for name in names:
        module_path, object_name = name.rsplit(".", 1)
        app = getattr(importlib.import_module(module_path), object_name)(app)
    return app
