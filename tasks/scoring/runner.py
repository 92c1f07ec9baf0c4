"""One run of one case: its conversation, its folder, its tools, and the commands that check it."""

from __future__ import annotations

import asyncio
import time
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path

from pydantic_core import from_json, to_json

from nightforge.adapters.base import Adapter
from nightforge.adapters.caller import Caller, Charge, Service
from nightforge.adapters.estimate import Estimate
from nightforge.adapters.process import MAX_OUTPUT, run_process
from nightforge.adapters.workspace import Workspace
from nightforge.agent import Output, Task
from nightforge.cases import Case
from nightforge.environment import scrub
from nightforge.errors import BadInput, CallFailed, NightforgeError, Transient
from nightforge.files import MEGABYTE, shown
from nightforge.models import Ask, Message, Reply, Request, ToolCall
from nightforge.results import Run
from nightforge.spec.document import Spec
from nightforge.tasks.memory import recall
from nightforge.tasks.setup import Setup
from nightforge.templates import fill
from nightforge.text import one_line


class Runner:
    def __init__(self, setup: Setup, caller: Caller) -> None:
        self._setup, self._caller = setup, caller
        self._adapter = Metered(setup, caller, setup.adapter, "agent") if setup.adapter else None

    async def run(self, spec: Spec, case: Case, run: Run) -> None:
        """Fill in the run. Raises CallFailed or Stop, and then leaves it as it was."""
        setup, made = self._setup, Run(id=run.id)
        in_folder = bool(setup.adapter and setup.adapter.works_in_folder)
        needs_folder = setup.adapter or case.commands
        async with setup.workspace.copy(spec, case.files) if needs_folder else nullcontext(Path()) as folder:
            task = Task(spec, fill(spec.system, case.variables), _examples(spec, case), (), case.variables, folder)
            script = [*case.turns, Message("user", case.prompt if in_folder else case.prompt_with_files())]
            for message, following in zip(script, [*script[1:], None], strict=True):
                task = replace(task, conversation=(*task.conversation, message))
                if message.role == "user" and not (following and following.role == "assistant"):
                    text = await self._turn(task, made)
                    task = replace(task, conversation=(*task.conversation, Message("assistant", text)))
            for command in case.commands:
                made.exits[command] = await self._exit_of(command, text, folder)
        run.output, run.error = text, None
        for name in ("cost_usd", "seconds", "tool_calls", "metadata", "exits"):
            setattr(run, name, getattr(made, name))

    async def close(self) -> None:
        await self._setup.toolbox.close()
        if self._setup.adapter:
            await self._setup.adapter.close()

    async def _turn(self, task: Task, run: Run) -> str:
        task = await self._setup.recall.fill(task)
        output, seconds = await self._adapter.run(task) if self._adapter else await self._tool_loop(task)
        if len(output.text) > MAX_OUTPUT:
            raise CallFailed(f"the output is longer than {MAX_OUTPUT // MEGABYTE} MB")
        run.seconds += seconds
        run.cost_usd = None if run.cost_usd is None or output.cost_usd is None else run.cost_usd + output.cost_usd
        if output.tool_calls or output.metadata:
            calls, metadata = from_json(scrub(to_json([output.tool_calls, output.metadata], fallback=str).decode()))
            run.tool_calls += [ToolCall(**call) for call in calls]
            run.metadata |= metadata
        return output.text.encode(errors="replace").decode()

    async def _tool_loop(self, task: Task) -> tuple[Output, float]:
        """Each call to the model passes the meter by itself, so the cap is hard here too."""
        toolbox, target, config = self._setup.toolbox, self._setup.agent(task.spec), task.spec.model_config
        ours = [(recall.TOOL, self._setup.recall.call_tool)] if self._setup.recall.offers_tool else []
        tools = {tool.name: tool for tool in (*(tool for tool, _ in ours), *await toolbox.tools())}
        functions = {tool.name: function for tool, function in ours}
        request = Request(task.system, task.messages, config.max_tokens, config.temperature, tools=(*tools.values(),))
        called: tuple[ToolCall, ...] = ()
        seconds, cost = 0.0, 0.0
        for _ in range(toolbox.max_rounds + 1):
            answer = await self._caller.complete(target, "agent", request)
            reply, start = answer.reply, time.monotonic()
            seconds, cost = seconds + answer.seconds, cost + (answer.cost_usd or 0.0)
            if not reply.tool_calls or reply.truncated:
                return Output(reply.text, called, None if answer.cost_usd is None else cost), seconds
            if len(request.messages) - len(task.messages) < toolbox.max_rounds:
                results = tuple(await asyncio.gather(*(toolbox.call(call, functions) for call in reply.tool_calls)))
                turn = Message("assistant", reply.text, results, reply.native)
                request, called = replace(request, messages=(*request.messages, turn)), called + results
                seconds += time.monotonic() - start
        raise CallFailed(f"the agent was still calling tools after {toolbox.max_rounds} rounds (max_tool_rounds)")

    async def _exit_of(self, command: str, output: str, folder: Path) -> tuple[int | None, str]:
        """A command that hangs or floods on this output has failed. One that the shell cannot find is an error."""
        try:
            finished = await run_process(command, output, self._setup.settings.timeout, folder)
        except CallFailed as error:
            return -1, str(error)
        return None if finished.status == 127 and not finished.stdout else finished.status, finished.complaint


