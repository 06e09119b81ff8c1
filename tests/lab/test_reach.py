"""Tests that a replica counts as serving only if clients can reach it, on simulated hosts.

The cases are network partitions, closed ports, and replicas that fail real requests.
"""

import contextlib
import json
import threading
import time
import uuid
from http.client import HTTPConnection

import pytest

from lab.rig import GEMMA, wait_for
from lab.traffic import LONGEST_RUN, Traffic, call, inside

NEW = "v0.30.0"
ENGINES, GATES = "20000-20039", "21000-21039"
full = pytest.mark.full


@contextlib.contextmanager
def partition(rig, host, balancers, ports=None, hook="input"):
    """Drop a host's packets from these balancers, or to them with `hook="output"`. `ports` narrows the former."""
    addresses = ", ".join(rig.lab.hosts[name].address for name in balancers)
    rule = (
        f"ip {'saddr' if hook == 'input' else 'daddr'} {{ {addresses} }} {f'tcp dport {ports}' if ports else ''} drop"
    )
    chain = f"add chain inet fault cut {{ type filter hook {hook} priority 0; }}"
    rig.run(host, f"nft 'add table inet fault; {chain}; add rule inet fault cut {rule}'")
    try:
        yield
    finally:
        rig.run(host, "nft delete table inet fault")


