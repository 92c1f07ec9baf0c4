"""Projects that the first release stored. That release is taken from git, so a copy without its commit skips them."""

import json
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from filelock import FileLock
from loopback import rule
from prefect.flows import load_flow_from_entrypoint
from workspace import Workspace

from nightforge.flows import improve_agent
from nightforge.services.dashboard.access import DashboardState
from nightforge.services.dashboard.server import running
from nightforge.services.dashboard.team import Team
from nightforge.services.web import Listener
from nightforge.stores.history import History
from nightforge.stores.project import Project

RELEASE, HERE = "a5ebb13", Path(__file__).parent
MANUAL = """Memory load adapters.base.Adapter agent.Output apps deployments errors.BadInput errors.NightforgeError
errors.Unfinished flows.evaluate_agent flows.improve_agent flows.improve_fleet flows.night.improve_agent gate stores
tasks apps.cli.main"""


@pytest.fixture(scope="module")
def stored(tmp_path_factory, prefect_server):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=HERE.parents[1], capture_output=True)
    if archive.returncode:
        pytest.skip(f"this copy lacks the commit {RELEASE}")
    old, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("stored")
    subprocess.run(["tar", "-x", "-C", old], input=archive.stdout, check=True)
    (old / "core").rename(old / "nightforge")
    for name in ("adapters", "agents", "apps", "deployments", "flows", "stores", "tasks"):
        (old / name).rename(old / "nightforge" / name)
    path = os.pathsep.join(map(str, (old, old / "tests", old / "benchmarks/arena")))
    env = os.environ | prefect_server.client_settings | {"PYTHONPATH": path}
    subprocess.run([sys.executable, HERE / "store_project.py", folder], env=env, check=True, timeout=600)
    (folder / "project").rename(folder / "mid-iteration")
    (folder / "project.json").rename(folder / "mid-iteration.json")
    return folder


@pytest.fixture
def restore(stored, prefect, models, capsys, monkeypatch):
    """Puts the project back in its place, as a kill at some moment left it."""

    def at(moment="mid-iteration"):
        project = Workspace(stored / "project", models, capsys, monkeypatch)
        shutil.rmtree(project.root)
        shutil.copytree(stored / moment, project.root)
        monkeypatch.chdir(project.root)
        return project, json.loads((stored / f"{moment}.json").read_text())

    (stored / "project").mkdir()
    yield at
    shutil.rmtree(stored / "project")


@pytest.mark.parametrize("name", MANUAL.split())
def test_the_names_in_its_manual_import(name):
    assert pkgutil.resolve_name(f"nightforge.{name}").__name__.rpartition(".")[2] == name.rpartition(".")[2]


@pytest.mark.parametrize(
    ("moment", "leftovers", "kept", "edits"),
    [
        ("mid-iteration", ["journal/*.jsonl", "nights/bot.json"], ["alpha", "beta"], []),
        ("before-commit", ["nights/bot.next", "git/landing.json"], ["alpha"], ["gamma"]),
        ("after-commit", ["nights/bot.next", "git/landing.json"], ["alpha", "beta"], ["gamma"]),
    ],
)
def test_its_night_resumes_and_counts_what_it_spent(restore, models, moment, leftovers, kept, edits):
    project, spent = restore(moment)
    assert all(any(project.root.glob(f".nightforge/{pattern}")) for pattern in leftovers)
    assert [step["edit"]["text"] for step in project.history() if step["commit"]] == [f"- Say {w}." for w in kept]
    assert ("beta" in project.spec.read_text()) == ("beta" in kept) and project.git("status", "--porcelain") == ""
    assert not any(any(project.root.glob(f".nightforge/{pattern}")) for pattern in leftovers)
    assert project.cli("verify").code == 0 and project.cli("report").code == 0

    night = project.night(*(rule(f"Say {word}.") for word in edits), iterations=2).json
    assert (night["iterations"], night["commits"], night["outcome"]) == (2, 2, "improved")
    assert (night["held_out"]["before"], night["held_out"]["after"]) == (50, 100)
    assert len(models.requests["proposer"]) == len(edits)
    assert night["calls"] >= spent["calls"] + models.calls
    assert night["cost_usd"] >= spent["cost_usd"] + models.sonnet_bill - 1e-9
    assert project.sql("SELECT status FROM nights") == [("finished",)] * 2
    assert project.sql("SELECT count(*) - count(DISTINCT id) FROM calls") == [(0,)]
    commits = project.git("log", "--reverse", "--format=%H", "--grep=Nightforge-Iteration").split()
    assert [step["commit"] for step in project.history()] == commits and project.cli("verify").code == 0


