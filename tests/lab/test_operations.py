"""Tests `status`, `doctor`, `plan`, `image`, `prune` and the Prometheus alerts end to end, on simulated hosts.

Each test undoes the faults that it injects.
"""

import contextlib
import json
import subprocess
import time

import pytest
import yaml

from gaudi_fleet.spec.recipes import SHIPPED as RECIPES
from lab.prometheus import Prometheus, promtool
from lab.rig import GEMMA, STATE, wait_for
from lab.traffic import client, inside, stream

REPOSITORY = "10.77.0.2:5000/standin/vllm-gaudi"
UNIT = "/etc/systemd/system/gaudi-engine-gemma-1.service"
ZERO = "0" * 12


@contextlib.contextmanager
def planted(rig, *faults):
    """Plant faults for the length of a `with` block. Each is a host, a line that plants it, and one that undoes it."""
    with contextlib.ExitStack() as stack:
        for host, plant, undo in faults:
            stack.callback(rig.run, host, undo)
            rig.run(host, plant)
        yield


def changed(host, path, command):
    """Return a fault that changes a file by running a command on it."""
    return host, f"cp -p {path} /run/kept-{hash(path)}; {command} {path}", f"cp -p /run/kept-{hash(path)} {path}"


def covered(host, path, text):
    """Return a fault that mounts a made-up file over one of the kernel's, in this host's mount namespace alone."""
    return host, f"f=$(mktemp); echo '{text}' >$f; mount --bind $f {path}; rm $f", f"umount {path}"


