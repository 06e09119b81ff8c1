"""Generates the schedule of a chaos run from a random seed: which commands to run, and which faults to inject.

A schedule is a list of rounds. In each, the operator does something while two lanes of faults go on beside it: one long
fault, and a few short ones in a row. So there are never more than two at once.
"""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from chaos.checker.history import CLIENTS, CONTROLLER, EVERYBODY

GAUDI, BALANCERS = ("gaudi01", "gaudi02", "gaudi03"), ("lb1", "lb2")
ROUNDS = 4
BAD_IMAGES = ("wrong-answers", "crashes-at-start")
DISKS = STATE, RUN, CONFIG = "/var/lib/gaudi-fleet", "/run", "/etc/gaudi-fleet"
ANY = (*GAUDI, *BALANCERS)

# A card is a kind of fault, the hosts that it may hit, and what else there is to choose. Each deck is dealt to its end
# before it is shuffled again, so that a few seeds have every card.
LONG = (
    ("partition", GAUDI, BALANCERS),
    ("partition", GAUDI, BALANCERS),
    ("partition", ANY, (CONTROLLER,)),
    ("partition", BALANCERS, (EVERYBODY,)),
    ("full-disk", GAUDI, (STATE,)),
    ("full-disk", GAUDI, (RUN,)),
    ("full-disk", BALANCERS, DISKS),
    ("read-only-disk", ANY, (STATE,)),
    ("wrong-answers", GAUDI, ("",)),
    ("stall-engine", GAUDI, ("",)),
    ("hang-engine", GAUDI, ("",)),
    ("hang-gate", GAUDI, ("",)),
)
SHORT = (
    ("crash-engine", GAUDI, ("",)),
    ("crash-engine", GAUDI, ("",)),
    ("crash-gate", GAUDI, ("",)),
    ("crash-balancer", BALANCERS, ("",)),
    ("hang-engine", GAUDI, ("",)),
    ("hang-balancer", BALANCERS, ("",)),
    ("reboot", ANY, ("",)),
    ("power-cut", ANY, ("",)),
    ("partition", GAUDI, (*ANY, "depot", CONTROLLER, EVERYBODY)),
    ("partition", BALANCERS, (*ANY, CLIENTS, CLIENTS, CONTROLLER)),
    ("full-disk", ANY, (STATE, RUN)),
    ("damage", GAUDI, ("replica",)),
    ("damage", GAUDI, ("replica", "release", "host")),
    ("damage", BALANCERS, ("host",)),
    ("kill-controller", ("",), ("",)),
    ("hang-controller", ("",), ("",)),
)
HOST_LOST = ("partition", GAUDI[:2], (EVERYBODY,))  # The long fault while `heal` runs. The third host may be empty.
AT_ONCE = {"crash-engine", "crash-gate", "crash-balancer", "reboot", "power-cut", "damage", "kill-controller"}
ON_A_REPLICA = {"crash-engine", "crash-gate", "hang-engine", "hang-gate", "stall-engine", "wrong-answers"}

Card = tuple[str, Sequence[str], Sequence[str]]


@dataclass(frozen=True)
class PlannedFault:
    pause: float  # Before it, in its lane.
    kind: str
    host: str
    option: str  # A partition's peer, a disk, or the sort of file to damage.
    seconds: float
    pick: int  # This chooses among the replicas or files that the host has by then.

    def __str__(self) -> str:
        length = f"for {self.seconds:g} s" if self.seconds else ""
        pick = f"#{self.pick}" if self.kind in {*ON_A_REPLICA, "damage"} else ""
        return " ".join(filter(None, (f"after {self.pause:g} s:", self.kind, self.host, self.option, pick, length)))


@dataclass(frozen=True)
class Operation:
    verb: str
    argument: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.argument}".strip()


@dataclass(frozen=True)
class Round:
    number: int
    pause: float  # Before its operations.
    operations: tuple[Operation, ...]
    lanes: tuple[tuple[PlannedFault, ...], ...]


@dataclass(frozen=True)
class Schedule:
    seed: int
    replicas: int  # Of gemma, at first.
    rounds: tuple[Round, ...]

    def __str__(self) -> str:
        lines = [f"seed {self.seed}: gemma starts with {self.replicas} replicas"]
        for each in self.rounds:
            lines.append(f"round {each.number}, after {each.pause:g} s: {', '.join(map(str, each.operations))}")
            lines += [f"  {'; '.join(map(str, lane))}" for lane in each.lanes]
        return "\n".join(lines)


def draw(seed: int) -> Schedule:
    rng = random.Random(seed)
    replicas, short = rng.choice((2, 2, 3)), _deck(rng, SHORT)
    # A seed needs only a few of the long faults, so seeds in a row share one deck.
    deck, hand = divmod(seed, len(LONG) // ROUNDS)
    long = itertools.islice(_deck(random.Random(deck), LONG), hand * ROUNDS, None)
    rounds = []
    for number, operations in enumerate(_operations(rng, seed, replicas), 1):
        heals = operations[-1].verb == "heal"
        first = _plan(rng, HOST_LOST if heals else next(long), pause=0, seconds=24 if heals else rng.randint(14, 22))
        # Faults on one host meet each other more often than chance would have it.
        rest = [_plan(rng, next(short), rng.randint(1, 3), rng.randint(2, 5), near=first.host) for _ in range(5)]
        # The operator either begins with the long fault, or first asks for the status when it must have been noticed.
        pause = 6 if heals else rng.choice((0, 6))
        looks = (Operation("status"),) if pause and not heals else ()
        rounds.append(Round(number, pause, (*looks, *operations), ((first,), tuple(rest))))
    return Schedule(seed, replicas, tuple(rounds))


def _operations(rng: random.Random, seed: int, replicas: int) -> list[tuple[Operation, ...]]:
    """Return each round's operations."""
    upgrade, rollback, heal = Operation("upgrade"), Operation("rollback"), Operation("heal")
    hold = Operation("hold", rng.choice(GAUDI) + rng.choice(("", "/replica")))
    scale = Operation("scale", str(rng.choice([n for n in (2, 3, 4) if n != replicas])))
    others = [scale, hold, heal, Operation("change-key"), Operation("upgrade", rng.choice(BAD_IMAGES))]
    upgrades = ([], [upgrade, rollback], [upgrade], [upgrade, rollback])[seed % 4]
    drawn = rng.sample(others, ROUNDS - len(upgrades))
    for place, operation in zip(sorted(rng.sample(range(ROUNDS), len(upgrades))), upgrades, strict=True):
        drawn.insert(place, operation)
    rounds = [(each,) for each in drawn]
    # Later rounds begin by ending the holds. What would come after the last round is left to the end of the run.
    for after, delay, then in ((hold, 2, Operation("unhold")), (heal, 1, heal)):
        if after in drawn[:-delay]:
            n = drawn.index(after) + delay
            rounds[n] = (then, *rounds[n])
    return rounds


def _deck(rng: random.Random, cards: Sequence[Card]) -> Iterator[Card]:
    return itertools.chain.from_iterable(rng.sample(cards, len(cards)) for _ in itertools.count())


def _plan(rng: random.Random, card: Card, pause: float, seconds: float, near: str = "") -> PlannedFault:
    kind, hosts, options = card
    host = near if near in hosts and rng.random() < 0.3 else rng.choice(hosts)
    option = rng.choice([each for each in options if not each or each != host])
    return PlannedFault(pause, kind, host, option, 0 if kind in AT_ONCE else seconds, rng.randrange(1000))
