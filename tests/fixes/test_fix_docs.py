"""Tests that docs/fixes.md lists exactly the patches in fixes/, and that each README has the required headings."""

from fix_trees import IN_VLLM_ALONE, PACK, ROOT, listed, reproductions


def evidence(fix):
    if fix["kind"] == "standalone":
        return "checked on a synthetic tokenizer", "none"
    cases = reproductions(fix["id"]).values()
    assert cases, f"{fix['id']} has no reproduction"
    kind = "equivalence only" if all(each.card_only for each in cases) else "reproduced and repaired"
    if fix["id"] not in IN_VLLM_ALONE:
        return kind, "vllm-gaudi b059f9c"
    return kind, "vLLM 0.26.0" if fix["profiles"] == ["v0.26.0"] else "vLLM 0.26.0, 0.30.0"


def row(fix):
    cells = [
        f"[{fix['id']}](../fixes/{fix['id']}/README.md)",
        ", ".join(fix["profiles"]) or fix["kind"],
        ", ".join(fix["needs"]),
        *evidence(fix),
    ]
    return f"| {' | '.join(cells)} |"


def test_the_table_is_the_packs():
    page = (ROOT / "docs" / "fixes.md").read_text()
    assert [line for line in page.splitlines() if "](../fixes/" in line] == [row(fix) for fix in listed()]


def test_every_fix_gives_its_symptom_cause_and_evidence():
    for fix in listed():
        page = (PACK / fix["id"] / "README.md").read_text()
        assert all(f"**{heading}.**" in page for heading in ("Symptom", "Cause", "Evidence")), fix["id"]
