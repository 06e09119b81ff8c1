"""Tests merging the copies of the ledger (the fleet's deployment record) that several hosts store.

The merge must hold however those hosts come and go, and whatever the operators' clocks say.
"""

import itertools
import random
from dataclasses import dataclass, field, replace

import pytest

from gaudi_fleet.agent import codec, store
from gaudi_fleet.agent.model.ledger import Deployed, Entry, Ledger, Revision, upgraded
from gaudi_fleet.agent.model.replica import Hold, Holds
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.plan import holds, merge
from gaudi_fleet.plan.host_files import missing_holds
from gaudi_fleet.plan.ledger import deputies, next_ledger, placement
from gaudi_fleet.plan.observed import Observed, Topology
from support import STORED
from support.ops_fleet import fleet_of, gaudi, replica
from support.spec_project import in_project  # noqa: F401

GAUDI, STATE = ("g1", "g2"), ("lb1", "lb2", "lb3")
TOPOLOGY = Topology(GAUDI, STATE, STATE, {host: host for host in (*GAUDI, *STATE)})
CLOCK_ERRORS = {"right": 0, "slow": -86400, "fast": 3600, "next year": 3e7}
NOW = 1.8e9
FIRST_FORMAT = store.load(Ledger, STORED / "format-1" / "ledger.json")


@dataclass
class Fleet:
    """Hosts that keep what runs give them, and beside them a plain account of what really happened."""

    surveys: dict = field(default_factory=lambda: dict.fromkeys(TOPOLOGY.hosts, Survey()))
    copies: list = field(default_factory=list)  # every ledger that was ever written
    in_force: set = field(default_factory=set)
    saw: dict = field(default_factory=dict)  # by each recorded run's command, the commands that it knew of
    now: float = NOW

    def observe(self, hosts):
        return Observed(TOPOLOGY, {host: self.surveys[host] for host in hosts})

    def run(self, hosts, operator="right", hold=None, unhold=None, deploys=False, finishes=True):
        """Do what a run does with the hosts that answer it, and return its command, which is unique."""
        self.now += 60
        observed, clock, command = self.observe(hosts), self.now + CLOCK_ERRORS[operator], f"run {self.now}"
        made = [holds.new_hold(observed, Hold(hold, None, command, operator, clock))] if hold else []
        ended = [each for each in observed.holds if each.host in (hold, unhold)]
        record = merge.merge_holds((observed.hold_record, Holds(tuple(made), tuple(h.ended(clock) for h in ended))))
        self.in_force = (self.in_force | set(made)) - set(ended)
        for host in set(GAUDI).intersection(hosts):
            own = record.of_host(host)
            self._change(host, holds=own.holds, ended_holds=own.ended)
            if deploys:
                self._change(host, replicas=gaudi(replica(fleet_of(), int(self.now))).replicas[: int(clock) % 7])
        known = replace(observed.ledger, holds=record.holds, ended_holds=record.ended)
        self.saw[command] = {entry.command for entry in known.history}
        for result in ("unfinished", "done")[: 1 + finishes]:
            observed = replace(self.observe(hosts), remembered=known)
            revisions = {"llm": Revision("org/model", "main", command)} if deploys else {}
            entry, deployed = Entry(clock, operator, command, (), result), Deployed(front=command) if deploys else None
            known = next_ledger(observed, entry, clock, placement(observed), revisions, deployed)
            self.copies.append(known)
            present = [host for host in STATE if host in hosts]
            for host in present if len(present) == len(STATE) else [*present, *deputies(observed)[:1]]:
                self._change(host, ledger=known)
        return command

    def _change(self, host, **fields):
        self.surveys[host] = replace(self.surveys[host], **fields)


def seeds(quick, in_all):
    return [pytest.param(seed, marks=pytest.mark.full if seed >= quick else ()) for seed in range(in_all)]


def stormy_week(seed):
    """Return a fleet after random runs, each of which reached only some hosts, and the commands that deployed."""
    rng, fleet, deploys = random.Random(seed), Fleet(), []
    for _ in range(14):
        hosts = rng.sample(TOPOLOGY.hosts, rng.randint(1, 5))
        action = rng.choice([{"hold": rng.choice(GAUDI)}, {"unhold": rng.choice(GAUDI)}, {"deploys": True}])
        command = fleet.run(hosts, rng.choice(list(CLOCK_ERRORS)), finishes=rng.random() < 0.8, **action)
        deploys += [command] if "deploys" in action else []
    return fleet, deploys


