"""An agent that is a program: a task on stdin, an answer on stdout."""

import json
import os
import shlex
from pathlib import Path

from pydantic import Field

from nightforge.adapters.agents.protocol import read_json_answer
from nightforge.adapters.base import Adapter, Host
from nightforge.adapters.process import run_process
from nightforge.agent import Output, Task
from nightforge.errors import BadInput, agent_error
from nightforge.files import shown
from nightforge.spec.config import Strict


class _Settings(Strict):
    subprocess_command: str | list[str] = Field(min_length=1)
    subprocess_cwd: str | None = None
    subprocess_timeout_seconds: float = Field(120, gt=0)


class SubprocessAgent(Adapter):
    """Starts the owner's program once for each run."""

    works_in_folder = True

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._settings = settings = host.spec.settings(_Settings)
        command, where = settings.subprocess_command, shown(host.spec.path)
        try:
            self._command = shlex.split(command) if isinstance(command, str) else command
        except ValueError as error:
            raise BadInput(f"{where}: subprocess_command: {error}. Write it as a list.") from None
        self._cwd = host.find(settings.subprocess_cwd, Path.is_dir) if settings.subprocess_cwd else None
        if settings.subprocess_cwd and not self._cwd:
            raise BadInput(f"{where}: subprocess_cwd {settings.subprocess_cwd} is not a folder. Check it.")
        self.default_workspace = None if self._cwd else host.folder
        copied = host.copied if host.spec.config.workspace else host.folder
        if (
            (source := host.spec.source_path)
            and not host.spec.placed
            and (self._cwd or not source.is_relative_to(copied))
        ):
            self.warnings.append(
                f"{where}: edits reach the program only in the `spec` on its stdin. If it reads {shown(source)} "
                "itself, name that file under `parts` instead of `source`."
            )
        if host.spec.placed:
            self.default_workspace, self.reads_parts_from_files = host.root, True
            beside = all(path.is_relative_to(host.folder) for path in host.spec.part_files)
            self._cwd = self._cwd or (host.folder if beside and not host.spec.config.workspace else host.copied)

    async def run(self, task: Task) -> Output:
        imports = [*filter(None, [os.environ.get("PYTHONPATH"), str(self.host.root)])]
        command = self._command if self._cwd else [self._located(word, task) for word in self._command]
        cwd = self._cwd or task.folder
        if self.reads_parts_from_files:
            imports = [*self.host.import_path(task), *imports[:-1]]
            command, cwd = [self._in_copy(word, cwd, task) for word in command], self.host.in_copy(cwd, task)
        own = {
            "NIGHTFORGE_RUN_DIR": str(task.folder),
            "PYTHONPATH": os.pathsep.join(imports),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        finished = await run_process(
            command,
            json.dumps(task.payload()),
            self._settings.subprocess_timeout_seconds,
            cwd,
            self.host.environment.everything() | own,
        )
        if finished.status:
            raise agent_error(f"the agent {finished.complaint}", finished.stderr.strip().rpartition("\n")[2])
        printed = finished.stdout.strip()
        last = printed.rpartition("\n")[2]  # a one-line answer may follow what the program logs
        return read_json_answer(last if last.startswith("{") and last.endswith("}") else printed)

    def _in_copy(self, word: str, cwd: Path, task: Task) -> str:
        """A path of the project, as the run's copy has it. One that was not copied, such as .venv, stays outside."""
        if not {"/", "."} & set(word) or len(word) > 255:
            return word
        places = (place / word for place in (cwd, *self.host.places))
        return next((str(self.host.in_copy(place, task)) for place in places if place.exists()), word)

    def _located(self, word: str, task: Task) -> str:
        """A path that leads out of the run's folder is taken from the agent's folder, or the project's root."""
        if (
            not {"/", "."} & set(word)
            or len(word) > 255
            or (not word.startswith("..") and (task.folder / word).exists())
        ):
            return word
        return str(self.host.find(word, Path.exists) or word)
