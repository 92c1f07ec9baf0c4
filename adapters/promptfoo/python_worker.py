"""Runs a promptfoo project's Python: one JSON line in and one out, on the socket in argv.

It may run in the project's own Python, so it imports nothing of Nightforge.
"""

import asyncio
import dataclasses
import inspect
import json
import math
import socket
import sys
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any


@lru_cache(maxsize=64)
def load(file: str, text: str) -> ModuleType:
    """The text may be an edit under test, which is not in the file yet."""
    module = ModuleType(f"promptfoo_{Path(file).stem}")
    sys.modules[module.__name__] = module
    vars(module).update({"__file__": file} if file else {"json": json, "math": math})
    sys.path.insert(0, str(Path(file).parent))
    exec(compile(text, file or "<check>", "exec"), vars(module))
    return module


def plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return value.model_dump() if hasattr(value, "model_dump") else value.tolist()


def answer(request: dict[str, Any]) -> str:
    loaded = False
    try:
        function: Any = load(request["file"], request["text"])
        for name in request["name"].split("."):
            function = getattr(function, name)
        loaded = True
        value = function(*request["arguments"])
        return json.dumps({"value": asyncio.run(value) if inspect.iscoroutine(value) else value}, default=plain)
    except Exception as error:
        cannot_load = isinstance(error, ImportError) or bool(request["file"] and not loaded)
        return json.dumps({"error": repr(error), "cannot_load": cannot_load})


if __name__ == "__main__":
    channel = socket.socket(fileno=int(sys.argv[1]))
    for line in channel.makefile("rb"):
        channel.sendall(answer(json.loads(line)).encode() + b"\n")
