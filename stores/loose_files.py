"""The migration into the working state of release 0.1.0's journal, checkpoint and marker files."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic_core import from_json

from nightforge.files import damaged
from nightforge.results import Iteration
from nightforge.stores.history import History
from nightforge.stores.working import Row


def import_loose_files(history: History, name: str) -> None:
    """Take in the project's files, and those of the agent or fleet with this name, whose lock the caller holds.

    Each is deleted once its content is stored, and a crash between the two does no harm.
    """
    home = history.path.parent
    own = (home / "nights" / f"{name}.{kind}" for kind in ("started", "json", "next"))
    for path in filter(Path.exists, (*sorted(home.glob("journal/*.jsonl")), home / "git/landing.json", *own)):
        # A journal's lock is held for as long as a process of that release still writes to it.
        writing = FileLock(path.with_name(f"{path.name.partition('.')[0]}.lock"), timeout=0)
        with history.project.lock("git"), suppress(FileNotFoundError, Timeout), writing:
            try:
                _import(path, history)
            except (ValueError, KeyError, TypeError) as error:
                raise damaged(path, error) from None
            history.working.sync()
            path.unlink()


def _import(path: Path, history: History) -> None:
    working, content = history.working, path.read_bytes()
    if path.suffix == ".jsonl":
        absorbed = history.select("FROM absorbed_journals WHERE name = ?", path.name)
        if not absorbed and not working.get(f"imported/{path.name}"):
            working.put(f"imported/{path.name}", True, _journal_rows(content))
    elif path.suffix == ".started":
        working.put(f"fleet/{path.stem}", content.decode().split())
    elif path.parent.name == "git":
        working.put("checkout", from_json(content))
    else:
        _import_night(path.stem, from_json(content), path.suffix == ".next", history)


def _journal_rows(content: bytes) -> Iterator[tuple[str, Row]]:
    for line in content.splitlines():
        with suppress(ValueError):  # a line that a crash tore
            table, row = from_json(line)
            yield _current(table, row)


def _current(table: str, row: Row) -> tuple[str, Row]:
    """An iteration gains the defaults of the fields that came later."""
    return table, Iteration.model_validate(row).model_dump() if table == "iterations" else row


def _import_night(agent_id: str, old: Row, half_saved: bool, history: History) -> None:
    """That release committed each edit at once, so the night goes on from its last commit, and scores it anew."""
    from nightforge.stores.repo import Repo

    place = old["destination"]
    if half_saved and old["landing"] and not Repo(history.project).reaches(place["ref"], old["landing"]):
        return
    if old["undone"]:
        history.set_fate(old["commits"], "reverted")
    new = {"agent_id": agent_id, "base": place["base"], "start": old["current"], "landing": None}
    new |= {"commits": [], "landed_unaudited": [] if old["undone"] else old["commits"]}
    rows = [_current("iterations", old["step"])] if half_saved and old["step"] else []
    history.working.put(f"night/{agent_id}", old | new, rows)
