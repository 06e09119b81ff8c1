"""Configures the simulated fleet for a chaos run, and finds the replicas on its hosts.

It is the lab's default fleet with short timers, few health probes, and fake engines that record their requests.
"""

from __future__ import annotations

import contextlib
import json
from typing import NamedTuple

from chaos.checker.history import PROBE, Setting
from chaos.schedule import BALANCERS, STATE
from gaudi_fleet.agent.probes.builtin import PROBES
from lab.rig import MODELS, Rig

RECORDS = "/var/log/standin"  # On each Gaudi host, and in its containers. No fault touches it.
TIMERS = {
    "check_interval": 0.25,
    "check_timeout": 1.5,
    "restart_delay": 1,
    "probe_retry": 2,
    "lock_timeout": 8,
    "ssh_timeout": 6,
    "watch_interval": 0.5,
    "stall_timeout": 3,
    "stall_restart": 12,
    "recheck_interval": 2,
}
TIMEOUTS = {"start_timeout": 30, "drain_timeout": 12}
SETTING = Setting(list(BALANCERS), MODELS, 1, TIMERS | TIMEOUTS)
# This probe is slow on purpose, and the engine records its end. So the checker needs no receipt of the product's.
WITNESS = f'sleep 1; curl -fsS -m 5 -o /dev/null -H "X-Request-Id: {PROBE}" "$OPENAI_BASE_URL/models"'


class Replica(NamedTuple):
    host: str
    name: str
    service: str
    port: int


def faults_file(service: str) -> str:
    """Return the file whose faults all of a service's engines on one host have, also after a restart."""
    return f"{RECORDS}/{service}.faults"


def prepare(rig: Rig, replicas: int) -> None:
    probes = {name: "off" for name in PROBES if name != "health"}
    probes["needle"] = {"mode": "block", "tokens": 1024, "depths": [0.5], "timeout": 5}
    probes["witness"] = {"mode": "block", "command": ["sh", "-c", WITNESS]}
    with rig.editing() as fleet:
        fleet["timers"] = TIMERS
        for name, service in fleet["services"].items():
            env = {"STANDIN_RECORDS": RECORDS, "STANDIN_FAULTS_FILE": faults_file(name)}
            service.update(TIMEOUTS, env=env, mounts=[f"{RECORDS}:{RECORDS}"], probes=probes)
        fleet["services"]["gemma"]["replicas"] = replicas
    with (rig.lab.folder / "inventory/group_data/all.py").open("a") as data:
        print(
            'ssh_paramiko_connect_kwargs = {"timeout": 3}  # Every command would wait 10 s for a lost host.', file=data
        )
    for host in rig.gaudi:
        rig.run(host, f"mkdir {RECORDS}")


def replicas_near(rig: Rig, host: str) -> list[Replica]:
    """Return the replicas to aim at: those of this host, or if it has none, those of the next host that has."""
    first = rig.gaudi.index(host)
    return next(filter(None, (_replicas(rig, each) for each in rig.gaudi[first:] + rig.gaudi[:first])), [])


def _replicas(rig: Rig, host: str) -> list[Replica]:
    found = []
    for path in sorted(rig.root(host).glob(f"{STATE[1:]}/replicas/*/replica.json")):
        with contextlib.suppress(OSError, ValueError):  # An earlier fault may have damaged it.
            record = json.loads(path.read_text())
            found.append(Replica(host, record["name"], record["service"], 20000 + record["slot"]))
    return found
