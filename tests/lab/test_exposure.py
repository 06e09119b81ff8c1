"""Tests API keys, TLS and the firewall, and that no secret leaks into output, files, journals or process lists.

The tests share one set of simulated hosts that has all of these. Each test starts from the same fleet.
"""

import base64
import shlex
import socket
import ssl
import subprocess

import pytest

from gaudi_fleet.lab.lab import Lab
from lab.rig import GEMMA, INVENTORY, STATE, Rig, wait_for
from lab.traffic import call

SECRETS = {name: f"planted-{name}-7f3a9c" for name in ("hub", "registry", "key", "next-key")}
ENGINE, GATE, INTERNAL = 20000, 21000, 22100
TABLE = "nft list table inet gaudi_fleet"
DEPOT = f"""
    echo {SECRETS["hub"]} >/srv/hub/{GEMMA}/token
    python3 -c 'from crypt import *; print("deploy:" + crypt("{SECRETS["registry"]}", METHOD_BLOWFISH))' \\
        >/etc/docker/registry/users
    echo 'auth: {{htpasswd: {{realm: lab, path: /etc/docker/registry/users}}}}' >>/etc/docker/registry/config.yml
    systemctl restart docker-registry
    openssl req -x509 -newkey ed25519 -nodes -days 2 -subj /CN=lb -addext subjectAltName=IP:10.77.0.11,IP:10.77.0.12 \\
        -keyout /tmp/key.pem -out /tmp/certificate.pem
    cat /tmp/certificate.pem /tmp/key.pem
"""
WATCH_PROCESSES = "for n in $(seq 2000); do ps -eww -o args e; sleep 0.05; done | awk '!seen[$0]++' >/tmp/processes"
EVERYTHING = f"""
    cat /tmp/processes; ps -eww -o args e; journalctl -o verbose --all; systemctl show 'gaudi-*'
    docker ps -aq 2>/dev/null | xargs -r docker inspect
    find {STATE} /etc/gaudi-fleet /etc/systemd/system /run/gaudi-* /root /home /tmp /var/log -type f \\
        ! -name '*.journal' ! -name tls.pem -exec cat {{}} + 2>/dev/null | tr -cd '[:print:]\\n'
"""


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    """Serve gemma on gaudi01 behind lb1, with every kind of secret. lb2 is left out, so that a test can add it."""
    lab = Lab(tmp_path_factory.mktemp("exposure"))
    lab.up(gaudi_hosts=1, balancers=2)
    try:
        rig = Rig(lab)
        (lab.folder / "llm.pem").write_text(rig.run("depot", DEPOT).stdout)
        for name, secret in SECRETS.items():
            (lab.folder / name).write_text(secret)
        with rig.editing() as fleet:
            del fleet["services"]["laguna"]
            fleet["services"]["gemma"] |= {"replicas": 1, "api_keys": [{"file": "key"}]}
            fleet["weights"]["token"] = {"command": ["cat", "hub"]}
            fleet["registry_login"] = {"user": "deploy", "password": {"file": "registry"}}
            fleet["tls"] = {"certificate": "llm.pem"}
        rig.leave_out("lb2")
        for host in ("gaudi01", "lb1"):
            rig.run(host, f"systemd-run --unit=watcher sh -c {shlex.quote(WATCH_PROCESSES.replace('$', '$$'))}")
        rig.first_output = rig.deploy("-vvv", "--debug", "--debug-operations")  # This lists them and runs none.
        rig.first_output += rig.deploy("-vvv", "--debug", "--diff")
        for host in ("gaudi01", "lb1"):
            rig.run(host, "kill $(pgrep -n -P $(systemctl show --value -p MainPID watcher) -x sh)")
        rig.files = {path: path.read_text() for path in (rig.fleet_file, rig.inventory)}
        yield rig
    finally:
        lab.down()


@pytest.fixture
def fleet(deployed):
    if any(path.read_text() != text for path, text in deployed.files.items()):
        for path, text in deployed.files.items():
            path.write_text(text)
        deployed.deploy()
    return deployed


def status(rig, path="/v1/models", key=None, base="https://10.77.0.11:8001", scheme="Bearer"):
    header = ["-H", f"Authorization: {scheme} {SECRETS.get(key, key)}"] if key else []
    curl = ["curl", "-s", "-m5", "-o/dev/null", "-w%{http_code}", "--cacert", "llm.pem", *header, base + path]
    return int(subprocess.run(rig.lab.command(curl), capture_output=True, text=True).stdout)


def reaches(rig, source, port=ENGINE):
    return rig.run(source, f"timeout 0.7 bash -c ': </dev/tcp/gaudi01/{port}'", check=False).returncode == 0


def test_no_planted_secret_is_in_any_output_file_journal_or_process_list(fleet):
    private_key = (fleet.lab.folder / "llm.pem").read_text().splitlines()[-2]
    login = base64.b64encode(f"deploy:{SECRETS['registry']}".encode()).decode()
    found = {
        "deploy": fleet.first_output,
        "plan": fleet.cli("plan", "--json"),
        "history": fleet.cli("history", "--json"),
        **{host: fleet.run(host, EVERYTHING).stdout for host in ("gaudi01", "lb1")},
    }
    assert "docker pull" in found["gaudi01"], "the watcher has missed the deploy"
    assert "vllm serve" in found["gaudi01"]
    assert [(at, each) for at in found for each in (*SECRETS.values(), private_key, login) if each in found[at]] == []
    assert fleet.run("lb1", "stat -c '%U %a' /etc/gaudi-fleet/{tls.pem,gemma.keys}").stdout == "root 600\n" * 2


