"""The preflight check: a few calls that show whether agent, judges and proposer can do what a night will ask."""

import re
import shutil
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from nightforge.adapters.process import run_process
from nightforge.adapters.providers.target import Target
from nightforge.adapters.registry import takes_edits
from nightforge.cases import Case
from nightforge.errors import AgentFailed, BadInput, Busy, CallFailed, Stop, Unfinished
from nightforge.files import shown
from nightforge.grading.judge import judge
from nightforge.models import Ask, Message, Request
from nightforge.replies import object_schema, read_object
from nightforge.scoring.harness import CaseRun, Harness
from nightforge.settings import NightSettings

MOST_CASES = 5
"""The agent fails the check only if this many different cases give nothing to grade."""
_SYSTEM = "This is a connection test. Reply with exactly what is asked for, and nothing else."
_JSON_REQUEST = Request(
    _SYSTEM,
    (Message("user", 'Reply with this JSON object: {"word": "hello", "state": "ready", "numbers": [1]}'),),
    schema=object_schema(  # the kinds of field that an edit has, under other names
        word={"type": "string"},
        state={"type": "string", "enum": ["ready", "busy"]},
        numbers={"type": "array", "items": {"type": "integer"}},
    ),
)
_TEXT_REQUEST = Request(_SYSTEM, (Message("user", "Say hello."),), max_tokens=16, temperature=0.7)


class Preflight:
    """Tries each role once through the meter, and raises an error that names the first that cannot do its job."""

    def __init__(self, harness: Harness, settings: NightSettings) -> None:
        self._harness, self._agent, self._settings = harness, harness.agent, settings
        self._runs: dict[str, CaseRun] = {}
        self.passed: list[str] = []
        """Each role and model that has answered."""
        self.stopped: str | None = None
        """Why a call was not allowed, if a cap or a stop cut the check short."""

    @property
    def runs(self) -> list[CaseRun]:
        """The agent's runs, so that a baseline need not pay for them again."""
        return [one for one in self._runs.values() if one.run.assertions]

    async def run(self, cases: Sequence[Case]) -> None:
        """The agent is tried on as few of these cases as it takes. What has passed is not tried again."""
        if self._settings.proposer_command:
            await _require_startable(self._settings.proposer_command)
        try:
            await self._check_judges(await self._check_agent(cases))
            await self._check_proposer()
        except Stop as stop:
            self.stopped = stop.reason

    async def _check_agent(self, cases: Sequence[Case]) -> CaseRun | None:
        """The run that has an output, not yet graded. A refusal is no fault of the set-up: an edit may mend it."""
        agent, harness = self._agent, self._harness
        name = f"agent {agent.spec.config.framework if agent.adapter else agent.agent_target(agent.spec)}"
        remedy = f"Check its model, settings and tools in {shown(agent.spec.path)}, then try: nightforge test"
        for case in sorted(cases, key=lambda case: not self._judges_of(case))[:MOST_CASES]:
            case_run = self._runs[case.key] = self._runs.get(case.key) or harness.plan(agent.spec, [case])[0]
            try:
                (case_run,) = await harness.run([case_run])
            except (BadInput, Unfinished) as error:
                raise _named(name, error) from None
            if case_run.stopped:
                raise Stop(case_run.stopped)
            if case_run.run.output is not None:
                self.passed.append(name)
                return case_run
            (self._runs[case.key],) = await harness.grade([case_run])
        if self.runs and all(case_run.run.failure != "no_answer" for case_run in self.runs):
            raise Unfinished(_failure(name, self.runs[0].run.problem, remedy))
        return None

    async def _check_judges(self, case_run: CaseRun | None) -> None:
        """A sole judge shows itself on the agent's run. Any other, or one that fails there, gets a made-up output."""
        suite, remedy = self._agent.suite, "Mend that, or choose another model with --judge."
        graders = self._judges_of(case_run.case) if case_run else []
        for target in self._judges_of(*suite.training, *suite.held_out):
            if graders != [target]:
                await self._probe("judge", target, _ask_for_verdict, remedy)
        if not case_run:
            return
        with _blaming("judge", graders):
            (case_run,) = await self._harness.grade([case_run])
        self._runs[case_run.case.key] = case_run
        if case_run.stopped:
            raise Stop(case_run.stopped)
        if len(graders) == 1 and case_run.run.passed is None:
            await self._probe("judge", graders[0], _ask_for_verdict, remedy)
        elif len(graders) == 1:
            self.passed.append(f"judge {graders[0]}")

    async def _check_proposer(self) -> None:
        """A command or a coding agent is not run: it may cost dollars, or change files."""
        agent, settings = self._agent, self._settings
        if agent.proposes_by_model(settings) and takes_edits(agent.spec.config.framework):
            target = agent.helper_target(settings.proposer)
            remedy = "Mend that, or choose another model with --proposer."
            if settings.proposes_in_steps(target.provider):
                await self._probe("proposer", target, _ask_for_text, remedy)
            else:
                remedy += " For a model that cannot write JSON, add --proposer-style steps."
                await self._probe("proposer", target, _ask_for_json, remedy)

    async def _probe(self, role: str, target: Target, question: Callable[[Ask], Awaitable[None]], remedy: str) -> None:
        if f"{role} {target}" in self.passed:
            return
        try:
            with _blaming(role, [target]):
                await question(self._harness.client.asker(target, role))
        except CallFailed as error:
            raise Unfinished(_failure(f"{role} {target}", error, remedy)) from None
        self.passed.append(f"{role} {target}")

    def _judges_of(self, *cases: Case) -> list[Target]:
        judged = (assertion for case in cases for assertion in case.assertions if assertion.judged)
        return list(dict.fromkeys(target for assertion in judged for target in self._agent.judges(assertion)))


