"""Builds and caches the layers of the container images that simulated test hosts run, without using Docker."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shutil
import sys
import tarfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gaudi_fleet.lab import machine
from gaudi_fleet.lab.cache import cached
from gaudi_fleet.lab.files import write
from gaudi_fleet.lab.rootfs import PYTHON, SITE_PACKAGES

# Every file has this time, so that bytecode stays valid and equal content gives equal digests.
MTIME = 1_700_000_000

PROGRAMS = (
    "basename bash cat chmod chown cp cut date df dirname du echo env false find flock grep head hostname id kill ln "
    f"ls mkdir mktemp mv nice nproc printenv printf {PYTHON} readlink realpath rm sed seq sh sha256sum sleep sort stat "
    "tail taskset tee test timeout touch tr true uname wc"
)
# Binary wheels expect every system to have these.
LIBRARIES = ("libdl.so.2", "libgcc_s.so.1", "libpthread.so.0", "librt.so.1", "libstdc++.so.6", "libutil.so.1")
UNUSED = ("__pycache__", "config-3.*", "lib2to3", "pydoc_data", "sitecustomize.py", "test")


@dataclass(frozen=True)
class Layer:
    tar: Path
    digest: str


def system_layer(rootfs: Path) -> Layer:
    """Return a layer with a shell, some tools and Python, copied from the hosts' own Debian."""

    def fill(tree: Path) -> None:
        shutil.copytree(rootfs / "usr/lib" / PYTHON, tree / "usr/lib" / PYTHON, True, shutil.ignore_patterns(*UNUSED))
        native = f"/usr/lib/{platform.machine()}-linux-gnu"
        files = [*(f"/usr/bin/{name}" for name in PROGRAMS.split()), *(f"{native}/{name}" for name in LIBRARIES)]
        modules = [f"/{path.relative_to(tree)}" for path in tree.rglob("*.so") if not path.is_symlink()]
        needed = re.findall(r"(/\S+) \(0x", machine.run("chroot", rootfs, "ldd", *files, *modules))
        files += sorted({"/usr" + path.removeprefix("/usr") for path in needed})
        files += ["/etc/passwd", "/etc/group", "/etc/os-release", "/etc/ssl/certs/ca-certificates.crt"]
        # Links are followed inside the root file system, where they mean something.
        _in_rootfs(rootfs, tree, "cp", "--dereference", "--parents", "--target-directory=/mnt", *dict.fromkeys(files))
        for link, target in {"bin": "usr/bin", "lib": "usr/lib", "lib64": "usr/lib64"}.items():
            (tree / link).symlink_to(target)
        for link in ("python", "python3"):
            (tree / "usr/bin" / link).symlink_to(PYTHON)
        (tree / "usr/lib/ssl").mkdir()
        (tree / "usr/lib/ssl/cert.pem").symlink_to("/etc/ssl/certs/ca-certificates.crt")
        write(tree / "etc/nsswitch.conf", "hosts: files\n")
        for folder, mode in {"root": 0o700, "tmp": 0o1777}.items():
            (tree / folder).mkdir()
            (tree / folder).chmod(mode)

    return layer(rootfs, "system", fill)


def packages_layer(rootfs: Path, say: Callable[[str], None]) -> Layer:
    """Return a layer with the real `huggingface_hub` and `tokenizers`, in wheels for the image's own Python."""
    requirements = Path(__file__).with_name("image-packages.txt")

    def fill(tree: Path) -> None:
        say("Installing the images' Python packages, once")
        machine.run(
            *(sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--only-binary=:all:"),
            *(f"--platform=manylinux{glibc}_{platform.machine()}" for glibc in ("2014", "_2_17", "_2_28", "_2_34")),
            f"--python-version={PYTHON.removeprefix('python')}",
            *("--target", tree / SITE_PACKAGES, "--requirement", requirements),
        )
        shutil.rmtree(tree / SITE_PACKAGES / "bin", ignore_errors=True)  # Its scripts name the Python that ran pip.

    return layer(rootfs, requirements.read_text(), fill)


def layer(rootfs: Path, inputs: object, fill: Callable[[Path], object]) -> Layer:
    """Return a layer of what `fill` writes into a folder, with bytecode for its Python files.

    It is built again when `inputs`, the root file system or this file change.
    """

    def build(folder: Path) -> None:
        tree = folder / "tree"
        tree.mkdir()
        fill(tree)
        for source in tree.rglob("*.py"):
            os.utime(source, (MTIME, MTIME), follow_symlinks=False)
        compile_all = ("-m", "compileall", "-q", "--invalidation-mode=timestamp", "-s/mnt", "-p/", "/mnt")
        _in_rootfs(rootfs, tree, "python3", "-B", *compile_all)
        with tarfile.open(folder / "layer.tar", "w") as tar:
            for entry in sorted(tree.iterdir()):
                tar.add(entry, entry.name, filter=_normalized)
        (folder / "digest").write_text("sha256:" + hashlib.sha256((folder / "layer.tar").read_bytes()).hexdigest())
        shutil.rmtree(tree)

    folder = cached("layers", (rootfs.name, Path(__file__).read_text(), inputs), build)
    return Layer(folder / "layer.tar", (folder / "digest").read_text())


def _in_rootfs(rootfs: Path, tree: Path, *argv: str) -> None:
    """Run a program of the root file system, with the tree at /mnt."""
    script = 'mount --bind "$2" "$1/mnt" && root=$1 && shift 2 && exec chroot "$root" env -i PATH=/usr/bin "$@"'
    machine.run("unshare", "--mount", "sh", "-c", script, "sh", rootfs, tree, *argv)


def _normalized(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    """Give a tar entry a fixed owner and time, so that equal content gives an equal digest."""
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = "root"
    entry.mtime = MTIME
    return entry
