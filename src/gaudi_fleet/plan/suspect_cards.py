"""Finds the sets of Gaudi cards on which vLLM engines keep crashing, although the same release runs on other cards.

Some sets hang at their first collective while each card passes its own tests, so no check of a host finds them. A bad
release or a bad request kills engines on any cards, and so a set is compared with the others that have run the release.
"""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass

from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.observed import Observed, ObservedReplica
from gaudi_fleet.plan.placement import HostCapacity

MANY = 5  # deaths in a day, which is more than one failed rollout causes
MARGIN = 3  # A suspect has this many times the deaths of the median of the other sets.


@dataclass(frozen=True)
class Suspect:
    """A set of cards, and how often one release has died on it in the last day."""

    host: str
    modules: tuple[int, ...]
    release: str
    deaths: int

    def __str__(self) -> str:
        cards = f"module{'s' if len(self.modules) > 1 else ''} {','.join(map(str, self.modules))}"
        return f"engines have died {self.deaths} times in a day on {cards}"


def find(observed: Observed) -> list[Suspect]:
    """Return the suspect sets of cards. Crashes of a release that has passed its probes nowhere do not count."""
    deaths: defaultdict[str, Counter[tuple[str, tuple[int, ...]]]] = defaultdict(Counter)
    for host, survey in observed.surveys.items():
        for death in survey.deaths:
            deaths[death.release][host, death.modules] += 1
    admitted = set()
    for existing in observed.replicas if deaths else ():
        current, previous = existing.replica.current, existing.replica.previous
        admitted |= {each.release for each in (current, previous) if each and each.since}
        if existing.gate_open:
            deaths[current.release].setdefault((existing.host, current.modules), 0)
    found = []
    for release in sorted(admitted):
        for cards, number in deaths[release].items():
            others = (theirs for each, theirs in deaths[release].items() if each != cards)
            if number >= MANY and number >= MARGIN * statistics.median_low([*others] or [0]):
                found.append(Suspect(*cards, release, number))
    return found


def capacities(observed: Observed, without: Container[str]) -> dict[str, HostCapacity]:
    """Return the free cards of each host that may be changed, with the suspect ones marked."""
    suspect = defaultdict[str, set[int]](set)
    for each in find(observed):
        suspect[each.host].update(each.modules)
    hosts = (host for host in observed.changeable if host not in without)
    return {host: HostCapacity(host, observed.surveys[host], suspect[host]) for host in hosts}


def keeps_dying(observed: Observed, existing: ObservedReplica) -> Suspect | None:
    """Return the `Suspect` for a replica's cards if this replica itself, not just an earlier one, keeps dying there."""
    current, survey = existing.replica.current, observed.surveys.get(existing.host)
    own = existing.host, current.modules, current.release
    deaths = (each for each in (survey.deaths if survey else ()) if each.at > current.since)
    if sum((existing.host, each.modules, each.release) == own for each in deaths) < MANY:
        return None
    return next((each for each in find(observed) if (each.host, each.modules, each.release) == own), None)


def deaths_by_card(survey: Survey) -> dict[str, int]:
    """Return the last day's deaths by module. Each counts against all the cards of its engine."""
    return dict(Counter(map(str, sorted(module for death in survey.deaths for module in death.modules))))


def warnings(observed: Observed) -> Iterator[Problem]:
    for each in find(observed):
        next_step = "a deploy moves any replica there to spare cards; have these tested together, or hold the host"
        yield Problem(each.host, str(each), next_step)
