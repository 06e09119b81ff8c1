"""The long stress tests that `gaudi-fleet qualify` sends to an engine. For a replica, they run on its own host."""

from __future__ import annotations

from collections.abc import Callable

from ... import paths
from ...model.probes import EngineFeatures
from ...rpc.calls import query
from ...rpc.server import has_hung_up
from ..failures import failure_of
from ..http import Transport
from ..probe import ProbeClient
from ..runner import run_cancellable
from . import logprob_lists, sampler, soak, streams, tool_calls
from .outcome import Outcome

TIMEOUT = 900.0  # for one request, which may have to wait for a graph to compile

CHECKS: dict[str, Callable[[ProbeClient], Outcome]] = {
    "tool-calls": tool_calls.check,
    "logprob-lists": logprob_lists.check,
    "sampler": sampler.check,
    "soak": soak.load,
    "seeds": soak.repeats,
    "pauses": streams.pauses,
    "seeded-speed": streams.seeded_speed,
}


def run(
    transport: Transport, subject: EngineFeatures, name: str, seconds: float, cancelled: Callable[[], bool]
) -> Outcome:
    """Run one check. A server's failure becomes a failed outcome. `seconds` is how long the soak test lasts."""

    def attempt() -> Outcome:
        try:
            return CHECKS[name](client)
        except Exception as error:
            return Outcome(False, str(failure_of(error)))

    client = ProbeClient(transport, subject, {"timeout": TIMEOUT, "max_tokens": None, "seconds": seconds})
    return run_cancellable(attempt, transport, cancelled)


@query
def on_replica(slot: int, subject: EngineFeatures, name: str, seconds: float) -> Outcome:
    return run(Transport(f"http://127.0.0.1:{paths.engine_port(slot)}"), subject, name, seconds, has_hung_up)
