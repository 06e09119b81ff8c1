"""Runs the host's programs, each with a timeout."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Callable, Mapping

from .errors import HostError
from .text import last_lines

POLL = 0.1


def attempt(
    *argv: str,
    stdin: str = "",
    timeout: float = 60,
    env: Mapping[str, str] | None = None,
    stdout: int = subprocess.PIPE,
) -> subprocess.CompletedProcess[str]:
    """Run a program and return its result, whatever its exit status.

    As in a shell, the status is 127 if it is missing and 124 if it timed out.
    """
    try:
        return subprocess.run(
            argv,
            input=stdin,
            stdout=stdout,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            timeout=timeout,
            env=env,
        )
    except FileNotFoundError:
        return subprocess.CompletedProcess(argv, 127, "", f"{argv[0]} is not installed")
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(argv, 124, "", f"no answer within {timeout:g} s")


def run(
    *argv: str,
    stdin: str = "",
    timeout: float = 60,
    env: Mapping[str, str] | None = None,
    stdout: int = subprocess.PIPE,
) -> str:
    """Run a program and return its output, or raise HostError if it fails."""
    done = attempt(*argv, stdin=stdin, timeout=timeout, env=env, stdout=stdout)
    if done.returncode:
        raise HostError(f"`{' '.join(argv[:2])}` failed: {last_lines(done.stderr or done.stdout or '')}")
    return done.stdout or ""


def wait_for(condition: Callable[[], object], seconds: float) -> bool:
    """Poll until the condition is true, and return False if the time runs out first."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(POLL)
    return True
