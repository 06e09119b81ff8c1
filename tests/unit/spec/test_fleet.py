"""Tests how the fleet file's settings are parsed and validated, and how its secrets are read without being shown."""

import sys
from pathlib import Path

import pytest

from gaudi_fleet.agent.model.timers import Timers
from gaudi_fleet.errors import InputError
from gaudi_fleet.spec import reveal
from gaudi_fleet.spec.model import Downloads, Image, RegistryLogin, Secret, Weights
from support.spec_project import GEMMA, HEAD, REF, fleet_text, in_project, load, problems, refusal, service, tiny, write

__all__ = ["in_project"]

PLANTED = "hf_" + "Planted0" * 5


def test_the_keys_of_the_fleet_become_typed_values(tmp_path):
    certificate, ca_file = write("certs/llm.pem", "x").absolute(), write("inventory/ca.pem", "x").absolute()
    fleet = load(f"""
name: prod
images:
  next: {{ref: {REF}, version: 0.30.0, allow_gaudi_sw: [1.24.2], allow_version: [0.31.0.dev1]}}
registry_login: {{user: deploy, password: {{command: [./password, a/b]}}}}
weights: {{path: /models, shared: yes, endpoint: "http://hub.example.com/", token: {{file: token}}}}
downloads: {{parallel: 2, proxy: "http://proxy.example.com:3128", ca_file: ca.pem}}
tls: {{certificate: certs/llm.pem}}
allow_from: [prometheus.example.com, 192.0.2.0/24, "2001:db8::1"]
state_hosts: [gaudi01]
timers: {{check_interval: 250ms, stage_timeout: 2h, lock_timeout: 20}}
services: {{}}
""")
    inventory = tmp_path / "inventory"
    assert fleet.images == {"next": Image("next", REF, "v0.30.0", ("1.24.2",), ("0.31.0.dev1",))}
    assert fleet.registry_login == RegistryLogin("deploy", Secret(command=(str(inventory / "password"), "a/b")))
    assert fleet.weights == Weights("/models", True, "http://hub.example.com", Secret(file=inventory / "token"))
    assert fleet.downloads == Downloads(2, "http://proxy.example.com:3128", ca_file)
    assert (fleet.certificate, fleet.state_hosts) == (certificate, ("gaudi01",))
    assert fleet.allow_from == ("prometheus.example.com", "192.0.2.0/24", "2001:db8::1")
    assert fleet.timers == Timers(check_interval=0.25, stage_timeout=7200, lock_timeout=20)


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("", "routing", "prefix"),
        ("", "where", "inventory/prod.yaml:4"),
        ("routing: least-busy", "routing", "least-busy"),
        ("hosts: rack_a", "hosts", "rack_a"),
        ("hosts: [a, b]", "hosts", ("a", "b")),
        ("revision: 0123456", "revision", "0123456"),
        ("api_keys: [{env: KEY}]", "api_keys", (Secret(env="KEY"),)),
        ("max_unavailable: 3", "max_unavailable", 3),
        ("max_unavailable: 74%", "max_unavailable", 2),
        ("max_unavailable: 10%", "max_unavailable", 1),
        ("allow_downtime: True", "allow_downtime", True),
        ("start_timeout: 1h30m", "start_timeout", 5400),
        ("drain_timeout: 90", "drain_timeout", 90),
    ],
)
def test_the_keys_of_a_service_become_typed_values(line, field, value):
    assert getattr(service(tiny(), line), field) == value


def test_a_service_may_have_no_replicas():
    assert service(tiny(), replicas=0).replicas == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("drain_timout: 1m", "drain_timout: unknown key; did you mean drain_timeout?"),
        ("'[key]': 1", "[key]: unknown key"),
        ("fixes: {skp: []}", "fixes.skp: unknown key; did you mean skip?"),
        ("drain_timeout: 30M", "drain_timeout: 30M is not a duration"),
        ("start_timeout: 0", "start_timeout: 0 is out of range"),
        ("allow_downtime: maybe", "allow_downtime: maybe is neither true nor false"),
        ("max_unavailable: 0", "max_unavailable: 0 is not a count or a percentage"),
        ("routing: random", "routing: random is not known; use 'prefix' or 'least-busy'"),
        ("hosts: []", "hosts: must be an inventory group or a list of host names"),
        ("args: --seed 1", "args: must be a list"),
        ('args: [--hf-overrides, {"a": 1}]', "args: must be text, not a list or a mapping; put JSON"),
        ('args: [--seed, "\\0"]', "args: holds a NUL character"),
        ('env: {A: "\\ud800"}', "env.A: holds a lone surrogate"),
        ("env: {A-B: 1}", "env.A-B: A-B is not a name that a shell can export"),
        ("env: [A=1]", "env: must be a mapping"),
        ("mounts: ['/a:b:/c']", "mounts: /a:b:/c is not HOST:CONTAINER[:ro]"),
        ("mounts: ['data:/c']", "mounts: data:/c is not HOST:CONTAINER[:ro]"),
        ("mounts: ['/a:/opt/gaudi-cookbook/']", "mounts: /a:/opt/gaudi-cookbook/ would hide"),
        ("mounts: ['/a:/c', '/b:/c/']", "mounts: /c is mounted twice"),
        ("served_names: [-x]", "served_names: -x is not a name that vLLM can serve"),
        ("api_keys: [{env: A, file: b}]", "api_keys: a secret has exactly one source"),
    ],
)
def test_a_wrong_key_is_refused_with_its_line(line, message):
    assert refusal(tiny(), line).startswith(f"inventory/prod.yaml:9: services.llm.{message}")


