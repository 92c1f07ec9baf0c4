"""The migration into the working state of release 0.1.0's journal, checkpoint and marker files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
from filelock import FileLock
from pydantic_core import from_json

from nightforge.files import damaged
from nightforge.stores.project import Project
from nightforge.stores.working import Row, WorkingState


def import_loose_files(history: Path, working: WorkingState) -> None:
    """Move each file's content into the store, then delete the file. A crash between the two does no harm."""
    home = history.parent
    patterns = ("journal/*.jsonl", "git/landing.json", "nights/*.started", "nights/*.json", "nights/*.next")
    for path in (path for pattern in patterns for path in sorted(home.glob(pattern))):
        with FileLock(home / "upgrade.lock"), suppress(FileNotFoundError):
            try:
                _import(path, history, working)
            except (ValueError, KeyError) as error:
                raise damaged(path, error) from None
            working.sync()
            path.unlink()


def _import(path: Path, history: Path, working: WorkingState) -> None:
    if path.suffix == ".jsonl":
        if not working.get(f"imported/{path.name}") and not _was_absorbed(history, path.name):
            working.put(f"imported/{path.name}", True, _journal_rows(path))
    elif path.suffix == ".started":
        working.put(f"fleet/{path.stem}", path.read_text("utf-8").split())
    elif path.parent.name == "git":
        working.put("checkout", from_json(path.read_bytes()))
    else:
        _import_night(path.stem, from_json(path.read_bytes()), Project(history.parents[1]), working)


def _was_absorbed(history: Path, name: str) -> bool:
    if not history.exists():
        return False
    with Project(history.parents[1]).lock("history"), duckdb.connect(history) as connection:
        return bool(connection.execute("SELECT 1 FROM absorbed_journals WHERE name = ?", [name]).fetchall())


def _journal_rows(path: Path) -> Iterator[tuple[str, Row]]:
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # a line that a crash tore
            table, row = from_json(line)
            yield table, row


def _import_night(agent_id: str, old: dict[str, Any], project: Project, working: WorkingState) -> None:
    """That release committed each edit at once, so the night goes on from its last commit, with a new baseline."""
    from nightforge.stores.repo import Repo

    place = old["destination"]
    if old["landing"] and not Repo(project).reaches(place["ref"], old["landing"]):
        return
    new: dict[str, Any] = old | {
        "agent_id": agent_id,
        "base": place["base"],
        "gate": None,
        "commits": [],
        "landing": None,
    }
    new |= {"start": old["current"], "landed_unaudited": [] if old["undone"] else old["commits"]}
    working.put(f"night/{agent_id}", new, [("iterations", old["step"])] if old["step"] else [])
