"""Decides when `gaudi-fleet heal` cordons ("holds") a Gaudi host that has stopped answering, and when it lets it back.

An `Absence` is the stored record of one such host, which carries its state from one round of `heal` to the next.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from gaudi_fleet.agent.model.absence import Absence, HostLiveness, OutageStage
from gaudi_fleet.agent.model.ledger import Placed
from gaudi_fleet.agent.model.replica import Hold
from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.render.haproxy import server_name

DAY = 24 * 3600
MOST_DOUBLINGS = 5  # The wait for a host that is lost again and again doubles at most this often.
UNDER_WAY = (
    OutageStage.LOST,
    OutageStage.BACK,
    OutageStage.RETURNING,
)  # These may call for replicas to be added or removed.


@dataclass(frozen=True)
class Decision:
    """The hosts that `heal` should hold or release, as decided from one reading of the fleet."""

    absences: Mapping[str, Absence]  # for the ledger, by host
    hold: tuple[str, ...] = ()  # the hosts to hold now
    release: tuple[str, ...] = ()  # the hosts that have answered for long enough
    due: Mapping[str, float] = field(default_factory=dict)  # when each other host is due to be held or released
    refusal: Problem | None = None  # why nothing at all may be done


def decide(observed: Observed, liveness_by_host: Mapping[str, HostLiveness], now: float, after: float) -> Decision:
    """Update each Gaudi host's absence, and choose the hosts to hold and to release.

    `liveness_by_host` says when the balancers last heard from each host that does not answer us. `after` is the
    number of seconds of silence after which a host is held.
    """
    known = observed.ledger.absences
    if refusal := _why_blind(observed):
        return Decision(known, refusal=refusal)
    absences, due = {}, {}
    for host in observed.topology.gaudi:
        if absence := _follow(observed, host, liveness_by_host.get(host), now):
            absences[host] = absence
            if absence.standing is OutageStage.SILENT:
                due[host] = now + after - _silence(absence, liveness_by_host.get(host), now)
            elif absence.standing is OutageStage.BACK and not _is_held_by_a_person(observed, host):
                due[host] = absence.since + readmission_delay(observed, absence, now, after)
    ripe = [host for host, moment in due.items() if moment <= now]
    return Decision(
        absences,
        hold=tuple(host for host in ripe if absences[host].standing is OutageStage.SILENT),
        release=tuple(host for host in ripe if absences[host].standing is OutageStage.BACK),
        due={host: moment for host, moment in due.items() if moment > now},
    )


def merge_liveness(said: Iterable[Mapping[str, HostLiveness]]) -> dict[str, HostLiveness]:
    """Combine several balancers' reports on the same hosts. For each host, the most recent contact counts."""
    found: dict[str, HostLiveness] = {}
    for host, new in (item for liveness_by_host in said for item in liveness_by_host.items()):
        old = found.get(host, new)
        at_most = min((each.at_most for each in (old, new) if each.at_most is not None), default=None)
        found[host] = HostLiveness(old.heard or new.heard, min(old.at_least, new.at_least), at_most)
    return found


def under_way(observed: Observed) -> list[Absence]:
    return [absence for absence in observed.ledger.absences.values() if absence.standing in UNDER_WAY]


def held(observed: Observed, host: str, now: float) -> Absence:
    """Return the absence record for a host that is being held now, listing the replicas of each of its services.

    `heal` adds replicas elsewhere until each service has that many again.
    """
    counted = [each for each in observed.replicas if each.hold is None or (each.host == host and each.hold.by_heal)]
    replicas = {
        service: tuple(each.replica.name for each in counted if each.service == service)
        for service in dict.fromkeys(each.service for each in counted if each.host == host)
    }
    return Absence(host, OutageStage.BACK if host in observed.surveys else OutageStage.LOST, now, replicas)


def own_holds(observed: Observed, host: str) -> list[Hold]:
    return [hold for hold in observed.holds if hold.host == host and hold.by_heal]


def readmission_delay(observed: Observed, absence: Absence, now: float, after: float) -> float:
    """Return how long a host must answer before its hold ends. The wait doubles for each other loss in the last day.

    It does not double while one of the host's services has no serving replica.
    """
    if any(not any(each.serving for each in observed.by_service.get(name, ())) for name in absence.replicas):
        return after
    ends = [end for end in observed.hold_record.ended if end.host == absence.host and end.by_heal]
    return after * (1 << min(sum(end.at > min(absence.since, now) - DAY for end in ends), MOST_DOUBLINGS))


def _why_blind(observed: Observed) -> Problem | None:
    """Return why this view of the fleet cannot be trusted, as when it is our own network that has failed."""
    topology, wait = observed.topology, "heal does nothing until that changes"
    # A host that was lost earlier, or that a person has taken out, says nothing about the network now.
    counted = [host for host in topology.gaudi if host not in observed.held_hosts or host in observed.surveys]
    silent = [host for host in counted if host not in observed.surveys]
    if 2 * len(silent) > len(counted):
        return Problem(", ".join(silent), f"most hosts seem lost at once ({len(silent)} of {len(counted)})", wait)
    if topology.balancers and not any(host in observed.surveys for host in topology.balancers):
        return Problem(", ".join(topology.balancers), "no balancer answers", wait)
    return None


def _follow(observed: Observed, host: str, liveness: HostLiveness | None, now: float) -> Absence | None:
    """Return a host's updated absence record, or None if the host needs none."""
    before, answers = observed.ledger.absences.get(host), host in observed.surveys
    if own_holds(observed, host):
        before = before if before and before.standing in UNDER_WAY else held(observed, host, now)
        stage = OutageStage.BACK if answers else OutageStage.LOST
    elif _is_held_by_a_person(observed, host):
        return None
    elif not (answers or (liveness and liveness.heard)):
        stage = OutageStage.SILENT
    elif before and before.replicas:
        stage = OutageStage.RETURNING
    elif answers and _is_down_everywhere(observed, host):
        stage = OutageStage.CUT_OFF
    else:
        return None
    if before is None:  # We have not seen it fail, so it has been silent for as long as the balancers say.
        return Absence(host, stage, now - liveness.at_least if liveness else now)
    if before.standing is stage:
        return replace(before, since=min(before.since, now))  # The clock of another machine may have been ahead.
    return Absence(host, stage, now, before.replicas)


def _silence(absence: Absence, liveness: HostLiveness | None, now: float) -> float:
    """Return the seconds since anyone heard from a host. A balancer may have heard from it between our readings."""
    ours = now - absence.since
    return ours if liveness is None or liveness.at_most is None else min(ours, liveness.at_most)


def _is_held_by_a_person(observed: Observed, host: str) -> bool:
    return any(hold.name == host and not hold.by_heal for hold in observed.holds)


def _is_down_everywhere(observed: Observed, host: str) -> bool:
    names = [server_name(Placed(host, each.address, each.replica)) for each in observed.replicas if each.host == host]
    balancers = [survey.balancer for survey in observed.surveys.values() if survey.balancer]
    states = [balancer.servers[name] for balancer in balancers for name in names if name in balancer.servers]
    return bool(states) and all(state.startswith("DOWN") for state in states)
