"""Renders the HAProxy maps that keep a conversation on the replica which has its prefix cached.

A request's key is its session id or the opening of its conversation. The key is hashed into one of a fixed number of
buckets, and each bucket has a home replica. No balancer keeps state, so all of them agree, and a reload loses nothing.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

BUCKETS = 1024
DRAWS = 10_000  # The rest of the hash is one of this many numbers, of which a canary with a share gets the lowest.
BUFFER = 1 << 20  # HAProxy's request buffer in bytes, about twice a full context of 128K tokens

# HAProxy's json_query fails on arrays, on \u escapes and on a body that is cut off, so these match the raw text.
# Inside a JSON string every quote is escaped, so `"role": "user"` can only be a real key and value.
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_REST_OF_OBJECT = rf'((?:[^{{}}"]++|{_STRING}|\{{(?2)\}})*+)'
_UP_TO_FIRST_USER_MESSAGE = rf'(?s)"(?:messages|input)"\s*:(.*?"role"\s*:\s*"user"{_REST_OF_OBJECT})'
_START_OF_PROMPT = r'"(?:prompt|input)"\s*:\s*"((?:[^"\\]|\\.){1,512}+)'
# This is a map of regular expressions, which extract the opening of a chat or a completion from a request's body.
OPENINGS = f"{_UP_TO_FIRST_USER_MESSAGE} \\1\n{_START_OF_PROMPT} \\1\n"


def homes(servers: Iterable[str]) -> str:
    """Return the map from bucket to server.

    It uses rendezvous hashing, so that adding or removing a server moves only that server's buckets.
    """
    scores = {
        server: memoryview(hashlib.shake_128(server.encode()).digest(4 * BUCKETS)).cast("I") for server in servers
    }
    winners = (max(zip(column, scores, strict=True))[1] for column in zip(*scores.values(), strict=True))
    return "".join(f"{bucket} {server}\n" for bucket, server in enumerate(winners))
