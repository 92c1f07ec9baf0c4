"""CrewAI: an Agent in the owner's interpreter. One worker process serves all runs, since its import takes seconds."""

import asyncio
import json
import sys
import uuid
from asyncio.subprocess import PIPE, Process
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nightforge.adapters.base import Adapter, Host
from nightforge.adapters.frameworks.common import model_call, require_chat, served
from nightforge.adapters.process import MAX_OUTPUT, end_process, start_process
from nightforge.adapters.providers import faults
from nightforge.adapters.providers.target import Target
from nightforge.agent import Output, Task
from nightforge.environment import scrub
from nightforge.errors import BadInput, NightforgeError, Transient, agent_error
from nightforge.files import shown
from nightforge.models import ToolCall, Usage
from nightforge.spec.config import Strict
from nightforge.text import one_line

WORKER = Path(__file__).with_name("crewai_worker.py")
PROVIDERS = ("anthropic", "openai")
START_SECONDS = 180
QUIET = {
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "OTEL_SDK_DISABLED": "true",
}
INSTALL = (
    'Give it an environment of its own: python3.13 -m venv .crew && .crew/bin/pip install "crewai[anthropic]", '
    "then set crewai_python: .crew/bin/python"
)


class _Settings(Strict):
    crewai_python: str = sys.executable
    crewai_role: str = "Assistant"
    crewai_goal: str = "Answer the request."
    crewai_backstory: str = ""
    crewai_tools: tuple[str, ...] = ()


class CrewAIAgent(Adapter):
    """A CrewAI agent, run by a worker process."""

    calls_the_model = True
    model_settings = ("temperature", "max_tokens")

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._settings = host.spec.settings(_Settings)
        served(host, host.target(host.spec), PROVIDERS)
        self._worker: Worker | None = None
        self._starting = asyncio.Lock()

    async def run(self, task: Task) -> Output:
        target, asked = model_call(self.host, served(self.host, self.host.target(task.spec), PROVIDERS), task)
        require_chat(self.host, target)
        llm: dict[str, Any] = {"provider": target.provider, "model": target.name, "base_url": target.base_url}
        llm |= {"api_key": self.host.key(target) or "none", "timeout": self.host.timeout, "max_retries": 0}
        if target.provider == "anthropic":  # its API takes no temperature
            llm["max_tokens"] = asked.max_tokens
        else:
            llm |= {target.limit_name: asked.max_tokens, "temperature": asked.temperature}
        job = {
            "llm": llm,
            "role": self._settings.crewai_role,
            "goal": self._settings.crewai_goal,
            "backstory": "\n\n".join(filter(None, [self._settings.crewai_backstory, task.system])),
            "messages": [{"role": message.role, "content": message.text} for message in task.messages],
        }
        async with self._starting:
            if not self._worker or self._worker.gone:
                await self.close()
                self._worker = Worker()
                await self._worker.start(self.host, self._settings)
            worker = self._worker
        answer = await worker.ask(job, self.host.timeout)
        usage = Usage(*answer["usage"])
        if "error" in answer:
            error = _failure(target, answer)
            if isinstance(error, Transient):
                error.maybe_billed |= usage != Usage()
            with self.host.quirks.learning(target, asked):
                raise error
        calls = tuple(ToolCall(**call) for call in answer["tool_calls"])
        return Output(answer["output"], calls, usage=usage if usage != Usage() else None)

    async def close(self) -> None:
        if self._worker:
            await self._worker.end()


class Worker:
    """The process at the other end of one JSON document a line."""

    def __init__(self) -> None:
        self.gone, self._said = False, ""
        self._scratch = TemporaryDirectory(prefix="nightforge-crewai-", ignore_cleanup_errors=True)
        self._log = Path(self._scratch.name, "log")
        self._process: Process | None = None
        self._answers: dict[str, asyncio.Future[dict[str, Any] | None]] = {}

    async def start(self, host: Host, settings: _Settings) -> None:
        written, places = Path(settings.crewai_python).expanduser(), [host.folder, host.root]
        python = host.find(written) or written
        env = host.environment.everything() | QUIET | {"CREWAI_STORAGE_DIR": self._scratch.name}
        setup = json.dumps({"places": list(map(str, places)), "tools": settings.crewai_tools})
        with self._log.open("ab") as log:
            self._process = await start_process(
                [str(python), str(WORKER), setup], stdin=PIPE, stdout=PIPE, stderr=log, env=env, limit=MAX_OUTPUT
            )
        self._reader = asyncio.create_task(self._read(self._process))
        try:
            await self.ask({}, START_SECONDS)
        except Transient:
            hint = INSTALL if "No module named 'crewai'" in self._said else "Check crewai_python and crewai_tools."
            raise BadInput(f"{shown(host.spec.path)}: {python} cannot start CrewAI: {self._said}\n{hint}") from None

    async def ask(self, job: dict[str, Any], timeout: float) -> dict[str, Any]:
        """A thread cannot be stopped, so a run that is given up ends the process. Its other runs are tried again."""
        name, answer = uuid.uuid4().hex, None
        self._answers[name] = asyncio.get_running_loop().create_future()
        try:
            if not self.gone and self._process and self._process.stdin:
                self._process.stdin.write(json.dumps({"id": name, **job}).encode() + b"\n")
                answer = await asyncio.wait_for(self._answers[name], timeout)
        except TimeoutError:
            raise Transient(f"CrewAI ran past its time-out of {timeout:g} s", maybe_billed=True) from None
        finally:
            del self._answers[name]
            if answer is None:
                await self.end()
        if answer is None:
            raise Transient(f"CrewAI's process ended: {self._said}", maybe_billed=True)
        return answer

    async def end(self) -> None:
        self.gone, process, self._process = True, self._process, None
        if process:
            last = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            self._said = one_line(scrub(last))
            await end_process(process)
        self._scratch.cleanup()

    async def _read(self, process: Process) -> None:
        assert process.stdout
        try:
            async for line in process.stdout:
                answer = json.loads(line)
                if (waiting := self._answers.get(answer["id"])) and not waiting.done():
                    waiting.set_result(answer)
        finally:
            self.gone = True
            for waiting in self._answers.values():
                if not waiting.done():
                    waiting.set_result(None)


def _failure(target: Target, answer: dict[str, Any]) -> NightforgeError:
    if "status" in answer:
        key_name = target.key_name or "api_key_env"
        return faults.from_status(str(target), key_name, answer["status"], answer["headers"], answer["error"])
    if "transport" in answer:
        return faults.from_transport(str(target), type(answer["transport"], (Exception,), {})())
    if answer.get("missing"):
        return BadInput(f"CrewAI lacks a package: {one_line(scrub(answer['error']))}")
    return agent_error(f"CrewAI failed: {one_line(scrub(answer['error']))}", answer["error"])
