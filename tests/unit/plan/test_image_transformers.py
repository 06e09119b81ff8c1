"""Tests that an image is refused if its `transformers` is too new for vllm-gaudi to start.

It also tests stored records of images that lack that version.
"""

from dataclasses import replace

import pytest

from gaudi_fleet.agent import store
from gaudi_fleet.agent.model.image import ImageVersions
from gaudi_fleet.plan.checks import image as image_check
from gaudi_fleet.plan.checks.check import HostFacts
from support import STORED
from support.simulated import IDLE, World, contents, fleet_of, launch, service

OLD, NEW = "v0.26.0", "v0.30.0"
GEMMA = {"model": "google/gemma-4-31B-it"}
PLUGIN, GEMMA_4 = "vllm-gaudi v0.26.0 cannot start with 5.17", "vLLM 0.26.0 cannot load Gemma 4 with 5.15"


def target_of(version=OLD, **keys):
    wanted = service("a", 1, version=version, launch=replace(launch(), **keys))
    (target,) = World.of(1).plan(fleet_of(wanted)).targets["g1"]
    return target


@pytest.mark.parametrize(
    ("version", "transformers", "keys", "refusal"),
    [
        (OLD, "4.57.6", GEMMA, ""),
        (OLD, "5.9.0", GEMMA, ""),
        (OLD, "5.14.1", GEMMA, ""),
        (OLD, "5.15.0", GEMMA, GEMMA_4),
        (OLD, "5.16.1", {}, ""),
        (OLD, "5.17.0.dev0", {}, PLUGIN),
        (OLD, "5.27.1", GEMMA, PLUGIN),
        (OLD, "6.0.0", {}, PLUGIN),
        (OLD, None, GEMMA, ""),
        (NEW, "5.27.1", GEMMA, ""),
        (OLD, "5.16.1", {"model": "acme/Gemma4-tuned"}, GEMMA_4),
        (OLD, "5.16.1", {"source": ("/models/gemma_4",)}, GEMMA_4),
        (OLD, "5.16.1", {"args": (("--tool-call-parser",), ("gemma4",))}, GEMMA_4),
        (OLD, "5.16.1", {"model": "google/gemma-3-4b-it"}, ""),
        (OLD, "5.16.1", {"model": "google/medgemma-4b-it"}, ""),
        (OLD, "5.27.1", {"setup": ("pip install -q 'transformers==5.14.1'",)}, ""),
        (OLD, "5.27.1", {"setup": ("pip install sentence-transformers==5.1",)}, PLUGIN),
    ],
)
def test_transformers_that_is_too_new_is_refused_by_name(version, transformers, keys, refusal):
    found = list(
        image_check.target_faults(target_of(version, **keys), contents(version, transformers=transformers), "1.24.1")
    )
    assert len(found) == bool(refusal)
    for fault in found:
        assert f"has transformers {transformers}, but {refusal}" in fault.what
        assert "transformers==5.14.1" in fault.next_step


def test_a_record_without_the_version_is_read_again_unless_for_a_rollback():
    target = target_of()
    earlier = store.load(ImageVersions, STORED / "format-1/image.json")
    assert image_check.must_be_read(target, {})
    assert image_check.must_be_read(target, {target.release.image: earlier})
    assert not image_check.must_be_read(replace(target, rollback=True), {target.release.image: earlier})
    assert not image_check.must_be_read(target, {target.release.image: replace(earlier, transformers=None)})


@pytest.mark.parametrize(
    ("readings", "says", "warning"),
    [
        (["unread", "unread"], "did not check its version of transformers", True),
        (["5.27.1", "unread"], PLUGIN, False),
        (["unread", "5.27.1"], PLUGIN, False),
    ],
)
def test_doctor_judges_by_any_host_that_has_read_the_version_and_otherwise_warns(readings, says, warning):
    target = target_of()
    surveys = {
        f"g{number}": replace(IDLE, images={target.release.image: contents(transformers=reading)})
        for number, reading in enumerate(readings, 1)
    }
    observed = replace(World.of(2).observe(), surveys=surveys)
    (fault,) = image_check.check_candidates(HostFacts("g1", fleet_of(target.service), observed, candidates=(target,)))
    assert (says in fault.what, fault.warning) == (True, warning)
