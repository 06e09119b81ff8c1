"""Runs pyinfra's real command line against hosts that exist only in memory. No connection is ever opened.

`python -m support.fake_fleet` reads a folder and pyinfra's arguments from each line of its input, and answers with the
exit status. Arguments that begin with a word go to `gaudi-fleet`.

It forks for each run, because pyinfra keeps global state and importing it takes a second. In the folder,
`hosts.pickle` keeps each host's facts from run to run, `faults.json` lists the calls that fail, and `events` gets a
line for everything that changes a host.
"""

import pyinfra_cli.main  # isort: skip (gevent must patch the standard library before anything else uses it)

import gc
import importlib
import itertools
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
    balancer_hold,
    blueprints,
    cards,
    firewall,
    haproxy,
    images,
    install,
    ledger,
    network,
    provision,
    prune,
    references,
    systemd,
    uninstall,
    usage,
    weights,
)
from gaudi_fleet.agent.jobs import driver, hold, release, swap, trial
from gaudi_fleet.agent.model.absence import HostLiveness
from gaudi_fleet.agent.model.balancer import Balancer
from gaudi_fleet.agent.model.doctor import Examination
from gaudi_fleet.agent.model.file import HostFileTexts, digest
from gaudi_fleet.agent.model.firewall import Firewall
from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.agent.model.ledger import Revision
from gaudi_fleet.agent.model.reference import OFFERING, Distance, Passage, Reference, ReleaseReferenceHead, key_of
from gaudi_fleet.agent.model.replica import Phase, Status
from gaudi_fleet.agent.model.survey import Survey
from gaudi_fleet.agent.model.swap import SwapOutcome
from gaudi_fleet.agent.model.traffic import ResponseCounts
from gaudi_fleet.agent.model.usage import HostUsage
from gaudi_fleet.agent.paths import BALANCER_CONFIG
from gaudi_fleet.agent.queries import (
    activity,
    doctor,
    file_drift,
    history,
    host_liveness,
    probe,
    reach,
    replicas,
    status,
    survey,
)
from gaudi_fleet.agent.rpc import lock
from gaudi_fleet.cli import main as cli
from gaudi_fleet.errors import FleetError, Problem
from gaudi_fleet.remote import deployed_fleet, hosts, zipapp
from gaudi_fleet.remote.link import Lost
from gaudi_fleet.render import templates
from gaudi_fleet.spec import packs
from gaudi_fleet.spec.fleet_file import FleetFile
from gaudi_fleet.spec.recipe_file import RecipeFile
from support.simulated import IDLE, contents, image

