"""Tests on simulated hosts that a deploy skips only the host on which a user's own operation in deploy.py fails."""

from lab.rig import INVENTORY

OWN_OPERATION = """\
from pyinfra.operations import server
server.shell(name="Mine", commands=["test $(hostname) != gaudi01"], _if=roles.may_change)
"""


def test_a_host_on_which_the_users_operation_fails_keeps_its_replicas_and_the_others_are_upgraded(rig):
    before, deploy_py = rig.containers(), (rig.lab.folder / "deploy.py").read_text()
    (rig.lab.folder / "mine.py").write_text(deploy_py.replace("roles.preflight()", f"{OWN_OPERATION}roles.preflight()"))
    rig.set("gemma", image="v0.30.0")

    output = rig.start("pyinfra", "-y", INVENTORY, "mine.py").ends(status=1)

    assert 'gaudi01: your operation "Mine" failed' in output
    assert rig.labels("gemma") == ["v0.26.0", "v0.30.0"]
    assert [name for name, _ in before.items() - rig.containers().items()] == ["gaudi-engine-gemma-2"]
