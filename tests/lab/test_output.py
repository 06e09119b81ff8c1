"""Tests that a deploy and `plan` print little, pyinfra's lines included, and that the printed curl commands work."""

import json

from lab.rig import INVENTORY, MODELS, PORTS


def line_count(output):
    return len(output.splitlines())


def test_output_is_short_and_ends_with_curl_commands_that_work(rig):
    assert "pulling" in rig.first_deploy
    assert line_count(rig.first_deploy) <= 90, rig.first_deploy

    unchanged = rig.deploy()
    assert "Nothing to do." in unchanged
    assert line_count(unchanged) <= 30

    ending = unchanged.splitlines()[-4:]
    assert rig.first_deploy.splitlines()[-5:] == [*ending, "Done."]
    for service, count, curl in zip(MODELS, ending[::2], ending[1::2], strict=True):
        assert count.startswith(f"{service}: 2 of 2 serving")
        assert f" at http://{rig.lab.hosts['lb1'].address}:{PORTS[service]}/v1" in count
        answer = rig.start("sh", "-c", f"{curl} 2>/dev/null").ends()
        assert json.loads(answer)["choices"][0]["message"]["role"] == "assistant"


def test_plan_after_a_change_of_replicas_is_short_and_v_has_the_rest(rig):
    rig.set("gemma", replicas=3)
    rig.set("laguna", replicas=3)
    short, whole = rig.cli("plan"), rig.cli("plan", "-v")
    assert "2 -> 3 replicas" in short
    assert line_count(short) <= 40
    assert "gemma.homes on lb1, lb2: a deploy will rewrite this affinity map" in short
    assert "--- /etc/gaudi-fleet/gemma.homes on lb1, lb2" in whole


def test_a_deploy_with_no_terminal_and_no_y_says_so_in_one_line(rig):
    output = rig.start("pyinfra", INVENTORY, "deploy.py").ends(status=2)
    (line,) = [each for each in output.splitlines() if not each.startswith("--> Loading")]
    assert "add -y" in line
