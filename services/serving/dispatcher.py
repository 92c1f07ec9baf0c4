"""Where every request comes in, whatever its protocol. It runs each once, and knows what became of it."""

import asyncio
import logging
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nightforge.errors import BadInput, NightforgeError, Refused
from nightforge.services.memory.episode import LONGEST_TEXT
from nightforge.services.project_view import CachedHistory
from nightforge.services.serving.archive import TaskArchive, receipt_facts
from nightforge.services.serving.directory import listing
from nightforge.services.serving.messages import Answer, Listing, Question, best_for
from nightforge.services.serving.served_agent import ServedAgent
from nightforge.services.serving.served_task import POLL_SECONDS, Asker, ServedTask
from nightforge.services.serving.storage.branch import Branch
from nightforge.services.serving.storage.store import open_store
from nightforge.services.serving.storage.tasks import TaskStore
from nightforge.services.tokens import seal
from nightforge.stores.keys import signing_key
from nightforge.stores.project import Project
from nightforge.text import count
from nightforge.verse import BY_CAPABILITY

if TYPE_CHECKING:
    from nightforge.services.payments.seller import Seller

log = logging.getLogger("nightforge.serving")
FILE_SECONDS, REFRESH_SECONDS, GRACE_SECONDS = 2.0, 5.0, 5.0
LONGEST_COMMENT = LONGEST_TEXT // 10


