"""Erasing the text that old runs left in Prefect.

Prefect's API deletes no events, deletes logs only with their run, and leaves deleted text in the database's free pages.
The local database is therefore changed directly, which needs no server either.
"""

import json
import sqlite3
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from itertools import batched
from pathlib import Path
from typing import Any

from nightforge.environment import scrub
from nightforge.stores.project import Project
from nightforge.text import one_line

PAGE = 200
"""The most that Prefect's API gives at once."""
CHECKPOINT_SECONDS = 30
_WITH_SUBFLOWS = """
    CREATE TEMP TABLE old AS WITH RECURSIVE inside(id) AS (
        SELECT id FROM flow_run WHERE id IN (SELECT value FROM json_each(?))
        UNION SELECT flow_run.id FROM inside JOIN task_run ON task_run.flow_run_id = inside.id
            JOIN flow_run ON flow_run.parent_task_run_id = task_run.id
    ) SELECT id FROM inside"""
_TASKS = "SELECT id FROM task_run WHERE flow_run_id IN old"
_EVENTS = f"""SELECT event_id FROM event_resources WHERE resource_id IN (
    SELECT 'prefect.flow-run.' || id FROM old UNION SELECT 'prefect.task-run.' || id FROM ({_TASKS})
    UNION SELECT 'prefect.artifact.' || id FROM artifact WHERE flow_run_id IN old)"""
_COUNTED = (
    "DELETE FROM events WHERE id IN old_events",
    "DELETE FROM log WHERE flow_run_id IN old",
    "DELETE FROM artifact WHERE flow_run_id IN old AND type != 'progress'",
)
_REST = (
    "DELETE FROM event_resources WHERE event_id IN old_events",
    "DELETE FROM artifact_collection WHERE flow_run_id IN old",
    "UPDATE flow_run_state SET message = NULL WHERE message IS NOT NULL AND flow_run_id IN old",
    f"UPDATE task_run_state SET message = NULL WHERE message IS NOT NULL AND task_run_id IN ({_TASKS})",
)


@dataclass(frozen=True)
class OldRuns:
    """A project's flow runs from before some moment. Other projects share the database, and are left alone."""

    project: Project
    agent_id: str | None
    before: datetime
    known: set[str]
    """Those that the history names. Fleets, evaluations and a night's earlier tries are found by their folder."""

    def erase(self) -> tuple[int, list[str]]:
        """How many records were erased, and a sentence for each place that could not be reached."""
        import httpx
        from prefect.settings import get_current_settings

        settings, erased, here, problems = get_current_settings(), 0, set[str](), []
        url = settings.server.database.connection_url
        path = Path(url.get_secret_value().removeprefix("sqlite+aiosqlite:///") if url else "")
        try:
            if path.is_file():
                erased, here = self._erase_in_file(path)
        except sqlite3.Error as error:
            return 0, [f"Prefect's database {path} may still hold old text ({error}). Prune again."]
        try:
            if settings.api.url:
                erased += self._erase_on_server(here)
            elif url and not url.get_secret_value().startswith("sqlite"):
                problems.append("Prefect's database is not SQLite. To reach it, set PREFECT_API_URL and prune again.")
        except httpx.HTTPError as error:
            problems.append(f"The Prefect server still holds old text ({one_line(scrub(repr(error)))}). Prune again.")
        return erased, problems

    def _is_ours(self, parameters: Mapping[str, Any], tags: Sequence[str]) -> bool:
        folder = Path(parameters.get("agent") or parameters.get("agents_root") or "")
        return folder.is_absolute() and self.agent_id in (None, *tags) and Project.around(folder) == self.project

    def _erase_in_file(self, path: Path) -> tuple[int, set[str]]:
        """The runs themselves stay. Returns the number of records, and the ids of the runs that this file has."""
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
            ended = database.execute(
                """SELECT id, parameters, tags FROM flow_run WHERE end_time < ?
                   AND 'nightforge' IN (SELECT value FROM json_each(tags))""",
                [f"{self.before:%Y-%m-%d %H:%M:%S.%f}"],
            )
            ours = [id_ for id_, *rest in ended if self._is_ours(*map(json.loads, rest))]
            database.execute("BEGIN IMMEDIATE")
            database.execute(_WITH_SUBFLOWS, [json.dumps([*self.known, *ours])])
            database.execute(f"CREATE TEMP TABLE old_events AS {_EVENTS}")
            changed = [database.execute(statement).rowcount for statement in (*_COUNTED, *_REST)]
            database.execute("COMMIT")
            here = {id_ for (id_,) in database.execute("SELECT id FROM old")}
            if here:
                database.execute("VACUUM")
                _empty_write_ahead_log(database)
        return sum(changed[: len(_COUNTED)]), here

    def _erase_on_server(self, done: set[str]) -> int:
        """Deletes the runs and their artifacts. The server then deletes their logs."""
        from prefect import get_client
        from prefect.client.schemas.filters import ArtifactFilter, FlowRunFilter

        with get_client(sync_client=True) as client:

            def read(**conditions: object) -> list[Any]:
                wanted, found = FlowRunFilter.model_validate(conditions), list[Any]()
                while page := client.read_flow_runs(flow_run_filter=wanted, limit=PAGE, offset=len(found)):
                    found += page
                return found

            ended = read(tags={"all_": ["nightforge"]}, end_time={"before_": self.before})
            ours = {str(run.id) for run in ended if self._is_ours(run.parameters, run.tags)}
            erased = 0
            for ids in batched((self.known | ours) - done, PAGE, strict=False):
                runs = {run.id for run in (*read(parent_flow_run_id={"any_": ids}), *read(id={"any_": ids}))}
                for run_id in runs:
                    theirs = ArtifactFilter.model_validate({"flow_run_id": {"any_": [run_id]}})
                    while artifacts := client.read_artifacts(artifact_filter=theirs):
                        for artifact in artifacts:
                            client.delete_artifact(artifact.id)
                        erased += len(artifacts)
                    client.delete_flow_run(run_id)
                erased += len(runs)
            return erased


def _empty_write_ahead_log(database: sqlite3.Connection) -> None:
    """SQLite waits for readers and writers, but gives up at once if a running server is making a checkpoint too."""
    end = time.monotonic() + CHECKPOINT_SECONDS
    while database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        if time.monotonic() > end:
            raise sqlite3.OperationalError("another program is reading it")
        time.sleep(0.1)
