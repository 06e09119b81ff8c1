"""Make a worker exit on an exception that vLLM would only log, so that the engine stops and does not run out of step.

vLLM passes on only the exceptions of the rank that answers a call.
"""

import logging
import os
from typing import Any

from fixkit import PROFILES, Fix, Has, Mentions, Overlay, Stock

EXECUTOR = "vllm.v1.executor.multiproc_executor"

FIX = Fix(
    order=180,
    profiles=PROFILES,
    relies_on=(
        Mentions(f"{EXECUTOR}:WorkerProc.worker_busy_loop", "rpc_broadcast_mq dequeue"),
        Mentions(f"{EXECUTOR}:MultiprocExecutor.collective_rpc", "enqueue output_rank"),
        Has(f"{EXECUTOR}:WorkerProc", "rank worker"),
        Has(f"{EXECUTOR}:MultiprocExecutor", "start_worker_monitor"),
    ),
)


@FIX.wraps(f"{EXECUTOR}:WorkerProc.worker_busy_loop")
def guard_unanswered_calls(stock: Stock, self: Any) -> Any:
    # Upstream swallows the exception in a different function in each release, but both read this queue.
    queue = self.rpc_broadcast_mq

    def dequeue(*args: Any, **kwargs: Any) -> Any:
        call = queue.dequeue(*args, **kwargs)
        method, call_args, call_kwargs, output_rank = call
        if output_rank is None or output_rank == self.rank:
            return call
        return "_fleet_call_or_exit", (method, call_args, call_kwargs), {}, output_rank

    def call_or_exit(method: str | bytes, args: Any, kwargs: Any) -> Any:
        try:
            if isinstance(method, str):
                return getattr(self.worker, method)(*args, **kwargs)
            import cloudpickle

            return cloudpickle.loads(method)(self.worker, *args, **kwargs)
        except Exception:
            logging.getLogger("vllm.fleet_fixes").exception(
                "WorkerProc hit an exception. Rank %d is out of step with the others, and exits.", self.rank
            )
            # Not sys.exit: device cleanup may wait for ever on the ranks that are still in a collective.
            os._exit(1)

    self.worker._fleet_call_or_exit = call_or_exit
    return stock(Overlay(self, rpc_broadcast_mq=Overlay(queue, dequeue=dequeue)))
