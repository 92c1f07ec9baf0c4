"""Runs in the owner's interpreter, which has CrewAI and not Nightforge: a job a line in, an answer a line out."""

from __future__ import annotations

import gc
import json
import logging
import os
import runpy
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any

TOOL_ROUNDS = 10
MOST_THREADS = 1000
COUNTS = ("prompt_tokens", "completion_tokens", "cached_prompt_tokens", "cache_creation_tokens")


class Crew:
    """Builds and runs a CrewAI agent for each job."""

    def __init__(self, places: list[str], tools: list[str]) -> None:
        gc.disable()  # what the import makes stays for good
        self._crewai = import_module("crewai")
        gc.freeze()
        gc.enable()
        import_module("crewai.events.event_listener").event_listener.formatter.verbose = False  # panels for nobody
        # CrewAI retries a rate limit whatever max_retries says, and has no setting for that.
        vars(import_module("crewai.llms.retry"))["_LLM_RATE_LIMIT_MAX_ATTEMPTS"] = 1
        import_module("crewai.hooks").register_after_tool_call_hook(self._record)
        sys.dont_write_bytecode = True  # a __pycache__ would leave the owner's tree unclean
        sys.path += places
        self._tools = [self._tool(name, places) for name in tools]
        self._calls: dict[Any, list[dict[str, Any]]] = {}
        self._mine = threading.local()

    def run(self, job: dict[str, Any]) -> dict[str, Any]:
        answer: dict[str, Any] = {"usage": [], "tool_calls": []}
        try:
            # An LLM is slow to make and counts its tokens for life, so each thread keeps its own.
            if getattr(self._mine, "settings", None) != job["llm"]:
                self._mine.llm, self._mine.settings = self._crewai.LLM(**job["llm"]), job["llm"]
            llm, persona = self._mine.llm, {name: job[name] for name in ("role", "goal", "backstory")}
            agent = self._crewai.Agent(**persona, llm=llm, tools=self._tools, max_iter=TOOL_ROUNDS, max_retry_limit=0)
            before, self._calls[agent.id] = llm.get_token_usage_summary(), answer["tool_calls"]
            try:
                answer["output"] = agent.kickoff(job["messages"]).raw
            finally:
                used = llm.get_token_usage_summary().delta_since(before)
                answer["usage"] = [getattr(used, count) for count in COUNTS]
                del self._calls[agent.id]
        except Exception as error:
            answer |= describe(error)
        return answer

    def _record(self, call: Any) -> None:
        made = {"name": call.tool_name, "arguments": call.tool_input, "result": str(call.tool_result)}
        self._calls.get(getattr(call.agent, "id", None), []).append(made)

    def _tool(self, reference: str, places: list[str]) -> Any:
        """From `file.py:name`, `module:name`, or the name of a class in crewai_tools."""
        module, _, name = reference.rpartition(":")
        file = next((path for place in places if (path := Path(place, module)).is_file()), None)
        found = runpy.run_path(str(file))[name] if file else getattr(import_module(module or "crewai_tools"), name)
        tools = import_module("crewai.tools")
        if isinstance(found, type):
            return found()
        return found if isinstance(found, tools.BaseTool) else tools.tool(found)


def describe(error: BaseException) -> dict[str, Any]:
    """The SDK's error, wherever it is among the causes of CrewAI's."""
    cause: Any = error
    while cause:
        kinds = {kind.__name__ for kind in type(cause).__mro__}
        if "APIStatusError" in kinds:
            return {"error": cause.response.text, "status": cause.status_code, "headers": dict(cause.response.headers)}
        if "APIConnectionError" in kinds:
            return {"error": str(cause), "transport": type(cause.__cause__ or cause).__name__}
        cause = cause.__cause__ or cause.__context__
    return {"error": f"{type(error).__name__}: {error}", "missing": isinstance(error, ImportError)}


def main() -> None:
    del sys.path[0]  # this folder has a crewai.py of its own
    logging.disable(logging.WARNING)
    # CrewAI and tools print and may read; the pipes are kept from both.
    jobs, answers, lock = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w"), threading.Lock()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    crew, threads = Crew(**json.loads(sys.argv[1])), ThreadPoolExecutor(MOST_THREADS)

    def serve(job: dict[str, Any]) -> None:
        """A job without messages asks only whether the worker has started."""
        line = json.dumps({"id": job["id"], **(crew.run(job) if "messages" in job else {})}, default=str)
        with lock:
            print(line, file=answers, flush=True)

    for line in jobs:
        threads.submit(serve, json.loads(line))
    os.killpg(os.getpid(), signal.SIGKILL)  # Nightforge is gone, and no run may go on spending


if __name__ == "__main__":
    main()
