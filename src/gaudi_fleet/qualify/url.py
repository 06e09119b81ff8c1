"""Connects the acceptance checks of `gaudi-fleet qualify` to any vLLM server that is given by its URL."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from gaudi_fleet.agent import probes
from gaudi_fleet.agent.model.probes import EngineFeatures, Suite
from gaudi_fleet.agent.probes import stress
from gaudi_fleet.agent.probes.failures import InvalidReply
from gaudi_fleet.agent.probes.http import Transport
from gaudi_fleet.agent.probes.probe import DriftBaseline
from gaudi_fleet.bench import interrupts
from gaudi_fleet.bench.model import BenchTarget
from gaudi_fleet.bench.url import LISTING_SECONDS, open_server
from gaudi_fleet.qualify.model import Candidate
from gaudi_fleet.spec import recipe_suite, recipes, reference_file
from gaudi_fleet.spec.preview import preview

T = TypeVar("T")


def candidate_at(url: str, recipe: str | None, model: str | None, api_key: str | None) -> Candidate:
    engine = preview(recipe).engine if recipe else None
    suite, pinned = (engine.suite, engine.reference) if engine else (None, None)
    baseline = DriftBaseline(reference_file.read(pinned.path, suite.subject.model) if suite and pinned else None)
    target, send = open_server(url, model or (suite.subject.model if suite else None), api_key)
    suite = suite or _guess_suite(target)
    subject, transport = replace(suite.subject, model=target.model), Transport(url, api_key)
    versions = {"recipe": recipe} if recipe else {}
    with contextlib.suppress(InvalidReply, LookupError):
        versions["vllm"] = transport.redact(str(transport.json("/version", None, LISTING_SECONDS)["version"]))
    run_probes = partial(probes.run, url, api_key=api_key, cancelled=interrupts.pending, baseline=baseline)
    return Candidate(
        replace(target, model=suite.subject.model),
        replace(suite, subject=subject),
        versions,
        probe=lambda chosen: _whole(run_probes(chosen)),
        stress=lambda name, seconds: _whole(stress.run(transport, subject, name, seconds, interrupts.pending)),
        send=lambda wanted: send(replace(wanted, model=target.model)),
        redact=transport.redact,
    )


def _guess_suite(target: BenchTarget) -> Suite:
    """Return the probes of the recipe that is named like the server's model, or else those of any chat model."""
    if target.model not in recipes.catalogue([Path.cwd()]):
        return probes.choose(EngineFeatures(target.model, target.context))
    suite = recipe_suite(target.model)
    return replace(suite, subject=replace(suite.subject, context=target.context))


def _whole(result: T) -> T:
    """Return a check's result, unless an interruption has cut it short."""
    interrupts.check()
    return result
