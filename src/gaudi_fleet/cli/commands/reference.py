"""`gaudi-fleet reference`: saves a trusted vLLM server's tokens and logprobs to a file, as a baseline.

The drift probe compares other engines with that file to detect numerical drift.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import click

from gaudi_fleet.agent.probes.builtin import drift
from gaudi_fleet.agent.probes.failures import failure_of
from gaudi_fleet.agent.probes.http import Transport
from gaudi_fleet.agent.probes.numerics.judging import pooled
from gaudi_fleet.bench.files import check_free, write_whole
from gaudi_fleet.bench.url import check_url
from gaudi_fleet.cli.output import print_json
from gaudi_fleet.cli.url_options import api_key, json_option
from gaudi_fleet.errors import FleetError, InputError, Problem
from gaudi_fleet.spec import recipe_suite, reference_file


@click.command("reference")
@click.option("--url", required=True, help="A vLLM server that you trust.")
@click.option("--recipe", required=True, help="What the server runs.")
@click.option("--out", required=True, metavar="FILE", type=Path, help="The file to write.")
@click.option("--model", help="The name to ask for, if not the recipe's.")
@click.option("--api-key-env", metavar="NAME", help="The environment variable that holds its key.")
@json_option
def command(url: str, recipe: str, out: Path, model: str | None, api_key_env: str | None, as_json: bool) -> None:
    """Record a trusted server's tokens and logprobs, for the drift probe to compare others with.

    It asks for prompt_logprobs, which can kill a vllm-gaudi that lacks the fix prompt-logprobs.
    """
    check_url(url)
    check_free([out])
    transport, subject = Transport(url, api_key(api_key_env)), recipe_suite(recipe).subject
    if not subject.generates:
        raise InputError(Problem(recipe, "serves embeddings or scores, and a reference is of a model that generates"))
    click.echo(f"recording from {url}", err=True)
    try:
        recorded = drift.record(transport, replace(subject, model=model or subject.model))
        drift.require_steady(recorded)
    except Exception as error:
        failure = failure_of(error)
        raise FleetError(Problem(url, str(failure), failure.suspect and f"suspect {failure.suspect}")) from None
    write_whole(out, reference_file.text_of(replace(recorded, model=subject.model, source=url)))
    if as_json:
        noise = pooled(passage.noise for passage in recorded.passages)
        print_json({"file": str(out), "model": subject.model, "passages": len(recorded.passages), "noise": noise})
    else:
        click.echo(f"wrote {out}: {len(recorded.passages)} passages; against itself, {drift.summary(recorded)}")
