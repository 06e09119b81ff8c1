"""Tests reading Docker's settings and images on a host, against a fake daemon on a socket of the test's own."""

import json
import socketserver
import subprocess
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from gaudi_fleet.agent import paths, process, store
from gaudi_fleet.agent.host import docker, images
from gaudi_fleet.agent.model.image import ImageVersions
from gaudi_fleet.agent.model.survey import Docker


@pytest.fixture(autouse=True)
def client(tmp_path, monkeypatch):
    """What the stand-in `docker` command prints, by its first argument. It has no daemon for any other."""
    printed = {}

    def attempt(program, verb, *_, timeout):
        assert program == "docker"
        if verb in printed:
            return subprocess.CompletedProcess((), 0, json.dumps(printed[verb]), "")
        return subprocess.CompletedProcess((), 1, '{"DockerRootDir": ""}', "Cannot connect to the Docker daemon")

    monkeypatch.setattr(process, "attempt", attempt)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)  # A socket's path is limited to 108 bytes.
    monkeypatch.setattr(docker, "SOCKET", "docker.sock")
    return printed


@pytest.fixture
def answers():
    """What the stand-in daemon replies, by path. With None it hangs up, and any other path gets Docker's 404."""
    answers = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if reply := answers.get(self.path, (404, {"message": "no such image"})):
                self.send_response_only(reply[0])
                self.end_headers()
                self.wfile.write(json.dumps(reply[1]).encode())

    with socketserver.UnixStreamServer(docker.SOCKET, Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield answers
        server.shutdown()


@pytest.mark.parametrize(
    ("reply", "found"),
    [
        ((200, {"Runtimes": {"habana": {}}, "DockerRootDir": "/data"}), Docker(runtimes=("habana",), root="/data")),
        ((500, {"message": "no space left on device"}), Docker(error="no space left on device")),
        (None, Docker(error="docker.sock: the reply is cut short, or is not Docker's")),
    ],
)
def test_the_survey_has_the_daemons_settings_or_its_error(answers, reply, found):
    answers["/info"] = reply
    assert docker.survey() == found


def test_a_daemon_that_is_not_running_or_hangs_is_reported(monkeypatch):
    monkeypatch.setattr(docker, "TIMEOUT", 0.05)
    assert docker.survey().error == "Cannot connect to the Docker daemon"
    with socketserver.UnixStreamServer(docker.SOCKET, None):
        assert docker.survey().error == "no answer within 0.05 s"


def test_an_image_that_was_removed_behind_our_back_is_not_present(answers, tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "IMAGES", tmp_path)
    kept, removed = (ImageVersions(f"example.com/vllm@sha256:{digit * 64}") for digit in "12")
    for each in (kept, removed):
        store.save(images.record_of(each.ref), each)
    answers[f"/images/{kept.ref}/json"] = 200, {"RepoDigests": [kept.ref]}
    assert images.present() == {kept.ref: kept}


def test_a_daemon_that_listens_elsewhere_is_read_through_the_client(client):
    client["info"] = {"Runtimes": {"habana": {}}, "DockerRootDir": "/data"}
    client["image"] = {"RepoDigests": ["example.com/vllm@sha256:1"]}
    assert docker.survey() == Docker(runtimes=("habana",), root="/data")
    assert docker.repo_digests("example.com/vllm@sha256:1") == ["example.com/vllm@sha256:1"]


@pytest.mark.parametrize("setting", ["DOCKER_HOST", "DOCKER_CONTEXT", "contexts"])
def test_of_two_daemons_the_one_that_the_client_uses_is_read(answers, client, tmp_path, monkeypatch, setting):
    answers["/info"] = 200, {"Runtimes": {}, "DockerRootDir": "/other"}
    client["info"] = {"Runtimes": {}, "DockerRootDir": "/data"}
    if setting == "contexts":
        (tmp_path / setting).mkdir()
    else:
        monkeypatch.setenv(setting, "second")
    assert docker.survey().root == "/data"


def test_a_client_that_prints_only_its_own_half_gives_the_daemons_error(client):
    client["info"] = {"DockerRootDir": "", "Runtimes": None, "ServerErrors": ["Is the docker daemon running?"]}
    assert docker.survey() == Docker(error="Is the docker daemon running?")
