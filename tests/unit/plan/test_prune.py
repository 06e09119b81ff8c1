"""Tests which images, weights, caches and launch files `gaudi-fleet prune` decides to delete from each host."""

import pytest

from gaudi_fleet.agent import paths
from gaudi_fleet.agent.model.job import JobState
from gaudi_fleet.agent.model.prune import Artifact, ArtifactKind
from gaudi_fleet.agent.model.replica import Hold
from gaudi_fleet.plan.prune import plan_prune
from support.ops_fleet import fleet_of, gaudi, observe, release, replica
from support.spec_project import in_project  # noqa: F401

SHARED = "weights: {shared: true}\n"
HELD = [Hold("g2", None, "dead", "me", 0)]


def older(fleet, digit):
    return release(fleet, digit * 40, id=digit * 12, image=f"example.com/old@sha256:{digit * 64}")


def items(*releases):
    """Return all the artifacts of these releases, in the order in which they are removed."""
    return [
        Artifact(kind, name, 1)
        for each in releases
        for kind, name in (
            (ArtifactKind.WEIGHTS, each.weights),
            (ArtifactKind.IMAGE, each.image),
            (ArtifactKind.GRAPHS, str(paths.GRAPHS / each.id)),
            (ArtifactKind.RELEASE, str(paths.RELEASES / each.id)),
        )
    ]


def removed(fleet, observed):
    artifacts = {host: items(*survey.releases.values())[::-1] for host, survey in observed.surveys.items()}
    found = plan_prune(fleet, observed, artifacts)
    return {host: list(each) for host, each in found.items.items()}, " ".join(found.notes)


def test_only_what_no_current_or_previous_release_uses_goes():
    fleet = fleet_of()
    current, previous, old = older(fleet, "1"), older(fleet, "2"), older(fleet, "3")
    host = gaudi(replica(fleet, 1, current, previous), releases=(current, previous, old))
    assert removed(fleet, observe(g1=host)) == ({"g1": items(old)}, "")


def test_release_that_the_fleet_file_names_stays_though_nothing_runs_it_yet():
    fleet = fleet_of()
    assert removed(fleet, observe(g1=gaudi(releases=[release(fleet)])))[0] == {}


@pytest.mark.parametrize("down", [(), ("g2",)])
def test_host_that_a_service_has_left_keeps_the_previous_release_of_its_replicas_elsewhere(down):
    fleet = fleet_of()
    previous = older(fleet, "2")
    observed = observe(g1=gaudi(releases=[previous]), g2=gaudi(replica(fleet, 1, previous=previous)), down=down)
    assert removed(fleet, observed)[0] == {}


def test_weights_that_a_service_mounts_stay():
    old = older(fleet_of(), "3")
    fleet = fleet_of(f"mounts: ['{old.weights}/original:/draft']")
    assert removed(fleet, observe(g1=gaudi(releases=[old])))[0] == {"g1": items(old)[1:]}


def test_image_is_known_by_its_digest_whatever_registry_it_came_from():
    fleet = fleet_of()
    moved = Artifact(ArtifactKind.IMAGE, release(fleet).image.replace("registry.", "mirror."), 1)
    assert plan_prune(fleet, observe(), {"g1": [moved]}).items == {}


@pytest.mark.parametrize(("changes", "holds"), [({}, HELD), ({"jobs": (JobState("weights-1"),)}, ())])
def test_held_or_busy_host_is_left_alone(changes, holds):
    fleet = fleet_of()
    found, notes = removed(fleet, observe(g2=gaudi(releases=[older(fleet, "3")], **changes), holds=holds))
    assert found == {}
    assert "g2 is left alone" in notes


def test_shared_weights_are_removed_by_one_host():
    fleet = fleet_of(top=SHARED)
    old = older(fleet, "3")
    found, _ = removed(fleet, observe(g1=gaudi(releases=[old]), g2=gaudi(releases=[old])))
    assert found == {"g1": items(old), "g2": items(old)[1:]}


def test_shared_weights_that_no_release_of_ours_names_may_be_another_fleets():
    fleet = fleet_of(top=SHARED)
    found = plan_prune(fleet, observe(), {"g1": items(older(fleet, "3"))[:1]})
    assert found.items == {}
    assert "another fleet" in found.notes[0]


@pytest.mark.parametrize(
    ("holds", "record_elsewhere", "doubt"),
    [((), True, "g2 does not answer"), (HELD, False, "which weights"), (HELD, True, "")],
)
def test_shared_weights_stay_while_an_unreachable_host_may_use_them(holds, record_elsewhere, doubt):
    fleet = fleet_of(top=SHARED)
    theirs, old = older(fleet, "2"), older(fleet, "3")
    here = gaudi(releases=[old, theirs] if record_elsewhere else [old])
    found, notes = removed(fleet, observe(g1=here, g2=gaudi(replica(fleet, 1, theirs)), down=["g2"], holds=holds))
    assert found == {"g1": items(old)[1:3] if doubt else items(old)}
    assert doubt in notes


def test_nothing_is_removed_from_under_a_replica_whose_release_cannot_be_read():
    fleet = fleet_of()
    running = older(fleet, "1")
    found = plan_prune(fleet, observe(g1=gaudi(replica(fleet, 1, running), releases=())), {"g1": items(running)})
    assert (found.items, "a deploy mends that" in found.notes[0]) == ({}, True)
