"""Agents in other processes, over A2A."""

import os
from importlib.util import find_spec

from nightforge.errors import BadInput

os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")


def require_extra(what: str, module: str = "a2a") -> None:
    if not find_spec(module):
        raise BadInput(f'{what} needs the extra `serve`. In a clone of Nightforge, run: pip install ".[serve]"')
