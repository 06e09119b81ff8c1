"""Tests that a deploy refuses an image whose `transformers` is too new to start, while the old image still serves."""

import json

import pytest

from lab.rig import GEMMA, STATE

TOO_NEW = "too-new-transformers"
REFUSAL = "has transformers 5.27.1, but vllm-gaudi v0.26.0 cannot start with 5.17 or later"


def inspect(rig, label, status):
    argv = "gaudi-fleet", "image", "inspect", label, "--host", "gaudi01", "--recipe", GEMMA
    return rig.start(*argv).ends(status)


def test_too_new_transformers_is_refused_by_name_before_anything_stops(rig):
    containers = rig.containers()
    rig.set("gemma", image=TOO_NEW)
    assert f"gemma: the image {TOO_NEW} {REFUSAL}" in rig.deploy(status=1)
    assert rig.containers() == containers


@pytest.mark.full
def test_an_earlier_versions_record_is_read_again_and_inspect_and_doctor_show_the_fault(rig):
    assert "transformers 5.14.1\n" in inspect(rig, "v0.26.0", status=0)
    assert REFUSAL in inspect(rig, TOO_NEW, status=1)
    records = rig.read_all("gaudi01", f"{STATE}/images/*.json")
    (ref,) = (record["ref"] for record in records if record["transformers"] == "5.27.1")
    started = rig.run("gaudi01", f"docker run --rm --net=none --entrypoint=vllm {ref} serve /model", check=False)
    assert (started.returncode, "cannot import name 'PixtralRotaryEmbedding'" in started.stderr) == (1, True)

    containers = rig.containers()
    rig.set("gemma", image=TOO_NEW)
    assert REFUSAL in rig.deploy(status=1)
    for host in rig.gaudi:
        for record in rig.read_all(host, f"{STATE}/images/*.json"):
            if record["ref"] == ref:
                del record["transformers"]
                rig.run(host, f"echo '{json.dumps(record)}' >{STATE}/images/{ref.rpartition(':')[2]}.json")
    assert "did not check its version of transformers" in rig.cli("doctor")
    assert REFUSAL in rig.deploy(status=1)
    assert REFUSAL in rig.cli("doctor", status=1)
    assert rig.containers() == containers
