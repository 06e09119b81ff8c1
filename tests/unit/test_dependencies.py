"""Tests that pyproject.toml declares exactly the packages that we import, and that constraints.txt pins them.

It also tests that the agent, our program on each host, imports only the standard library.
"""

import ast
import re
import sys
from importlib.metadata import packages_distributions

import tomllib

from support import REPOSITORY

PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
# These run inside an engine's image, and import what the image has.
IN_CONTAINERS = ("container_scripts", "skeleton")


def names(requirements):
    return {re.match(r"[\w.-]+", each)[0].lower().replace("_", "-") for each in requirements}


def imported_modules(*folders):
    for path in (path for folder in folders for path in (REPOSITORY / folder).rglob("*.py")):
        if set(IN_CONTAINERS).isdisjoint(path.parts):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom) and not node.level:
                    yield node.module


def imported_packages(*folders):
    return {name.partition(".")[0] for name in imported_modules(*folders)} - sys.stdlib_module_names


def test_the_agent_imports_only_the_standard_library_even_inside_a_function():
    assert imported_packages("src/gaudi_fleet/agent") == set()


def test_the_declared_dependencies_are_those_that_are_imported_directly():
    packages = imported_packages("src", "roles") - {"gaudi_fleet"}
    providers = packages_distributions()
    assert names(providers.get(package, [package])[0] for package in packages) == names(PROJECT["dependencies"])


def test_constraints_pin_every_declared_package_and_hold_nothing_else():
    lines = [line for line in (REPOSITORY / "constraints.txt").read_text().splitlines() if not line.startswith("#")]
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+", line)] == []
    extras = [each for extra in PROJECT["optional-dependencies"].values() for each in extra]
    assert names([*PROJECT["dependencies"], *extras]) <= names(lines)
