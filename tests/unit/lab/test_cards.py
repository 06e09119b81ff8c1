"""Tests the fake Gaudi cards of the lab's simulated hosts: their numbering, `hl-smi` and the container runtime."""

import shutil

import pytest

from gaudi_fleet.lab.standins.cards import hl_smi, readings, runtime, sysfs

INDEX_OF_MODULE = [4, 7, 0, 2, 5, 6, 1, 3]


@pytest.fixture
def sys(tmp_path):
    sysfs.write_cards(tmp_path, INDEX_OF_MODULE, "0-1")
    return tmp_path


@pytest.fixture
def smi(sys, capsys):
    def run(line):
        status = hl_smi.query(line.split(), sys, held=lambda card: card.module_id == "3")
        return status, capsys.readouterr().out.splitlines()

    return run


def test_no_card_keeps_its_index_over_a_boot_or_has_its_module_id_for_one():
    before = []
    for _ in range(50):
        after = sysfs.shuffle(before)
        assert sorted(after) == list(range(8))
        assert all(index != module for module, index in enumerate(after))
        assert all(old != new for old, new in zip(before, after, strict=False))
        before = after


def test_hl_smi_rows_agree_with_sysfs_and_are_sorted_by_neither_index_nor_module(smi):
    _, lines = smi("-Q index,module_id -f csv,noheader")
    rows = [tuple(map(int, line.split(", "))) for line in lines]
    assert {module: index for index, module in rows} == dict(enumerate(INDEX_OF_MODULE))
    assert all(list(column) != sorted(column) for column in zip(*rows, strict=True))


@pytest.mark.parametrize(
    ("style", "start"),
    [
        ("csv", ["module_id, memory.used [MiB]", "2, 768 MiB", "3, 98304 MiB"]),
        ("csv,nounits", ["module_id, memory.used [MiB]", "2, 768", "3, 98304"]),
        ("csv,noheader,nounits", ["2, 768", "3, 98304", "0, 768"]),
    ],
)
def test_hl_smi_keeps_units_in_the_header_and_shows_a_held_card(smi, style, start):
    assert smi(f"--query-aip=module_id,memory.used --format={style}")[1][:3] == start


@pytest.mark.parametrize("line", ["-Q status -f csv", "-Q index memory.used", "-n links", "--query index -x"])
def test_hl_smi_refuses_a_field_or_an_argument_that_the_real_one_lacks(smi, line):
    with pytest.raises(SystemExit, match="2"):
        smi(line)


def test_hl_smi_follows_planted_faults(sys, smi):
    (sys / "module/habanalabs/version").write_text("1.22.0-abc\n")
    (sys / "bus/pci/drivers/habanalabs" / sysfs.ADDRESSES[0]).unlink()
    assert smi("-Q driver_version -f csv,noheader") == (0, ["1.22.0-abc"] * 7)
    shutil.rmtree(sys / "module/habanalabs")
    assert smi("-Q index -f csv") == (1, [hl_smi.NO_CARDS])


NO_MATCH = ['HABANA_RUNTIME_ERROR="no accelerators found"']


@pytest.mark.parametrize(
    ("asked", "indexes", "added"),
    [
        ({}, [], []),
        ({"DEVICES": "all"}, list(range(8)), ["HABANA_VISIBLE_MODULES=0,1,2,3,4,5,6,7"]),
        ({"DEVICES": "0,4", "MODULES": "7"}, [0, 4], ["HABANA_VISIBLE_MODULES=0,2"]),
        ({"DEVICES": "all", "MODULES": "1,0"}, [4, 7], ["HABANA_VISIBLE_MODULES=0,1"]),
        ({"PCI_BUS_IDS": sysfs.ADDRESSES[5]}, [6], ["HABANA_VISIBLE_MODULES=5"]),
        ({"MODULES": "0, 1,9"}, [4], ["HABANA_VISIBLE_MODULES=0"]),
        ({"DEVICES": ""}, [], NO_MATCH),
        ({"DEVICES": "8", "MODULES": "0"}, [], NO_MATCH),
    ],
)
def test_runtime_selects_cards_by_the_rules_of_the_real_one(sys, asked, indexes, added):
    env = [f"HABANA_VISIBLE_{name}={value}" for name, value in asked.items()]
    spec = {"process": {"env": list(env)}, "mounts": []}
    runtime.add_cards(spec, readings.read_cards(sys))
    nodes = {f"/dev/accel/{kind}{index}" for index in indexes for kind in ("accel", "accel_controlD")}
    assert {mount["destination"] for mount in spec["mounts"]} == nodes
    assert spec["process"]["env"] == env + added


def test_hl_smi_shows_external_links_down_until_more_are_planted(sys, smi):
    card = sysfs.ADDRESSES[0]
    assert smi(f"-n link -i {card} -P 7,8") == (0, ["port  7:\tUP", "port  8:\tDOWN"])
    (sys / "bus/pci/devices" / card / readings.PORTS_DOWN).write_text("9\n")
    assert [line for line in smi(f"-n link -i {card}")[1] if "DOWN" in line] == ["port  9:\tDOWN"]
