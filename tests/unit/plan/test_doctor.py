"""Tests that `gaudi-fleet doctor` reports each fault of a host, such as a missing card or a full disk, with a remedy.

The hosts' facts are synthetic, in the form that real hosts give.
"""

from dataclasses import replace

import pytest

from gaudi_fleet.agent.model.cards import Interface, SmiRow
from gaudi_fleet.agent.model.doctor import CardUser, Examination, Kernel, TcpAddress
from gaudi_fleet.agent.model.file_system import Mount
from gaudi_fleet.agent.model.firewall import Firewall
from gaudi_fleet.agent.model.image import ImageVersions
from gaudi_fleet.agent.model.replica import Hold, Phase, Status
from gaudi_fleet.agent.model.survey import Docker
from gaudi_fleet.plan import doctor
from gaudi_fleet.plan.checks.check import HostFacts
from gaudi_fleet.plan.targets import deploy_targets
from support.ops_fleet import ADDRESSES, TOPOLOGY, fleet_of, gaudi, observe, release, replica
from support.spec_project import REF, in_project  # noqa: F401

KERNEL = Kernel(
    release="6.8.0-50-generic",
    options=("intel_iommu=on,sm_on", "iommu=pt"),
    installed={"6.8.0-50-generic": True},
    modules=("habanalabs", "habanalabs_cn", "habanalabs_en", "habanalabs_ib"),
    huge_mib=40000,
    free_blocks=5000,
)
ENGINE = CardUser(7, 100, "vllm", "gaudi-engine-llm-1")
CONTENTS = ImageVersions(REF, "1.24.1.482", "0.26.0", None, "0.26.0", "2.11.0a0+git1234567", transformers="5.14.1")
CARDS = gaudi().cards
TRANSLATED = dict.fromkeys(ADDRESSES, "DMA-FQ")
UNCABLED = Interface("enp25s0d8", 8, up=True, carrier=False)


@pytest.fixture
def fleet():
    return fleet_of(top="allow_from: []\n")


def examine(
    fleet, survey=None, users=(ENGINE,), holds=(), ports_down=None, retraining=(), excuse=True, **kernel_changes
):
    observed = observe(
        g1=gaudi(**{"replicas": (Status(replica(fleet, 1), Phase.SERVING),), **(survey or {})}), holds=holds
    )
    revisions = {"llm": replace(observed.ledger.revisions["llm"], size=60 * 10**9)}
    targets = tuple(deploy_targets(fleet, TOPOLOGY, revisions).values())
    examination = Examination(replace(KERNEL, **kernel_changes), users, ports_down or {}, retraining)
    facts = HostFacts("g1", fleet, observed, candidates=targets, examination=examination)
    return list(doctor.host_results(facts, excuse))


def cards(**changes):
    return {"survey": {"cards": replace(CARDS, **changes)}}


def first_cards(count, name="HL-225"):
    smi = tuple(replace(row, name=name) for row in CARDS.smi[:count])
    return {"on_bus": ADDRESSES[:count], "in_driver": ADDRESSES[:count], "cards": CARDS.cards[:count], "smi": smi}


def test_healthy_host_has_no_fault(fleet):
    assert examine(fleet, {"images": {REF: CONTENTS}}) == []


def test_unknown_readings_are_no_fault(fleet):
    unknown = (SmiRow(),) * 8
    assert examine(fleet, **cards(smi=unknown), huge_mib=None, free_blocks=None, release="", installed={}) == []


