"""How much of its suite the gate runs: all of it for a release that is new to the host, and less once it has passed."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Set
from dataclasses import replace

from . import wire
from .model import Receipt, Scope
from .probes.catalogue import probe_for
from .probes.model import Choice, Suite


def conditions_of(suite: Suite, driver: str) -> str:
    """A hash of all that a pass depends on besides the release: what was asked, and the host's driver."""
    return hashlib.sha256(wire.dumps([suite, driver]).encode()).hexdigest()[:16]


def proven_probes(receipts: Iterable[Receipt], release: str, conditions: str) -> frozenset[str]:
    """The probes that the release has passed at full length under these conditions, and has not failed since.

    `receipts` are those of the whole host, newest first. A run that kept a replica out voids every earlier pass. A pass
    in a repeat run counts, because the probe either ran at full length there or had been proven before.
    """
    for receipt in receipts:
        if receipt.release != release:
            continue
        if not receipt.passed:
            break
        if receipt.scope is not Scope.RECHECK and receipt.conditions == conditions:
            return frozenset(result.probe for result in receipt.results if result.sound)
    return frozenset()


def shortened(suite: Suite, names: Set[str]) -> Suite:
    """The suite with the named probes in their short form. Every probe stays in it, in the same mode."""

    def short(choice: Choice) -> Choice:
        probe = probe_for(choice.name)
        return replace(choice, settings={**choice.settings, **probe.short_form(probe.with_defaults(choice.settings))})

    return replace(suite, choices=tuple(short(c) if c.name in names else c for c in suite.choices))
