"""Tests `gaudi-fleet restart`, `gaudi-fleet uninstall` and the rename of a service, under load on simulated hosts."""

import json
from functools import partial

import pytest

from lab.rig import GEMMA, PORTS, STATE, WIPE
from lab.traffic import LONG, SHORT, Traffic, call, client

OURS = (
    "find /etc /run /var/lib /var/log -path /var/lib/docker -prune -o -name 'gaudi-*' -print;"
    "systemctl list-units --all --plain --no-legend 'gaudi-*'; pgrep -ax haproxy;"
    "nft list tables 2>&1 | grep gaudi; docker ps -aq 2>/dev/null; docker images -q 2>/dev/null; true"
)


def rename(rig, **keys):
    with rig.editing() as fleet:
        fleet["services"]["gemma-next"] = fleet["services"].pop("gemma") | keys


def names(rig):
    return [replica.name for replica in rig.replicas() if replica.name.startswith("gemma")]


def assignments(rig):
    """Every replica's record, less its list of the earlier records that it replaces, which each write renews."""
    return [replica.record | {"supersedes": []} for replica in rig.replicas()]


@pytest.fixture
def renamed(rig):
    """The next test's deploy would refuse to remove a service of another name, so this wipes the hosts."""
    yield rig
    rig.end_commands()
    for host in (*rig.gaudi, *rig.balancers):
        rig.run(host, WIPE)


def test_a_restart_loses_no_request_and_applies_no_edit(rig):
    engines, before = rig.containers(), assignments(rig)
    rig.set("gemma", image="v0.30.0", max_unavailable=2, allow_downtime=True)
    with Traffic(rig, lengths=(SHORT, SHORT, LONG // 4)) as traffic:
        rig.cli("restart", "gemma")
        traffic.goes_on()
    traffic.assert_lossless()
    assert (traffic.lowest, traffic.labels(), assignments(rig)) == (1, {"v0.26.0"}, before)
    restarted = [name for name, id in rig.containers().items() if id != engines[name]]
    assert sorted(restarted) == ["gaudi-engine-gemma-1", "gaudi-engine-gemma-2"]
    last = rig.json("history")["history"][-1]
    assert (last["command"], last["result"]) == ("restart gemma", "done")


@pytest.mark.full
def test_a_hosts_restart_passes_over_a_held_replica_and_the_last_one_is_refused(rig):
    held, last = rig.replicas("gemma")
    rig.cli("hold", held.name, "--reason", "a test")
    engines = rig.containers()
    assert "allow_downtime" in rig.cli("restart", last.name, status=1)
    with Traffic(rig, "laguna") as traffic:
        rig.cli("restart", held.host)
    traffic.assert_lossless()
    (neighbour,) = (each for each in rig.replicas("laguna") if each.host == held.host)
    assert [name for name, id in rig.containers().items() if id != engines[name]] == [neighbour.container]


def test_a_rename_on_full_hosts_loses_no_request(renamed):
    rig = renamed
    rename(rig)
    with Traffic(rig, lengths=(SHORT, SHORT, SHORT, 100)) as traffic:
        rig.deploy("--data", "remove=gemma")
        traffic.goes_on()
    traffic.assert_lossless()
    assert names(rig) == rig.up("gemma-next") == ["gemma-next-1", "gemma-next-2"]
    assert rig.json("plan")["changes"] is False


@pytest.mark.full
def test_a_rename_to_a_bad_release_is_taken_back_and_the_endpoint_loses_no_request(renamed, monkeypatch):
    rig = renamed
    with rig.editing() as fleet:
        fleet["endpoint"] = {"port": 8000}
    rig.deploy()
    monkeypatch.setitem(PORTS, "gemma", 8000)
    with Traffic(rig) as traffic:
        rename(rig, image="wrong-answers")
        assert "v0.26.0 restored" in rig.deploy("--data", "remove=gemma", status=1)
        assert names(rig) == rig.up("gemma-next") == ["gemma-1", "gemma-2"]
        rig.cli("status")
        rig.set("gemma-next", image="v0.30.0")
        rig.deploy()
        traffic.goes_on()
    traffic.assert_lossless()
    assert (traffic.labels(), names(rig)) == ({"v0.26.0", "v0.30.0"}, ["gemma-next-1", "gemma-next-2"])


def test_uninstall_leaves_nothing_of_ours_and_loses_neither_history_nor_counts(idle):
    rig = idle(hosts=2)
    with rig.editing() as fleet:
        del fleet["services"]["laguna"]
        fleet["endpoint"], fleet["allow_from"] = {"port": 8000}, []
    rig.deploy()
    question = {"model": GEMMA, "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
    with client(rig.lab, "gemma") as api:
        for session in "abcdefgh":
            call(rig.lab, partial(api.chat.completions.create, **question, extra_headers={"x-session-id": session}))
    for host in ("gaudi02", "lb1"):
        rig.cli("uninstall", host, status=1)

    rig.cli("hold", "gaudi02", "--reason", "it is sold")
    counted = rig.json("usage")["usage"]
    assert "docker.io" in rig.cli("uninstall", "gaudi02")
    assert (rig.run("gaudi02", OURS).stdout, rig.json("usage")["usage"]) == ("", counted)

    rig.leave_out("gaudi02")
    with rig.editing() as fleet:
        fleet["services"] = {}
    rig.deploy("--data", "remove=gemma")
    rig.cli("uninstall", "lb1")
    assert rig.read_all("gaudi01", f"{STATE}/ledger.json")
    rig.cli("uninstall", "gaudi01")
    assert {host: rig.run(host, OURS).stdout for host in ("lb1", "gaudi01")} == {"lb1": "", "gaudi01": ""}
    (records,) = (json.loads(path.read_text()) for path in rig.lab.folder.glob("*-records-*.json"))
    assert sum(each["requests"] for each in records["usage"]["services"]["gemma"]) == 8
    assert records["ledger"]["history"][0]["command"] == "deploy"
