"""Nightforge for an editor's assistant, over MCP. It never gets a held-out case, or a path or command to choose."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from functools import wraps
from importlib.metadata import version
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from nightforge.environment import scrub
from nightforge.errors import BadInput, NightforgeError
from nightforge.money.meter import Meter
from nightforge.scoring.callees import Callee
from nightforge.scoring.evaluation import Evaluator
from nightforge.services.launcher import Launcher, NightRequest
from nightforge.services.memory.api import Memory
from nightforge.services.project_view import AgentView, ProjectView
from nightforge.services.serving.agent_client import AgentClient
from nightforge.services.serving.directory import directory, listing
from nightforge.settings import EvalSettings
from nightforge.stores.changes import last_change
from nightforge.stores.project import Project
from nightforge.text import dollars, one_line

Json = dict[str, Any]
AgentId = Annotated[str | None, Field(description="An agent's id. Default: the only one.")]
MOST_FAILURES = 20
_STEP = {"iteration", "made_at", "decision", "reason", "edit", "commit", "fate", "score", "gain", "cost_usd"}


class McpTools:
    """The MCP server's tools. `budget` caps all that they spend, and a night counts at its whole cap."""

    def __init__(self, project: Project, only: Collection[str], budget: float) -> None:
        self._project, self._project_view, self._only, self._launcher = project, ProjectView(project), only, Launcher()
        self._meter, self._spending, self.agents = Meter(budget), asyncio.Lock(), AgentClient(project, capped=True)

    async def list_agents(self) -> Json:
        """The agents and peers, with their capabilities and audited scores."""

        def listed() -> list[Json]:
            views, history = self._project_view.agents()[0], self._project_view.reader
            return [
                (listing(history, views[name].spec) if name in views else callee.about).model_dump(mode="json")
                | {"agent_id": name, "peer": not callee.folder}
                for name, callee in self._askable().items()
            ]

        return {"agents": await asyncio.to_thread(listed)}

    async def history(self, agent: AgentId = None, last: Annotated[int, Field(ge=1, le=500)] = 20) -> Json:
        """The latest edits tried, each with its decision and reason, the last result, and what of it stands."""

        def read(view: AgentView) -> Json:
            steps = view.reader.iterations(view.agent_id, view.reader.last_iteration(view.agent_id) - last)
            steps = list(map(view.standing.up_to_date, steps))
            results = [night.result for night in view.reader.nights(view.agent_id) if night.result]
            night = results[-1].model_dump(mode="json", exclude={"pareto"}) if results else None
            latest = view.standing.last_night
            today = latest and latest.summary.model_dump(mode="json", include={"id", "status", "gain", "edits"})
            iterations = [step.model_dump(mode="json", include=_STEP) for step in steps]
            return {"iterations": iterations, "last_night": night, "standing": today}

        return await asyncio.to_thread(read, self._view(agent))

    async def diff(self, agent: AgentId = None, iteration: int | None = None) -> Json:
        """What the last night with commits changed, or one iteration's edit."""
        view = self._view(agent)
        commits, text = await asyncio.to_thread(last_change, view.folder, view.reader, iteration)
        return {"commits": commits, "diff": text}

    async def search_memory(
        self, text: str, agent: AgentId = None, k: int | None = None, references: bool = False
    ) -> Json:
        """Search the agent's episodes or, with `references`, its documents."""
        found = await asyncio.to_thread(lambda: Memory(self._view(agent).folder).search(text, k, references=references))
        return {"results": [hit.model_dump(mode="json") for hit in found]}

    async def night_status(self, agent: AgentId = None) -> Json:
        """Whether a night is running, and how far it is."""
        return self._launcher.status(self._view(agent)).model_dump(exclude={"lines"})

    async def evaluate(self, agent: AgentId = None) -> Json:
        """Score the spec in the working tree on the training cases, and show some that fail. It costs money."""
        settings = EvalSettings(budget=self._meter.budget)
        async with self._spending:
            evaluator = await asyncio.to_thread(Evaluator, self._view(agent).folder, settings, self._meter)
            result = await evaluator.evaluate()
        failing = [
            {"prompt": one_line(case.prompt, 2000), "output": one_line(run.output or "", 2000), "problem": run.problem}
            | {
                "failed": [
                    a.statement for a, v in zip(case.assertions, run.assertions, strict=False) if v.passed is False
                ]
            }
            for case, run in zip(evaluator.cases, result.cases, strict=True)
            if not (run.passed and all(run.passed))
        ]
        return result.model_dump(exclude={"cases"}) | {"failing": failing[:MOST_FAILURES]}

    async def start_night(
        self,
        budget: Annotated[float, Field(ge=0, description="Its cap in US dollars.")],
        agent: AgentId = None,
        max_iterations: Annotated[int | None, Field(ge=1)] = None,
        resume: Annotated[bool, Field(description="Go on with the unfinished night. Its spend counts too.")] = False,
    ) -> Json:
        """Start improving the agent, with the options of its last night. It goes on when the editor closes."""
        view = self._view(agent)
        async with self._spending:
            if not budget <= self._meter.money_left:
                raise BadInput(f"Only {dollars(self._meter.money_left)} of this server's --budget is left.")
            request = NightRequest(budget=budget, max_iterations=max_iterations)
            await asyncio.to_thread(self._launcher.resume if resume else self._launcher.start, view, request)
            self._meter.carry(budget, 0, False)
        return await self.night_status(agent)

    async def stop_night(self, agent: AgentId = None) -> Json:
        """Stop the running night. Its finished work is kept."""
        self._launcher.stop(self._view(agent))
        return await self.night_status(agent)

    async def ask_agent(
        self,
        text: str,
        agent: Annotated[str | None, Field(description="An agent, a peer, or `capability:NAME`.")] = None,
        effort: Annotated[str | None, Field(description="low, medium or high.")] = None,
    ) -> Json:
        """Ask an agent or a peer, and get its answer. It costs money."""
        among = await asyncio.to_thread(self._askable)
        async with self._spending:
            left = max(0.0, self._meter.money_left)
            try:
                answer = await self.agents.ask(
                    among, agent or self._view(None).agent_id, text, effort=effort, budget_usd=left
                )
            except asyncio.CancelledError:
                self._meter.carry(left, 0, True)
                raise
            self._meter.carry(answer.cost_usd or 0.0, 0, False)
        if fault := answer.fault:
            raise fault
        return answer.model_dump(include={"id", "agent_id", "text", "commit", "cost_usd"})

    def _askable(self) -> dict[str, Callee]:
        return {name: it for name, it in directory(self._project).items() if not self._only or name in self._only}

    def _view(self, agent: str | None) -> AgentView:
        views = {
            name: it for name, it in self._project_view.agents()[0].items() if not self._only or name in self._only
        }
        if not (view := views.get(agent or (min(views) if len(views) == 1 else ""))):
            raise BadInput(f"Give `agent` one of: {', '.join(views) or 'there is none'}")
        return view


