"""The Node.js and Python processes in which a promptfoo project's own code and templates run."""

import asyncio
import json
import shutil
import socket
import sys
from asyncio.subprocess import DEVNULL, Process
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import AsyncFileLock
from platformdirs import user_cache_path

from nightforge.adapters.process import MAX_OUTPUT, end_process, run_process, start_process
from nightforge.environment import Environment, scrub
from nightforge.errors import AgentFailed, BadInput, Unfinished
from nightforge.files import read_text, shown
from nightforge.importers.documents import YAML, read_document
from nightforge.spec.promptfoo_templates import FILE, as_text, named_file, plainly_filled
from nightforge.text import one_line

NUNJUCKS, TSX = "nunjucks@3.2.5", "tsx@4.23.18"
WORKERS = 4
"""As many calls as promptfoo makes at once."""
_HERE = Path(__file__).parent


class CodeFailed(AgentFailed):
    """The project's code or template raised, hung or ended its process."""


@dataclass(frozen=True)
class _Worker:
    process: Process
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def end(self) -> None:
        self.writer.close()
        await end_process(self.process)


class CodeRunner:
    """Calls into one project. A process starts when it is first needed, and serves one call at a time."""

    def __init__(self, file: Path, environment: Environment, timeout: float) -> None:
        self.file, self.folder, self.timeout, self._environment = file, file.parent, timeout, environment
        self._idle: dict[str, list[_Worker]] = defaultdict(list)
        self._places = asyncio.Semaphore(WORKERS)

    @cached_property
    def config(self) -> dict[str, Any]:
        """Empty when the file holds only tests."""
        document = read_document(self.file) if self.file.suffix.lower() in (".json", *YAML) else None
        return document if isinstance(document, dict) else {}

    @cached_property
    def env(self) -> dict[str, str]:
        own = {name: as_text(value) for name, value in (self.config.get("env") or {}).items()}
        return self._environment.everything() | {name: text for name, text in own.items() if "{{" not in text}

    @property
    def python(self) -> str:
        return self.env.get("PROMPTFOO_PYTHON") or sys.executable

    async def render(self, template: str, variables: Mapping[str, Any]) -> str:
        if (filled := plainly_filled(template, variables)) is not None:
            return filled
        written = self.config.get("nunjucksFilters") or {}
        filters = {name: str(named_file(file, self.folder)[0]) for name, file in written.items()}
        request = {
            "nunjucks": await _package(NUNJUCKS),
            "filters": filters,
            "template": template,
            "variables": variables,
        }
        return str(await self._ask("node", {"operation": "render", **request}))

    async def render_all(self, value: Any, variables: Mapping[str, Any]) -> Any:
        """A JSON value with each of its texts rendered."""
        if isinstance(value, dict):
            return {key: await self.render_all(item, variables) for key, item in value.items()}
        if isinstance(value, list):
            return [await self.render_all(item, variables) for item in value]
        return await self.render(value, variables) if isinstance(value, str) else value

    async def call(self, reference: str, usual: str, *arguments: Any, text: str | None = None) -> Any:
        """A function of `file://a.py:name`. Without a name: `usual` in Python, and JavaScript's default export."""
        path, name = named_file(reference, self.folder)
        request = {"file": str(path), "name": name, "arguments": arguments}
        if path.suffix.lower() == ".py":
            return await self._ask("python", request | {"name": name or usual, "text": text or read_text(path)})
        request |= {"tsx": await _package(TSX)} if path.suffix.lower().endswith("ts") else {}
        return await self._ask("node", request | {"operation": "provide" if usual == "call_api" else "call"})

    async def javascript(self, code: str, arguments: Mapping[str, Any], timeout: float | None = None) -> Any:
        """One expression, or several lines with `return`."""
        request = {"operation": "inline", "code": code, "parameters": [*arguments], "arguments": [*arguments.values()]}
        return await self._ask("node", request, timeout)

    async def python_function(self, text: str, *arguments: Any) -> Any:
        """Calls the `main` that this text defines."""
        return await self._ask("python", {"file": "", "text": text, "name": "main", "arguments": arguments})

    async def transform(self, code: str, value: Any, context: Mapping[str, Any], name: str = "output") -> Any:
        if code.startswith(FILE):
            result = await self.call(code, "get_transform", value, context)
        else:
            result = await self.javascript(code, {name: value, "context": context})
        if result is None:
            raise CodeFailed(f"the transform `{one_line(code, 60)}` returned nothing")
        return result

    async def close(self) -> None:
        for workers in self._idle.values():
            while workers:
                await workers.pop().end()

    async def _ask(self, language: str, request: Mapping[str, Any], timeout: float | None = None) -> Any:
        timeout = timeout or self.timeout
        async with self._places:
            worker = self._idle[language].pop() if self._idle[language] else await self._start(language)
            try:
                async with asyncio.timeout(timeout):
                    worker.writer.write(json.dumps(request).encode() + b"\n")
                    answer = json.loads(await worker.reader.readline())
            except BaseException as error:
                await worker.end()
                if isinstance(error, TimeoutError):
                    raise CodeFailed(f"the code ran past its time-out of {timeout:g} s") from None
                if isinstance(error, ValueError | ConnectionError):
                    raise CodeFailed("the code ended its process, or returned too much") from None
                raise
            self._idle[language].append(worker)
        if "error" not in answer:
            return answer.get("value")
        problem = one_line(scrub(answer["error"]), 300)
        if answer["cannot_load"]:
            other = ", or name your project's Python in PROMPTFOO_PYTHON" * (language == "python")
            where = shown(Path(request.get("file") or self.file))
            raise BadInput(f"{where}: the code does not load: {problem}. Mend it or install what it needs{other}.")
        raise CodeFailed(f"the code raised {problem}")

    async def _start(self, language: str) -> _Worker:
        command: Sequence[str] = (
            [_program("node"), str(_HERE / "worker.mjs")]
            if language == "node"
            else [self.python, "-B", "-P", str(_HERE / "python_worker.py")]
        )
        ours, theirs = socket.socketpair()
        with theirs:
            quiet = dict.fromkeys(("stdin", "stdout", "stderr"), DEVNULL)
            argv = [*command, str(theirs.fileno())]
            process = await start_process(argv, cwd=self.folder, env=self.env, pass_fds=[theirs.fileno()], **quiet)
        return _Worker(process, *await asyncio.open_unix_connection(sock=ours, limit=5 * MAX_OUTPUT))


def _program(name: str) -> str:
    if not (found := shutil.which(name)):
        raise BadInput(f"promptfoo's JavaScript, regex checks and templates need `{name}`. Install Node.js 26.")
    return found


async def _package(release: str) -> str:
    """The folder of an npm package, which is installed in the user's cache the first time."""
    home = user_cache_path("nightforge") / release
    done = home / "installed"
    if not done.exists():
        home.mkdir(parents=True, exist_ok=True)
        async with AsyncFileLock(home / "lock"):
            if not done.exists():
                options = "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--prefix", str(home)
                finished = await run_process([_program("npm"), "install", *options, release], "", 300)
                if finished.status:
                    raise Unfinished(f"The project needs {release}, and npm {finished.complaint}. Try again online.")
                done.touch()
    return str(home / "node_modules" / release.partition("@")[0])
