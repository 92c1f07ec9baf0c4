"""`nightforge up`: the project's Prefect server, and the worker that runs its schedules."""

import asyncio
import json
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict

from prefect.settings import get_current_settings
from prefect.workers.process import ProcessWorker

from nightforge.deployments.schedules import Schedules, default_pool, schedules
from nightforge.environment import Environment, scrub
from nightforge.errors import Unfinished
from nightforge.files import write_atomically
from nightforge.flows.connection import configured_url
from nightforge.stores.prefect_server import Server, new_password
from nightforge.stores.project import Project
from nightforge.text import count

REFRESH_SECONDS = 15
Tell = Callable[[str], None]


def up(project: Project, port: int, host: str, tell: Tell, beside: AbstractContextManager[object]) -> None:
    """Serve until Ctrl-C or SIGTERM. `beside` runs for as long."""
    Environment.load(project.root)
    with (
        project.exclusively("up", "nightforge up is already running for this project."),
        _server(project, port, host, tell) as server,
        beside,
        suppress(KeyboardInterrupt),
        schedules(project) as store,
    ):
        pool = store.ensure_pool(default_pool(project))
        tell(f"Running {count(len(store.listed()), 'schedule')}. Add one: nightforge schedule add. Ctrl-C stops.")
        asyncio.run(_work(pool, server, store))


@contextmanager
def _server(project: Project, port: int, host: str, tell: Tell) -> Iterator[Server | None]:
    if url := configured_url():
        tell(f"Using the configured Prefect server at {scrub(url)}")
        yield None
        return
    note = project.state() / "server.json"
    password = json.loads(note.read_bytes())["password"] if note.exists() else new_password()
    server = Server(get_current_settings().home, port, password, temporary=False, host=host)
    try:
        server.start()
        write_atomically(note, json.dumps(asdict(server.address)).encode())
        note.chmod(0o600)
        with project.lock("server"):
            tell(f"Prefect UI: {server.address.url}")
            tell(f"Its password is in {note}")
            yield server
    finally:
        server.stop()


async def _work(pool: str, server: Server | None, store: Schedules) -> None:
    worker = asyncio.create_task(ProcessWorker(pool, create_pool_if_not_found=False).start(printer=lambda *_: None))
    refreshed = 0.0
    while (await asyncio.wait([worker], timeout=1))[1]:
        if time.monotonic() - refreshed > REFRESH_SECONDS:
            refreshed = time.monotonic()
            with suppress(Exception):  # a server that is away for a moment must not stop the schedules
                await asyncio.to_thread(store.refresh)
        if server and not server.running:
            raise Unfinished("The Prefect server ended. Run nightforge up again.")
    raise Unfinished(f"The worker ended: {worker.exception()!r}. Run nightforge up again.")
