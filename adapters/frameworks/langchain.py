"""LangChain: one call of its chat model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from nightforge.adapters.base import Adapter, Host
from nightforge.adapters.frameworks.common import one_call, provider_errors, request, require, served
from nightforge.adapters.providers.target import Target
from nightforge.agent import Output, Task
from nightforge.models import Usage

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, BaseMessage


class LangChainAgent(Adapter):
    calls_the_model = True

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        target = served(host, host.target(host.spec))
        require("langchain", "langchain_anthropic" if target.provider == "anthropic" else "langchain_openai")
        self._models: dict[tuple[Target, int | None, float | None], BaseChatModel] = {}

    def worst_case(self, task: Task) -> float | None:
        return one_call(self.host.target(task.spec), task)

    async def run(self, task: Task) -> Output:
        from langchain_core.messages import SystemMessage
        from langsmith import tracing_context

        asked = request(task)
        settings = served(self.host, self.host.target(task.spec)), asked.max_tokens, asked.temperature
        if settings not in self._models:
            self._models[settings] = self._open(*settings)
        system = [SystemMessage(task.system)] if task.system else []
        with provider_errors(settings[0]), tracing_context(enabled=False):
            reply = await self._models[settings].ainvoke([*system, *chat_messages(task)])
        return Output(str(reply.text), usage=usage_of(reply))

    async def close(self) -> None:
        self._models.clear()  # LangChain closes a model's connections when it is dropped

    def _open(self, target: Target, max_tokens: int | None, temperature: float | None) -> BaseChatModel:
        # A placeholder keeps LangChain from finding a key by itself and sending it to a spec's own address.
        options: dict[str, Any] = {"model": target.name, "api_key": self.host.key(target) or "none"}
        options |= {"timeout": self.host.timeout, "max_retries": 0}
        if target.provider == "anthropic":  # its API takes no temperature
            from langchain_anthropic import ChatAnthropic

            return ChatAnthropic(**options | {"base_url": target.base_url, "max_tokens": max_tokens})
        from langchain_openai import AzureChatOpenAI, ChatOpenAI

        options |= {"temperature": temperature, "extra_body": {target.limit_name: max_tokens}}
        options |= {"use_responses_api": False}
        if target.provider == "azure":
            return AzureChatOpenAI(azure_endpoint=target.base_url, api_version=target.api_version, **options)
        return ChatOpenAI(base_url=target.base_url, **options)


def chat_messages(task: Task) -> list[BaseMessage]:
    from langchain_core.messages import convert_to_messages

    return convert_to_messages([(message.role, message.text) for message in task.messages])


def usage_of(reply: AIMessage) -> Usage | None:
    if not (used := reply.usage_metadata):
        return None
    cached: dict[str, Any] = dict(used.get("input_token_details", {}))
    # Anthropic's cache writes are counted by their lifetime where the reply tells them apart.
    written = sum(cached.get(f"ephemeral_{lifetime}_input_tokens") or 0 for lifetime in ("5m", "1h"))
    read, written = cached.get("cache_read") or 0, written or cached.get("cache_creation") or 0
    return Usage(used["input_tokens"], used["output_tokens"], read, written)
