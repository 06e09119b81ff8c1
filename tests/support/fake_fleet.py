"""Runs pyinfra's real command line against hosts that exist only in memory. No connection is ever opened.

`python -m support.fake_fleet` reads a folder and pyinfra's arguments from each line of its input, and answers with the
exit status. Arguments that begin with a word go to `gaudi-fleet`.

It forks for each run, because pyinfra keeps global state and importing it takes a second. In the folder,
`hosts.pickle` has each host's survey from run to run, `faults.json` lists the calls that fail, and `events` gets a line
for everything that changes a host.
"""

import pyinfra_cli.main  # isort: skip (gevent must patch the standard library before anything else uses it)

import gc
import importlib
import inspect
import json
import os
import pickle
import re
import sys
from dataclasses import replace
from pathlib import Path

import gevent
from pyinfra.api.exceptions import ConnectError
from pyinfra.connectors.ssh import SSHConnector
from pyinfra.connectors.util import CommandOutput

import gaudi_fleet.roles  # noqa: F401 (imported once, for all forks)
from gaudi_fleet.agent.host import (
    blueprints,
    firewall,
    haproxy,
    images,
    install,
    ledger,
    network,
    provision,
    systemd,
    weights,
)
from gaudi_fleet.agent.jobs import hold, release, swap, trial
from gaudi_fleet.agent.model.absence import Hearing
from gaudi_fleet.agent.model.file import HostFileTexts, digest
from gaudi_fleet.agent.model.firewall import Firewall
from gaudi_fleet.agent.model.ledger import Revision
from gaudi_fleet.agent.model.replica import Phase, Status
from gaudi_fleet.agent.model.survey import Balancer, Survey
from gaudi_fleet.agent.model.swap import SwapOutcome
from gaudi_fleet.agent.queries import file_drift, hearing, reach, replicas, status, survey
from gaudi_fleet.agent.rpc import lock
from gaudi_fleet.cli import main as cli
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.remote import hosts, lookout, zipapp
from gaudi_fleet.remote.link import Lost
from support.simulated import IDLE, contents, image

SURVEYS = {}
KILLED = 137


def happens(host, event):
    """Log an event, and return whether the test wants it to succeed."""
    if is_a_fault(f"controller dies at event {len(Path('events').read_text().splitlines())}"):
        end(KILLED)
    with open("events", "a") as log:
        print(host, event, file=log)
    gevent.sleep(0.001)
    return not is_a_fault(f"{host} {event}")


def is_a_fault(text):
    return text in json.loads(Path("faults.json").read_text())


