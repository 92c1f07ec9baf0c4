"""A verdict for each assertion of a run: from code, an earlier judgement of the same content, or the judge."""

import asyncio
import inspect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from statistics import median_low
from typing import Any

from nightforge.adapters.client import MeteredClient
from nightforge.adapters.functions import call_function
from nightforge.adapters.promptfoo.checks import outcome_of, prepared
from nightforge.adapters.promptfoo.engine import CodeRunner
from nightforge.adapters.providers import embeddings
from nightforge.adapters.providers.target import Target
from nightforge.cases import Assertion, Case
from nightforge.environment import scrub
from nightforge.errors import AgentFailed, BadInput, CallFailed, Stop, Unfinished, is_outage
from nightforge.files import shown as shown_path
from nightforge.grading import checks
from nightforge.grading.counts import Count
from nightforge.grading.extract import Extractor
from nightforge.grading.judge import LONGEST_OUTPUT, Unreadable, judge, material, question, verdict_key
from nightforge.grading.metrics import Metric, cannot_run
from nightforge.grading.promptfoo import set_scores
from nightforge.results import Run, Verdict, now
from nightforge.scoring.agent import LoadedAgent
from nightforge.spec.promptfoo_templates import as_text
from nightforge.stores.database import Row
from nightforge.stores.history import History
from nightforge.stores.writer import HistoryWriter
from nightforge.text import count, one_line

Shown = dict[str, str]
MOST_UNREADABLE = 5
"""Outputs in a row that the judge may fail on before it counts as broken."""


