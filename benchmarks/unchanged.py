"""Times a deploy that changes nothing on 8 hosts, against Ansible and against a bare `pyinfra exec -- true`."""

import re
import statistics
import subprocess

from testbed import ansible, deploy, lab_of, timed

from lab.rig import STATE

ROUNDS = 5
OUR_FILES = f"""
    for release in {STATE}/releases/*/; do [ ! -d $release ] || tar -C $release -cf $release/cookbook.tar cookbook; done
    find /etc/systemd/system/gaudi-* /etc/systemd/system/*.d/gaudi-fleet.conf /etc/gaudi-fleet {STATE}/agents \
        {STATE}/replicas/*/replica.json {STATE}/releases/*/{{launch.sh,cookbook.tar}} -type f 2>/dev/null; true
"""


def as_deployed(rig, host):
    """Copy the deployed files from a host, and return that host's variables for the playbook."""
    files, copies = rig.run(host, OUR_FILES).stdout.split(), rig.lab.folder / "copies" / host
    copies.mkdir(parents=True)
    archive = subprocess.run(rig.lab.ssh_command(host, f"tar -c {' '.join(files)}"), capture_output=True, check=True)
    subprocess.run(["tar", "-x", "-C", copies], input=archive.stdout, check=True)
    units = [found[0] for file in files if (found := re.search(r"gaudi-(engine.*|gate.*socket|balancer.*)", file))]
    images = [image["ref"] for image in rig.read_all(host, f"{STATE}/images/*.json")]
    return {"host": host, "files": files, "copies": str(copies), "units": units, "images": images}


def main():
    with lab_of(hosts=8) as rig:
        rig.set("gemma", replicas=8)
        rig.set("laguna", replicas=8)
        deploy(rig)
        hosts = {"fleet": {host: as_deployed(rig, host) for host in (*rig.gaudi, "lb1")}}
        ansible(rig, "converge.yaml", hosts)  # This run leaves SSH connections open for the timed one.
        theirs, recap = ansible(rig, "converge.yaml", hosts)  # It is timed once, since it takes over a minute.
        assert set(re.findall(r"changed=(\d+)", recap)) == {"0"}
        rounds = []
        for _ in range(ROUNDS):
            ours, said = deploy(rig)
            assert "Nothing to do." in said
            rounds.append((ours, timed(rig, "pyinfra", "inventory/lab.py", "exec", "--", "true")[0]))
    ours, least = map(statistics.median, zip(*rounds, strict=True))
    print(f"unchanged: {ours:.2f} s; Ansible {theirs:.1f} s, {theirs / ours:.1f} times ours")
    print(f"unchanged: pyinfra exec {least:.2f} s; ours is {ours / least:.2f} times that")


if __name__ == "__main__":
    main()
