"""The command line of the agent, gaudi-fleet's program on each host.

systemd units run these commands, except `session`, which the operator's machine runs over SSH.
"""

from __future__ import annotations

import importlib
import sys

from .errors import HostError, describe

# The module and function of each command, as strings so that only one is imported. Units that are installed on hosts
# call the commands by these names.
COMMANDS = {
    "access-log": ("access_log", "serve"),
    "ejector": ("ejector.daemon", "serve"),
    "engine-start": ("engine", "start"),
    "engine-stop": ("engine", "stop"),
    "engine-clean-up": ("engine", "clean_up"),
    "gate": ("gate.daemon", "serve"),
    "job": ("rpc.job_runner", "work"),
    "resume-swaps": ("jobs.swap", "resume_all"),
    "save-balancer-state": ("host.haproxy", "save_state"),
    "session": ("rpc.server", "serve"),
}


def main(argv: list[str]) -> None:
    if not argv or argv[0] not in COMMANDS:
        sys.exit(f"usage: agent.pyz {{{','.join(COMMANDS)}}} [NAME]")
    module, function = COMMANDS[argv[0]]
    try:
        getattr(importlib.import_module(f"{__package__}.{module}"), function)(*argv[1:])
    except (HostError, OSError) as error:
        sys.exit(describe(error)[0])
