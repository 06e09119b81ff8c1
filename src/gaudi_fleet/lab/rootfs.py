"""Builds the Debian root file systems that the test lab's hosts boot, with mmdebstrap.

The lab's container images take their programs from the default one.
"""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Callable
from pathlib import Path

from gaudi_fleet.lab import machine
from gaudi_fleet.lab.cache import cached
from gaudi_fleet.lab.systems import DEFAULT_SYSTEM, System

# The Python of the default system, and so of the images.
PYTHON = "python3.11"
SITE_PACKAGES = f"usr/local/lib/{PYTHON}/dist-packages"

BARE = "ca-certificates curl dbus iproute2 openssh-server procps python3 sudo systemd systemd-sysv"
DPKG_OPTIONS = ("force-unsafe-io", *(f"path-exclude=/usr/share/{folder}/*" for folder in ("doc", "locale", "man")))

# These would touch the kernel that all hosts share with the machine, or wake an idle host.
MASKED_UNITS = (
    "apt-daily.timer apt-daily-upgrade.timer console-getty.service dev-hugepages.mount dpkg-db-backup.timer "
    "e2scrub_all.timer e2scrub_reap.service fstrim.timer getty.target logrotate.timer "
    "proc-sys-fs-binfmt_misc.automount "
    "proc-sys-fs-binfmt_misc.mount sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-debug.mount "
    "sys-kernel-tracing.mount systemd-binfmt.service systemd-journald-audit.socket systemd-modules-load.service "
    "systemd-pstore.service systemd-random-seed.service systemd-sysctl.service"
)
SETUP = f"""
useradd --create-home --shell /bin/bash --password '*' ops
echo 'ops ALL=(ALL) NOPASSWD:ALL' > /etc/sudoers.d/ops
systemctl mask {MASKED_UNITS}
mkdir -p /var/log/journal
rm -f /etc/ssh/ssh_host_* /etc/resolv.conf /var/lib/dbus/machine-id
"""
DISABLE = "systemctl disable containerd docker docker.socket docker-registry haproxy"


def root_file_system(say: Callable[[str], None], system: System = DEFAULT_SYSTEM) -> Path:
    """Return a root file system that already has every package that a deploy would install."""
    packages, setup = f"{BARE} {system.provisioned} docker-registry tini", SETUP + system.setup

    def build(folder: Path) -> None:
        say(f"Building the hosts' {system.name} system, once; this takes a few minutes")
        _bootstrap(folder, system.suite, packages, setup + DISABLE)

    return cached("rootfs", (system.suite, packages, DPKG_OPTIONS, setup, DISABLE), build)


def bare_system(say: Callable[[str], None], system: System = DEFAULT_SYSTEM) -> tuple[Path, Path]:
    """Return a root file system without the packages that a deploy installs, and a folder that holds them."""
    setup = SETUP + system.setup

    def build(folder: Path) -> None:
        say(f"Building the bare hosts' {system.name} system, once; this takes a minute or two")
        (folder / "debs/partial").mkdir(parents=True)
        download = f"apt-get install --yes --download-only -o Dir::Cache::archives={shlex.quote(str(folder / 'debs'))}"
        hook = f'--customize-hook=APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" {download} {system.provisioned}'
        _bootstrap(folder / "root", system.suite, BARE, setup, hook)

    built = cached("bare", (system.suite, BARE, system.provisioned, DPKG_OPTIONS, setup), build)
    return built / "root", built / "debs"


def _bootstrap(folder: Path, suite: str, packages: str, setup: str, *options: str) -> None:
    machine.require("mmdebstrap")
    machine.run(
        # It runs in namespaces of its own, so that neither its mounts nor its processes can outlive it.
        *("unshare", "--mount", "--pid", "--kill-child", "--mount-proc"),
        *("mmdebstrap", "--mode=root", "--variant=apt", "--format=directory", f"--include={packages}", *options),
        *(f"--dpkgopt={option}" for option in DPKG_OPTIONS),
        *(f"--aptopt={setting}" for setting in _apt_settings()),
        *(suite, str(folder), *_apt_sources(suite)),
    )
    machine.run("chroot", folder, "sh", "-ec", setup)
    # A host has no route to the machine's mirrors, and must not get the password of its proxy.
    (folder / "etc/apt/sources.list").write_text("")
    (folder / "etc/apt/apt.conf.d/99mmdebstrap").unlink(missing_ok=True)


def _apt_sources(suite: str) -> list[str]:
    """Return the machine's own apt sources for a Debian suite. With none, as on Ubuntu, mmdebstrap uses its default."""
    if not shutil.which("apt-get"):
        return []
    line = "deb $(REPO_URI) $(RELEASE) main"
    listed = machine.run("apt-get", "indextargets", "--format", line, "Label: Debian", f"Codename: {suite}")
    return sorted(set(listed.splitlines()))


def _apt_settings() -> list[str]:
    """Return the settings with which the machine's apt reaches its sources: proxies, certificates and the like."""
    wanted = ("Acquire::http", "Acquire::Check-", "Acquire::Retries", "Acquire::Force")
    return [line for line in machine.run("apt-config", "dump").splitlines() if line.startswith(wanted)]
