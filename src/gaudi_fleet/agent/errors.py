"""Failures on a host, and how they are told to the controller."""

from __future__ import annotations


class HostError(Exception):
    """A failure that an operator can act on. Its text goes to the controller as it is."""


def describe(error: Exception) -> tuple[str, str]:
    """Return a message for the operator and, if the error can only be a bug in the agent, its traceback."""
    if isinstance(error, (HostError, OSError)):
        return str(error), ""
    import traceback

    message = f"the agent failed unexpectedly with {type(error).__name__}: {error}"
    return message, "".join(traceback.format_exception(error))
