"""The model sees its images. Answers are scored as probabilities, against the same question with no image."""

from __future__ import annotations

import base64
import functools
import math
import random
import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from ..failures import Failure, Miss
from ..probe import Probe, Trial, Turn
from ..retries import settle, together
from ..settings import Setting, count
from .logprobs import TOP, first_position, without_chosen_ids

QUESTION = "Which colour do you see: red, green or blue? Answer with one word."
COLOURS = {"red": (225, 10, 10), "green": (10, 180, 10), "blue": (10, 10, 225)}
WHITE = (240, 240, 240)
SIDE = 224
SURE, GAIN = 0.6, 0.2  # the right label's probability, and how much of it the image must add
MOST_IMAGES, CONCURRENT = 4, 4
SUSPECT = "the vision tower, or a model that cannot do this"
UNDER_LOAD = "mm-merge-idxcopy or gather-logprobs-int32, since the same request is right alone"

Labels = Mapping[str, set[int]]


def check(trial: Trial) -> str:
    labels = _labels(trial)
    ids = sorted(set().union(*labels.values()))
    caveat = without_chosen_ids(trial, QUESTION, ids, tolerated=Failure)
    look = functools.partial(_look, trial, labels, {"top_logprobs": TOP} if caveat else {"logprob_token_ids": ids})
    guess, bare = look([])
    # The label that the model favours when blind could be a lucky guess, so the other two are shown.
    shown = sorted(COLOURS, key=guess.__getitem__)[:2]

    def sees(colour: str, images: int, least: int) -> tuple[float, int]:
        request = f"a {colour} image" + (f" after {images - 1} white ones" if images > 1 else "")
        odds, tokens = look([*[WHITE] * (images - 1), COLOURS[colour]])
        if tokens < least:
            raise Failure(request, f"a prompt of at least {least} tokens", str(tokens), "images that are dropped")
        if not odds[colour] >= (needed := max(SURE, guess[colour] + GAIN)):  # NaN is no pass
            got = f"{odds[colour]:.2f}, and {guess[colour]:.2f} with no image"
            raise Miss(request, f"P({colour}) of at least {needed:.2f}", got, SUSPECT)
        return odds[colour], tokens - bare

    lowest, growth = min(settle(functools.partial(sees, colour, 1, bare + 2)) for colour in shown)
    several = min(trial.settings["images"] or trial.subject.images, MOST_IMAGES)
    if several > 1:
        least = bare + int(growth * (several - 0.5))

        def sees_last(index: int) -> None:
            settle(lambda: sees(shown[index % 2], several, least))

        try:
            together(sees_last, range(CONCURRENT))
        except Miss as miss:
            for index in range(len(shown)):  # The control. If it fails, its own failure is the one to report.
                sees_last(index)
            raise miss.blaming(UNDER_LOAD) from None
    if caveat:
        raise caveat
    return f"P(right) {lowest:.2f} or more; {growth} tokens an image; {several} at once"


def _labels(trial: Trial) -> Labels:
    """For each colour, the tokens that its name can begin with, and no other's."""
    starts = {
        colour: {trial.tokenize(space + word)[0] for space in ("", " ") for word in (colour, colour.title())}
        for colour in COLOURS
    }
    return {c: ids.difference(*(starts[other] for other in starts if other != c)) for c, ids in starts.items()}


def _look(
    trial: Trial, labels: Labels, scoring: Mapping[str, Any], images: Sequence[tuple[int, int, int]]
) -> tuple[dict[str, float], int]:
    parts: list[dict[str, Any]] = [{"type": "image_url", "image_url": {"url": _png(colour)}} for colour in images]
    position, tokens = first_position(trial, [*parts, {"type": "text", "text": QUESTION}], **scoring)
    found = {entry["token"]: math.exp(entry["logprob"]) for entry in position["top_logprobs"]}
    mass = {colour: sum(found.get(f"token_id:{token}", 0) for token in labels[colour]) for colour in labels}
    return {colour: mass[colour] / (sum(mass.values()) or 1) for colour in mass}, tokens


def _png(colour: tuple[int, int, int]) -> str:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    shade = bytes(value + random.randrange(16) for value in colour)  # its own, to miss the engine's image cache
    header = struct.pack(">IIBBBBB", SIDE, SIDE, 8, 2, 0, 0, 0)
    pixels = zlib.compress((b"\0" + shade * SIDE) * SIDE)
    image = b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return f"data:image/png;base64,{base64.b64encode(image).decode()}"


PROBE = Probe(
    "vision",
    f"the right colour at P >= {SURE}, and {GAIN} above a blind guess",
    check,
    # A multimodal model needs no flag that says so, hence the setting.
    applies=lambda subject, settings: bool(settings["images"] or subject.images) and not subject.embedding,
    settings={"images": Setting(count)},
    turn=Turn.ALONE,  # so that a death is known to be its doing, and no neighbour's logprobs come back in its place
    fatal=True,
    kills_without=("mm-merge-idxcopy",),
)
