"""Lists the built-in probes, the test requests that check a vLLM engine, in the order in which results are shown.

Each has a module in this package.
"""

from .. import custom
from ..probe import Probe
from . import (
    bos,
    cache,
    drift,
    embedding,
    exact,
    health,
    image_embedding,
    isolation,
    logprobs,
    needle,
    padding,
    reasoning,
    sampling,
    scoring,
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
        image_embedding.PROBE,
        scoring.PROBE,
        cache.PROBE,
        padding.PROBE,
        warm_up.PROBE,
        speed.PROBE,  # late, when the graphs are warm
        drift.PROBE,  # last, so that only an engine that has passed the others records a baseline
    )
}


def probe_for(name: str) -> Probe:
    """Return the built-in probe of this name. Any other name is that of a custom probe, which the operator defined."""
    return PROBES.get(name, custom.PROBE)
