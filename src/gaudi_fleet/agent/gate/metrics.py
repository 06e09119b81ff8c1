"""The gate's `/metrics` page for Prometheus. It is read from files on request, so it costs an idle gate nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from .. import paths
from ..host import network
from ..host.replica_files import ReplicaFiles
from ..model.probes import Verdict
from ..model.replica import Phase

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
        ("requests", "Requests in flight."): [({}, network.connections()[paths.engine_port(replica.slot)])],
        ("restarts_total", "Exits of the engine that nobody asked for."): [({}, start.restarts if start else 0)],
        ("stalls_total", "Times that a stall has closed the gate."): [({}, state.stalls if state else 0)],
        ("probe_passed", "Each probe's verdict in the newest receipt."): [
            ({"probe": result.probe, "mode": result.mode.value}, result.verdict is Verdict.PASS) for result in results
        ],
        ("probed_timestamp_seconds", "When that receipt was written."): [({}, receipt.finished)] if receipt else [],
    }
    own = {"service": replica.service, "replica": replica.name}
    return "".join(
        line for (name, help_text), samples in families.items() for line in _family(name, help_text, samples, own)
    )


def _family(name: str, help_text: str, samples: Iterable[Sample], own: Mapping[str, str]) -> Iterator[str]:
    name = f"gaudi_gate_{name}"
    yield f"# HELP {name} {help_text}\n"
    yield f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}\n"
    for labels, value in samples:
        pairs = ",".join(f'{label}="{_escaped(text)}"' for label, text in {**own, **labels}.items())
        yield f"{name}{{{pairs}}} {int(value)}\n"


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
