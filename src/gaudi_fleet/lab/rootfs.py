"""The Debian system that every lab host boots, and from which the images take their programs."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Callable
from pathlib import Path

from gaudi_fleet.lab import machine
from gaudi_fleet.lab.cache import cached

SUITE = "bookworm"
PYTHON = "python3.11"
SITE_PACKAGES = f"usr/local/lib/{PYTHON}/dist-packages"

BARE = "ca-certificates curl dbus iproute2 openssh-server procps python3 sudo systemd systemd-sysv"
PROVISIONED = "docker.io haproxy logrotate nftables"  # what a deploy installs where it is missing
PACKAGES = f"{BARE} {PROVISIONED} docker-registry tini"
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


def root_file_system(say: Callable[[str], None]) -> Path:
    def build(folder: Path) -> None:
        say(f"Building the hosts' Debian {SUITE} system, once; this takes a few minutes")
        _bootstrap(folder, PACKAGES, SETUP + DISABLE)

    return cached("rootfs", (SUITE, PACKAGES, DPKG_OPTIONS, SETUP, DISABLE), build)


def bare_system(say: Callable[[str], None]) -> tuple[Path, Path]:
    """A root file system without `PROVISIONED`, and a folder of the packages that would complete it."""

    def build(folder: Path) -> None:
        say(f"Building the bare hosts' Debian {SUITE} system, once; this takes a minute or two")
        (folder / "debs/partial").mkdir(parents=True)
        download = f"apt-get install --yes --download-only -o Dir::Cache::archives={shlex.quote(str(folder / 'debs'))}"
        hook = f'--customize-hook=APT_CONFIG="$MMDEBSTRAP_APT_CONFIG" {download} {PROVISIONED}'
        _bootstrap(folder / "root", BARE, SETUP, hook)

    built = cached("bare", (SUITE, BARE, PROVISIONED, DPKG_OPTIONS, SETUP), build)
    return built / "root", built / "debs"


def _bootstrap(folder: Path, packages: str, setup: str, *options: str) -> None:
    machine.require("mmdebstrap")
    machine.run(
        # In namespaces of its own, so that neither its mounts nor its processes can outlive it.
        *("unshare", "--mount", "--pid", "--kill-child", "--mount-proc"),
        *("mmdebstrap", "--mode=root", "--variant=apt", "--format=directory", f"--include={packages}", *options),
        *(f"--dpkgopt={option}" for option in DPKG_OPTIONS),
        *(f"--aptopt={setting}" for setting in _apt_settings()),
        *(SUITE, str(folder), *_apt_sources()),
    )
    machine.run("chroot", folder, "sh", "-ec", setup)
    # A host has no route to the machine's mirrors, and no business with the password of its proxy.
    (folder / "etc/apt/sources.list").write_text("")
    (folder / "etc/apt/apt.conf.d/99mmdebstrap").unlink(missing_ok=True)


def _apt_sources() -> list[str]:
    """The machine's own sources for Debian's suite. With none, as on Ubuntu, mmdebstrap uses its default."""
    if not shutil.which("apt-get"):
        return []
    line = "deb $(REPO_URI) $(RELEASE) main"
    listed = machine.run("apt-get", "indextargets", "--format", line, "Label: Debian", f"Codename: {SUITE}")
    return sorted(set(listed.splitlines()))


def _apt_settings() -> list[str]:
    """How the machine's apt reaches its sources: proxies, certificates, retries, date checks."""
    wanted = ("Acquire::http", "Acquire::Check-", "Acquire::Retries", "Acquire::Force")
    return [line for line in machine.run("apt-config", "dump").splitlines() if line.startswith(wanted)]
