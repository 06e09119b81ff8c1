"""Tests the fake Hugging Face hub from which simulated hosts download weights: shards, revisions, resuming, tokens."""

import hashlib
import json
import struct

import pytest

from gaudi_fleet.lab.standins.hub.main import publish
from gaudi_fleet.lab.standins.hub.server import answer

MODEL = "google/gemma-4-31B-it"
SHARD = "model-00001-of-00003.safetensors"


@pytest.fixture
def commit(tmp_path):
    return publish(tmp_path, MODEL)


def info(root, revision="main"):
    return json.loads(answer(root, f"/api/models/{MODEL}/revision/{revision}?blobs=true").body)


def advertised_hash(root, revision="main"):
    return next(file["lfs"]["sha256"] for file in info(root, revision)["siblings"] if file["rfilename"] == SHARD)


def download(root, name, revision="main", **headers):
    return answer(root, f"/{MODEL}/resolve/{revision}/{name}", **headers)


def test_every_shard_in_the_index_is_safetensors_and_holds_its_tensor(tmp_path, commit):
    index = json.loads(download(tmp_path, "model.safetensors.index.json").body)
    assert len(index["weight_map"]) == 3
    for tensor, name in index["weight_map"].items():
        data = download(tmp_path, name).body
        (length,) = struct.unpack_from("<Q", data)
        assert json.loads(data[8 : 8 + length])[tensor]["data_offsets"] == [0, len(data) - 8 - length]


def test_old_commit_is_still_served_when_main_has_moved(tmp_path, commit):
    newer = publish(tmp_path, MODEL)
    assert (info(tmp_path)["sha"], info(tmp_path, commit)["sha"]) == (newer, commit)
    assert advertised_hash(tmp_path) != advertised_hash(tmp_path, commit)
    assert hashlib.sha256(download(tmp_path, SHARD, commit).body).hexdigest() == advertised_hash(tmp_path, commit)


def test_damaged_shard_is_served_under_its_old_hash(tmp_path, commit):
    before = advertised_hash(tmp_path)
    (tmp_path / MODEL / "snapshots" / commit / SHARD).write_bytes(b"damaged")
    assert (download(tmp_path, SHARD).body, advertised_hash(tmp_path)) == (b"damaged", before)


def test_download_resumes_from_a_byte(tmp_path, commit):
    whole = download(tmp_path, SHARD).body
    rest = download(tmp_path, SHARD, byte_range="bytes=100-")
    assert (rest.status, rest.body) == (206, whole[100:])
    assert rest.headers["Content-Range"] == f"bytes 100-{len(whole) - 1}/{len(whole)}"
    assert download(tmp_path, SHARD, byte_range="bytes=0-7").body == whole[:8]
    assert download(tmp_path, SHARD, byte_range=f"bytes={len(whole)}-").status == 416


@pytest.mark.parametrize(("authorization", "status"), [("", 401), ("Bearer wrong", 401), ("Bearer right", 200)])
def test_gated_model_needs_its_token(tmp_path, commit, authorization, status):
    (tmp_path / MODEL / "token").write_text("right\n")
    assert download(tmp_path, SHARD, authorization=authorization).status == status


@pytest.mark.parametrize(
    ("target", "code"),
    [
        ("/api/models/no/such", "RepoNotFound"),
        (f"/api/models/{MODEL}/revision/nope", "RevisionNotFound"),
        (f"/{MODEL}/resolve/main/nope.json", "EntryNotFound"),
        (f"/{MODEL}/resolve/main/../../refs/main", "EntryNotFound"),
    ],
)
def test_refusals_carry_the_codes_that_the_client_turns_into_errors(tmp_path, commit, target, code):
    assert answer(tmp_path, target).headers["X-Error-Code"] == code
