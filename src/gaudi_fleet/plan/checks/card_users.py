"""Checks that no unknown process has a Gaudi card open, since an engine could then not acquire that card."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.agent import paths
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When
from gaudi_fleet.plan.placement import IDLE_MIB


def check(facts: HostFacts) -> Iterator[Fault]:
    cards, replicas = facts.survey.cards, [status.replica for status in facts.survey.replicas]
    engine_on: dict[int | None, str] = {
        module: paths.container(replica.name) for replica in replicas for module in replica.current.modules
    }
    used_mib = {row.address: row.used_mib or 0 for row in cards.smi}
    for card in cards.cards:
        users = [user for user in facts.examination.users if user.index == card.index]
        unknown = [user for user in users if user.container is None or user.container != engine_on.get(card.module)]
        name = f"the card in module {card.module} ({card.address})"
        if unknown:
            user = unknown[0]
            inside = f" in the container {user.container}" if user.container else ""
            what = f"{name} is held by an unknown process: {user.program}, process {user.pid}{inside}"
            yield Fault(what, "stop that process, or hold the host")
        elif not users and card.module not in engine_on and used_mib.get(card.address, 0) > IDLE_MIB:
            what = f"{name} is held by an unknown process: it uses {used_mib[card.address]} MiB and has no replica"
            yield Fault(what, "look for the process with `hl-smi` as root, or reset the card")


CHECKS = (Check("strangers", Group.GAUDI, When.DOCTOR_ONLY, check),)
