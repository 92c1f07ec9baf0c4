"""What the bot does with a paired person's message or press, on any platform."""

import asyncio
import logging
import re
from contextlib import AsyncExitStack
from typing import Any

from nightforge.environment import scrub
from nightforge.errors import NightforgeError, Refused
from nightforge.services.chat.mailbox import Outgoing
from nightforge.services.chat.messenger import Incoming
from nightforge.services.chat.pairings import Pairing, Pairings
from nightforge.services.project_view import AgentView, ProjectView
from nightforge.services.serving.dispatcher import Dispatcher
from nightforge.services.serving.messages import Question
from nightforge.services.serving.served_task import Asker
from nightforge.services.serving.storage.tasks import TaskStore
from nightforge.services.tokens import hashed
from nightforge.services.web import RateLimiter
from nightforge.stores import changes
from nightforge.text import count, dollars

log = logging.getLogger("nightforge.chat")
_COMMAND = re.compile(r"[/!]([a-z]+)(?:\s+(\S+))?", re.IGNORECASE)
"""Slack keeps messages that start with a slash for itself."""


def introduction(pairing: Pairing) -> Outgoing:
    grant = pairing.grant
    return Outgoing(
        f"You are paired as {grant.name}. Nights' verdicts, and whatever waits for a decision, arrive here.\n"
        f"What you write goes to {pairing.agent_id}. "
        f"You have spent {dollars(grant.spent_usd)} of {dollars(grant.budget_usd)}.\n\n"
        f"!new starts a new conversation.\n!new AGENT starts one with any of: {', '.join(grant.agents)}.\n"
        "!help shows this."
    )


class Conversations:
    """Answers paired people. Doing the same update again, after a crash, acts and pays no more."""

    def __init__(self, view: ProjectView, pairings: Pairings, record: bool, exits: AsyncExitStack) -> None:
        self._view, self._pairings, self._record, self._exits = view, pairings, record, exits
        self._tasks, self._rates = TaskStore(view.project, pairings.serving), RateLimiter()
        self._dispatchers, self._loading = dict[str, Dispatcher](), asyncio.Lock()

    async def message(self, pairing: Pairing, incoming: Incoming) -> Outgoing:
        if not incoming.is_typed:
            return Outgoing("Only text that you write yourself goes to the agent: no files, and nothing forwarded.")
        if not (command := _COMMAND.fullmatch(incoming.text.strip())):
            return await self._ask(pairing, incoming)
        if command[1].lower() != "new":
            return introduction(pairing)
        pairing.grant.require("ask", agent_id := command[2] or pairing.agent_id)
        self._pairings.start_conversation(pairing, agent_id)
        return Outgoing(f"This is a new conversation with {agent_id}.")

    async def press(self, pairing: Pairing, action: list[Any] | None) -> Outgoing:
        by = f"{pairing.grant.name} on {pairing.platform}"
        match action:
            case ["approve" | "reject" as verb, agent_id, unproven, tip]:
                change, done = (changes.approve, "Approved") if verb == "approve" else (changes.reject, "Rejected")
                commits = await asyncio.to_thread(lambda: change(self._agent(agent_id).folder, unproven, by, tip))
                return Outgoing(
                    f"{done} {count(len(commits), 'commit')} of {agent_id}." if commits else "That was merged already."
                )
            case ["decide", id_, task_id, allowed]:
                self._tasks.recover()
                if (id_, task_id) not in [(waiting.id, waiting.task_id) for waiting in self._tasks.waiting()]:
                    return Outgoing("That no longer waits, so nothing was done.")
                self._tasks.decide(id_, allowed)
                log.warning("Approval %s was %s by %s.", id_, "allowed" if allowed else "denied", by)
                return Outgoing("Allowed." if allowed else "Denied.")
            case ["rate", agent_id, task_id, rating]:
                await (await self._dispatcher(agent_id)).rate(task_id, rating, "", Asker(pairing.grant))
                return Outgoing(f"Rated {rating} of 5.")
        return Outgoing("That button is not from this pairing, so nothing was done.")

    async def _ask(self, pairing: Pairing, incoming: Incoming) -> Outgoing:
        self._rates.count(pairing.grant.rate, "pairing", pairing.id)
        terms = {"key": hashed(incoming.id), "context_id": pairing.context_id}
        question = Question.of(pairing.agent_id, [("user", incoming.text)], **terms)
        dispatcher = await self._dispatcher(pairing.agent_id)
        if not self._pairings.find(id=pairing.id):  # loading an agent takes seconds
            raise Refused("revoked", "The pairing was removed.")
        answer = await dispatcher.ended(await dispatcher.submit(question, Asker(pairing.grant)))
        if fault := answer.fault:
            raise fault
        text = answer.text + "\n\n(The answer was cut off at the agent's token limit.)" * answer.truncated
        return Outgoing(text, {f"{n}\u2605": ("rate", answer.agent_id, answer.id, n) for n in range(1, 6)})

    async def _dispatcher(self, agent_id: str) -> Dispatcher:
        """An agent is loaded when it is first needed, so one that cannot be served keeps no verdict away."""
        async with self._loading:
            if agent_id not in self._dispatchers:
                try:
                    loaded = await asyncio.to_thread(
                        lambda: Dispatcher([self._agent(agent_id).folder], True, self._record)
                    )
                except NightforgeError as error:
                    log.warning("%s cannot be served: %s", agent_id, scrub(str(error)))
                    raise Refused("not_found", f"{agent_id} cannot be served. The bot's log says why.") from None
                self._dispatchers[agent_id] = await self._exits.enter_async_context(loaded)
        return self._dispatchers[agent_id]

    def _agent(self, agent_id: str) -> AgentView:
        if not (agent := self._view.agents()[0].get(agent_id)):
            raise Refused("not_found", f"The project no longer has the agent {agent_id}, or its spec cannot be read.")
        return agent
