"""One run of one case: its conversation, its folder, its tools, and the commands that check it."""

import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from pydantic_core import from_json, to_json

from nightforge.adapters.client import MeteredClient
from nightforge.adapters.process import MAX_OUTPUT, run_process
from nightforge.adapters.promptfoo.prompts import converse, with_messages
from nightforge.adapters.tools import Function
from nightforge.agent import Output, Task
from nightforge.cases import Case
from nightforge.concurrency import gather_all
from nightforge.errors import AgentFailed, CallFailed
from nightforge.files import MEGABYTE
from nightforge.models import Message, Reply, Request, Stream, Tool, ToolCall
from nightforge.replies import split_thinking
from nightforge.results import Run
from nightforge.scoring.agent import LoadedAgent
from nightforge.scoring.callees import Callee
from nightforge.scoring.caller import CallerOptions
from nightforge.scoring.metered import MeteredAdapter
from nightforge.spec.document import Spec
from nightforge.spec.promptfoo_templates import as_text, parsed
from nightforge.templates import fill
from nightforge.verse import MAX_DEPTH


class RunContext(Protocol):
    """Where a run takes place: in an evaluation, or in answer to a real request."""

    client: MeteredClient
    evaluation: bool
    depth: int
    """How many agents have passed the request on."""
    stream: Stream | None

    async def objection(self, call: ToolCall) -> str | None:
        """What the model is told in place of the result of a tool with side effects, unless that may run."""

    async def delegate(self, callee: Callee, prompt: str) -> str: ...


