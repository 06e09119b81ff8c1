"""Tests reading the time between tokens from a host's engines, by which a canary is compared with the old replicas."""

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.queries import activity
from gaudi_fleet.lab.standins.engine.core import TOKENS_PER_SECOND
from support.standin import free_port, serving


def test_it_counts_the_gaps_between_tokens_and_leaves_out_an_engine_that_does_not_answer(tmp_path, monkeypatch):
    with serving(tmp_path) as engine:
        monkeypatch.setattr(paths, "engine_port", [engine.port, free_port()].__getitem__)
        engine.json("/v1/completions", {"prompt": "Hello", "max_tokens": TOKENS_PER_SECOND, "ignore_eos": True})
        found = activity.each_token({"llm-1": 0, "llm-2": 1})
    assert {name: (each.count, each.seconds > 0) for name, each in found.items()} == {
        "llm-1": (TOKENS_PER_SECOND - 1, True)
    }
