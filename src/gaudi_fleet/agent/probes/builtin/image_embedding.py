"""Defines the `image-embedding` probe, which checks that two red images embed nearer each other than a blue one."""

from __future__ import annotations

from typing import Any

from ..images import COLOURS, image_part
from ..probe import Probe, ProbeClient, Scheduling, messages
from ..retries import in_parallel
from ..settings import Setting, count
from .embedding import ROUTE, require_nearer

SHOWN = ("red", "blue", "red")
SUSPECT = "mm-pooling-inputs, without which the vision encoder never runs; else the chat template"


def check(client: ProbeClient) -> str:
    def embed(colour: str) -> Any:
        reply = client.post(ROUTE, messages=messages([image_part(COLOURS[colour])]), encoding_format="float")
        return reply["data"][0]["embedding"]

    vectors = in_parallel(embed, SHOWN)
    return require_nearer(vectors, f"embeddings of {len(SHOWN)} images", "the other red one", "the blue one", SUSPECT)


PROBE = Probe(
    "image-embedding",
    "two red images nearer to each other than to a blue one",
    check,
    applies=lambda subject, settings: subject.embedding and bool(settings["images"] or subject.images),
    settings={"images": Setting(count)},
    scheduling=Scheduling.ALONE,
    may_crash_engine=True,
    crashes_without=("mm-pooling-inputs",),
)
