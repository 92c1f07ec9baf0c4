"""A verdict for each assertion of a run: from code, an earlier judgement of the same content, or the judge."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from nightforge.adapters.caller import Caller
from nightforge.adapters.target import Target
from nightforge.environment import scrub
from nightforge.errors import CallFailed, Stop, Unfinished
from nightforge.grading.counts import Count
from nightforge.grading.judge import Unreadable, judge, verdict_key
from nightforge.results import Run, Verdict, now
from nightforge.stores.database import Row
from nightforge.stores.history import History
from nightforge.stores.journal import Journal
from nightforge.suite import Assertion, Case
from nightforge.tasks.setup import Setup
from nightforge.text import count, one_line

MOST_UNREADABLE = 5
"""Outputs in a row that the judge may fail on before it counts as broken."""


class Grader:
    def __init__(self, setup: Setup, caller: Caller, history: History, journal: Journal, reuse: bool) -> None:
        self._setup, self._caller, self._history, self._journal, self._reuse = setup, caller, history, journal, reuse
        self._judged: dict[str, Row] = {}
        self._unreadable = 0

    def forget(self) -> None:
        """Free the judgements held in memory; the history has them."""
        self._judged.clear()

    async def recall(self, runs: Sequence[tuple[Case, Run]]) -> None:
        keys = {
            self._key(case, run.output, assertion)
            for case, run in runs
            for assertion in case.assertions
            if run.output is not None and not assertion.test
        }
        if self._reuse and (wanted := keys - self._judged.keys()):
            self._judged |= await asyncio.to_thread(self._history.judgements, wanted)

    async def grade(self, case: Case, run: Run) -> str | None:
        """Fill in the run's verdicts. Returns the reason if a call to the judge was not allowed."""
        output, problem, stopped = run.output, "the run failed", None
        if output is not None:
            try:
                await self._judge_all(case, output)
            except CallFailed as error:
                problem = str(error)
            except Stop as stop:
                problem, stopped = f"not judged: {stop.reason}", stop.reason
        run.assertions = [self._verdict(case, output, assertion, problem) for assertion in case.assertions]
        return stopped

    def _verdict(self, case: Case, output: str | None, assertion: Assertion, problem: str) -> Verdict:
        if output is not None and assertion.test:
            return _checked(assertion, output)
        if output is not None and (row := self._judged.get(self._key(case, output, assertion))):
            return Verdict(id=assertion.id, passed=row["passed"] != assertion.negate, reason=row["reason"])
        return Verdict(id=assertion.id, passed=None, reason=problem)

    async def _judge_all(self, case: Case, output: str) -> None:
        calls: dict[tuple[Target, str], dict[str, str]] = defaultdict(dict)
        for assertion in case.assertions:
            if not assertion.test and (key := self._key(case, output, assertion)) not in self._judged:
                calls[self._setup.judge(assertion), key * self._setup.settings.judge_each][key] = assertion.text
        for (target, _), statements in calls.items():
            try:
                verdicts = await judge(
                    self._caller.asker(target, "judge"), case, scrub(output), list(statements.values())
                )
            except Unreadable as error:
                self._unreadable += 1
                if self._unreadable >= MOST_UNREADABLE:
                    broken = Unfinished(f"{target}: {error}\nThat keeps happening. Choose another model with --judge.")
                    raise self._caller.halt(broken) from None
                raise
            self._unreadable = 0
            for key, (passed, reason) in zip(statements, verdicts, strict=True):
                self._judged[key] = {"key": key, "passed": passed, "reason": scrub(reason), "made_at": now()}
                self._journal.add("judgements", self._judged[key])

    def _key(self, case: Case, output: str, assertion: Assertion) -> str:
        return verdict_key(self._setup.judge(assertion).identity, case, output, assertion.text)


def _checked(assertion: Assertion, output: str) -> Verdict:
    assert assertion.test
    try:
        passed = assertion.test(output) != assertion.negate
    except Exception as error:  # the owner's own code, or a pattern that ran out of time
        return Verdict(id=assertion.id, passed=None, reason=one_line(scrub(f"the check raised {error!r}")))
    if isinstance(assertion.test, Count):
        return Verdict(id=assertion.id, passed=passed, reason=count(assertion.test.of(output), assertion.test.unit))
    return Verdict(id=assertion.id, passed=passed, reason=f"{'met' if passed else 'not met'}: {assertion.check[:200]}")