@pytest.mark.parametrize("name", ["Gemma", "a b", "-a", "a.", "a@b", "é", "a" * 41, '"a\\n"'])
def test_a_name_that_a_unit_cannot_take_is_refused(name):
    found = problems(fleet_text(tiny()).replace("llm:", f"{name}:").replace("name: prod", f"name: {name}"))
    assert [each.split(": ")[0] for each in found] == ["inventory/prod.yaml:1", "inventory/prod.yaml:4"]
    assert all("is not a name that units" in each for each in found)


@pytest.mark.parametrize("port", [0, 20000, 29999, 65536, "80a"])
def test_a_port_that_is_ours_or_none_is_refused(port):
    assert refusal(tiny(), port=port).startswith(f"inventory/prod.yaml:8: services.llm.port: {port} is ")


def test_every_problem_is_reported_at_once_in_the_order_of_the_lines():
    found = problems(f"""name: prod
images:
  v0.26.0: registry.example.com/vllm-gaudi:latest
  next: {REF}
tls: {{certificate: absent.pem}}
services:
  a:
    recipe: {GEMMA}
    image: v0.26.0
    port: 8000
    args:
      - --dtype
      - bf16
  b: {{recipe: gemma, image: v0.26, replicas: 1, port: 8001}}
  c: {{recipe: {GEMMA}, image: next, replicas: 1, port: 8001}}
""")
    assert [each.removeprefix("inventory/prod.yaml:") for each in found] == [
        "3: images.v0.26.0: registry.example.com/vllm-gaudi:latest has no digest, and a tag can move; "
        "`gaudi-fleet image pin registry.example.com/vllm-gaudi:latest` prints the reference to use",
        "4: images.next: the label is not a vllm-gaudi version; write {ref: ..., version: v0.30.0}",
        "5: tls.certificate: there is no file inventory/absent.pem; paths start at this file's folder",
        "7: services.a.replicas: is missing; add it",
        "12: services.a.args: vLLM v0.26.0 has no --dtype bf16; did you mean bfloat16?",
        "14: services.b.image: v0.26 is not a label under `images`; did you mean v0.26.0?",
        f"14: services.b.recipe: no recipe gemma; did you mean {GEMMA}?",
        "15: services.c.port: 8001 is also the port of b, on line 14; give each service its own",
    ]


def test_a_file_cut_short_after_services_does_not_mean_no_services():
    assert problems(HEAD + "services:\n") == ["inventory/prod.yaml:3: services: is missing; add it"]


@pytest.mark.parametrize(
    "line",
    [
        f"api_keys: [{PLANTED}]",
        f"api_keys: {PLANTED}",
        f"api_keys: [{{env: {PLANTED}}}]",
        f"api_keys: [{PLANTED}: b: c]",
        f"env: {{HF_TOKEN: {PLANTED}}}",
        f"env: {{OTHER: {PLANTED}}}",
        f"args: [--api-key, {PLANTED}]",
        f"args: [--api_key={PLANTED}]",
        f"args: [--hf-token {PLANTED}]",
        f"\ndownloads: {{proxy: 'http://me:{PLANTED}@proxy.example.com'}}",
    ],
)
def test_a_secret_in_the_file_is_refused_and_not_repeated(line):
    assert PLANTED not in refusal(tiny(), line)


def python(code):
    return Secret(command=(sys.executable, "-c", code))


def test_a_secret_is_revealed_from_each_source(monkeypatch):
    monkeypatch.setenv("KEY", "a $b")
    files = [write("plain", "a $b\n"), write("windows", "a $b\r\n".encode("utf-16"))]
    sources = [Secret(env="KEY"), python("print('a $b')"), *(Secret(file=file) for file in files)]
    assert [reveal(source) for source in sources] == ["a $b"] * 4


@pytest.mark.parametrize(
    ("secret", "message"),
    [
        (Secret(env="GAUDI_FLEET_UNSET"), "$GAUDI_FLEET_UNSET: that variable is not set"),
        (Secret(file=Path("absent")), "absent: cannot be read"),
        (Secret(command=("./absent",)), "cannot be run"),
        (python("print()"), "it is empty"),
        (python(f"print('{PLANTED}'); exit('{PLANTED}')"), "ended with status 1"),
        (python(f"print('{PLANTED}\\nuser: me')"), "several lines"),
        (python(f"print('{PLANTED}' * 9999)"), "over the limit"),
        (python(f"import os; os.write(1, b'{PLANTED}\\xff')"), "not UTF-8"),
    ],
)
def test_a_secret_that_cannot_be_had_is_an_error_that_does_not_show_it(secret, message, capfd):
    with pytest.raises(InputError) as caught:
        reveal(secret)
    assert message in str(caught.value)
    assert PLANTED not in str(caught.value) + "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("step", "timers", "wait"), [(1800, "{}", 1800), (300, "{}", None), (1800, "{stall_restart: 15m}", None)]
)
def test_a_stalled_engine_gets_as_long_as_its_recipe_allows_a_step_unless_the_fleet_says(step, timers, wait):
    recipe = tiny(env={"VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": str(step)})
    assert load(f"{fleet_text(recipe)}timers: {timers}\n").services["llm"].stall_restart == wait
