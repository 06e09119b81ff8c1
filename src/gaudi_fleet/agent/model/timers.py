"""Defines the intervals and timeouts that the fleet's YAML file can set under `timers:`, with defaults in seconds."""

from dataclasses import dataclass

CHECKS_TO_FALL = 2  # HAProxy's `fall`: the failed checks in a row that take a server out.
# vLLM's own shutdown timeout, which starts after our drain. It is fixed, because changing it restarts engines.
SHUTDOWN_TIMEOUT = 60


@dataclass(frozen=True)
class Timers:
    """The intervals and timeouts of a fleet, with their defaults."""

    check_interval: float = 0.5  # How often a balancer checks a replica's gate (its health-check sidecar).
    check_timeout: float = 5  # How long it waits for the answer, which is enough for a gate to restart.
    restart_delay: float = 10  # The wait after an engine's second exit in a row. Each further exit doubles it.
    probe_retry: float = 60  # The wait before a replica that failed is probed again. It doubles too.
    card_timeout: float = 300  # The wait for cards to be Operational after a boot or a reset.
    reboot_timeout: float = 1800  # The wait for a host to return from the reboot after a change of driver.
    stage_timeout: float = 6 * 3600  # The limit for one pull or one download.
    lock_timeout: float = 45  # A lock frees itself after this long without a heartbeat.
    ssh_timeout: float = 30  # The wait for a host to answer a short call.
    watch_interval: float = 5  # How often the watchdog reads an engine's counters.
    stall_timeout: float = 180  # The gate closes after this long with requests pending and no engine step.
    stall_restart: float = 900  # The engine is restarted after a stall of this length.
    recheck_interval: float = 300  # How often a serving replica is asked a question with a known answer.

    @property
    def gate_expiry(self) -> float:
        """The longest that a balancer may still send traffic to a replica whose gate has stopped answering."""
        return CHECKS_TO_FALL * (self.check_interval + self.check_timeout) + 1

    @property
    def reaction_time(self) -> float:
        """How long a balancer takes to act on a gate's new answer."""
        return (CHECKS_TO_FALL + 1) * self.check_interval
