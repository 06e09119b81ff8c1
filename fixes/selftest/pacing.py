"""Records which steps of vLLM's real scheduler prefill a long prompt, and which only decode other, short requests.

The scheduler runs against a fake clock, to test the patch that limits a long prompt's share of the time.
"""

import os
from collections import deque
from typing import Any
from unittest.mock import patch

import torch
from selftest.scheduler import add_request, make_scheduler

CHUNK_SECONDS, DECODE_SECONDS = 4, 1


def steps_beside_a_long_prompt(*, others: int = 1, slots: int = 4, is_async: bool = False, **settings: str) -> str:
    """Return a letter for each step until the long prompt is read: `L` has a chunk of it, `.` decodes, `_` is empty.

    `settings` are environment variables, without the prefix VLLM_LONG_PREFILL_. As many short requests are queued
    before the long one as still leave it a place among the `slots` requests that may run at once.
    """
    from vllm.v1 import kv_cache_interface as kv

    spec = kv.FullAttentionSpec(block_size=16, num_kv_heads=1, head_size=1, dtype=torch.float32)
    cache = kv.KVCacheConfig(100, [], [kv.KVCacheGroupSpec(["layer"], spec)])
    environment = {f"VLLM_LONG_PREFILL_{name}": value for name, value in ({"MIN_TOKENS": "100"} | settings).items()}
    with patch.dict(os.environ, environment), patch("time.monotonic", return_value=0) as clock:
        scheduler = make_scheduler(cache, budget=32, slots=slots, is_async=is_async)
        requests = [(f"short {number}", [1], 100) for number in range(others)]
        requests.insert(min(others, slots - 1), ("long", [1] * 120, 1))
        for request in requests:
            add_request(scheduler, *request)

        steps = ""
        queue: deque[tuple[Any, Any]] = deque()
        while "long" in scheduler.requests and len(steps) < 100:
            step = scheduler.schedule()
            queue.append((step, _output(scheduler, step)))
            if len(queue) > is_async:
                step, output = queue.popleft()
                sizes = step.num_scheduled_tokens
                steps += "L" if "long" in sizes else "." if sizes else "_"
                clock.return_value += {"L": CHUNK_SECONDS, ".": DECODE_SECONDS, "_": 0}[steps[-1]]
                scheduler.update_from_output(step, output)
    return steps


def _output(scheduler: Any, step: Any) -> Any:
    from vllm.v1.outputs import ModelRunnerOutput

    ids = list(step.num_scheduled_tokens)
    tokens = [[] if scheduler.requests[req_id].is_prefill_chunk else [1] for req_id in ids]
    return ModelRunnerOutput(ids, {req_id: row for row, req_id in enumerate(ids)}, tokens)
