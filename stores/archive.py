"""Exporting the history."""

from pathlib import Path
from typing import Literal, get_args

from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.stores.database import Database, quoted

Table = Literal["nights", "iterations", "runs", "verdicts", "calls"]
Format = Literal["csv", "parquet"]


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
