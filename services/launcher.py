"""Starting and stopping a night from a server. The night is a process of its own, and outlives the server."""

import os
import subprocess
import sys
import threading
from dataclasses import fields
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from nightforge.environment import is_secret
from nightforge.errors import Refused
from nightforge.services.project_view import AgentView
from nightforge.settings import NightSettings
from nightforge.stores.live import Live, LiveStatus


class NightRequest(BaseModel):
    """What a remote person may choose. Nothing in it names a command, a model or an address."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    budget: float = Field(ge=0)
    max_iterations: int | None = Field(None, ge=1)
    max_calls: int | None = Field(None, ge=1)
    review: bool | None = None


def last_options(view: AgentView) -> dict[str, object]:
    """Those of the agent's last night, without the ones that belong to that night alone or that the spec sets."""
    query = "SELECT settings FROM nights WHERE agent_id = ? ORDER BY started_at DESC LIMIT 1"
    last: dict[str, object] = next((row["settings"] for row in view.reader.select(query, view.agent_id)), {})
    if view.spec.config.feedback:
        last.pop("feedback", None)
    return {f.name: last.get(f.name, f.default) for f in fields(NightSettings) if f.name not in ("seed", "until")}


class Launcher:
    """Starts nights as child processes, and reports on or stops any night."""

    def __init__(self) -> None:
        self._nights: dict[Path, subprocess.Popen[bytes]] = {}
        self._stopped: set[Path] = set()
        self._lock = threading.Lock()

    def start(self, view: AgentView, request: NightRequest, with_keys: bool = True) -> None:
        """Without `with_keys`, the night has only those of its own project's .env."""
        options = last_options(view) | request.model_dump(exclude_none=True)
        flags = [
            f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
            for name, value in options.items()
            if value is not None and value is not False
        ]
        ours = ("PREFECT_API", "NIGHTFORGE_NOTIFY")
        env = {n: v for n, v in os.environ.items() if with_keys or not (is_secret(n) or n.startswith(ours))}
        with self._lock:
            if self._is_ours(view) or view.project.is_working_on(view.agent_id):
                raise Refused("conflict", f"A night is already running on {view.agent_id}.")
            self._stopped.discard(view.folder)
            LiveStatus(view.project, view.agent_id).write(Live())
            with self._log(view).open("wb") as log:
                self._nights[view.folder] = subprocess.Popen(
                    [sys.executable, "-P", "-m", "nightforge.cli", "run", f"--agent={view.folder}", *flags],
                    cwd=view.project.root,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=log,
                    start_new_session=True,
                )

    def stop(self, view: AgentView) -> None:
        """Whoever started it."""
        if self._is_ours(view):
            self._stopped.add(view.folder)
            self._nights[view.folder].terminate()
        elif view.project.is_working_on(view.agent_id):
            LiveStatus(view.project, view.agent_id).ask_to_stop()
        else:
            raise Refused("conflict", f"No night is running on {view.agent_id}.")

    def status(self, view: AgentView) -> Live:
        """A night that has said nothing yet is starting or, if it has ended, could not start."""
        alive, live = self._is_ours(view), LiveStatus(view.project, view.agent_id).read()
        if alive and not live.running:
            return live.model_copy(update={"running": True, "doing": "closing" if live.doing else "starting"})
        if not live.doing and view.folder in self._stopped:
            return Live(doing="stopped")
        if not live.doing and view.folder in self._nights:
            return Live(doing="could not start", lines=self._log(view).read_text(errors="replace").splitlines()[-20:])
        return live

    def _is_ours(self, view: AgentView) -> bool:
        return view.folder in self._nights and self._nights[view.folder].poll() is None

    def _log(self, view: AgentView) -> Path:
        return view.project.state("live") / f"{view.agent_id}.log"
