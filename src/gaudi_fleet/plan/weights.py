"""Which files of its model a service needs, and how much of that a host still lacks."""

from __future__ import annotations

import re

from gaudi_fleet.agent.ledger import FileChoice
from gaudi_fleet.agent.paths import IN_MODEL
from gaudi_fleet.agent.survey import Survey
from gaudi_fleet.plan.model import Target
from gaudi_fleet.spec.model import Service, spell


def choice_of(service: Service) -> FileChoice:
    """Return the service's load format, its `extra_files`, and the model's files that its launch names."""
    launch = service.launch
    arguments = " ".join(spell(word, launch.env) for word in launch.args)
    formats = re.findall(r"(?<!\S)--load[-_]f\w*[= ](\S+)", arguments)  # vLLM accepts a flag cut short.
    text = " ".join((arguments, *launch.env.values(), *launch.setup))
    named = (path.rstrip("/") for path in re.findall(rf"{re.escape(IN_MODEL)}/([\w.*/+-]+)", text))
    extra = {*service.extra_files, *(f"{path}*" for path in named if path)}
    return FileChoice(formats[-1].lower() if formats else FileChoice.load_format, tuple(sorted(extra)))


def must_fetch(survey: Survey, target: Target) -> bool:
    if (folder := target.release.weights) is None:
        return False
    if folder not in survey.weights:
        return True
    fetched = survey.fetched_weights.get(folder)
    # A rollback's release has served from this folder, and the fleet file describes another release.
    return not (fetched is None or target.rollback or fetched.covers(choice_of(target.service)))


def bytes_to_fetch(survey: Survey, target: Target) -> int:
    if not must_fetch(survey, target):
        return 0
    folder, load_format = str(target.release.weights), choice_of(target.service).load_format
    there = survey.partial_weights.get(folder, 0)
    if (fetched := survey.fetched_weights.get(folder)) and fetched.covers(FileChoice(load_format)):
        there = fetched.size
    return max(target.weights_size - there, 0)
