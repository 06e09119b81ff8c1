"""Defines the types that record the fleet's configuration as it was last deployed. They hold no secret.

With this record, a command can work on the fleet as it runs, even if the fleet file or the inventory has changed since.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .replica import Assignment, Release


@dataclass(frozen=True)
class Applied:
    """The fleet file and the inventory, as of the last deploy that got as far as the balancers."""

    fleet: Any  # The controller's `Fleet`, as JSON.
    gaudi: tuple[str, ...]
    balancers: tuple[str, ...]
    state_hosts: tuple[str, ...]
    addresses: Mapping[str, str]
    front: str  # The hash of the settings that clients see. It begins the `description` in HAProxy's configuration.
    private: Mapping[str, str]  # The hash of each balancer's file that is made from secrets, by path.
    # What each service runs. After a rollback or an unfinished rollout, that is not what `fleet` names.
    running: Mapping[str, Assignment] = field(default_factory=dict)
    # The `replicas` and `hosts` that each service with a `canary` asked for. While its rollout is paused, `fleet` does
    # not have these values.
    asked: Mapping[str, Any] = field(default_factory=dict)
    # For each replica whose service was renamed, the service's new name, by the replica's name.
    inherited: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Blueprint:
    """All that is needed to stage a release on another host. It is too large for the ledger, and is kept beside it."""

    release: Release
    service: Any  # The controller's `Service`, as JSON.
    files: Mapping[str, str]  # The fixes and the recipe's files, in base64.
