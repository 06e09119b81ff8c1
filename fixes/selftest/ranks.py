"""Runs vLLM's real worker loop on a list of RPC calls in a forked process, so tests can see whether that rank exits."""

import os
from collections import deque
from types import SimpleNamespace
from typing import Any

SURVIVED = 77


def serve(calls: list[tuple[str | bytes, int | None]], *, rank: int) -> tuple[list[str], int]:
    """Run each `(method, output rank)` call in a forked worker. Return its work and answers, and its exit status."""
    from vllm.v1.executor.multiproc_executor import WorkerProc

    reader, writer = os.pipe()
    if child := os.fork():
        os.close(writer)
        with os.fdopen(reader) as events:
            return events.read().splitlines(), os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    def note(event: str) -> None:
        os.write(writer, f"{event}\n".encode())

    def dequeue(**_: object) -> Any:
        if not waiting:
            os._exit(SURVIVED)
        method, output_rank = waiting.popleft()
        return method, (), {}, output_rank

    try:
        waiting = deque(calls)
        process = object.__new__(WorkerProc)
        process.rank = rank
        process.worker = SimpleNamespace(fail=lambda: 1 / 0, work=lambda: note("worked"))
        process.rpc_broadcast_mq = SimpleNamespace(dequeue=dequeue)
        process.handle_output = lambda output: note(f"answered {type(output).__name__}")
        process.worker_busy_loop()
    finally:
        os._exit(SURVIVED + 1)
