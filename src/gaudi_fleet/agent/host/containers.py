"""Builds the `docker run` command of an engine, and runs an image's Python in temporary containers with no cards."""

from __future__ import annotations

import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .. import container_scripts, paths, process, text
from ..model.cards import Card
from ..model.mounts import is_below, mount_of, target_of
from ..model.replica import Release, Replica, graph_cache
from ..rpc import job_runner

# What fixes/apply_all.py prints if the image has the cookbook's patches built in.
COOKBOOK_FIXES_FOUND = "already changed by the cookbook's pack"


def engine_command(replica: Replica, release: Release, cards: Sequence[Card]) -> list[str]:
    """Return the `docker run` command that starts a replica's release on these cards."""
    env = {
        # The runtime's network hook reads only the indexes, and PyTorch only the module ids.
        "HABANA_VISIBLE_DEVICES": ",".join(str(card.index) for card in cards),
        "HABANA_VISIBLE_MODULES": ",".join(str(card.module) for card in cards),
        "GAUDI_FLEET_PORT": str(paths.engine_port(replica.slot)),
        "VLLM_PORT": str(paths.internal_port(replica.slot)),
        "PYTHONFAULTHANDLER": "1",  # Python then prints its stack when native code crashes.
    }
    volumes = [
        *release_volumes(release),
        f"{paths.RELEASES / release.id / 'launch.sh'}:{paths.IN_LAUNCH}:ro",
        f"{graph_cache(replica)}:{paths.IN_GRAPHS}",
        f"{habana_logs(replica)}:{paths.IN_LOGS}",
        *([f"{paths.USAGE / replica.service}:{paths.IN_USAGE}"] if release.counter else []),
    ]
    return [
        *("docker", "run", "--name", paths.container(replica.name), "--pull=never", "--runtime=habana"),
        "--init",  # Without this, a dead engine can become a zombie that Docker cannot stop.
        "--log-driver=none",  # The journal gets the log through this client.
        *("--net=host", "--ipc=host", "--cap-add=sys_nice", "--user=0"),
        "--ulimit=memlock=-1",  # HCCL pins memory, and fails to start in a second process under Docker's own limit.
        "--ulimit=core=0",  # Docker allows core files of any size, and one crash can write 10 GB.
        *_numa(cards),
        *(f"--env={name}={value}" for name, value in env.items()),
        *(f"--volume={volume}" for volume in volumes),
        # This is not a login shell, because the .bashrc of the base image starts an sshd.
        *("--entrypoint=bash", release.image, paths.IN_LAUNCH),
    ]


def throwaway_command(name: str, image: str, *python_args: str, options: Iterable[str] = ()) -> list[str]:
    """Return the command that runs an image's Python with no cards, even where `habana` is the default runtime."""
    return [
        *("docker", "run", "--name", name, "--rm", "--interactive", "--pull=never", "--runtime=runc", "--user=0"),
        *options,
        *("--entrypoint=python3", image, *python_args),
    ]


def release_volumes(release: Release, folder: Path | None = None) -> list[str]:
    """Return the mounts of a release's fixes, weights and `mounts`. `folder` is its temporary folder during staging."""
    weights = [f"{release.weights}:{paths.IN_MODEL}:ro"] if release.weights else []
    own = _cookbook_volumes((folder or paths.RELEASES / release.id) / "cookbook", release.mounts)
    return [*own, *weights, *release.mounts]


def _cookbook_volumes(cookbook: Path, mounts: Sequence[str]) -> Iterator[str]:
    """Yield the mounts that put a release's files below $COOKBOOK, except where the service mounts something there.

    A model port (add-on code for one model) is installed in the image's own $COOKBOOK, which one mount of the whole
    folder would hide. So each of the release's folders is mounted separately, and so is each file below ports/.
    """
    theirs = [mount for mount in mounts if is_below(target_of(mount), paths.IN_COOKBOOK)]
    folders = (path for path in cookbook.glob("*") if path.name != "ports")
    port_files = (path for path in cookbook.glob("ports/**/*") if path.is_file())
    for path in sorted((*folders, *port_files)):
        target = f"{paths.IN_COOKBOOK}/{path.relative_to(cookbook)}"
        if not mount_of(target, theirs):
            yield f"{path}:{target}:ro"


def habana_logs(replica: Replica) -> Path:
    return paths.RUNS / replica.name / "habana"


def _numa(cards: Sequence[Card]) -> list[str]:
    """Return the option that binds the engine to the CPUs beside its cards, if they share a NUMA node.

    Memory is not bound. The kernel then prefers local memory, and a model of 235 GB can still use the other node's.
    """
    places = {(card.node, card.cpus) for card in cards}
    node, cpus = places.pop()
    return [f"--cpuset-cpus={cpus}"] if not places and node is not None and cpus else []


def python(
    image: str, *args: str, options: Iterable[str], stdin: str = "", timeout: float = 600
) -> subprocess.CompletedProcess[str]:
    """Run an image's Python in a temporary container, and return the result."""
    name = job_runner.container_name()
    process.attempt("docker", "rm", "--force", name)  # A job that was killed may have left one.
    done = process.attempt(*throwaway_command(name, image, *args, options=options), stdin=stdin, timeout=timeout)
    if done.returncode:
        process.attempt("docker", "rm", "--force", name)
    return done


def why_fixes_failed(done: subprocess.CompletedProcess[str]) -> str:
    """Say why fixes/apply_all.py could not patch vLLM in a container, and what to do."""
    if COOKBOOK_FIXES_FOUND in done.stdout:
        return (
            "it has the cookbook's own fixes built in; "
            "give the service `fixes: {pack: PATH}`, with the checkout that it was built from"
        )
    why = text.last_lines(done.stderr or done.stdout, 6) or "no output"
    return f"{why}; use an image or a pack that they were made for"


def script(name: str) -> tuple[str, str]:
    """Return the arguments with which Python runs a file of `container_scripts`."""
    import pkgutil

    source = pkgutil.get_data(container_scripts.__name__, f"{name}.py")
    assert source is not None
    return "-c", source.decode()
