"""Writes files and installs fake programs into the folders that become simulated hosts' disks and image layers."""

from __future__ import annotations

import shutil
from pathlib import Path

# Debian's Python reads this folder whatever its version.
STANDINS = "usr/lib/python3/dist-packages"


def write(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def install_standin(root: Path, name: str, programs: dict[str, str]) -> None:
    """Install `standins/NAME` as the package `standin_NAME`.

    `programs` maps the path of each program to the module whose `main` it runs.
    """
    source, package = Path(__file__).parent / "standins" / name, f"standin_{name}"
    shutil.copytree(source, root / STANDINS / package, ignore=shutil.ignore_patterns("__pycache__"))
    for program, module in programs.items():
        launcher = f"#!/usr/bin/python3\nimport sys\n\nfrom {package}.{module} import main\n\nsys.exit(main())\n"
        write(root / program, launcher, 0o755)
