"""Puts real vLLM for the CPU, and real model weights, into the image registry and model hub of the simulated fleet.

An image has the `vllm` package, which our fixes patch. PyTorch and the other dependencies are gigabytes, so they stay
in the cache, and reach the engine through the service's `mounts`.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from gaudi_fleet.lab import layers, project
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
METADATA = "opt/metadata"
PATH = {"PATH": "/usr/local/bin:/usr/bin"}
ENV = {
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "TORCHDYNAMO_DISABLE": "1",  # The image has no compiler.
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
        """Deploy only these services, each with these changes to fleet.yaml, and return the output."""
        self.restore_files()
        with self.editing() as fleet:
            fleet["timers"].update(timers or {})
            others = ",".join(fleet["services"].keys() - services.keys())
            fleet["services"] = {name: fleet["services"][name] | keys for name, keys in services.items()}
        return self.deploy_without(others)

    def deploy_without(self, removed):
        """Deploy the fleet file as it is, whatever services, keys and TLS an earlier test has left."""
        consent = "--data", f"remove={removed}", "--data", "expose=text,vision,embedder"
        return self.start_deploy(*consent).ends(timeout=DEPLOY_SECONDS)

    def probe(self, service, *names):
        """Run `gaudi-fleet probe` on a service's only replica, and return the results by probe."""
        argv = self.lab.command(["gaudi-fleet", "probe", INVENTORY, service, "--json", "--only", ",".join(names)])
        done = subprocess.run(argv, capture_output=True, text=True, timeout=DEPLOY_SECONDS)
        assert done.stdout, done.stderr
        (results,) = json.loads(done.stdout)["results"].values()
        for result in results:
            print("{verdict:5} {probe}: {request} | {limit} | {measured} [{seconds:.0f} s]".format(**result))
        return {result["probe"]: result for result in results}

    def signal_core(self, replica, signal):
        """Send a signal to vLLM's engine core, by its process id, and leave the API server alone."""
        rows = self.run(replica.host, f"docker top {replica.container} -o pid,comm").stdout.splitlines()
        (pid,) = (row.split()[0] for row in rows if "EngineCor" in row)
        self.run(replica.host, f"kill -{signal} {pid}")

    def exit_statuses(self, replica):
        events = f"docker events --since=1 --until=0s --filter=event=die --filter=container={replica.container}"
        return self.run(replica.host, events + " --format='{{.Actor.Attributes.exitCode}}'").stdout.split()

    def get(self, replica, path):
        """Fetch a page straight from the engine. Any status but a success is an error."""
        return self.run(replica.host, f"curl --fail --silent --max-time 30 127.0.0.1:{replica.port}{path}").stdout

    def journal(self, replica, unit):
        return self.run(replica.host, f"journalctl --output=cat --unit=gaudi-{unit}-{replica.name}").stdout


def use_real_engines(lab):
    """Replace the stand-in engines and weights of a lab that is up, and its project's fleet file."""
    images = {f"v{version}": _image(lab, version) for version in VERSIONS}
    serve_from_depot(lab, CACHE / "models")
    for host in lab.hosts.values():
        if host.role == "gaudi":
            mount_on_host(lab, CACHE / "engines", host.name, ENGINES)
    write_project(lab, HERE, images)


def write_project(lab, source, images):
    """Give the lab's project the recipes and the fleet file of a folder, with these images."""
    shutil.copytree(source / "recipes", lab.folder / "recipes", dirs_exist_ok=True)
    (lab.folder / "inventory/lab.yaml").write_text((source / "fleet.yaml").read_text() + yaml.dump({"images": images}))


def serve_from_depot(lab, models):
    """Make the lab's registry serve the images that were published, and its hub these models."""
    mount_on_host(lab, _storage(lab), DEPOT.name, f"/{REGISTRY_STORAGE}")
    mount_on_host(lab, models, DEPOT.name, HUB_STORE)


def mount_on_host(lab, folder, host, target):
    """Mount a folder of this machine on a lab host, until the lab ends."""
    pid = lab.init_pid(host)
    subprocess.run([sys.executable, HERE / "mount_on_host.py", folder, str(pid), target], check=True)


def publish(lab, name, label, vllm, search_path, metadata, env):
    """Make an image of the `vllm` package in a folder, and return its reference.

    Python finds everything else on `search_path`, which a service mounts. `metadata` has the versions that the image
    reports of packages which are not mounted.
    """
    rootfs = root_file_system(print)

    def fill(tree):
        packages = tree / SITE_PACKAGES
        shutil.copytree(vllm, packages / "vllm", ignore=shutil.ignore_patterns("__pycache__"))
        write(packages / "mounted.pth", "".join(f"{folder}\n" for folder in (*search_path, f"/{METADATA}")))
        write(tree / "usr/local/bin/vllm", LAUNCHER, 0o755)
        for source, path in (
            (rootfs, "usr/bin/lscpu"),
            (rootfs, f"{LIBRARIES}/libsmartcols.so.1"),
            (Path("/"), f"{LIBRARIES}/libnuma.so.1"),  # The hosts' system lacks this one.
            (Path("/"), "usr/bin/git"),  # The plugin runs git as it starts.
        ):
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / path, tree / path)
        for package, release in metadata.items():
            text = f"Metadata-Version: 2.1\nName: {package}\nVersion: {release}\nSummary: Stand-in: only metadata\n"
            write(tree / METADATA / f"{package}-{release}.dist-info/METADATA", text)

    top = layers.layer(rootfs, (name, label, search_path, metadata, Path(__file__).read_text()), fill)
    stack = [layers.system_layer(rootfs), layers.packages_layer(rootfs, print), top]
    config = {"Env": [f"{variable}={value}" for variable, value in (PATH | env).items()]}
    return f"{REGISTRY}/{name}@{store_image(_storage(lab), name, label, config, stack)}"


def _image(lab, version):
    # vllm-cpu looks itself up under the name vllm.
    metadata = {"vllm": f"{version}+cpu", "vllm_gaudi": version, "habana_torch_plugin": "1.24.1"}
    vllm, dependencies = CACHE / "engines" / version / "vllm", f"{ENGINES}/{version}/dependencies"
    return publish(lab, NAME, f"v{version}", vllm, [dependencies], metadata, ENV)


def _state(lab):
    return State.named_in(lab.folder / project.STATE)


def _storage(lab):
    return _state(lab).folder / "registry"
