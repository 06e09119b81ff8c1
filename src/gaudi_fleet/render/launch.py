"""The script that a release's container runs."""

from __future__ import annotations

from gaudi_fleet.plan.release import command_of
from gaudi_fleet.render.templates import render
from gaudi_fleet.spec.model import Launch


def launch_script(launch: Launch, image: str) -> str:
    return render("launch.sh", launch=launch, command=command_of(launch), image=image)
