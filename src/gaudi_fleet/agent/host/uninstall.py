"""Removes gaudi-fleet's systemd units and files from this host, and lists what is left behind.

The caller first removes the host's replicas, firewall, images and weights.
"""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from .. import paths, process
from ..rpc.calls import change, query
from . import apt, provision, systemd

# The units stop in this order. A running balancer would start the next two again, and the access log must outlive it to
# receive its last lines.
UNITS = (
    paths.BALANCER_UNIT,
    paths.EJECTOR_UNIT,
    paths.READER_UNIT,
    paths.ACCESS_LOG_SOCKET,
    paths.ACCESS_LOG_UNIT,
    paths.RESUME_UNIT,
    paths.HUGEPAGES_UNIT,
)


@change(timeout_factor=8)
def remove_units() -> None:
    """Stop and remove every unit but those of replicas and of the firewall."""
    for unit in UNITS:
        process.attempt("systemctl", "stop", unit)  # A unit whose file is lost may be running all the same.
        if (paths.UNITS / unit).exists():
            process.run("systemctl", "disable", "--no-reload", unit)
        process.attempt("systemctl", "reset-failed", unit)
    drop_ins = list(paths.UNITS.glob(f"*.target.d/{paths.SHUTDOWN_DROP_IN}"))
    systemd.remove([*(paths.UNITS / unit for unit in UNITS), *drop_ins])
    _remove_if_empty(*(each.parent for each in drop_ins))
    process.run("systemctl", "daemon-reload")


@change
def remove_files(weights_path: str) -> None:
    """Delete our files. What else somebody has put into our state folder stays, and so does a store of weights."""
    for path in _our_paths():
        if Path(weights_path).is_relative_to(path):
            continue
        if path.is_symlink() or path.is_file():
            path.unlink()
        elif path.is_mount():  # Only the operator can take a mount away.
            shutil.rmtree(path, ignore_errors=True)
        elif path.exists():
            shutil.rmtree(path)
    if paths.STATE in Path(weights_path).parents:
        _remove_if_empty(Path(weights_path))
    _remove_if_empty(paths.STATE)


@query
def leftovers(weights_path: str) -> tuple[str, ...]:
    """Describe what stays on this host: what we may have installed but others may use, and what is not ours."""
    return tuple(_leftovers(Path(weights_path)))


def _our_paths() -> list[Path]:
    """Return the paths to delete, in order.

    The name of the fleet and the lock come last, so that an interrupted removal leaves a host that is still ours.
    """
    last = [paths.FLEET_NAME, paths.RUN]
    in_state = [path for path in vars(paths).values() if isinstance(path, Path) and path.parent == paths.STATE]
    settings = [paths.LOGROTATE, paths.NEEDRESTART, paths.DRIVER_MODULES, paths.CONFIG]
    ours = [*in_state, *paths.STATE.glob(".draft-*"), *settings, paths.ACCESS_LOG.parent]
    return [*(path for path in ours if path not in last), *last]


def _leftovers(weights: Path) -> Iterator[str]:
    missing = provision.survey().missing
    if packages := sorted({*(name for name in provision.PROGRAMS if name not in missing), *apt.installed()}):
        yield f"the packages {', '.join(packages)}; those of Intel's that we installed are on hold in apt"
    if provision.DAEMON_JSON.is_file() and b'"habana"' in provision.DAEMON_JSON.read_bytes():
        yield f"the `habana` runtime in {provision.DAEMON_JSON}"
    if "docker.io" not in missing:
        listed = process.attempt("docker", "images", "--format={{.Repository}} ({{.ID}})").stdout.splitlines()
        yield from (f"the image {each}" for each in dict.fromkeys(listed))
    if paths.HUGEPAGES.is_file() and (pages := int(paths.HUGEPAGES.read_text())):
        yield f"{pages} hugepages; any that we reserved go at the next boot"
    drop_ins = paths.UNITS.glob("gaudi-*.d")  # `systemctl edit` makes these.
    found = {*paths.STATE.glob("*"), *weights.glob("*"), *drop_ins, *filter(Path.exists, _our_paths())}
    yield from (str(path) for path in sorted(found))
    yield "what our units have written to the journal"


def _remove_if_empty(*folders: Path) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()
