"""Recording calls, runs and verdicts as they happen."""

import asyncio
from contextlib import suppress

from nightforge.errors import Busy
from nightforge.stores.working import Row, WorkingState

SYNC_TRIES = 3


class HistoryWriter:
    """Adds one agent's rows to the history, by way of the working state."""

    def __init__(self, working: WorkingState, agent_id: str, night_id: str | None = None) -> None:
        self.stamp: Row = {"agent_id": agent_id, "night_id": night_id, "iteration": None}
        """Added to every row."""
        self._working, self._unwritten, self._unsynced = working, list[tuple[str, Row]](), False

    def add(self, table: str, *rows: Row) -> None:
        """If the store is busy the rows wait for `flush`, so that no paid result is dropped."""
        self._unwritten += [(table, self.stamp | row) for row in rows]
        with suppress(Busy):
            self.flush()

    def flush(self) -> None:
        if self._unwritten:
            self._working.add(self._unwritten)
            self._unwritten, self._unsynced = [], True

    async def sync(self) -> None:
        """Make a night's rows survive a power cut. Calls that start together share one write to the disk."""
        await asyncio.sleep(0)
        for _ in range(SYNC_TRIES):  # the call is counted already, so it waits here rather than failing its task
            with suppress(Busy):
                self.flush()
        self.flush()
        if self._unsynced and self.stamp["night_id"]:
            self._unsynced = False
            self._working.sync()
