"""Tests how our host-side code reads cards, mounts and boot settings, and prepares for an engine's start and exit.

The tests set up fake folders and programs for it.
"""

import os
import re
import ssl
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gaudi_fleet.agent import engine, paths, store
from gaudi_fleet.agent.errors import HostError
from gaudi_fleet.agent.host import (
    apt,
    cards,
    containers,
    deaths,
    disks,
    docker,
    https,
    links,
    memory,
    provision,
    releases,
    weights,
)
from gaudi_fleet.agent.host.replica_files import ReplicaFiles
from gaudi_fleet.agent.jobs import swap
from gaudi_fleet.agent.model.cards import Interface
from gaudi_fleet.agent.model.death import Death
from gaudi_fleet.agent.model.replica import EngineStart, GateState, Phase
from gaudi_fleet.lab.standins.cards import sysfs
from gaudi_fleet.render.units import replica_units
from support import REPOSITORY
from support.ops_fleet import fleet_of, gaudi, release, replica
from support.spec_project import in_project, write  # noqa: F401

NO_CARD = "RuntimeError: synStatus=8 [Device not found] Device acquire failed."
NO_CONTEXT = "habanalabs 0000:19:00.0: Failed to create context -12"


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Puts a shell script on the PATH in place of a host's program."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    return lambda name, script: write(tmp_path / "bin" / name, f"#!/bin/sh\n{script}\n").chmod(0o755)


@pytest.fixture
def devices(tmp_path, monkeypatch):
    """The PCI folders of eight stand-in cards, by module id, which is also their index here."""
    sysfs.write_cards(tmp_path / "sys", list(range(8)), "0-1")
    monkeypatch.setattr(cards, "PCI", tmp_path / "sys/bus/pci")
    monkeypatch.setattr(cards, "ACCEL", tmp_path / "sys/class/accel")
    return [cards.PCI / "devices" / address for address in sysfs.ADDRESSES]


def test_iommu_verbs_and_interfaces_are_read_from_each_cards_pci_folder(devices, program):
    program("hl-smi", "exit 1")
    write(devices[0] / "iommu_group/type", "DMA-FQ\n")
    (devices[1] / "iommu_group/type").unlink()
    (devices[2] / "infiniband_verbs").rename(devices[2] / "gone")
    write(devices[3] / "net/enp52s0d8/flags", "0x1003\n")
    found = cards.survey()
    assert [found.iommu.get(device.name) for device in devices[:3]] == ["DMA-FQ", None, "identity"]
    assert [card.module for card in found.cards if not card.verbs] == [2]
    up = [interface for card in found.cards for interface in card.interfaces if interface.up]
    assert up == [Interface("enp52s0d8", 8, up=True, carrier=False)]


def test_only_internal_ports_of_cards_that_are_not_in_reset_count_as_down(devices, program):
    program("hl-smi", r"printf 'port  7:\tUP\nport  8:\tDOWN\nport  9:\tDOWN\nport 22:\tDOWN\n'")
    write(devices[0] / "status", "In reset\n")
    assert links.read_down() == {device.name: (9,) for device in devices[1:]}


@pytest.mark.parametrize(
    ("options", "passes"),
    [
        ("intel_iommu=on iommu=pt", True),
        ("iommu.passthrough=1", True),
        ("amd_iommu=off", True),
        ("intel_iommu=on", False),
        ("iommu=pt iommu=nopt", False),
    ],
)
def test_next_boot_is_judged_by_grubs_first_entry(options, passes):
    entries = (
        f"menuentry 'Ubuntu' {{\n\tlinux\t/vmlinuz root=/dev/sda1 {each}\n}}\n" for each in (options, "iommu=pt")
    )
    assert provision.asks_for_passthrough("".join(entries)) == passes


def test_snaps_docker_is_known_by_its_link(tmp_path, monkeypatch, program):
    program("snap", "")
    (tmp_path / "bin/docker").symlink_to("snap")
    monkeypatch.setattr(provision, "PATH", str(tmp_path / "bin"))
    assert provision.survey_gaudi_host(docker_answers=True, with_packages=False).docker_is_snap


@pytest.mark.parametrize(
    ("status", "dump", "root"),
    [
        ([["Backing Filesystem", "extfs"]], "", ""),
        ([["driver-type", "io.containerd.snapshotter.v1"]], "", "/var/lib/containerd"),
        ([["driver-type", "io.containerd.snapshotter.v1"]], 'version = 3\nroot = "/data/images"', "/data/images"),
    ],
)
def test_containerds_folder_counts_when_docker_keeps_images_there(program, monkeypatch, status, dump, root):
    info = {"DockerRootDir": "/data/docker", "Runtimes": {}, "DriverStatus": status}
    monkeypatch.setattr(docker, "_get", {"/info": info}.get)
    program("containerd", f"echo '{dump}'")
    assert docker.survey().containerd_root == root


