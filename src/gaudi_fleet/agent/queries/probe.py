"""Runs the probes for `gaudi-fleet probe`, from the host of the replica. The result does not affect its gate."""

from __future__ import annotations

from .. import paths, probes
from ..model.probes import Result, Suite
from ..model.reference import Reference
from ..probes.probe import Yardstick
from ..rpc.calls import query


@query
def run(slot: int, suite: Suite, live: bool, reference: Reference | None = None) -> tuple[Result, ...]:
    return probes.run(f"http://127.0.0.1:{paths.engine_port(slot)}", suite, live=live, yardstick=Yardstick(reference))