def command(rig, *args, status=0):
    done = subprocess.run(rig.lab.command(["gaudi-fleet", *args]), capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


@pytest.mark.full
def test_status_and_prometheus_see_a_crash_a_lost_host_and_a_service_below_its_floor(rig, tmp_path):
    rig.cli("monitoring", str(tmp_path))
    config = tmp_path / "prometheus.yml"
    promtool("check", "config", config)
    config.write_text(config.read_text().replace("15s", "1s"))
    prometheus = Prometheus(rig, config)

    healthy = rig.json("status")
    assert healthy["services"]["gemma"] == {"serving": 2, "wanted": 2, "held": 0}
    assert all(
        row["balancers"] == {"lb1": "up", "lb2": "up"} and row["verdict"]["passed"] for row in healthy["replicas"]
    )
    one, other = rig.replicas("gemma")
    ours = f"curl -sf localhost:{one.port + 1000}/metrics | grep gaudi_gate_"  # The lint objects to vLLM's colons.
    promtool("check", "metrics", stdin=rig.run(one.host, ours).stdout)
    wait_for(lambda: len(prometheus.query("vllm:kv_cache_usage_perc", "replica")) == 4, "the engines' metrics")
    wait_for(lambda: sum(prometheus.query("gaudi_gate_open", "replica").values()) == 4, "four open gates")
    wait_for(lambda: prometheus.query("gaudi_service:serving", "service") == {"gemma": 2, "laguna": 2}, "balancers")
    firing = 'ALERTS{alertname="GaudiServiceBelowFloor",alertstate="firing"}'
    assert prometheus.query(firing, "service") == {}

    restarts = healthy["replicas"][0]["restarts"] + 1
    rig.run(one.host, f"docker kill {one.container}")
    wait_for(lambda: prometheus.query("gaudi_gate_restarts_total", "replica")[one.name] == restarts, "the restart")
    unit = f"{one.container}.service"
    try:
        with planted(rig, (one.host, f"systemctl stop {unit}", f"systemctl start {unit}")):
            rig.lab.cut(other.host)
            rows = {row["name"]: row for row in rig.json("status", status=1)["replicas"]}
            assert (rows[one.name]["balancers"]["lb1"], rows[one.name]["restarts"]) == ("closed", restarts)
            assert "killed" in rows[one.name]["last_exit"]
            assert (rows[other.name]["phase"], rows[other.name]["host"]) == ("unreachable", other.host)
            # laguna has lost a replica too, and is at its floor.
            assert wait_for(lambda: prometheus.query(firing, "service"), "the alert") == {"gemma": 1}
    finally:
        rig.lab.reconnect(other.host)
    rig.await_up("gemma")
    wait_for(lambda: not prometheus.query(firing, "service"), "the alert to end")


@pytest.mark.full
def test_each_alert_fires_on_its_symptom_and_a_hold_is_none(rig, tmp_path):
    (tmp_path / "rules.yml").write_text("groups: []")
    assert "is not a file that this command wrote" in rig.cli("monitoring", str(tmp_path), status=2)
    (tmp_path / "rules.yml").unlink()
    rig.cli("monitoring", str(tmp_path))

    ours, gate = 'fleet="lab"', 'fleet="lab",service="gemma",replica="gemma-1"'
    servers = 'haproxy_backend_active_servers{{fleet="lab",proxy="{}",host="{}"}}'.format
    healthy = {servers(service, host): "2x30" for service in ("gemma", "laguna") for host in ("lb1", "lb2")}
    closed = {f"gaudi_gate_open{{{gate}}}": "0x30"}
    queued, expiry = "vllm:request_queue_time_seconds", f"gaudi_certificate_expiry_timestamp_seconds{{{ours}}}"
    symptoms = [
        ("GaudiServiceBelowFloor", {servers("gemma", host): "0x30" for host in ("lb1", "lb2")}),
        ("GaudiBalancersDisagree", {servers("gemma", "lb2"): "1x30"}),
        ("GaudiBalancerDown", {f'up{{{ours},role="balancer"}}': "0x30"}),
        ("GaudiGateSilent", {f'up{{{ours},role="gate"}}': "0x30"}),
        ("GaudiReplicaOut", {**closed, f'gaudi_gate_phase{{{gate},phase="held"}}': "0x30"}),
        ("GaudiReplicaFailedProbes", {f'gaudi_gate_phase{{{gate},phase="failed"}}': "1x30"}),
        ("GaudiReplicaEjected", {f'haproxy_server_status{{{ours},state="NOLB"}}': "0x26 1 0x3"}),
        ("GaudiReplicaRestarting", {f"gaudi_gate_restarts_total{{{gate}}}": "0x10 1x10 2x10"}),
        ("GaudiReplicaStalled", {f"gaudi_gate_stalls_total{{{gate}}}": "0x20 1x10"}),
        ("GaudiQueueSlow", {f"{queued}_sum{{{gate}}}": "0+600x30", f"{queued}_count{{{gate}}}": "0+100x30"}),
        ("GaudiKVCacheFull", {f"vllm:kv_cache_usage_perc{{{gate}}}": "0.95x30"}),
        ("GaudiPreemptions", {f"vllm:num_preemptions_total{{{gate}}}": "0+1x30"}),
        ("GaudiCertificateExpiring", {expiry: f"{13 * 86400}x30"}),
        (None, {f"{queued}_sum{{{gate}}}": "0+400x30", f"{queued}_count{{{gate}}}": "0+100x30"}),
        (None, {f"{queued}_sum{{{gate}}}": "900x30", f"{queued}_count{{{gate}}}": "10x30"}),
        (None, {f"vllm:kv_cache_usage_perc{{{gate}}}": "0.5x22 1x8"}),
        (None, {f"vllm:num_preemptions_total{{{gate}}}": "0x18 40x12", expiry: f"{15 * 86400}x30"}),
        (None, {**closed, f'gaudi_gate_phase{{{gate},phase="held"}}': "1x30"}),
        (None, {f"gaudi_gate_restarts_total{{{gate}}}": "0x20 1x10"}),
    ]
    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in {**healthy, **series}.items()],
            "promql_expr_test": [
                {
                    "expr": 'sum by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "30m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
                }
            ],
        }
        for alert, series in symptoms
    ]
    (tmp_path / "tests.yml").write_text(yaml.safe_dump({"rule_files": ["rules.yml"], "tests": tests}))
    promtool("test", "rules", tmp_path / "tests.yml")
    rules = yaml.safe_load((tmp_path / "rules.yml").read_text())["groups"][0]["rules"]
    assert {rule.get("alert") for rule in rules} == {alert for alert, _ in symptoms}


@pytest.mark.full
def test_balancer_waits_for_a_slow_first_token_buffers_none_and_keeps_no_connection(rig):
    api, replicas = client(rig.lab, "gemma", timeout=90), rig.replicas("gemma")

    def in_flight():
        lines = (f"ss -Htn state established sport = {replica.port} dst 10.77.0.11" for replica in replicas)
        return any(rig.run(replica.host, line).stdout for replica, line in zip(replicas, lines, strict=True))

    def tokens_come_one_by_one():
        request = {"model": GEMMA, "messages": [{"role": "user", "content": "Tell a story."}], "stream": True}
        began = time.monotonic()
        chunks = api.chat.completions.create(**request, max_tokens=150, extra_body={"ignore_eos": True})
        arrivals = [time.monotonic() - began for _ in chunks]
        return len({round(at, 1) for at in arrivals}) > 10  # of 30 tenths of a second; a 16 KB buffer would give 3

    with inside(rig.lab) as executor:
        assert executor.submit(tokens_come_one_by_one).result()
        wait_for(lambda: not in_flight(), "the balancer to close its connection, before vLLM would", timeout=4)
        try:
            for replica in replicas:
                rig.inject(replica, "stall")
            slow = executor.submit(stream, api, GEMMA, 5)
            wait_for(in_flight, "the request")
            with pytest.raises(TimeoutError):
                slow.result(timeout=7)  # longer than any of the lab's other timers for a balancer
        finally:
            for replica in replicas:
                rig.inject(replica)
        assert slow.result().outcome == "good"


