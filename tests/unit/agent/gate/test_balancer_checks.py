"""Tests that a rollout step ends only when enough load balancers have health-checked the new replica.

A balancer asks the replica's gate (its health-check sidecar). Our balancers ask only once they can reach its vLLM
engine.
"""

import contextlib
import socket
from types import SimpleNamespace

import pytest

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.errors import HostError
from gaudi_fleet.agent.gate.server import GateServer
from gaudi_fleet.agent.jobs import swap
from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.agent.model.timers import Timers
from support.balancer import in_background


class Hasty(Timers):
    gate_expiry = 0.05


@pytest.mark.parametrize(
    ("checks", "needs_all", "failure"),
    [
        (["lb1", "lb2"], True, None),  # Both come from one address, as from behind NAT.
        (["lb1"], False, None),
        (["lb1"], True, "only 1 of 2 balancers can reach it"),
        (["lb1", None], True, "only 1 of 2 balancers can reach it"),  # The second is somebody else's.
        ([], False, "no balancer can reach it; open the ports 20000 and"),
    ],
)
def test_a_replica_that_replaces_another_needs_every_balancer(monkeypatch, checks, needs_all, failure):
    replica = SimpleNamespace(name="llm-1", service="llm", slot=0, timers=Timers())
    files = SimpleNamespace(load=lambda: replica, phase=lambda: (Phase.SERVING, ""))
    listener = socket.create_server(("127.0.0.1", 0))
    monkeypatch.setattr(paths, "gate_port", lambda slot: listener.getsockname()[1])
    monkeypatch.setattr(swap.job_runner, "report", lambda *_, **__: None)
    with in_background(GateServer(files, listener)):
        headers = [f"x-gaudi-balancer: {name}\r\n" if name else "" for name in checks]
        for request in ("agent llm\n", *(f"GET /ready/llm HTTP/1.0\r\n{header}\r\n" for header in headers)):
            with socket.create_connection(listener.getsockname()) as check:
                check.sendall(request.encode())
                assert check.recv(1024)
        replica.timers = Hasty(check_interval=0)
        with pytest.raises(HostError, match=failure) if failure else contextlib.nullcontext():
            swap._await_balancers(replica, 2, needs_all)


@pytest.mark.parametrize(("expected", "admitted_after", "lasts"), [(1, 0.0, 0.5), (1, 0.75, 0.75), (0, 0.0, 12)])
def test_the_time_for_uncounted_balancers_runs_from_the_gates_opening(monkeypatch, expected, admitted_after, lasts):
    slept = []
    clock = SimpleNamespace(monotonic=lambda: sum(slept), sleep=slept.append)
    monkeypatch.setattr(swap, "time", clock)
    monkeypatch.setattr(swap.process, "wait_for", lambda *_: clock.sleep(admitted_after) or True)
    swap._await_balancers(SimpleNamespace(timers=Timers()), expected)
    assert sum(slept) == lasts
