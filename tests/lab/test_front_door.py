"""Tests the front door end to end: the balancer's one port for all models, with TLS and named API keys.

The tests have simulated hosts of their own, and each goes on from the fleet file that the one before left.
"""

import http.client
import json
import threading

import pytest

from gaudi_fleet.lab.lab import Lab
from lab.rig import GEMMA, Rig, wait_for
from lab.traffic import SHORT, Traffic, call, stream
from support.clients import EMBEDDER, KEYS, SECRETS, Clients, reported, self_signed

pytestmark = pytest.mark.full

ENDPOINT, ADDRESS = 8000, "10.77.0.11"
ODD = 'a "b" \\ $HOME %[src] #é\''


@pytest.fixture(scope="module")
def door(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("door"))
    lab.up(gaudi_hosts=2, balancers=1)
    try:
        rig = Rig(lab)
        (lab.folder / "tls.pem").write_text(self_signed(ADDRESS))
        (lab.folder / "embedder.yaml").write_text(json.dumps(EMBEDDER))
        with rig.editing() as fleet:
            gemma = {key: value for key, value in fleet["services"]["gemma"].items() if key != "port"}
            embedder = gemma | {"recipe": "./embedder.yaml", "replicas": 1}
            fleet["services"] = {"gemma": gemma, "embedder": embedder}
            fleet["endpoint"] = {"port": ENDPOINT, "aliases": {"default": ["gemma"]}}
            fleet |= {"keys": KEYS, "tls": {"certificate": "tls.pem"}}
        rig.first_deploy = rig.deploy()
        yield rig
    finally:
        lab.down()


def clients_of(rig):
    return Clients(ADDRESS, ENDPOINT, rig.lab.folder / "tls.pem")


class ThroughTheEndpoint(Traffic):
    """Traffic that asks for the alias, with a key."""

    def _loop(self, tokens):
        with clients_of(self.rig).openai().with_options(max_retries=0) as api:
            while self._running():
                self.requests.append(stream(api, "default", tokens))
                self._stop.wait(0.1)


def begin_large(rig, tokens):
    """Start a stream whose `model` comes too late for the balancer, so that the reader carries it."""
    body = {"padding": "x" * 2_000_000, "messages": [{"role": "user", "content": "Hello"}], "model": GEMMA}
    body |= {"max_tokens": tokens, "ignore_eos": True, "stream": True}
    connection = http.client.HTTPSConnection(ADDRESS, ENDPOINT, timeout=60, context=clients_of(rig).tls)
    call(rig.lab, connection.connect)
    connection.request("POST", "/v1/chat/completions", json.dumps(body), {"x-api-key": SECRETS["everyday"]})
    response = connection.getresponse()
    assert response.status == 200, response.read()
    return response


def test_the_official_clients_work_unchanged_and_usage_is_what_they_were_told(door):
    assert f"at https://{ADDRESS}:{ENDPOINT}/v1" in door.first_deploy
    clients = clients_of(door)
    call(door.lab, lambda: clients.use_everything("gemma", "gemma", "embedder"))
    assert reported(door.json("usage")) == clients.told
    assert door.json("plan")["changes"] is False


def test_keys_limits_aliases_and_names_change_with_no_restart_and_no_cut_stream(door):
    engines, made = door.containers(), json.loads(door.start("gaudi-fleet", "key", "new", "new", "--json").ends())
    with door.editing() as fleet:
        fleet["keys"] |= {"new": {"sha256": made["sha256"], "requests_per_minute": 100}}
        del fleet["keys"]["single"]
        fleet["endpoint"]["aliases"][ODD] = ["gemma"]
        fleet["services"]["gemma"]["served_names"] = [f"{ODD}\n"]
    large, lines = begin_large(door, 7000), []
    threading.Thread(target=lambda: lines.extend(large), daemon=True).start()
    with ThroughTheEndpoint(door, lengths=(SHORT, 100)) as traffic:
        door.deploy()
        traffic.goes_on()
    traffic.assert_lossless()
    so_far = len(lines)
    wait_for(lambda: len(lines) > so_far, "the large request's stream to go on")

    def outcome(key, model):
        return stream(clients_of(door).openai(key), model, 1).outcome

    asked = [(made["key"], ODD), (made["key"], f"{ODD}\n"), ("single", "default")]
    assert call(door.lab, lambda: [outcome(*each) for each in asked]) == ["good", "good", "failed"]
    assert door.containers() == engines

    # A restart cuts that stream, and the reader is brought back with the balancer.
    door.run("lb1", "systemctl stop gaudi-balancer gaudi-reader; systemctl start gaudi-balancer")
    door.await_up("gemma")
    assert begin_large(door, 1).read().endswith(b"data: [DONE]\n\n")


def test_an_upgrade_under_load_through_the_endpoint_loses_no_request(door):
    door.set("gemma", image="v0.30.0")
    with ThroughTheEndpoint(door) as traffic:
        door.deploy()
        traffic.goes_on()
    traffic.assert_lossless()
    assert traffic.labels() == {"v0.26.0", "v0.30.0"}


def test_the_reader_stays_while_there_are_keys_and_goes_with_them(door):
    with door.editing() as fleet:
        del fleet["endpoint"]
        fleet["services"]["gemma"]["port"], fleet["services"]["embedder"]["port"] = ENDPOINT, 8002
    engines = door.containers()
    door.deploy()
    assert call(door.lab, lambda: stream(clients_of(door).openai(), "gemma", 1)).outcome == "good"
    assert begin_large(door, 1).read().endswith(b"data: [DONE]\n\n")
    assert door.containers() == engines

    with door.editing() as fleet:
        del fleet["keys"]
    door.deploy("--data", "expose=gemma,embedder")
    wait_for(lambda: door.run("lb1", "pgrep -f 'reader[.]cfg'", check=False).returncode, "the reader to exit")
    assert "reader" not in door.run("lb1", "ls /etc/gaudi-fleet /etc/systemd/system").stdout
    assert door.json("status")["problems"] == []
