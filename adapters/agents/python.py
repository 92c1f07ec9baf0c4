"""An agent that is a Python function."""

from __future__ import annotations

import inspect
from typing import Any

from nightforge.adapters.agents.protocol import read_answer
from nightforge.adapters.base import Adapter, Host
from nightforge.adapters.functions import call_function
from nightforge.agent import Output, Task
from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.spec.config import Strict

OFFERED = ("prompt", "system", "messages", "spec", "context", "folder", "files")


class _Settings(Strict):
    python_function: str


class PythonAgent(Adapter):
    """Calls the owner's function with the arguments that it names."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        reference = host.spec.settings(_Settings).python_function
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
                f"reach it, and needs nothing but: {', '.join(OFFERED)}"
            )

    async def run(self, task: Task) -> Output:
        messages = [{"role": message.role, "content": message.text} for message in task.messages]
        offered: dict[str, Any] = task.payload() | {"system": task.system, "messages": messages, "folder": task.folder}
        attached = task.conversation[-1].attachments
        offered["files"] = [{"name": one.name, "media_type": one.media_type, "data": one.read()} for one in attached]
        answer = await call_function(self._function, {name: offered[name] for name in self._wanted}, self.host.timeout)
        return read_answer(answer if isinstance(answer, dict) else {"output": answer})
