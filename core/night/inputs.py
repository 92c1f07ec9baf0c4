"""The start of a night: resume the one that was cut short, or begin a new one."""

from __future__ import annotations

import random
import uuid
from dataclasses import asdict, dataclass
from datetime import timedelta
from pathlib import Path

from pydantic_core import from_json, to_json

from nightforge.environment import scrub
from nightforge.results import now
from nightforge.scoring.agent import LoadedAgent
from nightforge.settings import NightSettings
from nightforge.stores import eval_log
from nightforge.stores.checkpoint import Checkpoint, NightState, recover
from nightforge.stores.history import History, NightRecord
from nightforge.stores.keys import signing_key
from nightforge.stores.project import locate
from nightforge.stores.publisher import Publisher
from nightforge.stores.repo import Repo

RESUME_WITHIN = timedelta(hours=12)
"""After this long the provider may have changed, and the next scheduled night deserves a budget of its own."""


@dataclass
class NightInputs:
    setup: LoadedAgent
    history: History
    repo: Repo
    publisher: Publisher
    state: NightState
    record: NightRecord
    earlier: list[NightRecord]
    resumed: bool


def check_night(agent: str | Path | None, settings: NightSettings) -> Path:
    """The agent's folder. Raises what a night would raise at its start, without waiting for Prefect."""
    folder, project, agent_id = locate(agent)
    Repo(project)
    with project.working_on(agent_id):
        open_night(folder, settings)
    return folder


def open_night(folder: Path, settings: NightSettings) -> NightInputs:
    """The caller holds the agent's lock. Nothing of the new night is saved yet."""
    _, project, agent_id = locate(folder)
    repo, history = Repo(project), recover(project, agent_id)
    setup = LoadedAgent(folder, settings)
    setup.check_night(settings)
    signing_key(project)
    publisher = Publisher(repo, history, folder, agent_id)
    spec, destination = publisher.begin(setup.spec, settings.review)
    texts, nights = (spec.text, spec.source_text), history.nights(agent_id)
    written = from_json(scrub(to_json(asdict(settings)).decode()))
    state = Checkpoint(history, agent_id).load()
    record = next((night for night in nights if state and night.id == state.night_id), None)
    alike = record and all(record.settings.get(name) == value for name, value in written.items() if "judge" in name)
    if state and record and alike and record.status != "finished" and state.suite == setup.suite.digest:
        was = state.destination
        # A night that moved to the review branch goes on there, as long as nobody has approved or rejected it.
        moved = was.aside and was.why_aside and repo.tip(was.ref) == was.base and not repo.reaches("HEAD", was.base)
        if (moved or state.current == texts) and now() - state.saved_at < RESUME_WITHIN:
            state.destination = was if moved else destination
            record = record.model_copy(update={"status": "running", "settings": written})
            return NightInputs(setup, history, repo, publisher, state, record, nights, resumed=True)
    logged = eval_log.last_logged(publisher.log(destination))
    state = NightState(
        night_id=uuid.uuid4().hex[:12],
        seed=random.getrandbits(32) if settings.seed is None else settings.seed,
        suite=setup.suite.digest,
        first=texts,
        current=texts,
        destination=destination,
        last_number=max(history.last_iteration(agent_id), spec.config.loop_iterations, logged),
        saved_at=now(),
    )
    record = NightRecord(
        id=state.night_id,
        agent_id=agent_id,
        status="running",
        started_at=now(),
        settings=written,
        suite=state.suite,
        first_spec=spec.digest,
        last_spec=spec.digest,
        spec_size=spec.size,
    )
    return NightInputs(setup, history, repo, publisher, state, record, nights, resumed=False)