class Grader:
    """Grades runs. It remembers the judge's verdicts, so that the same content is paid for once."""

    def __init__(
        self, agent: LoadedAgent, client: MeteredClient, history: History, writer: HistoryWriter, reuse: bool
    ) -> None:
        self._agent, self._client, self._history, self._writer, self._reuse = agent, client, history, writer, reuse
        self._judged: dict[str, Row] = {}
        self._unreadable = 0
        self._one_metric, self._many_metrics = asyncio.Lock(), asyncio.Semaphore(agent.settings.concurrency)

    def forget(self) -> None:
        """Free the judgements held in memory; the history has them."""
        self._judged.clear()

    async def recall(self, runs: Sequence[tuple[Case, Run]]) -> None:
        judged = [(case.judged_only(), run) for case, run in runs]
        pieces = [piece for case, run in judged for piece in await self._pieces(case, run)]
        keys = {key for case, run in pieces for *_, key in self._questions(case, _material(case, run))}
        if self._reuse and (wanted := keys - self._judged.keys()):
            self._judged |= await asyncio.to_thread(self._history.judgements, wanted)

    async def grade(self, case: Case, run: Run) -> str | None:
        """Fill in the run's verdicts. Returns the reason if a call to the judge was not allowed."""
        pieces = await self._pieces(case, run)
        stops = [await self._grade_piece(*piece) for piece in pieces]
        verdicts = {verdict.id: verdict for _, piece in pieces for verdict in piece.assertions}
        run.assertions = [verdicts[assertion.id] for assertion in case.assertions]
        _settle_sets(case, run)
        return next(filter(None, stops), None)

    @property
    def _engine(self) -> CodeRunner:
        return self._agent.engine(self._agent.suite.promptfoo_file)

    async def _pieces(self, case: Case, run: Run) -> list[tuple[Case, Run]]:
        """A judged promptfoo assertion is a piece by itself, with its statement rendered and its output transformed."""
        apart = [(a, a.promptfoo) for a in case.assertions if a.promptfoo and a.judged and run.output is not None]
        rest = tuple(a for a in case.assertions if all(a is not other for other, _ in apart))
        pieces = _extracted(replace(case, assertions=rest) if apart else case, run)
        for assertion, check in apart:
            try:
                output, value, _ = await prepared(self._engine, check, case, run)
                assertion, seen = replace(assertion, text=check.statement(value)), {"output": as_text(output)}
                pieces.append((replace(case, assertions=(assertion,)), run.model_copy(update=seen)))
            except AgentFailed as error:
                failed = run.model_copy(update={"output": None, "failure": "no_answer", "error": str(error)})
                pieces.append((replace(case, assertions=(assertion,)), failed))
        return pieces

    async def _grade_piece(self, case: Case, run: Run) -> str | None:
        if run.output is None:
            score = 0.0 if run.failure else None
            run.assertions = [Verdict(id=a.id, score=score, reason=run.error or "") for a in case.assertions]
            return None
        for like in {a.probe.like for a in case.assertions if a.probe and a.probe.like}:
            model = self._agent.suite.embedding_model or embeddings.DEFAULT_MODEL
            run.similarities[like] = await asyncio.to_thread(embeddings.similarity, model, like, run.output)
        problem, stopped, shown = "the panel is split evenly", None, _material(case, run)
        try:
            await self._judge_all(case, shown)
        except CallFailed as error:
            problem = str(error)
        except Stop as stop:
            problem, stopped = f"not judged: {stop.reason}", stop.reason
        run.assertions = [await self._verdict(case, run, assertion, shown, problem) for assertion in case.assertions]
        return stopped

    async def _verdict(self, case: Case, run: Run, assertion: Assertion, shown: Shown, problem: str) -> Verdict:
        """An output that a check cannot read fails it, even if the check is negated."""
        score: float | None
        try:
            if assertion.judged:
                score, reason = self._vote(assertion, shown) or (None, problem)
            elif assertion.promptfoo:
                outcome = await outcome_of(self._engine, assertion.promptfoo, case, run)
                reason = scrub(outcome.reason) or _met(assertion, outcome.passed != assertion.negate)
                score = outcome.score if assertion.in_set else float(outcome.passed)
                return Verdict(id=assertion.id, score=score, reason=reason)
            elif assertion.metric:
                score, reason = await self._measured(assertion, assertion.metric, case, run)
            else:
                score, reason = (
                    assertion.probe.decide(run) if assertion.probe else _checked(assertion, run.output or "")
                )
        except AgentFailed as error:
            return Verdict(id=assertion.id, score=0.0, reason=str(error))
        return Verdict(id=assertion.id, score=None if score is None else _credit(assertion, score), reason=reason)

    def _vote(self, assertion: Assertion, shown: Shown) -> tuple[float, str] | None:
        """A panel's verdict is that of more than half its members, and its grade is their median."""
        if not shown:
            raise AgentFailed(f"the output is longer than the {LONGEST_OUTPUT:,} characters that a judge is sent")
        keys = [verdict_key(target.identity, shown, question(assertion)) for target in self._agent.judges(assertion)]
        if assertion.rubric:
            grades = sorted((row["score"], row["reason"]) for key in keys if (row := self._judged.get(key)))
            if len(grades) < len(keys):
                return None
            grade, reason = median_low(grades)
            return grade if assertion.threshold is None else float(grade >= assertion.threshold), reason
        for side in (True, False):
            votes = [row for key in keys if (row := self._judged.get(key)) and row["score"] == side]
            if 2 * len(votes) > len(keys):
                return side, votes[0]["reason"] + f" ({len(votes)} of {len(keys)} judges)" * (len(keys) > 1)
        return None

    async def _measured(self, assertion: Assertion, metric: Metric, case: Case, run: Run) -> tuple[float | None, str]:
        """Sync metrics take turns, since they need not be safe on several threads."""
        where = f"{shown_path(self._agent.suite.path)}, case {case.id}, assertion {assertion.id}: the check"
        where += f" `{one_line(metric.source, 120)}`"
        try:
            async with self._many_metrics if inspect.iscoroutinefunction(metric.function) else self._one_metric:
                result = await call_function(metric.bind(_arguments(case, run)), {}, self._agent.settings.timeout)
        except Exception as error:
            raised = one_line(scrub(f"raised {error!r}"))
            if cannot_run(error, run.output or ""):
                raise self._client.halt(BadInput(f"{where} cannot run: it {raised}. Mend it.")) from None
            if isinstance(error, CallFailed) or is_outage(error):
                return None, f"the check {raised}"
            raise AgentFailed(f"the check {raised}") from None
        try:
            score, feedback = metric.read(result)
        except ValueError as error:
            raise self._client.halt(BadInput(scrub(f"{where} {error}."))) from None
        return score, scrub(feedback) or _met(assertion, score)

    def _questions(self, case: Case, shown: Shown) -> Iterator[tuple[Target, str, str]]:
        """Each judge, statement and cache key that an output needs."""
        for assertion in case.assertions if shown else ():
            for target in self._agent.judges(assertion) if assertion.judged else ():
                yield target, question(assertion), verdict_key(target.identity, shown, question(assertion))

    async def _judge_all(self, case: Case, shown: Shown) -> None:
        calls: dict[tuple[Target, str], dict[str, str]] = defaultdict(dict)
        for target, statement, key in self._questions(case, shown):
            if key not in self._judged:
                calls[target, key * self._agent.settings.judge_each][key] = statement
        for (target, _), statements in calls.items():
            try:
                verdicts = await judge(
                    self._client.asker(target, "judge"), shown, list(statements.values()), case.attachments
                )
            except Unreadable as error:
                self._unreadable += 1
                if self._unreadable >= MOST_UNREADABLE:
                    broken = Unfinished(f"{target}: {error}\nThat keeps happening. Choose another model with --judge.")
                    raise self._client.halt(broken) from None
                raise
            self._unreadable = 0
            for key, (score, reason) in zip(statements, verdicts, strict=True):
                self._judged[key] = {
                    "key": key,
                    "passed": score == 1,
                    "score": score,
                    "reason": scrub(reason),
                    "made_at": now(),
                }
                self._writer.add("judgements", self._judged[key])


