"""Tests what a host lists and removes for `gaudi-fleet prune`, with a temporary folder as its file system."""

import pytest

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.host import prune
from gaudi_fleet.agent.host.weights import COMPLETE
from gaudi_fleet.agent.model.prune import Artifact, ArtifactKind
from gaudi_fleet.agent.rpc import lock, server
from support.spec_project import write


@pytest.fixture
def host(tmp_path, monkeypatch):
    for name in ("AGENT", "AGENTS", "GRAPHS", "IMAGES", "RELEASES"):
        monkeypatch.setattr(paths, name, tmp_path / name)
    return tmp_path


def test_only_weights_that_we_fetched_or_began_are_listed(host):
    for name in (f"a/whole/{COMPLETE}", "a/begun/shard", "a/.begun.lock", "a/theirs/shard", f"kept/x/{COMPLETE}"):
        write(host / ("" if name.startswith("kept") else "store") / name, "12345")
    (host / "store/a/link").symlink_to(host / "kept/x")
    assert prune.read(str(host / "store")) == tuple(
        Artifact(ArtifactKind.WEIGHTS, str(host / "store/a" / name), 5) for name in ("begun", "whole")
    )


def test_removal_needs_the_lock_and_leaves_no_trace(host, monkeypatch):
    write(host / "store/a/b" / COMPLETE, "")
    (item,) = prune.read(str(host / "store"))
    assert "does not hold the lock" in server.reply_to(prune.remove.request(item))
    monkeypatch.setattr(lock, "_held", object())
    prune.remove.function(item)
    assert list((host / "store").iterdir()) == []
