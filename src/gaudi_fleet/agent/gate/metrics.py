"""Builds the Prometheus `/metrics` page of the gate (an engine's health-check sidecar), with vLLM's metrics appended.

The page is made on request, so it costs an idle gate nothing.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping

from .. import paths
from ..host import network
from ..host.replica_files import ReplicaFiles
from ..model.probes import Verdict
from ..model.replica import Phase
from ..probes.activity import metrics_page

Sample = tuple[Mapping[str, str], float]


def page(files: ReplicaFiles) -> str:
    replica, (phase, _), start, state = files.load(), files.phase(), files.start(), files.gate_state()
    receipt = files.newest_receipt()
    results = receipt.results if receipt else ()
    families: dict[tuple[str, str], Iterable[Sample]] = {
        ("open", "Whether balancers may send requests."): [({}, phase is Phase.SERVING)],
        ("phase", "1 for the phase that the replica is in."): [
            ({"phase": each.value}, each is phase) for each in Phase if each is not Phase.UNREACHABLE
        ],
        ("release_info", "The release that the replica runs."): [
            ({"release": replica.current.release, "image": replica.current.label}, 1)
        ],
        ("requests", "Open connections to the engine, which through the balancers are requests in flight."): [
            ({}, network.connections()[paths.engine_port(replica.slot)])
        ],
        ("restarts_total", "Exits of the engine that nobody asked for."): [({}, start.restarts if start else 0)],
        ("stalls_total", "Times that a stall has closed the gate."): [({}, state.stalls if state else 0)],
        ("probe_passed", "Each probe's verdict in the newest receipt."): [
            ({"probe": result.probe, "mode": result.mode.value}, result.verdict is Verdict.PASS) for result in results
        ],
        ("probed_timestamp_seconds", "When that receipt was written."): [({}, receipt.finished)] if receipt else [],
    }
    own = {"service": replica.service, "replica": replica.name}
    of_engine = passed_on(metrics_page(replica.slot), own)
    families["engine_metrics", "Whether vLLM's metrics follow."] = [({}, bool(of_engine))]
    lines = (line for (name, text), samples in families.items() for line in _family(name, text, samples, own))
    return "".join(lines) + of_engine


def passed_on(engine_page: str, own: Mapping[str, str]) -> str:
    """Return vLLM's own series, with these labels added. Those of its Python process and web server are left out."""
    lines = []
    for line in engine_page.split("\n"):
        if line.startswith(("# HELP vllm:", "# TYPE vllm:")):
            lines.append(f"{line}\n")
        elif sample := re.fullmatch(r"(vllm:\w+)(?:\{(.*)\})? ([^{}]+)", line):
            name, labels, value = sample.groups()
            lines.append(f"{name}{{{_pairs(own)}{',' if labels else ''}{labels or ''}}} {value}\n")
    return "".join(lines)


def _family(name: str, help_text: str, samples: Iterable[Sample], own: Mapping[str, str]) -> Iterator[str]:
    name = f"gaudi_gate_{name}"
    yield f"# HELP {name} {help_text}\n"
    yield f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}\n"
    for labels, value in samples:
        yield f"{name}{{{_pairs({**own, **labels})}}} {int(value)}\n"


def _pairs(labels: Mapping[str, str]) -> str:
    return ",".join(f'{label}="{_escaped(text)}"' for label, text in labels.items())


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
