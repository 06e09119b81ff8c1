"""Tests that the planner and the weights download script use the same pattern for Mistral's files.

The planner cannot import the script, so each has its own copy.
"""

from gaudi_fleet.agent.container_scripts import fetch_weights
from gaudi_fleet.plan import weights


def test_the_planner_and_the_download_script_know_mistrals_files_by_one_pattern():
    assert weights.MISTRAL_WEIGHTS == fetch_weights.MISTRAL
