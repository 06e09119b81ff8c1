"""Tests a deploy end to end on simulated hosts.

The plan must match the run, errors must come before any replica stops, and settings must reach vLLM as written. These
are the guarantees "True plan", "Fail early" and "Text stays text".
"""

import contextlib
import http.client
import json
import shlex
import time

import pytest

from lab.rig import GEMMA, MODELS, STATE
from lab.traffic import SHORT, call, client, stream

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "The weather in a city",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}


def engine_says(rig, replica):
    """Return the arguments, environment and fixes that a stand-in engine reports of itself."""
    return json.loads(rig.run(replica.host, f"curl -sS localhost:{replica.port}/standin").stdout)


def status_of(rig, path, *options):
    line = f"curl -s -o /dev/null -w '%{{http_code}}' --path-as-is {shlex.join(options)} lb1:8001{path}"
    return int(rig.run("lb2", line).stdout)


def statuses_during(rig, command, timeout=400):
    """Ask the balancer for gemma's models until a command ends. Return the statuses, with None for no answer."""
    statuses, address, deadline = set(), rig.lab.hosts["lb1"].address, time.monotonic() + timeout
    while command.process.poll() is None and time.monotonic() < deadline:
        with contextlib.closing(http.client.HTTPConnection(address, 8001, timeout=30)) as connection:
            try:
                connection.request("GET", "/v1/models")
                statuses.add(connection.getresponse().status)
            except OSError:
                statuses.add(None)
        time.sleep(0.02)
    return statuses


def test_a_deploy_serves_both_models_with_their_fixes_on_their_own_cards(rig):
    question = [{"role": "user", "content": "What is the weather in Oslo?"}]
    for service, model in MODELS.items():
        api = client(rig.lab, service)
        chunks = call(rig.lab, lambda: list(api.chat.completions.create(model=model, messages=question, stream=True)))  # noqa: B023
        assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        assert chunks[-1].choices[0].finish_reason == "stop"
        reply = call(rig.lab, lambda: api.chat.completions.create(model=model, messages=question, tools=[WEATHER]))  # noqa: B023
        (tool_call,) = reply.choices[0].message.tool_calls
        assert (tool_call.function.name, json.loads(tool_call.function.arguments)) == ("get_weather", {"city": "Oslo"})

    shown = {service: rig.start("gaudi-fleet", "recipe", "show", model, "--json") for service, model in MODELS.items()}
    for replica in rig.replicas():
        engine, recipe = engine_says(rig, replica), json.loads(shown[replica.record["service"]].ends())
        assert set(engine["fixes"]) == set(recipe["fixes"]) - {"gemma4-bos-tokenizer"}
        assert recipe["env"].items() <= engine["env"].items()
        assert shlex.join(recipe["args"]) in shlex.join(engine["argv"])
        assert "--shutdown-timeout" in engine["argv"]

        rows = rig.run(replica.host, "hl-smi -Q module_id,index -f csv,noheader").stdout.splitlines()
        index_of = dict(row.split(", ") for row in rows)
        indexes = [index_of[str(module)] for module in replica.record["current"]["modules"]]
        assert engine["env"]["HABANA_VISIBLE_DEVICES"].split(",") == indexes

        receipt = [each for each in rig.receipts(replica.host) if each["replica"] == replica.name][-1]
        assert receipt["release"] == replica.record["current"]["release"]
        needle = next(result for result in receipt["results"] if result["probe"] == "needle")
        assert 0.98 * 131_072 < int(needle["measured"].split()[-2]) <= 131_072

    for host in ("gaudi01", "lb1"):
        verified = rig.run(host, "systemd-analyze verify /etc/systemd/system/gaudi-*")
        assert verified.stdout + verified.stderr == ""
    assert rig.run("lb1", "dpkg --verify haproxy | grep /etc/ || true").stdout == ""

    assert [status_of(rig, path) for path in ("/health", "/v1/models")] == [200, 200]
    for path in (
        "/invocations",
        "/metrics",
        "/tokenizer_info",
        "/v1/load_lora_adapter",
        "/v1/models/../../invocations",
    ):
        assert status_of(rig, path, "-d", "{}") == 404, path


