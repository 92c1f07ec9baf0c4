"""One served task, from its first call to its signed result."""

import asyncio
import json
import logging
import math
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from nightforge.adapters.client import MeteredClient
from nightforge.adapters.providers.faults import AttachmentRefused, SettingRefused
from nightforge.agent import SIMULATED
from nightforge.cases import Case
from nightforge.environment import scrub, without_keys
from nightforge.errors import AgentFailed, NightforgeError, Refused, Stop, Unfinished
from nightforge.models import Message, Stream, ToolCall
from nightforge.results import Run
from nightforge.scoring.callees import Callee
from nightforge.scoring.caller import CallerOptions
from nightforge.services.memory.episode import MOST_DECISIONS
from nightforge.services.serving.messages import REPLY_TOKENS, Answer, Question
from nightforge.services.serving.peering import ask_peer
from nightforge.services.serving.request_meter import RequestMeter
from nightforge.services.serving.served_agent import ServedVersion
from nightforge.services.serving.storage.grants import Grant
from nightforge.services.serving.storage.tasks import OWNER
from nightforge.services.serving.tool_rounds import ROUNDS, handed_out, resumed, task_of
from nightforge.stores.receipts import fingerprint
from nightforge.text import one_line

if TYPE_CHECKING:
    from nightforge.services.serving.dispatcher import Dispatcher

log = logging.getLogger("nightforge.serving")
APPROVAL_SECONDS, POLL_SECONDS = 3600, 0.1
Approver = Callable[[str], Awaitable[bool]]


@dataclass(frozen=True)
class Asker:
    """Who made a request. Without a grant it is the owner, who is told what went wrong."""

    grant: Grant | None = None
    streams: bool = False
    is_retry: bool = False
    approver: Approver | None = None
    """Asks a person who is at hand. Without one, a task waits for `nightforge tasks allow`."""
    payment: str | None = None
    """The request's x402 header, unchecked."""
    claim: Callable[[str], None] | None = None
    """Binds a checked payment to a task's id. That task's answer is held back until the payment settles."""

    @property
    def grant_id(self) -> str:
        return self.grant.id if self.grant else OWNER


