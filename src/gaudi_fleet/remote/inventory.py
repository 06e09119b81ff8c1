"""pyinfra's inventory, in our terms."""

from __future__ import annotations

from pyinfra.api.host import Host
from pyinfra.api.inventory import Inventory

from gaudi_fleet.plan.observed import Site
from gaudi_fleet.plan.site import check_site
from gaudi_fleet.spec.model import Fleet


def site_of(fleet: Fleet, inventory: Inventory, name: str, limit: list[Host] | None = None) -> Site:
    groups = {group: tuple(host.name for host in hosts) for group, hosts in inventory.groups.items()}
    site = Site(
        gaudi=groups.get("gaudi", ()),
        balancers=groups.get("balancers", ()),
        state_hosts=fleet.state_hosts or groups.get("balancers", ()),
        addresses={
            host.name: str(host.data.get("fleet_address") or host.data.get("ssh_hostname") or host.name)
            for host in inventory
        },
        groups=groups,
        limit=None if limit is None else frozenset(host.name for host in limit),
        name=name,
    )
    check_site(fleet, site)
    return site
