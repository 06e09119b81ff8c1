"""Decides which files of its model a service needs, and how much of that a host must still download."""

from __future__ import annotations

import re

from gaudi_fleet.agent.model.ledger import FileChoice
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.agent.paths import IN_MODEL
from gaudi_fleet.plan.model import Target
from gaudi_fleet.spec.model import Service, expand

AUTO = "auto"
MISTRAL_WEIGHTS = "consolidated*.safetensors"  # The download script, which can import nothing of ours, has it too.


def choice_of(service: Service) -> FileChoice:
    """Return which files to download: by the load format, `extra_files`, and any that the launch command names."""
    launch = service.launch
    arguments = " ".join(expand(word, launch.env) for word in launch.args)
    load_format, config_format, tokenizer_mode = (
        _value_of(flag, arguments) for flag in ("load[-_]f", "config[-_]f", "tokenizer[-_]m")
    )
    text = " ".join((arguments, *launch.env.values(), *launch.setup))
    named = (path.rstrip("/") for path in re.findall(rf"{re.escape(IN_MODEL)}/([\w.*/+-]+)", text))
    extra = {*service.extra_files, *(f"{path}*" for path in named if path)}
    if load_format not in (AUTO, "mistral") and AUTO in (config_format, tokenizer_mode):
        # vLLM takes Mistral's configuration and tokenizer wherever it sees these files, even if it loads others.
        # Without them, one release would answer differently on a host whose folder has them for another service.
        extra.add(MISTRAL_WEIGHTS)
    return FileChoice(load_format, tuple(sorted(extra)))


def _value_of(flag_start: str, arguments: str) -> str:
    """Return the value of a flag whose default is `auto`. vLLM accepts a flag cut short, and takes the last one."""
    values: list[str] = re.findall(rf"(?<!\S)--{flag_start}\w*[= ](\S+)", arguments)
    return values[-1].lower() if values else AUTO


def must_fetch(survey: Survey, target: Target) -> bool:
    """Whether a host lacks the target's weights, or has only a selection of files that does not cover them."""
    if (folder := target.release.weights) is None:
        return False
    if folder not in survey.weights:
        return True
    fetched = survey.fetched_weights.get(folder)
    # A rollback's release has served from this folder, and the fleet file describes another release.
    return not (fetched is None or target.rollback or fetched.covers(choice_of(target.service)))


def bytes_to_fetch(survey: Survey, target: Target) -> int:
    """Return the size of the target's weights, less what the host already has of them."""
    if not must_fetch(survey, target):
        return 0
    folder, load_format = str(target.release.weights), choice_of(target.service).load_format
    present = survey.partial_weights.get(folder, 0)
    if (fetched := survey.fetched_weights.get(folder)) and fetched.covers(FileChoice(load_format)):
        present = fetched.size
    return max(target.weights_size - present, 0)
