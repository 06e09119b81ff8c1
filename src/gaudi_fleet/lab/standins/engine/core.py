"""Simulates prefill and decoding for the fake vLLM server, and holds its injected faults, metrics and prefix cache."""

from __future__ import annotations

import asyncio
import contextlib
import sys
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from pathlib import Path
from typing import Any

from . import faults
from .errors import ApiError, engine_dead
from .launch import EngineLaunch
from .middleware import Outputs

TOKENS_PER_SECOND = 50
CACHED_BLOCKS = 8192
LATENCIES = (
    "time_to_first_token_seconds",
    "inter_token_latency_seconds",
    "request_queue_time_seconds",
    "e2e_request_latency_seconds",
)


class Core:
    def __init__(self, launch: EngineLaunch, started: float, faults_file: Path) -> None:
        self.launch, self.started, self._faults_file = launch, started, faults_file
        self.faults = launch.faults
        self.closed = self.frozen = self.dead = False
        self.pending = self.steps = self.prompt_tokens = self.cached_tokens = 0
        self._latencies = {name: {"_count": 0.0, "_sum": 0.0} for name in LATENCIES}
        self.leftovers: dict[str, Any] = {}  # what one request leaves for the next, for the faults that leak
        self._blocks: dict[int, None] = {}
        self._cache_usage = 0.0

    @property
    def stalled(self) -> bool:
        return self.frozen or bool(self.faults & {"stall", "idle-stall"})

    @property
    def names(self) -> tuple[str, ...]:
        return ("another-model",) if "wrong-name" in self.faults else self.launch.names

    @property
    def listed_context(self) -> int:
        """The context length that /v1/models reports."""
        return self.launch.context // (2 if "short-context" in self.faults else 1)

    @property
    def context(self) -> int:
        """The context length that requests are held to."""
        return self.listed_context // (2 if "hidden-limit" in self.faults else 1)

    def refresh(self) -> None:
        """Read the file of injected faults again, so that a test can change a running engine."""
        extra = ""
        with contextlib.suppress(OSError):
            extra = self._faults_file.read_text()
        self.faults = self.launch.faults | faults.named(extra)
        if "crash" in self.faults and not self.dead:
            self.die("RuntimeError: [Rank:0] FATAL ERROR :: MODULE:PT_DEVMEM Allocation failed for size::469762048")

    def die(self, reason: str) -> ApiError:
        print(f"ERROR {reason}\nERROR vllm.v1.engine.exceptions.EngineDeadError", file=sys.stderr, flush=True)
        self.dead = True
        return engine_dead()

    def prefill(self, tokens: Sequence[str], salt: str | None = None) -> tuple[int, int]:
        """Read a prompt, and return how many tokens were found in the prefix cache and how many were added to it."""
        self.prompt_tokens += len(tokens)
        if self.launch.flags.enable_prefix_caching is False:
            return 0, 0
        key, found, added, block = hash(salt), 0, 0, self.launch.block
        for start in range(0, len(tokens) - block, block):
            key = hash((key, *tokens[start : start + block]))
            if self._blocks.pop(key, True) is None and not added:
                found += block
            else:
                added += block
            self._blocks[key] = None
        for old in list(self._blocks)[:-CACHED_BLOCKS] if len(self._blocks) > 2 * CACHED_BLOCKS else ():
            del self._blocks[old]
        self.cached_tokens += found
        return found, added

    async def decode(
        self,
        count: int,
        abandoned: Callable[[], bool],
        outputs: Sequence[Outputs],
        *,
        paced: bool = False,
        delay: float = 0,
    ) -> AsyncGenerator[range, None]:
        """Yield the positions of an answer's tokens: at the engine's pace if `paced`, or else all at once."""
        self.pending += 1
        began = last_step = time.monotonic()
        done, due = 0, began + delay
        try:
            while done < count:
                if self.dead:
                    raise engine_dead()
                if abandoned():
                    raise ConnectionResetError
                now = time.monotonic()
                if self.stalled:
                    due = now + 0.05
                if now < due:
                    await asyncio.sleep(due - now)
                    continue
                pace = TOKENS_PER_SECOND / (2 if "half-speed" in self.faults else 1)
                ready = min(count - done, 1 + int((now - due) * pace)) if paced else count
                self.steps += ready
                if not done:
                    self._observe("time_to_first_token_seconds", now - began)
                self._observe("inter_token_latency_seconds", now - last_step if done else 0, ready - (not done))
                done, due, last_step = done + ready, due + ready / pace, now
                for output in outputs:
                    output.add(ready, finished=done == count)
                yield range(done - ready, done)
            self._observe("request_queue_time_seconds", 0)  # Requests beyond --max-num-seqs only count as waiting.
            self._observe("e2e_request_latency_seconds", last_step - began)
        finally:
            self.pending -= 1
            for output in outputs if done < count else ():
                if self.dead:
                    output.fail(engine_dead())
                else:  # vLLM ends an abandoned request with an output that has no new token.
                    output.add(0, finished=True)

    def _observe(self, latency: str, seconds: float, count: int = 1) -> None:
        self._latencies[latency]["_count"] += count
        self._latencies[latency]["_sum"] += seconds

    def metrics(self) -> str:
        """Return the /metrics page, with vLLM's names for the counters that our health-check sidecars read."""
        pending = 0 if "idle-stall" in self.faults else self.pending
        running = min(pending, self.launch.flags.max_num_seqs or 256)
        if not self.stalled:  # A core that takes no step neither fills its cache nor frees it.
            self._cache_usage = min(1, running / 256)
        families: dict[str, tuple[str, dict[str, float]]] = {
            "num_requests_running": ("gauge", {"": running}),
            "num_requests_waiting": ("gauge", {"": pending - running}),
            "kv_cache_usage_perc": ("gauge", {"": self._cache_usage}),
            "prefix_cache_queries_total": ("counter", {"": self.prompt_tokens}),
            "prefix_cache_hits_total": ("counter", {"": self.cached_tokens}),
            "num_preemptions_total": ("counter", {"": 0}),
            "prompt_tokens_total": ("counter", {"": self.prompt_tokens}),
            "generation_tokens_total": ("counter", {"": self.steps}),
            "iteration_tokens_total": ("histogram", {"_count": self.steps, "_sum": self.steps + self.prompt_tokens}),
            **{name: ("histogram", samples) for name, samples in self._latencies.items()},
        }
        name = self.names[0].replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        lines = ["# TYPE process_start_time_seconds gauge", f"process_start_time_seconds {self.started}"]
        for family, (kind, samples) in ({} if self.launch.flags.disable_log_stats else families).items():
            lines.append(f"# TYPE vllm:{family} {kind}")
            lines += [f'vllm:{family}{end}{{engine="0",model_name="{name}"}} {float(n)}' for end, n in samples.items()]
        if not self.launch.flags.disable_log_stats:
            lines.append("# TYPE vllm:cache_config_info gauge")
            lines.append(f'vllm:cache_config_info{{block_size="{self.launch.block}",engine="0"}} 1.0')
        return "\n".join(lines) + "\n"
