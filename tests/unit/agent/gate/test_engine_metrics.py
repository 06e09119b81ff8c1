"""Tests that an engine's health-check sidecar (the gate) relays vLLM's Prometheus metrics with the replica's labels.

It also tests how the request, token and latency figures of `gaudi-fleet top` are parsed from those metrics. The metrics
pages were recorded from real vLLM.
"""

import re

import pytest

from gaudi_fleet.agent.gate.metrics import passed_on
from gaudi_fleet.agent.probes import activity
from support.standin import VERSIONS, recording

OWN = {"service": "llm", "replica": "llm-1"}


def page_of(version):
    return recording(version, "metrics")["response"]["body"]


@pytest.mark.parametrize("version", VERSIONS)
def test_every_series_of_vllm_is_passed_on_with_the_replica_s_labels(version):
    passed = passed_on(page_of(version), OWN)
    theirs = [line for line in page_of(version).splitlines() if re.match("(# TYPE )?vllm:", line)]
    assert passed.replace('service="llm",replica="llm-1",', "").splitlines() == theirs
    assert all('{service="llm",replica="llm-1",' in line for line in passed.splitlines() if line[0] != "#")


def test_a_model_s_name_stays_text_and_a_series_may_have_no_labels():
    labels = r'model_name="a} 1\n\"b\" {' + '\u2028"'
    page = f"vllm:a{{{labels}}} 2.0\nvllm:b 1e+06\n<html>\n"
    ours = 'service="llm",replica="llm-1"'
    assert passed_on(page, OWN) == f"vllm:a{{{ours},{labels}}} 2.0\nvllm:b{{{ours}}} 1e+06\n"


@pytest.mark.parametrize("version", VERSIONS)
def test_activity_is_read_by_vllm_s_own_names(version):
    found = activity.parse(page_of(version), 0)
    assert found.prompt_tokens > found.output_tokens > found.each_token.count > found.first_token.count > 0
    assert found.first_token.seconds > found.queue.seconds > 0
    busy = re.sub(r"(?m)^(vllm:(num_requests_\w+|num_preemptions_total)\{.*\}) 0.0$", r"\1 3.0", page_of(version))
    found = activity.parse(busy, 0)
    assert (found.running, found.waiting, found.preemptions, found.cores) == (3, 3, 3, 1)


def test_an_engine_with_no_statistics_has_no_activity():
    assert activity.parse("process_open_fds 12.0\n", 0) is None
