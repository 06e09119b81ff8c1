"""Tests that `gaudi-fleet image pin --host` resolves an image tag to its digest with a host's real Docker.

It reaches that Docker through SSH and sudo.
"""

import subprocess

import pytest
import yaml

REPOSITORY = "10.77.0.2:5000/standin/vllm-gaudi"
HELPER = """#!/bin/sh
cat >/root/asked-for
echo '{"Username": "me", "Secret": "word"}'
"""


@pytest.mark.full
def test_a_hosts_docker_is_reached_through_sudo_with_roots_login_and_its_failures_take_one_line(idle):
    rig = idle()
    ref = yaml.safe_load(rig.fleet_file.read_text())["images"]["wrong-gaudi-sw"]["ref"]

    def pin(name):
        command = rig.lab.command(["gaudi-fleet", "image", "pin", name, "--host", "gaudi01"])
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300)
        return done.returncode, done.stdout + done.stderr

    def refusal(name):
        status, output = pin(name)
        assert (status, output.count("\n")) == (1, 1), output
        return output

    rig.run("gaudi01", "sed -i '1i echo a login script talks' /etc/bash.bashrc")
    assert pin(ref) == (0, f"{ref}\n")
    rig.run("gaudi01", "sed -i 1d /etc/bash.bashrc")
    assert refusal(f"{REPOSITORY}:none").startswith(f"gaudi01: the registry does not give {REPOSITORY}:none (")

    root = rig.root("gaudi01")
    rig.run("gaudi01", """mkdir -p /root/.docker; echo '{"credsStore": "mine"}' >/root/.docker/config.json""")
    (root / "usr/bin/docker-credential-mine").write_text(HELPER)
    (root / "usr/bin/docker-credential-mine").chmod(0o755)
    rig.run("gaudi01", "echo ops:lab | chpasswd")
    with (rig.lab.folder / "inventory/group_data/all.py").open("a") as settings:
        settings.write('_sudo_password = "lab"\n')
    sudoers = root / "etc/sudoers.d/ops"
    without_password = sudoers.read_text()
    sudoers.write_text("ops ALL=(ALL) ALL\n")
    assert pin(f"{REPOSITORY}:wrong-gaudi-sw") == (0, f"{ref}\n")
    assert (root / "root/asked-for").read_text() == "10.77.0.2:5000"

    sudoers.write_text(without_password)
    rig.run("gaudi01", "systemctl stop docker.socket docker.service")
    assert refusal(ref).startswith("gaudi01: Docker does not answer: Cannot connect to the Docker daemon")
