"""Renders launch.sh, the script that starts vLLM inside a release's container."""

from __future__ import annotations

from dataclasses import dataclass

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.timers import SHUTDOWN_TIMEOUT
from gaudi_fleet.render.templates import render
from gaudi_fleet.spec.model import Launch, Word

# A recipe or a service can override these, and a service's null removes one. A change here restarts every engine.
DEFAULT_ENV = {
    "HABANA_LOGS": paths.IN_LOGS,
    "HF_HUB_OFFLINE": "1",  # Without it, vLLM asks the hub at every start, even with the weights on disk.
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    # The bridge appends $RANK to the path, or 0 without it, hence the last slash. `True` would wipe the cache at
    # every start.
    "PT_HPU_RECIPE_CACHE_CONFIG": f"{paths.IN_GRAPHS}/,False,16384",
    # One cold step that compiles several graphs can outlast vLLM's default of 300 s. The watchdog catches real hangs.
    "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": "3600",
}
# Behind the front door, balancers judge a request's `model` and the engine takes any, so a new name restarts nothing.
FRONT_DOOR_ENV = {"VLLM_SKIP_MODEL_NAME_VALIDATION": "1"}


@dataclass(frozen=True)
class Command:
    """The environment, model folder and arguments of `vllm serve`."""

    env: dict[str, str]
    folder: Word
    args: tuple[Word, ...]


def command_of(launch: Launch) -> Command:
    """Add gaudi-fleet's default variables and its own flags to a service's launch settings."""
    names = launch.served_names[:1] if launch.front_door else launch.served_names
    ours = ("--served-model-name", *names, "--shutdown-timeout", str(SHUTDOWN_TIMEOUT))
    defaults = {name: value for name, value in DEFAULT_ENV.items() if name not in launch.removed_env}
    return Command(
        env={**defaults, **launch.env, **(FRONT_DOOR_ENV if launch.front_door else {})},
        folder=launch.source or (paths.IN_MODEL,),
        args=(*launch.args, *((word,) for word in ours)),
    )


def launch_script(launch: Launch, image: str) -> str:
    return render("launch.sh", launch=launch, command=command_of(launch), image=image)
