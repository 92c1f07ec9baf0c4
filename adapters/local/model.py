"""The async face of a local model: callers queue requests, and one thread per model answers them."""

import asyncio
import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from nightforge.adapters.local.generation import Generation
from nightforge.errors import BadInput
from nightforge.models import Reply, Request

if TYPE_CHECKING:
    from nightforge.adapters.local.engine import Engine


class LocalModel:
    """A transformers chat model, by hub id or folder. All instances of one name share its weights."""

    def __init__(self, name: str) -> None:
        self.name = name
        folder = Path(name).expanduser()
        self._worker = _worker(str(folder.resolve()) if folder.is_dir() else name)

    async def complete(self, request: Request) -> Reply:
        return await asyncio.wrap_future(self._worker.submit(request))

    async def close(self) -> None:
        """The weights stay loaded for the other users in this process."""


class _Worker:
    """Owns a model's thread. It belongs to no event loop, so any number of them can use it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._waiting: deque[Generation] = deque()
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="nightforge-local")
        self._engine: Engine | None = None

    def submit(self, request: Request) -> Future[Reply]:
        generation = Generation(request)
        self._waiting.append(generation)
        self._thread.submit(self._drain)
        return generation.future

    def _drain(self) -> None:
        if not self._waiting:
            return
        try:
            self._engine = self._engine or _start(self._name)
            self._engine.serve(self._waiting)
        except Exception as error:
            while self._waiting:
                self._waiting.popleft().settle(error)


_worker = cache(_Worker)


def _start(name: str) -> Engine:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        from nightforge.adapters.local.engine import Engine
    except ModuleNotFoundError as error:
        raise BadInput(
            f'The local model {name} needs {error.name}. In Nightforge\'s folder, run: pip install ".[local]"'
        ) from error
    return Engine(name)
