"""Tests the service URLs and example curl commands that a deploy prints when it ends.

The commands are run by a real shell and curl, against loopback.
"""

import json
import os
import ssl
import subprocess
import sys
from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.replica import Phase, Status
from gaudi_fleet.report.endpoints import service_lines
from gaudi_fleet.spec.model import Secret
from support.ops_fleet import fleet_of, gaudi, observe, replica
from support.spec_project import GEMMA, in_project  # noqa: F401

# In a process of its own, since other tests have gevent patch this one. It answers one request with what it received.
ECHO_SERVER = """
import http.server, json, ssl, sys

class Echo(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", len(reply := json.dumps([self.path, dict(self.headers), body]).encode()))
        self.end_headers()
        self.wfile.write(reply)

server = http.server.HTTPServer(("127.0.0.1", 0), Echo)
if sys.argv[1:]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(sys.argv[1])
    server.socket = context.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.timeout = 30
server.handle_request()
"""


def lines_of(*, address="127.0.0.1", port=8001, certificate=None, keys=(), **subject):
    fleet = fleet_of()
    service = fleet.services["llm"]
    probes = replace(service.probes, subject=replace(service.probes.subject, **subject))
    service = replace(service, port=port, api_keys=keys, probes=probes)
    fleet = replace(fleet, services={"llm": service}, certificate=certificate)
    observed = observe(g1=gaudi(replica(fleet, 1)))
    balancer = replace(observed.surveys["lb"], balancer=replace(observed.surveys["lb"].balancer, ports=(port,)))
    topology = replace(observed.topology, client_addresses={"lb": address})
    observed = replace(observed, topology=topology, surveys={**observed.surveys, "lb": balancer})
    return list(service_lines(fleet, observed, certificate and certificate.read_text()))


def paste(env=(), **options):
    """Run the curl line in a shell. Return all the lines, and the path, headers and body that the server received."""
    argv = [sys.executable, "-c", ECHO_SERVER, *filter(None, [options.get("certificate")])]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            lines = lines_of(port=int(server.stdout.readline()), **options)
            shell = {"PATH": os.environ["PATH"], **dict(env)}
            done = subprocess.run(["sh", "-c", lines[-1]], capture_output=True, text=True, env=shell, timeout=30)
        finally:
            server.kill()
    assert done.returncode == 0, done.stderr
    return lines, *json.loads(done.stdout)


def make_certificate(folder, *options):
    """Return a PEM file with a key and a certificate, which a private authority has signed."""
    request = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-days", "1"]
    authority = [*request, "-subj", "/CN=authority", "-keyout", "ca.key", "-out", "ca.pem"]
    leaf = [*request, "-CA", "ca.pem", "-CAkey", "ca.key", "-keyout", "key", "-out", "leaf", *options]
    for argv in (authority, leaf):
        subprocess.run(argv, cwd=folder, check=True, capture_output=True)
    (path := folder / "it's a.pem").write_text((folder / "key").read_text() + (folder / "leaf").read_text())
    assert ssl.PEM_HEADER in path.read_text()
    return path


def test_a_chat_model_is_asked_through_the_balancer():
    lines, path, headers, body = paste()
    assert lines[0] == f"llm: 1 of 2 serving (v0.26.0) at http://{headers['Host']}/v1"
    assert (path, body["model"], body["messages"][0]["role"]) == ("/v1/chat/completions", GEMMA, "user")
    assert (headers["Content-Type"], "Authorization" in headers) == ("application/json", False)


def test_an_embedder_is_asked_for_an_embedding_by_its_exact_name():
    name = 'it\'s "$HOME" `id` \\ é!'
    _, path, _, body = paste(embedding=True, model=name)
    assert (path, body) == ("/v1/embeddings", {"model": name, "input": "Hello"})


def test_a_reranker_is_asked_to_rank():
    _, path, _, body = paste(scoring=True)
    assert (path, body.keys()) == ("/v1/rerank", {"model", "query", "documents"})


@pytest.mark.parametrize("source", ["env", "file", "command"])
def test_the_key_is_sent_but_never_printed(tmp_path, source):
    (file := tmp_path / "the team's $key").write_text("planted\n")
    keys = [Secret(env="LLM_KEY"), Secret(file=file), Secret(command=("echo", "planted"))]
    usable = keys[["env", "file", "command"].index(source) :]
    variable = {"env": "LLM_KEY", "file": "UNUSED", "command": "API_KEY"}[source]
    lines, _, headers, _ = paste(keys=tuple(reversed(usable)), env={variable: "planted"})
    assert headers["Authorization"] == "Bearer planted"
    assert "planted" not in "".join(lines)


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_a_key_file_that_was_saved_on_windows_sends_the_same_key(tmp_path, encoding):
    (file := tmp_path / "key").write_bytes("a planted key\r\n".encode(encoding))
    _, _, headers, _ = paste(keys=(Secret(file=file),))
    assert (headers["Authorization"], headers["Content-Type"]) == ("Bearer a planted key", "application/json")


@pytest.mark.parametrize(
    ("names", "host"),
    [
        ("DNS:llm.example.com,IP:127.0.0.1", "127.0.0.1"),
        ("DNS:*.example.com,DNS:models.example.com", "models.example.com"),
        ("DNS:*.example.com", "llm.example.com"),
        (None, "common.example.com"),
    ],
)
def test_tls_is_verified_under_a_name_that_the_certificate_has(tmp_path, names, host):
    extension = ["-addext", f"subjectAltName={names}"] if names else []
    lines, _, headers, _ = paste(certificate=make_certificate(tmp_path, "-subj", "/CN=common.example.com", *extension))
    assert headers["Host"].startswith(f"{host}:")
    assert lines[0].endswith(f" at https://{headers['Host']}/v1")


def test_a_balancer_that_a_wildcard_covers_keeps_its_own_name(tmp_path):
    certificate = make_certificate(tmp_path, "-subj", "/CN=x", "-addext", "subjectAltName=DNS:*.example.com")
    count, curl = lines_of(address="lb1.example.com", certificate=certificate)
    assert count.endswith(" at https://lb1.example.com:8001/v1")
    assert "--connect-to" not in curl


def test_no_url_is_offered_that_would_not_answer():
    fleet = fleet_of()
    starting = observe(g1=gaudi(Status(replica(fleet, 1), Phase.STARTING)))
    no_balancer_answers = observe(g1=gaudi(replica(fleet, 1)), down=["lb"])
    assert list(service_lines(fleet, starting, None)) == ["llm: 0 of 2 serving"]
    assert list(service_lines(fleet, no_balancer_answers, None)) == ["llm: 1 of 2 serving (v0.26.0)"]


def test_without_balancers_the_engines_are_named():
    fleet = fleet_of("api_keys: [{env: LLM_KEY}]")
    observed = observe(g1=gaudi(replica(fleet, 1)), g2=gaudi(replica(fleet, 2)))
    count, curl = service_lines(fleet, replace(observed, topology=replace(observed.topology, balancers=())), None)
    assert count.endswith(" at http://10.0.0.1:20000/v1, http://10.0.0.2:20000/v1")
    assert curl.startswith("  curl http://10.0.0.1:20000/v1/chat/completions -H 'Content-Type")
