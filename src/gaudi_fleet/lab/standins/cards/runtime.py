"""Stand-in for `habana-container-runtime`. It gives a new container the cards that it asks for, and then runs runc."""

from __future__ import annotations

import json
import os
import resource
import sys
from pathlib import Path
from typing import Any

from .readings import StandinCard, read_cards

# These variables select cards, and the first that is set wins. Each lists values of one attribute of a card.
SELECTORS = {
    "HABANA_VISIBLE_DEVICES": "index",
    "HABANA_VISIBLE_MODULES": "module_id",
    "HABANA_VISIBLE_PCI_BUS_IDS": "address",
}


def main() -> None:
    argv = sys.argv[1:]
    if "create" in argv:
        path = Path(argv[argv.index("--bundle") + 1], "config.json")
        spec = json.loads(path.read_text())
        add_cards(spec, read_cards("/sys"))
        _lower_limits(spec["process"])
        path.write_text(json.dumps(spec))
    elif "exec" in argv and "--process" in argv:  # `docker exec` asks for the container's limits again.
        path = Path(argv[argv.index("--process") + 1])
        process = json.loads(path.read_text())
        _lower_limits(process)
        path.write_text(json.dumps(process))
    os.execv("/usr/sbin/runc", ["runc", *argv])


def add_cards(spec: dict[str, Any], cards: list[StandinCard]) -> None:
    """Add the selected cards' device nodes and module ids to a container's OCI specification."""
    env = spec["process"]["env"]
    asked = {name: value for name, _, value in (entry.partition("=") for entry in env) if name in SELECTORS}
    if not asked:
        return
    if not (chosen := _select(asked, cards)):
        env.append('HABANA_RUNTIME_ERROR="no accelerators found"')
        return
    env.append("HABANA_VISIBLE_MODULES=" + ",".join(sorted(card.module_id for card in chosen)))
    # The host's own nodes are mounted, so that a lock on one shows in every container, as a busy card does.
    spec["mounts"] += [
        {"source": node, "destination": node, "type": "bind", "options": ["bind"]}
        for card in chosen
        for node in card.nodes
    ]


def _select(asked: dict[str, str], cards: list[StandinCard]) -> list[StandinCard]:
    for name, attribute in SELECTORS.items():
        if asked.get(name, "all") != "all":
            return [card for card in cards if str(getattr(card, attribute)) in asked[name].split(",")]
    return cards


def _lower_limits(process: dict[str, Any]) -> None:
    """Lower a container's resource limits to the machine's.

    The machine's root may lack CAP_SYS_RESOURCE, and `--ulimit memlock=-1` would then fail only in the lab.
    """
    for limit in process.get("rlimits", []):
        ceiling = resource.getrlimit(getattr(resource, limit["type"]))[1]
        if ceiling != resource.RLIM_INFINITY:
            limit.update(soft=min(limit["soft"], ceiling), hard=min(limit["hard"], ceiling))