def test_port_9_is_retraining_only_where_it_has_toggled_more_than_resets_explain(devices):
    for module, (others, port_9) in enumerate([(2, 40), (60, 62), (0, "N/A")]):
        for number in range(1, 25):
            counter = devices[module] / f"infiniband/hbl_{module}/ports/{number}/hw_counters/pcs_link_toggles"
            counter.parent.mkdir(parents=True)
            counter.write_text(f"{ {9: 500, 10: port_9}.get(number, others) }\n")  # The first is the external port 8.
    assert links.read_retraining() == (devices[0].name,)


def test_mount_that_fstab_lists_on_the_way_to_a_folder_is_missed(tmp_path, monkeypatch):
    listed = "/dev/a / ext4\nproc /proc proc\n#old:/ /proc/b nfs\nnas:/models\t/proc/my\\040models/ nfs rw 0 0\n"
    monkeypatch.setattr(disks, "FSTAB", write(tmp_path / "fstab", listed))
    assert disks.mount_of("/proc/my models/a").absent == "/proc/my models"
    assert disks.mount_of("/proc/b").absent == ""


def test_folder_that_does_not_exist_yet_has_the_mount_of_its_nearest_parent():
    assert disks.mount_of("/proc/none/such").point == "/proc"
    assert disks.mount_of("/none/such").point == "/"
    assert disks.file_system("/none/such") == disks.file_system("/") != disks.file_system("/proc")


@pytest.fixture
def certificates(tmp_path, monkeypatch):
    """Makes the host trust one CA, and returns another for the fleet file."""
    for name in ("system", "mirror"):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", os.devnull]
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", tmp_path / name]
        subprocess.run(command, check=True, capture_output=True)
    monkeypatch.setattr(https, "SYSTEM_BUNDLE", tmp_path / "system")
    return (tmp_path / "mirror").read_text()


def trusted_by(bundle):
    return {ca["subject"][0][0][1] for ca in ssl.create_default_context(cafile=bundle).get_ca_certs()}


def test_download_of_weights_trusts_the_hosts_roots_besides_the_ca_file(tmp_path, monkeypatch, certificates, program):
    monkeypatch.setattr(paths, "RUN", tmp_path / "run")
    program("docker", f'echo "$@" >>{tmp_path}/calls')
    weights.stage.function(release(fleet_of(), weights=str(tmp_path / "m/c")), weights.Hub("", ca=certificates), 20)
    mounted = re.search(rf"--volume=(\S+):{weights.CA_FILE}", (tmp_path / "calls").read_text())[1]
    assert trusted_by(mounted) == {"system", "mirror"}


def test_apt_trusts_the_hosts_roots_besides_the_ca_file(monkeypatch, certificates):
    monkeypatch.setattr(apt, "_fetch_key", lambda *_: b"key")
    access = apt.Access(1, apt.IntelRepository("https://mirror.example.com/apt", "", "1.24.1"), ca=certificates)
    with apt._options(access) as options:
        (bundle,) = (option.partition("=")[2] for option in options if "CaInfo" in option)
        assert trusted_by(bundle) == {"system", "mirror"}


def test_container_may_pin_any_memory_and_leaves_a_stack_but_no_core_file():
    command = containers.engine_command(replica(fleet_of(), 1), release(fleet_of()), gaudi().cards.cards[:4])
    assert {"--ulimit=memlock=-1", "--ulimit=core=0", "--env=PYTHONFAULTHANDLER=1"} <= set(command)


def test_manuals_rsyslog_rule_matches_the_name_under_which_an_engine_logs():
    rule = re.search(r"re_match\(\$programname, '(.+)'\)", (REPOSITORY / "docs/provisioning.md").read_text())[1]
    units = "".join(file.content for file in replica_units(replace(replica(fleet_of(), 1), name="gemma-12")))
    assert re.search(rule, re.search(r"SyslogIdentifier=(.+)", units)[1])
    assert not re.search(rule, "sshd")


@pytest.fixture
def host(tmp_path, monkeypatch, devices, program):
    """A host with one replica on modules 0 to 3. Its compact_memory is a plain file, and its Docker does nothing."""
    for name in ("RUN", "RUNS", "REPLICAS", "RELEASES"):
        monkeypatch.setattr(paths, name, tmp_path / name)
    monkeypatch.setattr(memory, "COMPACT", tmp_path / "compact_memory")
    monkeypatch.setattr(engine.firewall, "load", lambda: None)
    monkeypatch.setenv("INVOCATION_ID", "one")
    program("docker", "")
    launches = []
    monkeypatch.setattr(os, "execvp", lambda *_: launches.append(memory.COMPACT.is_file()))
    fleet, files = fleet_of(top="timers: {card_timeout: 1ms}\n"), ReplicaFiles("llm-1")
    files.save(replica(fleet, 1))
    folder = paths.RELEASES / release(fleet).id
    store.write(folder / "launch.sh", b"#!/bin/bash\nexec vllm serve\n")
    releases.save(folder, release(fleet))
    return SimpleNamespace(files=files, launches=launches)


def test_memory_is_compacted_before_the_container_starts(host):
    engine.start("llm-1")
    assert (host.launches, memory.COMPACT.read_text()) == ([True], "1\n")
    assert host.files.start().waiting == ""


