"""The agent's calls, made on a Dask cluster.

Only single attempts travel. Reserving, settling and retrying stay in the night's process, so the caps hold as they
do on one machine. Workers read keys from their own environment.
"""

import asyncio
import contextvars
import math
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from distributed import Event
from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.context import get_settings_context
from prefect_dask.client import PrefectDaskClient

from nightforge.adapters.providers.target import Target
from nightforge.environment import Environment, scrub
from nightforge.errors import NightforgeError, Transient, Unfinished
from nightforge.models import Reply, Request
from nightforge.text import one_line

GATHER_SECONDS = 0.05
"""How long requests collect into shards. A task on Dask costs about 0.1 s, too much for each call."""
Outcome = Reply | NightforgeError


def _lost(cause: object = "its worker died") -> Transient:
    return Transient(one_line(scrub(f"the call was lost on the Dask cluster: {cause!r}")), maybe_billed=True)


@task(name="eval-shard", cache_policy=NO_CACHE, persist_result=False)
async def _attempt_all(claim: str, target: Target, requests: Sequence[Request], timeout: float) -> list[Outcome]:
    """Dask runs a dead worker's task again, which would spend past the meter. So a shard can be claimed only once."""
    if not await asyncio.to_thread(_claim, claim):
        return [_lost() for _ in requests]
    environment = Environment.load(Path.cwd())
    try:
        target.check(environment)
    except NightforgeError as error:
        return [Unfinished(f"On a Dask worker: {error}") for _ in requests]
    model = target.open(environment, timeout)

    async def attempt(request: Request) -> Outcome:
        try:
            return await model.complete(request)
        except NightforgeError as error:
            return error

    try:
        return await asyncio.gather(*map(attempt, requests))
    finally:
        await model.close()


def _claim(name: str) -> bool:
    event: Any = Event(name)  # type: ignore[no-untyped-call]
    claimed = event.is_set()
    event.set()
    return not claimed


class Cluster:
    """A connection to a Dask cluster that makes model calls."""

    def __init__(self, address: str, timeout: float) -> None:
        self._timeout = timeout
        self._settings = get_settings_context()
        try:
            self._client: Any = PrefectDaskClient(address, timeout=10, asynchronous=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise Unfinished(f"No Dask scheduler answers at {scrub(address)} ({error}). Check --dask.") from None
        self._models: dict[Target, _RemoteModel] = {}

    def model(self, target: Target) -> _RemoteModel:
        return self._models.setdefault(target, _RemoteModel(self, target))

    async def close(self) -> None:
        await asyncio.to_thread(self._client.close)

    def workers(self) -> int:
        return max(1, len(self._client.nthreads()))

    def run(self, target: Target, requests: Sequence[Request]) -> Sequence[Outcome]:
        claim = f"nightforge-{uuid.uuid4().hex}"
        plain = replace(target)  # without its cached tariff
        parameters = {"claim": claim, "target": plain, "requests": requests, "timeout": self._timeout}
        future = contextvars.Context().run(self._submit, parameters)
        try:
            return list(future.result(timeout=self._timeout + 60))
        except Exception as error:
            future.cancel()
            return [_lost(error) for _ in requests]

    def _submit(self, parameters: dict[str, Any]) -> Any:
        """With Prefect's settings alone: prefect-dask would pickle the calling flow and task, and all they hold."""
        with self._settings.model_copy():
            return self._client.submit(_attempt_all, parameters=parameters, return_type="result")


class _RemoteModel:
    def __init__(self, cluster: Cluster, target: Target) -> None:
        self._cluster, self._target = cluster, target
        self._waiting: list[tuple[Request, asyncio.Future[Outcome]]] = []
        self._senders: set[asyncio.Task[None]] = set()

    async def complete(self, request: Request) -> Reply:
        future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        if not self._waiting:
            self._senders.add(sender := asyncio.create_task(self._send()))
            sender.add_done_callback(self._senders.discard)
        self._waiting.append((request, future))
        if isinstance(outcome := await future, NightforgeError):
            raise outcome
        return outcome

    async def close(self) -> None:
        """The cluster owns the connection."""

    async def _send(self) -> None:
        await asyncio.sleep(GATHER_SECONDS)
        waiting, self._waiting = self._waiting, []
        try:
            size = math.ceil(len(waiting) / await asyncio.to_thread(self._cluster.workers))
            await asyncio.gather(*(self._shard(waiting[at : at + size]) for at in range(0, len(waiting), size)))
        except Exception as error:
            for _, future in waiting:
                if not future.done():
                    future.set_result(_lost(error))

    async def _shard(self, shard: Sequence[tuple[Request, asyncio.Future[Outcome]]]) -> None:
        outcomes = await asyncio.to_thread(self._cluster.run, self._target, [request for request, _ in shard])
        for (_, future), outcome in zip(shard, outcomes, strict=True):
            if not future.done():
                future.set_result(outcome)
