"""An agent's batches at providers, and the replies that they gave, so that a resumed night pays for none twice."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from nightforge.errors import Busy
from nightforge.models import Reply
from nightforge.stores.working import Row, WorkingState


class BatchedCall(BaseModel):
    """One request in a batch. Its text is not stored."""

    key: str
    """The same when a resumed night makes this very call."""
    row: Row
    """Its row in the ledger, at its worst case."""


class StoredBatch(BaseModel):
    """A batch that the provider has accepted, and still holds."""

    id: str
    target: dict[str, Any]
    submitted_at: float
    calls: list[BatchedCall]
    """Empty once the results are read and booked."""


class _Entry(BaseModel):
    batches: list[StoredBatch] = []
    step: tuple[str | None, int | None] = (None, None)
    replies: list[tuple[str, Reply]] = []


class BatchStore:
    """One entry of the working state. The caller holds the agent's lock."""

    def __init__(self, working: WorkingState, agent_id: str) -> None:
        self._working, self._key = working, f"batches/{agent_id}"
        self._entry, self._rows = _Entry.model_validate(working.get(self._key) or {}), list[Row]()

    @property
    def batches(self) -> list[StoredBatch]:
        return list(self._entry.batches)

    def replies(self, night_id: str | None) -> list[tuple[str, Reply]]:
        """Those of this night's latest step, oldest first, each after the key of its call."""
        return list(self._entry.replies) if self._entry.step[0] == night_id else []

    def add(self, batch: StoredBatch) -> None:
        self._entry.batches.append(batch)
        self._save()

    def settle(self, batch: StoredBatch, rows: Iterable[Row], replies: list[tuple[str, Reply]]) -> None:
        """Book a batch's calls and keep its replies, in one transaction. They replace those of an earlier step."""
        entry, row = self._entry, batch.calls[0].row
        if replies and entry.step != (step := (row["night_id"], row["iteration"])):
            entry.step, entry.replies = step, []
        entry.replies += replies
        batch.calls = []
        self._rows += rows
        self._save()

    def remove(self, batch: StoredBatch) -> None:
        self._entry.batches.remove(batch)
        self._save()

    def drop_replies(self) -> None:
        if self._entry.replies:
            self._entry.replies = []
            self._save()

    def _save(self) -> None:
        """If the store is busy, the next change brings this one along."""
        entry = self._entry if self._entry.batches or self._entry.replies else None
        with suppress(Busy):
            self._working.put(self._key, entry, [("calls", row) for row in self._rows])
            self._rows = []
            self._working.sync()
