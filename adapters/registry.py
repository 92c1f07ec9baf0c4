"""From a spec's `framework` to its adapter."""

from __future__ import annotations

from importlib.metadata import entry_points
from pkgutil import resolve_name

from nightforge.adapters.base import Adapter
from nightforge.errors import BadInput
from nightforge.spec.config import PROVIDERS

GROUP = "nightforge.adapters"
CODING_CLIS = ("claude-code", "codex", "gemini-cli", "opencode", "aider")
BUILT_IN = {
    "http": "agents.http:HttpAgent",
    "subprocess": "agents.subprocess:SubprocessAgent",
    "python": "agents.python:PythonAgent",
    "a2a": "agents.a2a:A2AAgent",
    "langchain": "frameworks.langchain:LangChainAgent",
    "langgraph": "frameworks.langgraph:LangGraphAgent",
    "autogen": "frameworks.autogen:AutoGenAgent",
    "crewai": "frameworks.crewai:CrewAIAgent",
    "acp": "coding.acp:AcpAgent",
    **dict.fromkeys(CODING_CLIS, "coding.cli:CodingCli"),
}


def takes_edits(framework: str) -> bool:
    """A remote agent is sent no spec, so it can be evaluated, but no night can improve it."""
    return framework != "a2a"


def adapter_class(framework: str, where: str) -> type[Adapter] | None:
    """None for a framework that is only a provider's SDK, which Nightforge calls itself."""
    if framework in PROVIDERS:
        return None
    if framework in BUILT_IN:
        found: type[Adapter] = resolve_name(f"{GROUP}.{BUILT_IN[framework]}")
    elif framework in (plugins := entry_points(group=GROUP)).names:
        found = plugins[framework].load()
    else:
        names = ", ".join([*PROVIDERS, *BUILT_IN, *sorted(plugins.names)])
        raise BadInput(f"{where}: framework must be one of {names}, got {framework!r}")
    return found