@pytest.mark.full
def test_start_that_outlasts_its_timeout_is_shown_while_it_lasts_and_taken_back(rig):
    recipe = yaml.safe_load((RECIPES / GEMMA / "recipe.yaml").read_text())
    recipe["gaudi"]["setup"] = ["python3 -c 'import time; time.sleep(600)'"]
    (rig.lab.folder / "inventory/slow.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    rig.set("gemma", recipe="./slow.yaml", start_timeout="40s")
    output = rig.deploy(status=1)
    assert "gemma-1  starting" in output
    assert "still starting after the start_timeout of 40 s" in output
    assert rig.up("gemma") == ["gemma-1", "gemma-2"]


def test_doctor_names_a_fault_of_every_class_at_once_and_changes_nothing(rig):
    before = rig.snapshot()
    healthy = rig.json("doctor")
    assert rig.snapshot() == before
    assert healthy["problems"] == []
    assert {each["where"] for each in healthy["warnings"] if each["check"] == "exposure"} == set(rig.gaudi)

    spare, accel = "gaudi03", "/sys/class/accel"
    card = rig.run(spare, f"cat {accel}/accel0/device/pci_addr").stdout.strip()
    bound, kernel = f"/sys/bus/pci/drivers/habanalabs/{card}", "6.8.0-51-generic"
    wall = "type filter hook input priority -9; ip saddr 10.77.0.12 tcp dport 21000 drop;"
    with rig.editing() as fleet:
        fleet["services"]["laguna"]["port"] = 8009
        fleet["provision"]["hugepages"] = 10**6  # for doctor alone: nothing deploys it
    with planted(
        rig,
        (spare, f"rm {bound}", f"ln -s ../../devices/{card} {bound}"),
        changed(spare, f"{accel}/accel1/device/status", "echo Needs reset >"),
        (spare, "systemd-run -u intruder flock /dev/accel/accel2 sleep 600", "systemctl stop intruder"),
        changed(spare, "/sys/module/habanalabs/version", "echo 1.22.0-abc1234 >"),
        (spare, "mv /sys/module/habanalabs_ib /run", "mv /run/habanalabs_ib /sys/module"),
        (spare, f"touch /boot/vmlinuz-{kernel}", f"rm /boot/vmlinuz-{kernel}"),
        changed(spare, f"{accel}/accel3/device/iommu_group/type", "echo DMA-FQ >"),
        covered(spare, "/proc/buddyinfo", "Node 0, zone Normal 90000 400 30 2 0 0 0 0 0 0 0"),
        (spare, f"mkdir -p {STATE}/models; mount -t tmpfs -o size=1m small {STATE}/models", f"umount {STATE}/models"),
        ("gaudi02", f"nft 'table inet planted {{ chain in {{ {wall} }}; }}'", "nft delete table inet planted"),
        ("lb1", "systemd-run -u intruder python3 -m http.server -d /var/empty 8009", "systemctl stop intruder"),
    ):
        wait_for(lambda: ":8009" in rig.run("lb1", "ss -ltn").stdout, "another program to take the port")
        found = rig.json("doctor", status=1)
    rig.await_up("gemma")
    complaints = found["problems"] + found["warnings"]
    said = "\n".join(f"{each['where']} {each['check']}: {each['what']}" for each in complaints).splitlines()
    for beginning, words in {
        f"{spare} card-count": card,
        f"{spare} card-state": "Needs reset",
        f"{spare} strangers": "flock",
        f"{spare} image": "driver is 1.22.0",
        f"{spare} modules": "habanalabs_ib",
        f"{spare} dkms": kernel,
        f"{spare} iommu": "iommu=pt",
        f"{spare} hugepages": "hugepages",
        f"{spare} fragmentation": "fragmented",
        f"{spare} disk": "weights of gemma",
        "lb1 haproxy": "port 8009",
        "lb2 reach": "(port 21000) on gaudi02",
    }.items():
        assert any(line.startswith(beginning) and words in line for line in said), (beginning, said)
    assert all(each["next_step"] for each in complaints)
    assert not [each for each in found["problems"] if each["where"] in ("gaudi01", "gaudi02")]


def test_plan_shows_edits_by_hand_as_diffs_and_no_secret(rig):
    with planted(
        rig,
        changed("gaudi01", UNIT, "sed -i 's/^Restart=always/Restart=no\\nEnvironment=HF_TOKEN=planted/'"),
        changed("gaudi01", f"{STATE}/replicas/gemma-1/current/launch.sh", "sed -i '2i export BY_HAND=1'"),
        ("gaudi01", f"mkdir {UNIT}.d; printf '[Service]\\nNice=5\\n' >{UNIT}.d/override.conf", f"rm -r {UNIT}.d"),
        changed("lb2", "/etc/gaudi-fleet/haproxy.cfg", "sed -i 's/retries 3/retries 9/'"),
    ):
        shown = rig.cli("plan", "--exit-code", status=3)
        restored = [each["restored"] for each in rig.json("plan")["drift"]]
    assert {"-Restart=no", "+Restart=always", "-export BY_HAND=1", "-Nice=5", "-  retries 9"} <= set(shown.splitlines())
    assert "planted" not in shown
    assert sorted(restored) == [False, False, True, True]
    assert "Nothing to do." in rig.cli("plan", "--exit-code")


@pytest.mark.full
def test_image_is_pinned_and_inspected_on_a_host_and_pruned_again(rig):
    host, theirs = "gaudi03", f"{REPOSITORY}:newer-gaudi-sw"
    ref = yaml.safe_load(rig.fleet_file.read_text())["images"]["wrong-gaudi-sw"]["ref"]
    rig.fleet_file.write_text("images: {v0.26.0: example.com/vllm-gaudi@sha256:DIGEST}")  # as it is after `init`
    assert command(rig, "image", "pin", f"{REPOSITORY}:wrong-gaudi-sw", "--host", host) == f"{ref}\n"
    rig.restore_files()

    found = json.loads(command(rig, "image", "inspect", ref, "--host", host, "--recipe", GEMMA, "--json", status=1))
    assert (found["gaudi_sw"][:6], found["version"], found["recipes"]) == ("1.22.0", "v0.26.0", {GEMMA: False})
    assert ["1.24.1" in problem["what"] for problem in found["problems"]] == [True]  # and so its fixes fit

    built = f"{REPOSITORY}:built-here"
    gut = "import pathlib; [p.write_text(str()) for p in pathlib.Path().glob('usr/**/hpu_model_runner.py')]"
    build = f'docker run --name build -w / --net=none --entrypoint=python3 {ref} -c "{gut}"'
    with planted(rig, (host, f"{build} && docker commit build {built}", f"docker rm build; docker rmi {built}")):
        shown = command(rig, "image", "inspect", built, "--host", host, "--recipe", GEMMA, status=1)
    assert "its fixes do not fit the image" in shown

    old, foreign = f"{STATE}/models/acme--old/{ZERO}", f"{STATE}/models/acme--theirs"
    agents = [f"{STATE}/agents/{digit * 12}.pyz" for digit in "01"]
    leftovers = f"mkdir -p {old} {STATE}/graphs/{ZERO} {STATE}/agents; touch {old}/.gaudi-fleet-complete"
    with planted(
        rig,
        (host, f"{leftovers}; touch -d 2020-01-01 {agents[0]}; touch {agents[1]}", f"rm -f {' '.join(agents)}"),
        (host, f"mkdir -p {foreign}/{ZERO}", f"rmdir {foreign}/{ZERO} {foreign}"),
        (host, f"docker pull -q {theirs}", f"docker rmi {theirs}"),
    ):
        before, containers = rig.snapshot(), rig.containers()
        would = rig.json("prune", "--dry")["hosts"]
        assert rig.snapshot() == before
        assert {ref, old, f"{STATE}/graphs/{ZERO}", agents[0]} <= {item["name"] for item in would[host]}
        assert rig.json("prune")["hosts"] == would
        assert rig.run(host, f"docker image inspect {ref} || ls {old} || ls {agents[0]}", check=False).returncode
    assert rig.containers() == containers


@pytest.mark.full
def test_rollback_works_after_a_prune_that_freed_the_release_before_the_previous(rig):
    first = rig.replicas("gemma")[0].record["current"]["release"]
    for seqs in ("6", "7"):
        rig.set("gemma", image="v0.30.0", args=["--max-num-seqs", seqs], hosts=["gaudi01", "gaudi02", "gaudi03"])
        rig.deploy()
    previous = rig.replicas("gemma")[0].record["previous"]["release"]
    gone = {item["name"] for items in rig.json("prune")["hosts"].values() for item in items}
    assert f"{STATE}/releases/{first}" in gone
    assert "Nothing to remove." in rig.cli("prune")
    rig.cli("rollback", "gemma")
    assert [each.record["current"]["release"] for each in rig.replicas("gemma")] == [previous] * 2
