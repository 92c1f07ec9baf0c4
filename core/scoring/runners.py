"""Runs under evaluation. Nobody is there to approve, so nothing that needs approval happens."""

import math
from functools import cached_property
from pathlib import Path

from nightforge.adapters.client import MeteredClient
from nightforge.agent import SIMULATED
from nightforge.cases import Case
from nightforge.errors import AgentFailed, CallFailed, Stop
from nightforge.files import digest
from nightforge.models import Stream, ToolCall
from nightforge.money.meter import Meter
from nightforge.results import Run
from nightforge.scoring.agent import LoadedAgent
from nightforge.scoring.callees import Callee
from nightforge.scoring.runner import Runner
from nightforge.spec.document import Spec


class Runners:
    """An agent under evaluation, and the project's agents that it asks, each as the working tree has it."""

    def __init__(self, agent: LoadedAgent) -> None:
        self._agent, self._runners = agent, {agent.folder: Runner(agent)}

    async def run(self, spec: Spec, case: Case, run: Run, client: MeteredClient) -> None:
        context = _EvaluationContext(self, self._agent, client, 0)
        await self.runner(self._agent.folder).run(spec, case, run, context)
        if self._agent.callees.known:
            theirs = context.delegating.meter.cost_usd
            run.cost_usd = None if run.cost_usd is None or theirs is None else run.cost_usd + theirs

    def runner(self, folder: Path) -> Runner:
        if folder not in self._runners:
            agent = LoadedAgent(folder, self._agent.settings)
            models = agent.models_for(())
            if self._agent.needs_costs:
                agent.require_prices(models, "or cap the night with --max-calls")
            self._runners[folder] = Runner(agent)
        return self._runners[folder]

    async def close(self) -> None:
        for runner in self._runners.values():
            await runner.close()


class _EvaluationContext:
    evaluation = True

    def __init__(self, runners: Runners, agent: LoadedAgent, client: MeteredClient, depth: int) -> None:
        self._runners, self._agent, self.client, self.depth = runners, agent, client, depth
        self.stream: Stream | None = None

    @cached_property
    def delegating(self) -> MeteredClient:
        """Callees share what one request may spend unasked, inside the evaluation's own caps."""
        config = self._agent.spec.config
        unasked = math.inf if config.approval_above_usd is None else config.approval_above_usd
        meter = Meter(min(config.request_budget_usd, unasked), parent=self.client.meter)
        meter.deadline = self.client.meter.deadline
        return MeteredClient(meter, self.client.ledger, self.client.pool)

    async def objection(self, call: ToolCall) -> str | None:
        return SIMULATED

    async def delegate(self, callee: Callee, prompt: str) -> str:
        """A callee's failure leaves the run ungraded: it says nothing about the caller's spec."""
        try:
            return await (self._here(callee.folder, prompt) if callee.folder else self._elsewhere(callee.name, prompt))
        except AgentFailed as error:
            raise CallFailed(f"{callee.name}: {error}") from None
        except Stop as stop:
            if stop.reason != "budget" or self.delegating.dearest_reservation > self.client.meter.money_left:
                self.client.dearest_reservation = max(
                    self.client.dearest_reservation, self.delegating.dearest_reservation
                )
                raise
            return f"Error: {callee.name} could cost more than this request may spend."

    async def _here(self, folder: Path, prompt: str) -> str:
        runner, run = self._runners.runner(folder), Run(id="asked")
        context = _EvaluationContext(self._runners, runner.agent, self.delegating, self.depth + 1)
        await runner.run(runner.agent.spec, Case("asked", digest(prompt), prompt, "", False, ()), run, context)
        return run.output or ""

    async def _elsewhere(self, name: str, prompt: str) -> str:
        from nightforge.services.serving.messages import Question
        from nightforge.services.serving.peering import ask_peer

        question = Question.of(name, [("user", prompt)], depth=self.depth + 1, evaluation=True)
        answer = await ask_peer(self._agent.project, question, self.delegating, self.delegating.meter.money_left)
        if fault := answer.fault:
            raise CallFailed(f"{name}: {fault}")
        return answer.text
