"""Decides which probes (test requests to a starting engine) run at full length, and which in their short form.

A release (one combination of image, weights and settings) that is new to the host gets every probe at full length. One
that has passed there gets the short forms.
"""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterable, Set
from dataclasses import replace

from .. import codec
from ..model.probes import Choice, Suite
from ..model.replica import Receipt, Scope
from ..probes.builtin import probe_for


def conditions_of(suite: Suite, driver: str) -> str:
    """Return a hash of what a pass depends on besides the release: the suite, and the host's driver."""
    return hashlib.sha256(codec.dumps([suite, driver]).encode()).hexdigest()[:16]


def proven_probes(receipts: Iterable[Receipt], replica: str, release: str, conditions: str) -> frozenset[str]:
    """Return the probes that the release has passed at full length under these conditions, and not failed since.

    `receipts` are the records of all probe runs on the host, newest first. A run that kept any replica out voids every
    pass until a full run has passed again. A replica that failed its own last run needs its own full run, as its cards
    may be the cause.
    """
    runs = [receipt for receipt in receipts if receipt.release == release]
    if not next((run.passed for run in runs if run.replica == replica), True):
        return frozenset()
    since_failure = itertools.takewhile(lambda run: run.passed, runs)
    alike = [run for run in since_failure if run.scope is not Scope.RECHECK and run.conditions == conditions]
    if not any(run.scope is Scope.FULL for run in alike):
        return frozenset()
    # The newest may be a repeat run, in which each probe either ran at full length or had been proven before.
    return frozenset(result.probe for result in alike[0].results if result.sound)


def shortened(suite: Suite, names: Set[str]) -> Suite:
    """Return the suite with the named probes in their short form. Every probe stays in it, in the same mode."""

    def short(choice: Choice) -> Choice:
        probe = probe_for(choice.name)
        cheaper = probe.short_form(probe.with_defaults(choice.settings, suite.subject))
        return replace(choice, settings={**choice.settings, **cheaper})

    return replace(suite, choices=tuple(short(c) if c.name in names else c for c in suite.choices))
