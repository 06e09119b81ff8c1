"""The script that a release's container runs."""

from __future__ import annotations

from dataclasses import dataclass

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.timers import SHUTDOWN_TIMEOUT
from gaudi_fleet.render.templates import render
from gaudi_fleet.spec.model import Launch, Word


def launch_script(launch: Launch, image: str) -> str:
    return render("launch.sh", launch=launch, command=command_of(launch), image=image)


# A recipe's or a service's value wins, and a service's null removes one. A change here restarts engines.
DEFAULT_ENV = {
    "HABANA_LOGS": paths.IN_LOGS,
    "HF_HUB_OFFLINE": "1",  # or vLLM asks the hub at every start, even with the weights on disk
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    # The bridge appends $RANK to the path, or 0 without it, hence the last slash. `True` would wipe the cache at
    # every start.
    "PT_HPU_RECIPE_CACHE_CONFIG": f"{paths.IN_GRAPHS}/,False,16384",
    # vLLM's own 300 s can pass while one cold step compiles several graphs. The watchdog deals with real hangs.
    "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": "3600",
}


@dataclass(frozen=True)
class Command:
    """The launch as the container runs it."""

    env: dict[str, str]
    folder: Word
    args: tuple[Word, ...]


def command_of(launch: Launch) -> Command:
    ours = ("--served-model-name", *launch.served_names, "--shutdown-timeout", str(SHUTDOWN_TIMEOUT))
    defaults = {name: value for name, value in DEFAULT_ENV.items() if name not in launch.removed_env}
    return Command(
        env={**defaults, **launch.env},
        folder=launch.source or (paths.IN_MODEL,),
        args=(*launch.args, *((word,) for word in ours)),
    )