def test_every_route_but_health_needs_tls_and_a_key(fleet):
    assert status(fleet, key="key") == status(fleet, key="key", scheme="bearer") == status(fleet, "/health") == 200
    paths = ("/v1/models", "/v1/chat/completions", "/tokenize", "/detokenize", "/invocations", "/metrics")
    assert {status(fleet, path) for path in paths} == {401}
    assert {status(fleet, key=wrong) for wrong in ("next-key", SECRETS["key"][:-1], SECRETS["key"].upper())} == {401}
    assert status(fleet, "/invocations", key="key") == 404
    assert status(fleet, key="key", base="http://10.77.0.11:8001") == 0


def test_a_client_that_prefers_http_2_gets_http_1(fleet):
    context, address = ssl.create_default_context(cafile=fleet.lab.folder / "llm.pem"), fleet.lab.hosts["lb1"].address
    context.set_alpn_protocols(["h2", "http/1.1"])
    connection = call(fleet.lab, lambda: socket.create_connection((address, 8001), timeout=30))
    with context.wrap_socket(connection, server_hostname=address) as secured:
        assert secured.selected_alpn_protocol() == "http/1.1"


def test_keys_are_added_and_revoked_with_no_engine_restart(fleet):
    engines = fleet.containers()
    fleet.set("gemma", api_keys=[{"file": "key"}, {"file": "next-key"}])
    fleet.deploy()
    assert (status(fleet, key="key"), status(fleet, key="next-key")) == (200, 200)
    fleet.set("gemma", api_keys=[{"file": "key"}])
    fleet.deploy()
    assert (status(fleet, key="key"), status(fleet, key="next-key")) == (200, 401)
    assert fleet.containers() == engines


def test_keys_close_the_ports_to_all_but_the_balancers_and_allow_from(fleet):
    fleet.run("gaudi01", f"systemd-run python3 -m http.server --directory /srv {INTERNAL}")
    wait_for(lambda: reaches(fleet, "gaudi01", INTERNAL), "a listener on an internal port")
    for port in (ENGINE, GATE, INTERNAL):
        assert [reaches(fleet, source, port) for source in ("gaudi01", "lb1", "depot")] == [True, True, False]
    assert reaches(fleet, "depot", 22)

    with fleet.editing() as file:
        file["allow_from"] = ["depot", "10.77.0.64/27", "2001:db8::/32"]
    assert "limit engine and gate ports to depot" in fleet.deploy()
    assert (reaches(fleet, "depot"), reaches(fleet, "lb2")) == (True, False)
    assert fleet.json("plan")["changes"] is False


def test_a_new_balancer_is_let_in_by_a_host_outside_the_limit(fleet):
    fleet.leave_out()
    fleet.deploy("--limit", "lb2")
    wait_for(lambda: status(fleet, key="key", base="https://10.77.0.12:8001") == 200, "lb2 to serve")
    fleet.leave_out("lb2")
    fleet.deploy()
    assert not reaches(fleet, "lb2")


def test_the_table_is_in_force_before_anything_listens_after_a_reboot(fleet):
    fleet.run("gaudi01", "systemctl enable nftables")  # Its stock configuration flushes every table.
    fleet.lab.reboot("gaudi01")
    line = "systemctl show --value -p ActiveEnterTimestampMonotonic"
    units = ("gaudi-firewall", "gaudi-gate-gemma-1.socket", "gaudi-engine-gemma-1")
    table, *listeners = (int(fleet.run("gaudi01", f"{line} {unit}").stdout) for unit in units)
    assert 0 < table < min(listeners)
    fleet.await_up("gemma", 1)
    assert not reaches(fleet, "depot")
    for verb in ("reload", "restart"):
        fleet.run("gaudi01", f"systemctl {verb} nftables")
        wait_for(lambda: fleet.run("gaudi01", TABLE, check=False).returncode == 0, f"the table after a {verb}")


@pytest.mark.full
def test_a_table_that_was_edited_by_hand_is_repaired(fleet):
    fleet.run("gaudi01", "nft insert rule inet gaudi_fleet callers accept")
    assert reaches(fleet, "depot")
    fleet.deploy()
    assert not reaches(fleet, "depot")


def test_the_table_goes_with_the_keys_and_other_tables_stay(fleet):
    fleet.run("gaudi01", "nft add table inet theirs")
    fleet.set("gemma", api_keys=[])
    assert "remove the firewall" in fleet.deploy("--data", "expose=gemma")
    assert reaches(fleet, "depot")
    left = fleet.run("gaudi01", "nft list tables; find /etc -name '*firewall*'").stdout
    assert "theirs" in left
    assert "gaudi" not in left


@pytest.mark.full
def test_an_engine_that_starts_puts_a_flushed_table_back(fleet):
    fleet.run("gaudi01", "nft flush ruleset; systemctl restart gaudi-engine-gemma-1")
    wait_for(lambda: reaches(fleet, "lb1"), "the engine to listen")
    assert not reaches(fleet, "depot")
    fleet.await_up("gemma", 1)


@pytest.mark.full
@pytest.mark.parametrize(("wrong", "says"), [("hub", "check `weights.token`"), ("registry", "`docker pull` failed")])
def test_a_wrong_secret_is_named_as_the_cause_and_not_shown(fleet, wrong, says):
    path = fleet.lab.folder / wrong
    path.write_text(SECRETS["next-key"])
    fleet.set("gemma", **({"revision": "refs/heads/main"} if wrong == "hub" else {"image": "v0.30.0"}))
    try:
        output = fleet.deploy("-vvv", "--debug", status=1) + fleet.start("gaudi-fleet", "history", INVENTORY).ends()
    finally:
        path.write_text(SECRETS[wrong])
    assert says in output
    assert "planted" not in output + fleet.run("gaudi01", EVERYTHING).stdout
