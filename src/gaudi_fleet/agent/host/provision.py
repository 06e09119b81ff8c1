"""Reads what a host has installed, and adds missing packages, Docker's `habana` runtime and huge pages.

Nothing here disturbs a running engine.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import paths, process, store
from ..errors import HostError
from ..model.file import File
from ..model.survey import RUNTIME_PACKAGE, Hugepages, Machine
from ..rpc import job_runner
from ..rpc.calls import change, job, query
from . import apt, systemd

RUNTIME = "/usr/bin/habana-container-runtime"
DAEMON_JSON = Path("/etc/docker/daemon.json")
# The program of each package that we would install. A host that has the program, from any source, needs no package.
PROGRAMS = {
    "docker.io": "docker",
    RUNTIME_PACKAGE: RUNTIME,
    "haproxy": "haproxy",
    "logrotate": "logrotate",
    "nftables": "nft",
}
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/snap/bin"
GRUB_CONFIG = Path("/boot/grub/grub.cfg")
_GRANTED = paths.RUN / "hugepages"


def survey() -> Machine:
    """Return what any host, whatever its role, has installed."""
    missing = tuple(package for package, program in PROGRAMS.items() if not _find(program))
    return Machine(missing, needrestart=paths.NEEDRESTART.parents[1].is_dir())


def survey_gaudi_host(docker_answers: bool, with_packages: bool) -> Machine:
    """Return the same as `survey`, with the settings that only engines need."""
    docker = _find("docker")
    return replace(
        survey(),
        intel=apt.installed() if with_packages else {},
        hugepages=Hugepages(_number(paths.HUGEPAGES) or 0, os.access(paths.HUGEPAGES, os.W_OK), _number(_GRANTED)),
        docker_stopped=not docker_answers and not systemd.is_running("docker.service"),
        daemon_json_error=_daemon_json_error(),
        driver_unfinished=paths.DRIVER_UNFINISHED.exists(),
        docker_is_snap=docker is not None and docker.resolve().name == "snap",  # The snap's command links to `snap`.
        boots_with_passthrough=GRUB_CONFIG.is_file() and asks_for_passthrough(GRUB_CONFIG.read_text(errors="replace")),
    )


def asks_for_passthrough(grub_config: str) -> bool:
    """Whether GRUB's first entry, which is the one that Ubuntu boots, stops the IOMMU from translating DMA."""
    entry = re.search(r"^\s*linux\s.*", grub_config, re.M)
    options = dict(option.partition("=")[::2] for option in entry[0].split()) if entry else {}
    return (
        not {"pt", "off"}.isdisjoint(options.get("iommu", "").split(","))
        or options.get("iommu.passthrough") == "1"
        or "off" in (options.get("intel_iommu"), options.get("amd_iommu"))
    )


@query
def boot_id() -> str:
    """Return an id that changes at every boot."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


@job
def install(packages: tuple[str, ...], docker: bool, access: apt.Access) -> None:
    """Install packages and, if `docker` is true, start Docker with the `habana` runtime."""
    if packages:
        apt.install(packages, access)
    if "haproxy" in packages:  # The package has started its own service, which the fleet does not use.
        process.run("systemctl", "disable", "--now", "haproxy.service")
    if docker:
        _set_up_docker()


@change
def configure(files: tuple[File, ...], hugepages: int | None) -> None:
    """Write settings files, and enable or remove the unit that reserves huge pages.

    With `hugepages` at 0, the pages that the host has stay until it next boots.
    """
    systemd.write(files)
    if hugepages:
        process.run("systemctl", "enable", paths.HUGEPAGES_UNIT)
    elif hugepages == 0:
        process.run("systemctl", "disable", paths.HUGEPAGES_UNIT)
        systemd.remove([paths.UNITS / paths.HUGEPAGES_UNIT])


@job
def reserve_hugepages() -> int:
    """Ask the kernel for the huge pages, and return how many it gave. It may have to compact memory first."""
    job_runner.report("reserving hugepages")
    process.run("systemctl", "start", paths.HUGEPAGES_UNIT, timeout=600)
    store.write(_GRANTED, paths.HUGEPAGES.read_bytes())
    return _number(_GRANTED) or 0


def with_runtime(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return Docker's settings with the `habana` runtime. One that is there already stays as the operator wrote it."""
    runtimes = dict(settings.get("runtimes", {}))
    runtimes.setdefault("habana", {"path": RUNTIME, "runtimeArgs": []})
    return {**settings, "runtimes": runtimes}


def _set_up_docker() -> None:
    """Add the runtime and start Docker.

    It is only reloaded, because a restart would end every container on the host.
    """
    job_runner.report("setting up Docker")
    if (wanted := with_runtime(settings := _daemon_settings())) != settings:
        path = DAEMON_JSON.resolve()
        mode = path.stat().st_mode & 0o777 if path.exists() else 0o644
        store.write(path, f"{json.dumps(wanted, indent=2, ensure_ascii=False)}\n".encode(), mode)
    process.run("systemctl", "enable", "--now", "docker.service", timeout=300)
    if not _has_runtime():
        process.run("systemctl", "reload", "docker.service")
    if not process.wait_for(_has_runtime, 20):
        raise HostError(
            f"Docker was reloaded and has not taken the `habana` runtime from {DAEMON_JSON}; "
            "read `journalctl -u docker`: it may have been started with --config-file or --add-runtime"
        )


def _has_runtime() -> bool:
    return '"habana"' in process.attempt("docker", "info", "--format", "{{json .Runtimes}}").stdout


def _daemon_json_error() -> str:
    try:
        _daemon_settings()
    except HostError as error:
        return str(error)
    return ""


def _daemon_settings() -> dict[str, Any]:
    """Return the content of daemon.json. It never leaves the host, since it can hold a proxy's password."""
    try:
        settings = json.loads(DAEMON_JSON.read_bytes().strip() or b"{}")
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise HostError(f"{DAEMON_JSON} is not JSON ({error})") from error
    if not isinstance(settings, dict) or not isinstance(settings.get("runtimes", {}), dict):
        raise HostError(f"{DAEMON_JSON}, or its `runtimes`, is not a JSON object")
    return settings


def _find(program: str) -> Path | None:
    """Return where a program is installed. shutil.which would do, but shutil is slow to import for every survey."""
    candidates = (Path(folder, program) for folder in PATH.split(":"))
    return next((path for path in candidates if os.access(path, os.X_OK) and path.is_file()), None)


def _number(path: Path) -> int | None:
    try:
        return int(path.read_text())
    except (OSError, ValueError):
        return None
