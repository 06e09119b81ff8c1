"""The Debian system that every lab host boots, and from which the images take their programs."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path

from gaudi_fleet.lab import machine
from gaudi_fleet.lab.cache import cached

SUITE = "bookworm"
PYTHON = "python3.11"
SITE_PACKAGES = f"usr/local/lib/{PYTHON}/dist-packages"

PACKAGES = (
    "ca-certificates curl dbus docker-registry docker.io haproxy iproute2 nftables openssh-server procps python3 "
    "sudo systemd systemd-sysv tini"
)
DPKG_OPTIONS = ("force-unsafe-io", *(f"path-exclude=/usr/share/{folder}/*" for folder in ("doc", "locale", "man")))

# These would touch the kernel that all hosts share with the machine, or wake an idle host.
MASKED_UNITS = (
    "apt-daily.timer apt-daily-upgrade.timer console-getty.service dev-hugepages.mount dpkg-db-backup.timer "
    "e2scrub_all.timer e2scrub_reap.service fstrim.timer getty.target proc-sys-fs-binfmt_misc.automount "
    "proc-sys-fs-binfmt_misc.mount sys-fs-fuse-connections.mount sys-kernel-config.mount sys-kernel-debug.mount "
    "sys-kernel-tracing.mount systemd-binfmt.service systemd-journald-audit.socket systemd-modules-load.service "
    "systemd-pstore.service systemd-random-seed.service systemd-sysctl.service"
)
SETUP = f"""
useradd --create-home --shell /bin/bash --password '*' ops
echo 'ops ALL=(ALL) NOPASSWD:ALL' > /etc/sudoers.d/ops
systemctl mask {MASKED_UNITS}
systemctl disable containerd docker docker.socket docker-registry haproxy
mkdir -p /var/log/journal
rm -f /etc/ssh/ssh_host_* /etc/resolv.conf /var/lib/dbus/machine-id
"""


def root_file_system(say: Callable[[str], None]) -> Path:
    def build(folder: Path) -> None:
        machine.require("mmdebstrap")
        say(f"Building the hosts' Debian {SUITE} system, once; this takes a few minutes")
        machine.run(
            # In namespaces of its own, so that neither its mounts nor its processes can outlive it.
            *("unshare", "--mount", "--pid", "--kill-child", "--mount-proc"),
            *("mmdebstrap", "--mode=root", "--variant=apt", "--format=directory", f"--include={PACKAGES}"),
            *(f"--dpkgopt={option}" for option in DPKG_OPTIONS),
            *(f"--aptopt={setting}" for setting in _apt_settings()),
            *(SUITE, str(folder), *_apt_sources()),
        )
        machine.run("chroot", folder, "sh", "-ec", SETUP)
        # A host has no route to the machine's mirrors, and no business with the password of its proxy.
        (folder / "etc/apt/sources.list").write_text("")
        (folder / "etc/apt/apt.conf.d/99mmdebstrap").unlink(missing_ok=True)

    return cached("rootfs", (SUITE, PACKAGES, DPKG_OPTIONS, SETUP), build)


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
