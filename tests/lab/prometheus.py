"""Runs a real Prometheus and promtool for the monitoring tests.

Debian's package is only unpacked, so no service gets installed.
"""

import json
import subprocess
import urllib.parse

from gaudi_fleet.lab.cache import cached


def program(name):
    def unpack(folder):
        subprocess.run(["apt-get", "download", "prometheus"], cwd=folder, check=True, timeout=300)
        (package,) = folder.glob("*.deb")
        subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
        package.unlink()

    return str(cached("prometheus", "apt-get download", unpack) / "usr/bin" / name)


def promtool(*args, stdin=None):
    done = subprocess.run([program("promtool"), *map(str, args)], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "FAILED" not in done.stdout + done.stderr  # It reports a lint error so, with status 0.


class Prometheus:
    """A server on the loopback of the lab's own network. It ends with the rig's other commands."""

    ADDRESS = "127.0.0.1:9090"

    def __init__(self, rig, config):
        self.rig = rig
        storage = f"--storage.tsdb.path={config.parent / 'data'}"
        rig.start(program("prometheus"), f"--config.file={config}", f"--web.listen-address={self.ADDRESS}", storage)

    def query(self, expression, label):
        """Return an expression's values by one label, or nothing until the server has started."""
        url = f"http://{self.ADDRESS}/api/v1/query?query={urllib.parse.quote(expression)}"
        argv = self.rig.lab.command(["curl", "--silent", "--fail", "--noproxy", "*", "--max-time", "10", url])
        done = subprocess.run(argv, capture_output=True, text=True)
        found = json.loads(done.stdout)["data"]["result"] if done.returncode == 0 else []
        return {each["metric"][label]: float(each["value"][1]) for each in found}
