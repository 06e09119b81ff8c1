"""Times what our usage-counting middleware adds to each token in vLLM's API server.

To time the middleware alone, the outputs go to a fake of vLLM's output collector, which does nothing with them. They
are sent with and without the middleware's patch of that collector.
"""

import asyncio
import os
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.container_scripts import count_usage
from gaudi_fleet.agent.host import usage
from gaudi_fleet.lab.standins.engine import middleware

REQUESTS, TOKENS, REPEATS = 2000, 256, 5
OUTPUTS = [
    SimpleNamespace(
        outputs=[SimpleNamespace(token_ids=[number])],
        prompt_token_ids=range(1000),
        num_cached_tokens=0,
        finished=number == TOKENS - 1,
    )
    for number in range(TOKENS)
]


async def stream(scope, receive, send):
    collector = middleware.RequestOutputCollector(aggregate=True)
    for output in OUTPUTS:
        collector.put(output)


async def seconds_for_a_token(app):
    """Return the processor time per token. All threads count, so writing each request's usage line is included."""
    scope, began = {"type": "http", "headers": [(b"host", b"engine"), (b"x-gaudi-key", b"search")]}, time.process_time()
    for _ in range(REQUESTS):
        await app(scope, None, None)
        await asyncio.sleep(0.001)  # Otherwise many requests would share one write.
    return (time.process_time() - began) / (REQUESTS * TOKENS)


def best(app):
    return min(asyncio.run(seconds_for_a_token(app)) for _ in range(REPEATS))


def main():
    with tempfile.TemporaryDirectory() as folder:
        paths.USAGE, os.environ[count_usage.FOLDER_VARIABLE] = Path(folder), f"{folder}/llm"
        plain = best(stream)
        counting = best(middleware.wrap(stream, [f"{count_usage.__name__}.Middleware"]))
        time.sleep(0.5)
        (counted,) = usage.read(0, None).services["llm"]
    assert counted.output_tokens == REPEATS * REQUESTS * TOKENS
    print(f"counting: {(counting - plain) * 1e6:.2f} µs a token, in streams of {TOKENS}")


if __name__ == "__main__":
    main()
