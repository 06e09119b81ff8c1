"""Warns, in `gaudi-fleet doctor`, of the sets of Gaudi cards on which vLLM engines keep crashing."""

from __future__ import annotations

from collections.abc import Iterator

from gaudi_fleet.plan import suspect_cards
from gaudi_fleet.plan.checks.check import Check, Fault, Group, HostFacts, When


def check(facts: HostFacts) -> Iterator[Fault]:
    found = suspect_cards.warnings(facts.observed) if facts.survey.deaths else ()
    yield from (Fault(each.what, each.next_step, warning=True) for each in found if each.where == facts.host)


CHECKS = (Check("card-deaths", Group.GAUDI, When.DOCTOR_ONLY, check),)
