"""Manages gaudi-fleet's own HAProxy, beside any that the operator runs.

It is only ever reloaded, because a restart cuts every stream.
"""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from .. import paths, process, store, text
from ..errors import HostError
from ..model.balancer import Balancer
from ..model.file import File, digest
from ..model.protection import FINGERPRINT_LENGTH
from ..rpc.calls import change, query
from . import access_log_units, balancer_hold, body_reader, haproxy_admin, network, replica_files, systemd, truncation

SERVER_STATE = paths.BALANCER_RUN / "server-state"
OPTIONAL_FILES = ("tls.pem", "tls.metrics", "*.keys", "*.homes", "*.map", "*.lua", paths.READER_CONFIG.name)
NO_STATE = b"1\n"  # A state file with only its format version.
BACKEND_NAME, SERVER_NAME, OPERATIONAL_STATE, ADMIN_STATE = 1, 3, 5, 6  # Columns of that file.
STOPPED, FORCED_MAINTENANCE = "0", 1


@query
def survey() -> Balancer:
    """Return HAProxy's version, the configuration that it has loaded, and the state of its servers."""
    version = re.search(r"version (\d+\.\d+)", process.attempt("haproxy", "-v").stdout)
    rows = haproxy_admin.statistics()
    replicas = haproxy_admin.servers(rows)
    servers = {name: each.status for name, each in replicas.items()}
    ports = {int(found[1]) for row in rows if (found := re.search(r":(\d+)$", row["pxname"]))}
    # HAProxy resolves a name only when it loads, so one that failed then needs a reload. The `?` below makes the
    # description differ from the wanted one, which causes that reload.
    outdated = network.look_up(tuple(name.split(":")[1] for name, status in servers.items() if "resolution" in status))
    loaded = _info().get("description")
    return Balancer(
        version[1] if version else None,
        f"{loaded}?" if outdated else loaded,
        servers,
        tuple(sorted(ports)),
        keys=_fingerprints(),
        ejected=haproxy_admin.read_map(paths.EJECTED_MAP) if "NOLB" in servers.values() else {},
        answers={name: each.answers for name, each in replicas.items()},
    )


@change(timeout_factor=4)
def apply(agent: str, files: tuple[File, ...], description: str) -> None:
    """Validate and load a new configuration, and put the old files back if HAProxy does not take it."""
    files = tuple(map(_with_content, files))
    _validate(files)
    before = [File(f.path, Path(f.path).read_text(errors="replace"), f.mode) for f in files if Path(f.path).exists()]
    # On a host with replicas, `systemd.converge` moves the link, since it also restarts their gates.
    if not replica_files.all_replicas():
        systemd.switch_agent(agent)
    changed, wanted = systemd.write(files), {Path(file.path) for file in files}
    process.run("systemctl", "enable", paths.BALANCER_UNIT)
    if paths.READER_CONFIG in wanted:
        body_reader.start(changed)
    worker = _info().get("Pid")
    verb = "reload" if systemd.active_state(paths.BALANCER_UNIT) == "active" else "restart"
    process.attempt("systemctl", verb, paths.BALANCER_UNIT)

    def switched() -> bool:
        info = _info()
        return info.get("Pid") != worker and info.get("description") == description

    # A reload returns before it has happened, and with status 0 even when a port cannot be bound.
    if not process.wait_for(switched, 8):
        systemd.write(before)
        log = process.attempt("journalctl", "-u", paths.BALANCER_UNIT, "-o", "cat", "-n", "30").stdout
        alerts = "\n".join(line for line in log.splitlines() if "ALERT" in line)
        raise HostError(f"HAProxy did not take the new configuration: {text.last_lines(alerts or log)}")
    process.run("systemctl", "restart", "--no-block", paths.EJECTOR_UNIT)  # Load the agent's new version, if any.
    if paths.READER_CONFIG not in wanted:
        body_reader.retire()
    systemd.remove({path for pattern in OPTIONAL_FILES for path in paths.CONFIG.glob(pattern)} - wanted)
    access_log_units.converge(files)


def server_rows() -> list[dict[str, str]]:
    """Return HAProxy's statistics for each replica."""
    return [row for row in haproxy_admin.statistics() if ":" in row["svname"]]


