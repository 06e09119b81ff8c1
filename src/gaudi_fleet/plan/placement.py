"""Chooses the cards and ports of new replicas, from those that are free now or will be after earlier steps."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.survey import Survey

IDLE_MIB = 768  # A Gaudi 2 uses this much of its memory with no process on it.


@dataclass(frozen=True)
class CardGroup:
    """The cards of one host that a replica could use, by module id."""

    host: str
    modules: tuple[int, ...]
    after: frozenset[str]  # the names of the steps that must free these modules first


class HostCapacity:
    """One host's free cards and port slots, which the planner takes and releases as it adds steps."""

    def __init__(self, host: str, survey: Survey, suspect: Iterable[int] = ()) -> None:
        replicas = [status.replica for status in survey.replicas]
        taken = {module for replica in replicas for module in replica.current.modules}
        used_by_others = {row.module for row in survey.cards.smi if (row.used_mib or 0) > IDLE_MIB}
        self.host = host
        self._suspect = frozenset(suspect)  # the modules on which engines keep dying
        # Each free module maps to the steps that must finish before it can be used.
        self.free: dict[int, frozenset[str]] = {
            card.module: frozenset()
            for card in survey.cards.cards
            if card.module is not None and card.module not in taken | used_by_others
        }
        used, busy = {replica.slot for replica in replicas}, set(survey.listening)
        # A slot that a step frees is not reused in the same run, because the balancers list both replicas meanwhile.
        self._slots = (s for s in range(paths.SLOTS) if s not in used and busy.isdisjoint(_ports(s)))

    def find(self, cards: int, own: Sequence[int] = (), sound: bool = False) -> CardGroup | None:
        """Return the best aligned group of free modules for a replica, counting its `own` modules as free.

        An aligned group starts at a multiple of its size. The best one waits for the fewest steps, and then splits the
        smallest free block, which keeps large blocks for large replicas. A `sound` one has no suspect card.
        """
        free = self.free | {module: frozenset[str]() for module in own}
        groups = [tuple(range(first, first + cards)) for first in sorted(free) if first % cards == 0]
        places = [
            CardGroup(self.host, group, frozenset().union(*(free[module] for module in group)))
            for group in groups
            if all(module in free for module in group) and (not sound or self._suspect.isdisjoint(group))
        ]
        return min(places, key=lambda place: (len(place.after), _block(place.modules, free)), default=None)

    def take(self, place: CardGroup) -> None:
        for module in place.modules:
            self.free.pop(module, None)

    def release(self, modules: Iterable[int], step: str) -> None:
        """Mark modules as free for any step that waits for this one."""
        self.free |= dict.fromkeys(modules, frozenset({step}))

    def next_slot(self) -> int:
        return next(self._slots)


def places(
    capacities: Sequence[HostCapacity], cards: int, occupied: set[str], only_sound: bool = False
) -> Iterator[CardGroup]:
    """Take and yield places for new replicas of a service that already runs on the `occupied` hosts.

    Replicas spread until the service would survive the loss of a host. The rest fill the fullest hosts first, to keep
    whole hosts free. Suspect cards are used only when no others are left.
    """
    occupied = set(occupied)
    for sound in (True,) if only_sound else (True, False):
        with_room = (capacity for capacity in capacities if capacity.find(cards, sound=sound))
        fullest_first = sorted(with_room, key=lambda capacity: len(capacity.free))
        for capacity in fullest_first:
            if len(occupied) < 2 and capacity.host not in occupied and (place := capacity.find(cards, sound=sound)):
                occupied.add(capacity.host)
                capacity.take(place)
                yield place
        for capacity in sorted(fullest_first, key=lambda capacity: len(capacity.free)):
            while place := capacity.find(cards, sound=sound):
                capacity.take(place)
                yield place


def _block(modules: Sequence[int], free: dict[int, frozenset[str]]) -> int:
    """Return the size of the largest free aligned block that contains these modules."""
    size = len(modules)
    while True:
        first = modules[0] - modules[0] % (2 * size)
        if not all(module in free for module in range(first, first + 2 * size)):
            return size
        size *= 2


def _ports(slot: int) -> tuple[int, int]:
    return paths.engine_port(slot), paths.gate_port(slot)
