"""Rebuilds a valid Harmony message header when gpt-oss has abandoned one header and begun another."""

import re

RECIPIENT = re.compile(r"to=([\w.-]+)")
CHANNEL = re.compile(r"<\|channel\|>(analysis|commentary|final)")


def repaired(broken: str, *, is_json: bool) -> str:
    """Return the header for the payload that follows. Only JSON is taken for a call's arguments, and never prose."""
    recipients, channels = RECIPIENT.findall(broken), CHANNEL.findall(broken)
    if recipients and is_json:
        # The second header usually names none. If it does, the payload was written for that one.
        return f"<|channel|>commentary to={recipients[-1]} <|constrain|>json<|message|>"
    return f"<|channel|>{channels[-1] if channels else 'final'}<|message|>"
