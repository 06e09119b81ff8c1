"""Tests that each source file begins by saying what it does, and that no two public classes share a name."""

import ast
from collections import defaultdict

from support import REPOSITORY

# The agent and the controller are one program to a reader. The fixes run apart from it, inside an engine's container.
MODULES = {
    str(path.relative_to(REPOSITORY)): ast.parse(path.read_bytes())
    for folder in ("src", "roles")
    for path in (REPOSITORY / folder).rglob("*.py")
}


def test_each_module_has_a_docstring_whose_first_line_is_whole():
    first_lines = {path: (ast.get_docstring(module) or "").partition("\n")[0] for path, module in MODULES.items()}
    assert {path: line for path, line in first_lines.items() if not line.endswith((".", '."', "?"))} == {}


def test_no_two_public_classes_share_a_name():
    homes = defaultdict(list)
    for path, module in MODULES.items():
        for node in module.body:
            if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                homes[node.name].append(path)
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == {}
