"""From a spec's `framework` to its adapter."""

from importlib.metadata import entry_points
from pkgutil import resolve_name

from nightforge.adapters.base import Adapter
from nightforge.errors import BadInput
from nightforge.spec.config import PROVIDERS

GROUP = "nightforge.adapters"
CODING_CLIS = ("claude-code", "codex", "gemini-cli", "opencode", "aider")
BUILT_IN = {
    "http": "nightforge.adapters.agents.http:HttpAgent",
    "subprocess": "nightforge.adapters.agents.subprocess:SubprocessAgent",
    "python": "nightforge.adapters.agents.python:PythonAgent",
    "promptfoo": "nightforge.adapters.promptfoo.provider:PromptfooProvider",
    "a2a": "nightforge.services.serving.a2a_agent:A2AAgent",
    "langchain": "nightforge.adapters.frameworks.langchain:LangChainAgent",
    "langgraph": "nightforge.adapters.frameworks.langgraph:LangGraphAgent",
    "autogen": "nightforge.adapters.frameworks.autogen:AutoGenAgent",
    "crewai": "nightforge.adapters.frameworks.crewai:CrewAIAgent",
    "acp": "nightforge.adapters.coding.acp:AcpAgent",
    **dict.fromkeys(CODING_CLIS, "nightforge.adapters.coding.cli:CodingCli"),
}


def takes_edits(framework: str) -> bool:
    """A remote agent is sent no spec, so it can be evaluated, but no night can improve it."""
    return framework != "a2a"


def adapter_class(framework: str, where: str) -> type[Adapter] | None:
    """None for a framework that is only a provider's SDK, which Nightforge calls itself."""
    if framework in PROVIDERS:
        return None
    if framework in BUILT_IN:
        found: type[Adapter] = resolve_name(BUILT_IN[framework])
    elif framework in (plugins := entry_points(group=GROUP)).names:
        found = plugins[framework].load()
    else:
        names = ", ".join([*PROVIDERS, *BUILT_IN, *sorted(plugins.names)])
        raise BadInput(f"{where}: framework must be one of {names}, got {framework!r}")
    return found
