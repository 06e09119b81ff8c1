"""Tests that this version of gaudi-fleet takes over a fleet that an earlier release deployed, and loses no request.

The earlier release is taken from git's history, so that the state on the hosts is what its own code wrote.
"""

import io
import json
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest

from lab.rig import INVENTORY, STATE
from lab.traffic import Traffic
from support import REPOSITORY

pytestmark = pytest.mark.full

RELEASE = "3f354d9"
OLD_IMAGE, NEW_IMAGE = "v0.26.0", "v0.30.0"
ONLY_IN_ITS_AGENT = "/wire.py"


@pytest.fixture
def released_source(tmp_path):
    git = ["git", "-C", REPOSITORY]
    if subprocess.run([*git, "cat-file", "-e", f"{RELEASE}^{{commit}}"], capture_output=True).returncode:
        pytest.skip(
            f"this test runs the code of commit {RELEASE}, which a shallow clone or a source archive does not have; "
            "run it in a full clone, or after `git fetch --unshallow`"
        )
    archive = subprocess.run([*git, "archive", RELEASE], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(tmp_path / RELEASE, filter="tar")
    return tmp_path / RELEASE


class Released:
    """Runs the earlier release's commands in the lab's project, with this environment's dependencies."""

    def __init__(self, rig, source):
        self.rig, self.environment = rig, ("env", f"PYTHONPATH={source / 'src'}")

    def deploy(self):
        return self.rig.start(*self.environment, "pyinfra", "-y", INVENTORY, "deploy.py").ends()

    def cli(self, command, *args):
        program = sys.executable, "-c", "from gaudi_fleet.cli.main import main; main()"
        return self.rig.start(*self.environment, *program, command, INVENTORY, *args).ends()


def hosts_with_the_released_agent(rig):
    def has_it(host):
        installed = rig.run(host, f"readlink -f {STATE}/agent.pyz").stdout.strip()
        with zipfile.ZipFile(rig.root(host) / installed.lstrip("/")) as agent:
            return any(name.endswith(ONLY_IN_ITS_AGENT) for name in agent.namelist())

    return [host for host in rig.gaudi if has_it(host)]


def releases(rig):
    return [replica.record["current"]["release"] for replica in rig.replicas("gemma")]


def test_a_fleet_that_the_last_release_deployed_goes_on_and_loses_no_request(released_source, idle):
    rig = idle(hosts=2)
    shutil.copy(released_source / "templates/project/deploy.py", rig.lab.folder)
    released = Released(rig, released_source)
    released.deploy()
    first_releases = releases(rig)
    rig.set("gemma", image=NEW_IMAGE)
    released.deploy()
    released.cli("hold", "laguna-1", "--reason", "from before the upgrade", "--owner", "ops")
    history, containers = json.loads(released.cli("history", "--json"))["history"], rig.containers()
    assert [entry["command"].split()[0] for entry in history] == ["deploy", "deploy", "hold"]
    assert hosts_with_the_released_agent(rig) == rig.gaudi

    with Traffic(rig, "gemma") as gemma, Traffic(rig, "laguna") as laguna:
        status = rig.json("status")["services"]
        assert status["gemma"].items() >= {"serving": 2, "wanted": 2, "held": 0}.items()
        assert status["laguna"].items() >= {"serving": 1, "wanted": 2, "held": 1}.items()
        assert "from before the upgrade" in rig.cli("status")
        for then, now in zip(history, rig.json("history")["history"], strict=True):
            assert then.items() <= now.items()

        rig.cli("hold", "gemma-2", "--reason", "after the upgrade")
        assert rig.up("gemma") == ["gemma-1"]
        rig.cli("unhold", "gemma-2")
        assert rig.up("gemma") == ["gemma-1", "gemma-2"]
        assert rig.containers() == containers

        rig.cli("rollback", "gemma")
        assert (releases(rig), rig.labels("gemma")) == (first_releases, [OLD_IMAGE] * 2)
        assert rig.up("laguna") == ["laguna-2"]
        rig.cli("unhold", "laguna-1")

        rig.set("gemma", args=["--max-num-seqs", "8"])
        rig.deploy()
        assert rig.labels("gemma") == [NEW_IMAGE] * 2
        assert hosts_with_the_released_agent(rig) == []
        gemma.goes_on()
        laguna.goes_on()
    for traffic in (gemma, laguna):
        traffic.assert_lossless()
        assert traffic.lowest == 1
    assert gemma.labels() == {OLD_IMAGE, NEW_IMAGE}

    assert "Nothing to do." in rig.deploy()
    since = rig.json("history")["history"][len(history) :]
    assert [(entry["command"].split()[0], entry["result"]) for entry in since] == [
        (command, "done") for command in ("hold", "unhold", "rollback", "unhold", "deploy")
    ]
