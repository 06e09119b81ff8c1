"""Tests the fleet file's `endpoint` (one port for all models) and `keys` (named API keys).

It also tests that turning them on changes what the engines run only once.
"""

import hashlib
import json
import re

import pytest
from click.testing import CliRunner

from gaudi_fleet.agent.model.protection import NOBODYS_KEY
from gaudi_fleet.cli.main import cli
from gaudi_fleet.errors import InputError
from gaudi_fleet.plan.release import release_of
from gaudi_fleet.render.protection import protections
from gaudi_fleet.run.secrets import Secrets
from gaudi_fleet.spec.model import Endpoint, Key, Secret
from support.spec_project import HEAD, TINY, fleet_text, in_project, load, problems, tiny  # noqa: F401

HASH = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08"
EMPTY = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
ENDPOINT = "endpoint: {port: 8000}\n"


def two_services():
    entry = f"{{recipe: {tiny()}, image: v0.30.0, replicas: 1}}"
    return f"{HEAD}services:\n  a: {entry}\n  b: {entry}\n"


def release_id(extra, *lines):
    fleet = load(fleet_text(tiny(), *lines) + extra)
    return release_of(fleet.services["llm"], fleet.weights, "0" * 40).id


def test_an_endpoint_and_keys_are_read():
    fleet = load(f"""{two_services()}
endpoint:
  port: 8000
  cors: ["https://Chat.example.com:443/", "http://localhost:3000"]
  aliases: {{default: [b, a]}}
keys:
  search: {{secret: {{env: SEARCH_KEY}}, services: [a], requests_per_minute: 600, concurrent: 8}}
  Ann@example.com: {{sha256: {HASH.upper()}}}
""")
    origins = ("https://chat.example.com", "http://localhost:3000")
    assert fleet.endpoint == Endpoint(8000, origins, {"default": ("b", "a")})
    assert fleet.keys == {
        "search": Key(Secret(env="SEARCH_KEY"), None, ("a",), 600, 8),
        "Ann@example.com": Key(sha256=HASH),
    }
    assert fleet.ports == {8000: None}
    assert fleet.models == {TINY: ("a", "b"), "a": ("a",), "b": ("b",), "default": ("b", "a")}
    assert [note.split(": ", 2)[2] for note in fleet.notes] == [
        f"a and b answer to {TINY}, and the first with a replica gets it; clients can choose by the service's name"
    ]


@pytest.mark.parametrize(
    ("extra", "says"),
    [
        ("endpoint: {port: 8001}", "services.llm.port: 8001 is also the port of endpoint, on line 9"),
        ("endpoint: {port: 20000}", "endpoint.port: 20000 is kept for engines"),
        ("endpoint: {}", "endpoint.port: is missing"),
        ("endpoint: {port: 80, cors: [chat.example.com]}", "chat.example.com is not an origin"),
        ("endpoint: {port: 80, cors: ['https://*.example.com']}", "is not an origin"),
        ("endpoint: {port: 80, cors: ['https://example.com/app']}", "is not an origin"),
        ("endpoint: {port: 80, aliases: {x: [lm]}}", "endpoint.aliases.x: lm is not a service; did you mean llm?"),
        ("endpoint: {port: 80, aliases: {x: []}}", "endpoint.aliases.x: must not be empty"),
        ('endpoint: {port: 80, aliases: {"a\\nb": [llm]}}', r"'a\nb' is not an alias"),
        ("keys: {k: {secret: {env: K}, services: [lm]}}", "keys.k.services: lm is not a service"),
        ("keys: {k: {secret: {env: K}, services: []}}", "keys.k.services: must not be empty"),
        ("keys:\n  k:\n    secret: {env: K}\n    services:\n    # - llm", "keys.k.services: has no value"),
        ("keys: {k: {secret: {env: K}, concurrent: 0}}", "keys.k.concurrent: 0 is not a whole number from 1"),
        ("keys: {k: {concurrent: 1}}", "keys.k: a key has exactly one of"),
        (f"keys: {{k: {{secret: {{env: K}}, sha256: {HASH}}}}}", "keys.k: a key has exactly one of"),
        (f"keys: {{k: {{sha256: {EMPTY}}}}}", "is the hash of an empty key"),
        (f"keys: {{j: {{sha256: {HASH}}}, k: {{sha256: {HASH}}}}}", "keys.k.sha256: is also the hash of j"),
        ("keys: {k: {sha256: planted}}", "keys.k.sha256: must be 64 hex digits"),
        ("keys: {k: {secret: planted}}", "keys.k.secret: a secret never goes in this file"),
        ("keys: {k: planted}", "keys.k: must be a mapping"),
    ],
)
def test_a_mistake_is_refused_by_name_and_shows_no_key(extra, says):
    (only,) = problems(fleet_text(tiny()) + extra)
    assert says in only
    assert "planted" not in only


