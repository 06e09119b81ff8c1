"""Changes the version of Intel's Gaudi driver on this host, and reboots it. No card's firmware is ever flashed."""

from __future__ import annotations

import contextlib
import platform
import re
import time
from collections.abc import Iterable
from pathlib import Path

from .. import paths, process, store
from ..drain import report_streams
from ..errors import HostError
from ..host import apt, replica_files, systemd
from ..model.swap import SwapOrder
from ..rpc import job_runner
from ..rpc.calls import job, query
from . import swap

# The order matters: habanalabs_ib fails with unknown symbols unless ib_uverbs is loaded before it.
MODULES = ("ib_uverbs", "habanalabs_compat", "habanalabs", "habanalabs_cn", "habanalabs_en", "habanalabs_ib")


@job
def download(packages: tuple[str, ...], access: apt.Access) -> None:
    """Download the packages while the replicas still serve, so that a failure here stops nothing."""
    apt.install([*_headers(), *packages], access, download_only=True)


@job
def install_and_reboot(packages: tuple[str, ...], access: apt.Access, swaps: tuple[SwapOrder, ...]) -> int:
    """Drain the replicas, install the packages and schedule a reboot. Return how many streams were cut.

    `swaps` are the rollout steps that move replicas to images which suit the new driver. The host carries them out when
    it boots, with or without the controller.
    """
    known = (files for files in replica_files.all_replicas() if files.find())
    running = [files for files in known if systemd.is_running(paths.engine_unit(files.name))]
    engines = [paths.engine_unit(files.name) for files in running]
    try:
        _stop(engines, [paths.engine_port(files.load().slot) for files in running])
        store.write(paths.DRIVER_UNFINISHED, b"")
        apt.install([*_headers(), *packages], access)
        for kernel in _kernels():  # The package builds only for the running kernel, but the newest one will boot.
            _build(kernel, access.timeout)
        store.write(paths.DRIVER_MODULES, "".join(f"{module}\n" for module in MODULES).encode())
        cut = sum(start.cut for files in running if (start := files.start()))
        for order in swaps:
            swap.defer_to_next_boot(order)
        # The reboot is delayed a little, so that the controller can still read the result of this job.
        process.run("systemd-run", "--on-active=2", "--timer-property=AccuracySec=100ms", "systemctl", "reboot")
    except (HostError, OSError):
        for order in swaps:
            with contextlib.suppress(HostError, OSError):
                swap.cancel_deferred(order)
        if engines:  # The old driver is still loaded, so they can serve again.
            process.attempt("systemctl", "start", "--no-block", *engines)
        raise
    paths.DRIVER_UNFINISHED.unlink(missing_ok=True)
    return cut


@query
def has_booted() -> bool:
    return systemd.system_state() in ("running", "degraded")


def _build(kernel: str, timeout: float) -> None:
    job_runner.report("building", f"the driver for {kernel}")
    process.run("dkms", "autoinstall", "-k", kernel, timeout=timeout)
    if not any(Path("/lib/modules", kernel).glob("updates/dkms/habanalabs.ko*")):
        raise HostError(f"DKMS has built no driver for kernel {kernel}; see `dkms status` before any reboot")


def _stop(engines: list[str], ports: list[int]) -> None:
    """Stop the engines and wait for them. Each unit drains itself, and its TimeoutStopSec is the deadline."""
    if engines:
        process.run("systemctl", "stop", "--no-block", *engines)
    while any(map(systemd.is_running, engines)):
        report_streams(ports)
        time.sleep(2 * process.POLL)


def _headers() -> list[str]:
    """Return the header packages that DKMS still needs."""
    return [f"linux-headers-{kernel}" for kernel in _kernels() if not Path("/lib/modules", kernel, "build").exists()]


def _kernels() -> list[str]:
    return kernels_to_build(path.name.removeprefix("vmlinuz-") for path in Path("/boot").glob("vmlinuz-*"))


def kernels_to_build(installed: Iterable[str], running: str = platform.release()) -> list[str]:
    """Return the running kernel and the newest one. Headers for the others may have left the mirrors."""
    ordered = sorted(installed, key=lambda kernel: [int(number) for number in re.findall(r"\d+", kernel)])
    return [kernel for kernel in ordered if kernel in (running, ordered[-1])]
