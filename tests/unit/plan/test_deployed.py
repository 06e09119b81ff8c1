"""Tests the record of what was deployed: it has no secrets, and a balancer's files can be rebuilt from it."""

from dataclasses import replace

import pytest

from gaudi_fleet.agent import codec, store
from gaudi_fleet.agent.errors import HostError
from gaudi_fleet.agent.host import haproxy as host_balancer
from gaudi_fleet.agent.model.applied import Blueprint
from gaudi_fleet.agent.model.file import PRIVATE, File, digest
from gaudi_fleet.agent.model.ledger import Ledger
from gaudi_fleet.plan import deployed
from gaudi_fleet.plan.ledger import placement
from gaudi_fleet.render import haproxy
from gaudi_fleet.render.launch import launch_script
from gaudi_fleet.run.kept_secrets import KeptSecrets
from gaudi_fleet.run.secrets import Secrets
from gaudi_fleet.spec import snapshot
from support import STORED
from support.simulated import World
from support.spec_project import GEMMA, fleet_text, in_project, load, write  # noqa: F401 (a fixture)
from unit.agent.test_stored_formats import assert_whole, leaves

EVERYTHING = fleet_text(GEMMA, "api_keys: [{file: key}]", "max_queued: 4", "standby: 1", replicas=2) + (
    "tls: {certificate: tls.pem}\n"
    "endpoint: {port: 8000, cors: ['https://chat.example.com'], aliases: {default: [llm]}}\n"
    "keys: {search: {secret: {command: [echo, sk-named]}, concurrent: 8}}\n"
    "weights: {token: {file: token}}\n"
)


@pytest.fixture
def fleet():
    for name, text in {"key": "sk-plain", "tls.pem": "a private key", "token": "hf_token"}.items():
        write(f"inventory/{name}", text)
    return load(EVERYTHING)


def deploy(fleet):
    """Return the ledger as a host gives it back, the blueprint, and the balancers' configuration."""
    world = World.of(3)
    plan = world.deploy(fleet)
    observed = world.observe()
    configuration = haproxy.configuration(fleet, placement(observed), Secrets(fleet).credentials)
    path = write("ledger.json", "")
    store.save(path, replace(world.ledger, applied=deployed.asked_for(fleet, observed, configuration)))
    return store.load(Ledger, path), deployed.missing_blueprints(observed, plan)["lb"][0], configuration


def test_the_record_has_no_secret_and_gives_the_same_files_for_the_balancers(fleet):
    ledger, blueprint, real = deploy(fleet)
    stored = codec.dumps([ledger, blueprint.service])
    assert [secret for secret in ("sk-plain", "sk-named", "private key", "hf_token") if secret in stored] == []
    recorded = deployed.fleet_of(ledger)
    again = haproxy.configuration(recorded, ledger.placed, KeptSecrets(recorded, ledger.applied, None).credentials)
    assert {file.path: file.digest for file in again.files} == {file.path: file.digest for file in real.files}


def test_a_blueprint_gives_the_same_release(fleet):
    ledger, blueprint, _ = deploy(fleet)
    then = deployed.with_release_of(blueprint, deployed.fleet_of(ledger).services["llm"]).launch
    assert then == fleet.services["llm"].launch
    assert launch_script(then, "image") == launch_script(fleet.services["llm"].launch, "image")


def test_the_checkouts_token_goes_only_to_the_hub_that_it_is_for(fleet):
    ledger, _, _ = deploy(fleet)

    def token(**edits):
        checkout = replace(fleet, weights=replace(fleet.weights, **edits))
        return KeptSecrets(deployed.fleet_of(ledger), ledger.applied, checkout).hub.token

    assert (token(), token(endpoint="https://hub.example.com")) == ("hf_token", None)
    fleet.weights.token.file.unlink()
    assert token() is None


def test_a_balancer_keeps_a_private_file_only_if_it_is_as_it_was_deployed(tmp_path):
    kept = File(str(write(tmp_path / "llm.keys", "ABC\n")), "", PRIVATE, digest(b"ABC\n"))
    assert host_balancer._with_content(kept) == File(kept.path, "ABC\n", PRIVATE)
    write(kept.path, "")
    with pytest.raises(HostError, match="is not as it was deployed"):
        host_balancer._with_content(kept)


@pytest.mark.parametrize(("name", "kind"), [("ledger", Ledger), ("blueprint", Blueprint)])
def test_the_stored_samples_load_whole(name, kind):
    path = STORED / f"applied-1/{name}.json"
    assert_whole(store.load(kind, path), path.read_text())


def test_the_fleet_in_the_stored_sample_loses_nothing():
    """This fails if a field of `spec.model` is renamed, or a new one has no default."""
    ledger = store.load(Ledger, STORED / "applied-1/ledger.json")
    assert leaves(ledger.applied.fleet).items() <= leaves(snapshot.take(deployed.fleet_of(ledger))).items()
