"""Tests which files of a Hugging Face repository are downloaded, and how a download is retried and verified.

The listings are made up, in the layouts of public models.
"""

import errno
import hashlib
import json
import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from gaudi_fleet.agent.container_scripts import fetch_weights
from gaudi_fleet.agent.container_scripts.fetch_weights import INDEX
from gaudi_fleet.agent.host import weights
from gaudi_fleet.agent.model.ledger import FileChoice, Revision
from gaudi_fleet.lab.standins.hub.main import publish
from gaudi_fleet.lab.standins.hub.models import MODELS
from gaudi_fleet.lab.standins.hub.server import server
from gaudi_fleet.lab.standins.hub.store import Repository
from gaudi_fleet.plan import targets
from gaudi_fleet.plan.weights import bytes_to_fetch, choice_of, must_fetch
from support import REPOSITORY
from support.ops_fleet import fleet_of, gaudi, observe, release
from support.spec_project import GEMMA, in_project, refusal, service, write  # noqa: F401

SHARDS = f"model-00001-of-00002.safetensors model-00002-of-00002.safetensors {INDEX}"
BINS = "pytorch_model-00001-of-00002.bin pytorch_model-00002-of-00002.bin pytorch_model.bin.index.json"
MISTRAL = "consolidated-00001-of-00001.safetensors consolidated.safetensors.index.json"
DUPLICATES = "example/duplicates"
WITH_HUB_LIBRARY = REPOSITORY / ".venv-fixes/bin/python"


@pytest.mark.parametrize(
    ("load_format", "kept", "left_out"),
    [
        ("auto", "model.safetensors", "original/model.safetensors original/config.json metal/model.bin"),
        ("auto", f"{SHARDS} tokenizer.model", f"{BINS} original/consolidated.00.pth model-q4.gguf training_args.bin"),
        ("auto", "model.safetensors", "onnx/model.onnx_data openvino/openvino_model.bin tf_model.h5 rust_model.ot"),
        ("auto", SHARDS, "fp8/model.safetensors checkpoint-500/model.safetensors weights.pt flax_model.msgpack"),
        ("auto", SHARDS, "model.safetensors model.fp16.safetensors model-00001-of-00003.safetensors"),
        ("auto", BINS, "model.pt optimizer.pt tf_model.h5"),
        ("auto", f"{MISTRAL} params.json tekken.json", SHARDS),
        ("hf", f"{SHARDS} params.json", MISTRAL),
        ("auto", "consolidated.safetensors", SHARDS),
        ("hf", "model.safetensors", MISTRAL),
        ("auto", "consolidated.safetensors", "consolidated.00.pth"),
        ("pt", "model.pt", SHARDS),
        ("npcache", BINS, SHARDS),
        ("auto", "model.safetensors 1_Pooling/config.json 2_Dense/model.safetensors", "2_Dense/pytorch_model.bin"),
        ("auto", "model.safetensors modules.json head/pytorch_model.bin", "pytorch_model.bin onnx/model.onnx"),
        ("auto", "pytorch_model.bin sparse_linear.pt colbert_linear.pt", "onnx/model.onnx"),
        ("auto", f"{SHARDS} modeling_x.py optimizer.py vision/model.safetensors projector.pt", BINS),
        ("auto", f"{SHARDS} audio_tokenizer/model.safetensors speech-lora/adapter_model.safetensors", ""),
        ("auto", f"{SHARDS} modeling_x.py model_mtp.safetensors model-vision.pt", "model-00001-of-00003.safetensors"),
        ("auto", "model-q4.gguf original/model.pth", ""),
        ("a-plugins-own", f"{SHARDS} {BINS} original/model.pth", ""),
    ],
)
def test_one_copy_of_the_weights_is_chosen_with_all_that_it_needs(load_format, kept, left_out):
    names = ["config.json", *kept.split(), *left_out.split()]
    chosen = fetch_weights.choose(names, load_format, (), lambda: SHARDS.split()[:2])
    assert chosen == sorted(["config.json", *kept.split()])


def test_index_is_followed_into_folders_and_not_read_when_there_is_one_set_of_shards():
    names = [INDEX, "text/a.safetensors", "other/b.safetensors"]
    assert fetch_weights.choose(names, "auto", (), lambda: ["text/a.safetensors"]) == names[:2]
    assert fetch_weights.choose(SHARDS.split(), "auto", (), pytest.fail) == SHARDS.split()


@pytest.mark.parametrize(
    "line",
    [
        "extra_files: [original/*]",
        "extra_files: [./original/]",
        "extra_files: [original]",
        "args: [--tokenizer, /opt/gaudi-fleet/model/original]",
        """args: [--speculative-config, '{"model": "/opt/gaudi-fleet/model/original/"}']""",
        "env: {SCALES: /opt/gaudi-fleet/model/original/scales.pth}",
    ],
)
def test_files_that_a_service_names_are_kept(line):
    choice = choice_of(service(GEMMA, line))
    names = ["model.safetensors", "original/scales.pth", "metal/model.bin"]
    assert fetch_weights.choose(names, choice.load_format, choice.extra, list) == names[:2]