def save_state() -> None:
    """Save the servers' states before a reload, so that serving replicas stay up and ejected ones stay out.

    Before a start, no HAProxy answers, so all servers begin as down. Before a reload, this raises if one of HAProxy's
    files is damaged or the states cannot be saved. The reload is then refused, and HAProxy keeps running unchanged.
    """
    running = haproxy_admin.command("show servers state")
    for each in truncation.damage() if running else ():
        if Path(each.path).parent == paths.CONFIG and each.path != str(paths.FIREWALL_RULES):
            raise HostError(f"{each}; a deploy mends it")
    states = states_to_load(running, paths.BALANCER_CONFIG.read_text()).encode() if running else b""
    ejected = haproxy_admin.read_map(paths.EJECTED_MAP)
    try:
        store.write(paths.EJECTED_MAP, "".join(f"{name} {reason}\n" for name, reason in ejected.items()).encode())
        store.write(SERVER_STATE, states or NO_STATE)
        balancer_hold.mark()
    except OSError:
        if states:  # A start has no states to lose, and must succeed on a full disk too.
            raise


def states_to_load(states: str, configuration: str) -> str:
    """Return the reply to `show servers state`, with each replica that is down put into maintenance.

    Every server is `disabled` in the configuration. HAProxy lifts that for all that were not in maintenance, and takes
    them to be up until a check fails. If a replica's gate (its health-check sidecar) hangs, that could send traffic to
    an engine that has restarted and has not been probed.

    Each server is listed under its backend in the new `configuration`, so that a service stays up as it is renamed.
    """
    backends, backend = {}, ""
    for kind, name in re.findall(r"(?m)^ *(backend|server) (\S+)", configuration):
        if kind == "backend":
            backend = name
        else:
            backends[name] = backend
    rows = [line.split(" ") for line in states.split("\n")]
    for row in (row for row in rows if len(row) > ADMIN_STATE and ":" in row[SERVER_NAME]):
        row[BACKEND_NAME] = backends.get(row[SERVER_NAME], row[BACKEND_NAME])
        if row[OPERATIONAL_STATE] == STOPPED:
            row[ADMIN_STATE] = str(int(row[ADMIN_STATE]) | FORCED_MAINTENANCE)
    return "\n".join(map(" ".join, rows))


def _with_content(file: File) -> File:
    """Fill in the content of a `kept` file from this host's copy, since the controller lacks the secrets in it."""
    if not file.kept:
        return file
    path = Path(file.path)
    if not path.exists() or digest(content := path.read_bytes()) != file.kept:
        raise HostError(f"{path} is not as it was deployed, and only a deploy has the secrets to write it; deploy")
    return File(file.path, content.decode(), file.mode)


def _fingerprints() -> dict[str, tuple[str, ...]]:
    """Return the start of each key's hash, by service. A file that is empty or unreadable stands for an unknown key."""
    found = {}
    for path in paths.CONFIG.glob("*.keys"):
        hashes = []
        with contextlib.suppress(OSError, ValueError):
            hashes = path.read_text().split()
        found[path.stem] = tuple(each[:FINGERPRINT_LENGTH].lower() for each in hashes) or ("",)
    return found


def _validate(files: tuple[File, ...]) -> None:
    """Have HAProxy check copies of the files, so that a crash meanwhile restarts it with the old configuration."""
    import tempfile

    paths.BALANCER_RUN.mkdir(exist_ok=True)
    for path in (paths.EJECTED_MAP, paths.AUDITS_MAP):
        path.touch()
    with tempfile.TemporaryDirectory(dir=paths.RUN) as folder:
        for file in files:
            Path(folder, Path(file.path).name).write_text(file.content.replace(str(paths.CONFIG), folder))
        done = process.attempt("haproxy", "-c", "-f", str(Path(folder, paths.BALANCER_CONFIG.name)))
    if done.returncode:
        raise HostError(f"HAProxy refuses the new configuration: {text.last_lines(done.stderr)}")


def _info() -> dict[str, str]:
    lines = haproxy_admin.command("show info").splitlines()
    return {name: value for name, _, value in (line.partition(": ") for line in lines)}
