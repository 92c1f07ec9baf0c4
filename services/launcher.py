"""Starting and stopping a night from a server. The night is a process of its own, and outlives the server."""

import os
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from nightforge.environment import is_secret
from nightforge.errors import BadInput, Refused
from nightforge.night.failures import safe_to_show
from nightforge.night.resuming import UnfinishedNight
from nightforge.services.project_view import AgentView
from nightforge.settings import NightSettings
from nightforge.stores.history import History
from nightforge.stores.live import Live, LiveStatus
from nightforge.stores.publisher import Publisher
from nightforge.suite import Suite

Options = dict[str, Any]
_DEFAULTS: Options = {setting.name: setting.default for setting in fields(NightSettings)}


class NightRequest(BaseModel):
    """What a remote person may choose. Nothing in it names a command, a model or an address."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    budget: float = Field(ge=0)
    max_iterations: int | None = Field(None, ge=1)
    max_calls: int | None = Field(None, ge=1, description="null lifts the last night's cap.")
    review: bool | None = None
    same_options: bool = Field(True, description="Whether the last night's other options hold, or the defaults.")

    def over(self, last: Options) -> Options:
        """The options of the night that is asked for, given the last night's."""
        kept = {name: value for name, value in last.items() if self.same_options or name in NightRequest.model_fields}
        given = self.model_dump(exclude_unset=True, exclude={"same_options"})
        return kept | {name: value for name, value in given.items() if value is not None or name == "max_calls"}


class NextNight(BaseModel):
    """All that would apply to a night started or resumed now."""

    budget: float
    max_iterations: int
    max_calls: int | None
    review: bool
    other_options: list[str]
    """Those of the last night that are not defaults, as flags of `run`."""
    unfinished: str | None
    """How far the last night got and what it spent, if it was cut short."""
    not_resumable: str | None
    """Why that night cannot be resumed, if it cannot."""


def next_night(view: AgentView) -> NextNight:
    options = _last_options(view)
    found = _unfinished(view, options)
    return NextNight(
        **options,
        other_options=_flags({name: value for name, value in options.items() if name not in NightRequest.model_fields}),
        unfinished=found.progress if found else None,
        not_resumable=found.obstacle if found else None,
    )


def _last_options(view: AgentView) -> Options:
    """Those of the last night that began, without the ones that belong to that night alone or that the spec sets."""
    query = "SELECT settings FROM nights WHERE agent_id = ? AND suite != '' ORDER BY started_at DESC LIMIT 1"
    last: Options = next((row["settings"] for row in view.reader.select(query, view.agent_id)), {})
    dropped = ["seed", "until", "fresh", *["feedback"] * bool(view.spec.config.feedback)]
    return {name: last.get(name, default) for name, default in _DEFAULTS.items() if name not in dropped}


def _flags(options: Options) -> list[str]:
    return [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in options.items()
        if value != _DEFAULTS[name]
    ]


def _unfinished(view: AgentView, options: Options) -> UnfinishedNight | None:
    with suppress(BadInput):  # no night starts either, and that attempt says why
        publisher = Publisher(History(view.project), view.spec, options["review"])
        if publisher.store.load():
            return UnfinishedNight.find(publisher, Suite.load(view.folder).digest, options)
    return None


class Launcher:
    """Starts nights as child processes, and reports on or stops any night."""

    def __init__(self) -> None:
        self._nights: dict[Path, subprocess.Popen[bytes]] = {}
        self._stopped: set[Path] = set()
        self._lock = threading.Lock()

    def start(self, view: AgentView, request: NightRequest, with_keys: bool = True) -> None:
        """Start a new night. Without `with_keys`, it has only those of its own project's .env."""
        self._launch(view, request.over(_last_options(view)) | {"fresh": True}, with_keys)

    def resume(self, view: AgentView, request: NightRequest, with_keys: bool = True) -> None:
        """Go on with the night that was cut short. What it has spent counts against the request's caps."""
        self._refuse_if_running(view)
        options = request.over(_last_options(view))
        if not (found := _unfinished(view, _DEFAULTS | options)):
            raise Refused("conflict", f"{view.agent_id} has no night that can be resumed. Start a new one.")
        if found.obstacle:
            raise Refused("conflict", f"The last night cannot be resumed, since {found.obstacle}. Start a new one.")
        if problem := found.shortfall(options["budget"], options["max_calls"]):
            raise Refused("invalid", f"{problem} Raise the cap, or start a new night.")
        self._launch(view, options, with_keys)

    def _refuse_if_running(self, view: AgentView) -> None:
        if self._is_ours(view) or view.project.is_working_on(view.agent_id):
            raise Refused("conflict", f"A night is already running on {view.agent_id}.")

    def _launch(self, view: AgentView, options: Options, with_keys: bool) -> None:
        ours = ("PREFECT_API", "NIGHTFORGE_NOTIFY")
        env = {n: v for n, v in os.environ.items() if with_keys or not (is_secret(n) or n.startswith(ours))}
        with self._lock:
            self._refuse_if_running(view)
            self._stopped.discard(view.folder)
            LiveStatus(view.project, view.agent_id).write(Live())
            with self._log(view).open("wb") as log:
                self._nights[view.folder] = subprocess.Popen(
                    [sys.executable, "-P", "-m", "nightforge.cli", "run", f"--agent={view.folder}", *_flags(options)],
                    cwd=view.project.root,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                    start_new_session=True,
                )

    def stop(self, view: AgentView) -> None:
        """Whoever started it. Asking again changes nothing."""
        live = LiveStatus(view.project, view.agent_id)
        with self._lock:
            if not (self._is_ours(view) or view.project.is_working_on(view.agent_id)):
                raise Refused("conflict", f"No night is running on {view.agent_id}.")
            live.ask_to_stop()
            if self._is_ours(view) and view.folder not in self._stopped:
                self._stopped.add(view.folder)
                if not live.read().doing:  # it is still loading, and would not see the request
                    self._nights[view.folder].terminate()

    def status(self, view: AgentView) -> Live:
        """A night that has said nothing yet is starting or, if it has ended, could not start."""
        alive, live = self._is_ours(view), LiveStatus(view.project, view.agent_id).read()
        if alive and not live.running:
            doing, stopping = "closing" if live.doing else "starting", view.folder in self._stopped
            return live.model_copy(update={"running": True, "stopping": stopping, "doing": doing})
        if not live.doing and view.folder in self._stopped:
            return Live(doing="stopped", lines=["It had not yet begun, and spent nothing."])
        if not live.doing and view.folder in self._nights:
            said = safe_to_show(self._log(view).read_text(errors="replace"), view.folder)
            return Live(doing="could not start", lines=said.splitlines()[-20:])
        return live

    def _is_ours(self, view: AgentView) -> bool:
        return view.folder in self._nights and self._nights[view.folder].poll() is None

    def _log(self, view: AgentView) -> Path:
        return view.project.state("live") / f"{view.agent_id}.log"
