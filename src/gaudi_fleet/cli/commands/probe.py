"""`gaudi-fleet probe`: runs the probes (test requests with known answers) against a fleet's replicas or a URL."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import click

from gaudi_fleet.agent import probes
from gaudi_fleet.agent.model.probes import Choice, Mode, Result, Suite, Verdict
from gaudi_fleet.agent.model.reference import Reference
from gaudi_fleet.agent.model.replica import Phase
from gaudi_fleet.agent.probes.builtin.drift import TOKENIZER_REQUEST
from gaudi_fleet.agent.probes.probe import DriftBaseline
from gaudi_fleet.agent.queries.probe import run
from gaudi_fleet.cli.connect import connect, json_option
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.cli.url_options import api_key, read_reference
from gaudi_fleet.errors import FleetError, InputError, Problem, suggest
from gaudi_fleet.plan.references import supports_prompt_logprobs
from gaudi_fleet.spec.preview import preview
from gaudi_fleet.spec.reference_file import RECORD_ONE

RUNNING = (Phase.SERVING, Phase.HELD, Phase.FAILED, Phase.STALLED, Phase.PROBING)


@click.command("probe")
@click.argument("inventory", required=False, type=click.Path(exists=True, dir_okay=False))
@click.argument("service", required=False)
@click.option("--url", help="Any OpenAI-compatible server, in place of INVENTORY.")
@click.option("--recipe", help="With --url: what the server is meant to run.")
@click.option("--model", help="With --url: the name to ask for, if not the recipe's.")
@click.option("--api-key-env", metavar="NAME", help="With --url: the environment variable that holds its key.")
@click.option("--only", metavar="A,B", help="Run only these probes.")
@click.option("--fatal", is_flag=True, help="Also run the probes that can kill an unfixed engine.")
@click.option("--reference", metavar="FILE", type=Path, help="Compare with this file of `gaudi-fleet reference`.")
@json_option
def command(
    inventory: str | None,
    service: str | None,
    url: str | None,
    recipe: str | None,
    model: str | None,
    api_key_env: str | None,
    only: str | None,
    fatal: bool,
    reference: Path | None,
    as_json: bool,
) -> None:
    """Run the gate's probes against the live replicas, or a URL. Any failure exits 1, even one that only warns."""
    names = [name.strip() for name in only.split(",")] if only else None
    if reference and (names or not fatal):
        names = [*dict.fromkeys([*(names or ()), "drift"])]
    live = not (fatal or names)  # Assume that the server has users, even when it is given by URL.
    problems: list[Problem] = []
    if url and recipe and not inventory:
        engine = preview(recipe).engine
        suite = _select_probes(engine.suite, names, bool(reference))
        pinned = engine.reference.path if engine.reference else None
        trusted = read_reference(reference or pinned, suite.subject.model)
        found = {url: _probe_url(url, suite, model, api_key_env, live, trusted)}
    elif inventory and not (url or recipe or model or api_key_env):
        found, problems = _probe_fleet(inventory, service, names, live, fatal, reference)
    else:
        raise click.UsageError("give either INVENTORY, or --url with --recipe")

    for name, results in found.items():
        if reference and any(result.request == TOKENIZER_REQUEST for result in results):
            what = f"was recorded with another tokenizer than {name} has"
            raise InputError(Problem(str(reference), what, RECORD_ONE))
    passed = not problems and all(result.verdict is Verdict.PASS for results in found.values() for result in results)
    if as_json:
        print_json({"passed": passed, "results": found, "problems": problems})
    else:
        _show(found, problems)
    sys.exit(0 if passed else 1)


def _probe_url(
    url: str, suite: Suite, model: str | None, api_key_env: str | None, live: bool, reference: Reference | None
) -> tuple[Result, ...]:
    if not (url.startswith(("http://", "https://")) and url.isascii()):
        raise InputError(Problem("--url", f"{url} is not an HTTP address", "write it like http://host:8000"))
    suite = replace(suite, subject=replace(suite.subject, model=model or suite.subject.model))
    return probes.run(url, suite, live=live, api_key=api_key(api_key_env), baseline=DriftBaseline(reference))


def _probe_fleet(
    inventory: str, service: str | None, names: list[str] | None, live: bool, fatal: bool, reference: Path | None
) -> tuple[dict[str, tuple[Result, ...]], list[Problem]]:
    with connect(inventory) as hosts:
        if service and service not in hosts.fleet.services:
            raise InputError(Problem(service, "the fleet has no such service", suggest(service, hosts.fleet.services)))
        observed = hosts.observe()
        replicas = {" ".join(each.key): each for each in observed.replicas if service in (None, each.service)}
        if not replicas:
            raise FleetError(Problem(service or inventory, "has no replica to probe", "deploy first"))
        suites = {
            name: _select_probes(each.replica.current.suite, names, bool(reference)) for name, each in replicas.items()
        }
        models = sorted({suite.subject.model for suite in suites.values()})
        trusted = {model: read_reference(reference, model) for model in models}

        def probe(name: str) -> tuple[Result, ...]:
            existing = replicas[name]
            if existing.status.phase not in RUNNING:
                raise FleetError(Problem(name, f"is {existing.status.phase.value}, and cannot be probed"))
            at_risk = existing.gate_open and not supports_prompt_logprobs(observed, existing)
            # The drift probe could crash all of a service's replicas at once.
            if at_risk and "drift" in (names or ()) and not fatal:
                what = "is serving, and may not survive the drift probe, which needs the fix prompt-logprobs"
                raise FleetError(Problem(name, what, "hold it first, or add --fatal"))
            with hosts.second_link(existing.host) as link:
                call, suite = link.within(existing.replica.start_timeout).call, suites[name]
                return call(run, existing.replica.slot, suite, live, trusted[suite.subject.model])

        found, errors = hosts.each(replicas, probe, parallel=8)
    return found, [problem for error in errors.values() for problem in error.problems]


def _select_probes(suite: Suite, names: list[str] | None, has_reference: bool) -> Suite:
    """Keep only the probes that --only names. Such a probe runs even if it is set to off.

    With a reference, `drift` is turned on too, even for a replica whose deployed suite lacks that probe.
    """
    if has_reference and suite.subject.generates and not suite.running("drift"):
        others = {choice.name: choice for choice in suite.choices}
        drift = replace(others.pop("drift", Choice("drift", Mode.OFF)), mode=Mode.WARN)
        suite = replace(suite, choices=(*others.values(), drift))
    if names is None:
        return suite
    choices = {choice.name: choice for choice in suite.choices}
    if unknown := [name for name in names if name not in choices]:
        known = f"choose from {', '.join(choices)}"
        what = f"is not a probe of {suite.subject.model}"
        raise InputError(Problem("--only", f"{name} {what}", suggest(name, choices, known)) for name in unknown)
    chosen = (choice for choice in suite.choices if choice.name in names)
    return replace(suite, choices=tuple(replace(c, mode=Mode.WARN) if c.mode is Mode.OFF else c for c in chosen))


def _show(found: Mapping[str, tuple[Result, ...]], problems: list[Problem]) -> None:
    for name, results in found.items():
        click.echo(name)
        for result in results:
            text = f"{result.probe}: {result.measured}" if result.verdict is Verdict.PASS else str(result)
            click.secho(
                f"  {result.verdict.value:12} {text} [{result.seconds:.1f} s]",
                fg=None if result.verdict is Verdict.PASS else "red",
            )
    for problem in problems:
        click.secho(str(problem), fg="red")
