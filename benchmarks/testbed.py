"""Helpers for the benchmarks: they start a lab (a test fleet on this machine), and time pyinfra and Ansible in it."""

import contextlib
import subprocess
import tempfile
import time
from pathlib import Path

import yaml

from gaudi_fleet.lab import project
from gaudi_fleet.lab.lab import Lab
from lab.rig import Rig

PLAYBOOKS = Path(__file__).resolve().parent / "ansible"


@contextlib.contextmanager
def lab_of(hosts):
    """Start a lab of this many Gaudi hosts, with the timers that real fleets have and not the lab's short ones."""
    with tempfile.TemporaryDirectory(prefix="gaudi-fleet-bench-") as folder:
        lab = Lab(folder)
        try:
            lab.up(gaudi_hosts=hosts)
            rig = Rig(lab)
            with rig.editing() as fleet:
                del fleet["timers"]
            yield rig
        finally:
            lab.down()


def timed(rig, *argv):
    """Run a command on the lab's network, and return the seconds that it took and its output."""
    began = time.monotonic()
    done = subprocess.run(rig.lab.command(argv), stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=1800)
    assert done.returncode == 0, done.stdout + done.stderr
    return time.monotonic() - began, done.stdout


def deploy(rig):
    return timed(rig, "pyinfra", "-y", "inventory/lab.py", "deploy.py")


def ansible(rig, playbook, groups):
    """Time a playbook. `groups` maps each group to its members, and each member to its variables, such as `host`."""
    connection = {
        "ansible_user": "ops",
        "ansible_ssh_private_key_file": str(rig.lab.folder / project.KEY),
        "ansible_ssh_common_args": f"-o UserKnownHostsFile={rig.lab.folder / project.KNOWN_HOSTS}",
        "ansible_python_interpreter": "/usr/bin/python3",
    }
    inventory = {
        group: {
            "vars": connection,
            "hosts": {
                name: {"ansible_host": rig.lab.hosts[own["host"]].address, **own} for name, own in members.items()
            },
        }
        for group, members in groups.items()
    }
    (rig.lab.folder / "ansible.yaml").write_text(yaml.safe_dump(inventory, sort_keys=False))
    settings = f"ANSIBLE_CONFIG={PLAYBOOKS / 'ansible.cfg'}", f"ANSIBLE_SSH_CONTROL_PATH_DIR={rig.lab.folder}"
    return timed(rig, "env", *settings, "ansible-playbook", "-i", "ansible.yaml", PLAYBOOKS / playbook)
