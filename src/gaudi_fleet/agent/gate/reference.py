"""Supplies the baseline for the drift probe, the check that an engine's logprobs still match a trusted engine's.

That baseline of tokens and logprobs is the "reference". Where there is none yet, the engine's own recording is offered
to the controller (the machine that runs the deploy), which chooses one.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace

from .. import process
from ..errors import HostError
from ..host import references
from ..model.probes import Result
from ..model.reference import OFFERING, Reference
from ..model.replica import Replica
from ..probes.failures import MinorFailure, ProbeFailure
from ..probes.probe import DriftBaseline
from ..rpc import lock

# The limits widen by this factor once a replica has passed, so that one which passed narrowly is not kept out by chance
# when it restarts unattended.
LENIENCY_ONCE_ADMITTED = 1.5
ANSWER_SECONDS = 30  # A controller that follows the start answers an offer within a second.


class ReferenceSupplier:
    """Gives the drift probe its reference during one run of a replica's probes. `show` gets a line of progress."""

    def __init__(self, replica: Replica, show: Callable[[str], None]) -> None:
        self._replica, self._show = replica, show
        self._refused = False

    def note(self, result: Result) -> None:
        """Note another probe's result. An engine that fails a blocking probe must not supply the reference."""
        self._refused |= result.blocks

    def baseline(self) -> DriftBaseline:
        admitted = bool(self._replica.current.since)
        try:
            expectation = references.expected_of(self._replica)
            if expectation is None and self._replica.previous and not admitted:  # A rollout always sends this file.
                raise HostError(f"no file for release {self._replica.current.release}")
        except (HostError, OSError) as error:
            # A lost file is only a warning for a release that has passed here, but it blocks one that has not.
            kind = MinorFailure if admitted else ProbeFailure
            return DriftBaseline(
                damage=kind("its reference", "a whole file", str(error), "the disk; a deploy mends it")
            )
        baseline = replace(
            DriftBaseline.of(expectation),
            advice=f"if the change is meant, deploy with `--data accept-drift={self._replica.service}`",
            leniency=LENIENCY_ONCE_ADMITTED if admitted else 1,
        )
        return replace(baseline, offer=self._offer) if baseline.excuse else baseline

    def _offer(self, recorded: Reference | None) -> Reference | None:
        """Offer this engine's recording as the reference. Return the controller's choice, if that is another one.

        Replicas of a new release may start together, and the first offer wins. With no controller, nobody waits.
        """
        if self._refused:
            return None
        with contextlib.suppress(HostError, OSError):
            if recorded:
                references.make_offer(self._replica.name, recorded)
                self._show(OFFERING)
            process.wait_for(lambda: self._chosen() or not lock.holder(), ANSWER_SECONDS)
            chosen = self._chosen()
            return None if chosen and recorded and chosen.passages == recorded.passages else chosen
        return None

    def _chosen(self) -> Reference | None:
        expectation = references.expected_of(self._replica)
        return expectation.reference if expectation and not expectation.excuse else None