def test_its_fleet_resumes_under_the_same_budget(restore, models):
    project, spent = restore()
    fleet = project.cli("orchestrate", "--json", "--max-iterations", 1).json
    (night,) = fleet["agents"]
    assert (night["commits"], night["score_after"], night["held_out"]["after"]) == (1, 75, 75)
    assert fleet["calls"] == night["calls"] >= spent["calls"] + models.calls
    assert not any(project.root.glob(".nightforge/nights/*.started"))


def test_its_episodes_grants_team_and_schedule_are_there(restore, prefect, models):
    project, given = restore()
    assert "Sent to the bank" in project.cli("memory", "search", "--text", "double charge").out

    server = project.spawn("serve", "--port", 0)
    try:
        url = next(word for line in server.stdout for word in line.split() if word.startswith("http://"))
        ask = {"model": "bot", "messages": [{"role": "user", "content": "Hello"}]}
        headers, chat = {"Authorization": f"Bearer {given['token']}"}, httpx.URL(url).join("/v1/chat/completions")
        assert "alpha" in httpx.post(chat, json=ask, headers=headers, timeout=60).text
    finally:
        server.terminate()
        server.communicate(timeout=60)

    team, listener = Team(Project(project.root)), Listener("127.0.0.1", 0)
    assert team.member("local", "ada").role == "editor"
    with running(DashboardState(team, 100, 100, None), listener):
        signed_in = httpx.post(f"{listener.url}/api/auth/token", json={"token": given["link"].rpartition("/")[2]})
        assert signed_in.json()["access_token"]

    (schedule,) = project.cli("schedule", "list", "--json").json
    assert (schedule["name"], schedule["cron"], schedule["parameters"]["budget"]) == ("stored", "0 1 1 1 *", 3)
    assert (
        load_flow_from_entrypoint(prefect.read_deployment_by_name(schedule["deployment"]).entrypoint) is improve_agent
    )
    assert project.cli("schedule", "remove", "stored").code == 0


def test_an_edit_reverted_since_its_checkpoint_stays_reverted(restore):
    project, _ = restore()
    History(Project(project.root)).execute("UPDATE iterations SET fate = 'reverted' WHERE iteration = 2")
    assert len(project.history()) == 2  # which takes the checkpoint in
    assert project.sql("SELECT fate FROM iterations ORDER BY iteration") == [(None,), ("reverted",)]


def test_a_journal_is_left_alone_while_it_is_written_and_then_counted_once(restore):
    project, _ = restore()
    (journal,) = project.root.glob(".nightforge/journal/*.jsonl")
    content = journal.read_bytes()
    with FileLock(journal.with_name(f"{journal.name.partition('.')[0]}.lock")):
        assert project.history() and journal.exists()
    counts = [project.sql("SELECT count(*) FROM calls")]
    for _ in range(2):
        journal.write_bytes(content + b'\n["calls", {"id": "torn')
        project.history()
        counts.append(project.sql("SELECT count(*) FROM calls"))
    assert counts[0] < counts[1] == counts[2]


def test_a_checkpoint_that_is_cut_off_gives_the_remedy(restore):
    project, _ = restore()
    checkpoint = project.root / ".nightforge/nights/bot.json"
    checkpoint.write_bytes(checkpoint.read_bytes()[:500])
    done = project.night()
    assert done.code == 3 and "bot.json is damaged" in done.err and "move it away" in done.err
    checkpoint.unlink()
    assert project.night(rule("Say gamma.")).json["commits"] == 1
