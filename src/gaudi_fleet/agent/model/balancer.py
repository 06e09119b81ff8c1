"""The state that HAProxy reports on a load balancer: its version, its loaded configuration and its servers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .traffic import ResponseCounts


@dataclass(frozen=True)
class Balancer:
    """The state of HAProxy on a balancer."""

    version: str | None = None  # HAProxy's version, or None if it is not installed.
    loaded: str | None = None  # The description line of the loaded configuration, or None if HAProxy is not running.
    servers: Mapping[str, str] = field(default_factory=dict)  # HAProxy's status for each server.
    ports: tuple[int, ...] = ()
    ejected: Mapping[str, str] = field(default_factory=dict)  # The reason, by server.
    answers: Mapping[str, ResponseCounts] = field(default_factory=dict)  # By server, since HAProxy's last reload.
    keys: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # The fingerprints of each service's `api_keys`.