@pytest.mark.parametrize("seed", seeds(4, 20))
def test_the_merge_is_commutative_associative_and_idempotent(seed, monkeypatch):
    monkeypatch.setattr(merge, "HISTORY_KEPT", 8 if seed % 2 else 1000)
    rng, copies = random.Random(seed), [*stormy_week(seed)[0].copies, upgraded(FIRST_FORMAT), Ledger()]
    for a, b, c in (rng.sample(copies, 3) for _ in range(10)):
        both = merge.merge([a, b])
        assert both == merge.merge([b, a]) == merge.merge([both, a]) == merge.merge([both, None, both, b])
        assert merge.merge([both, c]) == merge.merge([a, merge.merge([b, c])]) == merge.merge([c, a, b])
        assert codec.loads(Ledger, codec.dumps(both)) == both


@pytest.mark.parametrize("seed", seeds(20, 60))
def test_once_all_hosts_are_back_nothing_is_lost_and_nothing_has_returned(seed):
    fleet, deploys = stormy_week(seed)
    observed = fleet.observe(TOPOLOGY.hosts)
    assert set(observed.holds) == fleet.in_force
    order = [entry.command for entry in observed.ledger.history]
    assert sorted(order) == sorted(fleet.saw)
    assert all(order.index(earlier) < order.index(run) for run in order for earlier in fleet.saw[run])
    if deploys:  # The record is that of a deploy which no other has knowingly replaced.
        assert not any(observed.ledger.deployed.front in fleet.saw[run] for run in deploys)


@pytest.mark.parametrize("clocks", list(itertools.permutations(CLOCK_ERRORS, 2)))
def test_a_run_knows_of_the_last_although_they_reached_no_state_host_in_common(clocks):
    fleet = Fleet()
    fleet.run(("lb1", *GAUDI), clocks[0], deploys=True)
    last = fleet.run(("lb2", *GAUDI), clocks[1], deploys=True)
    assert fleet.observe(STATE).ledger.deployed.front == last


def test_a_host_that_missed_the_end_of_its_hold_is_told():
    fleet = Fleet()
    fleet.run(TOPOLOGY.hosts, hold="g1")
    fleet.run(STATE, unhold="g1")
    assert missing_holds(fleet.observe(TOPOLOGY.hosts))["g1"].holds == ()


def test_a_replica_that_was_removed_does_not_return_with_an_old_copy():
    fleet = Fleet()
    fleet.surveys["g1"] = gaudi(replica(fleet_of(), 1))
    fleet.run(TOPOLOGY.hosts)
    fleet.surveys["g1"] = gaudi()
    fleet.run(("lb1", "g1"), "slow")
    assert fleet.surveys["lb2"].ledger.placed
    assert fleet.observe(STATE).replicas == ()


def after_an_unhold_in_the_first_format():
    last = FIRST_FORMAT.history[-1]
    unhold = Entry(last.at + 60, last.owner, "unhold laguna-1", ("laguna-1: no longer held",), "done")
    history, placed = (*FIRST_FORMAT.history, unhold), FIRST_FORMAT.placed[:1]
    return replace(FIRST_FORMAT, serial=FIRST_FORMAT.serial + 2, holds=(), history=history, placed=placed)


def test_copies_in_the_first_format_merge_with_each_other_and_with_a_hosts_holds():
    later, on_host = after_an_unhold_in_the_first_format(), store.load(Holds, STORED / "format-1" / "holds.json")
    surveys = {"lb1": Survey(ledger=upgraded(FIRST_FORMAT)), "g1": Survey(holds=on_host.holds)}
    assert [hold.name for hold in Observed(TOPOLOGY, surveys).holds] == ["laguna-1"]
    observed = Observed(TOPOLOGY, {**surveys, "lb2": Survey(ledger=upgraded(later))})
    assert (observed.holds, observed.ledger.placed) == ((), later.placed)
    assert [replace(entry, stamp=0) for entry in observed.ledger.history] == list(later.history)


def test_a_hold_by_a_slow_clock_is_not_ended_by_an_earlier_unhold():
    ledger = upgraded(after_an_unhold_in_the_first_format())
    observed = Observed(TOPOLOGY, {"lb1": Survey(ledger=ledger)})
    new = holds.new_hold(observed, replace(FIRST_FORMAT.holds[0], since=1.0))
    assert merge.merge_holds((observed.hold_record, Holds((new,)))).holds == (new,)
    held_again = replace(after_an_unhold_in_the_first_format(), holds=(replace(new, since=1.0),))
    assert Observed(TOPOLOGY, {"lb1": Survey(ledger=upgraded(held_again))}).holds == held_again.holds
