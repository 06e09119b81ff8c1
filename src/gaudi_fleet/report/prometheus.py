"""Generates the files of `gaudi-fleet monitoring`: Prometheus's scrape targets, alert rules and configuration."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from gaudi_fleet.agent import paths
from gaudi_fleet.plan.model import Budget
from gaudi_fleet.plan.observed import Observed, Topology
from gaudi_fleet.plan.sizing import FULL, LONG_QUEUE_SECONDS
from gaudi_fleet.spec.model import Fleet, Service

TARGETS, RULES, CONFIG = "targets.yml", "rules.yml", "prometheus.yml"
HEADER = "# Written by `gaudi-fleet monitoring`, which will write it again.\n"
REPLICA = "{{ $labels.replica }} on {{ $labels.host }}"
CERTIFICATE_DAYS = 14


def files(fleet: Fleet, observed: Observed, folder: Path) -> Mapping[str, str]:
    """Return each file's content by its name. `folder` is where they will be saved, which the configuration names."""
    rules = [rule for service in fleet.services.values() for rule in _service_rules(fleet, service, observed.topology)]
    groups = [{"name": f"gaudi-fleet-{fleet.name}", "rules": [*rules, *_fleet_rules(fleet), *_load_rules(fleet)]}]
    config = {
        "global": {"scrape_interval": "15s", "evaluation_interval": "15s"},
        "rule_files": [str(folder / RULES)],
        "scrape_configs": [
            {"job_name": f"gaudi-fleet-{fleet.name}", "file_sd_configs": [{"files": [str(folder / TARGETS)]}]}
        ],
    }
    return {
        TARGETS: _yaml(list(targets(fleet, observed))),
        RULES: _yaml({"groups": groups}),
        CONFIG: _yaml(config),
    }


def targets(fleet: Fleet, observed: Observed) -> Iterator[dict[str, Any]]:
    """Yield a scrape target for each balancer and each gate.

    Engines are left out, because their gates pass on their metrics.
    """

    def target(role: str, host: str, port: int, **labels: str) -> dict[str, Any]:
        address = observed.topology.addresses[host]
        where = f"[{address}]:{port}" if ":" in address else f"{address}:{port}"
        return {"targets": [where], "labels": {"fleet": fleet.name, "role": role, "host": host, **labels}}

    yield from (target("balancer", host, paths.EXPORTER_PORT) for host in observed.topology.balancers)
    for host in observed.topology.balancers if fleet.certificate else ():
        yield target("certificate", host, paths.EXPORTER_PORT, __metrics_path__="/metrics/certificate")
    for existing in observed.replicas:
        # A host that is down and held needs no alert, since the operator knows.
        if existing.host in observed.surveys or existing.hold is None:
            yield target("gate", existing.host, paths.gate_port(existing.replica.slot))


def _service_rules(fleet: Fleet, service: Service, topology: Topology) -> Iterator[dict[str, Any]]:
    name, labels = service.name, {"fleet": fleet.name, "service": service.name}
    selector = f'fleet="{fleet.name}",service="{name}"'
    floor = max(Budget(service.replicas, service.max_unavailable, service.allow_downtime).floor(service.replicas), 1)
    active = f'haproxy_backend_active_servers{{fleet="{fleet.name}",proxy="{name}"}}'
    # Prefer the balancers' count. It stays right after a rollout has moved gates, when the targets file is outdated.
    serving = f"max({active})" if topology.balancers else f"sum(gaudi_gate_open{{{selector}}})"
    yield {"record": "gaudi_service:serving", "expr": f"{serving} or vector(0)", "labels": labels}
    if not service.replicas:
        return
    yield _alert(
        "GaudiServiceBelowFloor",
        f"gaudi_service:serving{{{selector}}} < {floor}",
        wait=2 * fleet.timers.gate_expiry,  # A gate that restarts can look closed for half of this time.
        summary=f"{name} has {{{{ $value }}}} of {service.replicas} replicas serving, and its floor is {floor}",
        service=name,
        severity="critical",
    )
    yield _alert(
        "GaudiReplicaOut",
        f'gaudi_gate_open{{{selector}}} == 0 unless ignoring(phase) gaudi_gate_phase{{{selector},phase="held"}} == 1',
        wait=service.drain_timeout + service.start_timeout,
        summary=f"{REPLICA} has been out for longer than a drain and a start may take",
        service=name,
    )
    if len(topology.balancers) > 1:
        yield _alert(
            "GaudiBalancersDisagree",
            f"{active} < scalar({serving})",
            wait=120,
            summary=f"{{{{ $labels.host }}}} reaches fewer replicas of {name} than another balancer does",
            service=name,
        )


