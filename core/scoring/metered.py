"""An adapter behind the meter. One run counts as one call."""

import math
import time
from dataclasses import asdict, replace

from nightforge.adapters.base import Adapter
from nightforge.adapters.client import Charge, MeteredClient, Service
from nightforge.adapters.estimate import Estimate
from nightforge.adapters.workspace import Workspace
from nightforge.agent import Output, Task
from nightforge.environment import scrub
from nightforge.errors import BadInput, CallFailed, NightforgeError, Transient, agent_error
from nightforge.files import shown
from nightforge.models import Ask, Message, Reply, Request
from nightforge.scoring.agent import LoadedAgent
from nightforge.spec.document import Spec
from nightforge.text import one_line


class MeteredAdapter:
    """Runs an adapter under the meter, counting each run as one call."""

    def __init__(self, agent: LoadedAgent, adapter: Adapter, role: str) -> None:
        self._agent, self._adapter = agent, adapter
        self._uncapped = False
        self._flat = agent.spec.config.cost_per_run if role == "agent" else None
        name = adapter.host.framework
        provider = agent.target().service if adapter.calls_the_model else f"{name} {agent.folder}"
        most = agent.spec.config.request_budget_usd if agent.served else math.inf
        self._estimate = Estimate(Service(f"the {name} {role}", provider), role, self._flat or agent.dearest_run, most)

    async def run(self, client: MeteredClient, task: Task) -> tuple[Output, float]:
        if self._uncapped:
            raise self._unknown_cost()

        async def attempt() -> tuple[tuple[Output, float], Charge]:
            start = time.monotonic()
            try:
                output = await self._adapter.run(task)
            except NightforgeError as error:
                if isinstance(error, CallFailed) and not isinstance(error, Transient):
                    error.maybe_billed = True
                raise
            except Exception as error:
                raise agent_error(one_line(scrub(f"the agent raised {error!r}")), error) from None
            output = replace(output, cost_usd=self._cost(task.spec, output))
            estimated = self._agent.served and self._estimate.reservation is not None
            if output.cost_usd is None and self._agent.needs_costs and not estimated:
                self._uncapped = True
                client.halt(self._unknown_cost())
            return (output, time.monotonic() - start), Charge(
                output.cost_usd, asdict(output.usage) if output.usage else {}
            )

        return await self._estimate.call(client, attempt, 0.0 if self._flat == 0 else self._adapter.worst_case(task))

    def asker(self, client: MeteredClient) -> Ask:
        """The adapter as a proposer's model, in an empty folder."""

        async def ask(request: Request) -> Reply:
            prompt = Message("user", "\n\n".join([request.system, *(message.text for message in request.messages)]))
            async with Workspace(None).copy(self._agent.spec, ()) as folder:
                output, _ = await self.run(client, Task(self._agent.spec, "", (), (prompt,), {}, folder))
            return Reply(output.text)

        return ask

    def _cost(self, spec: Spec, output: Output) -> float | None:
        if output.cost_usd is not None:
            return output.cost_usd
        own = self._adapter.host.framework == spec.config.framework and (spec.model or self._adapter.calls_the_model)
        tariff = self._agent.agent_target(spec).tariff if output.usage and own else None
        return tariff(output.usage) if tariff and output.usage else self._flat

    def _unknown_cost(self) -> BadInput:
        otherwise = "and commit that" if self._agent.served else "or cap a night with --max-calls"
        return BadInput(
            f"{shown(self._agent.spec.path)}: {self._adapter.host.framework} reports no cost, so no budget can hold. "
            f"Have it report cost_usd or tokens, or set cost_per_run (0 if it is free), {otherwise}."
        )