class Runner:
    """Runs one agent on a case, turn by turn, with its tools."""

    def __init__(self, agent: LoadedAgent) -> None:
        self.agent = agent
        self._adapter = MeteredAdapter(agent, agent.adapter, "agent") if agent.adapter else None

    async def run(
        self, spec: Spec, case: Case, run: Run, context: RunContext, caller: CallerOptions | None = None
    ) -> None:
        """Fill in the run. Raises CallFailed or Stop, and then leaves it as it was.

        A run that stops for the caller's tools has its rounds of tool calls in the metadata, under `paused`.
        """
        agent, made, caller = self.agent, Run(id=run.id), caller or CallerOptions()
        caller.require_support(None if agent.adapter else agent.agent_target(spec), case.turns)
        in_folder = bool(agent.adapter and agent.adapter.works_in_folder)
        needs_folder = agent.adapter or case.commands
        async with agent.workspace.copy(spec, case.files) if needs_folder else nullcontext(Path()) as folder:
            task = Task(spec, fill(spec.system, case.variables), _examples(spec, case), (), case.variables, folder)
            task = replace(task, evaluation=context.evaluation, case_id=case.id)
            prompt = Message("user", case.prompt) if in_folder else case.message_with_files()
            script = [*case.turns, replace(prompt, attachments=prompt.attachments + caller.attachments)]
            for message, following in zip(script, [*script[1:], None], strict=True):
                task = replace(task, conversation=(*task.conversation, message))
                if message.role == "user" and not (following and following.role == "assistant"):
                    text = await self._turn(task, made, context, caller)
                    task = replace(task, conversation=(*task.conversation, Message("assistant", text)))
            for command in case.commands:
                made.exits[command] = await self._exit_of(command, text, folder)
        run.output, run.error = text, None
        for name in ("reasoning", "cost_usd", "seconds", "tool_calls", "metadata", "exits"):
            setattr(run, name, getattr(made, name))

    async def close(self) -> None:
        await self.agent.toolbox.close()
        await self.agent.close_engines()
        if self.agent.adapter:
            await self.agent.adapter.close()

    async def _turn(self, task: Task, run: Run, context: RunContext, caller: CallerOptions) -> str:
        task = await self.agent.recall.fill(task)
        if task.spec.config.promptfoo_file and not task.context and (self.agent.folder / "evals/evals.json").exists():
            task = replace(task, context=self.agent.suite.variables)
        call = self._as_promptfoo if task.spec.config.promptfoo_file else self._tool_loop
        output, seconds = await (
            self._adapter.run(context.client, task) if self._adapter else call(task, context, caller)
        )
        if len(output.text) > MAX_OUTPUT:
            raise AgentFailed(f"the output is longer than {MAX_OUTPUT // MEGABYTE} MB")
        run.seconds += seconds
        run.cost_usd = None if run.cost_usd is None or output.cost_usd is None else run.cost_usd + output.cost_usd
        if output.tool_calls or output.metadata:
            calls, metadata = from_json(to_json([output.tool_calls, output.metadata], fallback=str))
            run.tool_calls += [ToolCall(**call) for call in calls]
            run.metadata |= metadata
        text = output.text.encode(errors="replace").decode()
        thinking, answer = split_thinking(text) if context.evaluation else ("", text)
        run.reasoning = output.reasoning.encode(errors="replace").decode() or thinking
        if thinking and not answer:
            raise AgentFailed("the agent only thought, and gave no answer")
        return answer

    async def _as_promptfoo(self, task: Task, context: RunContext, caller: CallerOptions) -> tuple[Output, float]:
        """Sends the rendered prompt's own messages. A reply that follows a JSON schema reaches checks as a value."""
        agent, options, times = self.agent, task.spec.options, list[float]()

        async def send(task: Task, prompt: str) -> Output:
            chat = with_messages(task, prompt, agent.agent_target(task.spec))
            output, seconds = await self._tool_loop(chat, context, caller)
            times.append(seconds)
            if options.reply_schema and (value := parsed(output.text)) is not output.text:
                return replace(output, text=as_text(value), metadata={**output.metadata, "structured": True})
            return output

        output = await converse(agent.engine(agent.folder / (task.spec.config.promptfoo_file or "")), task, send)
        return output, times[-1]

    async def _tool_loop(self, task: Task, context: RunContext, caller: CallerOptions) -> tuple[Output, float]:
        """Each call to the model passes the meter by itself, so the cap is hard here too."""
        toolbox, target, config = self.agent.toolbox, self.agent.agent_target(task.spec), task.spec.model_config
        ours = list(self._own_tools(task.spec, context))
        tools = {
            tool.name: tool for tool in (*(tool for tool, _ in ours), *await toolbox.tools(task.spec.tool_descriptions))
        }
        functions = {tool.name: function for tool, function in ours}
        request = Request(task.system, task.messages, config.max_tokens, config.temperature, tools=(*tools.values(),))
        request = caller.added_to(request)
        request = request if request.tools else replace(request, stream=context.stream)
        given, callers = len(request.messages), {tool.name for tool in caller.tools if tool in request.tools}

        async def use(call: ToolCall) -> ToolCall:
            if call.name in callers:
                return call
            objection = call.name in toolbox.side_effects and await context.objection(call)
            return replace(call, result=objection) if objection else await toolbox.call(call, functions)

        called: tuple[ToolCall, ...] = ()
        seconds, cost = 0.0, 0.0
        for _ in range(toolbox.max_rounds + 1):
            answer = await context.client.complete(target, "agent", request)
            reply, start = answer.reply, time.monotonic()
            seconds, cost = seconds + answer.seconds, cost + (answer.cost_usd or 0.0)
            total = None if answer.cost_usd is None else cost
            if not reply.tool_calls or reply.truncated:
                cut = {"truncated": True} if reply.truncated else {}
                return Output(reply.text, called, total, metadata=cut, reasoning=reply.reasoning), seconds
            if "tools" in target.options.given:  # the owner's request names them, and nothing here runs them
                return _as_answer(reply, total), seconds
            pauses = any(call.name in callers for call in reply.tool_calls)
            if pauses or len(request.messages) - given < toolbox.max_rounds:
                results = tuple(await gather_all(map(use, reply.tool_calls)))
                turn = Message("assistant", reply.text, results, reply.native)
                request, called = replace(request, messages=(*request.messages, turn)), called + results
                seconds += time.monotonic() - start
            if pauses:
                return Output(reply.text, called, total, metadata={"paused": request.messages[given:]}), seconds
        raise AgentFailed(f"the agent was still calling tools after {toolbox.max_rounds} rounds (max_tool_rounds)")

    def _own_tools(self, spec: Spec, context: RunContext) -> Iterator[tuple[Tool, Function]]:
        callees = self.agent.callees

        async def ask_agent(arguments: Mapping[str, Any]) -> str:
            if not (prompt := str(arguments.get("prompt") or "").strip()):
                raise ValueError("give a prompt")
            if context.depth >= MAX_DEPTH:
                raise ValueError(f"this request has been passed on {MAX_DEPTH} times, which is the limit")
            return await context.delegate(await callees.choose(str(arguments.get("agent"))), prompt)

        yield from self.agent.recall.tools(spec)
        if self.agent.skill_files and self.agent.takes_tools:
            yield self.agent.skill_files.tool
        if callees.known:
            yield callees.tool, ask_agent

    async def _exit_of(self, command: str, output: str, folder: Path) -> tuple[int | None, str]:
        """A command that hangs or floods on this output has failed. One that the shell cannot find is an error."""
        try:
            finished = await run_process(command, output, self.agent.settings.timeout, folder)
        except CallFailed as error:
            return -1, str(error)
        return None if finished.status == 127 and not finished.stdout else finished.status, finished.complaint


def _as_answer(reply: Reply, cost: float | None) -> Output:
    """The calls that a model asks for, in its provider's format, as its answer."""
    if isinstance(reply.native, dict):
        calls = reply.native["tool_calls"]
        answer = {"role": "assistant", "content": reply.text, "tool_calls": calls} if reply.text else calls
        return Output(as_text(answer), reply.tool_calls, cost, metadata={"structured": True})
    said = (as_text(block.get("text", block)) for block in reply.native if "thinking" not in block["type"])
    return Output("\n\n".join(said), reply.tool_calls, cost)


def _examples(spec: Spec, case: Case) -> tuple[Message, ...]:
    return tuple(Message(m.role, fill(m.text, case.variables)) for m in spec.turns) if case.variables else spec.turns
