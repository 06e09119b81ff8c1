"""Reading Docker through its socket, against a stand-in daemon on a socket of the test's own."""

import json
import socketserver
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from gaudi_fleet.agent import paths, store
from gaudi_fleet.agent.host import docker, images
from gaudi_fleet.agent.model.image import Contents
from gaudi_fleet.agent.model.survey import Docker


@pytest.fixture
def answers(tmp_path, monkeypatch):
    """What the stand-in daemon replies, by path. With None it hangs up, and any other path gets Docker's 404."""
    answers = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if reply := answers.get(self.path, (404, {"message": "no such image"})):
                self.send_response_only(reply[0])
                self.end_headers()
                self.wfile.write(json.dumps(reply[1]).encode())

    monkeypatch.chdir(tmp_path)  # A socket's path is limited to 108 bytes.
    monkeypatch.setattr(docker, "SOCKET", "docker.sock")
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


def test_a_daemon_that_is_not_running_or_hangs_is_reported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(docker, "SOCKET", "docker.sock")
    monkeypatch.setattr(docker, "TIMEOUT", 0.05)
    assert docker.survey().error == "docker.sock: No such file or directory"
    with socketserver.UnixStreamServer(docker.SOCKET, None):
        assert docker.survey().error == "no answer within 0.05 s"


def test_an_image_that_was_removed_behind_our_back_is_not_present(answers, tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "IMAGES", tmp_path)
    kept, removed = (Contents(f"example.com/vllm@sha256:{digit * 64}") for digit in "12")
    for each in (kept, removed):
        store.save(images.record_of(each.ref), each)
    answers[f"/images/{kept.ref}/json"] = 200, {"RepoDigests": [kept.ref]}
    assert images.present() == {kept.ref: kept}
