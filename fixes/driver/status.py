"""Works out the status of each patch on the installed packages: applied, pending, not needed or mismatch."""

from dataclasses import dataclass
from typing import Literal

from driver.source import Source
from driver.tree import Tree
from fixkit import Fix


@dataclass(frozen=True)
class FixStatus:
    id: str
    status: Literal["applied", "pending", "not needed", "mismatch"]
    detail: str = ""


def status_of(fix: Fix, profile: str | None, tree: Tree, source: Source) -> FixStatus:
    if fix.kind == "standalone":
        return separate_step(fix)
    if not fix.is_for(profile):
        return FixStatus(fix.id, "not needed", f"upstream in {profile}")
    if source.is_repaired_upstream(fix):
        return FixStatus(fix.id, "not needed", "this source does not have the defect")
    if differences := source.differences(fix):
        return FixStatus(fix.id, "mismatch", "; ".join(differences))
    return FixStatus(fix.id, "applied", "by an earlier run") if tree.holds(fix) else FixStatus(fix.id, "pending")


def separate_step(fix: Fix) -> FixStatus:
    return FixStatus(fix.id, "not needed", f"a separate step: run {fix.id}/apply.py {fix.usage}")
