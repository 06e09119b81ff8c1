"""Loads and renders the Jinja2 templates in `templates/`, with the filters and globals that all of them use."""

from __future__ import annotations

import functools
import importlib.resources
import math

import jinja2

from gaudi_fleet.agent import paths
from gaudi_fleet.render import quoting

# How a unit runs the agent. Python passes over an archive that is missing or cut short, and so comes to the copy. The
# links are resolved at once, because an upgrade may move them while the process still has modules to import.
LAUNCHER = (
    "import os, sys; sys.path[:0] = map(os.path.realpath, sys.argv[1:3]); "
    "from gaudi_agent.main import main; main(sys.argv[3:])"
)
AGENT_COMMAND = f'/usr/bin/python3 -I -c "{LAUNCHER}" {paths.AGENT} {paths.AGENT_COPY}'


def render(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.j2").render(values)


def verbatim(path: str) -> str:
    """Return a file under `templates/` that goes to hosts as it is."""
    return (importlib.resources.files("gaudi_fleet") / "templates" / path).read_text(encoding="utf-8")


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("gaudi_fleet"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters |= {
        "shell": quoting.shell,
        "word": quoting.shell_word,
        "ms": lambda s: f"{math.ceil(s * 1000)}ms",
    }
    environment.globals |= {"paths": paths, "agent": AGENT_COMMAND}
    return environment
