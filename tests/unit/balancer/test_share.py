"""Tests that real HAProxy sends a canary replica its configured percentage of the conversations, and no more."""

import contextlib

import pytest

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.host import haproxy_admin
from gaudi_fleet.agent.model.replica import CanaryMark
from support.balancer import finish, in_background
from support.standin import until

from .conftest import CHAT, STAY, Echo, chat, in_front_of, running, services

CANARY, SESSIONS = "gemma-3", [f"session {n}" for n in range(120)]


class Service:
    def __init__(self, balancer):
        self.balancer, self._entry = balancer, services()["gemma"]

    def deploy(self, share, **keys):
        self.balancer.marks = {CANARY: CanaryMark(share=share)}
        self.balancer.deploy({"services": {"gemma": {**self._entry, **keys}}})

    def homes(self, sessions=SESSIONS):
        ask = self.balancer.send
        return {id: ask(CHAT, chat(), service="gemma", headers={"x-session-id": id}).json["replica"] for id in sessions}


@pytest.fixture(scope="module")
def engines():
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(in_background(Echo(name))) for name in ("gemma-1", "gemma-2", CANARY)}


@pytest.fixture
def service(program, engines):
    with in_front_of(program, engines) as balancer:
        yield Service(balancer)


def test_a_growing_share_takes_more_conversations_and_moves_no_other(service):
    service.deploy(5)
    before = service.homes()
    service.deploy(60)
    after = service.homes()
    assert 1 <= list(before.values()).count(CANARY) <= 13
    assert 57 <= list(after.values()).count(CANARY) <= 87
    assert all(after[session] in (before[session], CANARY) for session in SESSIONS)


@pytest.mark.parametrize(("share", "counts"), [(0.01, range(3)), (99.99, range(38, 41))])
def test_with_no_conversations_it_is_a_share_of_the_requests(service, share, counts):
    service.deploy(share, routing="least-busy")
    assert list(service.homes(SESSIONS[:40]).values()).count(CANARY) in counts


def test_the_canary_and_the_old_replicas_stand_in_for_each_other(service):
    service.deploy(50)
    with service.balancer.without(CANARY):
        assert set(service.homes(SESSIONS[:20]).values()) == {"gemma-1", "gemma-2"}
    with service.balancer.without("gemma-1", "gemma-2"):
        assert set(service.homes(SESSIONS[:20]).values()) == {CANARY}
        assert service.balancer.send("/health", service="gemma").status == 200


def test_an_ejected_canary_loses_its_share(service, monkeypatch):
    service.deploy(99)
    monkeypatch.setattr(haproxy_admin, "ADMIN_SOCKET", service.balancer.folder / "admin.sock")
    *_, server = haproxy_admin.servers(haproxy_admin.statistics())
    assert CANARY in service.homes(SESSIONS[:10]).values()
    haproxy_admin.write_map(service.balancer.folder / paths.EJECTED_MAP.name, {server: "it failed"})
    until(lambda: haproxy_admin.servers(haproxy_admin.statistics())[server].status == "NOLB")
    assert CANARY not in service.homes(SESSIONS[:10]).values()


def test_the_queue_has_room_for_the_canarys_requests_too(service, engines, release):
    service.deploy(50, max_queued=0, args=["--max-num-seqs", "1"])
    staying = []
    for number in range(1, 4):
        staying.append(service.balancer.begin(CHAT, chat(), service="gemma", headers=STAY))
        until(lambda: len(running(engines)) == number)  # noqa: B023
    assert service.balancer.send(CHAT, chat(), service="gemma").status == 429
    release()
    assert [finish(each).status for each in staying] == [200] * 3
