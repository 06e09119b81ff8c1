"""Where things are on a host, and what its units and ports are called."""

from __future__ import annotations

from pathlib import Path

STATE = Path("/var/lib/gaudi-fleet")
RUN = Path("/run/gaudi-fleet")  # gone after a reboot, as every verdict must be
CONFIG = Path("/etc/gaudi-fleet")
UNITS = Path("/etc/systemd/system")

AGENT = STATE / "agent.pyz"  # a link into AGENTS
AGENTS = STATE / "agents"
DRIVER_UNFINISHED = STATE / "driver-unfinished"  # from before apt installs until the reboot is set off
GRAPHS = STATE / "graphs"
HOLDS = STATE / "holds.json"
IMAGES = STATE / "images"
LEDGER = STATE / "ledger.json"
OWNER = STATE / "fleet"
RELEASES = STATE / "releases"
REPLICAS = STATE / "replicas"
RUNS = STATE / "runs"  # receipts and logs, which outlive their replica
SWAPS = STATE / "swaps"

JOBS = RUN / "jobs"
LOCK = RUN / "lock"

BALANCER_UNIT = "gaudi-balancer.service"
BALANCER_CONFIG = CONFIG / "haproxy.cfg"
BALANCER_RUN = Path("/run/gaudi-balancer")
RESUME_UNIT = "gaudi-resume.service"

FIREWALL_UNIT = "gaudi-firewall.service"
FIREWALL_RULES = CONFIG / "firewall.nft"
FIREWALL_RECORD = CONFIG / "firewall.json"
HUGEPAGES = Path("/proc/sys/vm/nr_hugepages")
HUGEPAGES_UNIT = "gaudi-hugepages.service"
NEEDRESTART = Path("/etc/needrestart/conf.d/gaudi-fleet.conf")
LOGROTATE = Path("/etc/logrotate.d/gaudi-fleet")

# Inside a container.
IN_COOKBOOK = "/opt/gaudi-cookbook"
IN_GRAPHS = "/opt/gaudi-fleet/graphs"
IN_LAUNCH = "/opt/gaudi-fleet/launch.sh"
IN_LOGS = "/var/log/habana_logs"
IN_MODEL = "/opt/gaudi-fleet/model"

EXPORTER_PORT = 21999  # HAProxy's metrics, on each balancer
SLOTS = 40  # a replica's ports follow from its slot on the host


def engine_port(slot: int) -> int:
    return 20000 + slot


def gate_port(slot: int) -> int:
    return 21000 + slot


def internal_port(slot: int) -> int:
    """Where vLLM starts its search for ports. Far apart, since it picks a port first and binds it later."""
    return 22000 + 200 * slot


def container(replica: str) -> str:
    return f"gaudi-engine-{replica}"


def engine_unit(replica: str) -> str:
    return f"gaudi-engine-{replica}.service"


def gate_unit(replica: str) -> str:
    return f"gaudi-gate-{replica}.service"


def gate_socket(replica: str) -> str:
    return f"gaudi-gate-{replica}.socket"


def replica_units(replica: str) -> tuple[str, ...]:
    return engine_unit(replica), gate_socket(replica), gate_unit(replica)


DRIVER_JOB = "driver"

SHUTDOWN_DROP_IN = "gaudi-fleet.conf"


def folder_of(store_path: str, model: str, commit: str) -> str:
    return str(Path(store_path, model.replace("/", "--"), commit))
