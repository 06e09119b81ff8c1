"""Provides a user's project for tests that run whole deploys on `support.fake_fleet`'s in-memory hosts.

It has three Gaudi hosts and one balancer.
"""

import json
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.replica import Hold
from support import REPOSITORY, STORED
from support.simulated import image
from support.spec_project import TINY, tiny

INVENTORY = """\
from gaudi_fleet import use_fleet

use_fleet("prod.yaml")
gaudi = (["g1", "g2", "g3"], {"ssh_config_file": "ssh_config"})
balancers = (["lb"], {"ssh_config_file": "ssh_config"})
"""


class Project:
    def __init__(self, folder, server):
        self.folder, self._server = folder, server
        self.deploy_py = folder / "deploy.py"
        self.output, self.events = "", []

    def want(self, version="v0.26.0", **keys):
        """Write the fleet file. Each replica fills a host, so an upgrade swaps them one at a time."""
        service = {"recipe": "./recipe.yaml", "image": version, "replicas": 3, "port": 8001, **keys}
        fleet = {
            "name": "prod",
            "allow_from": [],
            "images": {version: image(version).ref},
            "services": {"llm": service},
        }
        (self.folder / "prod.yaml").write_text(json.dumps(fleet))

    def edit(self, old, new):
        assert old in self.deploy_py.read_text()
        self.deploy_py.write_text(self.deploy_py.read_text().replace(old, new, 1))

    def add_operation(self, after, arguments=""):
        """Add an operation called "Mine", whose event is `mine`, on the line of a role."""
        self.edit("import roles", "import roles; from pyinfra.operations import server")
        self.edit(f"roles.{after}()", f'roles.{after}(); server.shell(name="Mine", commands=["mine"], {arguments})')

    def lose_weights_after_the_plan(self, host):
        self.edit("roles.plan()", f"roles.plan(); import __main__; __main__.lose_weights({host!r})")

    def deploy(self, *flags, fails=(), status=0):
        """Run pyinfra. `fails` names the events that fail, such as "g2 image" or "g3 lost after g1 image"."""
        self.run("-y", "prod.py", "deploy.py", *flags, fails=fails, status=status)

    def cli(self, command, *flags, status=0):
        self.run(command, "prod.py", *flags, status=status)

    def run(self, *arguments, fails=(), status=0):
        (self.folder / "faults.json").write_text(json.dumps(fails))
        (self.folder / "events").write_text("")
        print(json.dumps([str(self.folder), arguments]), file=self._server.stdin, flush=True)
        ended = int(self._server.stdout.readline())
        self.output = (self.folder / "output").read_text()
        self.events = (self.folder / "events").read_text().splitlines()
        assert ended == status, self.output
        assert "Traceback" not in self.output, self.output

    def hosts_with(self, event):
        return sorted({line.split()[0] for line in self.events if line.split()[1] == event})

    @property
    def surveys(self):
        return pickle.loads((self.folder / "hosts.pickle").read_bytes())

    def change_host(self, host, **fields):
        surveys = self.surveys
        (self.folder / "hosts.pickle").write_bytes(pickle.dumps({**surveys, host: replace(surveys[host], **fields)}))

    def keep(self, name, value):
        (self.folder / name).write_bytes(pickle.dumps(value))

    def hold(self, host):
        self.change_host(host, holds=(Hold(host, None, "a fan", "ops", 0),))

    def upgraded(self):
        """The hosts whose replica runs the new image."""
        found = self.surveys.items()
        return [host for host, each in found for one in each.replicas if one.replica.current.label == "v0.30.0"]


@pytest.fixture(scope="package")
def server():
    command, environment = [sys.executable, "-m", "support.fake_fleet"], {"PYTHONPATH": str(REPOSITORY / "tests")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={**os.environ, **environment}, text=True, **pipes) as process:
        yield process


@pytest.fixture(scope="package")
def first_deploy(server, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"), server)
    shutil.copy(STORED / "deploy-3f354d9.py", project.deploy_py)
    (project.folder / "prod.py").write_text(INVENTORY)
    (project.folder / "ssh_config").touch()
    tiny(
        model=TINY, path=project.folder / "recipe.yaml", cards={"total": 8}, serve_args=["--tensor-parallel-size", "8"]
    )
    project.want()
    project.deploy()
    return project


@pytest.fixture
def project(first_deploy, server, tmp_path):
    """Deployed with the first release's deploy.py, and now asking for a new image and a new port."""
    project = Project(shutil.copytree(first_deploy.folder, tmp_path / "project"), server)
    project.want("v0.30.0", port=8002)
    return project
