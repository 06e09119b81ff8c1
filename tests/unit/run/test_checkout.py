"""Tests the warning that the user's git checkout lacks the last deployed commit, and the check for a dirty tree."""

import subprocess

import pytest

from gaudi_fleet.agent.model.ledger import Entry, Ledger
from gaudi_fleet.run import checkout


@pytest.fixture
def git(tmp_path):
    def git(*arguments):
        command = ["git", "-C", tmp_path, "-c", "user.name=ops", "-c", "user.email=ops@example.com", *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    git("init", "-q")
    return git


def notes(folder, deployed):
    return list(
        checkout.notes(folder / "prod.yaml", Ledger(history=(Entry(0, "ops", "deploy", (), "done", commit=deployed),)))
    )


def test_only_a_checkout_that_lacks_the_deployed_commit_gets_a_note(git, tmp_path):
    def commit(message):
        git("commit", "--allow-empty", "-qm", message)
        return git("rev-parse", "HEAD")

    first, second = commit("first"), commit("second")
    assert notes(tmp_path, first) == notes(tmp_path, second) == notes(tmp_path, "--help") == []
    git("checkout", "-q", first)
    assert "is an ancestor of" in notes(tmp_path, second)[0]
    commit("on another branch")
    for lacking in (second, "f" * 40):
        assert "does not have the commit" in notes(tmp_path, lacking)[0]


def test_untracked_files_make_a_tree_dirty_only_if_the_fleet_file_is_one(git, tmp_path):
    for name in ("prod.yaml", "plan.json"):
        (tmp_path / name).touch()
    git("commit", "--allow-empty", "-qm", "first")
    assert checkout.is_dirty(tmp_path / "prod.yaml")
    git("add", "prod.yaml")
    git("commit", "-qm", "second")
    assert not checkout.is_dirty(tmp_path / "prod.yaml")


def test_without_git_there_is_no_commit(git, tmp_path, monkeypatch):
    git("commit", "--allow-empty", "-qm", "first")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert (checkout.commit_of(tmp_path / "prod.yaml"), notes(tmp_path, "f" * 40)) == (None, [])
