"""What `nightforge doctor` looks at."""

import asyncio
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from nightforge.adapters.coding.cli import installed
from nightforge.adapters.registry import takes_edits
from nightforge.environment import scrub
from nightforge.errors import BadInput, NightforgeError
from nightforge.files import shown
from nightforge.money.meter import Meter
from nightforge.scoring.agent import LoadedAgent
from nightforge.scoring.harness import Harness
from nightforge.scoring.preflight import Preflight
from nightforge.settings import NightSettings
from nightforge.stores.history import History
from nightforge.stores.prefect_server import project_server
from nightforge.stores.project import Project, agent_folders, find_agent
from nightforge.stores.repo import Repo
from nightforge.text import count, dollars


@dataclass(frozen=True)
class Finding:
    """One line of `doctor`'s output."""

    status: Literal["ok", "note", "fault"]
    subject: str
    detail: str


def examine(agent: str | None, settings: NightSettings, live: Meter | None = None) -> Iterator[Finding]:
    """With a meter, each agent that is in order also gets a night's preflight check, paid from that meter."""
    folders = [find_agent(agent)] if agent else agent_folders(Project.around(Path.cwd()).root)
    project = Project.around(folders[0] if folders else Path.cwd())
    yield _try("git", _git)
    yield _try("Prefect", lambda: _prefect(project))
    yield _try("history", lambda: _history(project))
    if find_spec("torch") and find_spec("transformers"):
        yield Finding("ok", "local models", "installed")
    else:
        yield Finding("note", "local models", 'not installed. In a clone of Nightforge, run: pip install ".[local]"')
    present = [name for name, path in installed().items() if path]
    yield Finding("ok" if present else "note", "coding CLIs", ", ".join(present) or "none is on PATH")
    if not folders:
        yield Finding("note", "agents", "none here. Start one: nightforge init agents/NAME")
    ids: dict[str, Path] = {}
    for folder in folders:
        yield from _agent(folder, ids, settings, live)


def _try(subject: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding("ok", subject, check())
    except NightforgeError as error:
        return Finding("fault", subject, str(error))


def _git() -> str:
    if not (path := shutil.which("git")):
        raise BadInput("not on PATH. Install it, for example with: apt-get install git")
    return path


def _prefect(project: Project) -> str:
    from nightforge.flows.connection import configured_url, connected

    if url := configured_url():
        with connected(project):
            return f"the configured server at {scrub(url)} answers"
    address = project_server(project)
    return f"this project's server is at {address.url}" if address else "each night starts a temporary server"


def _history(project: Project) -> str:
    """Reads every row, since a damaged part of the file shows only then."""
    history = History(project)
    for table in history.select("SELECT table_name FROM duckdb_tables()"):
        history.select(f"SELECT max(hash(whole)) FROM {table['table_name']} whole")
    rows = history.select("SELECT count(*) AS nights FROM nights")
    return count(rows[0]["nights"] if rows else 0, "night")


def _agent(folder: Path, ids: dict[str, Path], settings: NightSettings, live: Meter | None) -> Iterator[Finding]:
    subject = shown(folder)
    try:
        loaded = LoadedAgent(folder, settings)
        spec, suite, warnings = loaded.spec, loaded.suite, loaded.warnings
    except NightforgeError as error:
        yield Finding("fault", subject, str(error))
        return

    def models() -> str:
        if takes_edits(spec.config.framework):
            loaded.check_night(settings)
        elif live:
            loaded.require_prices(loaded.models_for((*suite.training, *suite.held_out)), "or leave --live out")
        runs_on = spec.config.framework if loaded.adapter else loaded.target()
        return f"{runs_on}, {count(len(suite.training), 'training case')}, {len(suite.held_out)} held out"

    def committed() -> str:
        Repo(loaded.project).require_committed(spec.files)
        return "the spec is committed"

    yield (callable_models := _try(subject, models))
    yield _try(subject, committed)
    if live and callable_models.status == "ok":
        yield from asyncio.run(_live(loaded, settings, live))
    if (twin := ids.setdefault(spec.agent_id, folder)) != folder:
        yield Finding("fault", subject, f"{shown(twin)} has the agent_id {spec.agent_id} too. Change one of them.")
    if not suite.held_out:
        yield Finding("note", subject, 'no case is held out, so no gain can be confirmed. Mark some "held_out": true.')
    yield from (Finding("note", subject, warning) for warning in warnings)


async def _live(loaded: LoadedAgent, settings: NightSettings, meter: Meter) -> list[Finding]:
    subject, harness = shown(loaded.folder), Harness(loaded, meter, reuse=False)
    check, findings, cases = Preflight(harness, settings), [], loaded.suite.training or loaded.suite.held_out
    if loaded.adapter and loaded.adapter.can_propose:
        cases = ()
        findings.append(Finding("note", subject, "a coding agent may cost dollars a run. Try it: nightforge test"))
    try:
        await check.run(cases)
    except NightforgeError as error:
        findings.append(Finding("fault", subject, str(error)))
    finally:
        await harness.close()
    if check.runs and all(case_run.run.failure == "no_answer" for case_run in check.runs):
        findings.append(Finding("fault", subject, f"the agent gave no answer: {check.runs[0].run.error}"))
    if check.stopped:
        problem = f"the next call could pass the cap of {dollars(meter.budget)}, so the check stopped. Raise --budget."
        findings.append(Finding("fault", subject, problem))
    return [*(Finding("ok", subject, f"the {name} answers") for name in check.passed), *findings]
