"""Tests that `gaudi-fleet uninstall` deletes all of gaudi-fleet's files and units from a host, and nobody else's."""

import shutil
from pathlib import Path

import pytest

from gaudi_fleet.agent import paths, store
from gaudi_fleet.agent.host import firewall, provision, systemd, uninstall
from gaudi_fleet.render import haproxy, host_settings
from gaudi_fleet.render.firewall import table
from support.folder_host import FolderHost
from support.spec_project import fleet_text, in_project, load  # noqa: F401


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A Gaudi host that is a balancer too, and has every kind of file that a deploy writes."""
    host = FolderHost(tmp_path / "host", monkeypatch)
    monkeypatch.setattr(provision, "DAEMON_JSON", host.root / "etc/docker/daemon.json")
    balancer = haproxy.configuration(load(f"{fleet_text()}endpoint: {{port: 8000}}"), (), haproxy.Credentials())
    settings = host_settings.hugepages_unit(1), host_settings.log_rotation(), host_settings.needrestart_exemption()
    systemd.write((*balancer.files, *settings, *table({"lb": ("192.0.2.1",)}).files))
    for path in (paths.ACCESS_LOG, paths.DRIVER_MODULES, paths.LEDGER_DAMAGED, paths.REFERENCES / "a/b.json"):
        store.write(path, b"ours")
    for name in host.replicas:
        systemd.uninstall_replica(name)
    shutil.rmtree(host.release.weights)  # Like the replicas, these have gone before.
    return host


def remove(weights):
    uninstall.remove_units.function()
    firewall.remove.function()
    uninstall.remove_files.function(str(weights))


def test_nothing_of_ours_stays_and_a_second_run_finds_nothing_wrong(host):
    units = {path.name for path in paths.UNITS.glob("gaudi-*")}
    (paths.STATE / "models").mkdir()
    for _ in range(2):
        remove(paths.STATE / "models")
    assert [path for path in host.root.rglob("*") if "gaudi" in str(path.relative_to(host.root))] == []
    disabled = {word for command in host.commands if "disable" in command for word in command}
    assert len(units) == 8
    assert units <= disabled


def test_what_is_not_ours_stays_and_is_listed(host):
    theirs = [paths.STATE / "notes.txt", paths.STATE / "models/mine", paths.UNITS / "gaudi-engine-a-1.service.d"]
    for path in (*theirs, paths.UNITS / "gaudi-heal.timer"):
        store.write(path, b"theirs")
    remove(paths.STATE / "models")
    assert set(theirs) <= set(map(Path, uninstall.leftovers(str(paths.STATE / "models"))))
    assert all(path.exists() for path in (*theirs, paths.UNITS / "gaudi-heal.timer"))


def test_a_folder_of_ours_that_links_elsewhere_is_not_followed(host):
    store.write(host.root / "data/theirs", b"theirs")
    paths.GRAPHS.symlink_to(host.root / "data")
    remove(paths.STATE / "models")
    assert ((host.root / "data/theirs").exists(), paths.STATE.exists()) == (True, False)
