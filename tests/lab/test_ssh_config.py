"""Tests deploys to hosts that are named in ssh_config and reached through jump hosts.

It also checks our test cases of valid and invalid image names against a real Docker.
"""

import runpy
import shlex

import pytest

from support.image_name_cases import REFUSED, TAKEN

pytestmark = pytest.mark.full

SSH_CONFIG = """\
Host outer
  HostName 10.77.0.11
Host inner
  HostName 127.0.0.1
  ProxyJump outer
Host box-a
  HostName 10.77.0.101
  ProxyJump inner
Host gaudi02
  HostName 10.77.0.102
  ProxyJump outer,inner
Host tunnel
  HostName 127.0.0.1
  ProxyJump 10.77.0.103
Host *
  User ops
  IdentityFile {key}
  UserKnownHostsFile {known_hosts}
  StrictHostKeyChecking accept-new
"""


def use_aliases(rig, folder, **aliases):
    """Name hosts by their aliases in ssh_config, in place of their addresses."""

    data = runpy.run_path(str(rig.lab.folder / "inventory/group_data/all.py"))
    config, known_hosts = folder / "ssh_config", folder / "known_hosts"
    config.write_text(SSH_CONFIG.format(key=data["ssh_key"], known_hosts=known_hosts))
    settings = {"ssh_config_file": str(config), "ssh_known_hosts_file": str(known_hosts)}
    text = rig.inventory.read_text()
    for host, alias in aliases.items():
        written = {"ssh_hostname": alias, "ssh_strict_host_key_checking": "accept-new", **settings}
        text = text.replace(f'{{"ssh_hostname": "{rig.lab.hosts[host].address}"}}', repr(written))
    rig.inventory.write_text(text)


def test_hosts_behind_jump_hosts_are_deployed_to_and_balancers_get_an_address_that_they_know(rig, tmp_path):
    use_aliases(rig, tmp_path, gaudi01="box-a", gaudi02="gaudi02")
    rig.deploy()
    rig.await_up("gemma")
    rig.cli("status")
    configuration = rig.run("lb1", "cat /etc/gaudi-fleet/*.cfg").stdout
    assert "10.77.0.101:20000" in configuration
    assert "gaudi02:20000" in configuration
    assert "box-a" not in configuration


def test_a_new_host_whose_name_no_balancer_knows_is_refused_before_anything_is_done(rig, tmp_path):
    use_aliases(rig, tmp_path, gaudi03="tunnel")
    rig.set("gemma", replicas=3)
    assert "gaudi03: tunnel has no IPv4 address on the balancer" in rig.cli("plan", status=2)
    assert "gaudi03: tunnel has no IPv4 address on the balancer" in rig.deploy(status=2)
    assert [replica for replica in rig.replicas() if replica.host == "gaudi03"] == []


def test_docker_agrees_with_the_cases_of_image_names(rig):
    def is_a_name(name):
        """Tagging an image that does not exist reads the new name first, and asks no registry."""
        return "No such image" in rig.run("gaudi01", f"docker tag absent {shlex.quote(name)} 2>&1 || true").stdout

    assert [name for name in TAKEN if not is_a_name(name)] == []
    # A recent Docker takes ExampleOrg for a registry's host name, and fails only at the pull.
    assert {name for name, _ in REFUSED if is_a_name(name)} <= {"ExampleOrg/vllm"}
