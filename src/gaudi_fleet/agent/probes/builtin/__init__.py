"""Every built-in probe, in the order in which results are shown."""

from .. import custom
from ..probe import Probe
from . import (
    bos,
    embedding,
    exact,
    health,
    isolation,
    logprobs,
    needle,
    reasoning,
    sampling,
    speed,
    tools,
    vision,
    warm_up,
)

PROBES = {
    probe.name: probe
    for probe in (
        health.PROBE,
        tools.PROBE,
        needle.PROBE,
        exact.PROBE,
        reasoning.PROBE,
        logprobs.PROBE,
        sampling.PROBE,
        isolation.PROBE,
        bos.PROBE,
        vision.PROBE,
        embedding.PROBE,
        warm_up.PROBE,
        speed.PROBE,  # last, when the graphs are warm
    )
}


def probe_for(name: str) -> Probe:
    """The built-in probe of this name. Any other name is a probe of the operator's own."""
    return PROBES.get(name, custom.PROBE)
