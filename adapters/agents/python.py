"""An agent that is a Python function."""

import inspect

from nightforge.adapters.agents.app import App
from nightforge.adapters.agents.protocol import read_answer
from nightforge.adapters.base import Adapter, Host
from nightforge.adapters.functions import call_function
from nightforge.agent import Output, Task
from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.spec.config import Strict
from nightforge.user_code import find_module_file, parameters_of

OFFERED = ("prompt", "system", "messages", "spec", "context", "folder", "files")


class _Settings(Strict):
    python_function: str


class PythonAgent(Adapter):
    """Calls the owner's function with the arguments that it names."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        reference = host.spec.settings(_Settings).python_function
        self._app = App(host, reference) if _reads_own_files(host, reference) else None
        if self._app:
            self.default_workspace, self.reads_parts_from_files = host.root, True
            return
        self._function = host.load(reference)
        parameters = inspect.signature(self._function).parameters.values() if callable(self._function) else ()
        takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        self._wanted = [name for name in OFFERED if takes_all or name in (p.name for p in parameters)]
        self.takes_attachments = bool({"files", "folder"} & set(self._wanted))
        unknown = [
            p.name for p in parameters if p.name not in OFFERED and p.default is p.empty and p.kind < p.VAR_KEYWORD
        ]
        if unknown or not {"system", "spec", "folder"} & set(self._wanted):
            raise BadInput(
                f"{shown(host.spec.path)}: {reference} must be a function that takes `system` or `spec`, so that edits "
                f"reach it, and needs nothing but: {', '.join(OFFERED)}. Or name the files that it reads under `parts`."
            )
        if "spec" not in self._wanted and (unread := [name for name in host.spec.parts if name in host.spec.spans]):
            self.warnings.append(f"{reference} takes no `spec`, so no edit of [{unread[0]}] would reach it.")

    async def run(self, task: Task) -> Output:
        offered = task.arguments()
        if self._app:
            return await self._app.run(task, offered)
        answer = await call_function(self._function, {name: offered[name] for name in self._wanted}, self.host.timeout)
        return read_answer(answer if isinstance(answer, dict) else {"output": answer})

    async def close(self) -> None:
        if self._app:
            await self._app.close()


def _reads_own_files(host: Host, reference: str) -> bool:
    """Whether the function may read parts from the app's files, or can get its `source` in no other way."""
    spec, (module, _, name) = host.spec, reference.partition(":")
    file = find_module_file(module, host.places) if spec.source_path else None
    takes = parameters_of(file, name) if file else set()
    return bool(spec.placed or (takes and not {"system", "spec", "folder", "**"} & takes))
