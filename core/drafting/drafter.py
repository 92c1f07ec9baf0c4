"""The model calls that draft cases, under one budget, and keeping what they wrote."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from nightforge.concurrency import gather_all
from nightforge.drafting.masking import Masker
from nightforge.drafting.suggestions import Suggestion, Suggestions
from nightforge.environment import scrub
from nightforge.errors import CallFailed, Stop
from nightforge.importers.draft import Choices, Draft
from nightforge.importers.split import hold_out
from nightforge.models import Ask, Message, Request
from nightforge.money.meter import Meter
from nightforge.replies import read_object
from nightforge.scoring.agent import LoadedAgent
from nightforge.scoring.harness import Harness
from nightforge.settings import SuggestSettings
from nightforge.stores.project import Project
from nightforge.text import count, gist
from nightforge.validation import invalid_as

LONGEST_INSTRUCTIONS = 12_000
ENOUGH_HELD_OUT = 24
"""A proof takes six cases that differ. If half of these are failures and edits mend half of those, it has them."""
TEXT = {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}
ASSERTIONS = (
    "Each of a case's one to three `assertions` is a statement about a good reply, which a reader who sees only the "
    "request and the reply can check with yes or no. A word in square brackets, such as [name], is a masked detail."
)
type Job = Callable[[Drafter], Awaitable[list[Suggestion]]]


class DraftResult(BaseModel):
    """What was drafted, and what that cost."""

    agent_id: str
    episodes: int = 0
    """Badly rated ones that had no draft yet."""
    drafted: int
    held_out: int
    waiting: list[Suggestion]
    notes: list[str]
    problems: list[str]
    calls: int
    cost_usd: float | None


class Drafter:
    """Asks the model about one agent."""

    def __init__(self, ask: Ask, author: str, instructions: str) -> None:
        self._ask, self._author, self.instructions = ask, author, instructions

    async def ask[M: BaseModel](self, task: str, schema: Mapping[str, Any], reply: type[M], **shown: object) -> M:
        question = to_json({"instructions": scrub(self.instructions)[:LONGEST_INSTRUCTIONS], **shown}).decode()
        with invalid_as(CallFailed, "the reply is not a draft:"):
            answer = await self._ask(Request(task, (Message("user", question),), schema=schema))
            return reply.model_validate(read_object(answer))

    def case(self, assertions: Sequence[str], **fields: Any) -> Iterator[Suggestion]:
        """The drafted case, unless it has nothing to check."""
        mask = Masker((), self.instructions)
        if texts := [{"text": mask(text)} for text in dict.fromkeys(assertions) if text.strip()]:
            yield Suggestion(created_by=self._author, assertions=texts, **fields)


def editing(project: Project, agent_id: str) -> AbstractContextManager[None]:
    return project.exclusively(f"suggest-{agent_id}", f"nightforge suggest is already running for {agent_id}.")


async def draft(agent: LoadedAgent, settings: SuggestSettings, jobs: Sequence[Job], holds_out: bool) -> DraftResult:
    """One call for each job. What was paid for is kept, whatever happens to the other calls."""
    meter, problems, written = Meter(settings.budget), list[str](), dict[int, list[Suggestion]]()
    cases: list[Suggestion] = []
    if jobs:
        target = agent.helper_target(settings.proposer)
        target.check(agent.environment)
        agent.require_prices([target], "and run it again")
        harness = Harness(agent, meter)
        drafter = Drafter(harness.client.asker(target, "proposer"), f"model: {target}", agent.spec.system)

        async def run(number: int, job: Job) -> None:
            try:
                written[number] = await job(drafter)
            except (CallFailed, Stop) as error:
                problems.append("the budget was spent" if isinstance(error, Stop) else str(error))

        try:
            await gather_all(run(number, job) for number, job in enumerate(jobs))
        finally:
            await harness.close()
            cases = _keep(agent, [case for n in sorted(written) for case in written[n]], settings, holds_out)
    held_out, notes = sum(case.held_out for case in cases), []
    if cases and holds_out and held_out < ENOUGH_HELD_OUT and not Suggestions(agent.folder).has_suite:
        notes.append(f"{count(held_out, 'held-out case')} can show only a large gain. Aim for {ENOUGH_HELD_OUT}.")
    return DraftResult(
        agent_id=agent.spec.agent_id,
        drafted=len(cases),
        held_out=held_out,
        waiting=Suggestions(agent.folder).waiting,
        notes=notes,
        problems=problems,
        calls=meter.calls,
        cost_usd=meter.cost_usd,
    )


def _keep(agent: LoadedAgent, cases: list[Suggestion], settings: SuggestSettings, holds_out: bool) -> list[Suggestion]:
    """The file is read again, since the owner may have edited it during the calls."""
    store, new = Suggestions(agent.folder), list[Suggestion]()
    known = store.requests()
    for case in cases:
        if case.episodes or case.request not in known:
            known.add(case.request)
            new.append(case)
    if new and holds_out:
        share = min(max(ENOUGH_HELD_OUT / len(new), 1 / 3), 1 / 2) if settings.hold_out is None else settings.hold_out
        split = Draft("", [{"prompt": gist(case.prompt) + str(case.vars), "category": case.category} for case in new])
        hold_out(split, Choices(share=share, seed=settings.seed))
        for case, marked in zip(new, split.cases, strict=True):
            case.held_out = marked["held_out"]
    if new:
        store.all += new
        store.save()
    return new
