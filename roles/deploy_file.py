"""Checks that the user's deploy.py calls the roles in order, once each, and leaves out none that has work to do."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gaudi_fleet.errors import Problem
from gaudi_fleet.plan.proposal import Proposal
from gaudi_fleet.roles.sequence import ROLES

ORDER = tuple(ROLES)


@dataclass(frozen=True)
class RoleCall:
    """A line of deploy.py that calls a role."""

    role: str
    where: str  # file and line
    skippable: bool = False  # an enclosing `@deploy` has `_if` or `_run_once`, so pyinfra may not run it

    def __str__(self) -> str:
        return f"roles.{self.role}()"


def repeated(calls: Sequence[RoleCall]) -> Iterator[Problem]:
    """Find the roles that one host has called more than once."""
    first: dict[str, RoleCall] = {}
    for call in calls:
        if call.role in first:
            yield Problem(call.where, f"{call} was already called at {first[call.role].where}", "call each role once")
        first.setdefault(call.role, call)


def out_of_order(calls: Sequence[RoleCall]) -> Iterator[Problem]:
    """Find the roles that are called after one which should follow them."""
    for earlier, call in itertools.pairwise(calls):
        if ORDER.index(call.role) < ORDER.index(earlier.role):
            what = f"{call} must come before {earlier}, which is at {earlier.where}"
            yield Problem(call.where, what, f"call the roles in this order: plan, {', '.join(ORDER)}")


def missing(calls: Mapping[str, Sequence[RoleCall]], proposal: Proposal, plan_call: RoleCall) -> Iterator[Problem]:
    """Find the roles that have work which would never be done. `calls` has an entry for each host that pyinfra runs."""
    previous = plan_call
    for role, steps in ROLES.items():
        made = {host: call for host, own in calls.items() for call in own if call.role == role}
        with_work = {host for step in steps for host in step.hosts(proposal)}
        if not made:
            if with_work:
                what = f"roles.{role}() is not called, and this deploy has work for it"
                yield Problem(previous.where, what, f"add the line `roles.{role}()` after {previous}")
            continue
        previous = next(iter(made.values()))
        if with_work and any(call.skippable for call in made.values()):
            yield Problem(previous.where, f"{previous} is under `_if` or `_run_once`", "call it unconditionally")
        elif left_out := sorted(with_work & (calls.keys() - made.keys())):
            what = f"{previous} is not called for {', '.join(left_out)}, where it has work"
            yield Problem(previous.where, what, "call it for every host, and use --limit to leave hosts out")
