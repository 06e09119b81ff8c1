"""Writes the pyinfra project for a test lab: a deploy.py, an inventory and a fleet file, as for real hosts."""

from __future__ import annotations

import importlib.resources
import itertools
import json
from collections.abc import Callable
from pathlib import Path

from gaudi_fleet.lab.files import write
from gaudi_fleet.lab.images import LabImage
from gaudi_fleet.lab.topology import APT, HUB, Host, addresses

KEY = Path(".lab/key")
KNOWN_HOSTS = Path(".lab/known_hosts")
STATE = Path(".lab/state")
FILES = ("deploy.py", "inventory/lab.py", "inventory/lab.yaml", "inventory/group_data/all.py", "lab.json")

INVENTORY = """\
from gaudi_fleet import use_fleet

use_fleet("lab.yaml")

gaudi = [
{gaudi}]
balancers = [
{balancers}]
"""
GROUP_DATA = """\
ssh_user = "ops"
ssh_key = {key}
ssh_known_hosts_file = {known_hosts}
ssh_strict_host_key_checking = "yes"
# Your own keys and SSH settings have no part in the lab.
ssh_config_file = "/dev/null"
ssh_allow_agent = False
ssh_look_for_keys = False

_sudo = True
"""
FLEET = """\
name: lab
# These are stand-in images. Those whose label is not a version are there to be refused, to fail, or for a port.
images:
{images}weights:
  endpoint: {hub}  # the stand-in hub
provision:
  hugepages: 0  # lab hosts cannot change the machine's kernel
  repository: {apt}/intel  # stand-in packages, in a lab that is --bare
  repository_key: {apt}/intel/key.asc
{state_hosts}# These are far shorter than real hosts need, since the stand-in engine starts in a second.
timers:
  check_interval: 250ms
  check_timeout: 2s
  restart_delay: 1s
  probe_retry: 5s
  lock_timeout: 20s
  ssh_timeout: 10s
services:
  gemma:
    recipe: google/gemma-4-31B-it
    image: v0.26.0
    replicas: 2
    port: 8001
    start_timeout: 3m
    drain_timeout: 2m
  laguna:
    recipe: poolside/Laguna-S-2.1
    image: v0.30.0
    replicas: 2
    port: 8002
    start_timeout: 3m
    drain_timeout: 2m
"""


def render(folder: Path, hosts: list[Host], images: dict[LabImage, str]) -> dict[str, str]:
    """Return the text of each of `FILES`."""
    groups = addresses(hosts)
    deploy = (importlib.resources.files("gaudi_fleet") / "templates/project/deploy.py").read_text()
    inventory = INVENTORY.format(gaudi=_group(groups["hosts"]), balancers=_group(groups["balancers"]))
    fleet = FLEET.format(
        images="".join(_image(image, reference) for image, reference in images.items()),
        hub=HUB,
        apt=APT,
        state_hosts="" if groups["balancers"] else f"state_hosts: [{hosts[0].name}]\n",
    )
    group_data = GROUP_DATA.format(key=repr(str(folder / KEY)), known_hosts=repr(str(folder / KNOWN_HOSTS)))
    return dict(zip(FILES, (deploy, inventory, fleet, group_data, json.dumps(groups, indent=2) + "\n"), strict=True))


def save(folder: Path, texts: dict[str, str], say: Callable[[str], None]) -> None:
    """Write the project. An earlier lab's file that differs is kept as a backup, since the user may have edited it."""
    for name, text in texts.items():
        path = folder / name
        if path.exists() and path.read_bytes() != text.encode():
            backups = (path.with_name(f"{path.name}.~{n}~") for n in itertools.count(1))
            say(f"Kept the earlier {name} as {path.rename(next(b for b in backups if not b.exists())).name}")
        write(path, text)


def _group(members: dict[str, str]) -> str:
    return "".join(f'    ("{name}", {{"ssh_hostname": "{address}"}}),\n' for name, address in members.items())


def _image(image: LabImage, reference: str) -> str:
    if image.label == image.version:
        return f"  {image.label}: {reference}\n"
    return f"  {image.label}:\n    ref: {reference}\n    version: {image.version}\n"
