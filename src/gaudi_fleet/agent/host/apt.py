"""Installs packages with apt, including Intel's Gaudi packages.

Intel's repository is added only for our own commands, so that no `apt upgrade` changes the driver's version.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import process
from ..errors import HostError
from ..rpc import job_runner
from ..text import last_lines
from . import https

ETC = Path("/etc/apt")
PREFIX = "habanalabs-"
# needrestart would restart Docker, and with it every engine, for a library that one of our packages brought along.
UNATTENDED = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_SUSPEND": "1", "LC_ALL": "C"}
INSTALL = ("install", "--yes", "--no-remove", "--no-install-recommends", "-oDpkg::Options::=--force-confold")
CHANGE_VERSION = ("--allow-downgrades", "--allow-change-held-packages")
# From Debian 13 the `docker` command is a package of its own. Where there is no such package, this matches nothing.
DOCKER_CLIENT = "?and(?exact-name(docker-cli),?not(?virtual))"
BUSY_TIMEOUT = 600  # A new host's first unattended upgrade holds apt's locks for minutes.


@dataclass(frozen=True)
class IntelRepository:
    """Intel's repository, and the one release to take from it."""

    repository: str
    key: str  # The URL of its signing key.
    release: str  # Such as 1.24.1, or 1.24.1-482 with its build.

    @property
    def pattern(self) -> str:
        return self.release if "-" in self.release else f"{self.release}-*"


@dataclass(frozen=True)
class Access:
    """How apt reaches the packages: its timeout, and the repository, proxy and CA for those from Intel."""

    timeout: float
    source: IntelRepository | None = None
    proxy: str | None = None  # Only for `source`. The distribution's mirrors are reached as the host's apt says.
    ca: str | None = None  # Certificates, as PEM.


def installed() -> Mapping[str, str]:
    """Return the versions of Intel's installed packages."""
    listed = process.attempt("dpkg-query", "-W", "-f=${db:Status-Status} ${Package} ${Version}\n", f"{PREFIX}*").stdout
    return {row[1]: row[2] for row in map(str.split, listed.splitlines()) if row[0] == "installed"}


def install(packages: Sequence[str], access: Access, download_only: bool = False) -> None:
    """Install packages, and pin those from Intel with `apt-mark hold`."""
    from_intel = [name for name in packages if name.startswith(PREFIX)]
    names = [f"{name}={access.source.pattern}" if access.source and name in from_intel else name for name in packages]
    client = [DOCKER_CLIENT] if "docker.io" in packages else []
    with _options(access) as options:
        job_runner.report("reading package lists")
        # Somebody else's broken source need not matter, so a failure here is reported only if the installation fails.
        update = _apt_get(*options, "update", timeout=access.timeout)
        job_runner.report("downloading" if download_only else "installing", ", ".join(packages))
        flags = (*INSTALL, *(CHANGE_VERSION if from_intel else ()), *(("--download-only",) if download_only else ()))
        if not (done := _apt_get(*options, *flags, *names, *client, timeout=access.timeout)).ok:
            before = f" (and before that: {update.errors})" if update.errors else ""
            raise HostError(f"apt cannot install {', '.join(names)}: {done.errors}{before}")
    if from_intel and not download_only:
        process.run("apt-mark", "hold", *from_intel)


@dataclass(frozen=True)
class _Result:
    ok: bool
    errors: str


def _apt_get(*arguments: str, timeout: float) -> _Result:
    """Run apt-get, waiting for its turn if another apt has the locks."""
    results = []

    def got_the_lock() -> bool:
        results.append(process.attempt("apt-get", "-q", *arguments, timeout=timeout, env={**os.environ, **UNATTENDED}))
        if busy := "Could not get lock" in results[-1].stderr:
            job_runner.report("waiting", "for another apt to finish")
        return not busy

    process.wait_for(got_the_lock, min(timeout, BUSY_TIMEOUT))
    done = results[-1]
    unmet = [line for line in done.stdout.splitlines() if "Depends:" in line]
    text = last_lines("\n".join([*unmet, done.stderr]), 4)
    return _Result(done.returncode == 0, re.sub(r"//[^/@\s]+@", "//", text))  # A mirror's URL can hold a password.


@contextlib.contextmanager
def _options(access: Access) -> Iterator[list[str]]:
    """Yield apt-get options that add Intel's repository and pin its release, from a temporary folder."""
    if (source := access.source) is None:
        yield []
        return
    import platform
    import tempfile

    with tempfile.TemporaryDirectory() as name:
        folder, host = Path(name), source.repository.split("/")[2].partition(":")[0]
        folder.chmod(0o755)  # apt downloads and verifies as its own user.
        key = _fetch_key(source.key, access)
        keyring = folder / ("key.asc" if key.lstrip().startswith(b"-----") else "key.gpg")
        keyring.write_bytes(key)
        suite = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
        _copy_sources(folder / "sources", leave_out=source.repository)
        (folder / "intel.list").write_text(f"deb [signed-by={keyring}] {source.repository} {suite} main\n")
        # The pin makes dependencies take the same release.
        pins = [f"Package: {PREFIX}*\nPin: version {source.pattern}\nPin-Priority: 1001\n"]
        (folder / "pin").write_text("\n".join([*pins, *(own.read_text() for own in ETC.glob("preferences"))]))
        settings = {
            "Dir::Etc::SourceList": folder / "intel.list",
            "Dir::Etc::SourceParts": folder / "sources",
            "Dir::Etc::Preferences": folder / "pin",
            "APT::Get::List-Cleanup": "false",
            **{f"Acquire::{scheme}::Proxy::{host}": access.proxy for scheme in ("http", "https") if access.proxy},
        }
        if access.ca:
            (folder / "ca.pem").write_bytes(https.bundle_with(access.ca))
            settings[f"Acquire::https::{host}::CaInfo"] = folder / "ca.pem"
        yield [f"-o{setting}={value}" for setting, value in settings.items()]


def _copy_sources(folder: Path, leave_out: str) -> None:
    """Copy the host's own sources, without Intel's repository: apt refuses two entries for it with different keys."""
    folder.mkdir(mode=0o700)
    for path in (ETC / "sources.list", *ETC.glob("sources.list.d/*")):
        if path.is_file() and path.suffix in (".list", ".sources"):
            between = "\n" if path.suffix == ".list" else "\n\n"
            kept = [entry for entry in path.read_text(errors="replace").split(between) if leave_out not in entry]
            (folder / f"{path.parent.name}-{path.name}").write_text(between.join(kept))


def _fetch_key(url: str, access: Access) -> bytes:
    import http.client

    try:
        with https.opener(access.proxy, access.ca).open(url, timeout=60) as reply:
            return bytes(reply.read(1 << 20))
    except (OSError, http.client.HTTPException) as error:
        raise HostError(f"cannot fetch {url}: {error}; check `provision.repository_key` and `downloads`") from error
