"""After a prune, a marker from every output, reason and error is in no byte that Nightforge or Prefect keeps."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from loopback import Raw, obedient, rule
from prefect.client.schemas.actions import ArtifactCreate
from prefect.client.schemas.sorting import ArtifactSort
from prefect.events import emit_event
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import temporary_settings
from workspace import cases, eventually, says

from nightforge import Memory
from nightforge.flows.connection import _wait_until_recorded
from nightforge.services.dashboard.team import Team
from nightforge.stores.history import History
from nightforge.stores.project import Project

pytestmark = pytest.mark.slow


def holding(project, marker):
    """The files that hold it. DuckDB compresses text, so its tables are also searched as rows."""
    home = project.root / ".nightforge"
    files = [*filter(Path.is_file, home.rglob("*")), *Path(os.environ["PREFECT_HOME"]).glob("prefect.db*")]
    found = {file.name.removesuffix("-wal") for file in files if marker.encode() in file.read_bytes()}
    return found | {name for (name,) in project.sql("SHOW TABLES") if marker in str(project.sql(f"FROM {name}"))}


def marked(project, models, marker, front=""):
    project.write(cases(assertions=[says("alpha"), says("beta"), {"text": "Is kind"}]), front)
    models.agent = lambda system, prompt: f"{obedient(system, prompt)} {marker}"
    models.judge = lambda request: json.dumps({"1": {"reason": f"Kind, as {marker} shows.", "passed": True}})


def recorded():
    """The server stores events late and in order, so all are there once a new one is."""
    last = emit_event("test.marker", {"prefect.resource.id": "test"})
    EventsWorker.drain_all()
    APILogWorker.drain_all()
    _wait_until_recorded()
    with closing(sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"), timeout=60)) as database:
        eventually(lambda: database.execute("SELECT 1 FROM events WHERE id = ?", [str(last.id)]).fetchall())


def age(project, days):
    history = History(Project(project.root))
    history.execute("UPDATE nights SET started_at = started_at - to_days(?)", days)
    for table in ("runs", "calls", "iterations", "judgements", "episodes"):
        history.execute(f"UPDATE {table} SET made_at = made_at - to_days(?)", days)


def test_no_byte_of_old_text_is_left(project, models, prefect, monkeypatch):
    marked(project, models, "dirigible")
    assert project.night(rule("Say alpha."), rule("Be brief.")).json["commits"] == 1
    with monkeypatch.context() as patch:
        patch.setattr("nightforge.night.night.risk_tonight", lambda nights: 1e-30)
        assert project.night(rule("Say beta.")).json["withheld"]  # so its search is carried
    assert project.cli("report").code == project.cli("eval").code == 0
    memory = Memory("bot")
    memory.add("Where is my dirigible?", outcome="In the hangar")
    assert memory.search("dirigible")
    theirs = prefect.create_artifact(ArtifactCreate(type="markdown", data="Somebody else's artifact"))
    models.agent = lambda system, prompt: Raw(400, {"type": "error", "error": {"type": "x", "message": "No dirigible"}})
    assert project.night().code == 3
    history = History(Project(project.root))
    batched = {"step": [history.nights("bot")[-1].id, 1], "replies": [["key", {"text": "A dirigible"}]]}
    history.working.put("batches/bot", batched)
    recorded()
    places = {"runs", "verdicts", "iterations", "nights", "episodes", "working.sqlite", "prefect.db"}
    assert places < holding(project, "dirigible")

    pruned = project.cli("prune", "--days", 0).out
    assert "1 report file" in pruned and "may yet finish" in pruned and "keeps 1 old episode" in pruned
    age(project, 2)
    assert project.cli("prune", "--days", 3, "--json").json["runs"] == 0
    pruned = project.cli("prune", "--days", 0, "--episodes", "--json").json
    assert pruned["runs"] and (pruned["episodes"], pruned["left"]) == (1, [])
    assert holding(project, "dirigible") == set()
    assert theirs.id in [artifact.id for artifact in prefect.read_artifacts(sort=ArtifactSort.CREATED_DESC)]

    assert project.cli("verify").code == project.cli("report").code == project.cli("export", "out").code == 0
    log = [(entry.member, entry.action) for entry in Team(Project(project.root)).audit("local")]
    assert log[:2] == [
        ("command line", "export the history as parquet"),
        ("command line", "prune text older than 0 days"),
    ]


def test_a_night_prunes_those_before_it(project, models, prefect):
    for marker, word in (("airship", "alpha"), ("balloon", "beta")):
        marked(project, models, marker, front="keep_outputs_days: 1\n")
        assert project.night(rule(f"Say {word}.")).json["commits"] == 1
        recorded()
        assert {"runs", "prefect.db"} < holding(project, marker)
        age(project, 2)
    assert holding(project, "airship") == set()


def test_a_newer_night_keeps_its_text_and_a_server_elsewhere_loses_the_old_runs(project, models, prefect, tmp_path):
    marked(project, models, "gondola")
    project.night(rule("Say alpha."))
    age(project, 40)
    marked(project, models, "ballast")
    project.night(rule("Say beta."))
    project.cli("report")
    recorded()

    def shown():
        return str([artifact.data for artifact in prefect.read_artifacts(sort=ArtifactSort.CREATED_DESC)])

    assert "gondola" in shown()
    elsewhere = {"server.database.connection_url": f"sqlite+aiosqlite:///{tmp_path}/none.db"}
    with temporary_settings(elsewhere | {"api.auth_string": "not:right"}):
        assert "still holds old text" in project.cli("prune", "--days", 30).out
    with temporary_settings(elsewhere):
        pruned = project.cli("prune", "--days", 30, "--json").json
    assert pruned["prefect_entries"] >= 4 and (pruned["report_files"], pruned["left"]) == (0, [])
    assert "gondola" not in shown() and "ballast" in shown()
    assert holding(project, "gondola") <= {"prefect.db"} and "runs" in holding(project, "ballast")
