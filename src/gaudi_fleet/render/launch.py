"""Renders launch.sh, the script that starts vLLM inside its container, and adds our default variables and flags."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import PurePosixPath

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.timers import SHUTDOWN_TIMEOUT
from gaudi_fleet.render.templates import render
from gaudi_fleet.spec.caches import GRAPH_CACHE
from gaudi_fleet.spec.model import Launch, Word

# A recipe or a service can override these, and a service's null removes one. A change here restarts every engine.
DEFAULT_ENV = {
    "HABANA_LOGS": paths.IN_LOGS,
    "HF_HUB_OFFLINE": "1",  # Without it, vLLM asks the hub at every start, even with the weights on disk.
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    # The bridge appends $RANK to the path, or 0 without it, hence the last slash. `True` would wipe the cache at
    # every start.
    GRAPH_CACHE: f"{paths.IN_GRAPHS}/,False,16384",
    # One cold step that compiles several graphs can outlast vLLM's default of 300 s. The watchdog catches real hangs.
    "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": "3600",
}
# Behind the front door, balancers judge a request's `model` and the engine takes any, so a new name restarts nothing.
FRONT_DOOR_ENV = {"VLLM_SKIP_MODEL_NAME_VALIDATION": "1"}
COUNTER = PurePosixPath(paths.IN_COUNTER)


@dataclass(frozen=True)
class Command:
    """The environment, model folder and arguments of `vllm serve`."""

    env: dict[str, str]
    folder: Word
    args: tuple[Word, ...]


def command_of(launch: Launch) -> Command:
    """Add gaudi-fleet's default variables and its own flags to a service's launch settings."""
    names = launch.served_names[:1] if launch.front_door else launch.served_names
    ours: tuple[str, ...] = ("--served-model-name", *names, "--shutdown-timeout", str(SHUTDOWN_TIMEOUT))
    ours += ("--middleware", f"{COUNTER.stem}.Middleware") if launch.front_door else ()
    defaults = {name: value for name, value in DEFAULT_ENV.items() if name not in launch.removed_env}
    moved = {GRAPH_CACHE: launch.graph_cache} if launch.graph_cache else {}
    return Command(
        env={**defaults, **launch.env, **moved, **(FRONT_DOOR_ENV if launch.front_door else {})},
        folder=launch.source or (paths.IN_MODEL,),
        args=(*launch.args, *((word,) for word in ours)),
    )


def counter_of(launch: Launch) -> bytes:
    """Return the code of the middleware that counts usage, or nothing for an engine that has none."""
    path = resources.files("gaudi_fleet") / "agent/container_scripts/count_usage.py"
    return path.read_bytes() if launch.front_door else b""


def cookbook_of(launch: Launch) -> Mapping[str, bytes]:
    """Return all the files that the container finds below $COOKBOOK."""
    counter = counter_of(launch)
    return {**launch.files, str(COUNTER.relative_to(paths.IN_COOKBOOK)): counter} if counter else launch.files


def launch_script(launch: Launch, image: str) -> str:
    return render("launch.sh", launch=launch, command=command_of(launch), image=image, counter=COUNTER)