@pytest.mark.parametrize("args", ["[--load-format, hf]", "[--load_format=HF]"])
def test_load_format_is_read_however_it_is_spelt(args):
    assert choice_of(service(GEMMA, f"args: {args}")).load_format == "hf"


@pytest.mark.parametrize(
    ("flags", "keeps_mistrals"),
    [
        ("", True),
        ("--config-format=hf", True),
        ("--config-format=hf, --tokenizer-mode=auto", True),
        ("--config_format=hf, --tokenizer-mode, hf", False),
    ],
)
def test_mistrals_weights_stay_while_vllm_picks_the_tokenizer_or_the_configuration_by_them(flags, keeps_mistrals):
    choice = choice_of(service(GEMMA, f"args: [--load-format, hf, {flags}]"))
    chosen = fetch_weights.choose(f"{SHARDS} {MISTRAL}".split(), choice.load_format, choice.extra, SHARDS.split)
    assert set(SHARDS.split()) <= set(chosen)
    assert (MISTRAL.split()[0] in chosen) == keeps_mistrals


def test_pattern_brings_no_index_without_its_shards():
    names = f"{SHARDS} {MISTRAL} original/params.json".split()
    assert fetch_weights.choose(names, "auto", ["*.json"], list) == [*MISTRAL.split(), "original/params.json"]
    assert fetch_weights.choose(names, "auto", ["*"], list) == sorted(names)


def test_pattern_outside_the_repository_is_refused():
    assert "not a path inside the model's repository" in refusal(GEMMA, "extra_files: [/data/x]")


def test_extra_files_change_no_release():
    assert release(fleet_of("extra_files: ['*']")).id == release(fleet_of()).id


@pytest.fixture
def hub(tmp_path):
    running = server(tmp_path / "hub", ("127.0.0.1", 0))
    threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
    yield weights.Hub(f"http://127.0.0.1:{running.server_port}")
    running.shutdown()
    running.server_close()


def test_size_counts_the_chosen_files_alone(tmp_path, hub):
    index = json.dumps({"weight_map": {"w": "a.safetensors"}}).encode()
    files = {INDEX: index, "a.safetensors": bytes(100), "b.safetensors": bytes(1000), "original/c": bytes(10_000)}
    Repository(tmp_path / "hub/example/m").publish(files)
    assert weights.resolve(hub, "example/m", "main", 20).size == len(index) + 100
    assert weights.resolve(hub, "example/m", "main", 20, FileChoice(extra=("*",))).size == len(index) + 11_100