def test_a_second_run_and_a_dry_run_change_nothing_and_settings_restart_nothing(rig):
    before, containers = rig.snapshot(), rig.containers()
    rig.fleet_file.write_text(rig.fleet_file.read_text() + "# a comment\n")
    assert "Nothing to do." in rig.deploy()

    rig.set("gemma", image="v0.30.0", args=["--max-num-seqs", "8"], env={"VLLM_GRAPH_RESERVED_MEM": "0.35"})
    for output in (rig.deploy("--dry"), rig.start("pyinfra", "inventory/lab.py", "deploy.py", "--dry").ends()):
        assert "v0.26.0 -> v0.30.0   2 replicas, 1 at a time, never fewer than 1 serving, about" in output
        assert "the recipe was verified on v0.26.0" in output
        assert "VLLM_GRAPH_RESERVED_MEM '0.3' -> '0.35'" in output
        assert "--max-num-seqs '16' -> '8'" in output
        dropped = "async-discard-counter, minimax-m2-expert-mapping, rope-cpu-cache, xgrammar-generation-eos-stop"
        assert f"no longer applied: {dropped}" in output
    assert [step["action"] for step in rig.json("plan")["services"]["gemma"]["steps"]] == ["swap", "swap"]
    for flag in ("--serial", "--no-wait"):
        assert f"{flag} would" in rig.deploy(flag, status=2)
    assert "--limit: matches no host" in rig.deploy("--limit", "typo", status=2)
    assert rig.snapshot() == before

    rig.restore_files()
    rig.set("gemma", probes={"needle": {"tokens": 2048}}, drain_timeout="3m")
    rig.run("gaudi01", "echo '# by hand' >> /etc/systemd/system/gaudi-engine-laguna-1.service")
    assert "new settings for gemma-1, with no restart" in rig.deploy()
    assert "by hand" not in rig.run("gaudi01", "systemctl cat gaudi-engine-laguna-1").stdout
    assert "Nothing to do." in rig.deploy()
    assert rig.containers() == containers


def test_a_first_deploy_fails_early_or_admits_nothing_and_text_stays_text(idle):
    rig = idle()
    with rig.editing() as fleet:
        del fleet["services"]["laguna"]
    rig.set("gemma", replicas=1)
    untouched = rig.snapshot()
    assert "add    gaudi01 gemma-1 on modules 0,1,2,3" in rig.deploy("--dry")
    assert rig.snapshot() == untouched

    rig.set("gemma", image="wrong-gaudi-sw")
    output = rig.deploy(status=1)
    assert "built on Gaudi software 1.22.0, but this host's driver is 1.24.1" in output
    assert rig.units() == []

    rig.set("gemma", image="wrong-answers")
    deploy = rig.start_deploy()
    statuses = call(rig.lab, lambda: statuses_during(rig, deploy))
    assert "FAILED needle:" in deploy.ends(status=1)
    assert 503 in statuses
    assert statuses <= {None, 503}
    assert rig.containers() == {}

    odd = "$HOME ${X} $(id) `id` 100% %i \"a\" 'b' \\n \\\nnext line\t; é #"
    rig.set("gemma", image="v0.30.0", env={"ODD": odd, "EMPTY": ""}, args=["--chat-template", odd], served_names=[odd])
    rig.set("gemma", mounts=["/srv/a b%i$x:/data/a b"])
    assert "/srv/a b%i$x: not on this host" in rig.deploy(status=1)
    rig.run("gaudi01", "mkdir '/srv/a b%i$x' && echo here > '/srv/a b%i$x/file'")
    rig.deploy()
    engine = engine_says(rig, rig.replicas()[0])
    assert (engine["env"]["ODD"], engine["env"]["EMPTY"]) == (odd, "")
    assert engine["argv"][engine["argv"].index("--chat-template") + 1] == odd
    assert rig.run("gaudi01", "docker exec gaudi-engine-gemma-1 cat '/data/a b/file'").stdout == "here\n"
    assert call(rig.lab, lambda: stream(client(rig.lab, "gemma"), odd, SHORT)).outcome == "good"


@pytest.mark.full
def test_a_faulty_host_has_all_its_problems_listed_and_the_others_go_on(idle):
    """The fleet has no balancer, and a bind mount makes its weights folder count as a shared store."""
    rig = idle(hosts=3, balancers=0)
    rig.run(
        "gaudi01",
        """
        echo 'Needs reset' > /sys/class/accel/accel1/device/status
        address=$(cat /sys/class/accel/accel0/device/pci_addr)
        rm -r /sys/bus/pci/drivers/habanalabs/$address /sys/class/accel/accel{,_controlD}0
        """,
    )
    rig.run("gaudi02", "systemd-run python3 -m http.server 20000")
    for host in rig.gaudi:
        rig.run(host, f"mkdir -p {STATE}/models; mount --bind {STATE}/models {STATE}/models")
    with rig.editing() as fleet:
        fleet["weights"]["shared"] = True
        del fleet["services"]["laguna"]

    output = rig.deploy(status=1)
    for problem in ("is `Needs reset`", "the bus has 8 cards and the driver 7"):
        assert any(line.startswith("gaudi01: ") and problem in line for line in output.splitlines()), problem
    assert [(replica.host, replica.port) for replica in rig.replicas()] == [("gaudi02", 20001), ("gaudi03", 20000)]
    ready = "curl -s -o /dev/null -w '%{http_code} ' gaudi03:21000/ready/"
    assert rig.run("depot", f"{ready}gemma; {ready}laguna").stdout == "200 503 "
    assert "gemma: v0.26.0 2 replicas" in rig.cli("history")


