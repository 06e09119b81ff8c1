"""Tests that a host with a corrupt state file or an unwritable disk fails safe, and that the harm does not spread."""

import contextlib
import errno
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

import pytest

from gaudi_fleet.agent import engine, paths, store
from gaudi_fleet.agent.errors import HostError, describe
from gaudi_fleet.agent.host import damage, disks, firewall, haproxy, haproxy_admin, network, releases, replica_files
from gaudi_fleet.agent.host.replica_files import ReplicaFiles
from gaudi_fleet.agent.jobs import hold
from gaudi_fleet.agent.model.damage import Remedy
from gaudi_fleet.agent.model.replica import GateState, Hold, Holds, Phase
from gaudi_fleet.remote import zipapp
from gaudi_fleet.render.templates import LAUNCHER
from support.folder_host import AGENT, HELD, HOLDS, PHASES, SERVING, WRONG, FolderHost

HARM = {
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "empty": lambda path: os.truncate(path, 0),
    "missing": Path.unlink,
    "null": lambda path: path.write_text("null"),
    "no fields": lambda path: path.write_text('{"format": 1}'),
    "wrong types": lambda path: path.write_text(
        json.dumps({**dict.fromkeys(json.loads(path.read_text()), (7,)), "format": 1})
    ),
    "not text": lambda path: path.write_bytes(b"\xff\xfe\x00"),
}
IN_CI = ("cut short",)
# Nothing reads these, or their absence means nothing: they are copies, notes, or records of what is over.
UNREPORTED = {
    "missing": ("*/copies/*", "*/boots/*", "*/written/*", "*/runs/*", "*/jobs/*", "*/swaps/*", "run/*/holds.json"),
    "empty": ("*/.gaudi-fleet-complete",),  # Earlier versions marked a whole repository so.
}
REPORTED_BY_THE_CONTROLLER = {"missing": ("*/ledger.json", "*/firewall.json")}
ROOT_OF = {"state": lambda: paths.STATE, "etc": lambda: paths.CONFIG, "run": lambda: paths.RUN}


@pytest.fixture
def host(tmp_path, monkeypatch):
    return FolderHost(tmp_path / "host", monkeypatch)


def deploy(host, found):
    """Do on the host what a deploy does about this damage."""
    host.install_agent()
    damage.mend.function(tuple(each.path for each in found), damage.Owner("prod", AGENT))
    if any(each.remedy is Remedy.STAGE for each in found):
        host.stage()
    if any(each.remedy is Remedy.REWRITE for each in found):
        host.write_units()


@pytest.mark.parametrize("harm", [pytest.param(h, marks=() if h in IN_CI else pytest.mark.full) for h in HARM])
def test_whichever_file_is_damaged_every_gate_stays_as_it_was_the_file_is_named_and_a_deploy_mends_it(host, harm):
    assert (host.survey().damage, host.phases()) == ((), PHASES)
    files = [path for path in host.all_files() if WRONG in str(path) or "a-" not in str(path.relative_to(host.root))]
    files += [paths.JOBS / "swap-a-1.json", paths.SWAPS / "a-1.json", *ReplicaFiles(SERVING).records[2].up_to_date()]
    assert len(files) > 35
    for path in files:
        name = str(path.relative_to(host.root))
        if (path.is_symlink() and harm != "missing") or (harm == "wrong types" and path.suffix != ".json"):
            continue
        content = None if path.is_symlink() else path.read_bytes()
        HARM[harm](path)
        survey = host.survey()
        assert {each.replica.name: each.phase for each in survey.replicas} == PHASES, name
        assert (survey.holds, survey.fleet in ("prod", None)) == (HOLDS.holds, True), name
        quiet = (*UNREPORTED.get(harm, ()), *REPORTED_BY_THE_CONTROLLER.get(harm, ()), "*/lock")
        named = {each.path for each in survey.damage}
        assert named == (set() if any(fnmatch(name, pattern) for pattern in quiet) else {str(path)}), name
        deploy(host, survey.damage)
        after = host.survey()
        assert (after.damage, after.holds, host.phases()) == ((), HOLDS.holds, PHASES), name
        if content is not None:
            path.write_bytes(content)


