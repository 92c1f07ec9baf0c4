"""The owner's Python app as it is, run in a copy of the project that holds the parts under test."""

import asyncio
import json
import socket
import sys
from asyncio.subprocess import DEVNULL, Process
from contextlib import closing, suppress
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

from pydantic_core import to_json

from nightforge.adapters.agents import app_worker
from nightforge.adapters.agents.protocol import read_answer
from nightforge.adapters.base import Host
from nightforge.adapters.process import MAX_OUTPUT, end_process, start_process
from nightforge.adapters.providers.target import resolve
from nightforge.agent import Output, Task
from nightforge.environment import scrub
from nightforge.errors import AgentCrashed, AgentFailed, BadInput, CallFailed, agent_error
from nightforge.files import MEGABYTE, shown
from nightforge.models import Usage
from nightforge.text import one_line
from nightforge.user_code import find_module_file, import_root

LOADING_SECONDS = 300


class App:
    """Calls a function or graph through `app_worker`, which it starts at the first run."""

    def __init__(self, host: Host, reference: str, builds_graph: bool = False) -> None:
        self._host, self._reference, self._builds_graph = host, reference, builds_graph
        self._where = shown(host.spec.path)
        module, _, name = reference.partition(":")
        file = find_module_file(module, host.places)
        if not file or not name or not file.is_relative_to(host.copied):
            raise BadInput(f"{self._where}: {reference} must be FILE.py:FUNCTION, a file in {host.copied}. Check it.")
        self._home = import_root(file)
        dotted = ".".join(file.relative_to(self._home).with_suffix("").parts).removesuffix(".__init__")
        self._entry = f"{dotted}:{name}"
        self._worker: Process | None = None
        self._sees_calls = False
        self._scratch: TemporaryDirectory[str] | None = None
        self._libraries, self._loaded, self._starting = list[str](), False, asyncio.Lock()

    async def run(self, task: Task, offered: dict[str, Any]) -> Output:
        async with self._starting:
            if not self._worker or self._worker.returncode is not None:
                await self._start()
            if not self._loaded:
                await self._check(task)
        result = await self._ask(task, offered, self._host.timeout)
        if error := result.get("error"):
            raise agent_error(one_line(scrub(f"the agent raised {error}")), error)
        output = read_answer(result["answer"])
        told = output.cost_usd is not None or output.usage or self._host.spec.config.cost_per_run is not None
        return output if told else replace(output, cost_usd=self._cost(result["replies"]))

    async def close(self) -> None:
        if self._worker and self._scratch:
            await end_process(self._worker)
            self._scratch.cleanup()
        self._worker = None

    async def _start(self) -> None:
        await self.close()
        self._scratch = TemporaryDirectory(prefix="nightforge-")
        self._address = f"{self._scratch.name}/app"
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(self._address)
            listener.listen(socket.SOMAXCONN)
            self._worker = await start_process(
                [sys.executable, "-BP", app_worker.__file__, str(listener.fileno())],
                pass_fds=[listener.fileno()],
                cwd=self._scratch.name,
                env=self._host.environment.everything(),
                **dict.fromkeys(("stdin", "stdout", "stderr"), DEVNULL),
            )

    async def _check(self, task: Task) -> None:
        """Import the app once, which also tells the worker the libraries to import for all runs."""
        result = await self._ask(task, None, LOADING_SECONDS)
        if error := result.get("error"):
            raise BadInput(
                f"{self._where}: cannot load {self._reference}: {scrub(error)}. It runs in a copy of "
                f"{self._host.copied} without the files that git ignores, in the Python that runs Nightforge."
            )
        spec, taken = self._host.spec, {*result.get("parameters", ())}
        if not self._builds_graph and not {"spec", "system"} & taken and (unread := spec.prose_sections):
            raise BadInput(f"{self._where}: {self._reference} takes no `spec`, so never gets [{unread[0]}]. Remove it.")
        self._loaded = True

    async def _ask(self, task: Task, offered: dict[str, Any] | None, timeout: float) -> dict[str, Any]:
        request = {
            "entry": self._entry,
            "builds_graph": self._builds_graph,
            "folder": str(task.folder),
            "path": self._host.import_path(task, self._home),
            "originals": [str(path) for path in task.spec.files if path != task.spec.path],
            "libraries": self._libraries,
            "offered": offered,
        }
        self._libraries = []
        reader, writer = await asyncio.open_unix_connection(self._address, limit=2 * MAX_OUTPUT)
        try:
            with closing(writer):
                writer.write(to_json(request, bytes_mode="base64", fallback=str) + b"\n")
                await asyncio.wait_for(reader.readline(), LOADING_SECONDS)
                line = await asyncio.wait_for(reader.readline(), timeout)
        except TimeoutError:
            raise CallFailed(f"the function ran past its time-out of {timeout:g} s") from None
        except ValueError:
            raise AgentFailed(f"the output is longer than {MAX_OUTPUT // MEGABYTE} MB") from None
        if not line:
            raise AgentCrashed("the app's process ended without an answer")
        result: dict[str, Any] = json.loads(line)
        self._libraries += result["libraries"]
        if result["stale"]:
            raise BadInput(
                f"{self._where}: the app read {result['stale'][0]} itself and not the run's copy of it, so no edit "
                "would reach it. Have it find the file from __file__ or the working folder."
            )
        return result

    def _cost(self, replies: list[Any]) -> float | None:
        """Of the model calls that were seen, with cached tokens at no discount. None unless each has a known price."""
        self._sees_calls |= bool(replies)  # then a run without any, such as a canned answer, is free
        with suppress(BadInput, TypeError, AttributeError):
            return sum(self._price(reply["model"], reply["usage"]) for reply in replies) if self._sees_calls else None
        return None

    def _price(self, model: str, usage: dict[str, Any]) -> float:
        sent = usage.get("prompt_tokens") or usage.get("input_tokens") or 0
        made = usage.get("completion_tokens") or usage.get("output_tokens") or 0
        read, written = (usage.get(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
        if not (tariff := resolve(self._host.spec, self._host.environment, model).tariff):
            raise BadInput(f"The price of {model} is not known.")
        return tariff(Usage(sent + read + written, max(made, (usage.get("total_tokens") or 0) - sent), read, written))
