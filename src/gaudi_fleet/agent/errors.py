"""Defines the error for failures on a host, and turns any exception into a message for the operator without secrets."""

from __future__ import annotations

import errno

UNWRITABLE = {errno.ENOSPC: "full", errno.EDQUOT: "over its quota", errno.EROFS: "read-only"}
# The text of these exceptions has only names from the code. Any other may quote a value, such as a token or a password.
SAFE_TO_QUOTE = (AttributeError, ImportError, LookupError, NameError, TypeError)


class HostError(Exception):
    """A failure that an operator can act on. Its text goes to the controller as it is."""


def describe(error: Exception) -> tuple[str, str]:
    """Return a message for the operator and, if the error can only be a bug in the agent, its traceback.

    Both are printed, and are stored in files that anybody on the host may read, so they must quote no secret.
    """
    if isinstance(error, OSError) and error.errno in UNWRITABLE:
        what = f"cannot write {error.filename or 'a file'}, since its disk is {UNWRITABLE[error.errno]}"
        return f"{what}; see `gaudi-fleet doctor`", ""
    if isinstance(error, (HostError, OSError)):
        return str(error), ""
    import traceback

    text = f": {error}" if isinstance(error, SAFE_TO_QUOTE) else ""
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"the agent failed unexpectedly with {type(error).__name__}{text}", frames
