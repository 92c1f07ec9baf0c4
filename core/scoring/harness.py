"""Running cases and grading them, with everything recorded and nothing paid for twice. It needs no Prefect."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence

from pydantic_core import from_json, to_json

from nightforge.adapters.client import ClientPool, MeteredClient
from nightforge.cases import Case
from nightforge.environment import scrub, scrub_all
from nightforge.errors import AgentCrashed, AgentFailed, CallFailed, Stop
from nightforge.files import digest
from nightforge.money.meter import Meter
from nightforge.results import STORED_CHARACTERS, Run, now
from nightforge.scoring.agent import LoadedAgent
from nightforge.scoring.grader import Grader
from nightforge.scoring.runner import together
from nightforge.scoring.runners import Runners
from nightforge.spec.document import Spec
from nightforge.stores.database import Row
from nightforge.stores.history import History
from nightforge.stores.journal import Journal

RUN_FORMAT = 2
"""Part of each run's key. Runs stored under another were read by other rules, and are not reused."""


class Job:
    """One run to make. A plain class, so that Prefect does not walk through it."""

    def __init__(self, spec: Spec, case: Case, repeat: int, key: str) -> None:
        self.spec, self.case, self.key = spec, case, key
        self.run = Run(id=case.id, repeat=repeat)
        self.cached = False
        self.stopped: str | None = None
        """Why a call for it was not allowed. Such a run says nothing about the agent."""


class Harness:
    def __init__(self, setup: LoadedAgent, meter: Meter, night_id: str | None = None, reuse: bool = True) -> None:
        self.setup, self.meter, self._reuse = setup, meter, reuse
        self.history = History(setup.project)
        self.journal = Journal(self.history, setup.spec.agent_id, night_id)
        lines = ClientPool(setup.environment, setup.settings, setup.quirks)
        self.caller = MeteredClient(meter, self.journal, lines)
        self.grader = Grader(setup, self.caller, self.history, self.journal, reuse)
        self._repeats: Counter[tuple[str, str]] = Counter()
        self._stage = Runners(setup)
        lines.exits.push_async_callback(asyncio.to_thread, self.journal.close)
        lines.exits.push_async_callback(self._stage.close)
        if setup.settings.dask:
            from nightforge.flows.cluster import Cluster

            cluster = Cluster(setup.settings.dask, setup.settings.timeout)
            lines.elsewhere = cluster.model
            lines.exits.push_async_callback(cluster.close)

    def start_step(self, iteration: int | None, reuse: bool) -> None:
        """A night's runs belong to one step of it: they are reused only when that step is resumed."""
        self.journal.stamp["iteration"], self._reuse = iteration, reuse
        self._repeats.clear()
        self.grader.forget()

    async def plan(self, spec: Spec, cases: Iterable[Case]) -> list[Job]:
        """A job for each case, filled in already where the history has that very run."""
        scope, jobs = (self.journal.stamp, self.setup.agent(spec).identity, spec.digest, self.setup.recall.digest), []
        for case in cases:
            repeat = self._repeats[spec.digest, case.key]
            self._repeats[spec.digest, case.key] += 1
            jobs.append(Job(spec, case, repeat, digest(scope, case.key, repeat, RUN_FORMAT)))
        keys = [job.key for job in jobs if self._reuse and self._keeps(job)]
        found = await asyncio.to_thread(self.history.reusable_runs, keys) if keys else {}
        for job in jobs:
            if row := found.get(job.key):
                job.run, job.cached = Run.model_validate(job.run.model_dump() | row | row["details"]), True
        return jobs

    async def run(self, jobs: Sequence[Job]) -> None:
        await together(self._run(job) for job in jobs if job.run.output is None and not job.run.failure)

    async def grade(self, jobs: Sequence[Job]) -> None:
        await self.grader.recall([(job.case, job.run) for job in jobs])
        await together(map(self._grade, jobs))

    async def close(self) -> None:
        await self.caller.lines.close()

    def _keeps(self, job: Job) -> bool:
        """A run that depends on the owner's code is reused only to resume its own night."""
        return self.journal.stamp["night_id"] is not None or self.setup.is_repeatable(job.case)

    async def _run(self, job: Job) -> None:
        run = job.run
        try:
            await self._stage.run(job.spec, job.case, run, self.caller)
        except CallFailed as error:
            run.error, run.cost_usd = str(error), error.cost_usd
            if isinstance(error, AgentFailed):
                run.failure = "crash" if isinstance(error, AgentCrashed) else "no_answer"
        except Stop as stop:
            job.stopped, run.error = stop.reason, f"not run: {stop.reason}"
            return
        self.journal.add("runs", _row(job, self._keeps(job), in_night=bool(self.journal.stamp["night_id"])))

    async def _grade(self, job: Job) -> None:
        job.stopped = await self.grader.grade(job.case, job.run) or job.stopped
        if not job.stopped:
            rows = (
                {"run_key": job.key, "assertion_id": v.id, "passed": v.passed, "reason": v.reason}
                | {"statement": assertion.statement, "judged": assertion.judged}
                for assertion, v in zip(job.case.assertions, job.run.assertions, strict=True)
            )
            self.journal.add("verdicts", *rows)
        job.run = _masked(job.run)


def _masked(run: Run) -> Run:
    """The run without any key. It is masked only after grading, so that masking changes no verdict."""
    texts = {"output": run.output, "reasoning": run.reasoning, "tool_calls": run.tool_calls, "metadata": run.metadata}
    written = from_json(to_json(texts))
    return run if (safe := scrub_all(written)) == written else Run.model_validate(vars(run) | safe)


def _row(job: Job, repeatable: bool, in_night: bool) -> Row:
    """A run that held a key is stored masked, and so cannot be graded again. A failed one serves only to resume."""
    run = _masked(job.run)
    details = {name: getattr(run, name) for name in ("tool_calls", "metadata", "exits", "reasoning", "failure")}
    return run.model_dump(include={"repeat", "output", "error", "cost_usd", "seconds"}) | {
        "key": job.key,
        "made_at": now(),
        "spec": job.spec.digest,
        "case_id": str(run.id),
        "held_out": job.case.held_out,
        "prompt": scrub(job.case.prompt)[:STORED_CHARACTERS],
        "details": details,
        "reusable": repeatable and run is job.run and (run.output is not None or bool(in_night and run.failure)),
    }
