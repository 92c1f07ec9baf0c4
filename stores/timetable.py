"""A copy of the project's schedules, for readers that have no Prefect server."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

from cronsim import CronSim
from pydantic import BaseModel, TypeAdapter

from nightforge.files import write_atomically
from nightforge.stores.project import Project


class TimetableEntry(BaseModel):
    """When one schedule fires, and for which agents."""

    cron: str
    timezone: str
    folder: str
    """Of an agent or a fleet, from the project's root."""
    fleet: bool
    only: list[str]
    needs_up: bool

    def covers(self, project: Project, folder: Path, agent_id: str) -> bool:
        place = project.root / self.folder
        return folder.is_relative_to(place) and agent_id in (self.only or [agent_id]) if self.fleet else folder == place


_ENTRIES = TypeAdapter(list[TimetableEntry])


def next_run(cron: str, timezone: str | None) -> datetime:
    return next(CronSim(cron, datetime.now(ZoneInfo(timezone or "UTC"))))


def save_timetable(project: Project, timetable: Sequence[TimetableEntry]) -> None:
    with project.lock("timetable"):
        write_atomically(project.state() / "timetable.json", _ENTRIES.dump_json(list(timetable)))


def read_timetable(project: Project) -> list[TimetableEntry]:
    path = project.root / ".nightforge" / "timetable.json"
    return _ENTRIES.validate_json(path.read_bytes()) if path.exists() else []
