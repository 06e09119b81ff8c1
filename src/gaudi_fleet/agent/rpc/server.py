"""The RPC server that runs on a host, over SSH. It reads JSON requests on stdin and writes replies, one a line."""

from __future__ import annotations

import gc
import json
import os
import select
import signal
import sys

from ..errors import HostError, describe
from . import calls, lock
from .calls import query

GREETING = "gaudi-fleet agent"


def serve() -> None:
    """Answer requests until the controller hangs up."""
    print(f"\n{GREETING}", flush=True)
    while request := sys.stdin.buffer.readline():
        signal.alarm(0)
        signal.pthread_sigmask(signal.SIG_BLOCK, {lock.GIVE_WAY})
        reply = reply_to(request)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {lock.GIVE_WAY})
        # If the controller goes to sleep or is cut off, SIGALRM ends this process, which frees the lock.
        signal.setitimer(signal.ITIMER_REAL, lock.timeout() or 0)
        print(reply, flush=True)
        # Garbage collection is off during start-up. Freezing keeps it from scanning what the imports created.
        if not gc.isenabled():
            gc.freeze()
            gc.enable()
    # The controller waits for this exit, and Python's own clean-up would only free memory, slowly.
    os._exit(0)


def reply_to(request: str | bytes) -> str:
    """Run one request. Every exception becomes a reply, so that a bug costs neither the connection nor the lock."""
    try:
        call, arguments = calls.parse(request)
        if isinstance(call, calls.Job):
            raise HostError(f"{call.name} runs only as a job")
        if not isinstance(call, calls.Query) and not lock.is_held():
            raise HostError("this run does not hold the lock here; run it again")
        return json.dumps({"value": call.run(arguments)})
    except Exception as error:
        message, traceback = describe(error)
        return json.dumps({"error": message, "kind": type(error).__name__, "traceback": traceback})


def has_hung_up() -> bool:
    """Whether the controller has disconnected during a call. It sends nothing then, so a readable stdin means EOF."""
    return bool(select.select([sys.stdin], [], [], 0)[0])


@query
def heartbeat() -> None:
    """Do nothing. Any call keeps the lock alive, and this one is for a controller that has nothing else to ask."""
