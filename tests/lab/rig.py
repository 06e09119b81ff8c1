"""Drives a lab (simulated hosts) for tests: runs commands as an operator does, and inspects the hosts directly."""

import contextlib
import json
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import yaml

INVENTORY = "inventory/lab.py"
GEMMA, LAGUNA = "google/gemma-4-31B-it", "poolside/Laguna-S-2.1"
PORTS, MODELS = {"gemma": 8001, "laguna": 8002}, {"gemma": GEMMA, "laguna": LAGUNA}
STATE = "/var/lib/gaudi-fleet"
# This removes the replicas, the balancer and the ledger from a host. Images, weights and releases stay.
WIPE = f"""
    systemctl stop 'gaudi-job-*'
    units=$(ls /etc/systemd/system | grep ^gaudi-)
    docker ps -aq | xargs -r docker rm -f
    [ -z "$units" ] || systemctl disable --now $units
    rm -rf /etc/systemd/system/gaudi-* /etc/gaudi-fleet /run/gaudi-fleet {STATE}/{{replicas,runs,swaps,written,*.json}}
    systemctl daemon-reload; systemctl reset-failed
"""
# This removes only gemma's replicas from a Gaudi host, and the holds. The replicas of other services keep running.
WIPE_GEMMA = f"""
    systemctl stop 'gaudi-job-*'
    units=$(ls /etc/systemd/system | grep '^gaudi-.*-gemma-')
    docker ps -aq --filter name=gaudi-engine-gemma- | xargs -r docker rm -f
    [ -z "$units" ] || systemctl disable --now $units
    rm -rf /etc/systemd/system/gaudi-*-gemma-* /run/gaudi-fleet/{{closed,jobs,replicas/gemma-*}}
    rm -rf {STATE}/{{replicas/gemma-*,runs/gemma-*,swaps,written/*-gemma-*,*.json}}
    rm -f /run/gaudi-fleet/holds.json /etc/gaudi-fleet/copies/{{holds.json,replicas/gemma-*}}
    systemctl daemon-reload; systemctl reset-failed
"""
# A deploy reads or writes these. A folder's time changes whenever a file in it is replaced.
DEPLOYED_FILES = (
    *(f"{STATE}/{pattern}" for pattern in ("*", "images/*", "replicas/*", "releases/*/*")),
    "/etc/gaudi-fleet/*",
    "/etc/systemd/system/gaudi-*",
)


