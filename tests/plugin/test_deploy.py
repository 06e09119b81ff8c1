"""Tests that gaudi-fleet deploys the real vllm-gaudi to simulated hosts, where it serves real weights on the CPU.

The image has vLLM, and vllm-gaudi is mounted into the container.
"""

import re
import shutil
import sysconfig
import time
from collections import Counter

import cpu_lab
import pytest
from load import PORT, TEXT, TIMEOUT, Load
from server import HERE, ON_THE_CPU, ROOT, SHIM, VLLM

from gaudi_fleet.lab.lab import Lab
from lab.traffic import call, client

# What a Gaudi image would report. The shim stands in for Intel's bridge, and for its fork of PyTorch.
METADATA = {
    "vllm": "0.26.0",
    "vllm_gaudi": "0.26.0",
    "habana_torch_plugin": "1.24.1",
    "torch": "2.13.0+hpu.standin",
    "transformers": "5.14.1",
}
PROBES = ("health", "tools", "needle", "logprobs", "sampling")
WEATHER = {
    "name": "get_weather",
    "description": "Get the weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


@pytest.fixture(scope="module")
def rig(plugin, tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lab"))
    lab.up(gaudi_hosts=2, balancers=1, ttl=3 * 3600)
    try:
        search_path = ["/opt/shim", "/opt/plugin", "/opt/dependencies"]
        image = cpu_lab.publish(lab, "test/vllm", "v0.26.0", VLLM, search_path, METADATA, ON_THE_CPU)
        cpu_lab.serve_from_depot(lab, ROOT / ".cache/plugin/models")
        cpu_lab.write_project(lab, HERE, {"v0.26.0": image})
        rig = cpu_lab.CpuRig(lab)
        for host in rig.gaudi:
            cpu_lab.mount_on_host(lab, SHIM, host, "/opt/shim")
            cpu_lab.mount_on_host(lab, sysconfig.get_path("purelib"), host, "/opt/dependencies")
            cpu_lab.mount_on_host(lab, plugin, host, "/opt/stock-plugin")
            cpu_lab.mount_on_host(
                lab, shutil.copytree(plugin, tmp_path_factory.mktemp(host) / "plugin"), host, "/opt/plugin"
            )
        rig.converge(text={})
        yield rig
    finally:
        lab.down()


def ask(rig, question):
    def connected():
        with client(rig.lab, PORT, timeout=TIMEOUT) as api:
            return question(api)

    return call(rig.lab, connected)


def test_each_replica_runs_the_real_plugin_with_the_pack_and_passes_its_probes(rig):
    assert len(rig.up("text")) == 2
    for replica in rig.replicas():
        log = rig.journal(replica, "engine")
        assert "Platform plugin hpu is activated" in log
        assert re.search(r"(?m)^exact-sliding-window +applied$", log)
        (receipt,) = rig.receipts(replica.host)
        verdicts = {result["probe"]: (result["mode"], result["verdict"]) for result in receipt["results"]}
        assert {name: verdicts[name] for name in PROBES} == dict.fromkeys(PROBES, ("block", "pass"))


def test_the_official_client_gets_answers_tool_calls_and_scores_through_the_balancer(rig):
    def chat(text, **options):
        messages = [{"role": "user", "content": text}]
        options = {"model": TEXT, "messages": messages, "temperature": 0, "max_tokens": 32, **options}
        return ask(rig, lambda api: api.chat.completions.create(**options)).choices[0]

    def post(path, **body):
        return ask(rig, lambda api: api.post(str(api.base_url.join(path)), body=body, cast_to=object))

    assert "Paris" in chat("What is the capital of France?").message.content
    tools = [{"type": "function", "function": WEATHER}]
    (tool_call,) = chat("What is the weather in Paris?", tools=tools).message.tool_calls
    assert (tool_call.function.name, "Paris" in tool_call.function.arguments) == ("get_weather", True)

    # A typed judgment: one of the two answers is far from the top of the list, and only its id brings it in.
    ids = [post("/tokenize", prompt=word)["tokens"][0] for word in ("Paris", "banana")]
    assert post("/detokenize", tokens=ids[:1])["prompt"] == "Paris"
    scoring = {"logprob_token_ids": ids, "return_tokens_as_token_ids": True}
    first = chat("What is the capital of France?", max_tokens=1, logprobs=True, extra_body=scoring).logprobs.content[0]
    scores = {top.token: top.logprob for top in first.top_logprobs}
    assert scores[f"token_id:{ids[0]}"] > scores[f"token_id:{ids[1]}"]


def test_a_changed_release_rolls_out_under_load_and_no_request_is_lost(rig):
    before = {replica.record["current"]["release"] for replica in rig.replicas()}
    with Load(rig.lab, lengths=(4, 48)) as load:
        load.goes_on()
        began = time.monotonic()
        rig.converge(text={"args": ["--max-num-seqs=12"]})
        took = time.monotonic() - began
        load.goes_on()
    print(f"rolled in {took:.0f} s: {dict(Counter(request.outcome for request in load.requests))}")
    assert load.lost() == []
    assert len(rig.up("text")) == 2
    assert before.isdisjoint(replica.record["current"]["release"] for replica in rig.replicas())


def test_without_the_pack_the_gate_refuses_the_plugin_and_names_a_fix(rig):
    """This uses a new service, since in an upgrade every probe that the old release passed blocks anyway."""
    with rig.editing() as fleet:
        text = fleet["services"]["text"]
        stock = {"replicas": 1, "port": 8002, "fixes": {"pack": "none"}, "probes": {"sampling": "block"}}
        stock["probes"]["logprobs"] = "warn"
        stock["mounts"] = [*text["mounts"][:2], "/opt/stock-plugin:/opt/plugin:ro"]
        fleet["services"]["stock"] = text | stock
    output = rig.start_deploy().ends(status=1, timeout=cpu_lab.DEPLOY_SECONDS)
    assert re.search(r"stock-1: FAILED sampling: .*suspect .*logitsprocs-rows", output)
    assert "stock-1: never admitted" in output
    assert (rig.up("stock"), len(rig.up("text"))) == ([], 2)
