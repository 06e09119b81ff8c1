"""The planner cannot import the script that downloads weights, so what both must know is compared here."""

from gaudi_fleet.agent.container_scripts import fetch_weights
from gaudi_fleet.plan import weights


def test_the_planner_and_the_download_script_know_mistrals_files_by_one_pattern():
    assert weights.MISTRAL_WEIGHTS == fetch_weights.MISTRAL