@pytest.mark.parametrize("error", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize("folders", ["run", "state", "etc", "state etc", "run state etc"])
def test_a_wrong_verdict_closes_the_gate_whichever_disks_cannot_be_written(host, folders, error):
    host.cannot_write(*(ROOT_OF[name]() for name in folders.split()), error=error)
    hopeless = (folders, error) == ("run state etc", errno.EROFS)  # Such a gate could not be closed later.
    assert (host.phases()[SERVING] is Phase.SERVING) != hopeless
    with contextlib.suppress(OSError):
        ReplicaFiles(SERVING).save_gate_state(GateState(SERVING, Phase.FAILED, "3 wrong answers in a row"))
    assert Phase.SERVING not in host.phases().values()


def test_a_note_that_cannot_be_saved_closes_no_gate(host):
    host.cannot_write(host.root)
    with pytest.raises(OSError, match="No space") as caught:
        ReplicaFiles(SERVING).save_gate_state(GateState(SERVING, Phase.SERVING, "a doubt"))
    assert host.phases() == PHASES
    assert "finding.json, since its disk is full" in describe(caught.value)[0]


@pytest.mark.parametrize("error", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize(("folders", "lasts"), [("run", True), ("state", True), ("etc", True), ("state etc", False)])
def test_a_hold_works_and_ends_on_a_disk_that_cannot_be_written(host, folders, lasts, error):
    host.cannot_write(*(ROOT_OF[name]() for name in folders.split()), error=error)
    assert hold.put.function(Holds((Hold("g1", None, "its disk", "ops", 2.0),))) is lasts
    assert set(host.phases().values()) == {Phase.HELD}
    hold.put.function(HOLDS)
    assert host.phases() == {**PHASES, SERVING: Phase.PROBING, WRONG: Phase.PROBING}


def test_a_hold_made_on_a_full_disk_outlasts_a_reboot_and_no_verdict_does(host, monkeypatch):
    with monkeypatch.context() as host._monkeypatch:
        host.cannot_write(paths.STATE)
        hold.put.function(Holds((Hold("g1", WRONG, "its disk", "ops", 2.0),)))
    shutil.rmtree(paths.RUN)
    monkeypatch.setattr(replica_files, "_boot_id", lambda: "the next boot")
    assert host.phases() == {SERVING: Phase.STOPPED, HELD: Phase.STOPPED, WRONG: Phase.HELD}
    assert list(map(str, host.survey().damage)) == [f"{paths.HOLDS} is out of date"]


def test_what_an_earlier_version_writes_counts_although_it_leaves_the_copies_alone(host):
    files = ReplicaFiles(SERVING)
    verdict, passed = files.records[2].path, files.gate_state()
    store.save(verdict, passed)
    files.probe_again()
    assert host.phases()[SERVING] is Phase.PROBING
    store.save(verdict, passed)
    assert (host.phases(), host.survey().damage) == (PHASES, ())


def test_no_gate_is_open_if_no_copy_of_the_holds_can_be_read(host):
    for place in replica_files.holds_record().up_to_date():
        place.write_text("{")
    assert Phase.SERVING not in host.phases().values()


def lose(record):
    for place in record.up_to_date():
        place.unlink()


@pytest.mark.parametrize("is_running", [True, False])
def test_a_replica_that_has_lost_its_record_and_the_copy_is_closed_and_still_known(host, is_running):
    lose(ReplicaFiles(SERVING).records[0])
    shutil.rmtree(ReplicaFiles(SERVING).folder)
    real = host.replicas[SERVING]
    if is_running:
        env = [f"HABANA_VISIBLE_MODULES={','.join(map(str, real.current.modules))}", "GAUDI_FLEET_PORT=20000"]
        host.output["docker", "inspect"] = json.dumps(env)
    survey = host.survey()
    found = survey.replicas[0].replica
    assert host.phases() == {**PHASES, SERVING: Phase.FAILED}
    assert (found.is_lost, found.service, found.slot) == (True, "a", real.slot)
    assert found.current.modules == (real.current.modules if is_running else ())
    assert list(map(str, survey.damage)) == [f"{paths.REPLICAS}/{SERVING}/replica.json is missing"]


@pytest.mark.parametrize("fault", ["record", "start", "verdict", "run", "everything"])
def test_a_stop_closes_the_gate_and_drains_whatever_is_lost_or_full(host, monkeypatch, fault):
    files, events = ReplicaFiles(SERVING), []
    if fault in ("run", "everything"):
        host.cannot_write(paths.RUN if fault == "run" else host.root)
    else:
        lose(files.records[("record", "start", "verdict").index(fault)])

    def drain(replica):
        events.append((files.phase()[0] is Phase.SERVING, [each for each in host.commands if each[1] == "stop"]))
        return 0

    monkeypatch.setattr(engine, "drain", drain)
    monkeypatch.setattr(os, "environ", {"INVOCATION_ID": SERVING, "MAINPID": "1"})
    engine.stop(SERVING)
    assert events == [(False, [])]
    assert host.commands[-1][:2] == ("docker", "stop")


def test_an_engine_that_has_crashed_is_never_said_to_drain(host, monkeypatch):
    monkeypatch.setattr(network, "listening", set)
    monkeypatch.setattr(os, "environ", {"INVOCATION_ID": SERVING})
    engine.stop(SERVING)
    assert ReplicaFiles(SERVING).phase() == (Phase.EXITED, "finding the cause in its log")


def test_a_launch_script_is_damaged_wherever_it_is_cut_but_may_be_edited(host):
    launch, script = paths.RELEASES / host.release.id / "launch.sh", host.launch.encode()
    for size in (size for size in range(len(script)) if b"\n" in script[max(size - 1, 0) : size + 1]):
        launch.write_bytes(script[:size])
        assert any(releases.damage(host.release.id)), script[:size]
    launch.write_bytes(script.replace(b"export HF_HUB_OFFLINE=1\n", b""))
    assert list(releases.whole()) == [host.release.id]


def test_no_engine_starts_from_a_damaged_release_even_one_that_an_earlier_version_staged(host, monkeypatch):
    store.save(releases.record_of(host.release.id), host.release)
    assert list(releases.whole()) == [host.release.id]
    cookbook = paths.RELEASES / host.release.id / "cookbook"
    (cookbook / "fixes/one/fix.py").write_text("")
    monkeypatch.setattr(os, "environ", {"INVOCATION_ID": "next"})
    monkeypatch.setattr(engine, "_pause", lambda *_: 0)
    with pytest.raises(HostError, match="cookbook has a file that is missing or has changed; a deploy mends it"):
        engine.start(SERVING)
    mounted = cookbook.stat().st_ino
    host.stage()
    assert (list(releases.whole()), cookbook.stat().st_ino) == ([host.release.id], mounted)


def test_the_next_engine_waits_for_the_balancers_if_the_last_stop_left_no_mark(host):
    replica, start = host.replicas[SERVING], ReplicaFiles(SERVING).start()
    store.write(engine._closed_marker(replica), b"")
    os.utime(engine._closed_marker(replica), (0, 0))
    assert engine._pause(replica, 0, replace(start, closed=1)) == 0
    assert engine._pause(replica, 0, start) == replica.timers.gate_expiry
    host.cannot_write(paths.RUN, error=errno.EROFS)
    assert engine._pause(replica, 0, replace(start, closed=1)) == replica.timers.gate_expiry


def test_no_engine_starts_unprotected_because_the_firewalls_rules_are_damaged(host):
    paths.FIREWALL_RULES.write_text("")
    with pytest.raises(HostError, match="cannot be loaded"):
        firewall.load()
    assert (firewall.NFT, "-f", "-") in host.commands


def test_a_balancer_with_a_damaged_file_is_not_reloaded_and_one_with_a_full_disk_still_starts(host, monkeypatch):
    monkeypatch.setattr(haproxy, "SERVER_STATE", paths.RUN / "server-state")
    (paths.CONFIG / "a.keys").write_text("")
    monkeypatch.setattr(haproxy_admin, "command", lambda line: "1\n")
    with pytest.raises(HostError, match="keys is empty"):
        haproxy.save_state()
    monkeypatch.setattr(haproxy_admin, "command", lambda line: "")
    host.cannot_write(paths.RUN)
    haproxy.save_state()


def test_a_unit_from_which_somebody_has_deleted_a_line_is_not_damaged(host):
    unit = paths.UNITS / paths.engine_unit(SERVING)
    unit.write_text(unit.read_text().replace("RestartSec=1\n", ""))
    assert host.survey().damage == ()


def test_dockers_disk_is_found_without_asking_docker(tmp_path, monkeypatch):
    monkeypatch.setattr(disks, "DOCKER_SETTINGS", tmp_path / "daemon.json")
    disks.DOCKER_SETTINGS.write_text(json.dumps({"data-root": str(tmp_path)}))
    assert str(tmp_path) in disks.needed_folders(is_balancer=False)
    monkeypatch.setattr(disks, "free_bytes", lambda folder: 4096)
    assert list(map(str, disks.unwritable([str(tmp_path)]))) == [f"the disk of {tmp_path} is full"]


def test_an_agent_that_is_cut_short_is_passed_over_by_units_and_by_the_controller(tmp_path):
    whole, cut = tmp_path / "whole.pyz", tmp_path / "cut.pyz"
    whole.write_bytes(zipapp.build().content)
    cut.write_bytes(zipapp.build().content[:-100])
    unit = subprocess.run([sys.executable, "-IS", "-c", LAUNCHER, cut, whole], capture_output=True, text=True)
    assert unit.stderr.startswith("usage: agent.pyz")
    session = subprocess.run([sys.executable, "-IS", "-c", zipapp.BOOTSTRAP, cut], input=b"", capture_output=True)
    assert zipapp.SEND_ARCHIVE.encode() in session.stdout