SURVEYS, READINGS = {}, itertools.count()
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
            host_liveness.read: _listen,
            blueprints.read: lambda id: pickle.loads(Path(f"{id}.blueprint").read_bytes()),
            replicas.read: lambda: self._now.replicas,
            activity.each_token: lambda slots: {},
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
            firewall.remove: lambda: self._change("firewall", firewall=Firewall()),
            images.stage: self._image,
            weights.stage: lambda new, *_: self._change("weights", weights=(*self._now.weights, new.weights)),
            release.stage: lambda new, *_: self._change("release", releases={**self._now.releases, new.id: new}),
            systemd.converge: self._converge,
            trial.run: lambda order: () if happens(self.name, "trial") else ("exact: wanted 391, got 381",),
            file_drift.read: lambda asked: HostFileTexts({}, {}, {}),
            haproxy.apply: self._haproxy,
            swap.run: self._swap,
            references.put: self._put_reference,
            references.read: lambda *key: pickle.loads(self._reference_file(*key).read_bytes()),
            references.offer_of: lambda name: Reference("model", "", (), ()),
            references.verdict_of: lambda name: "the figures",
            probe.record: self._record,
            probe.run: self._probe,
            doctor.examine: self._examine,
            history.read: lambda name: history.EngineHistory("a start"),
            driver.download: lambda *_: self._change("download"),
            driver.install_and_reboot: self._reboot,
            driver.has_booted: lambda: True,
            provision.boot_id: lambda: self._now.cards.driver,
            cards.survey: lambda: self._now.cards,
            balancer_hold.clients: lambda ports: (),
            prune.read: lambda weights_path: (),
            usage.export: self._usage,
            usage.adopt: self._adopt,
            usage.discard: lambda keep_files: self._change("discard"),
            uninstall.remove_units: lambda: self._change("stop", balancer=self._now.balancer and Balancer("2.6")),
            uninstall.remove_files: lambda _: self._change("uninstall", fleet=None, agent=None, ledger=None, holds=()),
            uninstall.leftovers: lambda _: ("the packages",),
        }
        return handlers[call](*args, **kwargs)

    def within(self, seconds):
        return self

    def job(self, name, watch, job, *args):
        if job is swap.run and (new := args[0].new):
            head = self._now.references.get(key_of(new.service, new.current.release))
            if head and head.excuse and not is_a_fault(f"{self.name} {args[0].kind.value}"):
                watch(JobState(name, phase=Phase.PROBING.value, detail=OFFERING))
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
        servers = {name: "DOWN" if name in cut_off else "UP" for name in found.servers}
        return replace(found, servers=servers, answers=_answers(servers))

    def _haproxy(self, agent, files, description):
        servers = re.findall(r"(?m)^  server (\S+:\d+) ", "".join(file.content for file in files))
        self._change("balancer", files, balancer=Balancer("2.6", description, dict.fromkeys(servers, "UP")))
        Path(BALANCER_CONFIG.name).write_text(next(file.content for file in files if file.path == str(BALANCER_CONFIG)))

    def _holds(self, own):
        """A replica whose hold has ended serves only once a step has had it probed."""
        ended = self._now.holds and not own.holds
        found = tuple(replace(each, phase=Phase.PROBING) if ended else each for each in self._now.replicas)
        self._change("holds", holds=own.holds, ended_holds=own.ended, replicas=found)
        return True

    def _put_reference(self, service, release, expectation, keep):
        if is_a_fault(f"{self.name} reference"):
            raise FleetError(Problem(self.name, "its disk is full"))
        self._reference_file(service, release).write_bytes(pickle.dumps(expectation))
        head = ReleaseReferenceHead(expectation.serial, expectation.excuse, expectation.pinned)
        SURVEYS[self.name] = replace(self._now, references={**self._now.references, key_of(service, release): head})

    def _reference_file(self, service, release):
        return Path(f"{self.name}-{service}-{release}.reference")

    def _record(self, slot, subject):
        self._change("record")
        noisy = Passage("prose", (1,), (2,), (-1.0,), Distance(1, 1, 0.5, 0.5))
        return Reference(subject.model, "", (), (noisy,) if is_a_fault(f"{self.name} is unsteady") else ())

    def _probe(self, slot, suite, live, reference):
        for choice in suite.choices:
            if suite.running(choice.name):
                self._change(f"probe-{choice.name}")
        return ()

    def _examine(self):
        """With "the reader dies", the output becomes a broken pipe, as that of `2>&1 | tee` does at Ctrl-C."""
        if is_a_fault("the reader dies"):
            reader, writer = os.pipe()
            for descriptor in (reader, 1, 2):  # gevent's os.close would close the reader only later.
                os.dup2(writer, descriptor)
        return Examination()

    def _reboot(self, packages, access, swaps):
        machine = replace(self._now.machine, intel=dict.fromkeys(packages, access.source.release))
        self._change("driver", cards=replace(self._now.cards, driver=access.source.release), machine=machine)

    def _usage(self):
        path = Path(f"{self.name}.usage")
        return pickle.loads(path.read_bytes()) if path.exists() else HostUsage({}, ())

    def _adopt(self, origin, counts):
        self._change("adopt")
        Path(f"{self.name}.usage").write_bytes(pickle.dumps(counts))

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
        if is_a_fault(f"v{found.vllm} is built on 1.24.2"):
            found = replace(found, gaudi_sw="1.24.2.481")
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
        latest = max((each.replica.current.since for found in SURVEYS.values() for each in found.replicas), default=0)
        current = replace(order.new.current, since=order.new.current.since or latest + 1)
        admitted = replace(order.new, current=current, must_pass=(), baseline=None)
        files = {**self._now.files, **{file.path: digest(file.content.encode()) for file in order.units}}
        others = [each for each in others if each.replica.name != admitted.name]
        SURVEYS[self.name] = replace(self._now, files=files, replicas=(*others, Status(admitted, Phase.SERVING)))
        return SwapOutcome()


def _answers(servers):
    """There is traffic only with a fault such as "v0.30.0 fails requests": 100 requests between any two readings."""
    labels = {each.replica.name: each.replica.current.label for found in SURVEYS.values() for each in found.replicas}
    failing = {name for name, label in labels.items() if is_a_fault(f"{label} fails requests")}
    hundreds = next(READINGS)
    good, bad = ResponseCounts(100 * hundreds), ResponseCounts(80 * hundreds, status_5xx=20 * hundreds)
    return {server: bad if server.split(":")[0] in failing else good for server in servers if failing}


def _listen(replicas, _):
    """A dead host has been silent for ten minutes."""
    return {each.host: HostLiveness(not is_a_fault(f"{each.host} is dead"), 600, 600) for each in replicas}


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
    hosts.Link = deployed_fleet.Link = FakeLink
    SSHConnector.connect = connect
    SSHConnector.run_shell_command = run_shell_command
    # Each of these fills a cache, which saves every fork the time.
    zipapp.build()
    packs.builtin()
    FleetFile.model_rebuild()
    RecipeFile.model_rebuild()
    for template in templates._environment().list_templates(["j2"]):
        templates._environment().get_template(template)
    importlib.import_module("gaudi_fleet.agent.probes.selection")
    for command in ("heal", "hold", "plan", "status"):
        importlib.import_module(f"gaudi_fleet.cli.commands.{command}")
    gc.freeze()
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            run_pyinfra(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
