"""Tests several small parts of the agent, our program on each host.

They are: when an engine may have traffic, the format of state files, a container's cards and CPUs, registry logins,
the check of downloaded weights, and that the agent's archive runs on a bare Python 3.10.
"""

import json
import shutil
import subprocess
from dataclasses import replace

import pytest

from gaudi_fleet.agent import store
from gaudi_fleet.agent.container_scripts import fetch_weights
from gaudi_fleet.agent.host import containers, ledger
from gaudi_fleet.agent.host.install import with_bytecode
from gaudi_fleet.agent.model import image
from gaudi_fleet.agent.model.ledger import Ledger
from gaudi_fleet.agent.model.replica import EngineStart, GateState, Hold, Holds, Phase, phase_of
from gaudi_fleet.agent.queries import replicas
from gaudi_fleet.agent.rpc import job_runner
from gaudi_fleet.remote import zipapp
from support.simulated import CARDS, World, fleet_of, service

RUNNING, PASSED = EngineStart("this", "release", 0), GateState("this", Phase.SERVING)


@pytest.mark.parametrize(
    ("start", "finding", "hold", "phase"),
    [
        (RUNNING, PASSED, None, Phase.SERVING),
        (RUNNING, None, None, Phase.STARTING),
        (RUNNING, replace(PASSED, invocation="the one before"), None, Phase.STARTING),
        (RUNNING, replace(PASSED, phase=Phase.STALLED), None, Phase.STALLED),
        (RUNNING, PASSED, Hold("g1", None, "why", "ops", 0), Phase.HELD),
        (replace(RUNNING, waiting="for its cards"), PASSED, None, Phase.WAITING),
        (replace(RUNNING, closed=1), PASSED, None, Phase.DRAINING),
        (replace(RUNNING, closed=1, ended=True), PASSED, None, Phase.EXITED),
        (replace(RUNNING, closed=1, ended=True, asked=True), PASSED, None, Phase.STOPPED),
        (None, PASSED, None, Phase.STOPPED),
    ],
)
def test_a_gate_is_open_only_for_the_start_that_passed(start, finding, hold, phase):
    assert phase_of(start, finding, hold)[0] is phase


def test_stored_state_has_a_format_and_a_newer_or_damaged_file_is_named(tmp_path):
    path, holds = tmp_path / "holds.json", Holds((Hold("g1", None, "why", "ops", 1.5),))
    assert store.load(Holds, path) is None
    store.save(path, holds)
    stored = json.loads(path.read_text())
    assert (stored["format"], store.load(Holds, path)) == (1, holds)

    path.write_text(json.dumps({**stored, "a later field": 1}))
    assert store.load(Holds, path) == holds
    path.write_text(json.dumps({**stored, "format": 2}))
    with pytest.raises(store.TooNew, match="has format 2, from a newer gaudi-fleet"):
        store.load(Holds, path)
    for damaged in ("", "[]", "{}", '{"format": 1, "holds": [{"host": 3}]}', '{"format": 1, "holds": 3}'):
        path.write_text(damaged)
        with pytest.raises(store.DamagedState, match=r"holds\.json is (damaged|empty)"):
            store.load(Holds, path)


def test_the_container_gets_its_cards_by_index_and_by_module_and_the_cpus_beside_them():
    plan = World.of(1).plan(fleet_of(service("a", 1, cards=2)))
    cards = [next(card for card in CARDS.cards if card.module == module) for module in (0, 1)]
    command = containers.engine_command(plan.steps[0].new, plan.services[0].target.release, cards)
    wanted = {"--env=HABANA_VISIBLE_DEVICES=0,3", "--env=HABANA_VISIBLE_MODULES=0,1", "--cpuset-cpus=0-39", "--init"}
    assert wanted <= set(command)
    spread = [cards[0], replace(cards[1], node=1, cpus="40-79")]
    assert "cpuset" not in " ".join(
        containers.engine_command(plan.steps[0].new, plan.services[0].target.release, spread)
    )


@pytest.mark.parametrize(
    ("ref", "registry"),
    [
        ("registry.example.com/a/b@sha256:0", "registry.example.com"),
        ("depot:5000/b@sha256:0", "depot:5000"),
        ("localhost/b@sha256:0", "localhost"),
        ("someone/b@sha256:0", image.registry_of("b@sha256:0")),
    ],
)
def test_a_login_goes_to_the_images_registry(ref, registry):
    assert image.registry_of(ref) == registry


def test_a_shard_that_is_missing_or_cut_short_is_named(tmp_path):
    header = json.dumps({"w": {"data_offsets": [0, 4]}, "__metadata__": {}}).encode()
    whole = len(header).to_bytes(8, "little") + header + b"1234"
    (tmp_path / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": {k: f"{k}.safetensors" for k in "abc"}})
    )
    (tmp_path / "a.safetensors").write_bytes(whole)
    (tmp_path / "b.safetensors").write_bytes(whole[:-1])
    with pytest.raises(SystemExit, match=r": b\.safetensors, c\.safetensors$"):
        fetch_weights.check(tmp_path)


def test_the_zipapp_runs_alone_on_a_bare_python_3_10(tmp_path, monkeypatch):
    monkeypatch.setenv("PYENV_VERSION", "3.10")
    python = shutil.which("python3.10")
    if not python or subprocess.run([python, "-V"], capture_output=True).returncode:
        pytest.skip("python3.10 is not on the PATH")
    agent = tmp_path / "agent.pyz"
    agent.write_bytes(with_bytecode(zipapp.build().content))  # of another Python, as after an upgrade of the host
    import_all = (
        f"import importlib, pkgutil, sys; sys.path.insert(0, {str(agent)!r}); import gaudi_agent as agent;"
        "assert sys.version_info[:2] == (3, 10);"
        "print(len([importlib.import_module(m.name) for m in pkgutil.walk_packages(agent.__path__, 'gaudi_agent.')]))"
    )
    assert int(subprocess.run([python, "-I", "-S", "-c", import_all], capture_output=True, check=True).stdout) > 40

    calls = [replicas.read.request(), job_runner.read.request(), ledger.write.request(Ledger(1))]
    requests = "".join(f"{call}\n" for call in calls)
    argv = [python, "-I", "-S", "-c", zipapp.BOOTSTRAP, str(tmp_path / "not installed")]
    archive = b"%d\n%s" % (agent.stat().st_size, agent.read_bytes())
    done = subprocess.run(argv, input=archive + requests.encode(), capture_output=True, check=True)
    statuses, jobs, refusal = map(json.loads, done.stdout.splitlines()[4:])
    assert (statuses, jobs) == ({"value": []}, {"value": {}})
    assert "does not hold the lock" in refusal["error"]
