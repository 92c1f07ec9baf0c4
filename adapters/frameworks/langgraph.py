"""LangGraph: the owner's graph, built from the spec under test."""

import asyncio
import json
import uuid
from functools import lru_cache
from typing import Any

from nightforge.adapters.agents.app import App
from nightforge.adapters.agents.app_worker import SpecView
from nightforge.adapters.base import Adapter, Host
from nightforge.adapters.frameworks.common import provider_errors
from nightforge.adapters.frameworks.langchain import chat_messages, read_reply
from nightforge.adapters.providers.endings import require_answer
from nightforge.agent import Output, Task
from nightforge.errors import Transient, require_extra
from nightforge.spec.config import Strict


class _Settings(Strict):
    langgraph_module: str
    langgraph_build_fn: str = "build_graph"


class LangGraphAgent(Adapter):
    """Invokes the owner's graph once for each run."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._settings = host.spec.settings(_Settings)
        require_extra(host.framework, "langgraph", "langgraph")
        self.takes_attachments = True
        self._graph = lru_cache(maxsize=32)(self._build)
        self._app = None
        if host.spec.placed:
            module, _, name = self._settings.langgraph_module.partition(":")
            self._app = App(host, f"{module}:{name or self._settings.langgraph_build_fn}", builds_graph=True)
            self.default_workspace, self.reads_parts_from_files = host.root, True

    async def run(self, task: Task) -> Output:
        from langchain_core.messages import AIMessage, convert_to_messages
        from langsmith import tracing_context

        from nightforge.adapters.frameworks.langgraph_recorder import Recorder

        target, recorder = self.host.target(task.spec), Recorder(self.host)
        view = task.spec.view(task.context) | {"system": task.system, "model": target.name}
        if self._app:
            return await self._app.run(task, task.arguments() | {"spec": view})
        graph = self._graph(json.dumps(view))
        config = {"callbacks": [recorder], "configurable": {"thread_id": uuid.uuid4().hex}}
        try:
            with provider_errors(target), tracing_context(enabled=False):
                async with asyncio.timeout(self.host.timeout):
                    state = await graph.ainvoke({"messages": chat_messages(task)}, config)
        except TimeoutError:
            raise Transient(f"the graph ran past its time-out of {self.host.timeout:g} s", maybe_billed=True) from None
        except Transient as error:
            error.maybe_billed |= bool(recorder.costs)
            raise
        [last] = convert_to_messages(state["messages"][-1:])
        if isinstance(last, AIMessage):
            require_answer(read_reply(str(target), last), recorder.cost)
        return Output(str(last.text), tuple(recorder.tool_calls.values()), recorder.cost)

    async def close(self) -> None:
        self._graph.cache_clear()
        if self._app:
            await self._app.close()

    def _build(self, view: str) -> Any:
        """Cases that see the same spec share a graph, and so its models' connections."""
        from langgraph.graph import StateGraph

        build = self.host.load(self._settings.langgraph_module, self._settings.langgraph_build_fn)
        graph = build(json.loads(view, object_hook=SpecView))
        return graph.compile() if isinstance(graph, StateGraph) else graph
