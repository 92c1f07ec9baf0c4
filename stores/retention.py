"""Erasing old prompts, outputs and reasons from every place where a night leaves them."""

import json
import shutil
from datetime import datetime, timedelta
from pathlib import Path

from pydantic import BaseModel, computed_field

from nightforge.results import now
from nightforge.stores.batches import BatchStore
from nightforge.stores.database import AMONG, Row
from nightforge.stores.history import History
from nightforge.stores.night_state import RESUME_WITHIN
from nightforge.stores.prefect_retention import OldRuns
from nightforge.stores.project import Project
from nightforge.text import count

ERASED = "Its text was pruned."
_OLD = """agent_id = coalesce($agent, agent_id) AND made_at < $cutoff::TIMESTAMP
          AND NOT list_contains($spared::VARCHAR[], coalesce(night_id, ''))"""
_NIGHTS = """
    WITH active AS (SELECT night_id AS id, max(made_at) AS last_call FROM calls GROUP BY 1)
    SELECT id, agent_id, flow_run_id, status IN ('running', 'interrupted') AS unfinished,
           started_at = max(started_at) OVER (PARTITION BY agent_id) AS latest,
           greatest(started_at, last_call) > $3::TIMESTAMP AS recent,
           started_at < $2::TIMESTAMP AS old,
           EXISTS (FROM iterations i JOIN nights earlier ON earlier.id = i.night_id
                   WHERE i.agent_id = nights.agent_id AND earlier.started_at < $2::TIMESTAMP
                   AND list_contains((nights.result->'carried')::INT[], i.iteration)) AS shows_old_edits
    FROM nights LEFT JOIN active USING (id) WHERE agent_id = coalesce($1, agent_id)"""


class Pruned(BaseModel):
    """What a prune erased, and what it had to leave."""

    runs: int = 0
    report_files: int = 0
    prefect_entries: int = 0
    """Artifacts, log lines and events or, on a server elsewhere, artifacts and runs."""
    episodes: int = 0
    left: list[str] = []
    """Sentences on old text that is still there."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def message(self) -> str:
        erased = (
            f"Erased the text of {count(self.runs, 'run')}, {count(self.report_files, 'report file')}, "
            f"{count(self.prefect_entries, 'Prefect record')} and {count(self.episodes, 'episode')}."
        )
        return " ".join([erased, *self.left])


def cutoff(days: float) -> datetime:
    return now() - timedelta(days=days)


def prune(history: History, days: float, agent_id: str | None) -> Pruned:
    """Decisions, diffs, verdicts and costs stay. So does all of a night that runs, or may yet be resumed.

    Each step is safe to repeat, so a prune that was cut short is finished by the next.
    """
    project, before = history.project, cutoff(days)
    nights = history.select(_NIGHTS, agent_id, before.isoformat(), (now() - RESUME_WITHIN).isoformat())
    spared = [night for night in nights if _may_go_on(night, project)]
    old = [night for night in nights if (night["old"] or night["shows_old_edits"]) and night not in spared]
    pruned = Pruned(runs=_erase_from_history(history, agent_id, before, [night["id"] for night in spared]))
    pruned.left += [f"A night of {n['agent_id']} may yet finish, and is left whole." for n in spared if n["old"]]

    for night in old:
        pruned.report_files += _delete(project.state("reports"), f"{night['agent_id']}-{night['id']}.*")
        _erase_working_state(history, night)
    for export in project.state("exports").iterdir():  # left by a download that was cut off
        if export.stat().st_mtime < before.timestamp():
            shutil.rmtree(export)
    if history.working.run("PRAGMA wal_checkpoint(TRUNCATE)")[0]["busy"]:
        pruned.left.append("Another program is reading working.sqlite, whose log may hold old text. Prune again.")

    steps = history.select(f"SELECT flow_run_id FROM iterations WHERE night_id {AMONG}", _ids(old))
    known = {row["flow_run_id"] for row in (*old, *steps)} - {None}
    pruned.prefect_entries, problems = OldRuns(project, agent_id, before, known).erase()
    pruned.left += problems
    return pruned


def _may_go_on(night: Row, project: Project) -> bool:
    running = night["unfinished"] and night["latest"] and project.is_working_on(night["agent_id"])
    return bool(running or (night["unfinished"] and night["recent"]))


def _erase_from_history(history: History, agent_id: str | None, before: datetime, spared: list[str]) -> int:
    """Returns the runs that were emptied. An error may quote a prompt or an output, so only the fact of it stays."""
    given = {"agent": agent_id, "cutoff": before.isoformat(), "spared": spared}
    with history.connect() as connection:
        connection.begin()
        ((runs,),) = connection.execute(
            f"""UPDATE runs SET prompt = NULL, output = NULL, details = NULL, reusable = false,
                                error = if(error IS NULL, NULL, '{ERASED}')
                WHERE (details IS NOT NULL OR error != '{ERASED}') AND {_OLD}""",
            given,
        ).fetchall()
        for statement in (
            f"""UPDATE verdicts SET reason = NULL WHERE reason IS NOT NULL
                AND run_key IN (SELECT key FROM runs GROUP BY key HAVING bool_and({_OLD}))""",
            f"DELETE FROM judgements WHERE {_OLD}",
            f"UPDATE iterations SET samples = '[]' WHERE {_OLD}",
            f"""UPDATE nights SET error = '{ERASED}' WHERE error IS NOT NULL AND id IN (SELECT night_id FROM (
                    SELECT agent_id, id AS night_id, started_at AS made_at FROM nights) WHERE {_OLD})""",
        ):
            connection.execute(statement, given)
        connection.commit()
    history.compact()
    return int(runs)


def _erase_working_state(history: History, night: Row) -> None:
    """What a night left behind: its progress lines, its batches' replies and its copy of the episodes."""
    project, agent_id = history.project, night["agent_id"]
    if night["latest"]:
        query = "UPDATE entries SET value = json_set(value, '$.lines', json('[]')) WHERE key = ?"
        history.working.run(query, f"live/{agent_id}")
        _delete(project.state("live"), f"{agent_id}.log")
    if (batches := BatchStore(history.working, agent_id)).replies(night["id"]):
        batches.drop_replies()
    if (frozen := project.state("memory", "frozen") / agent_id / night["id"]).exists():
        shutil.rmtree(frozen)


def _delete(folder: Path, pattern: str) -> int:
    files = list(folder.glob(pattern))
    for file in files:
        file.unlink()
    return len(files)


def _ids(nights: list[Row]) -> str:
    return json.dumps([night["id"] for night in nights])
