"""Run a real night on a world in this process, without the command line, git or a Prefect server."""

import asyncio
import os
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from server import SPEC, suite_of
from world import BASE_PROMPT, Failure, World

from nightforge.adapters.base import Adapter
from nightforge.adapters.client import Charge, MeteredClient, Service
from nightforge.agent import Output, Task
from nightforge.flows.night import run_night
from nightforge.flows.view import NightView
from nightforge.money.meter import Meter
from nightforge.night.night import Night
from nightforge.optimizer.publisher import MemoryPublisher
from nightforge.optimizer.scratch import ScratchAgent, scratch_night
from nightforge.proposer.briefing import Briefing, Proposer
from nightforge.results import NightResult
from nightforge.settings import NightSettings
from nightforge.spec.edit import Edit
from nightforge.suite import Suite

# The simulated text has no meaning, so a night needs no language data.
os.environ |= {"NIGHTFORGE_VOCABULARY": "none", "NIGHTFORGE_EMBEDDING_MODEL": "none"}
RUN_PRICE = 0.001


@dataclass
class Ended:
    """A night's result, the spec on the user's branch, and the best spec found."""

    result: NightResult
    landed: str
    best: str


def night(world: World, calls: int, defaults: bool = False, proposal_cost: int = 1) -> Ended:
    with closing(nights(world, calls, defaults, proposal_cost)) as series:
        return next(series)


def nights(world: World, calls: int, defaults: bool = False, proposal_cost: int = 1) -> Generator[Ended]:
    """One night after another on the same project, until one lands.

    Without `defaults` there is no plateau and nothing is held out. With a `proposal_cost` above that of 1 run, the cap
    is the money for `calls` runs.
    """
    run_price = RUN_PRICE * (proposal_cost > 1)

    class Agent(Adapter):
        async def run(self, task: Task) -> Output:
            return Output(world.answer(task.system, task.prompt), cost_usd=run_price)

    def proposer(client: MeteredClient) -> Proposer:
        async def propose(briefing: Briefing) -> tuple[Edit, Charge]:
            line, targets = world.propose(
                [Failure(f.ids, f.text, f.weight * (1 - f.pass_rate)) for f in briefing.failing]
            )
            return Edit(section="CONSTRAINTS", op="add", text=line, targets=targets), Charge(price, {})

        price, service = proposal_cost * run_price, Service("the arena's proposer", "arena")
        return lambda briefing: client.call(service, "proposer", lambda: price, partial(propose, briefing))

    document = suite_of(world, defaults)
    limits = {} if defaults else {"max_iterations": 10_000, "plateau": 0}
    cap = {"budget": calls * run_price} if run_price else {"max_calls": calls}
    settings = NightSettings(seed=world.seed, **limits, **cap)
    files = {"AGENT.md": SPEC.format(agent_id="arena", framework="python", model="none", prompt=BASE_PROMPT)}
    suite = Suite.of(Path("evals/evals.json"), document)
    with scratch_night(files, suite, settings, Agent, proposer) as (started, publisher):
        while True:
            result = asyncio.run(run_night(started, NightView(started)))
            yield Ended(result, publisher.landed.system, (publisher.unproven or publisher.landed).system)
            if result.commits:
                return
            folder, settings = started.agent.project.root, replace(settings, seed=started.state.seed + 1)
            agent = ScratchAgent(folder, settings, suite, Agent, proposer)
            publisher = MemoryPublisher(started.history, agent.spec)
            started = Night(folder, settings, Meter(settings.budget, settings.max_calls), (agent, publisher))
