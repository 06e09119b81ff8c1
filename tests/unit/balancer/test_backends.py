"""Tests that real HAProxy sends requests only to replicas whose health-check sidecar and engine port both answer.

HAProxy must also obey the ejector, the process that takes out a replica that fails requests.
"""

import contextlib
import http.client
import itertools
import json
import socket
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.ejector.daemon import TICK, Ejector
from gaudi_fleet.agent.host import haproxy, haproxy_admin
from support.balancer import finish, in_background
from support.standin import until

from .conftest import CHAT, Echo, chat, in_front_of, services

FAILURES = {
    "5xx": b"HTTP/1.1 500 Error\r\ncontent-length: 0\r\n\r\n",
    "4xx": b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n",
    "no answer": b"",
    "half an answer": b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\n \r\n",
}


class Engine(Echo):
    """It sends its `failure` in place of an answer. A request with `x-test: bad` fails on every engine."""

    failure = None

    class Handler(Echo.Handler):
        def answer(self, said, manner):
            if (failure := FAILURES["5xx"] if manner == "bad" else self.server.failure) is None:
                super().answer(said, None)
            else:
                self.wfile.write(failure)


class Service:
    """Two replicas behind a balancer, whose ejector ticks only when a test says so."""

    def __init__(self, balancer, engines):
        self.balancer, self.engines = balancer, engines
        self._ejector, self._clock = Ejector(), itertools.count(step=TICK)

    def statuses(self):
        return [server.status for server in haproxy_admin.servers(haproxy_admin.statistics()).values()]

    def ask(self, session=None, manner=""):
        """Return the replica that answered, or None if the request failed."""
        headers = {"x-session-id": session or uuid.uuid4().hex, "x-test": manner}
        with contextlib.suppress(http.client.HTTPException, OSError):
            reply = self.balancer.send(CHAT, chat(), service="gemma", headers=headers)
            return reply.json["replica"] if reply.status == 200 else None

    def tick(self, requests=4, **options):
        answered = [self.ask(**options) for _ in range(requests)]
        self._ejector.tick(next(self._clock))
        return answered

    def eject_the_first(self, failure="5xx"):
        self.engines[0].failure = FAILURES[failure]
        assert any(self.tick() and haproxy_admin.read_map(paths.EJECTED_MAP) for _ in range(120))
        until(lambda: self.statuses() == ["NOLB", "UP"])


@pytest.fixture
def service(request, program, monkeypatch):
    routing = {"routing": "least-busy"} if getattr(request, "param", "") == "least-busy" else {}
    with contextlib.ExitStack() as stack:
        engines = {name: stack.enter_context(in_background(Engine(name))) for name in ("gemma-1", "gemma-2")}
        balancer = stack.enter_context(in_front_of(program, engines))
        balancer.deploy({"services": {"gemma": services(routing)["gemma"]}})
        monkeypatch.setattr(haproxy_admin, "ADMIN_SOCKET", balancer.folder / "admin.sock")
        monkeypatch.setattr(haproxy, "SERVER_STATE", balancer.folder / "server-state")
        monkeypatch.setattr(haproxy.truncation, "damage", list)
        for name in ("EJECTED_MAP", "AUDITS_MAP", "BALANCER_CONFIG"):
            monkeypatch.setattr(paths, name, balancer.folder / getattr(paths, name).name)
        yield Service(balancer, list(engines.values()))


def test_an_open_gate_is_not_enough_and_a_check_sends_the_engine_no_request(service):
    for engine, statuses, health in zip(service.engines, (["DOWN", "UP"], ["DOWN", "DOWN"]), (200, 503), strict=True):
        engine.shutdown()
        engine.socket.close()
        until(lambda: service.statuses() == statuses)  # noqa: B023
        assert (service.balancer.send("/health", service="gemma").status, engine.paths) == (health, [])


def test_a_value_in_a_map_stays_text_to_haproxys_command_line(service):
    wanted = {"a": "it failed; clear counters", "b": "one\\two \\; three\tfour", "c": "it ends <<"}
    haproxy_admin.write_map(paths.EJECTED_MAP, wanted)
    assert haproxy_admin.read_map(paths.EJECTED_MAP) == wanted


@pytest.mark.full
def test_a_replica_has_traffic_before_its_gate_answers_the_first_health_check(service):
    """A swap ends as soon as the gate has answered such a check."""
    gate, statuses = service.balancer.gates["gemma-1"], []

    class Watched(gate.Handler):
        def setup(self):
            if gate.open and self.request.recv(3, socket.MSG_PEEK) == b"GET":
                statuses.append(service.statuses()[0])

    with service.balancer.without("gemma-1"):
        until(lambda: service.statuses()[0] == "MAINT")
        until(lambda: "*" not in haproxy.server_rows()[0]["check_status"])  # A check that was under way has ended.
        gate.RequestHandlerClass = Watched
    until(lambda: statuses)
    assert statuses[0].startswith("UP")


