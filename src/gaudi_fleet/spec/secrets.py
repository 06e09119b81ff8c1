"""Reads a secret's value from an environment variable, a file or a command.

No message here may include the value, or anything that its command printed.
"""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from gaudi_fleet.errors import InputError, Problem
from gaudi_fleet.spec.locations import display_path, quoted
from gaudi_fleet.spec.model import Secret
from gaudi_fleet.spec.validation import InvalidValue

MAX_BYTES = 64 * 1024
COMMAND_TIMEOUT = 120  # long enough to unlock a password manager


def reveal(secret: Secret) -> str:
    """Read the secret from its variable, file or command, and strip the white space around it."""
    try:
        if secret.command:
            where = f"the secret from `{quoted(secret.command[0])}`"
            return _one_line(_output(secret.command))
        if secret.file:
            where = f"the secret in {display_path(secret.file)}"
            return _one_line(_content(secret.file))
        where = f"the secret in ${secret.env}"
        if secret.env is None or secret.env not in os.environ:
            raise InvalidValue("that variable is not set", "export it")
        return _one_line(os.fsencode(os.environ[secret.env]))
    except InvalidValue as wrong:
        raise InputError(Problem(where, *wrong.args)) from None


def _content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidValue(f"cannot be read: {error.strerror}", "check the path and its permissions") from None


def _output(command: tuple[str, ...]) -> bytes:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=COMMAND_TIMEOUT)
    except OSError as error:
        raise InvalidValue(
            f"cannot be run: {error.strerror}", "give the program and each argument as an item"
        ) from None
    except subprocess.TimeoutExpired:
        raise InvalidValue(f"the command did not end in {COMMAND_TIMEOUT} s", "run it by hand to see why") from None
    if done.returncode:
        raise InvalidValue(f"the command ended with status {done.returncode}", "run it by hand to see why")
    return done.stdout


def _one_line(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise InvalidValue(f"it is over the limit of {MAX_BYTES // 1024} KiB", "check that this is the right source")
    try:
        value = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig").strip()
    except UnicodeDecodeError:
        raise InvalidValue("it is not UTF-8 text", "check that this is the right source") from None
    if not value:
        raise InvalidValue("it is empty", "give it a value")
    if not value.isprintable():
        raise InvalidValue("it has several lines, or a control character", "give the value alone")
    return value
