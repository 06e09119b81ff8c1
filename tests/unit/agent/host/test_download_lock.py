"""Tests the lock that lets one host at a time download weights to shared storage where file locks are host-local.

A local folder takes the place of that storage.
"""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gaudi_fleet.agent import process
from gaudi_fleet.agent.errors import HostError
from gaudi_fleet.agent.host import download_lock, prune, weights
from gaudi_fleet.agent.host.download_lock import Lease
from gaudi_fleet.agent.model.prune import Artifact, ArtifactKind
from support.ops_fleet import fleet_of, release
from support.spec_project import in_project  # noqa: F401


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A folder of weights. Each thread is a host of its own."""
    monkeypatch.setattr(download_lock.socket, "gethostname", lambda: threading.current_thread().name)
    monkeypatch.setattr(download_lock, "POLL_SECONDS", 0.001)
    (tmp_path / "model/commit").mkdir(parents=True)
    return tmp_path / "model/commit"


def taken_by_another(folder):
    with ThreadPoolExecutor(1, "g2.example.com") as other:
        return other.submit(lambda: Lease(folder).take()).result() == ""


def fall_silent(folder):
    (file,) = folder.parent.glob(".*.lease/*")
    os.utime(file, (0, 0))
    return file


def stage(folder, timeout=60):
    weights.stage.function(release(fleet_of(), weights=str(folder)), weights.Hub(""), timeout)


@pytest.mark.parametrize("after_a_death", [False, True])
def test_one_of_many_hosts_downloads(folder, monkeypatch, after_a_death):
    downloads, started = [], threading.Barrier(8)
    monkeypatch.setattr(download_lock.fcntl, "flock", lambda *_: None)
    monkeypatch.setattr(weights, "_download", lambda *_: downloads.append(1))
    fleet_of()
    if after_a_death:
        assert taken_by_another(folder)
        fall_silent(folder)
    with ThreadPoolExecutor(8) as hosts:
        list(hosts.map(lambda _: (started.wait(), stage(folder)), range(8)))
    assert (downloads, sorted(os.listdir(folder.parent))) == ([1], [".commit.lock", "commit"])


def test_a_lease_that_is_given_up_while_it_is_being_listed_is_free(folder, monkeypatch):
    def once_it_is_gone(list_folder):
        def given_up_first(place):
            holder.give_up()
            return list_folder(place)

        return given_up_first

    holder = Lease(folder)
    assert holder.take() == ""
    with monkeypatch.context() as patch:
        for name in ("listdir", "scandir"):
            patch.setattr(os, name, once_it_is_gone(getattr(os, name)))
        assert Lease(folder).take() == ""


def test_download_and_prune_name_the_host_that_is_downloading(folder):
    assert taken_by_another(folder)
    with pytest.raises(HostError, match=r"downloaded by g2\.example\.com"):
        stage(folder, timeout=0.01)
    with pytest.raises(HostError, match=r"downloaded by g2\.example\.com"):
        prune.remove.function(Artifact(ArtifactKind.WEIGHTS, str(folder), 0))
    assert folder.exists()


def test_heartbeat_keeps_the_lease(folder, monkeypatch):
    monkeypatch.setattr(download_lock, "HEARTBEAT_SECONDS", 0.001)
    with download_lock.held(folder, 0):
        file = fall_silent(folder)
        assert process.wait_for(lambda: file.stat().st_mtime, 30)
        assert not taken_by_another(folder)
    assert taken_by_another(folder)


def test_host_takes_over_from_its_own_dead_job_at_once_but_not_from_a_live_one(folder):
    assert Lease(folder).take() == ""
    with download_lock.held(folder, 0), pytest.raises(HostError, match="another job"):
        stage(folder, timeout=0)


def test_host_that_has_lost_the_lease_marks_nothing_complete_and_leaves_the_new_holder_alone(folder, monkeypatch):
    monkeypatch.setattr(weights, "_download", lambda *_: (fall_silent(folder), taken_by_another(folder)))
    with pytest.raises(HostError, match="took over"):
        stage(folder)
    assert not (folder / weights.COMPLETE).exists()
    assert Lease(folder).take().startswith("g2")
