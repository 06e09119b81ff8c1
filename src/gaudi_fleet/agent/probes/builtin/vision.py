"""Checks that a vision model can name the colour of an image. This is the `vision` probe.

Each answer is scored as a probability, and compared with the answer to the same question with no image.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..failures import ProbeFailure, WrongAnswer
from ..images import COLOURS, WHITE, Colour, image_part
from ..probe import Probe, ProbeClient, Scheduling
from ..retries import in_parallel, with_retries
from ..settings import Setting, count
from .logprobs import TOP, check_token_ids, first_position

QUESTION = "Which colour do you see: red, green or blue? Answer with one word."
MIN_PROBABILITY = 0.6  # of the right colour
MIN_GAIN = 0.2  # how much the image must add to that probability
MOST_IMAGES, CONCURRENT = 4, 4
SUSPECT = "the vision tower, or a model that cannot do this"
UNDER_LOAD = "mm-merge-idxcopy or gather-logprobs-int32, since the same request is right alone"

Labels = Mapping[str, set[int]]


def check(client: ProbeClient) -> str:
    labels = _labels(client)
    ids = sorted(set().union(*labels.values()))
    minor_failure = check_token_ids(client, QUESTION, ids, tolerated=ProbeFailure)
    score = functools.partial(
        _colour_probabilities, client, labels, {"top_logprobs": TOP} if minor_failure else {"logprob_token_ids": ids}
    )
    blind, text_tokens = score([])
    # The colour that the model favours with no image could be a lucky guess, so the other two are shown.
    shown = sorted(COLOURS, key=blind.__getitem__)[:2]

    def sees(colour: str, images: int, min_tokens: int) -> tuple[float, int]:
        request = f"a {colour} image" + (f" after {images - 1} white ones" if images > 1 else "")
        probabilities, tokens = score([*[WHITE] * (images - 1), COLOURS[colour]])
        if tokens < min_tokens:
            raise ProbeFailure(
                request, f"a prompt of at least {min_tokens} tokens", str(tokens), "images that are dropped"
            )
        if not probabilities[colour] >= (needed := max(MIN_PROBABILITY, blind[colour] + MIN_GAIN)):  # NaN fails too.
            got = f"{probabilities[colour]:.2f}, and {blind[colour]:.2f} with no image"
            raise WrongAnswer(request, f"P({colour}) of at least {needed:.2f}", got, SUSPECT)
        return probabilities[colour], tokens - text_tokens

    lowest, tokens_per_image = min(
        with_retries(functools.partial(sees, colour, 1, text_tokens + 2)) for colour in shown
    )
    several = min(client.settings["images"] or client.subject.images, MOST_IMAGES)
    if several > 1:
        min_tokens = text_tokens + int(tokens_per_image * (several - 0.5))

        def sees_last(index: int) -> None:
            with_retries(lambda: sees(shown[index % 2], several, min_tokens))

        try:
            in_parallel(sees_last, range(CONCURRENT))
        except WrongAnswer as wrong:
            for index in range(len(shown)):  # If the same request also fails alone, that failure is raised instead.
                sees_last(index)
            raise wrong.with_suspect(UNDER_LOAD) from None
    if minor_failure:
        raise minor_failure
    return f"P(right) {lowest:.2f} or more; {tokens_per_image} tokens an image; {several} at once"


def _labels(client: ProbeClient) -> Labels:
    """Return, for each colour, the ids of the tokens that can begin its name and no other colour's."""
    starts = {
        colour: {client.tokenize(space + word)[0] for space in ("", " ") for word in (colour, colour.title())}
        for colour in COLOURS
    }
    return {c: ids.difference(*(starts[other] for other in starts if other != c)) for c, ids in starts.items()}


def _colour_probabilities(
    client: ProbeClient, labels: Labels, scoring: Mapping[str, Any], images: Sequence[Colour]
) -> tuple[dict[str, float], int]:
    """Ask about these images. Return each colour's probability, out of the three, and the number of prompt tokens."""
    parts = [*map(image_part, images), {"type": "text", "text": QUESTION}]
    position, tokens = first_position(client, parts, **scoring)
    found = {entry["token"]: math.exp(entry["logprob"]) for entry in position["top_logprobs"]}
    mass = {colour: sum(found.get(f"token_id:{token}", 0) for token in labels[colour]) for colour in labels}
    return {colour: mass[colour] / (sum(mass.values()) or 1) for colour in mass}, tokens


PROBE = Probe(
    "vision",
    f"the right colour at P >= {MIN_PROBABILITY}, and {MIN_GAIN} above a blind guess",
    check,
    # A multimodal model's flags may not show that it takes images, so the `images` setting also turns this on.
    applies=lambda subject, settings: bool(settings["images"] or subject.images) and subject.generates,
    settings={"images": Setting(count)},
    # It runs alone so that a crash can be blamed on it, and so that it cannot get another request's logprobs.
    scheduling=Scheduling.ALONE,
    may_crash_engine=True,
    crashes_without=("mm-merge-idxcopy",),
)
