"""The running bot. It takes updates in, answers them, looks for news and sends, each in a loop of its own."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, closing, suppress
from functools import partial

from nightforge.environment import scrub
from nightforge.errors import BadInput, CallFailed, NightforgeError, Transient
from nightforge.services.chat import notices
from nightforge.services.chat.conversation import Conversations, introduction
from nightforge.services.chat.mailbox import Mailbox, Outgoing
from nightforge.services.chat.messenger import Incoming, Messenger
from nightforge.services.chat.pairings import CODE, Pairing, Pairings
from nightforge.services.project_view import ProjectView
from nightforge.services.serving.storage.tasks import TaskStore
from nightforge.stores.project import Project

log = logging.getLogger("nightforge.chat")
TICK_SECONDS, NIGHT_SECONDS, GRACE_SECONDS = 0.25, 30.0, 5.0
FIRST_WAIT, LONGEST_WAIT = 1.0, 60.0


async def run_bot(project: Project, messenger: Messenger, record: bool, ready: Callable[[str], None]) -> None:
    """Until it is cancelled, or the platform refuses its token. `ready` gets the bot's name."""
    refusal = f"This project's bot is running on {messenger.platform} already."
    async with AsyncExitStack() as exits:
        exits.enter_context(project.exclusively(f"chat-{messenger.platform}", refusal))
        pairings, view = exits.enter_context(closing(Pairings(project))), ProjectView(project)
        await exits.enter_async_context(messenger.connected())
        try:
            await ChatBot(view, messenger, pairings, Conversations(view, pairings, record, exits)).run(ready)
        except* BadInput as refused:
            raise refused.exceptions[0] from None


