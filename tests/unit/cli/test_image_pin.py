"""Tests that `gaudi-fleet image pin` resolves an image's tag to a digest, using the right registry login.

The Docker daemon is a fake, on a Unix socket of the test's own.
"""

import base64
import json
import os
import socketserver
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from support.spec_project import fleet_text, in_project, write  # noqa: F401

DIGEST = f"sha256:{'a' * 64}"
REF = "example.com:5000/vllm:1"
SAVED_LOGIN = {"auths": {"example.com:5000": {"auth": base64.b64encode(b"me:pass:word").decode()}}}


class Daemon(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = 200, {"ApiVersion": "1.41"}
        if self.path != "/version":
            credentials = json.loads(base64.urlsafe_b64decode(self.headers["X-Registry-Auth"]))
            self.server.credentials = {key.lower(): value for key, value in credentials.items()}  # As Go reads JSON.
            known = self.path == f"/v1.41/distribution/{REF}/json"
            status, body = (200, {"Descriptor": {"digest": DIGEST}}) if known else (404, {"message": "no\nmanifest"})
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def daemon(in_project):  # noqa: F811
    # A socket's path is limited to 108 bytes, which pytest's folders can exceed.
    with tempfile.TemporaryDirectory() as folder, socketserver.UnixStreamServer(f"{folder}/sock", Daemon) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def pin(daemon, config, *arguments):
    write("docker/config.json", config if isinstance(config, str) else json.dumps(config))
    env = {"HOME": os.getcwd(), "PATH": f"{Path.cwd()}/bin", "DOCKER_CONFIG": "docker", "PASSWORD": "from-fleet"}
    env["DOCKER_HOST"] = f"unix://{daemon.server_address}"
    command = [Path(sys.executable).with_name("gaudi-fleet"), "image", "pin", *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    return done.returncode, done.stdout, done.stderr


def test_tag_is_pinned_with_the_saved_login(daemon):
    assert pin(daemon, SAVED_LOGIN, REF) == (0, f"example.com:5000/vllm@{DIGEST}\n", "")
    assert (daemon.credentials["username"], daemon.credentials["password"]) == ("me", "pass:word")


def test_credential_helper_is_asked_for_the_images_registry(daemon):
    helper = '#!/bin/sh\nread registry\necho "{\\"Username\\": \\"<token>\\", \\"Secret\\": \\"for $registry\\"}"\n'
    write("bin/docker-credential-mine", helper).chmod(0o755)
    _, output, _ = pin(daemon, {"credHelpers": {"example.com:5000": "mine"}}, REF, "--json")
    assert json.loads(output) == {"ref": f"example.com:5000/vllm@{DIGEST}"}
    assert daemon.credentials["identitytoken"] == "for example.com:5000"


def test_registry_login_of_the_fleet_file_replaces_the_saved_login(daemon):
    write("prod.yaml", fleet_text() + "registry_login: {user: fleet, password: {env: PASSWORD}}\n")
    write("prod.py", 'from gaudi_fleet import use_fleet\nuse_fleet("prod.yaml")\ngaudi = ["g.example.com"]\n')
    assert pin(daemon, SAVED_LOGIN, REF, "--inventory", "prod.py")[0] == 0
    assert daemon.credentials == {"username": "fleet", "password": "from-fleet"}


@pytest.mark.parametrize("config", ["[]", {"auths": {"example.com": {"auth": "x"}}}, {"credsStore": "missing"}])
def test_public_image_is_pinned_despite_a_damaged_login(daemon, config):
    assert pin(daemon, config, REF) == (0, f"example.com:5000/vllm@{DIGEST}\n", "")
    assert daemon.credentials == {}


def test_unknown_tag_gets_the_registrys_reason_in_one_line(daemon):
    status, _, error = pin(daemon, {}, "example.com/vllm:2")
    assert status == 1
    assert error.startswith("this machine: the registry does not give example.com/vllm:2 (no manifest); check the")
    assert error.count("\n") == 1
