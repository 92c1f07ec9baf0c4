"""Runs the owner's app, each time in a new fork of this process and in that run's copy of the project.

This process imports the app's libraries once and never the app itself. So a run starts quickly, has its own modules and
working folder, and leaves nothing behind. It is started as a script, and imports nothing of Nightforge's.
"""

import asyncio
import base64
import functools
import importlib
import inspect
import json
import os
import signal
import site
import socket
import sys
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

_MODEL_CALLS = ("/chat/completions", "/messages", "/responses", "/embeddings")
replies: list[Any] = []
"""The model and usage of each call that this run made through an SDK. None for one that does not say."""


class SpecView(dict[str, Any]):
    """Reads as `spec["system_prompt"]` and as `spec.system_prompt`."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the spec has no {name!r}, only {', '.join(self)}") from None


def serve(listener: socket.socket) -> None:
    """A request is one line of JSON. Its answers are the fork's process id, and then the result."""
    parent = os.getppid()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener.settimeout(1)
    for name in ("httpx", "httpx2"):
        _watch_calls(importlib.import_module(name))
    while os.getppid() == parent:
        with suppress(TimeoutError, ConnectionError, ValueError), listener.accept()[0] as connection:
            request = json.loads(connection.makefile("rb").readline())
            for name in request["libraries"]:
                with suppress(Exception):
                    importlib.import_module(name)
            if not os.fork():
                try:
                    os.setsid()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    connection.sendall(b"%d\n" % os.getpid())
                    threading.Thread(target=_end_with, args=(connection,), daemon=True).start()
                    connection.sendall(json.dumps(_result(request), default=str).encode() + b"\n")
                    time.sleep(5)  # until the caller hangs up
                finally:
                    os.killpg(0, signal.SIGKILL)


def _end_with(connection: socket.socket) -> None:
    """The run and all that it started end when the caller hangs up, or dies."""
    with suppress(OSError):
        connection.recv(1)
    os.killpg(0, signal.SIGKILL)


def _result(request: dict[str, Any]) -> dict[str, Any]:
    known, originals, opened = set(sys.modules), set(request["originals"]), set()

    def watch(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | Path):
            opened.add(os.path.abspath(arguments[0]))  # noqa: PTH100

    sys.addaudithook(watch)
    result: dict[str, Any] = {}
    try:
        entry = _load(request)
        if offered := request["offered"]:
            result["answer"] = _plain(_call(entry, offered, request["builds_graph"]))
        elif not hasattr(entry, "invoke"):
            result["parameters"] = list(inspect.signature(entry).parameters)
    except BaseException as error:
        result["error"] = repr(error)
    files = {name: vars(m).get("__file__") for name, m in list(sys.modules.items()) if inspect.ismodule(m)}
    installed = tuple(site.getsitepackages())
    libraries = [name for name, file in files.items() if name not in known and str(file).startswith(installed)]
    return result | {"libraries": libraries, "replies": replies, "stale": [*originals & {*opened, *files.values()}]}


def _load(request: dict[str, Any]) -> Any:
    os.chdir(request["folder"])
    os.environ["NIGHTFORGE_RUN_DIR"] = request["folder"]
    sys.path[:0] = request["path"]
    module, _, name = request["entry"].partition(":")
    return functools.reduce(getattr, name.split("."), importlib.import_module(module))


def _call(entry: Any, offered: dict[str, Any], builds_graph: bool) -> Any:
    offered["spec"], offered["folder"] = SpecView(offered["spec"]), Path(offered["folder"])
    for file in offered["files"]:
        file["data"] = base64.urlsafe_b64decode(file["data"])
    if builds_graph and inspect.isroutine(entry):
        entry = entry(*[offered["spec"]][: len(inspect.signature(entry).parameters)])
    entry = entry.compile() if hasattr(entry, "add_node") else entry
    if hasattr(entry, "ainvoke"):
        config = {"configurable": {"thread_id": uuid.uuid4().hex}}
        return asyncio.run(entry.ainvoke({"messages": offered["messages"]}, config))
    parameters = inspect.signature(entry).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    given = {name: value for name, value in offered["context"].items() if name in parameters}
    given |= {name: value for name, value in offered.items() if takes_all or name in parameters}
    first = next(iter(parameters.values()), None)
    is_prompt = first and first.name not in given and "prompt" not in parameters and first.kind < first.KEYWORD_ONLY
    answer = entry(*[offered["prompt"]] * bool(is_prompt), **given)
    return asyncio.run(answer) if inspect.iscoroutine(answer) else answer


def _plain(answer: Any) -> Any:
    """In the form of any agent's answer. A graph's state gives its last message and its tool calls."""
    if isinstance(answer, dict) and "output" in answer:
        return answer
    if isinstance(answer, dict) and (messages := answer.get("messages")):
        calls = [call for message in messages for call in getattr(message, "tool_calls", None) or ()]
        last = messages[-1]
        return {"output": last["content"] if isinstance(last, dict) else str(last.text), "tool_calls": calls}
    if hasattr(answer, "content_blocks"):
        return {"output": str(answer.text)}
    return {"output": answer.model_dump(mode="json") if hasattr(answer, "model_dump") else answer}


def _watch_calls(http: Any) -> None:
    """The providers' SDKs all send through these two methods."""
    send, send_async = http.Client.send, http.AsyncClient.send

    def noted(response: Any) -> Any:
        if response.is_success and response.request.method == "POST" and response.url.path.endswith(_MODEL_CALLS):
            try:
                body = response.json()
                provider = "anthropic" if response.url.path.endswith("/messages") else "openai"
                model = json.loads(response.request.content)["model"]
                replies.append({"model": f"{provider}:{model}", "usage": body["usage"]})
            except Exception:  # a stream, above all
                replies.append(None)
        return response

    async def noting_async(*args: Any, **kwargs: Any) -> Any:
        return noted(await send_async(*args, **kwargs))

    http.Client.send, http.AsyncClient.send = lambda *args, **kwargs: noted(send(*args, **kwargs)), noting_async


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
