"""Builds the test lab's apt repositories: one with Debian's own packages, and one with fakes of Intel's.

They serve a lab started with `--bare`, whose hosts boot without Docker, the `habana` runtime and HAProxy.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from email.utils import formatdate
from pathlib import Path

from gaudi_fleet.lab import machine
from gaudi_fleet.lab.cache import cached
from gaudi_fleet.lab.files import write
from gaudi_fleet.lab.standins import packages


def publish(root: Path, debian_packages: Path, codename: str) -> None:
    """Fill a folder with both repositories, as hard links into the cache."""
    inputs = debian_packages, codename, Path(__file__).read_text(), packages.all_packages()

    def build(folder: Path) -> None:
        shutil.copytree(debian_packages, folder / "debian/pool", ignore=shutil.ignore_patterns("partial", "lock"))
        (folder / "intel/pool").mkdir(parents=True)
        for package in packages.all_packages():
            _pack(package, folder / ("intel" if package.name.startswith("habanalabs-") else "debian") / "pool")
        _index(folder / "debian", codename)
        _sign(_index(folder / "intel", codename), folder / "intel/key.asc")

    built = cached("apt", inputs, build)
    shutil.copytree(built, root, copy_function=os.link)


def _pack(package: packages.Package, pool: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        tree = Path(name, "tree")
        write(tree / "DEBIAN/control", package.control)
        for path, text in package.files.items():
            write(tree / path, text, 0o755 if text.startswith("#!") else 0o644)
        machine.run("dpkg-deb", "--build", "-Zgzip", tree, pool)


def _index(repository: Path, codename: str) -> Path:
    """Write a repository's package index, and return the path of its Release file."""
    entries = []
    for deb in sorted(repository.glob("pool/*.deb")):
        # apt writes the colon of an epoch as %3a, which the web server would decode and then not find.
        deb = deb.rename(deb.with_name(deb.name.replace("%", "")))
        content, control = deb.read_bytes(), machine.run("dpkg-deb", "--field", deb)
        digest = hashlib.sha256(content).hexdigest()
        entries.append(f"{control}Filename: pool/{deb.name}\nSize: {len(content)}\nSHA256: {digest}\n")
    suite, architecture = repository / "dists" / codename, machine.run("dpkg", "--print-architecture").strip()
    index = Path(f"main/binary-{architecture}/Packages")
    write(suite / index, "\n".join(entries))
    content = (suite / index).read_bytes()
    write(
        suite / "Release",
        f"Codename: {codename}\nComponents: main\nArchitectures: {architecture}\nDate: {formatdate(usegmt=True)}\n"
        f"SHA256:\n {hashlib.sha256(content).hexdigest()} {len(content)} {index}\n",
    )
    return suite / "Release"


def _sign(release: Path, public_key: Path) -> None:
    with _gpg() as gpg:
        machine.run(*gpg, "--passphrase=", "--quick-generate-key", "Stand-in repository", "ed25519", "sign", "never")
        machine.run(*gpg, "--output", release.with_name("InRelease"), "--clearsign", release)
        machine.run(*gpg, "--output", public_key, "--armor", "--export")


@contextlib.contextmanager
def _gpg() -> Iterator[tuple[str, ...]]:
    """Yield the start of a gpg command line, with a temporary key ring.

    gpg runs in a PID namespace of its own, so that the agent which it starts ends with it.
    """
    machine.require("gpg", "gpg-agent")
    with tempfile.TemporaryDirectory() as home:
        yield "unshare", "--pid", "--fork", "gpg", "--batch", f"--homedir={home}"
