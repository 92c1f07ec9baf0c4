"""A running night's status, in a small file: watching it takes no lock and opens no database."""

from __future__ import annotations

import time
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from nightforge.stores.project import Project

MOST_LINES = 100


class Live(BaseModel):
    running: bool = False
    doing: str = ""
    lines: list[str] = []
    iterations: int = 0
    max_iterations: int = 0
    score: float | None = None
    calls: int = 0
    cost_usd: float | None = 0.0
    budget: float | None = None


class LiveFile:
    def __init__(self, project: Project, agent_id: str) -> None:
        self._project, self._agent_id, self._since = project, agent_id, time.time()

    def write(self, live: Live) -> None:
        with suppress(OSError):
            draft = self._path("draft")
            draft.write_text(live.model_copy(update={"lines": live.lines[-MOST_LINES:]}).model_dump_json(), "utf-8")
            draft.replace(self._path("json"))

    def read(self) -> Live:
        """A night that was killed left `running` set, and its lock free."""
        try:
            live = Live.model_validate_json(self._path("json").read_bytes())
        except (OSError, ValueError):
            return Live()
        if live.running and not self._project.is_working_on(self._agent_id):
            return live.model_copy(update={"running": False, "doing": "cut short; starting it again resumes it"})
        return live

    def ask_to_stop(self) -> None:
        self._path("stop").write_text(str(time.time()))

    def stop_asked(self) -> bool:
        """Since this object was made."""
        try:
            return float(self._path("stop").read_text()) >= self._since
        except (OSError, ValueError):
            return False

    def _path(self, suffix: str) -> Path:
        return self._project.state("live") / f"{self._agent_id}.{suffix}"