@pytest.mark.parametrize(
    ("service", "failure"),
    [
        ("least-busy", "5xx"),
        pytest.param("affinity", "half an answer", marks=pytest.mark.full),
        pytest.param("least-busy", "no answer", marks=pytest.mark.full),
        pytest.param("affinity", "4xx", marks=pytest.mark.full),
    ],
    indirect=["service"],
)
def test_a_replica_that_alone_fails_gets_single_tests_until_it_passes_them(service, failure):
    service.eject_the_first(failure)
    haproxy.save_state()
    service.balancer.reload()
    until(lambda: service.statuses() == ["NOLB", "UP"])  # It takes a check, but not the ejector.
    answered = [name for _ in range(30) for name in service.tick(2)]
    assert (answered.count(None), answered.count("gemma-2")) == (1, 59)
    service.engines[0].failure = None
    assert any(service.tick(1) and not haproxy_admin.read_map(paths.EJECTED_MAP) for _ in range(30))
    until(lambda: service.statuses() == ["UP", "UP"])


def test_bad_requests_that_affinity_pins_to_one_replica_are_dealt_around_and_eject_nobody(service):
    service.tick(0)
    for _ in range(16):
        service.tick(session="pinned", manner="bad")
        assert not haproxy_admin.read_map(paths.EJECTED_MAP)
    fewer, more = sorted(len(engine.paths) for engine in service.engines)
    assert 0 < fewer < more


def test_neither_a_test_nor_an_audit_passes_a_closed_gate(service):
    first, second = haproxy_admin.servers(haproxy_admin.statistics())
    with service.balancer.without("gemma-1"):
        orders = {"gemma/next": first, "gemma/0": first, "gemma/lots": "1", first: "suspect", second: "suspect"}
        haproxy_admin.write_map(paths.AUDITS_MAP, orders)
        assert {service.ask() for _ in range(4)} == {"gemma-2"}


def test_a_reload_does_not_let_in_the_engine_behind_a_frozen_gate(service):
    gemma = {**services()["gemma"], "port": service.balancer.port("gemma")}
    service.balancer.deploy({"services": {"gemma": gemma}, "timers": {"check_timeout": "500ms"}})
    service.balancer.gates["gemma-1"].shutdown()
    until(lambda: service.statuses() == ["DOWN", "UP"])
    service.balancer.reload()
    assert service.statuses()[0] == "MAINT"
    for _ in range(8):
        service.ask()
    assert service.engines[0].paths == []


@pytest.mark.full
def test_an_ejected_replica_returns_when_it_is_the_last(service):
    service.eject_the_first()
    service.engines[0].failure = None
    service.balancer.gates["gemma-2"].open = False
    until(lambda: service.statuses() == ["NOLB", "MAINT"])
    service.tick(0)
    until(lambda: service.statuses() == ["UP", "MAINT"])
    assert service.ask() == "gemma-1"


@pytest.mark.parametrize("at", ["router", "port"])
def test_a_request_that_a_worker_has_begun_to_read_before_a_reload_is_served(deploy, at):
    balancer, body = deploy({"services": services()}), json.dumps(chat())
    port = balancer.port("gemma")
    family, address, start, rest = {
        "router": (socket.AF_UNIX, f"{balancer.folder}/{port}.sock", f"POST {CHAT}", f"content-length: {len(body)}"),
        "port": (socket.AF_INET, ("127.0.0.1", port), "GET /health", "accept: */*"),
    }[at]
    with socket.socket(family) as client:
        client.settimeout(30)
        client.connect(address)
        client.sendall(f"{start} HTTP/1.1\r\nhost: lb\r\n".encode())
        until(balancer.open_requests)
        balancer.reload()
        client.sendall(f"{rest}\r\n\r\n{body if at == 'router' else ''}".encode())
        with http.client.HTTPResponse(client) as response:
            response.begin()
            assert response.status == 200


def test_a_renamed_service_answers_from_its_old_replicas_throughout_the_reload(deploy):
    before = services()
    balancer = deploy({"services": before})
    balancer.heirs = dict.fromkeys(("gemma-1", "gemma-2"), "chat")

    def ask():
        connection = http.client.HTTPConnection("127.0.0.1", before["gemma"]["port"], timeout=30)
        connection.request("POST", CHAT, json.dumps(chat()))
        return finish(connection).status

    with ThreadPoolExecutor(1) as pool:
        reload, statuses = pool.submit(deploy, {"services": {"chat": before["gemma"], "laguna": before["laguna"]}}), []
        while not reload.done():
            statuses.append(ask())
    reload.result()
    with balancer.without("gemma-1"):  # The checks have run by now, and have asked each gate by its own service.
        assert balancer.send(CHAT, chat(), service="chat").json["replica"] == "gemma-2"
    assert set(statuses) == {200}
