"""The paths of gaudi-fleet's files on a host, the names of its systemd units, and the ports that they use."""

from __future__ import annotations

from pathlib import Path

STATE = Path("/var/lib/gaudi-fleet")
RUN = Path("/run/gaudi-fleet")  # This is emptied by a reboot, so no probe verdict outlives one.
CONFIG = Path("/etc/gaudi-fleet")
UNITS = Path("/etc/systemd/system")

# `uninstall` deletes each of the paths in STATE that are named here, and no other.
AGENT = STATE / "agent.pyz"  # A symbolic link to the current version in AGENTS.
AGENTS = STATE / "agents"
BLUEPRINTS = STATE / "blueprints"  # What is needed to install each release. Only hosts with the ledger have it.
# This exists from before apt installs a driver until the reboot is scheduled.
DRIVER_UNFINISHED = STATE / "driver-unfinished"
GRAPHS = STATE / "graphs"
HOLDS = STATE / "holds.json"
IMAGES = STATE / "images"
LEDGER = STATE / "ledger.json"
LEDGER_DAMAGED = STATE / "ledger.damaged"
FLEET_NAME = STATE / "fleet"  # The name of the fleet that this host belongs to.
REFERENCES = STATE / "references"
RELEASES = STATE / "releases"
REPLICAS = STATE / "replicas"
RUNS = STATE / "runs"  # Probe receipts and engine logs, which are kept after a replica is removed.
SWAPS = STATE / "swaps"
USAGE = STATE / "usage"  # A folder of counts for each service, which is kept after its replicas are removed.
WRITTEN = STATE / "written"  # A note of the size of each unit and configuration file.

COPIES = CONFIG / "copies"  # Second copies of the files under STATE that a host cannot do without.
AGENT_COPY = COPIES / "agent.pyz"

JOBS = RUN / "jobs"
LOCK = RUN / "lock"

BALANCER_UNIT = "gaudi-balancer.service"
BALANCER_CONFIG = CONFIG / "haproxy.cfg"
BALANCER_RUN = Path("/run/gaudi-balancer")
BALANCER_HELD = BALANCER_RUN / "held"  # While this exists, the balancer's /health fails.
# The reader is a second HAProxy, which finds the model in a large request and hands the request back.
READER_UNIT = "gaudi-reader.service"
READER_CONFIG = CONFIG / "reader.cfg"
READER_SOCKET = Path("/run/gaudi-reader/reader.sock")
READER_RETURN = BALANCER_RUN / "from-reader.sock"
ACCESS_LOG = Path("/var/log/gaudi-fleet/access.log")
ACCESS_LOG_SOCKET = "gaudi-access-log.socket"
ACCESS_LOG_UNIT = "gaudi-access-log.service"
EJECTOR_UNIT = "gaudi-ejector.service"
# The ejector, which takes out replicas that fail requests, changes these two maps in HAProxy's memory.
EJECTED_MAP = BALANCER_RUN / "ejected.map"
AUDITS_MAP = BALANCER_RUN / "audits.map"
RESUME_UNIT = "gaudi-resume.service"
SHUTDOWN_DROP_IN = "gaudi-fleet.conf"  # Our drop-in on reboot.target and poweroff.target.
DRIVER_JOB = "driver"

FIREWALL_UNIT = "gaudi-firewall.service"
FIREWALL_RULES = CONFIG / "firewall.nft"
FIREWALL_RECORD = CONFIG / "firewall.json"
DRIVER_MODULES = Path("/etc/modules-load.d/gaudi-fleet.conf")
HUGEPAGES = Path("/proc/sys/vm/nr_hugepages")
HUGEPAGES_UNIT = "gaudi-hugepages.service"
NEEDRESTART = Path("/etc/needrestart/conf.d/gaudi-fleet.conf")
LOGROTATE = Path("/etc/logrotate.d/gaudi-fleet")

# Paths inside a container. IN_COOKBOOK is the $COOKBOOK of recipes, which holds the fixes and a recipe's own files.
IN_COOKBOOK = "/opt/gaudi-cookbook"
IN_COUNTER = f"{IN_COOKBOOK}/gaudi-fleet/gaudi_fleet_usage.py"
IN_GRAPHS = "/opt/gaudi-fleet/graphs"
IN_LAUNCH = "/opt/gaudi-fleet/launch.sh"
IN_LOGS = "/var/log/habana_logs"
IN_MODEL = "/opt/gaudi-fleet/model"
IN_USAGE = "/opt/gaudi-fleet/usage"

ACCESS_LOG_PORT = 21998  # HAProxy sends its access log to this UDP port on loopback.
EXPORTER_PORT = 21999  # Each balancer serves HAProxy's metrics here.
SLOTS = 40  # The most replicas on one host. A replica's slot number decides its ports.


def engine_port(slot: int) -> int:
    return 20000 + slot


def gate_port(slot: int) -> int:
    return 21000 + slot


def internal_port(slot: int) -> int:
    """Return the port from which vLLM searches for its internal ports.

    Replicas are far apart, because vLLM picks a port first and binds it later.
    """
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


def weights_folder(store_path: str, model: str, commit: str) -> str:
    """Return the folder in the weights store for one commit of a model."""
    return str(Path(store_path, model.replace("/", "--"), commit))
