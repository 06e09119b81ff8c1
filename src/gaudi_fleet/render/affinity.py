"""Keeping a conversation on the replica that has its prefix cached.

A request's key falls into one of a fixed number of buckets, and each bucket has a home. No balancer keeps state, so
all of them agree, and a reload forgets nothing.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

BUCKETS = 1024
BUFFER = 1 << 20  # about twice a full context of 128K tokens

# HAProxy's json_query fails on arrays, on \u escapes and on a body that is cut off, so these match the raw text.
# Inside a JSON string every quote is escaped, so `"role": "user"` can only be the real thing.
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_REST_OF_OBJECT = rf'((?:[^{{}}"]++|{_STRING}|\{{(?2)\}})*+)'
_UP_TO_FIRST_USER_MESSAGE = rf'(?s)"(?:messages|input)"\s*:(.*?"role"\s*:\s*"user"{_REST_OF_OBJECT})'
_START_OF_PROMPT = r'"(?:prompt|input)"\s*:\s*"((?:[^"\\]|\\.){1,512}+)'
OPENINGS = f"{_UP_TO_FIRST_USER_MESSAGE} \\1\n{_START_OF_PROMPT} \\1\n"


def homes(servers: Iterable[str]) -> str:
    """A map for HAProxy, by rendezvous hashing: a server that comes or goes moves only its own buckets."""
    bids = {server: memoryview(hashlib.shake_128(server.encode()).digest(4 * BUCKETS)).cast("I") for server in servers}
    winners = (max(zip(column, bids, strict=True))[1] for column in zip(*bids.values(), strict=True))
    return "".join(f"{bucket} {server}\n" for bucket, server in enumerate(winners))
