"""Host checks. Each reads a survey and yields what is wrong, with the next step."""

from __future__ import annotations

from gaudi_fleet.agent.survey import Survey
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.checks import card_count, card_state, disk, image, ports, runtime, under_way
from gaudi_fleet.plan.model import Plan
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.spec.model import Fleet

GAUDI_CHECKS = (card_count.check, card_state.check, runtime.check, ports.check_replicas, under_way.check)


def check_hosts(observed: Observed) -> dict[str, list[Problem]]:
    """The Gaudi hosts that can take nothing."""
    found = {
        host: [Problem(host, *fault) for check in GAUDI_CHECKS for fault in check(observed.surveys[host])]
        for host in observed.site.gaudi
        if host in observed.surveys and host not in observed.held_hosts
    }
    return {host: problems for host, problems in found.items() if problems}


def check_provisioned(survey: Survey, host: str, plan: Plan) -> list[tuple[str, str]]:
    """For a host that the plan took for what it was about to become."""
    planned = {module for step in plan.steps if step.host == host and step.new for module in step.new.current.modules}
    faults = [fault for check in GAUDI_CHECKS for fault in check(survey)]
    if not faults and (absent := sorted(planned - {card.module for card in survey.cards.cards})):
        faults.append((f"the plan counted on a card in module {absent[0]}, and there is none", "deploy again"))
    return faults


def check_staging(fleet: Fleet, observed: Observed, plan: Plan) -> dict[str, list[Problem]]:
    """The hosts that cannot take what is planned for them. An image that a host has not read yet is judged later."""
    found: dict[str, list[Problem]] = {}
    for host, targets in plan.targets.items():
        survey = observed.surveys[host]
        faults = list(disk.check(survey, targets, fleet.weights.path))
        for target in targets:
            if contents := survey.images.get(target.release.image):
                faults += image.check(target, contents, survey.cards.driver)
        if faults:
            found[host] = [Problem(host, *fault) for fault in faults]
    return found