def _settle_sets(case: Case, run: Run) -> None:
    """Assertions that share a threshold pass or fail by their weighted mean. If one is ungraded, all are."""
    sets: dict[tuple[str, float], list[tuple[Assertion, Verdict]]] = defaultdict(list)
    for assertion, verdict in zip(case.assertions, run.assertions, strict=True):
        if assertion.in_set and run.output is not None:
            sets[assertion.in_set].append((assertion, verdict))
    for (_, threshold), members in sets.items():
        scores = [verdict.score for _, verdict in members if verdict.score is not None]
        weights = [assertion.weight for assertion, _ in members]
        settled = set_scores(scores, weights, threshold) if len(scores) == len(members) else [None] * len(members)
        for (_, verdict), score in zip(members, settled, strict=True):
            verdict.score = score


def _extracted(case: Case, run: Run) -> list[tuple[Case, Run]]:
    """The assertions of each `extract`, with the run as they see it. Where it finds nothing, they see a failed run."""
    groups: dict[Extractor | None, list[Assertion]] = defaultdict(list)
    for assertion in case.assertions:
        groups[assertion.extract].append(assertion)
    pieces = []
    for extract, group in groups.items():
        seen = run
        if extract and run.output is not None:
            text = group[0].graded_text(run.output)
            missing = {"failure": "no_answer", "error": f"the output has no {extract.what}"} if text is None else {}
            seen = run.model_copy(update={"output": text, **missing})
        pieces.append((replace(case, assertions=tuple(group)), seen))
    return pieces


def _material(case: Case, run: Run) -> Shown:
    """Empty when there is nothing for a judge to do."""
    judged = run.output is not None and len(run.output) <= LONGEST_OUTPUT and any(a.judged for a in case.assertions)
    return material(case, run) if judged else {}


def _arguments(case: Case, run: Run) -> dict[str, Any]:
    """What a metric may ask for. `context` is as promptfoo has it."""
    example = case.example
    variables = example["vars"]
    return {
        "output": run.output,
        "expected": case.expected_output,
        "prompt": case.prompt,
        "vars": variables,
        "example": example,
        "input": case.prompt,
        "tool_calls": [asdict(call) for call in run.tool_calls],
        "context": {"prompt": case.prompt, "vars": variables, "test": {"vars": variables}, "config": {}},
    }


def _checked(assertion: Assertion, output: str) -> tuple[float, str]:
    assert assertion.test
    try:
        score, feedback = checks.grade(assertion.test, output)
    except (TimeoutError, RecursionError) as error:
        raise AgentFailed(f"the check could not get through the output: {error}") from None
    except Exception as error:  # such as a schema's $ref that leads nowhere
        raise BadInput(one_line(f"Assertion {assertion.id} cannot run: {error}. Mend it.")) from None
    if isinstance(assertion.test, Count):
        return score, count(assertion.test.of(output), assertion.test.unit)
    return score, scrub(feedback) or _met(assertion, score)


def _credit(assertion: Assertion, score: float) -> float:
    return 1.0 - score if assertion.negate else float(score)


def _met(assertion: Assertion, score: float) -> str:
    credit = _credit(assertion, score)
    return {1.0: "met", 0.0: "not met"}.get(credit, "partly met") + f": {one_line(assertion.check, 200)}"
