"""Tests how inventories and ssh_config files, as people write them, give host addresses, jump hosts and errors.

The only SSH servers here are the tests' own, on loopback.
"""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gaudi_fleet.errors import InputError
from gaudi_fleet.plan.inventory_checks import address_notes, check_names, with_known_aliases
from gaudi_fleet.plan.observed import Topology
from support import REPOSITORY
from support.spec_project import fleet_text, in_project, write

__all__ = ["in_project"]

HEAD = 'from gaudi_fleet import use_fleet\nuse_fleet("fleet.yaml")\nbalancers = ["lb.example.com"]\n'
CONFIG = """\
Include more/*.conf
Host twin-a twin-b
  HostName 192.0.2.9
Host tunnel
  HostName localhost
  Port 2201
Host rack-*
  HostName %h.example.com
Match originalhost matched
  HostName 192.0.2.3
Host outer
  HostName 192.0.2.11
  ProxyJump none
Host inner
  HostName 127.0.0.1
  Port 2222
  ProxyJump outer
Host nested
  ProxyJump inner
Host listed
  ProxyJump ops@outer:2200,ssh://inner
Host forwarded-a
  Port 2201
Host forwarded-b
  Port 2202
Host gateway forwarded-*
  HostName 192.0.2.20
Host circle
  ProxyJump circle
"""
WRONG = {
    'gaudi = ("a", "b")': ":4: gaudi is in round brackets, and does not begin with a list of hosts; a group is a list",
    'gaudi = ("a", {"ssh_user": "x"})': "a group is a list, or (list, data)",
    'gaudi = (("a", {}), ("b", {}))': "gaudi has its hosts in round brackets",
    'gaudi = (["a"],)': "is not a list of hosts with one dictionary of data",
    'gaudi = (["a"], ["b"])': "is not a list of hosts with one dictionary of data",
    'gaudi = (["a"], None)': "is not a list of hosts with one dictionary of data",
    'gaudi = ["a"]\nall = (gaudi + balancers, [])': "is not a list of hosts with one dictionary of data",
    'gaudi = ["a"]\nwith_file = (gaudi, [])': "is not a list of hosts with one dictionary of data",
    'gaudi = ["a"]\nrack = ("a1", "a2")': "rack is in round brackets",
    'gaudi = ("a")': "gaudi is a str, not a list",
    'gaudi = {"a": {}}': "gaudi is a dict, not a list",
    'gaudi = [["a", {}]]': "holds a list where a host should be",
    'gaudi = ["a", {"ssh_user": "x"}]': "holds a dict where a host should be",
    'gaudi = [("a", "b")]': "has a in round brackets, with no dictionary of data",
    'gaudi = [("a",)]': "has a in round brackets",
    'gaudi = [""]': "a host with no name",
    'gaudi = ["a, b"]': "is not the name of one host",
    'gaudi = ["a"]\nbalancers = "lb"': ":5: balancers is a str",
    'gaudi = ["a"]\nports = (1, 2)': "if it is not a group, start its name with _",
    'gaudi = ["a"]\noverride_data = ["b"]': "TypeError",
    'gaudi = [("a", {"ssh_port": "ssh"})]': "ssh_port",
    "gaudi = [a]": ":4: NameError",
    'gaudi = ["a"': ":4: '[' was never closed",
    'gaudi = ["@nothing/a"]': "Invalid connector",
    'gaudi = [("@local", {"fleet_address": "192.0.2.10"})]': "hosts are reached by SSH only",
    'gaudi = ["@docker/a"]': "hosts are reached by SSH only",
    'gaudi = ["@chroot/a"]': "hosts are reached by SSH only",
    'gaudi = ["@dockerssh/a:b"]': "hosts are reached by SSH only",
    'gaudi = ["a"]\nbalancers = ["@local"]': "hosts are reached by SSH only",
    'gaudi = ["a", ("b", {"ssh_hostname": "a", "ssh_port": 2202})]': "two Gaudi hosts, a and b, have one address",
    'gaudi = ["a", ("b", {"fleet_address": "A."})]': "two Gaudi hosts, a and b, have one address",
    'gaudi = ["a", "@ssh/a"]': "a and @ssh/a are one machine",
    'gaudi = ["twin-a", "twin-b"]': "are one machine, with one address: 192.0.2.9",
    'gaudi = [("a", {"ssh_hostname": "lb.example.com"})]': "are one machine",
    'gaudi = ["localhost"]': "a balancer would reach only itself",
    'gaudi = [("a", {"fleet_address": "127.1"})]': "a balancer would reach only itself",
    'gaudi = [("a", {"fleet_address": "0.0.0.0"})]': "a balancer would reach only itself",
    'gaudi = ["192.0.2.256"]': "is not a name or an IPv4 address",
    'gaudi = ["circle"]': "ssh_config: cannot be used for circle: ProxyJump leads back to circle",
}
RIGHT = {
    'gaudi = ["included", "rack-1", "matched"]': ["192.0.2.1", "rack-1.example.com", "192.0.2.3"],
    'gaudi = [("a", {"ssh_hostname": "included"})]': ["192.0.2.1"],
    'gaudi = [("included", {"fleet_address": "192.0.2.50"})]': ["192.0.2.50"],
    'gaudi = ["tunnel"]': ["tunnel"],
    'gaudi = balancers = ["localhost"]': ["localhost"],
    'gaudi = ["a"]\nbalancers = ["localhost"]': ["a"],
    'gaudi = (("a", "@ssh/b"), {})\nports = [1, 2]\n_pair = (1, 2)\nothers = ["@local"]': ["a", "b"],
    'gaudi = ["a", ("b", {"ssh_hostname": "a", "ssh_port": 2202, "fleet_address": "b"})]': ["a", "b"],
    'gaudi = ["a"]\nbalancers = ["x", ("y", {"ssh_hostname": "x", "ssh_port": 2202})]': ["a"],
    'gaudi = [("a", {"ssh_hostname": "lb.example.com", "ssh_port": 2202})]': ["lb.example.com"],
    'gaudi = ["forwarded-a", "forwarded-b"]': ["forwarded-a", "forwarded-b"],
    'gaudi = ["forwarded-a"]\nbalancers = ["gateway"]': ["forwarded-a"],
    'gaudi = ["included"]\nbalancers = []\nuse_fleet("no-balancer.yaml")': ["included"],
    'first = ("a", {"ssh_user": "ops"})\ngaudi = [first]': ["a"],
    'gaudi = (["a"], [])': ["a"],
    'gaudi = (["a"], [("fleet_address", "192.0.2.7")])': ["192.0.2.7"],
    'gaudi = [("a", [["fleet_address", "192.0.2.7"]]), ("b", "")]': ["192.0.2.7", "b"],
    'gaudi = ["a"]\np = ("x", "")\nq = ("", "y")\nspare = ([], None)': ["a"],
    'gaudi = ["a"]\nall = gaudi + balancers\nlogin = ("ops", "key")': ["a"],
}
# One process reads them all, and not the tests' own, because reading an inventory patches the standard library.
READ = """
import json, sys, click
from gaudi_fleet.cli.connect import connect
from gaudi_fleet.errors import InputError
from gaudi_fleet.remote.ssh_config import route

def read(path):
    try:
        with click.Context(click.Command("check")), connect(path) as hosts:
            return [hosts.topology.addresses[host] for host in hosts.topology.gaudi]
    except InputError as error:
        return str(error)

def way(name):
    return [[hop.user, hop.hostname, hop.port] for hop in route(name, None, "ssh_config")]

print(json.dumps({"nested": way("nested"), "listed": way("listed"), **{path: read(path) for path in sys.argv[1:]}}))
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    write(folder / "fleet.yaml", fleet_text(replicas=1))
    write(folder / "no-balancer.yaml", fleet_text(replicas=1) + "state_hosts: [included]\n")
    write(folder / "ssh_config", CONFIG.replace("more/", f"{folder}/more/"))
    write(folder / "more/a.conf", "Host included\n  HostName 192.0.2.1\n")
    write(folder / "group_data/all.py", 'ssh_config_file = "ssh_config"\n')
    write(folder / "group_data/with_file.py", "rack = 1\n")
    return folder


@pytest.fixture(scope="module")
def read(project):
    paths = {text: write(project / f"i{n}.py", f"{HEAD}{text}\n").name for n, text in enumerate([*WRONG, *RIGHT])}
    done = subprocess.run([sys.executable, "-c", READ, *paths.values()], cwd=project, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    return {**results, **{text: results[path] for text, path in paths.items()}}


@pytest.mark.parametrize("text", WRONG)
def test_a_wrong_inventory_gets_one_line_that_names_the_mistake(read, text):
    assert WRONG[text] in read[text]
    assert "\n" not in read[text]


@pytest.mark.parametrize("text", RIGHT)
def test_balancers_get_the_address_that_the_inventory_and_ssh_config_give(read, text):
    assert read[text] == RIGHT[text]


@pytest.mark.skipif(not shutil.which("ssh"), reason="needs OpenSSH's client")
def test_openssh_reads_the_same_host_names(read, project):
    def host_name(alias):
        printed = subprocess.check_output(["ssh", "-G", "-F", project / "ssh_config", alias], text=True)
        return dict(line.split(" ", 1) for line in printed.splitlines())["hostname"]

    assert read[next(iter(RIGHT))] == list(map(host_name, ["included", "rack-1", "matched"]))


def test_jump_hosts_are_followed_through_their_own_jump_hosts_and_aliases(read):
    assert read["nested"] == [[None, "192.0.2.11", 22], [None, "127.0.0.1", 2222], [None, "nested", 22]]
    assert read["listed"] == [["ops", "192.0.2.11", 2200], [None, "127.0.0.1", 2222], [None, "listed", 22]]


JUMPS = """\
Host outer
  Port {outer}
