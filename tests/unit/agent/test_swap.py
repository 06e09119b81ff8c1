"""Tests the order in which a host stops, replaces and starts a replica on the same cards (a swap).

The cases are a restart, a swap that renames the replica, and a swap that waits for a reboot.
"""

from dataclasses import replace

import pytest

from gaudi_fleet.agent import paths, store
from gaudi_fleet.agent.errors import HostError
from gaudi_fleet.agent.host import apt, replica_files
from gaudi_fleet.agent.host.replica_files import ReplicaFiles
from gaudi_fleet.agent.jobs import driver, swap
from gaudi_fleet.agent.model.swap import StepKind, SwapOrder, SwapOutcome
from gaudi_fleet.render.units import replica_units
from support.folder_host import SERVING, FolderHost


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A host that notes each stop and start. A replica whose image is labelled `bad` fails its probes."""
    host = FolderHost(tmp_path, monkeypatch)
    host.events, host.old = [], host.replicas[SERVING]
    (paths.SWAPS / f"{SERVING}.json").unlink()

    def start(replica, prefix=""):
        assert ReplicaFiles(replica.name).load() == replica
        host.events.append(f"start {replica.name} {replica.current.label}")
        host.at_a_reboot = store.load(SwapOrder, paths.SWAPS / f"{SERVING}.json")
        if replica.current.label == "bad":
            raise HostError("wrong answer")

    monkeypatch.setattr(swap, "_start", start)
    monkeypatch.setattr(swap, "_stop", lambda name, failure="": host.events.append(f"stop {name}") or 0)
    monkeypatch.setattr(swap, "_await_balancers", lambda *_: None)
    monkeypatch.setattr(driver, "_stop", lambda *_: None)
    monkeypatch.setattr(driver, "_kernels", list)
    monkeypatch.setattr(apt, "install", lambda *_: None)
    return host


def swap_to(host, label, renamed=False):
    new = replace(host.old, current=replace(host.old.current, release="f" * 12, label=label, since=0))
    new = replace(new, name="b-1", service="b", slot=9) if renamed else new
    return SwapOrder(StepKind.SWAP, host.old, new, replica_units(new), old_units=replica_units(host.old))


def installed():
    """The label of the replica that is swapped, by its name, if it has both its record and its units."""
    found = (files.load() for files in replica_files.all_replicas() if files.name.endswith("-1"))
    return {each.name: each.current.label for each in found if (paths.UNITS / paths.engine_unit(each.name)).exists()}


def test_a_restart_stops_an_engine_that_serves_and_a_reboot_does_not_stop_it_again(host):
    assert swap.run.function(SwapOrder(StepKind.RESTART, host.old, host.old)) == SwapOutcome()
    assert host.events == ["stop a-1", "start a-1 v0.26.0"]
    assert (host.at_a_reboot.kind, ReplicaFiles(SERVING).load()) == (StepKind.RESUME, host.old)


def test_a_replica_that_fails_its_restart_stays_installed(host):
    bad = replace(host.old, current=replace(host.old.current, label="bad"))
    assert swap.run.function(SwapOrder(StepKind.RESTART, bad, bad)) == SwapOutcome("wrong answer")
    assert installed() == {"a-1": "bad"}


def test_a_renaming_swap_leaves_only_the_new_name_however_often_it_runs(host):
    for _ in range(2):
        assert swap.run.function(swap_to(host, "good", renamed=True)) == SwapOutcome()
    assert (host.events[:2], installed()) == (["stop a-1", "start b-1 good"], {"b-1": "good"})


def test_a_renaming_swap_that_fails_restores_the_old_name(host):
    assert swap.run.function(swap_to(host, "bad", renamed=True)) == SwapOutcome("wrong answer")
    assert host.events == ["stop a-1", "start b-1 bad", "stop b-1", "start a-1 v0.26.0"]
    assert (installed(), ReplicaFiles(SERVING).load()) == ({"a-1": "v0.26.0"}, host.old)


@pytest.mark.parametrize("renamed", [False, True])
def test_the_boot_after_a_change_of_driver_starts_the_new_image_and_finishes_the_swap(host, renamed):
    order = swap_to(host, "good", renamed)
    driver.install_and_reboot.function((), apt.Access(1), (order,))
    assert installed() == {order.new.name: "good"}
    assert store.load_all(SwapOrder, paths.SWAPS) == [order]
    assert swap.run.function(order) == SwapOutcome()
    assert [event for event in host.events if "start" in event] == [f"start {order.new.name} good"]


@pytest.mark.parametrize("renamed", [False, True])
def test_a_host_that_does_not_get_to_its_reboot_keeps_the_old_image(host, renamed, monkeypatch):
    def run(*argv, **_):
        if "reboot" in argv:
            raise HostError("no reboot")
        return ""

    monkeypatch.setattr(driver.process, "run", run)
    with pytest.raises(HostError, match="no reboot"):
        driver.install_and_reboot.function((), apt.Access(1), (swap_to(host, "good", renamed),))
    assert (installed(), store.load_all(SwapOrder, paths.SWAPS)) == ({"a-1": "v0.26.0"}, [])
