"""Defines the `drift` probe, which checks that a vLLM engine's logprobs match those recorded from a trusted engine.

That recording is the reference, and differences within its own noise pass. Prefill is checked by having the engine
score the reference's tokens. Decoding is checked by having it score the tokens that it has generated itself.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...model.probes import EngineFeatures, Mode
from ...model.reference import Passage, Reference
from ..failures import MinorFailure, ProbeFailure
from ..http import Transport
from ..numerics.forcing import TeacherForcer
from ..numerics.judging import describe, excesses, pooled
from ..probe import Probe, ProbeClient, Scheduling
from ..settings import Setting, factor, switch, text

TOKENIZER_REQUEST = "/tokenize of a sample text"
# An engine whose decoding is this far from its own prefill is broken, or too noisy for its reference to catch much.
LOUDEST_MARGIN = 0.05
PREFILL_SUSPECT = "the image, the flags or a card"
DECODING_SUSPECT = "decoding, since prefill agrees: the KV cache, a sliding window or a card"


def check(client: ProbeClient) -> str:
    if client.baseline.damage:
        raise client.baseline.damage
    baseline = client.baseline
    # A new reference always includes the long passage.
    engine = TeacherForcer(client, client.settings["long"] or bool(baseline.excuse))
    tolerance, reference = client.settings["tolerance"] * baseline.leniency, baseline.reference
    if reference and not baseline.excuse:
        _require_tokenizer(engine, reference, baseline.advice)
        own = engine.write({passage.name: passage.prompt for passage in reference.passages})
        return _compare(engine, reference, own, tolerance, baseline.advice)

    recorded = engine.record()
    if agreed := baseline.offer(recorded if is_steady(recorded) else None):
        return _compare(engine, agreed, recorded.passages, tolerance, baseline.advice)
    require_steady(recorded)
    if not reference:
        return f"no reference to compare with; against itself, {summary(recorded)}"
    try:
        _require_tokenizer(engine, reference, "")
        found = _compare(engine, reference, recorded.passages, tolerance, "")
    except ProbeFailure as failure:
        if type(failure) is not ProbeFailure:  # The engine gave no valid reply, which nothing excuses.
            raise
        found = str(failure)
    return f"only reported, since {baseline.excuse}: {found}"


def record(transport: Transport, subject: EngineFeatures) -> Reference:
    """Record a reference outside a run of the probes."""
    return TeacherForcer(ProbeClient(transport, subject, PROBE.with_defaults({}, subject))).record()


def summary(reference: Reference) -> str:
    """Describe a reference's noise: how far the recording engine's prefill differed from its own decoding."""
    noise = pooled(passage.noise for passage in reference.passages)
    return f"{describe(noise)} over {noise.tokens} tokens"


def require_steady(recorded: Reference) -> None:
    """Raise a warning if the engine's prefill and its own decoding disagree too much."""
    if not is_steady(recorded):
        wanted, suspect = f"a margin under {LOUDEST_MARGIN}", "decoding, or a coarse KV cache"
        raise MinorFailure("prefill against decode, on its own tokens", wanted, summary(recorded), suspect)


def is_steady(recorded: Reference) -> bool:
    return pooled(passage.noise for passage in recorded.passages).margin <= LOUDEST_MARGIN


def _require_tokenizer(engine: TeacherForcer, reference: Reference, advice: str) -> None:
    if engine.tokenizer != reference.tokenizer:
        suspect = f"--tokenizer or the image{advice and '; '}{advice}"
        raise ProbeFailure(TOKENIZER_REQUEST, f"the tokens of {reference.source}", "another tokenizer's", suspect)


def _compare(engine: TeacherForcer, reference: Reference, own: Sequence[Passage], tolerance: float, advice: str) -> str:
    """Judge prefill and then decoding against the reference's noise. `own` is what this engine has written."""
    noise = {passage.name: passage.noise for passage in reference.passages}
    prefill, decoding = engine.distances(reference.passages), {passage.name: passage.noise for passage in own}
    if not prefill:
        raise ProbeFailure(f"the tokens of {reference.source}", "room for one passage", "none", "--max-model-len")
    stages = (
        (f"the tokens of {reference.source}", reference.passages, prefill, PREFILL_SUSPECT),
        (f"its own tokens, fed back, against the noise of {reference.source}", own, decoding, DECODING_SUSPECT),
    )
    for request, passages, found, suspect in stages:
        for excess in excesses(found, noise, tolerance):
            fed = (passage for passage in passages if passage.name in found)
            worst = max(fed, key=lambda passage: (found[passage.name].margin, found[passage.name].shift))
            raise ProbeFailure(
                f"{request} ({excess.passages}, {excess.found.tokens} tokens)",
                f"at worst {describe(excess.limit)}",
                f"{describe(excess.found)}; the worst passage is {worst.name!r}, where {engine.worst_place(worst)}",
                f"{suspect}{advice and '; '}{advice}",
            )
    in_prefill, in_decoding = pooled(prefill.values()), pooled(decoding.values())
    return (
        f"{describe(in_prefill)} over {in_prefill.tokens} tokens of {reference.source}; "
        f"in decoding, {describe(in_decoding)}"
    )


PROBE = Probe(
    "drift",
    "the reference's numbers, within its noise",
    check,
    mode=Mode.BLOCK,
    # The controller reads the file that `reference` names, and takes that setting out of the suite.
    settings={"reference": Setting(text), "tolerance": Setting(factor, 1.0), "long": Setting(switch, True)},
    scheduling=Scheduling.ALONE,
    may_crash_engine=True,
    crashes_without=("prompt-logprobs", "logits-empty-guard"),
    # The short passages are enough to reveal a bad card, at a tenth of the cost.
    short_form=lambda settings: {"long": False},
)
