"""The host's end of a controller's SSH channel: a line of JSON calls a function of the agent, a line answers."""

from __future__ import annotations

import importlib
import inspect
import json
import signal
import sys
from collections.abc import Sequence
from typing import Any

from .. import codec
from ..errors import HostError
from . import lock

GREETING = "gaudi-fleet agent"


def serve() -> None:
    print(f"\n{GREETING}", flush=True)
    while line := sys.stdin.buffer.readline():
        signal.alarm(0)
        try:
            reply = {"value": codec.encode(invoke(**json.loads(line)))}
        except (HostError, OSError) as error:
            reply = {"error": str(error), "kind": type(error).__name__}
        # SIGALRM ends this process, and with it the lock, when the controller has gone to sleep or is cut off.
        signal.setitimer(signal.ITIMER_REAL, lock.patience() or 0)
        print(json.dumps(reply), flush=True)


def invoke(function: str, args: Sequence[Any]) -> object:
    module, _, name = function.rpartition(".")
    target = getattr(importlib.import_module(f"..{module}", __package__), name)
    kinds = [codec.hints(target)[parameter] for parameter in inspect.signature(target).parameters]
    return target(*(codec.decode(kind, arg) for kind, arg in zip(kinds, args, strict=True)))


def heartbeat() -> None:
    """Any call keeps the lock; this one does nothing else."""
