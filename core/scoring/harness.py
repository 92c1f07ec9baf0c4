"""Running cases and grading them, with everything recorded and nothing paid for twice. It needs no Prefect."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from pydantic_core import from_json, to_json

from nightforge.adapters.client import ClientPool, MeteredClient
from nightforge.adapters.half_price.router import TierRouter
from nightforge.adapters.half_price.scope import calls_for
from nightforge.cases import Case
from nightforge.concurrency import gather_all
from nightforge.environment import scrub, scrub_all
from nightforge.errors import AgentCrashed, AgentFailed, Busy, CallFailed, Stop
from nightforge.files import digest
from nightforge.money.meter import Meter
from nightforge.results import STORED_CHARACTERS, Run, now
from nightforge.scoring.agent import LoadedAgent
from nightforge.scoring.grader import Grader
from nightforge.scoring.runners import Runners
from nightforge.spec.document import Spec
from nightforge.stores.database import Row
from nightforge.stores.history import History
from nightforge.stores.writer import HistoryWriter

RUN_FORMAT = 2
"""Part of each run's key. Runs stored under another were read by other rules, and are not reused."""


@dataclass(frozen=True, eq=False)
class CaseRun:
    """One run of a spec on a case: planned at first, then made, then graded."""

    spec: Spec
    case: Case
    key: str
    """The same whenever this very run is asked for."""
    run: Run
    cached: bool = False
    stopped: str | None = None
    """Why a call for it was not allowed. Such a run says nothing about the agent."""