class FakeLink:
    """Stands in for the channel to a host's agent."""

    def __init__(self, host, timeout):
        self.host, self.name, self.lost = host, host.name, None
        SURVEYS.setdefault(self.name, Survey(balancer=Balancer("2.6")) if self.name.startswith("lb") else IDLE)

    def call(self, call, *args, **kwargs):
        if self.lost or is_a_fault(f"{self.name} is dead"):
            self.lost = self.lost or "cannot be reached"
            raise Lost(Problem(self.name, self.lost))
        if any(is_a_fault(f"{self.name} lost after {event}") for event in Path("events").read_text().splitlines()):
            raise Lost(Problem(self.name, "lost contact"))
        handlers = {
            survey.survey: self._survey,
            status.read: lambda _: status.HostStatus(replace(self._now, balancer=self._balancer()), {}),
            ledger.read: lambda: self._now.ledger,
            hearing.listen: _listen,
            blueprints.read: lambda id: pickle.loads(Path(f"{id}.blueprint").read_bytes()),
            replicas.read: lambda: self._now.replicas,
            haproxy.survey: self._balancer,
            systemd.digests: lambda: self._now.files,
            network.look_up: lambda names: {name: f"192.0.2.{n}" for n, name in enumerate(names, 1)},
            reach.check_reach: lambda *_: None,
            swap.forget_abandoned: lambda: None,
            weights.resolve: lambda _, model, asked, *__: Revision(model, asked, digest(asked.encode())[:12], 1),
            lock.take: lambda _: self._change("lock"),
            ledger.write: lambda new: self._change("ledger", ledger=new),
            ledger.remove: lambda: self._change("ledger", ledger=None),
            hold.put: self._holds,
            hold.requests_in_flight: lambda _: 0,
            hold.await_balancers_leave: lambda _: None,
            blueprints.write: self._blueprints,
            install.put_agent: lambda fleet, name, _: self._change("agent", fleet=fleet, agent=name),
            provision.configure: lambda files, _: self._change("provision", files),
            firewall.apply: self._firewall,
            images.stage: self._image,
            weights.stage: lambda new, *_: self._change("weights", weights=(*self._now.weights, new.weights)),
            release.stage: lambda new, *_: self._change("release", releases={**self._now.releases, new.id: new}),
            systemd.converge: self._converge,
            trial.run: lambda order: () if happens(self.name, "trial") else ("exact: wanted 391, got 381",),
            file_drift.read: lambda asked: HostFileTexts({}, {}, {}),
            haproxy.apply: self._haproxy,
            swap.run: self._swap,
        }
        return handlers[call](*args, **kwargs)

    def within(self, seconds):
        return self

    def job(self, name, watch, job, *args):
        return self.call(job, *args)

    def close(self):
        self.lost = "the run is over"

    def disconnect(self):
        pass

    @property
    def _now(self):
        return SURVEYS[self.name]

    def _change(self, event, written=(), **fields):
        if not happens(self.name, event):
            raise FleetError(Problem(self.name, f"{event} has failed"))
        files = {**self._now.files, **{file.path: file.digest for file in written}}
        SURVEYS[self.name] = replace(self._now, files=files, **fields)

    def _survey(self, is_gaudi, is_balancer, weights_path, peers, pins_drivers):
        resolved = dict.fromkeys(peers.names, ("192.0.2.9",))
        return replace(self._now, firewall=replace(self._now.firewall, resolved=resolved), balancer=self._balancer())

    def _balancer(self):
        """HAProxy reaches every server, but those on a host that it is cut off from, as in "lb cut off from g2"."""
        if (found := self._now.balancer) is None:
            return None
        cut_off = {name for name in found.servers if is_a_fault(f"{self.name} cut off from {name.split(':')[1]}")}
        cut_off |= {name for name in found.servers if is_a_fault(f"{name.split(':')[1]} is dead")}
        return replace(found, servers={name: "DOWN" if name in cut_off else "UP" for name in found.servers})

    def _haproxy(self, agent, files, description):
        servers = re.findall(r"(?m)^  server (\S+:\d+) ", "".join(file.content for file in files))
        self._change("balancer", files, balancer=Balancer("2.6", description, dict.fromkeys(servers, "UP")))

    def _holds(self, own):
        """A replica whose hold has ended serves only once a step has had it probed."""
        ended = self._now.holds and not own.holds
        found = tuple(replace(each, phase=Phase.PROBING) if ended else each for each in self._now.replicas)
        self._change("holds", holds=own.holds, ended_holds=own.ended, replicas=found)
        return True

    def _blueprints(self, new, needed):
        for blueprint in new:
            Path(f"{blueprint.release.id}.blueprint").write_bytes(pickle.dumps(blueprint))
        ids = {*self._now.blueprints, *(each.release.id for each in new)}
        self._change("blueprints", blueprints=tuple(sorted(ids.intersection(needed))))

    def _converge(self, agent, files, records):
        new = {record.name: record for record in records}
        found = tuple(replace(each, replica=new.get(each.replica.name, each.replica)) for each in self._now.replicas)
        self._change("units", files, replicas=found)

    def _firewall(self, files, admitted):
        self._change("firewall", files, firewall=Firewall(present=True, intact=True, admitted=admitted))

    def _image(self, ref, *_):
        found = next(contents(version) for version in ("v0.26.0", "v0.30.0") if image(version).ref == ref)
        self._change("image", images={**self._now.images, ref: found})
        return found

    def _swap(self, order):
        if not happens(self.name, order.kind.value):
            return SwapOutcome("exact: wanted 391, got 381")
        others = [each for each in self._now.replicas if each.replica.name != order.name]
        if order.new is None:
            SURVEYS[self.name] = replace(self._now, replicas=tuple(others))
            return SwapOutcome()
        assert order.new.current.release in self._now.releases, "a replica was stopped for a release that is not there"
        admitted = replace(order.new, current=replace(order.new.current, since=1), must_pass=(), baseline=None)
        files = {**self._now.files, **{file.path: digest(file.content.encode()) for file in order.units}}
        others = [each for each in others if each.replica.name != admitted.name]
        SURVEYS[self.name] = replace(self._now, files=files, replicas=(*others, Status(admitted, Phase.SERVING)))
        return SwapOutcome()


def _listen(replicas, _):
    """A dead host has been silent for ten minutes."""
    return {each.host: Hearing(not is_a_fault(f"{each.host} is dead"), 600, 600) for each in replicas}


def lose_weights(host):
    """A test's deploy.py calls this to change a host between the plan and the lock."""
    SURVEYS[host] = replace(SURVEYS[host], weights=())


def connect(connector):
    if is_a_fault(f"{connector.host.name} is dead"):
        raise ConnectError("No route to host")


def run_shell_command(connector, command, *_, **__):
    """Only the operations and facts of a deploy.py's own come here. The event is the command's first word."""
    return happens(connector.host.name, str(command).split()[0]), CommandOutput([])


def run_pyinfra(folder, arguments):
    os.chdir(folder)
    with open("output", "w") as output, open(os.devnull) as nothing:
        for descriptor, file in enumerate((nothing, output, output)):
            os.dup2(file.fileno(), descriptor)
    stored = Path("hosts.pickle")
    SURVEYS.update(pickle.loads(stored.read_bytes()) if stored.exists() else {})
    sys.argv = ["pyinfra", *arguments]
    try:
        (pyinfra_cli.main.main if arguments[0].startswith("-") else cli.main)()
    except SystemExit as ending:
        end(ending.code)


def end(status):
    Path("hosts.pickle").write_bytes(pickle.dumps(SURVEYS))
    os._exit(status)


if __name__ == "__main__":
    hosts.Link = lookout.Link = FakeLink
    SSHConnector.connect = connect
    SSHConnector.run_shell_command = run_shell_command
    # Each of these fills a cache, which saves every fork the time.
    zipapp.build()
    inspect.stack()
    importlib.import_module("gaudi_fleet.agent.probes.selection")
    for command in ("heal", "hold", "plan", "status"):
        importlib.import_module(f"gaudi_fleet.cli.commands.{command}")
    gc.freeze()
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            run_pyinfra(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