def wait_for(condition, what, timeout=90):
    """Poll until a condition gives a true value, and return that value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.1)
    return value


@dataclass(frozen=True)
class Replica:
    """A replica as its host has recorded it."""

    host: str
    name: str
    record: dict

    @property
    def label(self):
        return self.record["current"]["label"]

    @property
    def container(self):
        return f"gaudi-engine-{self.name}"

    @property
    def port(self):
        return 20000 + self.record["slot"]


class Command:
    """A command that is running, with its stdout and stderr together."""

    def __init__(self, argv, stdin=subprocess.DEVNULL):
        self._log = tempfile.NamedTemporaryFile("w+")  # noqa: SIM115
        # If a shell runs the tests in the background, they inherit an ignored SIGINT, and so would this command.
        argv = ["env", "--default-signal=INT", *argv]
        self.process = subprocess.Popen(argv, stdin=stdin, stdout=self._log, stderr=subprocess.STDOUT, text=True)

    @property
    def output(self):
        with open(self._log.name) as log:
            return log.read()

    def says(self, text):
        """Wait until the command has printed this text."""
        wait_for(lambda: self.process.poll() is not None or text in self.output, f"the words {text!r}")
        assert text in self.output, self.output

    def ends(self, status=0, timeout=400):
        """Wait until the command ends, check its exit status, and return its output."""
        try:
            self.process.wait(timeout)
        finally:
            self.process.kill()
            print(self.output)
        assert "Traceback" not in self.output
        assert self.process.returncode == status, self.output
        return self.output


class Rig:
    """A lab that is up, with its project's files."""

    def __init__(self, lab):
        self.lab = lab
        self.run = lab.run
        self.gaudi = [name for name, host in lab.hosts.items() if host.role == "gaudi"]
        self.fleet_file, self.inventory = lab.folder / "inventory/lab.yaml", lab.folder / INVENTORY
        self._pristine = {path: path.read_text() for path in (self.fleet_file, self.inventory)}
        self.balancers = [name for name, host in lab.hosts.items() if host.role == "balancer"]
        self.first_deploy = ""  # The output of the first reset's deploy, which pulled the images and the weights.
        self._started, self._layout_at_reset, self._files_at_reset = [], None, None

    # These methods do what an operator does.

    def start(self, *argv, **options):
        self._started.append(Command(self.lab.command(argv), **options))
        return self._started[-1]

    def start_deploy(self, *flags):
        return self.start("pyinfra", "-y", INVENTORY, "deploy.py", *flags)

    def deploy(self, *flags, status=0):
        return self.start_deploy(*flags).ends(status)

    def cli(self, command, *args, status=0):
        return self.start("gaudi-fleet", command, INVENTORY, *args).ends(status)

    def json(self, command, *args, status=0):
        """Run a `gaudi-fleet` command with `--json`, and return what it printed."""
        argv = self.lab.command(["gaudi-fleet", command, INVENTORY, *args, "--json"])
        done = subprocess.run(argv, capture_output=True, text=True, timeout=400)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)

    @contextlib.contextmanager
    def editing(self):
        """Yield the fleet file as a dictionary, and write it back afterwards."""
        fleet = yaml.safe_load(self.fleet_file.read_text())
        yield fleet
        self.fleet_file.write_text(yaml.safe_dump(fleet, sort_keys=False))

    def set(self, service, **keys):
        with self.editing() as fleet:
            fleet["services"][service].update(keys)

    def leave_out(self, *hosts):
        """Write the inventory without these hosts, and with all the others."""
        lines = self._pristine[self.inventory].splitlines(keepends=True)
        self.inventory.write_text("".join(line for line in lines if not any(f'"{host}"' in line for host in hosts)))

    def restore_files(self):
        for path, text in self._pristine.items():
            path.write_text(text)

    def reset(self):
        """Return to the lab's own fleet, whatever a test left behind, with as little work as possible.

        Replicas that differ are wiped, since starting afresh is quicker than rolling back. Most tests change only
        gemma, so laguna is kept where it can be. If nothing was touched and all is serving, there is no deploy at all.
        """
        self.restore_files()
        for host in self.lab.hosts:
            self.lab.reconnect(host)
            for deaths in self._glob(host, f"{STATE}/runs/*/deaths"):  # Many tests' kills would add up to a move.
                deaths.unlink()
        self.run("depot", "systemctl start docker-registry standin-hub")
        changed = self._changed_services()
        if not changed and self._file_times() == self._files_at_reset and self._all_serving():
            return
        if changed:
            self._wipe(WIPE_GEMMA if changed == {"gemma"} else WIPE)
        output = self.deploy("--data", f"expose={','.join(PORTS)}")  # The last test may have added keys.
        self.first_deploy = self.first_deploy or output
        self.await_all_serving()
        self._layout_at_reset, self._files_at_reset = self._layout(), self._file_times()

    def _wipe(self, on_gaudi_hosts):
        scripts = dict.fromkeys(self.gaudi, on_gaudi_hosts) | dict.fromkeys(self.balancers, WIPE)
        with ThreadPoolExecutor() as pool:
            list(pool.map(self.run, scripts.keys(), scripts.values()))

    def _changed_services(self):
        """Return the services whose replicas differ from the lab's own fleet. A hold or a swap counts for them all."""
        ledgers = [file for host in self.lab.hosts for file in self.read_all(host, f"{STATE}/*.json")]
        if self._layout_at_reset is None or self.swaps() or any(file["holds"] for file in ledgers):
            return set(PORTS)
        before, now = self._layout_at_reset, self._layout()
        return {service for service in before | now if before.get(service) != now.get(service)}

    def _layout(self):
        """Return each service's replicas, with their places and releases. A deploy restores settings by itself."""
        layout = {}
        for replica in self.replicas():
            current, previous = replica.record["current"], replica.record["previous"]
            release = {key: current[key] for key in ("release", "modules", "instead_of")}
            layout.setdefault(replica.record["service"], []).append(
                (replica.host, replica.name, replica.port, release, previous)
            )
        return layout

    def _file_times(self):
        return {
            (host, pattern): sorted((path.name, path.lstat().st_mtime_ns) for path in self._glob(host, pattern))
            for host in self.lab.hosts
            for pattern in DEPLOYED_FILES
        }

    def _all_serving(self):
        return all(
            self.up(service, balancer) == [replica.name for replica in self.replicas(service)]
            for service in PORTS
            for balancer in self.balancers
        )

    def end_commands(self):
        while self._started:
            self._started.pop().process.kill()

    # These methods read what is really on the hosts.

    def root(self, host):
        """Return the host's file system as this machine sees it. Reading there is far cheaper than a command."""
        return Path(f"/proc/{self.lab.init_pid(host)}/root")

    def _glob(self, host, pattern):
        return sorted(self.root(host).glob(pattern.lstrip("/")))

    def read_all(self, host, pattern):
        """Return the content of each JSON file on a host that matches a pattern."""
        found = []
        for path in self._glob(host, pattern):
            with contextlib.suppress(FileNotFoundError, ValueError):  # A test may have damaged it.
                found.append(json.loads(path.read_text()))
        return found

    def replicas(self, service=None):
        found = [
            Replica(host, record["name"], record)
            for host in self.gaudi
            for record in self.read_all(host, f"{STATE}/replicas/*/replica.json")
            if service in (None, record["service"])
        ]
        return sorted(found, key=lambda replica: replica.name)

    def labels(self, service):
        return [replica.label for replica in self.replicas(service)]

    def receipts(self, host):
        return self.read_all(host, f"{STATE}/runs/*/*.json")

    def containers(self, service=""):
        """Return the id of each engine's container, by name. An id changes at every start."""
        line = f"docker ps -a --filter name=gaudi-engine-{service} --format '{{{{.Names}}}} {{{{.ID}}}}'"
        return dict(row.split() for host in self.gaudi for row in self.run(host, line).stdout.splitlines())

    def units(self):
        line = "ls /etc/systemd/system | grep ^gaudi- || true"
        return sorted(unit for host in self.lab.hosts for unit in self.run(host, line).stdout.split())

    def servers(self, service, balancer="lb1"):
        """Return HAProxy's status for each replica of a service, or nothing while HAProxy is down."""
        try:
            with socket.socket(socket.AF_UNIX) as admin:
                admin.connect(f"{self.root(balancer)}/run/gaudi-balancer/admin.sock")
                admin.sendall(b"show stat\n")
                with admin.makefile() as reply:
                    lines = reply.read().splitlines()
        except OSError:
            return {}
        rows = [line.split(",") for line in lines]
        return {row[1].split(":")[0]: row[17] for row in rows if row[0] == service and row[1] != "BACKEND"}

    def up(self, service, balancer="lb1"):
        """Return the names of the replicas to which a balancer sends a service's requests."""
        return sorted(name for name, status in self.servers(service, balancer).items() if status.startswith("UP"))

    def await_up(self, service, count=2):
        wait_for(lambda: len(self.up(service)) == count, f"{count} replicas of {service} in the balancer")

    def await_all_serving(self):
        wait_for(self._all_serving, "every replica to be in every balancer")

    def swaps(self):
        """Return the phase of each swap that is under way, by replica."""
        jobs = [job for host in self.gaudi for job in self.read_all(host, "/run/gaudi-fleet/jobs/swap-*.json")]
        return {job["name"].removeprefix("swap-"): job["phase"] for job in jobs if not job["done"]}

    def snapshot(self):
        """Return a value that changes when anything of gaudi-fleet's is written or restarted on any host."""
        line = (
            f"find {STATE} /etc/gaudi-fleet /etc/systemd/system /run/gaudi-fleet"
            # A gate notes its engine's pace by itself, which also changes the time of that folder.
            " ! -regex '/run/gaudi-fleet/replicas/[^/]*\\(/pace\\)?' -printf '%p %T@ %s\\n' 2>&1 | sort;"
            "systemctl show 'gaudi-*' -p Id -p InvocationID | sort; pgrep -x haproxy;"
            "docker images -q 2>&1 | sort; true"
        )
        return {host: self.run(host, line).stdout for host in self.lab.hosts}

    def inject(self, replica, *faults):
        """Give a running stand-in engine these faults. With none, it behaves again."""
        self.run(replica.host, f"docker exec {replica.container} sh -c 'echo {','.join(faults)} > /tmp/standin-faults'")