class ChatBot:
    """Connects one platform to the project's paired people."""

    def __init__(
        self, view: ProjectView, messenger: Messenger, pairings: Pairings, conversations: Conversations
    ) -> None:
        self._view, self._messenger, self._pairings, self._conversations = view, messenger, pairings, conversations
        self._platform, self._store = messenger.platform, pairings.store
        self._mailbox = Mailbox(self._store, self._platform, messenger.longest)
        self._tasks, self._group = TaskStore(view.project, pairings.serving), asyncio.TaskGroup()
        self._answering: dict[tuple[str, bool], asyncio.Task[None]] = {}
        self._subjects, self._problems = set[str](), set[str]()

    async def run(self, ready: Callable[[str], None]) -> None:
        async with self._group as group:
            ready(await _persist(self._messenger.name))
            loops = (
                (partial(self._messenger.listen, self._receive), TICK_SECONDS),
                (self._answer_all, TICK_SECONDS),
                (self._tell_of_approvals, TICK_SECONDS),
                (self._tell_of_nights, NIGHT_SECONDS),
                (self._send_all, TICK_SECONDS),
            )
            for step, seconds in loops:
                group.create_task(_repeat(step, seconds))

    def _receive(self, incoming: Incoming) -> bool:
        """A stranger gets no answer, and nothing of theirs is stored. A code never reaches an agent."""
        sender, code = {"platform": self._platform, "person": incoming.person}, CODE.search(incoming.text)
        pairing = self._pairings.find(**sender, chat=incoming.chat) if incoming.is_private else None
        if not (pairing or code) or self._mailbox.has(incoming):
            return bool(pairing)
        with self._store.transaction():
            paired = self._pairings.redeem(code[0], self._platform, incoming) if code else None
            if pairing := paired or pairing:
                self._mailbox.keep(pairing.id, incoming.model_copy(update={"text": ""}) if code else incoming)
                if code:
                    reply = introduction(paired) if paired else Outgoing("That code is wrong, used or expired.")
                    self._mailbox.answer(pairing.id, incoming, reply)
        if paired:
            log.warning("Paired %s: %s on %s.", paired.grant.name, paired.person, self._platform)
        elif code:
            log.warning("A code from %s was wrong, used, expired, or not typed in a private chat.", incoming.person)
        return bool(pairing)

    async def _answer_all(self) -> None:
        """A person's messages take turns, and so do their presses. A message may be waiting for a press."""
        for pairing in self._pairings.listed(platform=self._platform):
            for incoming in self._mailbox.unanswered(pairing.id):
                queue = pairing.id, incoming.button is None
                if queue not in self._answering or self._answering[queue].done():
                    self._answering[queue] = self._group.create_task(self._answer(pairing, incoming))

    async def _answer(self, pairing: Pairing, incoming: Incoming) -> None:
        try:
            if incoming.button is None:
                reply = await self._conversations.message(pairing, incoming)
            else:
                reply = await self._conversations.press(pairing, self._mailbox.action(pairing.id, incoming.button))
        except NightforgeError as error:
            reply = Outgoing(str(error))
        except Exception as error:
            log.warning("An update from %s could not be dealt with: %s", pairing.grant.name, _described(error))
            reply = Outgoing("That did not work. The bot's log says why.")

        async def store() -> None:
            with self._store.transaction():
                self._mailbox.answer(pairing.id, incoming, reply)

        await _persist(store)

    async def _tell_of_approvals(self) -> None:
        if self._tasks.waiting():
            self._tasks.recover()
            self._tell([notices.of_approval(waiting, self._messenger.longest) for waiting in self._tasks.waiting()])

    async def _tell_of_nights(self) -> None:
        if self._pairings.find(platform=self._platform):
            await asyncio.to_thread(self._look_at_agents)

    def _look_at_agents(self) -> None:
        """What is wrong with one agent is logged once, and keeps no news of another away."""
        (agents, problems), subjects = self._view.agents(), set[str]()
        for agent in agents.values():
            try:
                found = list(notices.of_agent(agent))
                subjects.update(notice.subject for notice in found)
                self._tell([notice for notice in found if notice.is_sure or notice.subject in self._subjects])
            except Exception as error:
                problems.append(f"{agent.agent_id}: {_described(error)}")
        for problem in set(problems) - self._problems:
            log.warning("%s", scrub(problem))
        self._subjects, self._problems = subjects, set(problems)

    def _tell(self, found: Iterable[notices.Notice]) -> None:
        pairings = self._pairings.listed(platform=self._platform)
        for notice in found:
            for pairing in pairings:
                is_past = notice.past_since and notice.past_since < pairing.paired_at
                if not is_past and not self._mailbox.was_told(pairing.id, notice.subject):
                    message = notice.write()
                    with self._store.transaction():
                        self._mailbox.post(pairing.id, notice.subject, message)

    async def _send_all(self) -> None:
        """The pairing is looked up before each piece, so that nothing follows its removal."""
        for pairing in self._pairings.listed(platform=self._platform):
            while (piece := self._mailbox.next_unsent(pairing.id)) and self._pairings.find(id=pairing.id):
                sending = asyncio.create_task(self._send(pairing, *piece))
                try:
                    await asyncio.wait([sending])
                except asyncio.CancelledError:
                    with suppress(Exception):  # else the next start would send again what has arrived
                        await asyncio.wait_for(sending, GRACE_SECONDS)
                    raise
                sending.result()

    async def _send(self, pairing: Pairing, id_: str, text: str, buttons: list[tuple[str, str]]) -> None:
        try:
            await self._messenger.send(pairing.chat, text, buttons)
        except Transient:
            raise
        except CallFailed as error:
            log.warning("A message to %s is dropped. %s", pairing.grant.name, _described(error))
            self._mailbox.give_up(id_)
        else:
            self._mailbox.sent(id_)


async def _repeat(step: Callable[[], Awaitable[None]], seconds: float) -> None:
    while True:
        await _persist(step)
        await asyncio.sleep(seconds)


async def _persist[T](step: Callable[[], Awaitable[T]]) -> T:
    """Try until it works, waiting as long as the platform asks, or else longer each time. Only `BadInput` ends it."""
    wait = FIRST_WAIT
    while True:
        try:
            return await step()
        except BadInput:
            raise
        except Exception as error:
            seconds = (isinstance(error, Transient) and error.retry_after) or wait
            log.warning("%s Trying again in %g s.", _described(error), seconds)
            await asyncio.sleep(seconds)
            wait = min(2 * wait, LONGEST_WAIT)


def _described(error: Exception) -> str:
    return scrub(str(error) if isinstance(error, NightforgeError) else repr(error))
