"""Tests that `gaudi-fleet usage` and the access log agree with the token counts in the clients' own responses."""

import csv
import json
import time
from collections import Counter, defaultdict

import openai
import pytest

from lab.rig import GEMMA, INVENTORY, LAGUNA, STATE, wait_for
from lab.traffic import call, client, inside

ENDPOINT, SEARCH, TEAM = 8000, "search", "a-team@example.com"
SECRETS = {SEARCH: "secret-of-search-0123456789", TEAM: "secret-of-the-team-0123456789"}
QUESTION = "Tell a story about a confidential plan. " * 30
LOG = "var/log/gaudi-fleet/access.log"


class Clients:
    """Asks through the front door, and adds up the usage in the answers by key and service."""

    def __init__(self, rig):
        self.rig, self.answers = rig, []

    def ask(self, key, model=GEMMA, port=ENDPOINT, tokens=20, stream=False, **options):
        request = {"model": model, "messages": [{"role": "user", "content": QUESTION}], "max_tokens": tokens}
        request |= {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
        with client(self.rig.lab, port, api_key=SECRETS.get(key, key)) as api:
            answer = api.chat.completions.create(**request, extra_body={"ignore_eos": True}, **options)
            usage = list(answer)[-1].usage if stream else answer.usage
        counts = {"requests": 1, "prompt_tokens": usage.prompt_tokens, "output_tokens": usage.completion_tokens}
        if model == GEMMA:  # Only its engine is told to give them.
            counts["cached_tokens"] = usage.prompt_tokens_details.cached_tokens
        self.answers.append(((key, "gemma" if model == GEMMA else "laguna"), counts))

    def told(self):
        totals = defaultdict(Counter)
        for row, counts in self.answers:
            totals[row] += counts
        return dict(totals)


def counted(report, *names):
    rows = {(row["key"], row["service"]): +Counter({name: row[name] for name in names}) for row in report["usage"]}
    return {row: counts for row, counts in rows.items() if counts}


def tokens_in(report):
    rows = counted(report, "requests", "prompt_tokens", "output_tokens", "cached_tokens")
    for (_, service), counts in rows.items():
        if service == "laguna":
            del counts["cached_tokens"]
    return rows


def open_the_door(rig, **services):
    with rig.editing() as fleet:
        fleet["services"] = {name: fleet["services"][name] | keys for name, keys in services.items()}
        fleet["services"]["gemma"]["args"] = ["--enable-prompt-tokens-details"]
        fleet["endpoint"], fleet["keys"] = {"port": ENDPOINT}, {}
        for number, (name, secret) in enumerate(SECRETS.items()):
            (rig.lab.folder / f"key{number}").write_text(secret)
            fleet["keys"][name] = {"secret": {"file": f"key{number}"}}
    rig.deploy()
    return Clients(rig)


def test_usage_equals_what_the_clients_were_told(idle):
    rig = idle(hosts=1)
    clients = open_the_door(rig, gemma={})
    with inside(rig.lab) as executor:
        kinds = [
            {"key": key, "port": port, "stream": stream, "extra_headers": {"x-session-id": f"{key}{port}{stream}{n}"}}
            for key in SECRETS
            for port in (ENDPOINT, 8001)
            for stream in (False, True)
            for n in range(3)
        ]
        kinds.append({"key": SEARCH, "extra_headers": {"x-gaudi-key": TEAM}, "extra_query": {"key": SECRETS[SEARCH]}})
        list(executor.map(lambda kind: clients.ask(**kind), kinds))
    for key, model, error in (
        ("=wrong", GEMMA, openai.AuthenticationError),
        (TEAM, QUESTION[:60], openai.NotFoundError),
    ):
        with pytest.raises(error):
            call(rig.lab, lambda key=key, model=model: clients.ask(key, model))

    report = rig.json("usage", "--since", "10m")
    assert tokens_in(report) == clients.told()  # So the probes are billed to nobody.
    assert all(counts["cached_tokens"] for counts in clients.told().values())
    assert counted(report, "refusals") == {(None, None): {"refusals": 1}, (TEAM, None): {"refusals": 1}}
    rows = list(csv.DictReader(rig.cli("usage", "--csv").splitlines()))
    assert rows == [{name: "" if cell is None else str(cell) for name, cell in row.items()} for row in report["usage"]]

    log = (rig.root("lb1") / LOG).read_text()
    entries = [json.loads(line) for line in log.splitlines()]
    statuses = Counter((entry["key"], entry["status"]) for entry in entries)
    assert statuses == {(SEARCH, 200): 13, (TEAM, 200): 12, ("-", 401): 1, (TEAM, 404): 1}
    assert {entry["replica"] for entry in entries} == {"gemma-1", "gemma-2", "-"}
    assert not any(text in log for text in (*SECRETS.values(), "=wrong", "confidential"))


@pytest.mark.full
def test_usage_stays_exact_through_a_full_disk_a_rollout_a_reboot_a_removal_and_prune(idle, tmp_path):
    rig = idle(hosts=2)
    rig.run("gaudi01", f"mkdir -p {STATE}/usage; mount -t tmpfs -o size=2m full {STATE}/usage")
    rig.run("gaudi01", f"! cat /dev/zero >{STATE}/usage/filler")
    clients = open_the_door(rig, gemma={}, laguna={"replicas": 1})

    def ask_each_replica():
        for number in range(12):
            headers = {"x-session-id": f"{number}"}
            call(rig.lab, lambda headers=headers: clients.ask(SEARCH, tokens=2, extra_headers=headers))
        call(rig.lab, lambda: clients.ask(TEAM, LAGUNA))

    ask_each_replica()
    short = rig.json("usage", status=1)
    assert (short["unreadable"], tokens_in(short) == clients.told()) == (["gaudi01"], False)
    rig.run("gaudi01", f"rm {STATE}/usage/filler")
    wait_for(lambda: tokens_in(rig.json("usage")) == clients.told(), "the counts that waited for the disk", 30)

    def keep_asking(upgrade):
        while upgrade.process.poll() is None and time.monotonic() < deadline:
            clients.ask(SEARCH, stream=True, tokens=40, extra_headers={"x-session-id": f"{time.time()}"})

    rig.set("gemma", image="v0.30.0")
    with inside(rig.lab) as executor:
        deadline, upgrade = time.monotonic() + 300, rig.start_deploy()
        list(executor.map(keep_asking, [upgrade] * 3))
    upgrade.ends()
    rig.lab.reboot("gaudi02")
    rig.lab.reboot("lb1")
    rig.await_up("gemma")
    rig.await_up("laguna", 1)
    ask_each_replica()
    with pytest.raises(openai.AuthenticationError):
        call(rig.lab, lambda: clients.ask("wrong"))
    load = "--concurrency", "2", "--context", "128", "--output-tokens", "4", "--out", str(tmp_path / "bench.json")
    rig.start("gaudi-fleet", "bench", INVENTORY, "gemma-1", *load).ends()
    with rig.editing() as fleet:
        del fleet["services"]["laguna"]
        fleet["services"]["gemma"]["replicas"] = 1
    rig.deploy("--data", "remove=laguna")
    rig.cli("prune")

    report = rig.json("usage")
    assert (tokens_in(report), report["unreadable"]) == (clients.told(), [])
    assert counted(report, "refusals") == {(None, None): {"refusals": 1}}
    assert f"{TEAM} laguna 2 0" in " ".join(rig.cli("usage").split())
    rig.lab.cut("gaudi02")
    partial = rig.json("usage", status=1)
    assert partial["unreadable"] == ["gaudi02"]
    assert 0 < tokens_in(partial)[SEARCH, "gemma"]["requests"] < clients.told()[SEARCH, "gemma"]["requests"]
