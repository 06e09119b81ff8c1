"""Works out the status of each patch on the installed packages: applied, pending, not needed or mismatch."""

from dataclasses import dataclass
from typing import Literal

from driver.source import Source
from driver.tree import Tree
from fixkit import Fix


@dataclass(frozen=True)
class Standing:
    id: str
    status: Literal["applied", "pending", "not needed", "mismatch"]
    detail: str = ""


def standing(fix: Fix, profile: str | None, tree: Tree, source: Source) -> Standing:
    if fix.kind == "standalone":
        return separate_step(fix)
    if not fix.is_for(profile):
        return Standing(fix.id, "not needed", f"upstream in {profile}")
    if source.is_repaired_upstream(fix):
        return Standing(fix.id, "not needed", "this source does not have the defect")
    if differences := source.differences(fix):
        return Standing(fix.id, "mismatch", "; ".join(differences))
    return Standing(fix.id, "applied", "by an earlier run") if tree.holds(fix) else Standing(fix.id, "pending")


def separate_step(fix: Fix) -> Standing:
    return Standing(fix.id, "not needed", f"a separate step: run {fix.id}/apply.py {fix.usage}")