class Harness:
    """Runs cases and grades them. Asked again for the same runs, it pays for nothing and records nothing twice."""

    def __init__(self, agent: LoadedAgent, meter: Meter, night_id: str | None = None, reuse: bool = True) -> None:
        self.agent, self.meter, self._reuse = agent, meter, reuse
        self.history = History(agent.project)
        self.writer = HistoryWriter(self.history.working, agent.spec.agent_id, night_id)
        pool = ClientPool(agent.environment, agent.settings, agent.quirks)
        self.client = MeteredClient(meter, self.writer, pool)
        self.tiers = TierRouter(pool, meter, self.writer.stamp)
        self.grader = Grader(agent, self.client, self.history, self.writer, reuse)
        self._repeats: Counter[tuple[str, str]] = Counter()
        self._made: dict[str, CaseRun] = {}
        self._graded: dict[str, CaseRun] = {}
        self.reused = 0
        """How many of this step's runs came from the history."""
        self._runners = Runners(agent)
        pool.exits.push_async_callback(self._runners.close)
        if agent.settings.dask:
            from nightforge.adapters.cluster import Cluster

            cluster = Cluster(agent.settings.dask, agent.settings.timeout)
            pool.elsewhere = cluster.model
            pool.exits.push_async_callback(cluster.close)

    def start_step(self, iteration: int | None, reuse: bool) -> None:
        """A night's runs belong to one step of it: they are reused only when that step is resumed."""
        self.writer.stamp["iteration"], self._reuse = iteration, reuse
        self._repeats, self._made, self._graded, self.reused = Counter(), {}, {}, 0
        self.grader.forget()
        if not reuse:
            self.tiers.forget()

    def plan(self, spec: Spec, cases: Iterable[Case]) -> list[CaseRun]:
        """A new run of each case, not yet made."""
        scope, plan = (
            (self.writer.stamp, self.agent.agent_target(spec).identity, spec.digest, self.agent.recall.digest),
            [],
        )
        for case in cases:
            repeat = self._repeats[spec.digest, case.key]
            self._repeats[spec.digest, case.key] += 1
            plan.append(
                CaseRun(spec, case, digest(scope, case.key, repeat, RUN_FORMAT), Run(id=case.id, repeat=repeat))
            )
        return plan

    async def run(self, plan: Sequence[CaseRun]) -> list[CaseRun]:
        """The planned runs, made or taken from the history."""
        keys = [one.key for one in plan if self._reuse and self._keeps(one) and one.key not in self._made]
        found = await asyncio.to_thread(self.history.reusable_runs, keys) if keys else {}
        made = await gather_all(self._run(one, found.get(one.key)) for one in plan)
        self.writer.flush()
        return made

    async def grade(self, made: Sequence[CaseRun]) -> list[CaseRun]:
        """The runs with their verdicts."""
        await self.grader.recall([(one.case, one.run) for one in made])
        graded = await gather_all(map(self._grade, made))
        self.writer.flush()
        return graded

    async def run_and_grade(self, plan: Sequence[CaseRun]) -> list[CaseRun]:
        return await self.grade(await self.run(plan))

    async def close(self) -> None:
        await self.client.pool.close()
        with suppress(Busy):  # the rows are safe in the working state
            await asyncio.to_thread(self.history.flush)

    def _keeps(self, one: CaseRun) -> bool:
        """A run that depends on the owner's code is reused only to resume its own night."""
        return self.writer.stamp["night_id"] is not None or self.agent.is_repeatable(one.case)

    async def _run(self, one: CaseRun, stored: Row | None) -> CaseRun:
        if one.key in self._made:
            return self._made[one.key]
        if stored:
            self.reused += 1
            return replace(one, run=Run.model_validate(vars(one.run) | stored | stored["details"]), cached=True)
        run = one.run.model_copy()
        try:
            with calls_for(one.key, one.case.is_timed):
                await self._runners.run(one.spec, one.case, run, self.client)
        except CallFailed as error:
            run.error, run.cost_usd = str(error), error.cost_usd
            if isinstance(error, AgentFailed):
                run.failure = "crash" if isinstance(error, AgentCrashed) else "no_answer"
        except Stop as stop:
            run.error = f"not run: {stop.reason}"
            return replace(one, run=run, stopped=stop.reason)
        made = self._made[one.key] = replace(one, run=run)
        self.writer.add("runs", _row(made, self._keeps(one), in_night=bool(self.writer.stamp["night_id"])))
        return made

    async def _grade(self, one: CaseRun) -> CaseRun:
        if one.key not in self._graded:
            run = one.run.model_copy(update={"similarities": {}})
            stopped = await self.grader.grade(one.case, run) or one.stopped
            self._graded[one.key] = replace(one, run=_masked(run), stopped=stopped)
            rows = (
                {"run_key": one.key, "assertion_id": v.id, "passed": v.passed, "score": v.score, "reason": v.reason}
                | {"statement": assertion.statement, "judged": assertion.judged}
                for assertion, v in zip(one.case.assertions, run.assertions, strict=True)
            )
            self.writer.add("verdicts", *(() if stopped else rows))
        return self._graded[one.key]


def _masked(run: Run) -> Run:
    """The run without any key. It is masked only after grading, so that masking changes no verdict."""
    texts = {"output": run.output, "reasoning": run.reasoning, "tool_calls": run.tool_calls, "metadata": run.metadata}
    written = from_json(to_json(texts))
    return run if (safe := scrub_all(written)) == written else Run.model_validate(vars(run) | safe)


def _row(case_run: CaseRun, repeatable: bool, in_night: bool) -> Row:
    """A run that held a key is stored masked, and so cannot be graded again. A failed one serves only to resume."""
    run = _masked(case_run.run)
    details = {name: getattr(run, name) for name in ("tool_calls", "metadata", "exits", "reasoning", "failure")}
    return run.model_dump(include={"repeat", "output", "error", "cost_usd", "seconds"}) | {
        "key": case_run.key,
        "made_at": now(),
        "spec": case_run.spec.digest,
        "case_id": str(run.id),
        "held_out": case_run.case.held_out,
        "prompt": scrub(case_run.case.prompt)[:STORED_CHARACTERS],
        "details": details,
        "reusable": repeatable and run is case_run.run and (run.output is not None or bool(in_night and run.failure)),
    }