Host inner
  Port {inner}
  ProxyJump outer
Host simple
  ProxyJump outer
Host nested
  ProxyJump inner
Host listed
  ProxyJump outer,inner
Host direct
  ProxyJump none
  ProxyCommand none
Host *
  HostName 127.0.0.1
  Port {target}
  IdentityFile key
  UserKnownHostsFile known_hosts
  StrictHostKeyChecking no
"""


def test_a_connection_goes_through_each_jump_host_once(tmp_path):
    both = ["outer > inner", "inner > target"]
    wanted = {"direct": [], "simple": ["outer > target"], "nested": both, "listed": both}
    argv = [sys.executable, REPOSITORY / "tests/support/jump_servers.py", *wanted]
    done = subprocess.run(argv, input=JUMPS, env={"HOME": tmp_path}, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == wanted


def test_pyinfra_too_names_a_wrong_group_before_it_connects(project):
    write(project / "round.py", f'{HEAD}gaudi = ("a.example.com", "b.example.com")\n')
    argv = [Path(sys.executable).with_name("pyinfra"), "round.py", "debug-inventory"]
    done = subprocess.run(argv, cwd=project, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("round.py:4: gaudi is in round brackets")


TOPOLOGY = Topology(("a", "b"), ("lb",), ("lb",), {"a": "192.0.2.1", "b": "b", "lb": "lb"}, aliases={"a": "a"})


def test_an_address_that_may_not_work_gets_a_note():
    assert list(address_notes(TOPOLOGY)) == []
    (note,) = address_notes(with_known_aliases(TOPOLOGY, {"a"}))
    assert note.startswith("the balancers must be able to look up a,")
    (note,) = address_notes(replace(TOPOLOGY, addresses={**TOPOLOGY.addresses, "b": "LB."}))
    assert note.startswith("b has the address of the balancer lb")


def test_a_name_that_the_balancers_know_is_kept_in_place_of_its_host_name():
    assert with_known_aliases(TOPOLOGY, {"a"}).addresses["a"] == "a"
    assert with_known_aliases(TOPOLOGY, set()).addresses["a"] == "192.0.2.1"


@pytest.mark.parametrize(
    ("found", "message"),
    [
        ({"192.0.2.1": "192.0.2.1"}, "b: b has no IPv4 address on the balancer lb"),
        ({"192.0.2.1": "192.0.2.1", "b": "192.0.2.1"}, "b: it and a have one address, 192.0.2.1, on the balancer lb"),
    ],
)
def test_a_new_host_that_balancers_would_miss_is_refused_and_one_that_serves_is_not(found, message):
    with pytest.raises(InputError, match=message):
        check_names(TOPOLOGY, {"lb": found}, {"b"})
    check_names(TOPOLOGY, {"lb": found}, set())