class Metered:
    """An adapter behind the meter. One run counts as one call."""

    def __init__(self, setup: Setup, caller: Caller, adapter: Adapter, role: str) -> None:
        self._setup, self._caller, self._adapter = setup, caller, adapter
        self._flat = setup.spec.config.cost_per_run if role == "agent" else None
        name = adapter.host.framework
        provider = setup.target().service if adapter.calls_the_model else f"{name} {setup.folder}"
        self._estimate = Estimate(caller, Service(f"the {name} {role}", provider), role, self._flat or None)

    async def run(self, task: Task) -> tuple[Output, float]:
        async def attempt() -> tuple[tuple[Output, float], Charge]:
            start = time.monotonic()
            try:
                output = await self._adapter.run(task)
            except NightforgeError as error:
                if isinstance(error, CallFailed) and not isinstance(error, Transient):
                    error.maybe_billed = True
                raise
            except Exception as error:
                raise CallFailed(one_line(scrub(f"the agent raised {error!r}")), maybe_billed=True) from None
            output = replace(output, cost_usd=self._cost(task.spec, output))
            if output.cost_usd is None and self._setup.needs_costs:
                self._caller.halt(self._unknown_cost())
            return (output, time.monotonic() - start), Charge(
                output.cost_usd, asdict(output.usage) if output.usage else {}
            )

        return await self._estimate.call(attempt, 0.0 if self._flat == 0 else self._adapter.worst_case(task))

    def asker(self) -> Ask:
        """The adapter as a proposer's model, in an empty folder."""

        async def ask(request: Request) -> Reply:
            prompt = Message("user", "\n\n".join([request.system, *(message.text for message in request.messages)]))
            async with Workspace(None).copy(self._setup.spec, ()) as folder:
                output, _ = await self.run(Task(self._setup.spec, "", (), (prompt,), {}, folder))
            return Reply(output.text)

        return ask

    def _cost(self, spec: Spec, output: Output) -> float | None:
        if output.cost_usd is not None:
            return output.cost_usd
        own = self._adapter.host.framework == spec.config.framework and (spec.model or self._adapter.calls_the_model)
        tariff = self._setup.agent(spec).tariff if output.usage and own else None
        return tariff(output.usage) if tariff and output.usage else self._flat

    def _unknown_cost(self) -> BadInput:
        return BadInput(
            f"{shown(self._setup.spec.path)}: {self._adapter.host.framework} reports no cost, so --budget cannot hold. "
            "Have it report cost_usd or tokens, or set cost_per_run (0 if it is free), or cap a night with --max-calls."
        )


def _examples(spec: Spec, case: Case) -> tuple[Message, ...]:
    return tuple(Message(m.role, fill(m.text, case.variables)) for m in spec.turns) if case.variables else spec.turns
