"""Tests `gaudi-fleet top` under load, and the vLLM metrics that each engine's gate (health-check sidecar) relays."""

import re

import pytest

from lab.live_top import LiveTop
from lab.rig import wait_for
from lab.traffic import Traffic


def test_top_shows_the_load_that_clients_make(rig):
    with Traffic(rig, "gemma", (200, 250, 300, 10)):
        gemma, laguna = rig.json("top", "--for", "3s")["services"]
    assert 2 <= gemma["figures"]["running"] <= 5
    assert 75 < gemma["figures"]["output_tokens_per_second"] < 250  # Each of four streams makes 50 at most.
    assert gemma["figures"]["first_token_seconds"] is not None
    assert gemma["figures"]["each_token_seconds"] == pytest.approx(0.02, rel=0.5)
    assert (laguna["figures"]["running"], laguna["advice"]["replicas"]) == (0, 1)
    assert [
        (each["figures"]["memory_used_mib"], each["figures"]["temperature_celsius"]) for each in laguna["replicas"]
    ] == [(4 * 98304, 30)] * 2


@pytest.mark.full
def test_a_gate_passes_on_its_engine_s_metrics_and_scrapers_hold_up_no_drain(rig):
    replica = rig.replicas("gemma")[0]
    url = f"http://{rig.lab.hosts[replica.host].address}:{replica.port + 1000}/metrics"
    scrapers = [rig.start("curl", "--silent", "--rate", "20/s", f"{url}#[1-1200]") for _ in range(2)]
    scrapers[0].says(f'vllm:generation_tokens_total{{service="gemma",replica="{replica.name}",engine="0"')
    try:
        rig.cli("hold", replica.name, "--reason", "scraped")
        assert all(scraper.process.poll() is None for scraper in scrapers)
    finally:
        rig.cli("unhold", replica.name)
    rig.await_up("gemma")


@pytest.mark.full
def test_top_goes_on_without_a_host_and_shows_it_again_when_it_returns(rig):
    top = LiveTop(rig)
    top.shows(r"gemma +- +2/2")
    rig.lab.cut("gaudi02")
    try:
        top.shows(r"(?s)gaudi02: .*gaudi01 +serving +\d.*gaudi02 +unreachable")
        plain = rig.cli("top", status=1)
        assert re.search(r"gemma-\d +gaudi02 +unreachable +-", plain)
        assert "\x1b" not in plain
    finally:
        rig.lab.reconnect("gaudi02")
    top.shows(r"gemma +- +2/2")
    top.press_ctrl_c()
    wait_for(lambda: len(rig.up("gemma")) == 2, "the host's replicas to return")
