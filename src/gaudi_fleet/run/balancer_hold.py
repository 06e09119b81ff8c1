"""Drains a load balancer that has been held (cordoned), by waiting for its open client connections to end."""

from __future__ import annotations

import time

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.host.balancer_hold import clients
from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.agent.text import count
from gaudi_fleet.errors import Problem
from gaudi_fleet.run.state import Run


def drain(run: Run, host: str) -> None:
    """Give clients and upstream balancers time to see /health fail, and wait for the requests that are open then.

    Later requests are answered too, but not waited for, since gaudi-fleet cannot make clients stay away.
    """
    if (balancer := run.observed.running_balancers.get(host)) is None:
        return
    if str(paths.CONFIG / "entrance.lua") not in run.observed.surveys[host].files:
        if host not in run.topology.gaudi:
            run.fail([Problem(host, "is held, but its configuration is too old to fail /health", "deploy")])
        return
    ports = tuple(port for port in balancer.ports if port != paths.EXPORTER_PORT)
    timeout = max((service.drain_timeout for service in run.fleet.services.values()), default=0)
    notice = run.fleet.timers.gate_expiry
    with run.display.progress(host) as watch:
        watch(JobState("", "draining", "/health fails, and clients are to move away", timeout=notice))
        time.sleep(notice)
        deadline = time.monotonic() + timeout
        left = now_open = set(run.hosts[host].call(clients, ports))
        while left and time.monotonic() < deadline:
            watch(JobState("", "draining", f"{count(len(left), 'stream')} left", timeout=timeout))
            time.sleep(0.2)
            now_open = set(run.hosts[host].call(clients, ports))
            left = left & now_open
    if left:
        run.fail([Problem(host, f"is held, but has {count(len(left), 'stream')} left after the drain_timeout")])
    elif now_open:
        run.warn(f"{host} still gets new requests, which stopping it would cut; have clients heed its /health")
    else:
        run.display.say(f"{host}  drained", "green")
