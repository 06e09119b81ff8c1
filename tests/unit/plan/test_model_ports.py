"""Tests the checks for a recipe that needs a port: code for one model, built into the image (not a TCP port).

Before any replica stops, the image must have the port and its files, and the host must have the prepared weights.
"""

import subprocess
import sys
from dataclasses import replace

import pytest

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.container_scripts import read_versions
from gaudi_fleet.agent.errors import HostError
from gaudi_fleet.agent.host import containers
from gaudi_fleet.agent.jobs import release as staging
from gaudi_fleet.lab.images import write_port
from gaudi_fleet.plan.checks import image as image_check
from gaudi_fleet.spec.model import Verified
from support import REPOSITORY
from support.simulated import World, contents, fleet_of, image, launch, service
from support.spec_project import write


def target_of(**keys):
    (target,) = World.of(1).plan(fleet_of(service("a", 1, launch=launch(port="p"), **keys))).targets["g1"]
    return target


def test_of_all_the_ports_in_an_image_only_the_installed_plugin_counts(tmp_path, monkeypatch):
    assert read_versions.ports(tmp_path / "ports") == []
    write_port(tmp_path, tmp_path / "site", "standin")
    write(tmp_path / "ports/patches-only/install.sh", "")
    write(tmp_path / "ports/README.md", "")
    assert read_versions.ports(tmp_path / "ports") == ["patches-only"]
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert read_versions.ports(tmp_path / "ports") == ["patches-only", "standin"]


@pytest.mark.parametrize(
    ("held", "allowed", "refused"), [((), (), True), (("q",), (), True), (("p",), (), False), ((), ("p",), False)]
)
def test_an_image_without_the_port_is_refused(held, allowed, refused):
    faults = image_check.target_faults(target_of(image=image(allow_port=allowed)), contents(ports=held), "1.24.1")
    assert ["does not hold the port p" in fault.what for fault in faults] == [True] * refused


def test_an_image_whose_ports_were_never_read_is_read_again_only_for_a_port():
    target = target_of()
    stock = replace(target, service=service("a", 1))
    unread, read = ({target.release.image: contents(ports=held)} for held in (None, ()))
    assert image_check.must_be_read(target, unread)
    assert not image_check.must_be_read(target, read)
    assert not image_check.must_be_read(stock, unread)


@pytest.mark.parametrize(
    ("plugin", "vllm"), [("0.26.1.dev9+g058f107", "0.28.1rc1.dev1"), ("0.26.1.dev9", "0.28.1rc1.dev944+gced6857af")]
)
def test_the_branch_build_of_the_cookbook_is_v0_30_whatever_its_packages_call_themselves(plugin, vllm):
    found = contents(vllm_gaudi=plugin, vllm=vllm)
    assert image_check.version_of(found) == "v0.30.0"
    assert not list(image_check.faults(image("v0.30.0"), Verified("v0.26.0"), {}, found, "1.24.1"))


def test_a_releases_files_hide_nothing_of_a_port_and_give_way_to_a_services_mount(tmp_path):
    for name in ("fixes/apply_all.py", "fixes/a/fix.py", "ports/p/serving/a.jinja", "tools/b.py"):
        write(tmp_path / "cookbook" / name, "")
    theirs = (f"/srv/tools:{paths.IN_COOKBOOK}/tools", "/srv/opt:/opt")
    release = replace(target_of().release, weights=None, mounts=theirs)
    assert containers.release_volumes(release, tmp_path) == [
        *(f"{tmp_path}/cookbook/{name}:{paths.IN_COOKBOOK}/{name}:ro" for name in ("fixes", "ports/p/serving/a.jinja")),
        *theirs,
    ]


@pytest.fixture
def stage(tmp_path, monkeypatch):
    """Stage a release that has a `setup`, with this machine's Python in place of the image's."""

    def python(image, *args, options, stdin=""):
        return subprocess.run([sys.executable, "-S", *args], input=stdin, capture_output=True, text=True)

    monkeypatch.setattr(containers, "python", python)
    monkeypatch.setattr(paths, "RELEASES", tmp_path / "releases")
    monkeypatch.setattr(paths, "IN_COOKBOOK", str(tmp_path / "image"))
    release = replace(target_of().release, weights=None, setup=("true",))
    return lambda **provided: staging.stage.function(release, "", {}, staging.ExternalFiles(**provided))


def test_prepared_weights_are_checked_although_the_recipe_has_a_setup(stage, tmp_path):
    with pytest.raises(HostError, match=r"has no folder .*/tiny; put the weights on this host"):
        stage(weights=f"{tmp_path}/tiny")
    write(tmp_path / "tiny/config.json", "{}")
    stage(weights=f"{tmp_path}/tiny")


def test_a_file_that_the_ports_image_lacks_is_named(stage, tmp_path):
    write(tmp_path / "image/ports/p/a.py", "")
    with pytest.raises(HostError, match=r"the image has no \S*/ports/p/b.py; build its port"):
        stage(port_files=("ports/p/a.py", "ports/p/b.py"))
    stage(port_files=("ports/p/a.py",))


def test_an_image_with_the_cookbooks_fixes_built_in_is_told_which_pack_to_use(tmp_path):
    write(tmp_path / "vllm/__init__.py", "")
    write(tmp_path / "vllm_gaudi/__init__.py", "")
    write(tmp_path / "vllm_gaudi/v1/worker/hpu_input_batch.py", "# [gaudi-fix:bad-words-index]\n")
    driver = [sys.executable, "-B", REPOSITORY / "fixes/apply_all.py", "--root", tmp_path, "bad-words-index"]
    done = subprocess.run(driver, capture_output=True, text=True)
    assert "fixes built in; give the service `fixes: {pack: PATH}`" in containers.why_fixes_failed(done)
