"""A running night's status, in the working state: watching it does not open the history."""

import time
from contextlib import suppress

from pydantic import BaseModel

from nightforge.errors import Unfinished
from nightforge.stores.project import Project
from nightforge.stores.working import WorkingState

MOST_LINES = 100


class Live(BaseModel):
    """A night's status at one moment."""

    running: bool = False
    doing: str = ""
    lines: list[str] = []
    iterations: int = 0
    max_iterations: int = 0
    score: float | None = None
    calls: int = 0
    cost_usd: float | None = 0.0
    budget: float | None = None


class LiveStatus:
    """An agent's running night, as other processes watch it and ask it to stop."""

    def __init__(self, project: Project, agent_id: str) -> None:
        self._project, self._agent_id, self._since = project, agent_id, time.time()
        self._working = WorkingState(project)

    def write(self, live: Live) -> None:
        with suppress(Unfinished):
            self._working.put(f"live/{self._agent_id}", live.model_copy(update={"lines": live.lines[-MOST_LINES:]}))

    def read(self) -> Live:
        """A night that was killed left `running` set, and its lock free."""
        live = Live.model_validate(self._working.get(f"live/{self._agent_id}") or {})
        if live.running and not self._project.is_working_on(self._agent_id):
            return live.model_copy(update={"running": False, "doing": "cut short; starting it again resumes it"})
        return live

    def ask_to_stop(self) -> None:
        self._working.put(f"stop/{self._agent_id}", time.time())

    def stop_asked(self) -> bool:
        """Whether anybody has asked since this object was made."""
        return bool((self._working.get(f"stop/{self._agent_id}") or 0) >= self._since)
