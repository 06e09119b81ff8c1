"""Tests that gathering a host's facts stays cheap, since every run starts our agent and does so on every host.

The tests count imports, programs and reads, since timing them would be flaky.
"""

import subprocess
import sys
from pathlib import Path

import pytest

from gaudi_fleet.agent import paths, process
from gaudi_fleet.agent.host import cards, docker, network, provision
from gaudi_fleet.agent.host.install import with_bytecode
from gaudi_fleet.agent.host.replica_files import ReplicaFiles
from gaudi_fleet.agent.model.firewall import Peers
from gaudi_fleet.agent.queries import survey
from gaudi_fleet.agent.rpc import server
from gaudi_fleet.remote import zipapp
from support.simulated import World, fleet_of, service


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    archive = tmp_path_factory.mktemp("agents") / zipapp.build().name
    archive.write_bytes(with_bytecode(zipapp.build().content))
    return str(archive)


def test_a_host_that_has_this_agent_does_not_ask_for_it(installed):
    argv = [sys.executable, "-I", "-S", "-c", zipapp.BOOTSTRAP, installed]
    done = subprocess.run(argv, input=server.heartbeat.request(), capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["", server.GREETING, '{"value": null}']


def test_the_survey_imports_nothing_slow_that_it_does_not_use(installed):
    program = "import sys; sys.path.insert(0, sys.argv[1]); import gaudi_agent.queries.survey; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-I", "-S", "-c", program, installed], text=True).split()
    slow = {"tempfile", "shutil", "http.client", "ssl", "zipfile", "platform", "concurrent.futures", "datetime"}
    assert not {*slow, "gaudi_agent.probes", "gaudi_agent.diagnosis"} & set(loaded)


@pytest.mark.parametrize(("pins_drivers", "more"), [(False, set()), (True, {"dpkg-query"})])
def test_the_survey_starts_few_programs_and_reads_the_tcp_table_once(tmp_path, monkeypatch, pins_drivers, more):
    for name, path in vars(paths).items():
        if isinstance(path, Path):
            monkeypatch.setattr(paths, name, tmp_path / path.relative_to("/"))
    for module, name in ((cards, "PCI"), (cards, "ACCEL"), (provision, "DAEMON_JSON"), (provision, "GRUB_CONFIG")):
        monkeypatch.setattr(module, name, tmp_path / name)
    for step in World.of(1).plan(fleet_of(service("a", 2))).steps:
        ReplicaFiles(step.new.name).save(step.new)
    started, tables, table = [], [], network.TcpTable()

    def attempt(*argv, **_):
        started.append(Path(argv[0]).name)
        return subprocess.CompletedProcess(argv, 0, "", "")

    monkeypatch.setattr(process, "attempt", attempt)
    monkeypatch.setattr(network, "TcpTable", lambda: tables.append(table) or table)
    monkeypatch.setattr(docker, "_get", {"/info": {"Runtimes": {}, "DockerRootDir": str(tmp_path)}}.get)
    found = survey.survey(True, False, str(tmp_path), Peers(), pins_drivers)
    assert len(found.replicas) == 2
    assert sorted(started) == sorted({"hl-smi", "nft", "findmnt", *more})
    assert len(tables) == 1