FAULTS = [
    ("card-count", cards(in_driver=ADDRESSES[1:], smi=CARDS.smi[1:]), "the driver 7, without 0000:19:00.0", False),
    ("card-count", cards(smi=CARDS.smi[:7]), "hl-smi 7, without 0000:b4:00.0", False),
    ("card-state", cards(cards=(replace(CARDS.cards[5], status="Needs reset"),)), "module 5", False),
    ("card-state", cards(cards=(replace(CARDS.cards[5], kind="GAUDI3"),)), "not Gaudi 2", False),
    ("strangers", {"users": (CardUser(0, 42, "train", None),)}, "module 7 (0000:b4:00.0)", False),
    ("strangers", {"users": (CardUser(7, 42, "train", "notebook"),)}, "process 42 in the container notebook", False),
    ("strangers", cards(smi=tuple(replace(row, used_mib=9000) for row in CARDS.smi[:5]) + CARDS.smi[5:]), "4", False),
    ("modules", {"modules": KERNEL.modules[:3]}, "modprobe -a ib_uverbs habanalabs_ib", False),
    ("dkms", {"installed": {KERNEL.release: True, "6.8.0-100-generic": False}}, "the next boot", False),
    ("dkms", {"installed": {KERNEL.release: True, "6.8.0-9-generic": False}}, "remove that kernel", True),
    ("dkms", {"installed": {KERNEL.release: False}}, "the running kernel", False),
    ("iommu", cards(iommu=TRANSLATED), "the DMA of 8 cards", False),
    ("iommu", {**cards(iommu={ADDRESSES[0]: "DMA"}), "options": ("iommu=nopt",)}, "booted with `iommu=nopt`", False),
    ("verbs", cards(cards=(replace(CARDS.cards[0], verbs=False), *CARDS.cards[1:])), "0000:19:00.0", False),
    ("links", cards(cards=(replace(CARDS.cards[0], interfaces=(UNCABLED,)), *CARDS.cards[1:])), "enp25s0d8", True),
    ("missing-card", cards(**first_cards(7)), "7 of 8 cards, with none in module 7", True),
    ("links", {"ports_down": {ADDRESSES[2]: (5, 9)}}, "module 2 (0000:33:00.0) has internal ports down: 5, 9", False),
    ("kernel-log", {"log": ("habanalabs 0000:9a:00.0: Device is NOT usable",)}, "(0000:9a:00.0)", True),
    ("links", {"retraining": (ADDRESSES[1], ADDRESSES[5])}, "port 9 keeps retraining (modules 1, 5)", True),
    ("kernel-log", {"log": ("habanalabs 0000:9a:00.0: Port 9 link down",)}, "nic_auto_neg_mask=0xFFFDFF", True),
    ("kernel-log", {"log": ("habanalabs_ib: Unknown symbol ib_register_device",)}, "modprobe ib_uverbs", True),
    ("kernel-log", {"log": ("habanalabs: unknown parameter 'x' ignored",)}, "in place of Intel's", True),
    ("hugepages", {"huge_mib": 200}, "100 hugepages", True),
    ("fragmentation", {"free_blocks": 3}, "compact_memory", True),
    ("runtime", {"survey": {"docker": Docker(runtimes=("runc",), root="/")}}, "no `habana` runtime", False),
    ("image", {"survey": {"images": {REF: CONTENTS}, "cards": replace(CARDS, driver="1.22.0-a")}}, "1.22.0", False),
    ("image", cards(driver="1.22.0-a"), "driver is 1.22.0, but the recipe is for 1.24.1", False),
    ("disk", {"survey": {"free_bytes": {"/var/lib/gaudi-fleet/models": 10**10}}}, "61.0 GB are needed", True),
    ("disk", {"survey": {"free_bytes": {"/var/lib/docker": 10**8}}}, "0.1 GB free", False),
    ("exposure", {"survey": {"firewall": Firewall(present=True)}}, "missing or edited", False),
]


@pytest.mark.parametrize(("check", "fault", "expected", "warning"), FAULTS)
def test_fault_is_named_once_with_a_next_step(fleet, check, fault, expected, warning):
    (found,) = examine(fleet, **fault)
    assert (found.check, found.warning) == (check, warning)
    assert expected in f"{found.what} {found.next_step}"
    assert found.next_step


def test_port_9_that_an_uncabled_port_8_resets_is_not_blamed(fleet):
    uncabled = cards(cards=(replace(CARDS.cards[0], interfaces=(UNCABLED,)), *CARDS.cards[1:]))
    (found,) = examine(fleet, **uncabled, retraining=ADDRESSES[:1])
    assert "port 8" in found.what


