"""Benchmarks any OpenAI-compatible server directly, by its URL."""

from __future__ import annotations

from functools import partial
from urllib.parse import urlsplit

from gaudi_fleet.agent.probes import load
from gaudi_fleet.agent.probes.failures import InvalidReply
from gaudi_fleet.agent.probes.http import Transport
from gaudi_fleet.agent.probes.load import Load, LoadRound
from gaudi_fleet.bench import interrupts
from gaudi_fleet.bench.dialect import Negotiator
from gaudi_fleet.bench.model import BenchTarget
from gaudi_fleet.bench.sweep import Send
from gaudi_fleet.errors import FleetError, InputError, Problem

LISTING_SECONDS = 10


def open_server(url: str, model: str | None, api_key: str | None) -> tuple[BenchTarget, Send]:
    """Ask the server for its models, and return its description and a function that sends it a round."""
    check_url(url)
    transport = Transport(url, api_key)
    try:
        listed = _models(transport)
    except InvalidReply as failure:
        if model is None:
            hint = f"check {failure.suspect or 'the URL'}; if it only lacks this list, give --model"
            raise FleetError(Problem(url, f"GET /v1/models got {failure.got}", hint)) from None
        listed = {}
    model = model or next(iter(listed), None)
    if model is None:
        raise InputError(Problem(url, "lists no model", "name one with --model"))
    return BenchTarget(url, model, listed.get(model)), Negotiator(partial(_send, transport))


def check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and parts.path.isascii()
    except ValueError:
        valid = False
    if "@" in url or "?" in url:  # The URL is saved in the results, so it must hold no secret.
        raise InputError(Problem("--url", "must hold no login and no query", "give a key with --api-key-env"))
    if not valid:
        raise InputError(Problem("--url", f"{url} is not an HTTP address", "write it like http://host:8000"))


def _models(transport: Transport) -> dict[str, int | None]:
    """Return the server's models, each with its context length if the server gives it."""
    cards = transport.json("/v1/models", None, LISTING_SECONDS).get("data")
    return {
        card["id"]: card["max_model_len"] if isinstance(card.get("max_model_len"), int) else None
        for card in (cards if isinstance(cards, list) else ())
        if isinstance(card, dict) and isinstance(card.get("id"), str)
    }


def _send(transport: Transport, wanted: Load) -> LoadRound:
    interrupts.check()
    done = load.run(transport, wanted, interrupts.pending)
    interrupts.check()
    return done