@pytest.mark.parametrize("name", ["-", "a b", "=1+1", "@x", 'a"b', "a,b", "a\nb", "%[src]", "$HOME", "é", "a" * 65])
def test_a_key_name_that_would_need_quoting_is_refused(name):
    (only,) = problems(f"{fleet_text(tiny())}keys: {{{json.dumps(name)}: {{sha256: {HASH}}}}}")
    assert "is not a name for a key" in only


def test_without_an_endpoint_a_service_needs_a_port():
    assert problems(two_services()) == [
        f"inventory/prod.yaml:{line}: services.{name}.port: is missing; add it, or give the fleet an `endpoint`"
        for line, name in ((4, "a"), (5, "b"))
    ]


def test_a_service_that_no_key_may_use_is_noted():
    fleet = load(f"{two_services()}{ENDPOINT}keys: {{k: {{sha256: {HASH}, services: [a]}}}}")
    assert fleet.needs_key(fleet.services["b"])
    assert "inventory/prod.yaml:5: services.b: no key may use it; add it to a key's `services`" in fleet.notes


def test_the_front_door_changes_the_release_once():
    behind = {
        release_id(ENDPOINT),
        release_id(ENDPOINT, "served_names: [more]", "max_queued: 4"),
        release_id("endpoint: {port: 80, aliases: {x: [llm]}}"),
        release_id("keys: {k: {secret: {env: K}, concurrent: 1}}"),
    }
    assert len(behind) == 1
    assert release_id("") == release_id("keys: {}\nendpoint:\n") not in behind


def test_the_names_of_adapters_lead_to_their_service():
    adapters = """args: [--enable-lora, --lora-modules, sql=/a, '{"name": "law", "path": "/b"}']"""
    assert list(load(fleet_text(tiny(), adapters) + ENDPOINT).models) == [TINY, "sql", "law", "llm"]


@pytest.mark.parametrize("name", ["search", "null", "1.0", "Ann@example.com"])
def test_a_new_keys_line_goes_into_the_fleet_file_as_it_is(name):
    outputs = [CliRunner().invoke(cli, ["key", "new", name]).output for _ in range(2)]
    (key, line), (other, _) = (re.findall("^  (.+)", output, re.MULTILINE) for output in outputs)
    fleet = load(f"{fleet_text(tiny())}keys:\n  {line}\n")
    assert fleet.keys == {name: Key(sha256=hashlib.sha256(key.encode()).hexdigest())}
    assert (outputs[0].count(key), key == other) == (1, False)


def test_no_key_is_made_for_a_name_that_the_fleet_file_would_refuse():
    assert "'a b': is not a name for a key" in str(CliRunner().invoke(cli, ["key", "new", "a b"]).exception)


def test_one_key_under_two_names_is_refused(monkeypatch):
    monkeypatch.setenv("K", "test")
    fleet = load(f"{fleet_text(tiny())}keys: {{j: {{sha256: {HASH}}}, k: {{secret: {{env: K}}}}}}")
    with pytest.raises(InputError, match=r"keys\.k: is the same key as j"):
        _ = Secrets(fleet).credentials


def test_a_service_is_protected_by_every_key_that_opens_it():
    fleet = load(f"{two_services()}{ENDPOINT}keys: {{j: {{sha256: {HASH}, services: [a]}}}}")
    found = protections(fleet, Secrets(fleet).credentials)
    assert [(key.name, key.fingerprint) for key in found["a"].keys] == [("j", HASH[:8])]
    assert found["b"].keys == (NOBODYS_KEY,)


@pytest.mark.parametrize(("value", "noted"), [(1, True), (0, False)])
def test_a_store_of_responses_is_noted(value, noted):
    fleet = load(fleet_text(tiny(), f"env: {{VLLM_ENABLE_RESPONSES_API_STORE: {value}}}"))
    assert any("keeps each response in one replica" in note for note in fleet.notes) == noted