async def _ask_for_verdict(ask: Ask) -> None:
    await judge(ask, {"prompt": "Say hello.", "output": "Hello."}, ["The output is a greeting."])


async def _ask_for_text(ask: Ask) -> None:
    with suppress(AgentFailed):  # a model that thinks may spend so short a limit on that
        await ask(_TEXT_REQUEST)


async def _ask_for_json(ask: Ask) -> None:
    """Like a judge, a proposer gets a second try."""
    try:
        read_object(await ask(_JSON_REQUEST))
    except CallFailed:
        read_object(await ask(_JSON_REQUEST))


async def _require_startable(command: str) -> None:
    """The shell parses the command and looks up its first word. Neither runs it."""
    parsed = await run_process(["/bin/sh", "-n", "-c", command], "", timeout=30)
    problem = f"the shell {parsed.complaint}" if parsed.status else None
    if not problem and (word := re.match(r"\s*(\w[\w./-]*|[./][\w./-]+)(\s+[^\s(]|\s*$)", command)):
        program = word[1]
        lookup = await run_process(["/bin/sh", "-c", 'command -v "$0"', program], "", timeout=30)
        if lookup.status or ("/" in program and not shutil.which(program)):
            problem = f"{program} is not found, or is not executable"
    if problem:
        raise BadInput(_failure("proposer command", problem, "Check --proposer-command."))


@contextmanager
def _blaming(role: str, targets: Sequence[Target]) -> Iterator[None]:
    """Add the role to an error that ends all calls, if it is about one of these models. It brings its own remedy."""
    try:
        yield
    except (BadInput, Unfinished) as error:
        culprit = next((target for target in targets if target.name in str(error)), None)
        raise (_named(f"{role} {culprit}", error) if culprit else error) from None


def _named(name: str, error: BadInput | Unfinished) -> BadInput | Unfinished:
    if isinstance(error, Busy):
        return error
    return (BadInput if isinstance(error, BadInput) else Unfinished)(_failure(name, error))


def _failure(name: str, problem: object, remedy: str = "") -> str:
    return f"The {name} failed the preflight check: {problem}\n{remedy}".strip()
