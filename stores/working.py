"""`.nightforge/working.sqlite`: all working state that must survive a crash, in one transactional store.

It holds entries by key, such as an unfinished night's state, and the history's newest rows. DuckDB is too slow to open
for each call, so a row is written here first, and moves there when the history is next opened.
"""

from collections.abc import Iterable
from typing import Any

from pydantic_core import from_json, to_json

from nightforge.stores.project import Project
from nightforge.stores.sqlite import Sqlite

Row = dict[str, Any]
MIGRATIONS = (
    """CREATE TABLE entries (key TEXT PRIMARY KEY, value TEXT NOT NULL);
       CREATE TABLE pending (number INTEGER PRIMARY KEY AUTOINCREMENT, history_table TEXT NOT NULL, row TEXT NOT NULL);
       INSERT INTO entries VALUES ('id', json_quote(hex(randomblob(16))))""",
)


class WorkingState(Sqlite):
    """A project's working state."""

    def __init__(self, project: Project) -> None:
        super().__init__(project, "working", MIGRATIONS, lazy=True)

    def get(self, key: str) -> Any:
        """The JSON value under a key, or None."""
        return next((from_json(row["value"]) for row in self.run("SELECT value FROM entries WHERE key = ?", key)), None)

    def put(self, key: str, value: object, rows: Iterable[tuple[str, Row]] = ()) -> None:
        """Set an entry, or with None remove it, and add rows for the history: all of that happens, or none."""
        with self.transaction():
            self.run("DELETE FROM entries WHERE key = ?", key)
            if value is not None:
                self.insert("entries", key=key, value=to_json(value, inf_nan_mode="null").decode())
            for table, row in rows:
                self.insert("pending", history_table=table, row=to_json(row, inf_nan_mode="null").decode())

    def add(self, rows: Iterable[tuple[str, Row]]) -> None:
        """Add rows for the history, each after the name of its table."""
        self.put("", None, rows)

    def pending(self, after: int, most: int) -> list[tuple[int, str, Row]]:
        """The oldest rows that wait for the history, each after its number and table."""
        rows = self.run("SELECT * FROM pending WHERE number > ? ORDER BY number LIMIT ?", after, most)
        return [(row["number"], row["history_table"], from_json(row["row"])) for row in rows]
