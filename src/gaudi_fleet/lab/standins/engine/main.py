"""Runs the fake `vllm serve MODEL FLAGS...`: starts it, and shuts it down as vLLM does after a signal or a crash."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path

from . import arguments, cors, middleware, web
from .core import Core
from .launch import EngineLaunch, acquire_cards, prepare
from .routes import Routes

TICK = 0.05
IDLE_TICK = 0.5  # how often an idle engine rereads its file of injected faults, in seconds
LINGER = 0.7  # seconds from closing its port to exiting, as recorded after the death of a core
CRASH = "RuntimeError: [Rank:0] FATAL ERROR :: MODULE:PT_DEVMEM Allocation failed for size::469762048 (448)MB"
PIXTRAL = (
    "ImportError: cannot import name 'PixtralRotaryEmbedding' from 'transformers.models.pixtral.modeling_pixtral' "
    "(/usr/local/lib/python3.12/dist-packages/transformers/models/pixtral/modeling_pixtral.py)"
)


def main() -> int:
    started = time.time()
    identity = json.loads(Path(os.environ.get("STANDIN_CONFIG", "/etc/standin-engine.json")).read_text())
    if sys.argv[1:] in (["--version"], ["-v"]):
        print(identity["version"])
        return 0
    transformers = tuple(map(int, identity.get("transformers", "0.0").split(".")[:2]))
    if identity["version"] == "0.26.0" and transformers >= (5, 17):
        raise SystemExit(PIXTRAL)  # The plugin imports vLLM's Pixtral when it registers, before any flag is read.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Real vLLM loses a SIGTERM that comes while it starts.
    launch = prepare(arguments.parse(sys.argv[1:], identity["version"], identity.get("port")), identity)
    print(f"INFO stand-in for vLLM {launch.version}, with no model: loading {launch.model}", flush=True)
    if launch.flags.api_key and launch.version == "0.26.0":  # That version logs a key that is given as a flag.
        print(f"INFO non-default args: {{'api_key': {launch.flags.api_key}}}", flush=True)
    if identity.get("cards", True):
        acquire_cards(launch.flags)
    time.sleep(float(os.environ.get("STANDIN_START_SECONDS", "0.3")))
    if "crash-at-start" in launch.faults:
        raise SystemExit(f"{CRASH}\nRuntimeError: Engine core initialization failed. See root cause above.")
    asyncio.run(_serve(launch, started))
    return 0  # vLLM exits 0 after an engine crash too.


async def _serve(launch: EngineLaunch, started: float) -> None:
    core = Core(launch, started, Path(os.environ.get("STANDIN_FAULTS_FILE", "/tmp/standin-faults")))
    app = middleware.wrap(cors.allow_any_origin(web.application(Routes(core).answer)), launch.flags.middleware or ())
    server = web.Server(app, {"X-Standin-Started": f"{started:.6f}"})
    terminated = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, terminated.set)
    try:
        await server.listen(launch.flags.host or "0.0.0.0", launch.port)
    except OSError as error:
        raise SystemExit(f"OSError: [Errno {error.errno}] {os.strerror(error.errno or 0)}") from None
    print("INFO Application startup complete.", flush=True)
    while not (terminated.is_set() or core.dead):
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(terminated.wait(), TICK if core.pending else IDLE_TICK)
        core.refresh()
    core.closed, crashed = True, core.dead
    grace = launch.flags.shutdown_timeout or 0
    if grace and launch.version != "0.26.0":  # Version 0.26.0 closes its port at once.
        await _drain(core, grace)
        grace = TICK
    server.stop_listening()
    if grace:
        await _drain(core, grace)
        core.dead = True
    core.frozen = True  # Without --shutdown-timeout, streams hang in silence for as long as their clients wait.
    while server.busy:
        await asyncio.sleep(TICK)
    await asyncio.sleep(LINGER if crashed else 0)
    print("INFO Application shutdown complete.", flush=True)


async def _drain(core: Core, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while core.pending and not core.dead and time.monotonic() < deadline:
        await asyncio.sleep(TICK)
        core.refresh()
