"""The model and tool calls of one run of a graph, its subgraphs included."""

from dataclasses import replace
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.outputs import LLMResult

from nightforge.adapters.base import Host
from nightforge.adapters.frameworks.langchain import usage_of
from nightforge.models import ToolCall
from nightforge.money import prices


class Recorder(BaseCallbackHandler):
    """A LangChain callback that collects a run's costs and tool calls."""

    run_inline = True

    def __init__(self, host: Host) -> None:
        self._host = host
        self._tariffs: dict[UUID, prices.Tariff | None] = {}
        self.costs: list[float | None] = []
        self.tool_calls: dict[UUID, ToolCall] = {}

    @property
    def cost(self) -> float | None:
        """Unknown if any call's is, or if the graph reaches its model some way that LangChain does not see."""
        return sum(filter(None, self.costs)) if self.costs and None not in self.costs else None

    def on_chat_model_start(self, *_: Any, run_id: UUID, metadata: dict[str, Any] | None = None, **kwargs: Any) -> None:
        about = metadata or {}
        self._tariffs[run_id] = tariff(self._host, about.get("ls_provider", ""), about.get("ls_model_name", ""))

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        reply, priced = getattr(response.generations[0][0], "message", None), self._tariffs.get(run_id)
        usage = usage_of(reply) if isinstance(reply, AIMessage) else None
        self.costs.append(priced(usage) if priced and usage else None)

    def on_tool_start(
        self,
        serialized: dict[str, Any],
        input_str: str,
        *,
        run_id: UUID,
        inputs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self.tool_calls[run_id] = ToolCall(serialized["name"], {"input": input_str} if inputs is None else inputs)

    def on_tool_end(self, output: Any, *, run_id: UUID, **kwargs: Any) -> None:
        self.tool_calls[run_id] = replace(self.tool_calls[run_id], result=str(getattr(output, "content", output)))

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self.on_tool_end(repr(error), run_id=run_id)


def tariff(host: Host, provider: str, name: str) -> prices.Tariff | None:
    """The owner's price for a model, else the listed one."""
    config, own = host.spec.config, host.target(host.spec)
    endpoint = config.models.get(f"{provider}:{name}") or config.models.get(name)
    price = (endpoint and endpoint.price) or (own.price if name == own.name else None)
    return (
        prices.FlatTariff(price) if price else prices.listed(provider, name, own.base_url if name == own.name else None)
    )