def test_ubuntus_own_module_is_not_taken_for_the_driver(fleet):
    found = examine(fleet, **cards(driver=""), modules=("habanalabs",))
    assert [each.check for each in found] == ["card-count", "modules"]
    assert "dkms autoinstall -k 6.8.0-50-generic" in found[1].next_step


@pytest.mark.parametrize("groups", [{}, dict.fromkeys(ADDRESSES, "identity")])
def test_iommu_that_is_off_or_passes_through_needs_no_option_on_any_kernel(fleet, groups):
    assert examine(fleet, **cards(iommu=groups), options=()) == []


def test_four_pcie_cards_with_unused_ports_are_no_fault(fleet):
    assert examine(fleet, **cards(**first_cards(4, "HL-288E")), ports_down={ADDRESSES[0]: (1, 2)}) == []


def test_shared_store_must_be_mounted_even_when_nothing_is_to_be_downloaded():
    shared = fleet_of(top="allow_from: []\nweights: {path: /mnt/models, shared: true}\n")
    (found,) = examine(shared, {"weights_mount": Mount("/"), "weights": (release(shared).weights,)})
    assert (found.check, found.warning) == ("shared-store", False)


@pytest.mark.parametrize("has_weights", [True, False])
def test_read_only_shared_store_is_a_problem_only_if_weights_are_missing(has_weights):
    shared = fleet_of(top="allow_from: []\nweights: {path: /mnt/models, shared: true}\n")
    there = (release(shared).weights,) if has_weights else ()
    (found,) = examine(shared, {"weights_mount": Mount("/mnt", writable=False), "weights": there})
    assert (found.check, found.warning) == ("shared-store", has_weights)


def test_graph_caches_that_could_fill_the_disk_are_a_warning(fleet):
    running = release(fleet)
    (found,) = examine(fleet, {"releases": (running,), "free_bytes": {"/var/lib/gaudi-fleet": 50 * 10**9}})
    assert (found.check, found.warning) == ("disk", True)
    assert "may grow by 69 GB" in found.what


def test_fleet_with_neither_keys_nor_allow_from_is_warned_that_engines_can_be_reached():
    (found,) = examine(fleet_of())
    assert (found.check, found.warning) == ("exposure", True)
    assert examine(fleet_of("api_keys: [{env: KEY}]")) == []


def test_crash_loop_is_named_with_its_cause_and_the_program_on_its_port(fleet):
    looping = Status(replica(fleet, 1), Phase.WAITING, exits=3, cause="a port was taken")
    found = examine(fleet, {"replicas": (looping,), "listening": (20000,)}, users=())
    assert [each.check for each in found] == ["ports", "replicas"]
    assert found[1].what == "llm-1 exited 3 times in a row: a port was taken"


@pytest.mark.parametrize("excuse", [True, False])
def test_held_host_only_warns_unless_it_is_being_qualified(fleet, excuse):
    held = {"holds": [Hold("g1", None, "repair", "me", 0)], "excuse": excuse}
    (found,) = examine(fleet, **held, **cards(iommu=TRANSLATED))
    assert found.warning == excuse


@pytest.mark.parametrize(
    ("endpoint", "why", "expected"),
    [
        (TcpAddress("10.0.0.1", 21000), "refused", "the gate of llm-1 (port 21000) on g1"),
        (TcpAddress("10.0.0.1", 20000), "no answer within 5 s", "the engine of llm-1 (port 20000) on g1"),
        (TcpAddress("10.0.0.2", 21000), "Name or service not known", "a future gate (port 21000) on g2"),
        (TcpAddress("10.0.0.2", 21000), "refused", None),
    ],
)
def test_balancer_must_reach_gates_and_engines(fleet, endpoint, why, expected):
    found = list(
        doctor.host_results(
            HostFacts("lb", fleet, observe(g1=gaudi(replica(fleet, 1))), connect_errors={endpoint: why})
        )
    )
    assert [expected in each.what for each in found] == ([True] if expected else [])