def test_engine_starts_where_memory_cannot_be_compacted(host, capsys):
    memory.COMPACT.mkdir()
    engine.start("llm-1")
    assert host.launches == [False]
    assert "starting without compacting memory" in capsys.readouterr().out


def test_compaction_has_a_deadline(host):
    os.mkfifo(memory.COMPACT)  # Writing to it blocks for ever.
    assert memory.compact(timeout=0.05) == "the kernel had not finished after 0.05 s"


def test_start_waits_for_the_verbs_devices(host, devices, monkeypatch):
    record = host.files.load()
    host.files.save(replace(record, timers=replace(record.timers, card_timeout=60)))
    hidden, waits = (devices[2] / "infiniband_verbs").rename(devices[2] / "hidden"), []

    def sleep(seconds):
        if seconds:
            waits.append(host.files.start().waiting)
            hidden.rename(devices[2] / "infiniband_verbs")

    monkeypatch.setattr(engine, "time", SimpleNamespace(**{**vars(engine.time), "sleep": sleep}))
    engine.start("llm-1")
    assert (waits, host.launches) == (["for its cards: module 2 has no InfiniBand verbs device"], [True])


def test_only_a_replica_of_one_card_starts_without_its_verbs_device(host, devices):
    (devices[0] / "infiniband_verbs").rename(devices[0] / "gone")
    with pytest.raises(HostError, match="modprobe -a ib_uverbs habanalabs_ib"):
        engine.start("llm-1")
    record = host.files.load()
    host.files.save(replace(record, current=replace(record.current, modules=(0,))))
    engine.start("llm-1")
    assert host.launches == [True]


@pytest.mark.parametrize(
    ("engine_log", "kernel_log", "counts"),
    [(NO_CARD, NO_CONTEXT, False), (NO_CARD, "", True), ("ValueError: a bad flag", NO_CONTEXT, True)],
)
def test_exit_for_fragmented_memory_does_not_count_against_the_release(host, program, engine_log, kernel_log, counts):
    program(
        "journalctl", f"""case "$*" in *--dmesg*--since=@1000) echo '{kernel_log}';; *) echo '{engine_log}';; esac"""
    )
    host.files.save_start(EngineStart("one", host.files.load().current.release, 1000, exits=2, closed=1001))
    engine.clean_up("llm-1")
    ended = host.files.start()
    assert (ended.exits, ended.excused, ended.restarts, "fragmented" in ended.cause) == (3, not counts, 1, not counts)


def test_engine_that_keeps_meeting_fragmented_memory_backs_off_and_is_not_given_up(host, program, monkeypatch):
    program("journalctl", f"""case "$*" in *--dmesg*) echo '{NO_CONTEXT}';; *) echo '{NO_CARD}';; esac""")
    pauses = []
    monkeypatch.setattr(engine, "time", SimpleNamespace(**{**vars(engine.time), "sleep": pauses.append}))
    for _ in range(5):
        engine.start("llm-1")
        engine.clean_up("llm-1")
    assert pauses[-2:] == [20, 40]

    monkeypatch.setattr(swap.systemd, "start_replica", lambda name: None)
    with pytest.raises(HostError, match="start_timeout"):
        swap._start(replace(host.files.load(), start_timeout=0))


def test_cause_of_an_exit_names_the_probe_that_had_failed(host, program):
    program("journalctl", "")
    host.files.save_start(EngineStart("one", host.files.load().current.release, 1000, closed=1001))
    host.files.save_gate_state(GateState("one", Phase.FAILED, "sampling: no answer\nneedle: not run"))
    engine.clean_up("llm-1")
    assert host.files.start().cause.endswith("; its gate found sampling: no answer")


def test_habanas_errors_explain_a_death_and_are_kept_with_the_log(host, program):
    program("journalctl", "echo Application startup complete")
    write(containers.habana_logs(host.files.load()) / "synapse_runtime.log", "[01:02:03.4][SYN][error] No progress\n")
    host.files.save_start(EngineStart("one", host.files.load().current.release, 1000, closed=1001))
    engine.clean_up("llm-1")
    assert "the card's watchdog ended a step" in host.files.start().cause
    assert "\nHABANA_LOGS/synapse_runtime.log: " in max(host.files.runs.glob("*.log")).read_text()


@pytest.mark.parametrize(
    ("start", "log", "counted"),
    [({}, "", 2), ({"asked": True}, "", 0), ({"waiting": "for its cards"}, "", 0), ({}, f"{NO_CARD} {NO_CONTEXT}", 0)],
)
def test_death_counts_against_its_cards_for_a_day_and_outlasts_the_replica(host, program, start, log, counted):
    program("journalctl", f"echo '{log}'")
    release = host.files.load().current.release
    deaths.record("llm-2", Death(1000, release, (4, 5, 6, 7)))
    write(host.files.runs / deaths.FILE, "{cut sh")
    for _ in range(2):
        host.files.save_start(EngineStart("one", release, 1000, closed=1001, **start))
        engine.clean_up("llm-1")
    host.files.delete()
    assert [(each.release, each.modules) for each in deaths.recent()] == [(release, (0, 1, 2, 3))] * counted
