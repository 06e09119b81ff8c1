"""Tests that the planner and the download script use the same file name pattern for weights in Mistral's format.

The planner cannot import the script, so each has its own copy of the pattern.
"""

from gaudi_fleet.agent.container_scripts import fetch_weights
from gaudi_fleet.plan import weights


def test_the_planner_and_the_download_script_know_mistrals_files_by_one_pattern():
    assert weights.MISTRAL_WEIGHTS == fetch_weights.MISTRAL
