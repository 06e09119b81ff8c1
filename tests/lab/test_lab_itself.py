"""Tests the lab itself: that its simulated hosts, SSH, network and cards behave as the other tests assume.

These tests share one small lab, and each leaves it in working order.
"""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gaudi_fleet.errors import FleetError
from gaudi_fleet.lab import capacity, limits, project
from gaudi_fleet.lab.lab import Lab
from gaudi_fleet.lab.machine import wait_until
from gaudi_fleet.lab.state import State
from gaudi_fleet.lab.topology import HUB, REGISTRY

LAB = [str(Path(sys.executable).with_name("gaudi-fleet")), "lab"]
GEMMA = "google/gemma-4-31B-it"


def cli(*argv, **options):
    return subprocess.run([*LAB, *map(str, argv)], capture_output=True, text=True, timeout=900, **options)


def start(folder, *options):
    done = cli("up", folder, "--hosts", "1", *options)
    assert done.returncode == 0, done.stderr
    return Lab(folder)


@pytest.fixture(scope="module")
def small(tmp_path_factory, lab_system):
    lab = start(tmp_path_factory.mktemp("a lab, 100% odd"), "--ttl", "15m", "--system", lab_system.name)
    yield lab
    lab.down()


def reference(lab, label):
    image = yaml.safe_load((lab.folder / "inventory/lab.yaml").read_text())["images"][label]
    return image if isinstance(image, str) else image["ref"]


def python_in(lab, label, code, flags=""):
    """Run Python code in a container of an image, and parse what it prints as JSON."""
    run = f"docker run --rm --net=host {flags} --entrypoint python3 {reference(lab, label)}"
    return json.loads(lab.run("gaudi01", f"{run} -c {shlex.quote(code)}").stdout)


def by_module(lab, field):
    rows = lab.run("gaudi01", f"hl-smi -Q module_id,{field} -f csv,noheader,nounits").stdout.splitlines()
    return dict(map(int, row.split(", ")) for row in rows)


def test_pyinfra_reaches_the_inventory_as_root_and_refuses_another_hosts_key(small):
    addresses = json.loads((small.folder / "lab.json").read_text())
    assert addresses == {"hosts": {"gaudi01": "10.77.0.101"}, "balancers": {"lb1": "10.77.0.11"}}
    inventory = (small.folder / "inventory/lab.py").read_text().replace('use_fleet("lab.yaml")', "")
    (small.folder / "inventory/hosts.py").write_text(inventory.replace("from gaudi_fleet import use_fleet", ""))
    pyinfra = ["exec", small.folder, "--", "pyinfra", "-y", "inventory/hosts.py", "exec", "--", "id"]
    assert cli(*pyinfra).stderr.count("uid=0(root)") == 2

    known_hosts = small.folder / project.KNOWN_HOSTS
    good = known_hosts.read_text()
    first, second, _ = (line.split()[2] for line in good.splitlines())
    known_hosts.write_text(good.replace(first, second))
    refused = cli(*pyinfra).stderr
    known_hosts.write_text(good)
    assert refused.count("uid=0(root)") == 1
    assert "host key" in refused.lower()


def test_exec_passes_streams_status_and_signals_through(small):
    done = cli("exec", small.folder, "--", "sh", "-c", "pwd; cat >&2; exit 7", input="in")
    assert (done.returncode, done.stdout, done.stderr) == (7, f"{small.folder}\n", "in")
    sleeper = [*LAB, "exec", small.folder, "--", "sh", "-c", "echo $$; exec sleep 60"]
    with subprocess.Popen(sleeper, stdout=subprocess.PIPE) as process:
        assert int(process.stdout.readline()) == process.pid
        process.send_signal(signal.SIGPIPE)
        assert process.wait(30) == -signal.SIGPIPE


def test_ssh_runs_a_shell_line_as_root(small):
    done = cli("ssh", small.folder, "lb1", """echo "$(id -un)@$(hostname)" '$x'; exit 3""")
    assert (done.returncode, done.stdout, done.stderr) == (3, "root@lb1 $x\n", "")


def test_mistakes_get_a_sentence(small, tmp_path):
    for argv, sentence in [
        (("up", small.folder), "already up"),
        (("ssh", small.folder, "gaudi09", "true"), "no such host; use one of gaudi01, lb1, depot"),
        (("exec", tmp_path, "--", "true"), "no lab is up here"),
    ]:
        done = cli(*argv)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert sentence in done.stderr


