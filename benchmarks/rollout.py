"""Times a rolling update of 16 replicas, at most 4 at a time, against the ideal schedule and against Ansible."""

import heapq
import random
from pathlib import Path

import yaml
from testbed import ansible, deploy, lab_of

import gaudi_fleet
from lab.rig import GEMMA

REPLICAS, BUDGET = 16, 4


def give_each_replica_its_own_start(rig):
    """Deploy Gemma so that each fake engine takes its own time to start, which it reads from a file on its host."""
    recipe = yaml.safe_load(Path(gaudi_fleet.__path__[0], "recipes", GEMMA, "recipe.yaml").read_text())
    recipe["gaudi"]["setup"] = ['export STANDIN_START_SECONDS="$(cat /starts/$GAUDI_FLEET_PORT 2>/dev/null || echo 1)"']
    (rig.lab.folder / "timed.yaml").write_text(yaml.safe_dump(recipe))
    for host in rig.gaudi:
        rig.run(host, "mkdir /srv/starts")
    with rig.editing() as fleet:
        del fleet["services"]["laguna"]
    rig.set("gemma", recipe="./timed.yaml", mounts=["/srv/starts:/starts"], replicas=REPLICAS, max_unavailable=BUDGET)
    deploy(rig)
    rng = random.Random(0)
    for replica in rig.replicas():
        rig.run(replica.host, f"echo {rng.uniform(20, 60):.1f} > /srv/starts/{replica.port}")


def seconds_out(rig, replica):
    """Return how long a replica was out of traffic: from the start of its drain to the end of its health checks."""
    closed = float(rig.run(replica.host, f"date +%s.%N -r /run/gaudi-fleet/closed/{replica.record['slot']}").stdout)
    return max(each["finished"] for each in rig.receipts(replica.host) if each["replica"] == replica.name) - closed


def ideal(canary, *rest):
    """Return the time to update the same replicas in the same order, if each began the instant that BUDGET allows."""
    lanes = [canary] * BUDGET
    for seconds in rest:
        heapq.heapreplace(lanes, lanes[0] + seconds)
    return max(lanes)


def main():
    with lab_of(hosts=8) as rig:
        give_each_replica_its_own_start(rig)
        before = sorted(rig.replicas(), key=lambda replica: int(replica.name.rpartition("-")[2]))
        rig.set("gemma", image="v0.30.0")
        ours, _ = deploy(rig)
        best = ideal(*(seconds_out(rig, replica) for replica in before))
        print(f"rollout: {ours:.0f} s, staging included; ideal {best:.0f} s; ours is {ours / best:.2f} times that")
        back = {replica.name: {"host": replica.host, "record": replica.record} for replica in before}
        theirs, _ = ansible(rig, "roll.yaml", {"replicas": back})
        assert set(rig.labels("gemma")) == {"v0.26.0"}
        print(f"rollout: Ansible {theirs:.0f} s, with nothing to stage; {theirs / ours:.2f} times ours")


if __name__ == "__main__":
    main()
