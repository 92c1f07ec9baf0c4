"""A small SQLite file, for what is checked on every request. DuckDB takes 25 ms to open, and one process at a time."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from nightforge.errors import BadInput, Busy, Unfinished
from nightforge.files import damaged, shown
from nightforge.stores.project import Project


class Sqlite:
    """One SQLite file in `.nightforge/`, with numbered migrations, that threads and processes can share."""

    def __init__(self, project: Project, name: str, migrations: Sequence[str], lazy: bool = False) -> None:
        """A released migration never changes: append a new one. A `lazy` file reaches the disk only on `sync`."""
        self.path, self._lock = project.state() / f"{name}.sqlite", threading.RLock()
        with project.lock(name), self._explained():
            self.path.touch(0o600)
            self._connection = sqlite3.connect(self.path, timeout=30, isolation_level=None, check_same_thread=False)
            self._connection.row_factory = sqlite3.Row
            self._connection.execute("PRAGMA journal_mode = WAL")
            self._connection.execute("PRAGMA secure_delete = ON")
            self._connection.execute(f"PRAGMA synchronous = {'NORMAL' if lazy else 'FULL'}")
            ((version,),) = self._connection.execute("PRAGMA user_version")
            if version > len(migrations):
                raise BadInput(f"{shown(self.path)} was written by a newer Nightforge. Upgrade Nightforge.")
            for number, migration in enumerate(migrations[version:], version + 1):
                self._connection.executescript(f"BEGIN; {migration}; PRAGMA user_version = {number}; COMMIT")

    def run(self, statement: str, *parameters: Any) -> list[dict[str, Any]]:
        with self._lock, self._explained():
            return list(map(dict, self._connection.execute(statement, parameters)))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Takes the write lock at once, so that what is read in it still holds when it ends."""
        with self._lock, self._explained(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield

    def insert(self, table: str, **row: Any) -> None:
        names = ", ".join(f'"{name}"' for name in row)
        self.run(f"INSERT INTO {table} ({names}) VALUES ({', '.join('?' * len(row))})", *row.values())

    def sync(self) -> None:
        with self.path.with_name(f"{self.path.name}-wal").open("rb") as log:
            os.fsync(log.fileno())

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            name = getattr(error, "sqlite_errorname", "")
            if name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise damaged(self.path, error) from None
            raise (Busy if name.startswith("SQLITE_BUSY") else Unfinished)(f"{shown(self.path)}: {error}") from None
