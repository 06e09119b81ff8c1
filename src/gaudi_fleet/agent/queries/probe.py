"""Runs the probes for `gaudi-fleet probe`, from the host of the replica. The result does not affect its gate."""

from __future__ import annotations

from .. import paths, probes
from ..model.probes import Result, Suite
from ..rpc.calls import query


@query
def run(slot: int, suite: Suite, live: bool) -> tuple[Result, ...]:
    return probes.run(f"http://127.0.0.1:{paths.engine_port(slot)}", suite, live=live)
