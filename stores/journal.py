"""A write-ahead file in front of DuckDB.

Opening DuckDB for each call would be slow, and keeping results in memory would lose them in a crash. So rows are
appended to a file as they happen and absorbed in batches. Whoever comes next absorbs what a dead process left.
"""

from __future__ import annotations

import asyncio
import os
import uuid
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout
from pydantic_core import from_json, to_json

from nightforge.stores.database import Database, Row, insert

ROWS_PER_INSERT = 20_000


class Journal:
    def __init__(self, database: Database, agent_id: str, night_id: str | None = None) -> None:
        self.stamp: Row = {"agent_id": agent_id, "night_id": night_id, "iteration": None}
        """Added to every row."""
        self._database, self._folder = database, database.project.state("journal")
        self._name, self._batch = uuid.uuid4().hex, 0
        self._lock = FileLock(self._folder / f"{self._name}.lock", thread_local=False)
        self._lock.acquire()
        self._file: BinaryIO | None = None
        self._unsynced = False

    def add(self, table: str, *rows: Row) -> None:
        if self._file is None:
            self._batch += 1
            self._file = (self._folder / f"{self._name}.{self._batch:08}.jsonl").open("ab")
        # The line end comes first, so a line torn by a full disk does not spoil the next.
        self._file.write(b"".join(b"\n" + to_json([table, self.stamp | row], inf_nan_mode="null") for row in rows))
        self._file.flush()
        self._unsynced = True

    async def sync(self) -> None:
        """Make what was added survive a power cut. Calls that start together share one write to the disk."""
        await asyncio.sleep(0)
        if self._unsynced and self._file and self.stamp["night_id"]:
            self._unsynced = False
            os.fsync(self._file.fileno())

    def flush(self) -> None:
        """Move the rows into DuckDB. No call may be in flight."""
        file, self._file = self._file, None
        if file:
            file.close()
        _absorb(self._database, self._folder, self._name)

    def close(self) -> None:
        try:
            self.flush()
            Path(self._lock.lock_file).unlink()
        finally:
            self._lock.release()


def absorb_orphans(database: Database) -> None:
    """Take in the journals of processes that died."""
    folder = database.path.parent / "journal"
    for name in sorted({path.name.partition(".")[0] for path in folder.glob("*.jsonl")}):
        lock = folder / f"{name}.lock"
        with suppress(Timeout), FileLock(lock, timeout=0):
            _absorb(database, folder, name)
            lock.unlink(missing_ok=True)


def _absorb(database: Database, folder: Path, name: str) -> None:
    """Each file goes in once: its name is recorded in the same transaction as its rows."""
    for path in sorted(folder.glob(f"{name}.*.jsonl")):
        tables = _read(path)
        with database.connect() as connection:
            if not connection.execute("SELECT 1 FROM absorbed_journals WHERE name = ?", [path.name]).fetchall():
                connection.begin()
                for table, rows in (tables | {"absorbed_journals": [{"name": path.name}]}).items():
                    for start in range(0, len(rows), ROWS_PER_INSERT):
                        insert(connection, table, rows[start : start + ROWS_PER_INSERT])
                connection.commit()
        path.unlink()


def _read(path: Path) -> dict[str, list[Row]]:
    """A later row with the same id replaces the earlier: a settled call replaces its reservation."""
    tables: dict[str, dict[object, Row]] = defaultdict(dict)
    with path.open("rb") as file:
        for number, line in enumerate(file):
            with suppress(ValueError):
                table, row = from_json(line)
                tables[table][row["iteration"] if table == "iterations" else row.get("id", number)] = row
    return {table: list(rows.values()) for table, rows in tables.items()}