def test_a_command_on_a_host_has_a_session_of_its_own_and_ends_with_its_time(small):
    with pytest.raises(FleetError, match="did not end within 1 s"):
        small.run("lb1", "sleep 987 & wait", timeout=1)
    wait_until(lambda: small.run("lb1", "pgrep -fx 'sleep 987'", check=False).returncode, 10, "the command to end")

    # A session whose leader is outside the host has the id 0 there, so this is read from the machine's side.
    sleeper = small.run("lb1", "sleep 60 >/dev/null 2>&1 & echo $!").stdout.strip()
    wait_until(lambda: small.run("lb1", f"cat /proc/{sleeper}/comm").stdout == "sleep\n", 10, "the fork to run sleep")
    members = (State.named_in(small.folder / project.STATE).cgroup / "lb1/cgroup.procs").read_text().split()
    (pid,) = (int(pid) for pid in members if Path(f"/proc/{pid}/comm").read_text() == "sleep\n")
    assert os.getsid(pid) != os.getsid(0)
    small.run("lb1", f"kill {sleeper}")


def test_hosts_and_their_commands_are_under_the_labs_limits_and_count_against_the_cap(small):
    state = State.named_in(small.folder / project.STATE)
    bounded = [cgroup for cgroup in (state.cgroup, *state.version_1_cgroups) if (cgroup / "pids.max").exists()]
    if not bounded:
        pytest.skip("this machine gives the lab no pids controller")
    assert int((bounded[0] / "pids.max").read_text()) == limits.machine_resources().tasks // 4
    before = int((bounded[0] / "pids.current").read_text())
    assert before > 3 * len(small.hosts)
    sleepers = small.run("lb1", "for n in $(seq 100); do sleep 60 >/dev/null 2>&1 & echo $!; done").stdout.split()
    assert int((bounded[0] / "pids.current").read_text()) > before + 50
    small.run("lb1", f"kill {' '.join(sleepers)}")

    with (
        pytest.raises(FleetError, match=f"3 in {small.folder}"),
        capacity.claimed(capacity.Claim("another", 1), cap=3, say=print, wait=0),
    ):
        pass


def test_hosts_boot_clean_and_can_touch_neither_the_kernel_nor_the_world(small, lab_system):
    assert small.run("gaudi01", ". /etc/os-release; echo $ID-$VERSION_ID").stdout == f"{lab_system.name}\n"
    for name in small.hosts:
        assert small.run(name, "systemctl is-system-running").stdout == "running\n"
        assert small.run(name, "systemctl is-active haproxy; haproxy -v >/dev/null").stdout == "inactive\n"
        assert small.run(name, "ip route show default; find /proc/sys/vm /proc/sys/kernel -writable").stdout == ""


@pytest.mark.parametrize(
    ("label", "gaudi_sw", "plugin", "head", "faults"),
    [
        ("v0.26.0", "1.24.1.482", "0.26.0", None, []),
        ("v0.30.0", "1.24.1.482", "0.26.1.dev212+g058f107", "058f107", []),
        ("wrong-gaudi-sw", "1.22.0.740", "0.26.0", None, []),
        ("newer-gaudi-sw", "1.24.2.481", "0.30.0", None, []),
        ("wrong-answers", "1.24.1.482", "0.26.1.dev212+g058f107", "058f107", ["miss-needle", "miscount"]),
        ("crashes-at-start", "1.24.1.482", "0.26.1.dev212+g058f107", "058f107", ["crash-at-start"]),
    ],
)
def test_image_is_pulled_by_digest_and_says_what_it_is(small, label, gaudi_sw, plugin, head, faults):
    code = """
import json, os, standin_engine.main, vllm, vllm_gaudi
from importlib.metadata import version
head = "/workspace/vllm-gaudi/.git/HEAD"
print(json.dumps([version("habana-torch-plugin"), version("vllm_gaudi"),
    open(head).read(7) if os.path.exists(head) else None, json.load(open("/etc/standin-engine.json"))["faults"]]))
"""
    assert python_in(small, label, code) == [gaudi_sw, plugin, head, faults]


def test_entrypoint_refuses_a_command_of_ours(small):
    done = small.run("gaudi01", f"docker run --rm {reference(small, 'v0.26.0')} vllm serve", check=False)
    assert (done.returncode, "invalid choice: 'vllm'" in done.stderr) == (2, True)


def test_card_held_in_one_container_is_busy_in_another_and_in_hl_smi(small):
    node = f"/dev/accel/accel{by_module(small, 'index')[5]}"
    flags = "--runtime=habana --init --net=host --ipc=host --ulimit memlock=-1:-1 -e HABANA_VISIBLE_MODULES=5"
    flock = f"{flags} --entrypoint flock {reference(small, 'v0.26.0')}"
    small.run("gaudi01", f"docker run -d --name holder {flock} {node} sleep 300")
    wait_until(lambda: by_module(small, "memory.used")[5] > 768, 30, "the card to be held")
    assert list(by_module(small, "memory.used").values()).count(768) == 7
    assert small.run("gaudi01", f"docker run --rm {flock} -n -E 42 {node} true", check=False).returncode == 42
    small.run("gaudi01", "docker rm -f holder")
    assert by_module(small, "memory.used")[5] == 768