@pytest.mark.skipif(not WITH_HUB_LIBRARY.exists(), reason="needs the huggingface_hub that `make test-fixes` installs")
def test_real_library_fetches_what_was_sized_through_a_download_that_is_cut(tmp_path, hub):
    commit, folder = publish(tmp_path / "hub", DUPLICATES), tmp_path / "got"
    abandoned = write(folder / ".cache/huggingface/download/abc.def.1234.incomplete", bytes(1000))
    # The library itself tries each of the three shards six times.
    cuts = [write(tmp_path / "hub" / DUPLICATES / f"cuts/{number}", "") for number in range(18)]
    env = {"HF_ENDPOINT": hub.endpoint, "HF_HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "0"}
    order = {"folder": str(folder), "model": DUPLICATES, "commit": commit, "token": None, "choice": {}, "env": env}
    script = Path(fetch_weights.__file__).read_text()
    subprocess.run([WITH_HUB_LIBRARY, "-c", script], input=json.dumps(order), text=True, check=True, timeout=120)

    assert not any(path.exists() for path in (abandoned, *cuts, *(folder / name for name in MODELS[DUPLICATES].copies)))
    size = sum(path.stat().st_size for path in folder.iterdir() if path.is_file())
    assert size == weights.resolve(hub, DUPLICATES, commit, 20).size


@pytest.fixture
def library(monkeypatch):
    """A stand-in for huggingface_hub with one file. Each download takes the next of `outcomes`: bytes or an error."""
    good = bytes(1 << 16)
    file = SimpleNamespace(rfilename="m.safetensors", size=len(good), lfs={"sha256": hashlib.sha256(good).hexdigest()})
    fake = SimpleNamespace(good=good, outcomes=[], pauses=[])

    def download(model, name, local_dir, **_):
        if isinstance(outcome := fake.outcomes.pop(0), Exception):
            raise outcome
        write(local_dir / name, outcome)

    fake.HfApi = lambda token: SimpleNamespace(model_info=lambda *_, **__: SimpleNamespace(siblings=[file]))
    fake.hf_hub_download = download
    monkeypatch.setitem(sys.modules, "huggingface_hub", fake)
    monkeypatch.setattr(fetch_weights, "time", SimpleNamespace(sleep=fake.pauses.append))
    return fake


def answered(status):
    error = OSError(f"status {status}")
    error.response = SimpleNamespace(status_code=status)
    return error


def test_error_that_may_pass_is_tried_again_after_a_pause(tmp_path, library):
    library.outcomes = [ConnectionError(), answered(503), answered(429), library.good]
    fetch_weights.fetch(tmp_path, "a/b", "c", None)
    assert library.pauses == [2, 10, 30]


@pytest.mark.parametrize(
    ("error", "pauses"), [(answered(403), 0), (OSError(errno.ENOSPC, "full"), 0), (ConnectionError(), 4)]
)
def test_download_gives_up_at_once_on_a_refusal_and_in_the_end_on_an_outage(tmp_path, library, error, pauses):
    library.outcomes = [error] * 9
    with pytest.raises(type(error)):
        fetch_weights.fetch(tmp_path, "a/b", "c", None)
    assert len(library.pauses) == pauses


def test_damaged_file_is_fetched_once_more(tmp_path, library):
    bad = b"x" * len(library.good)
    library.outcomes = [bad, library.good, bad, bad]
    fetch_weights.fetch(tmp_path, "a/b", "c", None)
    with pytest.raises(SystemExit, match=r"m\.safetensors: not the size or SHA-256"):
        fetch_weights.fetch(tmp_path, "a/b", "c", None)


def test_hashed_file_leaves_the_page_cache(tmp_path, library):
    def is_cached(path):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
            try:
                return os.preadv(file.fileno(), [bytearray(1 << 16)], 0, os.RWF_NOWAIT) == 1 << 16
            except BlockingIOError:
                return False
            except OSError:
                pytest.skip("this file system cannot tell what is in the page cache")

    assert is_cached(write(tmp_path / "control", library.good))
    library.outcomes = [library.good]
    fetch_weights.fetch(tmp_path, "a/b", "c", None)
    assert not is_cached(tmp_path / "m.safetensors")


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A store of weights, in which a download only notes what it was asked for."""
    store, downloads = str(tmp_path / "models"), []
    monkeypatch.setattr(weights, "_download", lambda *order: downloads.append(order[-1]))

    def target(*lines):
        fleet = fleet_of(*lines, top=f"weights: {{path: {store}}}\n")
        return targets.deploy_targets(fleet, observe().topology, {"llm": Revision(GEMMA, "main", "c", 10**6)})["llm"]

    def survey():
        found = {"fetched_weights": weights.fetched(store), "partial_weights": weights.partial(store)}
        return gaudi(weights=weights.complete(store), reclaimable_weights=weights.reclaimable(store), **found)

    def stage(wanted):
        weights.stage.function(wanted.release, weights.Hub(""), 1, choice_of(wanted.service))

    folder = Path(target().release.weights)
    return SimpleNamespace(target=target, survey=survey, stage=stage, downloads=downloads, folder=folder)


def test_download_of_a_whole_repository_by_an_earlier_version_stays_complete(host):
    write(host.folder / weights.COMPLETE, b"")
    for wanted in (host.target(), host.target("extra_files: ['*']", "args: [--load-format, pt]")):
        assert not must_fetch(host.survey(), wanted)
        host.stage(wanted)
    assert host.downloads == []


def test_complete_folder_gets_the_files_that_another_choice_adds(host):
    plain, more = host.target(), host.target("extra_files: [original/*]")
    write(host.folder / "model.safetensors", bytes(900_000))
    host.stage(plain)
    assert (must_fetch(host.survey(), plain), must_fetch(host.survey(), more)) == (False, True)
    assert 0 < bytes_to_fetch(host.survey(), more) <= 100_000
    assert not must_fetch(host.survey(), replace(more, rollback=True))
    for wanted in (more, more, plain):
        host.stage(wanted)
    assert host.downloads == [FileChoice(), FileChoice(extra=("original/*",))]


def test_half_written_files_are_no_progress(host):
    write(host.folder.with_name(f".{host.folder.name}.lock"), "")
    write(host.folder / "done.safetensors", bytes(100_000))
    write(host.folder / ".cache/huggingface/download/x.y.incomplete", bytes(500_000))
    assert 850_000 < bytes_to_fetch(host.survey(), host.target()) <= 900_000
    assert host.survey().reclaimable_weights == {str(host.folder): 500_000}


@pytest.mark.parametrize(("choice", "size"), [(None, 0), (FileChoice("pt"), 0), (FileChoice(), 7)])
def test_ledger_stays_as_it_is_although_a_size_that_counts_other_files_is_not_used(choice, size):
    fleet, observed = fleet_of(), observe()
    ledger = replace(observed.ledger, revisions={"llm": Revision(GEMMA, "main", "c", 7, choice)}, as_of=1)
    observed = replace(observed, remembered=ledger)
    revisions = {"llm": targets.known_revision(fleet.services["llm"], observed)}
    assert revisions == ledger.revisions
    assert targets.with_usable_sizes(fleet, revisions) == {"llm": replace(revisions["llm"], size=size)}
