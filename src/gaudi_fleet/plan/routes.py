"""Predicts which replicas the load balancers will reach once a run has updated HAProxy and the hosts' firewalls."""

from __future__ import annotations

from dataclasses import replace

from gaudi_fleet.plan import firewall
from gaudi_fleet.plan.observed import Observed
from gaudi_fleet.spec.model import Fleet


def expected(fleet: Fleet, observed: Observed) -> Observed:
    """Return the observed fleet with each route set to UP that an outdated HAProxy file or firewall may be blocking.

    Those files are written before any replica stops, and the rollout uses what the balancers report after that.
    """
    if not (cut_off := [existing for existing in observed.replicas if existing.cut_off]):
        return observed
    new_firewalls = firewall.firewalls(fleet, observed, observed.changeable).changes
    for host, balancer in observed.routing_balancers.items():
        mended = {
            existing.server: "UP"
            for existing in cut_off
            if existing.host in new_firewalls or existing.server not in balancer.servers
        }
        balancer = replace(balancer, servers={**balancer.servers, **mended})
        observed = observed.with_survey(host, replace(observed.surveys[host], balancer=balancer))
    return observed