class Dispatcher:
    """Starts and tracks served tasks, within `async with`. If `capped`, an unknown cost is refused."""

    def __init__(
        self,
        folders: Iterable[Path],
        capped: bool,
        record: bool = False,
        concurrency: int = 128,
        keep_hours: float = 24,
    ) -> None:
        first, *others = (folder.resolve() for folder in folders)
        self.project, self.record = Project.around(first), record
        if any(Project.around(folder) != self.project for folder in others):
            raise BadInput("These agents are in different repositories. Serve each project by itself.")
        self._branch, self._capped = Branch(self.project), capped
        self.tasks = TaskStore(self.project, open_store(self.project))
        self._by_folder = {folder: ServedAgent(self._branch, folder, capped, self.tasks) for folder in (first, *others)}
        self.agents = {served.agent_id: served for served in self._by_folder.values()}
        """Those that can be asked from outside. Their callees need not be among them."""
        if len(self.agents) < len(self._by_folder):
            raise BadInput("Two of the agents have the same agent_id. Change one of them.")
        self.key, self._reader = signing_key(self.project), CachedHistory(self.project)
        self._archive = TaskArchive(self.project, self.tasks)
        self._concurrency, self._stamp = concurrency, {"process": uuid.uuid4().hex, "keep": 3600 * keep_hours}
        self._alive = self.project.lock(f"desk-{self._stamp['process']}")
        self._running: dict[str, ServedTask] = {}
        self._callees, self._opening = set[str](), asyncio.Lock()
        self.seller: Seller | None = None
        """Set by a server that charges for requests."""

    async def __aenter__(self) -> Dispatcher:
        self._alive.acquire()
        self.tasks.recover()
        self._closing = asyncio.Event()
        chores = {POLL_SECONDS: self._obey_stops, FILE_SECONDS: self._file, REFRESH_SECONDS: self._refresh}
        self._chores = [asyncio.create_task(self._every(seconds, chore)) for seconds, chore in chores.items()]
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.drain()
        await asyncio.wait(self._chores)
        for served in self._by_folder.values():
            await served.close()
        self._alive.release()
        Path(self._alive.lock_file).unlink(missing_ok=True)
        try:
            self._archive.file(last=True)
        except (NightforgeError, OSError) as error:
            log.warning("The next start will file the last tasks: %s", error)
        self.tasks.store.close()

    async def drain(self) -> None:
        """Take no more tasks, and cancel those that do not end soon."""
        self._closing.set()
        if work := [running.work for running in self._running.values()]:
            await asyncio.wait(work, timeout=GRACE_SECONDS)
        if late := list(self._running.values()):
            log.warning("Stopping cancels %s.", count(len(late), "running task"))
            for running in late:
                running.cut_short()
                running.work.cancel()
            await asyncio.wait([running.work for running in late])

    async def listing(self, agent_id: str) -> Listing:
        commit, version = await self.served(agent_id).current()
        found = await asyncio.to_thread(listing, self._reader, version.spec, commit)
        return found.model_copy(update={"price": self.seller.terms.price(agent_id)}) if self.seller else found

    async def route(self, name: str, among: Iterable[str]) -> str:
        """The name itself or, for `capability:NAME`, the best of these agents."""
        if not name.startswith(BY_CAPABILITY):
            return name
        return best_for(name.removeprefix(BY_CAPABILITY), {n: await self.listing(n) for n in await self.serving(among)})

    async def serving(self, among: Iterable[str]) -> list[str]:
        found = []
        for name in among:
            with suppress(Refused):
                await self.served(name).current()
                found.append(name)
        return found

    async def submit(self, question: Question, asker: Asker) -> str:
        """Start a task, or find the one that this request started before. Returns its id."""
        if asker.grant:
            asker.grant.require("ask", question.agent_id)
        start = partial(self._start, self.served(question.agent_id), parent=None)
        return await (self.seller.sell(question, asker, start) if self.seller else start(question, asker))

    async def ask_within(self, parent: ServedTask, folder: Path, question: Question, asker: Asker) -> Answer:
        """For a task that asks another of the project's agents. One listed in AGENT_VERSE.md needs no grant."""
        async with self._opening:
            if folder not in self._by_folder:
                self._by_folder[folder] = await asyncio.to_thread(
                    ServedAgent, self._branch, folder, self._capped, self.tasks
                )
        return await self._wait_for(await self._start(self._by_folder[folder], question, asker, parent), None)

    async def answer(self, question: Question, asker: Asker, hear: Callable[[str], None] | None = None) -> Answer:
        """For an asker in this process. Giving up the wait cancels the task."""
        return await self._wait_for(await self.submit(question, asker), hear)

    async def ended(self, id_: str) -> Answer:
        """Waits, also for a task of another process. Giving up the wait leaves the task running."""
        if running := self._running.get(id_):
            await asyncio.wait([running.work])
        while (answer := self.get(id_)).is_open:
            await asyncio.sleep(POLL_SECONDS)
        return answer

    async def pieces(self, id_: str) -> AsyncIterator[str]:
        """The answer from its start, as it is written."""
        if running := self._running.get(id_):
            async for piece in running.text:
                yield piece
        if not (running and running.text.text) and (text := (await self.ended(id_)).text):
            yield text

    def get(self, id_: str, asker: Asker | None = None) -> Answer:
        grant_id = asker.grant_id if asker else None
        if (answer := self.tasks.get(id_, grant_id)).is_open and id_ not in self._running:
            if self.tasks.row(id_)["process"] == self._stamp["process"]:
                raise NightforgeError("The task has ended, but its result could not be stored.")
            self.tasks.recover()
            return self.tasks.get(id_, grant_id)
        return answer

    async def page(
        self, asker: Asker, limit: int, offset: int, since: float, **among: list[Any]
    ) -> tuple[list[Answer], int]:
        """Counting may take a while, so it has a thread and a connection of its own."""

        def read() -> tuple[list[Answer], int]:
            with closing(open_store(self.project)) as store:
                return TaskStore(self.project, store).page(
                    limit, offset, since, grant_id=[asker.grant_id], is_inner=[0], **among
                )

        return await asyncio.to_thread(read)

    async def cancel(self, id_: str, asker: Asker) -> Answer:
        answer = self.get(id_, asker)
        if asker.grant:
            asker.grant.require("cancel", answer.agent_id)
        if answer.state != "cancelled":
            self.tasks.ask_to_stop(id_)
            await self._obey_stops()
        return await self.ended(id_)

    async def rate(self, id_: str, rating: int, comment: str, asker: Asker) -> bool:
        """Returns whether the task is recorded as an episode, which then has the rating."""
        answer = self.get(id_, asker)
        if asker.grant:
            asker.grant.require("rate", answer.agent_id)
        if rating not in range(1, 6) or len(comment) > LONGEST_COMMENT:
            raise Refused(
                "invalid", f"A rating is from 1 to 5, with a comment of {LONGEST_COMMENT} characters at most."
            )
        if answer.state != "completed":
            raise Refused("conflict", f"The task is {answer.state}, and only a completed one can be rated.")
        self.tasks.update(id_, rating=rating, comment=comment.encode(errors="replace").decode(), filed=False)
        if recorded := bool(self.tasks.row(id_)["record"]):
            await self._logged(self._file)
        return recorded

    def store_end(self, row: dict[str, Any], values: dict[str, Any]) -> None:
        self.tasks.update(row["id"], **values, seal=seal(self.key, receipt_facts(row | values)))

    def served(self, agent_id: str) -> ServedAgent:
        if agent_id not in self.agents:
            raise Refused("not_found", "No agent of that name is served here. A new one needs a restart.")
        return self.agents[agent_id]

    async def _start(self, served: ServedAgent, question: Question, asker: Asker, parent: ServedTask | None) -> str:
        commit, version = await served.current()
        with self.tasks.store.transaction():
            if earlier := self.tasks.repeated(question, asker.grant_id, asker.is_retry):
                return earlier
            if not parent and self._closing.is_set():
                raise Refused("busy", "The server is stopping. Try again.", GRACE_SECONDS)
            if not parent and len(self._running) - len(self._callees) >= self._concurrency:
                raise Refused("busy", f"{self._concurrency} tasks are running, which is the limit. Try again.", 1)
            if not parent and asker.grant and self.tasks.is_spent(asker.grant.id):
                raise Refused("over_budget", "The grant's budget is spent.")
            task = ServedTask(self, question, asker, commit, version, parent)
            self.tasks.store.insert("tasks", **task.row, **self._stamp)
            if asker.claim:
                asker.claim(task.id)
        version.users += 1
        self._running[task.id], task.work = task, asyncio.create_task(task.run())
        self._callees.update([task.id] if parent else [])
        task.work.add_done_callback(partial(self._forget, task))
        return task.id

    async def _wait_for(self, id_: str, hear: Callable[[str], None] | None) -> Answer:
        try:
            if hear:
                async for piece in self.pieces(id_):
                    hear(piece)
            return await self.ended(id_)
        finally:
            if running := self._running.get(id_):
                running.work.cancel()
                await asyncio.wait([running.work])

    def _forget(self, task: ServedTask, _: object) -> None:
        del self._running[task.id]
        self._callees.discard(task.id)
        task.store_result()

    async def _every(self, seconds: float, chore: Callable[[], Awaitable[None]]) -> None:
        closed = asyncio.ensure_future(self._closing.wait())
        while not (await asyncio.wait([closed], timeout=seconds))[0]:
            await self._logged(chore)

    async def _logged(self, chore: Callable[[], Awaitable[None]]) -> None:
        try:
            await chore()
        except Exception as error:
            log.warning("%s It will be tried again.", error)

    async def _obey_stops(self) -> None:
        for id_ in self.tasks.stopped(str(self._stamp["process"])) if self._running else ():
            if (running := self._running.get(id_)) and not running.work.cancelling():
                running.work.cancel()

    async def _file(self) -> None:
        await asyncio.to_thread(self._archive.file)

    async def _refresh(self) -> None:
        for served in list(self._by_folder.values()):
            await served.tidy()
            await asyncio.to_thread(served.version.refresh)