@pytest.mark.full
def test_weights_stay_at_one_revision_and_a_damaged_shard_stops_no_replica(idle):
    rig = idle(hosts=2)
    with rig.editing() as fleet:
        del fleet["services"]["laguna"]
    rig.set("gemma", replicas=1)
    rig.deploy()
    containers, newer = rig.containers(), rig.run("depot", f"standin-hub publish {GEMMA}").stdout.strip()
    rig.set("gemma", replicas=2)
    rig.deploy()
    assert len({replica.record["current"]["release"] for replica in rig.replicas()}) == 1
    assert newer not in rig.run("gaudi02", f"ls {STATE}/models/*").stdout

    shard = rig.run("depot", f"ls /srv/hub/{GEMMA}/snapshots/{newer}/*.safetensors | tail -1").stdout.strip()
    rig.run("depot", f"cp {shard} /tmp/good && printf X | dd of={shard} bs=1 seek=9 conv=notrunc")
    rig.set("gemma", revision=newer)
    assert f"{shard.rpartition('/')[2]}: not the size or SHA-256" in rig.deploy(status=1)
    assert containers.items() <= rig.containers().items()
    rig.run("depot", f"cp /tmp/good {shard}")
    assert newer in rig.deploy()


@pytest.mark.full
def test_a_cookbook_recipe_runs_from_a_local_folder_with_its_setup_and_an_outside_pack(idle):
    rig = idle()
    pack = rig.lab.folder / "cookbook"
    (pack / "fixes/their-fix").mkdir(parents=True)
    (pack / "fixes/their-fix/apply.py").write_text("")
    (pack / "fixes/apply_all.py").write_text(
        "import sys\n"
        "if '--list' in sys.argv: print(f'{\"their-fix\":38} v0.26.0, v0.30.0')\n"
        "else: open('/tmp/their-pack', 'w').write(' '.join(sys.argv[1:]))\n"
    )
    recipe = rig.lab.folder / "recipes/example/local/recipe.yaml"
    recipe.parent.mkdir(parents=True)
    (recipe.parent / "embed.jinja").write_text("{{ messages }}")
    gaudi = {
        "cards": {"total": 1, "tp": 1},
        "image": {"vllm_gaudi": "v0.26.0", "gaudi_sw": "1.24.1"},
        "env": {"MODEL_DIR": "/models/local", "NAMES": "first,second"},
        "setup": ['export FIRST="${NAMES%%,*}"', "sleep 60 &", "test -f $MODEL_DIR/config.json"],
        "serve_model": "$MODEL_DIR",
        "serve_args": [
            *("--runner", "pooling", "--max-model-len", "512", "--download-dir", "/tmp/$FIRST"),
            *("--chat-template", "$COOKBOOK/recipes/example/local/embed.jinja"),
        ],
        "required_fixes": ["their-fix"],
    }
    recipe.write_text(
        json.dumps({"meta": {"tasks": ["embedding"]}, "model": {"model_id": "example/local"}, "gaudi": gaudi})
    )
    service = {"recipe": "example/local", "image": "v0.26.0", "replicas": 1, "port": 8003, "mounts": ["/srv/m:/models"]}
    with rig.editing() as fleet:
        fleet["services"] = {"embed": service}
    assert "their-fix" in rig.cli("check", status=2)

    rig.set("embed", fixes={"pack": "cookbook"})
    rig.run("gaudi01", "mkdir -p /srv/m/local")
    assert "/models/local is empty" in rig.deploy(status=1)
    rig.run("gaudi01", "touch /srv/m/local/notes.txt")
    assert "this step failed with status 1: test -f" in rig.deploy(status=1)
    rig.run("gaudi01", """echo '{"model_type": "bert"}' > /srv/m/local/config.json""")
    rig.deploy()

    argv = engine_says(rig, rig.replicas()[0])["argv"]
    assert {"/models/local", "/tmp/first", "/opt/gaudi-cookbook/recipes/example/local/embed.jinja"} <= set(argv)
    inside = "docker exec gaudi-engine-embed-1 sh -c 'cat /tmp/their-pack; echo; ls /opt/gaudi-cookbook/fixes'"
    assert rig.run("gaudi01", inside).stdout.splitlines() == [
        "--profile v0.26.0 their-fix",
        "apply_all.py",
        "their-fix",
    ]
    vectors = call(rig.lab, lambda: client(rig.lab, 8003).embeddings.create(model="example/local", input="a text"))
    assert vectors.data[0].embedding
