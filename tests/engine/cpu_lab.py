"""A lab whose registry holds real vLLM for the CPU, and whose hub holds real weights.

An image has the `vllm` package, which the fixes patch. PyTorch and the other dependencies are gigabytes, so they stay
in the cache, and reach the engine through the service's `mounts`.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from gaudi_fleet.lab import cgroups, layers, project
from gaudi_fleet.lab.files import write
from gaudi_fleet.lab.hosts import REGISTRY_STORAGE
from gaudi_fleet.lab.registry import store_image
from gaudi_fleet.lab.rootfs import SITE_PACKAGES, root_file_system
from gaudi_fleet.lab.standins.hub.main import ROOT as HUB_STORE
from gaudi_fleet.lab.state import State
from gaudi_fleet.lab.topology import DEPOT, REGISTRY
from lab.rig import INVENTORY, Rig

HERE = Path(__file__).resolve().parent
CACHE = HERE.parents[1] / ".cache/engine"
VERSIONS = ("0.26.0", "0.30.0")
NAME, ENGINES = "test/vllm-cpu", "/opt/engines"
ENV = {
    "PATH": "/usr/local/bin:/usr/bin",
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",  # the image has no compiler
    "VLLM_CPU_KVCACHE_SPACE": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}
LAUNCHER = """\
#!/usr/bin/python3
from vllm.entrypoints.cli.main import main

if __name__ == "__main__":
    main()
"""
LIBRARIES = "usr/lib/x86_64-linux-gnu"
DEPLOY_SECONDS = 2400


class CpuRig(Rig):
    def converge(self, timers=None, **services):
        """Deploys just these services, each with these changes to fleet.yaml. Returns the output."""
        self.restore_files()
        with self.editing() as fleet:
            fleet["timers"].update(timers or {})
            others = ",".join(fleet["services"].keys() - services.keys())
            fleet["services"] = {name: fleet["services"][name] | keys for name, keys in services.items()}
        return self.start_deploy("--data", f"remove={others}").ends(timeout=DEPLOY_SECONDS)

    def probe(self, service, *names):
        """The results of `gaudi-fleet probe` on a service's sole replica, by probe."""
        argv = self.lab.command(["gaudi-fleet", "probe", INVENTORY, service, "--json", "--only", ",".join(names)])
        done = subprocess.run(argv, capture_output=True, text=True, timeout=DEPLOY_SECONDS)
        assert done.stdout, done.stderr
        (results,) = json.loads(done.stdout)["results"].values()
        for result in results:
            print("{verdict:5} {probe}: {request} | {limit} | {measured} [{seconds:.0f} s]".format(**result))
        return {result["probe"]: result for result in results}

    def signal_core(self, replica, signal):
        """Signals vLLM's engine core, by its id, and leaves the API server alone."""
        rows = self.run(replica.host, f"docker top {replica.container} -o pid,comm").stdout.splitlines()
        (pid,) = (row.split()[0] for row in rows if "EngineCor" in row)
        self.run(replica.host, f"kill -{signal} {pid}")

    def exit_statuses(self, replica):
        events = f"docker events --since=1 --until=0s --filter=event=die --filter=container={replica.container}"
        return self.run(replica.host, events + " --format='{{.Actor.Attributes.exitCode}}'").stdout.split()

    def get(self, replica, path):
        """Straight from the engine. Any status but a success is an error."""
        return self.run(replica.host, f"curl --fail --silent --max-time 30 127.0.0.1:{replica.port}{path}").stdout

    def journal(self, replica, unit):
        return self.run(replica.host, f"journalctl --output=cat --unit=gaudi-{unit}-{replica.name}").stdout


def furnish(lab):
    """Replaces the stand-in engines and weights of a lab that is up, and its project's fleet file."""
    state = State.named_in(lab.folder / project.STATE)
    storage = state.folder / "registry"
    images = {f"v{version}": _publish(storage, version) for version in VERSIONS}
    _lend(state, storage, DEPOT.name, f"/{REGISTRY_STORAGE}")
    _lend(state, CACHE / "models", DEPOT.name, HUB_STORE)
    for host in lab.hosts.values():
        if host.role == "gaudi":
            _lend(state, CACHE / "engines", host.name, ENGINES)
    shutil.copytree(HERE / "recipes", lab.folder / "recipes", dirs_exist_ok=True)
    (lab.folder / "inventory/lab.yaml").write_text((HERE / "fleet.yaml").read_text() + yaml.dump({"images": images}))


def _lend(state, folder, host, target):
    pid = cgroups.first_process(state.cgroup / host)
    subprocess.run([sys.executable, HERE / "lend.py", folder, str(pid), target], check=True)


def _publish(storage, version):
    rootfs, installed = root_file_system(print), CACHE / "engines" / version

    def fill(tree):
        packages = tree / SITE_PACKAGES
        shutil.copytree(installed / "vllm", packages / "vllm")
        write(packages / "dependencies.pth", f"{ENGINES}/{version}/dependencies\n")
        write(tree / "usr/local/bin/vllm", LAUNCHER, 0o755)
        for source, name in (
            (rootfs, "usr/bin/lscpu"),
            (rootfs, f"{LIBRARIES}/libsmartcols.so.1"),
            (Path("/"), f"{LIBRARIES}/libnuma.so.1"),  # which the hosts' system lacks
        ):
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / name, tree / name)
        for name, release, summary in (
            ("vllm", f"{version}+cpu", "The code of vllm-cpu, under the name that it looks itself up by"),
            ("vllm_gaudi", version, "Stand-in: metadata with no code"),
            ("habana_torch_plugin", "1.24.1", "Stand-in: metadata with no code"),
        ):
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {release}\nSummary: {summary}\n"
            write(packages / f"{name}-{release}.dist-info/METADATA", metadata)

    top = layers.layer(rootfs, (version, Path(__file__).read_text()), fill)
    stack = [layers.system_layer(rootfs), layers.packages_layer(rootfs, print), top]
    config = {"Env": [f"{name}={value}" for name, value in ENV.items()]}
    return f"{REGISTRY}/{NAME}@{store_image(storage, NAME, f'v{version}', config, stack)}"
