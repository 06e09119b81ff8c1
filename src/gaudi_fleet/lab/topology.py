"""Names the hosts of a lab (a test fleet), and assigns their addresses.

Each lab has a network of its own, so all labs use the same addresses.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from gaudi_fleet.lab.standins.hub.main import PORT as HUB_PORT


@dataclass(frozen=True)
class Host:
    name: str
    role: Literal["gaudi", "balancer", "depot"]
    address: str
    bare: bool = False  # True if it boots without Docker, the `habana` runtime and HAProxy
    volumes: Sequence[str] = field(default=(), compare=False)  # Folders that are file systems of their own, in memory


CONTROLLER_ADDRESS = "10.77.0.1"
DEPOT = Host("depot", "depot", "10.77.0.2")  # It serves the registry, the model hub and the apt repositories.
REGISTRY = f"{DEPOT.address}:5000"
HUB = f"http://{DEPOT.address}:{HUB_PORT}"
APT_PORT = 8081
APT = f"http://{DEPOT.address}:{APT_PORT}"


def topology(gaudi_hosts: int, balancers: int, bare: bool = False, volumes: Sequence[str] = ()) -> list[Host]:
    return [
        *(Host(f"gaudi{n:02}", "gaudi", f"10.77.0.{100 + n}", bare, volumes) for n in range(1, gaudi_hosts + 1)),
        *(Host(f"lb{n}", "balancer", f"10.77.0.{10 + n}", bare, volumes) for n in range(1, balancers + 1)),
        DEPOT,
    ]


def addresses(hosts: list[Host]) -> dict[str, dict[str, str]]:
    """Return the address of each Gaudi host and each balancer, as `lab.json` lists them."""
    roles = {"hosts": "gaudi", "balancers": "balancer"}
    return {key: {host.name: host.address for host in hosts if host.role == role} for key, role in roles.items()}


def mac_address(address: str) -> str:
    """Derive a MAC address from an IP address, so that a reboot leaves no neighbour's ARP cache stale."""
    return "02:00:" + ":".join(f"{int(part):02x}" for part in address.split("."))
