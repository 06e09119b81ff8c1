"""Measures a serving fleet of 4 replicas: HAProxy's session affinity and added latency, and the cost of a gate.

A gate is the health-check sidecar of one vLLM engine. Its memory and processor time are measured while it is idle.
"""

import http.client
import json
import os
import statistics
import time
from collections import Counter

from testbed import deploy, lab_of

from lab.rig import GEMMA
from lab.traffic import call, inside

CONVERSATIONS, TURNS, REQUESTS, IDLE_SECONDS = 400, 8, 300, 60
SYSTEM = {"role": "system", "content": "You are a careful assistant. " * 1000}


def post(address, port, **body):
    connection = http.client.HTTPConnection(address, port, timeout=60)
    connection.request("POST", "/v1/chat/completions", json.dumps({"model": GEMMA, **body}).encode())
    return connection.getresponse()


def affinity(rig):
    def converse(number):
        messages, replicas = [SYSTEM], []
        for turn in range(TURNS):
            messages.append({"role": "user", "content": f"Question {turn} of conversation {number}."})
            with post(rig.lab.hosts["lb1"].address, 8001, messages=messages, max_tokens=5, ignore_eos=True) as response:
                reply = json.load(response)
            messages.append({"role": "assistant", "content": reply["choices"][0]["message"]["content"]})
            replicas.append(reply["system_fingerprint"])
        return replicas

    with inside(rig.lab) as executor:
        conversations = list(executor.map(converse, range(CONVERSATIONS)))
    stayed = statistics.mean(turns[n] == turns[n - 1] for turns in conversations for n in range(1, TURNS))
    load = Counter(replica for turns in conversations for replica in turns)
    busiest = max(load.values()) / (load.total() / len(rig.replicas()))
    print(f"affinity: {stayed:.1%} of turns stay; the busiest replica has {busiest:.2f} times the mean")


def first_token(rig):
    def seconds(address, port):
        began = time.perf_counter()
        with post(
            address, port, messages=[{"role": "user", "content": "Hello"}], max_tokens=2, stream=True
        ) as response:
            response.readline()
            elapsed = time.perf_counter() - began
            response.read()
        return elapsed

    replica, hosts = rig.replicas()[0], rig.lab.hosts
    ways = (hosts[replica.host].address, replica.port), (hosts["lb1"].address, 8001)
    pairs = call(rig.lab, lambda: [[seconds(*way) for way in ways] for _ in range(REQUESTS)])
    direct, balanced = (1000 * statistics.median(column) for column in zip(*pairs, strict=True))
    print(
        f"first token: {direct:.2f} ms direct, {balanced:.2f} ms through the balancer: {balanced - direct:.2f} ms more"
    )


def idle_gate(rig):
    replica = rig.replicas()[0]
    process = f"/proc/$(systemctl show --value -p MainPID gaudi-gate-{replica.name})"

    def cpu_seconds():
        fields = rig.run(replica.host, f"cat {process}/stat").stdout.split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    before = cpu_seconds()
    time.sleep(IDLE_SECONDS)
    share = (cpu_seconds() - before) / IDLE_SECONDS
    kilobytes = int(rig.run(replica.host, f"grep VmRSS {process}/status").stdout.split()[1])
    print(f"idle gate: {kilobytes / 1024:.1f} MB, {share:.2%} of a core")


def main():
    with lab_of(hosts=2) as rig:
        with rig.editing() as fleet:
            del fleet["services"]["laguna"]
        rig.set("gemma", replicas=4)
        deploy(rig)
        for measure in (affinity, first_token, idle_gate):
            measure(rig)


if __name__ == "__main__":
    main()
