"""Checks that this machine can run the test lab (Linux, root and some programs), and runs programs on it."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from gaudi_fleet.errors import FleetError, Problem

PACKAGE_OF = {
    "gpg": "gnupg",
    "gpg-agent": "gnupg",
    "ip": "iproute2",
    "mmdebstrap": "mmdebstrap",
    "mount": "mount",
    "nsenter": "util-linux",
    "pivot_root": "util-linux",
    "ssh": "openssh-client",
    "ssh-keygen": "openssh-client",
    "unshare": "util-linux",
}


def failure(what: str, next_step: str = "") -> FleetError:
    return FleetError(Problem("", what, next_step))


def require(*programs: str) -> None:
    """Raise an error that names what is missing, unless this process is root on Linux and finds these programs."""
    if sys.platform != "linux":
        raise failure("The lab is made of Linux namespaces", "run it in a Linux virtual machine")
    if os.geteuid() != 0:
        raise failure("The lab needs root to create its hosts", "run this command with sudo")
    if missing := [program for program in programs if not shutil.which(program)]:
        packages = sorted({PACKAGE_OF[program] for program in missing})
        raise failure(f"The lab needs {', '.join(missing)}", f"run: apt-get install {' '.join(packages)}")


def run(*argv: str | Path) -> str:
    """Run a program that must succeed, and return its output."""
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise failure(f"{Path(argv[0]).name} ended with status {done.returncode}:\n{tail(done.stdout + done.stderr)}")
    return done.stdout


def tail(output: str) -> str:
    """Return the last lines of a program's output, indented for an error message."""
    return "\n".join(f"  {line}" for line in output.splitlines()[-15:])


def wait_until(condition: Callable[[], object], seconds: float, what: str) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise failure(f"The lab waited {seconds:g} s in vain for {what}")
        time.sleep(0.05)
