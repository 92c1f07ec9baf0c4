"""The records of nights that do not finish, so that the morning shows what became of them."""

import asyncio
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

from nightforge.environment import scrub, scrub_all
from nightforge.errors import BadInput, Interrupted, NightforgeError
from nightforge.results import now
from nightforge.settings import NightSettings
from nightforge.spec.document import Spec
from nightforge.stores.history import KILLED, History, NightRecord
from nightforge.stores.live import Live, LiveStatus
from nightforge.stores.project import Project
from nightforge.suite import UNREADABLE_EVALS, Suite


def cut_short(record: NightRecord, error: BaseException) -> NightRecord:
    """The record of a night that this error ended. A stop that somebody asked for is no failure."""
    stopped = isinstance(error, Interrupted | asyncio.CancelledError | KeyboardInterrupt)
    reason = str(error) if isinstance(error, NightforgeError) else f"{type(error).__name__}: {error}"
    ended = {"status": "interrupted", "ended_at": now(), "error": None if stopped else scrub(reason)}
    return record.model_copy(update=ended)


def abandoned(record: NightRecord) -> NightRecord:
    """The record of an unfinished night that will never be resumed."""
    error = KILLED if record.status == "running" else record.error
    return record.model_copy(update={"status": "abandoned", "error": error})


@contextmanager
def recording_refusal(folder: Path, settings: NightSettings) -> Iterator[None]:
    """Record a night that cannot even start as failed, since nobody watches a scheduled one."""
    try:
        yield
    except NightforgeError as error:
        with suppress(NightforgeError, OSError):
            spec = Spec.load(folder)
            record = NightRecord(
                id=uuid.uuid4().hex[:12],
                agent_id=spec.agent_id,
                status="abandoned",
                error=safe_to_show(str(error), folder),
                started_at=now(),
                ended_at=now(),
                settings=scrub_all(asdict(settings)),
                suite="",
                first_spec=spec.digest,
                last_spec=spec.digest,
                spec_size=spec.size,
            )
            project = Project.around(folder)
            History(project).save(record)
            LiveStatus(project, spec.agent_id).write(Live(doing="could not start", lines=[record.error or ""]))
        raise


def safe_to_show(refusal: str, folder: Path) -> str:
    """Why a night could not start. If the suite cannot be read, that may quote a held-out case, which no page shows."""
    try:
        Suite.load(folder)
    except BadInput:
        return UNREADABLE_EVALS
    return scrub(refusal)
