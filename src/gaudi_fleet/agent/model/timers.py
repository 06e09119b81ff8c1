"""The fleet file's `timers:`, in seconds."""

from dataclasses import dataclass

CHECKS_TO_FALL = 2
SHUTDOWN_TIMEOUT = 60  # vLLM's, which starts after our own drain. No setting, since a change to it restarts engines


@dataclass(frozen=True)
class Timers:
    check_interval: float = 0.5  # how often a balancer asks a gate
    check_timeout: float = 5  # how long it waits for the answer: enough for a gate to restart
    restart_delay: float = 10  # before an engine's second start in a row; doubles with each further one
    probe_retry: float = 60  # before a replica that failed its probes is probed again; doubles too
    card_timeout: float = 300  # for cards to be Operational, after a boot or a reset
    reboot_timeout: float = 1800  # for a host to be back from the reboot that follows a change of driver
    stage_timeout: float = 6 * 3600  # for one pull or one download
    lock_timeout: float = 45  # without a heartbeat, before a lock frees itself
    ssh_timeout: float = 30  # for a host to answer a short command
    watch_interval: float = 5  # between the watchdog's readings of an engine's counters
    stall_timeout: float = 180  # of pending requests with no step, before the gate closes
    stall_restart: float = 900  # of the same, before the engine is restarted
    recheck_interval: float = 300  # between known-answer questions to a serving replica

    @property
    def stale(self) -> float:
        """The longest that a balancer can go on believing in a gate that has stopped answering."""
        return CHECKS_TO_FALL * (self.check_interval + self.check_timeout) + 1

    @property
    def notice(self) -> float:
        """How long a balancer that is answered takes to act on the answer."""
        return (CHECKS_TO_FALL + 1) * self.check_interval
