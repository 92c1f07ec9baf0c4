"""Which Prefect server a flow talks to: the one configured, else the project's, else a temporary one."""

import asyncio
import atexit
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from typing import Any

import httpx
from prefect import Flow, get_client
from prefect.client.schemas.objects import State
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.exceptions import ObjectNotFound, PrefectHTTPStatusError
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings
from prefect.states import Cancelled
from pydantic_core import from_json, to_json

from nightforge.environment import Environment, scrub
from nightforge.errors import Interrupted, Missed, Unfinished
from nightforge.flows.running import DELETED, SIGNALS
from nightforge.stores.prefect_server import Server, new_password, project_server
from nightforge.stores.project import Project
from nightforge.tasks import finished_task_runs
from nightforge.text import one_line

RECORDING_SECONDS = 120
_starting = threading.Lock()


class ConnectedFlow[**P, R](Flow[P, R]):
    """A flow that finds or starts its server, and keeps keys out of the parameters that Prefect stores."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if FlowRunContext.get():
            try:
                return super().__call__(*args, **kwargs)
            finally:
                if not configured_url():  # the caller's flow is on Prefect's own temporary server
                    _wait_until_recorded()
        place = next(iter(args), None) or kwargs.get("agent") or kwargs.get("agents_root") or "."
        project = Project.of(place)
        Environment.load(project.root)
        with connected(project):
            try:
                return super().__call__(*args, **kwargs)
            except ObjectNotFound as error:
                cause = error.http_exc
                if isinstance(cause, httpx.HTTPStatusError) and cause.request.url.path.endswith("/set_state"):
                    raise Interrupted(DELETED) from None  # no run is left to take the final state
                raise

    def with_options(self, **options: Any) -> Flow[P, R]:
        changed = super().with_options(**options)
        changed.__class__ = type(self)
        return changed

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return dict(from_json(scrub(to_json(parameters, fallback=lambda value: type(value).__name__).decode())))


def connected_flow[**P, R](**options: Any) -> Callable[[Callable[P, R]], Flow[P, R]]:
    """Declare a flow. One that was stopped or skipped on purpose ends as Cancelled rather than Failed."""

    def declare(function: Callable[P, R]) -> Flow[P, R]:
        @wraps(function)
        def body(*args: P.args, **kwargs: P.kwargs) -> Any:
            try:
                return function(*args, **kwargs)
            except (Interrupted, Missed) as error:
                return _cancelled(error)
            except SIGNALS:
                return _cancelled(Interrupted())

        return ConnectedFlow(body, persist_result=False, **options)

    return declare


class Subflow(Flow[..., Any]):
    """A flow that is a plain function outside another. Prefect stores only its text and number parameters."""

    def __call__(self, *args: Any, **named: Any) -> Any:
        return super().__call__(*args, **named) if FlowRunContext.get() else self.fn(*args, **named)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in parameters.items() if isinstance(value, str | int)}


def subflow[**P, R](**options: Any) -> Callable[[Callable[P, Awaitable[R]]], Callable[P, Awaitable[R]]]:
    """Declare a subflow. It too ends as Cancelled if it is stopped."""

    def declare(function: Callable[P, Awaitable[R]]) -> Callable[P, Awaitable[R]]:
        @wraps(function)
        async def body(*args: P.args, **kwargs: P.kwargs) -> Any:
            try:
                return await function(*args, **kwargs)
            except (Interrupted, asyncio.CancelledError) as error:
                if not FlowRunContext.get():
                    raise
                return _cancelled(error if isinstance(error, Interrupted) else Interrupted())

        return Subflow(body, persist_result=False, validate_parameters=False, **options)

    return declare


def _cancelled(error: Unfinished) -> State[Any]:
    """The final state of a flow whose caller gets this error."""
    return Cancelled(message=str(error), data=error)


def configured_url() -> str | None:
    return get_current_settings().api.url


@contextmanager
def connected(project: Project, temporary: bool = True) -> Iterator[None]:
    try:
        with _pointed_at_server(project, temporary):
            yield
    except (httpx.TransportError, PrefectHTTPStatusError) as error:
        problem = one_line(scrub(f"{type(error).__name__}: {error}"))
        raise Unfinished(f"The Prefect server failed ({problem}). Mend it, then run the same command again.") from None


@contextmanager
def _pointed_at_server(project: Project, temporary: bool) -> Iterator[None]:
    if url := configured_url():
        with get_client(sync_client=True) as client:
            if problem := client.api_healthcheck():
                raise Unfinished(
                    f"The Prefect server at {scrub(url)} does not answer ({type(problem).__name__}). "
                    "Start it, or unset PREFECT_API_URL to use a temporary one."
                )
        yield
        return
    address = project_server(project)
    if not address and not temporary:
        raise Unfinished("No Prefect server is running for this project. Start one: nightforge up")
    finished_task_runs.clear()
    with _starting:
        settings = (address or _temporary_server().address).client_settings
    url, password = settings["PREFECT_API_URL"], settings["PREFECT_API_AUTH_STRING"]
    with temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password}):
        try:
            yield
        finally:
            if not address:
                _wait_until_recorded()


@cache
def _temporary_server() -> Server:
    """One for the whole process, since starting it takes seconds."""
    server = Server(get_current_settings().home, 0, new_password(), temporary=True)
    server.start()
    atexit.register(server.stop)
    atexit.register(EventsWorker.drain_all)
    return server


def _wait_until_recorded() -> None:
    """Task runs reach the database late, and in order. A server that stopped now would lose the last of them."""
    APILogWorker.drain_all()
    last, end = finished_task_runs.get("last"), time.monotonic() + RECORDING_SECONDS
    with get_client(sync_client=True) as client:
        while last and time.monotonic() < end:
            with suppress(ObjectNotFound):
                if (state := client.read_task_run(last).state) and state.is_final():
                    return
            time.sleep(0.1)
