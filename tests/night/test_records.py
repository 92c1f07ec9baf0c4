"""The records branch, read in a plain clone."""

import json
import re

import pytest
from forge import git
from loopback import rule

from nightforge.results import Iteration, NightResult
from nightforge.stores import records
from nightforge.stores.project import Project
from nightforge.stores.receipts import Chain

pytestmark = pytest.mark.slow

ALPHA, BETA = rule("Say alpha."), rule("Say beta.")
BRANCH = "nightforge-records"


@pytest.fixture
def in_a_clone(project, tmp_path_factory, monkeypatch):
    def clone(change=None, rewrite=False):
        """`change` is given the agent's folder on the records branch."""
        git(project.root, "clone", "-q", ".", folder := tmp_path_factory.mktemp("clone"))
        if change:
            git(folder, "switch", BRANCH)
            change(folder / "agents/bot")
            if rewrite:
                git(folder, "checkout", "--orphan", "new")
            git(folder, "commit", "-am", "Changed")
            git(folder, "update-ref", f"refs/remotes/origin/{BRANCH}", "HEAD")
            git(folder, "switch", "main")
            git(folder, "branch", "-D", BRANCH)
        monkeypatch.chdir(folder)
        return folder

    return clone


def editing(pattern, change):
    def edit(folder):
        path = min(folder.glob(pattern))
        path.write_text(change(path.read_text()))

    return edit


def test_a_plain_clone_shows_the_decisions_and_tells_tampering(project, in_a_clone, tmp_path_factory, monkeypatch):
    project.night(ALPHA, rule("Hum \u2028 é."))
    kept_here = {"samples": [], "flow_run_id": None}
    steps = [step | kept_here for step in project.history()]
    in_a_clone()
    assert project.history() == steps and project.cli("verify").code == 0
    Chain(other := Project(tmp_path_factory.mktemp("other")), "bot").add("night")
    assert project.cli("verify", "--key", other.root / ".nightforge/keys/public.pem").code == 1

    edited = editing("receipts/*", lambda text: text.replace('"reject"', '"commit"'))
    cut = editing("receipts/*", lambda text: "".join(text.split("\n")[0:1]) + "\n")
    row = editing("iterations/*/2.json", lambda text: text.replace('"reject"', '"commit"'))
    for change, rewrite, code in [
        (edited, False, 1),
        (edited, True, 1),
        (cut, False, 1),
        (cut, True, 1),
        (row, True, 1),
    ]:
        in_a_clone(change, rewrite)
        assert project.cli("verify").code == code

    project.git("update-ref", "refs/kept", BRANCH)
    monkeypatch.chdir(project.root)
    project.cli("revert")
    project.git("branch", "--force", BRANCH, "refs/kept")
    in_a_clone()
    assert f"Push the branch {BRANCH}" in project.cli("verify").out
    git(in_a_clone(), "branch", "-rD", f"origin/{BRANCH}")
    assert f"push the branch {BRANCH}" in project.cli("history").err

    in_a_clone(editing("nights/*", lambda text: text[:50]))
    assert re.search(r"nights/\w+\.json is damaged", project.cli("history").err)
    in_a_clone(editing("nights/*", lambda text: json.dumps(json.loads(text) | {"format": 2})))
    assert "Upgrade Nightforge" in project.cli("history").err


def test_two_clones_that_used_the_same_numbers_lose_nothing(project, in_a_clone, monkeypatch):
    clone = in_a_clone()
    project.night(BETA, rule("Hum."))
    monkeypatch.chdir(project.root)
    project.night(ALPHA)
    own = project.history()
    git(project.root, "remote", "add", "--fetch", "other", clone)
    assert project.history()[0] == own[0] and len(project.history()) == 2
    assert project.cli("revert").code == project.cli("verify").code == 0
    assert git(project.root, "ls-tree", "-r", "--name-only", BRANCH).count("/iterations/") == 3


def test_each_field_is_known_to_travel_or_to_stay():
    assert Iteration.model_fields.keys() - records._ITERATION == {"samples", "flow_run_id"}
    assert NightResult.model_fields.keys() - records._RESULT == {"held_out", "confusion", "notes"}
