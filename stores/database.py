"""Short connections to the project's DuckDB file.

DuckDB lets one process write or many read, never both. Every connection therefore waits for one file lock,
and none is held across a model call.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import duckdb
from filelock import Timeout
from pydantic_core import from_json, to_json

from nightforge.errors import BadInput, Busy, Unfinished
from nightforge.files import damaged, shown
from nightforge.stores.migrations import MIGRATIONS
from nightforge.stores.project import Project
from nightforge.stores.working import Row as Row
from nightforge.stores.working import WorkingState

Connection = duckdb.DuckDBPyConnection
LOCK_SECONDS, ROWS_PER_INSERT = 120, 20_000
AMONG = "IN (SELECT unnest(from_json(?, '[\"VARCHAR\"]')))"
"""Takes a list of texts as one JSON parameter."""
_DAMAGE = re.compile(r"corrupt|checksum|not a valid DuckDB|read enough bytes|read all bytes|serializ", re.IGNORECASE)
_KEYED = ("nights", "iterations", "episodes", "imported_bills")
_CONFIG: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}


class Database:
    """The history's file. Opening it takes in the rows that wait in the working state."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.path = project.root / ".nightforge" / "history.duckdb"
        self._checked = False

    @cached_property
    def working(self) -> WorkingState:
        return WorkingState(self.project)

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        working = self.working
        try:
            with self.project.lock("history").acquire(timeout=LOCK_SECONDS):
                if not self.path.exists():
                    self._create()
                with duckdb.connect(self.path, config=_CONFIG) as connection:
                    if not self._checked:
                        self._check_size(connection)
                        self._migrate(connection)
                    if working.pending(0, 1):
                        _take_pending(connection, working)
                    yield connection
        except (Timeout, duckdb.OperationalError, duckdb.FatalException, duckdb.InternalError) as error:
            if isinstance(error, Timeout) or "lock" in str(error).lower().split():
                raise Busy(f"{shown(self.path)} is open in another program. Close it there.") from None
            if isinstance(error, duckdb.InternalError) or _DAMAGE.search(str(error)):
                raise damaged(self.path, error) from None
            raise Unfinished(f"{shown(self.path)}: {error}") from None

    def flush(self) -> None:
        """Bring the file up to date, for those who open it without Nightforge."""
        with self.connect():
            pass

    def select(self, query: str, *parameters: Any) -> list[Row]:
        """A query's rows, with JSON columns decoded."""
        if not self.path.exists() and not (self.path.parent.exists() and self.working.pending(0, 1)):
            return []
        with self.connect() as connection:
            return rows_of(connection, query, parameters)

    def execute(self, statement: str, *parameters: Any) -> None:
        with self.connect() as connection:
            connection.execute(statement, parameters)

    def compact(self) -> None:
        """Write the file anew. DuckDB keeps deleted text in its free blocks, and does not give them back."""
        with self.project.lock("history").acquire(timeout=LOCK_SECONDS), duckdb.connect(config=_CONFIG) as connection:
            draft = self._draft()
            connection.execute(f"ATTACH {quoted(self.path)} AS old; CHECKPOINT old; ATTACH {quoted(draft)} AS new")
            connection.execute("COPY FROM DATABASE old TO new; DETACH new; DETACH old")
            draft.replace(self.path)

    def _draft(self) -> Path:
        draft = self.path.with_suffix(".draft")
        for leftover in self.path.parent.glob(f"{draft.name}*"):
            leftover.unlink()
        return draft

    def _create(self) -> None:
        """Made aside and moved in: a crash during creation would leave a file that never opens."""
        draft = self._draft()
        with duckdb.connect(draft, config=_CONFIG) as connection:
            connection.execute("CREATE TABLE schema_version AS SELECT 0 AS version")
            self._migrate(connection)
        draft.replace(self.path)

    def _check_size(self, connection: Connection) -> None:
        """DuckDB opens a file whose end is missing, and fails only when a query reaches that part."""
        ((needed,),) = connection.execute("SELECT block_size * used_blocks FROM pragma_database_size()").fetchall()
        if self.path.stat().st_size < needed:
            raise damaged(self.path, "its end is cut off")

    def _migrate(self, connection: Connection) -> None:
        ((version,),) = connection.execute("SELECT version FROM schema_version").fetchall()
        if version > len(MIGRATIONS):
            raise BadInput(
                f"{shown(self.path)} was written by a newer Nightforge (schema {version}). Upgrade Nightforge."
            )
        for number, migration in enumerate(MIGRATIONS[version:], version + 1):
            connection.execute(f"BEGIN; {migration}; UPDATE schema_version SET version = {number}; COMMIT")
        self._checked = True


def _take_pending(connection: Connection, working: WorkingState) -> None:
    """Each row goes in once: the number of the last is recorded in the same transaction as the rows."""
    store = working.get("id")
    ((last,),) = connection.execute("SELECT coalesce(max(last), 0) FROM taken_rows WHERE store = ?", [store]).fetchall()
    while pending := working.pending(last, ROWS_PER_INSERT):
        tables: dict[str, dict[object, Row]] = defaultdict(dict)
        settled = []
        for last, table, row in pending:
            key = (row["agent_id"], row["iteration"]) if table == "iterations" else row.get("id", last)
            if table == "calls" and "seconds" in row and key not in tables[table]:
                settled.append(key)  # its reservation went in earlier
            tables[table][key] = row
        connection.begin()
        if settled:
            connection.execute(f"DELETE FROM calls WHERE id {AMONG}", [json.dumps(settled)])
        for table, rows in tables.items():
            insert(connection, table, list(rows.values()))
        connection.execute("INSERT OR REPLACE INTO taken_rows VALUES (?, ?)", [store, last])
        connection.commit()
    working.run("DELETE FROM pending WHERE number <= ?", last)


def rows_of(connection: Connection, query: str, parameters: Sequence[Any]) -> list[Row]:
    rows = connection.execute(f"SELECT to_json(row) FROM ({query}) row", parameters).fetchall()
    return [from_json(text) for (text,) in rows]


def quoted(path: Path) -> str:
    """For the statements that take no parameter."""
    return "'" + str(path).replace("'", "''") + "'"


def in_utc(row: Row) -> Row:
    """Times are stored in UTC without a zone."""
    return {
        name: datetime.fromisoformat(value).replace(tzinfo=UTC) if value and name.endswith("_at") else value
        for name, value in row.items()
    }


def insert(connection: Connection, table: str, rows: Sequence[Mapping[str, Any]]) -> None:
    """All rows travel as one JSON text, which is a hundred times faster than `executemany`."""
    columns = connection.table(table)
    shape = [{name: str(kind) for name, kind in zip(columns.columns, columns.types, strict=True)}]
    verb = "INSERT OR REPLACE" if table in _KEYED else "INSERT"
    connection.execute(
        f"{verb} INTO {table} SELECT row.* FROM (SELECT unnest(from_json(?, ?)) row)",
        [to_json(rows, inf_nan_mode="null").decode(), to_json(shape).decode()],
    )
