"""Exporting and pruning the history."""

from datetime import timedelta
from pathlib import Path
from typing import Literal, get_args

from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.results import now
from nightforge.stores.database import Database, quoted

Table = Literal["nights", "iterations", "runs", "verdicts", "calls"]
Format = Literal["csv", "parquet"]
_OLD = """agent_id = coalesce($1, agent_id) AND made_at < $2::TIMESTAMP
          AND coalesce(night_id, '') NOT IN (SELECT id FROM nights WHERE status IN ('running', 'interrupted'))"""


def export_table(database: Database, table: Table, form: Format, path: Path, agent_id: str | None = None) -> None:
    """In a CSV, text that a spreadsheet would run as a formula gets an apostrophe before it."""
    with database.connect() as connection:
        described = connection.table(table)
        columns = [
            f"""regexp_replace("{name}", '^(\\s*[-=+@]|[\\t\\r])', '''\\1') AS "{name}" """
            if form == "csv" and str(kind) == "VARCHAR"
            else f'"{name}"'
            for name, kind in zip(described.columns, described.types, strict=True)
        ]
        query = f"SELECT {', '.join(columns)} FROM {table} WHERE agent_id = coalesce(?, agent_id)"
        connection.execute(f"COPY ({query}) TO {quoted(path)} (FORMAT {form})", [agent_id])


def export(database: Database, folder: Path, form: Format, agent_id: str | None) -> list[Path]:
    paths = {table: folder.resolve() / f"{table}.{form}" for table in get_args(Table)}
    if taken := next((path for path in (folder, *paths.values()) if path.is_file()), None):
        raise BadInput(f"{shown(taken)} exists already. Export to another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for table, path in paths.items():
        export_table(database, table, form, path, agent_id)
    return list(paths.values())


def prune(database: Database, days: float, agent_id: str | None) -> int:
    """Erase old prompts, outputs and reasons. Decisions, verdicts and costs stay. Returns the runs that were emptied.

    A night that may yet be resumed is left whole.
    """
    given = [agent_id, (now() - timedelta(days=days)).isoformat()]
    with database.connect() as connection:
        connection.begin()
        connection.execute(
            f"""UPDATE verdicts SET reason = NULL WHERE reason IS NOT NULL
                AND run_key IN (SELECT key FROM runs GROUP BY key HAVING bool_and({_OLD}))""",
            given,
        )
        emptied = "prompt = NULL, output = NULL, details = NULL, reusable = false"
        ((runs,),) = connection.execute(
            f"UPDATE runs SET {emptied} WHERE details IS NOT NULL AND {_OLD}", given
        ).fetchall()
        connection.execute(f"DELETE FROM judgements WHERE {_OLD}", given)
        connection.execute(f"UPDATE iterations SET samples = '[]' WHERE {_OLD}", given)
        connection.commit()
    if runs:
        database.compact()
    return int(runs)
