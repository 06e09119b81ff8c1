"""Running an image's own Python once, with no card."""

from __future__ import annotations

import pkgutil
import subprocess
from collections.abc import Iterable

from . import container, jobs, system


def python(
    image: str, *args: str, options: Iterable[str], stdin: str = "", timeout: float = 600
) -> subprocess.CompletedProcess[str]:
    name = jobs.own_name()
    system.attempt("docker", "rm", "--force", name)  # left by a job that was killed
    done = system.attempt(
        *container.throwaway_command(name, image, *args, options=options), stdin=stdin, timeout=timeout
    )
    if done.returncode:
        system.attempt("docker", "rm", "--force", name)
    return done


def script(name: str) -> tuple[str, str]:
    """The arguments that run a file of `inside`."""
    source = pkgutil.get_data(f"{__package__}.inside", f"{name}.py")
    assert source is not None
    return "-c", source.decode()