def _fleet_rules(fleet: Fleet) -> Iterator[dict[str, Any]]:
    selector = f'fleet="{fleet.name}"'
    yield _alert(
        "GaudiBalancerDown",
        f'up{{{selector},role="balancer"}} == 0',
        wait=60,
        summary="HAProxy on {{ $labels.host }} does not answer",
        severity="critical",
    )
    yield _alert(
        "GaudiGateSilent",
        f'up{{{selector},role="gate"}} == 0',
        wait=300,
        summary="the gate at {{ $labels.instance }} on {{ $labels.host }} does not answer, or has moved",
    )
    yield _alert(
        "GaudiReplicaFailedProbes",
        f'gaudi_gate_phase{{{selector},phase="failed"}} == 1',
        wait=0,
        summary=f"{REPLICA} gave wrong answers, and gets no traffic",
    )
    yield _alert(
        "GaudiReplicaEjected",
        f'max_over_time(haproxy_server_status{{{selector},state="NOLB"}}[5m]) == 1',
        wait=0,
        summary="{{ $labels.host }} has ejected {{ $labels.server }}, which fails requests that its siblings do not",
    )
    yield _alert(
        "GaudiReplicaRestarting",
        f"increase(gaudi_gate_restarts_total{{{selector}}}[1h]) > 1.5",
        wait=0,
        summary=f"the engine of {REPLICA} has died more than once within an hour",
    )
    yield _alert(
        "GaudiReplicaStalled",
        f"increase(gaudi_gate_stalls_total{{{selector}}}[30m]) > 0",
        wait=0,
        summary=f"{REPLICA} has had requests pending and made no progress",
    )
    yield _alert(
        "GaudiCertificateExpiring",
        f"gaudi_certificate_expiry_timestamp_seconds{{{selector}}} - time() < {CERTIFICATE_DAYS} * 86400",
        wait=0,
        summary=f"the certificate on {{{{ $labels.host }}}} has less than {CERTIFICATE_DAYS} days left",
    )


def _load_rules(fleet: Fleet) -> Iterator[dict[str, Any]]:
    """Yield the alerts on vLLM's own metrics. A burst of a few minutes fires none."""
    selector = f'{{fleet="{fleet.name}"}}'

    def rate(counter: str, by: str) -> str:
        return f"sum by (fleet, service{by}) (rate(vllm:{counter}{selector}[5m]))"

    yield _alert(
        "GaudiQueueSlow",
        f"{rate('request_queue_time_seconds_sum', '')} / {rate('request_queue_time_seconds_count', '')}"
        f" > {LONG_QUEUE_SECONDS}",
        wait=600,
        summary="requests for {{ $labels.service }} wait {{ $value | humanizeDuration }} for their turn, on average",
    )
    yield _alert(
        "GaudiKVCacheFull",
        f"avg_over_time(vllm:kv_cache_usage_perc{selector}[5m]) > {FULL}",
        wait=600,
        summary=f"the KV cache of {REPLICA} is {{{{ $value | humanizePercentage }}}} full",
    )
    yield _alert(
        "GaudiPreemptions",
        f"{rate('num_preemptions_total', ', replica, host')} > 0",
        wait=600,
        summary=f"{REPLICA} keeps preempting requests for lack of KV cache, and computes them again",
    )


def _alert(
    name: str, expr: str, *, wait: float, summary: str, severity: str = "warning", **labels: str
) -> dict[str, Any]:
    """Build a rule that fires once `expr` has been true for `wait` seconds."""
    return {
        "alert": name,
        "expr": expr,
        "for": f"{math.ceil(wait)}s",
        "labels": {"severity": severity, **labels},
        "annotations": {"summary": summary},
    }


def _yaml(value: object) -> str:
    return HEADER + yaml.safe_dump(value, sort_keys=False, width=1000)
