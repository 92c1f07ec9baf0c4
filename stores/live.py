"""A running night's status, in the working state: watching it does not open the history."""

from contextlib import suppress

from pydantic import BaseModel

from nightforge.errors import Unfinished
from nightforge.stores.history import KILLED, History
from nightforge.stores.project import Project
from nightforge.stores.working import WorkingState

MOST_LINES, LONGEST_LINE = 100, 2000


class Live(BaseModel):
    """A night's status at one moment."""

    running: bool = False
    stopping: bool = False
    """Whether it has been told to stop, and is waiting for its calls in flight."""
    doing: str = ""
    """Once it is over: finished, stopped, failed, cut short or could not start."""
    lines: list[str] = []
    iterations: int = 0
    max_iterations: int = 0
    score: float | None = None
    calls: int = 0
    max_calls: int | None = None
    cost_usd: float | None = 0.0
    budget: float | None = None


class LiveStatus:
    """An agent's running night, as other processes watch it and ask it to stop."""

    def __init__(self, project: Project, agent_id: str) -> None:
        self._project, self._agent_id = project, agent_id
        self._working = WorkingState(project)

    def write(self, live: Live) -> None:
        lines = [line[:LONGEST_LINE] + "..." * (len(line) > LONGEST_LINE) for line in live.lines[-MOST_LINES:]]
        with suppress(Unfinished):
            self._working.put(f"live/{self._agent_id}", live.model_copy(update={"lines": lines}))

    def read(self) -> Live:
        if self._stored().running and not self._project.is_working_on(self._agent_id):
            self._close_killed()
        live = self._stored()
        return live.model_copy(update={"stopping": live.running and (live.stopping or self.stop_asked())})

    def _stored(self) -> Live:
        return Live.model_validate(self._working.get(f"live/{self._agent_id}") or {})

    def _close_killed(self) -> None:
        """A killed night leaves `running` set. Only the history knows what its calls in flight may have cost."""
        live, history = self._stored(), History(self._project)
        if live.running:  # else it has just ended by itself
            live.running, live.doing = False, "cut short"
            live.lines += [KILLED, "Calls that were in flight count at the most that they could cost."]
            with suppress(Unfinished):
                for night in [night for night in history.nights(self._agent_id) if night.status == "running"][-1:]:
                    for spent in history.spend(night.id).values():
                        live.calls, live.cost_usd = spent.calls, spent.cost_usd
            self.write(live)

    def ask_to_stop(self) -> None:
        self._working.put(f"stop/{self._agent_id}", True)

    def stop_asked(self) -> bool:
        return bool(self._working.get(f"stop/{self._agent_id}"))

    def forget_stop(self) -> None:
        """A request to stop an earlier night does not hold for the one that begins."""
        self._working.put(f"stop/{self._agent_id}", None)