def create_server(
    project: Project, only: Collection[str], allowed: Collection[str], caller_only: bool, budget: float
) -> MCPServer[Any]:
    """A tool that is not allowed is not there."""
    tools = McpTools(project, only, budget)
    server = MCPServer(
        "nightforge", version=version("nightforge"), log_level="WARNING", lifespan=lambda _: tools.agents
    )
    reading: list[Any] = [tools.history, tools.diff, tools.search_memory, tools.night_status]
    acting: dict[str, list[Any]] = {
        "evaluate": [tools.evaluate],
        "night": [tools.start_night, tools.stop_night],
        "ask": [tools.ask_agent],
    }
    for tool in [tools.list_agents, *([] if caller_only else reading)]:
        server.add_tool(_explained(tool), annotations=ToolAnnotations(read_only_hint=True))
    for tool in (tool for name in (["ask"] if caller_only else dict.fromkeys(allowed)) for tool in acting[name]):
        server.add_tool(_explained(tool), annotations=ToolAnnotations(read_only_hint=False))
    return server


def _explained(tool: Callable[..., Awaitable[Json]]) -> Callable[..., Awaitable[Json]]:
    @wraps(tool)
    async def explained(**arguments: Any) -> Json:
        try:
            return await tool(**arguments)
        except NightforgeError as error:
            quotes_a_case = "evals.json" in str(error)
            raise ToolError(
                "The evals have a fault. See: nightforge eval" if quotes_a_case else scrub(str(error))
            ) from None

    return explained
