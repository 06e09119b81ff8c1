"""Tests the parsers of hl-smi's output, of /proc and of the kernel log, on synthetic text in the hosts' formats."""

from gaudi_fleet.agent.host import kernel
from gaudi_fleet.agent.host.cards import parse_smi
from gaudi_fleet.agent.model.cards import SmiRow


def test_hl_smi_is_read_by_heading_and_na_is_unknown():
    text = "bus_id, module_id, memory.used [MiB], index\n0000:9a:00.0, 6, 768 MiB, 1\nN/A, N/A, N/A, 3\n\n"
    assert parse_smi(text) == (SmiRow(1, 6, "0000:9a:00.0", used_mib=768), SmiRow(index=3))
    assert parse_smi("") == ()


def test_memory_is_read_in_blocks_of_2_mib():
    low, normal = "Node 0, zone    DMA32 " + "9 " * 11, "Node {}, zone   Normal " + "500 " * 9 + "3 2 "
    assert kernel.parse_free_blocks("\n".join([low, normal.format(0), normal.format(1)])) == 2 * (3 + 2 * 2)
    assert kernel.parse_huge_mib("HugePages_Total:       4\nHugepagesize:    1048576 kB\n") == 4096
    assert (kernel.parse_free_blocks(""), kernel.parse_huge_mib("")) == (None, None)


def test_kernel_log_counts_from_the_drivers_last_load():
    load, failure = "habanalabs: loading driver, version: 1.24.1-a", "habanalabs hl2: Device is NOT usable"
    assert kernel.driver_log_lines(f"{load}\n{failure}\neth0: up\n") == (load, failure)
    assert kernel.driver_log_lines(f"{load}\n{failure}\n{load}\n") == (load,)


def test_links_that_go_down_are_kept_only_if_port_9_does_so_by_itself():
    def down(*ports):
        return "".join(f"habanalabs 0000:19:00.0: Port {port} link down\n" for port in ports)

    resets = down(*range(24)) * 30
    assert kernel.driver_log_lines(resets + down(9) * 9) == ()
    assert down(9).strip() in kernel.driver_log_lines(resets + down(8, 9) * 10)
