"""Writes the files that each host of the test lab has at first boot, on top of the shared root file system."""

from __future__ import annotations

import json
import uuid
from pathlib import Path

from gaudi_fleet.lab import machine
from gaudi_fleet.lab.files import install_standin, write
from gaudi_fleet.lab.standins import packages
from gaudi_fleet.lab.standins.hub import main as hub
from gaudi_fleet.lab.standins.hub.models import MODELS
from gaudi_fleet.lab.systems import DEFAULT_SYSTEM, System
from gaudi_fleet.lab.topology import APT, APT_PORT, REGISTRY, Host

REGISTRY_STORAGE = "var/lib/docker-registry"
REGISTRY_CONFIG = f"""\
version: 0.1
log: {{level: warn}}
storage:
  filesystem: {{rootdirectory: /{REGISTRY_STORAGE}}}
  delete: {{enabled: true}}
http: {{addr: ":{REGISTRY.partition(":")[2]}"}}
"""
HUB_UNIT = """\
[Unit]
Description=Stand-in model hub

[Service]
ExecStart=/usr/local/bin/standin-hub serve
"""
APT_ROOT = "srv/apt"
APT_UNIT = f"""\
[Unit]
Description=The lab's apt repositories

[Service]
ExecStart=/usr/bin/python3 -m http.server --directory /{APT_ROOT} {APT_PORT}
"""
# Containers use the host's network or none, since a bridge would need netfilter modules in the machine's kernel.
DOCKER_SETTINGS = {"bridge": "none", "iptables": False, "insecure-registries": [REGISTRY]}
# These units must be running before a host of each role counts as booted.
UNITS = {"gaudi": "ssh docker", "balancer": "ssh", "depot": "ssh docker-registry standin-hub"}
# systemd would run these at every reload, and a lab has neither a console nor a service with only an init script.
UNUSED_GENERATORS = ("systemd-getty-generator", "systemd-sysv-generator")
RUNTIME = "usr/bin/habana-container-runtime"


def new_key(path: Path) -> str:
    """Write an SSH key pair, and return its public half."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    machine.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f", path)
    return path.with_suffix(".pub").read_text()


def write_disk(disk: Path, host: Host, hosts: list[Host], operator_key: str, system: System = DEFAULT_SYSTEM) -> str:
    """Write the host's own files, and return its line for `known_hosts`."""
    write(disk / "etc/hostname", f"{host.name}\n")
    write(disk / "etc/hosts", "127.0.0.1 localhost\n" + "".join(f"{each.address} {each.name}\n" for each in hosts))
    write(disk / "etc/resolv.conf", "")
    write(disk / "etc/default/locale", "LANG=C.UTF-8\n")
    write(disk / "etc/machine-id", f"{uuid.uuid4().hex}\n")
    write(disk / "etc/ssh/authorized_keys/ops", operator_key)
    write(
        disk / "etc/ssh/sshd_config.d/lab.conf",
        "HostKey /etc/ssh/ssh_host_ed25519_key\nAuthorizedKeysFile /etc/ssh/authorized_keys/%u .ssh/authorized_keys\n",
    )
    (generators := disk / "etc/systemd/system-generators").mkdir(parents=True)
    for name in UNUSED_GENERATORS:
        (generators / name).symlink_to("/dev/null")
    if host.bare:
        write(disk / "etc/apt/sources.list", f"deb [trusted=yes] {APT}/debian {system.suite} main\n")
    if host.role == "gaudi":
        (_write_bare_gaudi_host if host.bare else _write_gaudi_host)(disk)
    if host.role == "depot":
        _write_depot(disk)
    if host.role == "depot" and any(each.bare for each in hosts):
        write(disk / "etc/systemd/system/apt-repositories.service", APT_UNIT)
        _enable(disk, "/etc/systemd/system/apt-repositories.service")
    return f"{host.name},{host.address} {new_key(disk / 'etc/ssh/ssh_host_ed25519_key')}"


def _write_gaudi_host(disk: Path) -> None:
    install_standin(disk, "cards", {"usr/bin/hl-smi": "hl_smi"})
    write(disk / RUNTIME, packages.RUNTIME, 0o755)
    runtimes = {"habana": {"path": f"/{RUNTIME}", "runtimeArgs": []}}
    write(disk / "etc/docker/daemon.json", json.dumps({**DOCKER_SETTINGS, "runtimes": runtimes}, indent=2) + "\n")
    _enable(disk, "/lib/systemd/system/containerd.service", "/lib/systemd/system/docker.service")


def _write_bare_gaudi_host(disk: Path) -> None:
    install_standin(disk, "cards", {"usr/bin/hl-smi": "hl_smi"})
    write(disk / "etc/docker/daemon.json", json.dumps(DOCKER_SETTINGS, indent=2) + "\n")
    write(disk / f"boot/vmlinuz-{packages.KERNEL}", "")


def _write_depot(disk: Path) -> None:
    write(disk / "etc/docker/registry/config.yml", REGISTRY_CONFIG)
    # The registry runs as root, because its blobs are hard links into the cache, which belongs to root.
    write(disk / "etc/systemd/system/docker-registry.service.d/lab.conf", "[Service]\nUser=root\n")
    install_standin(disk, "hub", {"usr/local/bin/standin-hub": "main"})
    write(disk / "etc/systemd/system/standin-hub.service", HUB_UNIT)
    for model in MODELS:
        hub.publish(disk / hub.ROOT.relative_to("/"), model)
    _enable(disk, "/lib/systemd/system/docker-registry.service", "/etc/systemd/system/standin-hub.service")


def _enable(disk: Path, *units: str) -> None:
    wanted = disk / "etc/systemd/system/multi-user.target.wants"
    wanted.mkdir(parents=True, exist_ok=True)
    for unit in units:
        (wanted / Path(unit).name).symlink_to(unit)
