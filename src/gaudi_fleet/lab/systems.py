"""Lists the operating systems that the simulated Gaudi hosts and load balancers of a lab (a test fleet) can run."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class System:
    name: str  # what `lab up --system` takes
    suite: str
    provisioned: str  # the packages that a deploy installs where they are missing
    setup: str = ""  # shell lines that this system needs beyond the common ones


DEBIAN_12 = System("debian-12", "bookworm", "docker.io haproxy logrotate nftables")
DEBIAN_13 = System(
    "debian-13",
    "trixie",
    "docker-cli docker.io haproxy logrotate nftables",
    # This generator makes sshd listen on a virtual machine's vsock, which a network namespace does not isolate.
    setup="mkdir -p /etc/systemd/system-generators\n"
    "ln -s /dev/null /etc/systemd/system-generators/systemd-ssh-generator\n",
)
DEFAULT_SYSTEM = DEBIAN_12
SYSTEMS = {system.name: system for system in (DEBIAN_12, DEBIAN_13)}
