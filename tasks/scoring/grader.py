"""A verdict for each assertion of a run: from code, an earlier judgement of the same content, or the judge."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence

from nightforge.adapters.caller import Caller
from nightforge.adapters.providers import embeddings
from nightforge.adapters.providers.target import Target
from nightforge.cases import Assertion, Case
from nightforge.environment import scrub
from nightforge.errors import CallFailed, Stop, Unfinished
from nightforge.grading.counts import Count
from nightforge.grading.judge import Unreadable, judge, verdict_key
from nightforge.results import Run, Verdict, now
from nightforge.stores.database import Row
from nightforge.stores.history import History
from nightforge.stores.journal import Journal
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
        keys = {key for case, run in runs if run.output is not None for _, _, key in self._questions(case, run.output)}
        if self._reuse and (wanted := keys - self._judged.keys()):
            self._judged |= await asyncio.to_thread(self._history.judgements, wanted)

    async def grade(self, case: Case, run: Run) -> str | None:
        """Fill in the run's verdicts. Returns the reason if a call to the judge was not allowed."""
        problem, stopped = "the run failed", None
        if run.output is not None:
            for like in {a.probe.like for a in case.assertions if a.probe and a.probe.like}:
                model = self._setup.suite.embedding_model or embeddings.DEFAULT_MODEL
                run.similarities[like] = await asyncio.to_thread(embeddings.similarity, model, like, run.output)
            try:
                await self._judge_all(case, run.output)
                problem = "the panel is split evenly"
            except CallFailed as error:
                problem = str(error)
            except Stop as stop:
                problem, stopped = f"not judged: {stop.reason}", stop.reason
        run.assertions = [self._verdict(case, run, assertion, problem) for assertion in case.assertions]
        return stopped

    def _verdict(self, case: Case, run: Run, assertion: Assertion, problem: str) -> Verdict:
        """A panel's verdict is that of more than half its members."""
        passed, reason = None, problem
        if run.output is not None and assertion.judged:
            keys = [verdict_key(j.identity, case, run.output, assertion.text) for j in self._setup.judges(assertion)]
            for side in (True, False):
                if 2 * len(votes := [r for key in keys if (r := self._judged.get(key)) and r["passed"] == side]) > len(
                    keys
                ):
                    passed, reason = (
                        side,
                        votes[0]["reason"] + f" ({len(votes)} of {len(keys)} judges)" * (len(keys) > 1),
                    )
        elif run.output is not None:
            passed, reason = assertion.probe.decide(run) if assertion.probe else _checked(assertion, run.output)
        return Verdict(id=assertion.id, passed=None if passed is None else passed != assertion.negate, reason=reason)

    def _questions(self, case: Case, output: str) -> Iterator[tuple[Target, str, str]]:
        """Each judge, statement and cache key that an output needs."""
        for assertion in case.assertions:
            for target in self._setup.judges(assertion) if assertion.judged else ():
                yield target, assertion.text, verdict_key(target.identity, case, output, assertion.text)

    async def _judge_all(self, case: Case, output: str) -> None:
        calls: dict[tuple[Target, str], dict[str, str]] = defaultdict(dict)
        for target, statement, key in self._questions(case, output):
            if key not in self._judged:
                calls[target, key * self._setup.settings.judge_each][key] = statement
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


def _checked(assertion: Assertion, output: str) -> tuple[bool | None, str]:
    assert assertion.test
    try:
        holds = assertion.test(output)
    except Exception as error:  # the owner's own code, or a pattern that ran out of time
        return None, one_line(scrub(f"the check raised {error!r}"))
    if isinstance(assertion.test, Count):
        return holds, count(assertion.test.of(output), assertion.test.unit)
    return holds, f"{'met' if holds != assertion.negate else 'not met'}: {assertion.check[:200]}"