def test_engine_serves_from_an_image_and_takes_the_card_that_it_is_given(small):
    flags = "--runtime=habana --init --ipc=host -e HABANA_VISIBLE_MODULES=2 -v /srv/model:/model"
    fetch = (
        "import huggingface_hub as hub; hub.snapshot_download('example/tiny-embedder', local_dir='/model'); print(1)"
    )
    python_in(small, "v0.30.0", fetch, f"{flags} -e HF_ENDPOINT={HUB}")
    engine = f"--entrypoint vllm {reference(small, 'v0.30.0')} serve /model --port 9000"
    small.run("gaudi01", f"docker run -d --name engine --net=host {flags} {engine}")
    models = "curl -sf http://gaudi01:9000/v1/models"
    wait_until(lambda: '"/model"' in small.run("lb1", models, check=False).stdout, 60, "the engine to answer")
    assert [module for module, used in by_module(small, "memory.used").items() if used > 768] == [2]
    small.run("gaudi01", "docker rm -f engine")


def test_real_hub_client_fetches_a_gated_model_by_commit_and_by_branch(small):
    old = small.ssh("depot", f"cat /srv/hub/{GEMMA}/refs/main").stdout
    new = small.ssh("depot", f"echo key >/srv/hub/{GEMMA}/token; standin-hub publish {GEMMA}").stdout.strip()
    code = f"""
import hashlib, json, os, huggingface_hub as hub, tokenizers
try:
    refusal = hub.model_info({GEMMA!r}, token=False) and None
except hub.errors.GatedRepoError as error:
    refusal = error.response.status_code
folder = hub.snapshot_download({GEMMA!r}, revision={old!r}, local_dir="/tmp/model")
files = hub.model_info({GEMMA!r}, revision={old!r}, files_metadata=True).siblings
sound = [hashlib.sha256(open(folder + "/" + f.rfilename, "rb").read()).hexdigest() == f.lfs.sha256
         for f in files if f.lfs]
tokenizer = tokenizers.Tokenizer.from_file(folder + "/tokenizer.json")
print(json.dumps([refusal, sound, os.path.basename(hub.snapshot_download({GEMMA!r})),
                  [tokenizer.encode(text).tokens.count("<bos>") for text in ("hi", "<bos>hi")]]))
"""
    assert python_in(small, "v0.26.0", code, f"-e HF_ENDPOINT={HUB} -e HF_TOKEN=key") == [401, [True] * 3, new, [0, 1]]


def test_cut_host_is_unreachable_until_it_is_reconnected(small):
    def reaches_registry():
        return small.run("lb1", f"curl -sf -m 1 http://{REGISTRY}/v2/", check=False).returncode == 0

    small.cut("lb1")
    assert not reaches_registry()
    assert small.run("lb1", "hostname").stdout == "lb1\n"
    small.reconnect("lb1")
    wait_until(reaches_registry, 30, "lb1 to be back")


def test_reboot_keeps_disk_and_journal_and_resets_cards_and_firewall(small):
    before = by_module(small, "index")
    small.run("gaudi01", "echo 'Needs reset' >/sys/class/accel/accel0/device/status; nft add table inet mine")
    small.run("gaudi01", "echo kept >/root/file; systemd-run --wait --unit=earlier echo said")
    small.reboot("gaudi01")

    assert all(index != before[module] for module, index in by_module(small, "index").items())
    assert small.ssh("gaudi01", "sort -u /sys/class/accel/*/device/status; nft list ruleset").stdout == "Operational\n"
    assert small.ssh("gaudi01", "cat /root/file; systemctl is-active docker").stdout == "kept\nactive\n"
    assert "earlier.service" in small.ssh("gaudi01", "journalctl --boot=-1").stdout


@pytest.mark.full
@pytest.mark.two_labs
def test_second_lab_runs_beside_the_first_and_down_leaves_only_its_project(small, tmp_path):
    other = start(tmp_path, "--balancers", "0", "--ttl", "5m")
    state = State.named_in(tmp_path / project.STATE)
    traces, network = [state.folder, state.cgroup, *state.version_1_cgroups], state.network
    assert other.ssh("gaudi01", "cat /etc/machine-id").stdout != small.ssh("gaudi01", "cat /etc/machine-id").stdout

    assert cli("down", tmp_path).returncode == 0
    assert [trace for trace in traces if trace.exists()] == []
    wait_until(lambda: not network.exists(), 30, "the supervisor, which lets go of its lock first, to exit")
    assert (tmp_path / "deploy.py").exists()
    assert small.ssh("gaudi01", "getent hosts depot").stdout.split() == ["10.77.0.2", "depot"]


def test_forgotten_lab_ends_itself(tmp_path):
    # On a busy machine the time may be up before the hosts are, so only the end is looked at.
    cli("up", tmp_path, "--hosts", "1", "--balancers", "0", "--ttl", "4s")
    state = State.named_in(tmp_path / project.STATE)
    wait_until(lambda: not state.folder.exists(), 60, "the lab to end")
    assert not list(Path("/sys/fs/cgroup").rglob(state.folder.name))