class ServedTask:
    """Runs one request, with its own budget, approvals and callees."""

    work: asyncio.Task[None]
    """Set by the dispatcher when it starts the task."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        question: Question,
        asker: Asker,
        commit: str | None,
        version: ServedVersion,
        parent: ServedTask | None,
    ) -> None:
        self._dispatcher, self._question, self._asker, self._version = dispatcher, question, asker, version
        self.id, self.evaluation, self.depth = uuid.uuid4().hex, question.evaluation, question.depth
        self.text, self._asked = Stream(), list[dict[str, Any]]()
        self._outcome: dict[str, Any] = {"state": "cancelled", "code": "cancelled", "error": "The task was cancelled."}
        self.stream = self.text if asker.streams and not asker.claim else None
        config, thinking = version.spec.config, version.agent.agent_target(version.spec).options.thinking_budget
        limit = version.spec.model_config.max_tokens or REPLY_TOKENS + thinking
        self._spec = version.spec.for_request(question.effort, min(limit, question.max_tokens or limit))
        budget = min(config.request_budget_usd, math.inf if question.budget_usd is None else question.budget_usd)
        above = parent._meter if parent else None
        self._meter: RequestMeter = RequestMeter(
            dispatcher.tasks, self.id, asker.grant_id, budget, above, config.approval_above_usd, self._approved
        )
        self.client = MeteredClient(self._meter, self._meter, version.pool)
        record = dispatcher.record and not question.evaluation and not question.conversation[-1].attachments
        self.row = question.model_dump(include={"agent_id", "key", "context_id", "parent", "depth"}) | {
            "id": self.id,
            "grant_id": asker.grant_id,
            "caller": asker.grant.name if asker.grant else "owner",
            "request": question.digest,
            "folder": version.agent.folder.relative_to(dispatcher.project.root).as_posix(),
            "commit": commit,
            "model": self._spec.model,
            "started_at": time.time(),
            "is_inner": bool(parent),
            "record": record,
            "prompt": question.prompt if record or question.context_id else None,
            "prompt_hash": fingerprint(question.prompt),
            "asked": "[]",
        }

    async def run(self) -> None:
        run = Run(id=self.id)
        outcome: dict[str, Any]
        try:
            await self._version.runner.run(self._spec, self._case(), run, self, self._caller())
            text = without_keys(run.output or "") if self._version.agent.adapter else run.output or ""
            calls = [one_line(scrub(f"{call.name} {json.dumps(call.arguments)}"), 1000) for call in run.tool_calls]
            outcome = {"state": "completed", "text": text, "truncated": bool(run.metadata.get("truncated"))}
            outcome["decisions"] = json.dumps(calls[:MOST_DECISIONS]) if self.row["record"] else None
            if tools := run.metadata.get("paused") and self._question.caller.tools:
                rounds = ROUNDS.validate_python(run.metadata["paused"])
                outcome["tool_calls"] = to_json(handed_out(self.id, rounds, tools)).decode()
                outcome |= {"rounds": ROUNDS.dump_json(rounds).decode(), "record": False}
            if not self._asker.claim:
                self.text.write(text[len(self.text.text) :])
        except Refused as error:
            outcome = {"state": "failed", "code": error.code, "error": str(error)}
        except Stop:
            outcome = {"state": "failed", "code": "over_budget", "error": "The request's budget is spent."}
        except AgentFailed as error:
            problem = scrub(str(error))
            log.warning("%s gave no answer on task %s: %s", self._spec.agent_id, self.id, problem)
            told = "The model gave no answer: it refused, was filtered, or spent its tokens on thinking."
            outcome = {"state": "failed", "code": "no_answer", "problem": problem}
            outcome["error"] = told if self._asker.grant else problem
        except Exception as error:
            problem = scrub(str(error) if isinstance(error, NightforgeError) else repr(error))
            log.warning("%s failed on task %s: %s", self._spec.agent_id, self.id, problem)
            told = "The agent could not answer. Its owner's log says why." if self._asker.grant else problem
            outcome = {"state": "failed", "code": "failed", "error": told, "problem": problem}
            if refused := self._refused_by_model(error):
                outcome |= {"code": "invalid", "error": f"The agent's model refused the request's {refused}."}
        self._outcome = outcome

    def cut_short(self) -> None:
        if self._outcome["state"] == "cancelled":
            self._outcome["error"] = "The task was cancelled, since its server stopped."

    def store_result(self) -> None:
        """Store the end. It comes apart from `run`, since a task can be cancelled before it has begun."""
        self._version.users -= 1
        self.text.close()
        usage = self._meter.usage
        values = self._outcome | {"cost_usd": self._meter.cost_usd, "asked": json.dumps(self._asked)}
        values |= {"ended_at": time.time(), "input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        if values.get("code") == "over_budget" and not self._meter.has_called:
            values["key"] = None  # nothing ran, so the same key may ask again with more
        if self._asker.claim and self._dispatcher.seller and values["state"] == "completed":
            self._dispatcher.seller.hold(self.id, values)
        else:
            self._dispatcher.store_end(self.row, values)

    async def objection(self, call: ToolCall) -> str | None:
        if self.evaluation:
            return SIMULATED
        if await self._approved(f"call {call.name} with {json.dumps(call.arguments, ensure_ascii=False)}"):
            self._dispatcher.tasks.store.sync()
            return None
        return "Error: a person did not approve this, so it was not done."

    async def delegate(self, callee: Callee, prompt: str) -> str:
        """A callee's failure is for the model to deal with. Under evaluation it fails the task, and is not scored."""
        try:
            terms = {"depth": self.depth + 1, "evaluation": self.evaluation, "parent": self.id}
            question = Question.of(callee.name, [("user", prompt)], **terms)
            if callee.folder:
                asker = replace(self._asker, streams=False, is_retry=False, claim=None)
                answer = await self._dispatcher.ask_within(self, callee.folder, question, asker)
            else:
                project, left = self._dispatcher.project, self._meter.to_spend()
                answer = await ask_peer(project, question, self.client, left, lambda what, _: self._approved(what))
        except NightforgeError as error:
            log.warning("%s could not ask %s: %s", self._spec.agent_id, callee.name, scrub(str(error)))
            if self.evaluation:
                raise
            return f"Error: {callee.name} could not be asked."
        self._link(callee.name, answer)
        if self.evaluation and answer.fault and answer.code not in ("over_budget", "no_answer"):
            raise Unfinished(f"{callee.name}: {answer.fault}")
        return f"Error: {callee.name}: {fault}" if (fault := answer.fault) else answer.text

    def _link(self, name: str, answer: Answer) -> None:
        paid = {"payment": answer.payment.model_dump()} if answer.payment else {}
        self._asked.append({"agent": name, "task": answer.id, "link": answer.seal and fingerprint(answer.seal)} | paid)
        self._dispatcher.tasks.update(self.id, asked=json.dumps(self._asked))

    def _refused_by_model(self, error: Exception) -> str | None:
        """Which of the caller's additions the provider refused, if one."""
        caller, named = self._question.caller, error.settings if isinstance(error, SettingRefused) else frozenset()
        if isinstance(error, AttachmentRefused):
            return "images"
        if caller.response_format and "response_format" in named:
            return "response_format"
        return "tools or tool_choice" if caller.tools and "tools" in named else None

    def _caller(self) -> CallerOptions:
        question = self._question
        return replace(question.caller, attachments=question.conversation[-1].attachments, rounds=tuple(self._rounds()))

    def _rounds(self) -> Iterator[Message]:
        """A turn that this server did not hand out to this caller, or no longer has, stands as the caller wrote it."""
        for turn in self._question.caller.rounds:
            row = self._dispatcher.tasks.paused(task_of(turn), self._asker.grant_id, self._question.agent_id)
            if row and {call["id"] for call in json.loads(row["tool_calls"])} == {call.id for call in turn.tool_calls}:
                yield from resumed(turn, row, all(row[name] == self.row[name] for name in ("commit", "model")))
            else:
                yield turn

    def _case(self) -> Case:
        question = self._question
        earlier = self._dispatcher.tasks.conversation(question, self._asker.grant_id) if question.context_id else []
        return Case(self.id, self.id, question.prompt, "", False, (), (*earlier, *question.conversation[:-1]))

    async def _approved(self, what: str) -> bool:
        if self.evaluation:
            return False
        if self._asker.approver:
            return await self._asker.approver(f"{self._spec.agent_id} wants to {what}")
        tasks = self._dispatcher.tasks
        id_, allowed = tasks.request_approval(self.id, what), None
        log.warning("%s wants to %s. To let it: nightforge tasks allow %s", self._spec.agent_id, one_line(what), id_)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(APPROVAL_SECONDS):
                    while (allowed := tasks.decision(id_)) is None:
                        await asyncio.sleep(POLL_SECONDS)
        finally:
            tasks.end_approval(id_, self.id)
        return bool(allowed)
