"""Parses the command line of apply_all.py, then lists, checks, applies or self-tests the patches for vLLM.

The options are those of the Gaudi Cookbook's script of the same name, with --json and --self-test added.
"""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from driver import DriverError
from driver.pack import PACK, select
from driver.source import Source
from driver.status import FixStatus, separate_step, status_of
from driver.tree import Tree
from fixkit import PROFILES, Fix, load_pack

EXIT_STATUS = {"applied": 0, "not needed": 0, "pending": 1, "mismatch": 2}


def main() -> int:
    options = _parser().parse_intermixed_args()
    try:
        pack = load_pack(PACK)
        if options.list:
            _print_pack(pack, as_json=options.json)
            return 0
        if options.self_test:
            return _self_test(pack, options)
        statuses = _apply(select(pack, options.profile, options.ids), options)
    except (DriverError, OSError) as error:
        print(f"apply_all.py: {error}", file=sys.stderr)
        return 2
    _print_standings(statuses, as_json=options.json)
    return max(EXIT_STATUS[each.status] for each in statuses)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Repair the installed vllm and vllm_gaudi: every selected fix, or none.",
        epilog="Exit status: 0 applied or not needed; 1 --check found a pending fix, or --self-test a defect; "
        "2 the source does not match, or the command is wrong.",
    )
    parser.add_argument("ids", nargs="*", metavar="ID", help="fixes to add to the profile")
    parser.add_argument("--profile", choices=PROFILES, help="the fixes for this vllm-gaudi release")
    parser.add_argument("--check", action="store_true", help="write nothing")
    parser.add_argument("--root", type=Path, metavar="DIR", help="act on DIR/vllm and DIR/vllm_gaudi")
    parser.add_argument("--list", action="store_true", help="print every fix, in application order")
    parser.add_argument("--self-test", action="store_true", help="try to reproduce each defect on a CPU; write nothing")
    parser.add_argument("--json", action="store_true", help="report as JSON")
    return parser


def _apply(fixes: Sequence[Fix], options: argparse.Namespace) -> list[FixStatus]:
    for fix in fixes:
        if fix.kind == "standalone":
            print(f"{fix.id} is {separate_step(fix).detail}", file=sys.stderr)
    if all(fix.kind == "standalone" for fix in fixes):
        return [separate_step(fix) for fix in fixes]

    tree = Tree(options.root)
    with tree.locked():
        source = Source(tree.file_of)
        statuses = [status_of(fix, options.profile, tree, source) for fix in fixes]
        pending = [fix for fix, each in zip(fixes, statuses, strict=True) if each.status == "pending"]
        if options.check or not pending or any(each.status == "mismatch" for each in statuses):
            return statuses
        tree.apply(pending)
    return [FixStatus(each.id, "applied") if each.status == "pending" else each for each in statuses]


def _self_test(pack: Sequence[Fix], options: argparse.Namespace) -> int:
    if not (PACK / "selftest").is_dir():
        raise DriverError("this copy of the pack has no reproductions; mount the whole fixes folder for --self-test")
    from selftest.command import self_test

    fixes = select(pack, options.profile, options.ids) if options.profile or options.ids else pack
    ids = [fix.id for fix in fixes if (PACK / fix.id / "reproduce.py").exists() and fix.is_for(options.profile)]
    Tree(options.root)  # A missing vllm is one clear error here, not one for each reproduction.
    return self_test(ids, options.root, as_json=options.json)


def _print_pack(pack: Sequence[Fix], *, as_json: bool) -> None:
    if as_json:
        rows = [{"id": fix.id, "profiles": fix.profiles, "kind": fix.kind, "needs": fix.needs} for fix in pack]
        print(json.dumps({"fixes": rows}, indent=2))
        return
    for fix in pack:
        where = f"standalone: {fix.id}/apply.py {fix.usage}" if fix.usage else ", ".join(fix.profiles) or "opt-in"
        print(f"{fix.id:38} {where}")


def _print_standings(statuses: Sequence[FixStatus], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"fixes": [asdict(each) for each in statuses]}, indent=2))
    else:
        for each in statuses:
            print(f"{each.id:38} {each.status}{': ' if each.detail else ''}{each.detail}")
    if misfits := [each.id for each in statuses if each.status == "mismatch"]:
        print(
            f"apply_all.py: this source does not match {', '.join(misfits)}. Nothing was written. "
            "Check --profile against the image, or use a pack made for this image",
            file=sys.stderr,
        )
