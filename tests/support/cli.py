"""Runs `gaudi-fleet` in a process of its own, as a user does."""

import subprocess
import sys
from pathlib import Path

PROGRAM = Path(sys.executable).with_name("gaudi-fleet")


def gaudi_fleet(*arguments, **options):
    done = subprocess.run([PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)
    assert "Traceback" not in done.stderr, done.stderr
    return done
