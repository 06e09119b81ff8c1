"""Tests that the links in the README and docs/ lead to files, and that the pages name exactly the real subcommands."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_its_file(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


def test_the_commands_in_the_manual_are_the_ones_there_are():
    usage = subprocess.run([Path(sys.executable).with_name("gaudi-fleet"), "--help"], capture_output=True, text=True)
    real = set(re.findall(r"^  ([a-z]+)  ", usage.stdout.partition("Commands:")[2], re.MULTILINE))
    named = {
        name
        for page in PAGES
        for name in re.findall(r"(?:^|`|\$ )gaudi-fleet ([a-z]+)", page.read_text(), re.MULTILINE)
    }
    assert named == real


def test_a_new_project_gets_the_deploy_file_that_this_one_has():
    assert (REPOSITORY / "deploy.py").read_text() == (REPOSITORY / "templates/project/deploy.py").read_text()
