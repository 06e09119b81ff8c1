"""Defines the settings and results of a sweep, which is one run of `gaudi-fleet bench`.

`Results` is a file format, so a field added later needs a default.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

FORMAT = 1


@dataclass(frozen=True)
class Settings:
    concurrency: tuple[int, ...] | None = None  # None doubles the streams until the server is saturated
    contexts: tuple[int, ...] | None = None  # None uses the defaults, and then searches for the limit
    output_tokens: int = 128
    rounds: int = 3
    shared_prefix: float = 0
    latency_target: float = 2
    price: float | None = None
    timeout: float = 900


@dataclass(frozen=True)
class BenchTarget:
    """The server that is measured."""

    name: str  # a URL, or a host and a replica
    model: str
    context: int | None = None  # the context length that the server declares
    release: str | None = None
    image: str | None = None  # the image's label


@dataclass(frozen=True)
class Row:
    """The figures for one context length at one concurrency, either during warm-up (cold) or after it (warm).

    Rates are in tokens per second and times in seconds. None means that the figure could not be measured.
    """

    context: int
    concurrency: int
    warm: bool
    requests: int
    errors: int
    prompt_tokens: float | None = None
    cached_tokens: float | None = None
    output_tokens: float | None = None
    ttft_p50: float | None = None
    ttft_p95: float | None = None
    ttft_p99: float | None = None
    prefill_stream: float | None = None
    prefill_replica: float | None = None
    decode_stream: float | None = None
    decode_replica: float | None = None
    throughput: float | None = None
    tokens_per_dollar: float | None = None
    client_limited: bool = False
    error: str = ""  # the most frequent error
    by_round: Mapping[str, tuple[float, ...]] = field(default_factory=dict)  # each round's values, to estimate noise


@dataclass(frozen=True)
class ContextSummary:
    """The conclusions from the warm rows of one context length. The three after `context` are concurrencies."""

    context: int
    saturation: int | None
    within_target: int | None
    client_limit: int | None
    peak_throughput: float | None
    tokens_per_dollar: float | None  # at `within_target`


@dataclass(frozen=True)
class Limit:
    """The longest prompt accepted and the shortest refused, in tokens, for an answer of one token."""

    accepted: int
    refused: int | None  # None if the search ended without a refusal
    reason: str = ""


@dataclass(frozen=True)
class Results:
    format: int
    started: float
    target: BenchTarget
    settings: Settings
    rows: tuple[Row, ...] = ()
    findings: tuple[ContextSummary, ...] = ()
    limit: Limit | None = None
    notes: tuple[str, ...] = ()
    complete: bool = False