def get(rig, path, balancer="lb1", port=8001):
    def ask():
        with contextlib.closing(HTTPConnection(rig.lab.hosts[balancer].address, port, timeout=10)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    return call(rig.lab, ask)


def told(report):
    return "\n".join(f"{problem['where']}: {problem['what']}" for problem in report["problems"])


@pytest.mark.parametrize(
    ("balancers", "ports", "hook"),
    [
        (["lb2"], ENGINES, "input"),
        pytest.param(["lb1", "lb2"], None, "input", marks=full),
        pytest.param(["lb2"], None, "output", marks=full),
        pytest.param(["lb2"], GATES, "input", marks=full),
    ],
)
def test_a_replica_that_a_balancer_cannot_reach_counts_as_out(rig, balancers, ports, hook):
    containers = rig.containers("gemma")
    with partition(rig, "gaudi02", balancers, ports, hook):
        wait_for(lambda: rig.up("gemma", "lb2") == ["gemma-1"], "lb2 to notice", 15)
        with Traffic(rig, balancer="lb2") as traffic:
            rig.set("gemma", image=NEW)
            assert "gemma-2 on gaudi02 is cut off from" in rig.deploy(status=1)
        assert rig.containers("gemma") == containers
        report = rig.json("status", status=1)
        assert report["services"]["gemma"]["serving"] == 1
        assert "lb2: sends nothing to gemma-2, laguna-2 on gaudi02" in told(report)
    traffic.assert_lossless()
    rig.await_all_serving()


@full
def test_a_partition_that_begins_in_mid_rollout_stops_it(rig):
    rig.set("gemma", image=NEW, env={"STANDIN_START_SECONDS": "3"})
    untouched = rig.containers("gemma-2")
    with Traffic(rig, balancer="lb2") as traffic:
        deploy = rig.start_deploy()
        deploy.says("gemma-1  starting")
        with partition(rig, "gaudi01", ["lb2"]):
            assert "gemma-1 on gaudi01 is cut off from lb2" in deploy.ends(status=1)
            assert "its last serving replica" in rig.cli("hold", "gaudi02", "--reason", "a fan", status=1)
        assert rig.containers("gemma-2") == untouched
    traffic.assert_lossless()
    rig.await_all_serving()
    rig.set("gemma", replicas=3)
    rig.json("status")  # Neither the unfinished rollout nor the edit that waits fails it.


@full
@pytest.mark.parametrize("balancers", [["lb1", "lb2"], ["lb2"]])
def test_a_service_does_not_move_to_a_host_whose_engine_ports_are_closed(rig, balancers):
    containers = rig.containers("gemma")
    with partition(rig, "gaudi03", balancers, ENGINES), Traffic(rig, balancer="lb2") as traffic:
        rig.set("gemma", hosts=["gaudi03"])
        output = rig.deploy(status=1)
    assert "open the ports 2000" in output
    assert "Done." not in output
    assert rig.containers("gemma") == containers
    traffic.assert_lossless()


@full
def test_health_and_a_deploy_with_nothing_to_do_fail_while_no_engine_can_be_reached(rig):
    with partition(rig, "gaudi01", ["lb1"], ENGINES), partition(rig, "gaudi02", ["lb1"], ENGINES):
        wait_for(lambda: get(rig, "/health")[0] == 503, "/health to fail", 15)
        assert get(rig, "/health", "lb2")[0] == 200
        assert "gemma: 0 of 2 serving" in rig.deploy(status=1)
    rig.await_all_serving()
    assert get(rig, "/health")[0] == 200


class Clients:
    """Three clients in a loop, whose requests have `logprob_token_ids`. The gates' questions do not."""

    def __init__(self, rig, session=None):
        self.rig, self.session, self.statuses, self.stop = rig, session, [], threading.Event()

    @contextlib.contextmanager
    def running(self):
        with inside(self.rig.lab) as executor:
            loops = [executor.submit(self._loop, time.monotonic() + LONGEST_RUN) for _ in range(3)]
            try:
                yield self
            finally:
                self.stop.set()
        for loop in loops:
            loop.result()

    def next(self, requests):
        """Return the statuses of the next requests."""
        first = len(self.statuses)
        wait_for(lambda: len(self.statuses) >= first + requests, f"{requests} more requests")
        return self.statuses[first:]

    def _loop(self, deadline):
        body = {"model": GEMMA, "max_tokens": 5, "ignore_eos": True, "logprobs": True, "logprob_token_ids": [1, 2]}
        body["messages"] = [{"role": "user", "content": "Hello"}]
        while not self.stop.wait(0.02) and time.monotonic() < deadline:
            headers = {"Content-Type": "application/json", "X-Session-Id": self.session or uuid.uuid4().hex}
            with contextlib.closing(HTTPConnection(self.rig.lab.hosts["lb1"].address, 8001, timeout=30)) as connection:
                connection.request("POST", "/v1/chat/completions", json.dumps(body), headers)
                response = connection.getresponse()
                response.read()
                self.statuses.append(response.status)


@contextlib.contextmanager
def refusing(rig, replicas):
    try:
        for replica in replicas:
            rig.inject(replica, "refuse-logprob-ids")
        yield
    finally:
        for replica in replicas:
            rig.inject(replica)


@pytest.mark.parametrize("routing", [None, pytest.param("least-busy", marks=full)])
def test_a_replica_that_alone_fails_requests_is_ejected_reported_and_let_back(rig, routing):
    if routing:
        rig.set("gemma", routing=routing)
        rig.deploy()
    containers = rig.containers("gemma")
    with Clients(rig).running() as clients:
        assert set(clients.next(10)) == {200}
        with refusing(rig, rig.replicas("gemma")[:1]):
            wait_for(lambda: rig.up("gemma") == ["gemma-2"], "the ejection")
            rig.run("lb1", "systemctl reload gaudi-balancer")
            wait_for(lambda: rig.up("gemma") == ["gemma-2"], "the new worker's first check")
            before = len(clients.statuses)
            why = "lb1: has ejected gemma-1 on gaudi01: in an audit it failed"
            report = rig.json("status", status=1)
            assert why in told(report)
            assert report["replicas"][0]["balancers"] == {"lb1": "ejected", "lb2": "up"}
            metric = f'haproxy_server_status{{proxy="gemma",server="gemma-1:{rig.lab.hosts["gaudi01"].address}'
            assert f'{metric}:20000",state="NOLB"}} 1' in get(rig, "/metrics", port=21999)[1]
            clients.next(30)
            assert clients.statuses[before:].count(200) >= 0.9 * len(clients.statuses[before:])
        rig.await_up("gemma")
    assert rig.containers("gemma") == containers


@full
@pytest.mark.parametrize("session", [None, "pinned"])
def test_requests_that_fail_everywhere_take_no_replica_out(rig, session):
    with refusing(rig, rig.replicas("gemma")), Traffic(rig) as traffic, Clients(rig, session).running() as bad:
        assert set(bad.next(600)) == {500}
        rig.json("status")
    traffic.assert_lossless()
    assert traffic.lowest == 2


@full
def test_an_upgrade_replaces_an_ejected_replica_before_it_stops_the_other(rig):
    with Clients(rig).running() as clients:
        rig.inject(rig.replicas("gemma")[1], "refuse-logprob-ids")
        wait_for(lambda: rig.up("gemma") == ["gemma-1"], "the ejection")
        before = len(clients.statuses)
        assert "lb1: has ejected gemma-2 on gaudi02: in an audit it failed" in told(rig.json("doctor", status=1))
        rig.set("gemma", image=NEW)
        output = rig.deploy()
    assert rig.labels("gemma") == [NEW, NEW]
    assert output.index("gemma-2  serving") < output.index("gemma-1  draining")
    assert clients.statuses[before:].count(200) >= 0.9 * len(clients.statuses[before:])
