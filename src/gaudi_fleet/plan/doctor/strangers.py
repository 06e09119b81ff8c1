"""A card serves one process, and a deploy takes every card without a replica to be free."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent import paths
from gaudi_fleet.plan.doctor.case import Fault, HostFacts

IDLE_MIB = 768


def check(case: HostFacts) -> Iterator[Fault]:
    cards, replicas = case.survey.cards, [status.replica for status in case.survey.replicas]
    ours: dict[int | None, str] = {
        module: paths.container(replica.name) for replica in replicas for module in replica.current.modules
    }
    used_mib = {row.address: row.used_mib or 0 for row in cards.smi}
    for card in cards.cards:
        users = [user for user in case.examination.users if user.index == card.index]
        strangers = [user for user in users if user.container is None or user.container != ours.get(card.module)]
        name = f"the card in module {card.module} ({card.address})"
        if strangers:
            user = strangers[0]
            inside = f" in the container {user.container}" if user.container else ""
            what = f"{name} is held by a stranger: {user.program}, process {user.pid}{inside}"
            yield Fault(what, "stop that process, or hold the host")
        elif not users and card.module not in ours and used_mib.get(card.address, 0) > IDLE_MIB:
            what = f"{name} is held by a stranger: it uses {used_mib[card.address]} MiB and has no replica"
            yield Fault(what, "look for the process with `hl-smi` as root, or reset the card")
