"""AutoGen: an AssistantAgent of autogen-agentchat."""

from __future__ import annotations

import json
import re
import warnings
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from nightforge.adapters.base import Adapter, Host
from nightforge.adapters.frameworks.common import one_call, provider_errors, request, require, served
from nightforge.adapters.providers.target import AZURE_API_VERSION, Target, resolve
from nightforge.agent import Output, Task
from nightforge.environment import keep_secret
from nightforge.errors import BadInput, Transient
from nightforge.files import shown
from nightforge.models import ToolCall, Usage
from nightforge.spec.config import Strict
from nightforge.spec.document import Spec

if TYPE_CHECKING:
    from autogen_core.models import ChatCompletionClient

TOOL_ROUNDS = 10
# AutoGen refuses a model that its own list lacks, unless it is told what the model can do.
MODEL_INFO = {
    "family": "unknown",
    "function_calling": True,
    "vision": False,
    "json_output": False,
    "structured_output": False,
}


class Entry(Strict):
    model: str
    api_type: Literal["openai", "azure", "anthropic"] | None = None
    api_key: str | None = Field(None, repr=False)
    base_url: str | None = Field(None, pattern=r"^https?://")
    api_version: str = AZURE_API_VERSION


class Settings(Strict):
    autogen_config_list: tuple[Entry, ...] = ()
    autogen_tools: tuple[str, ...] = ()


class AutoGenAgent(Adapter):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._settings = host.spec.settings(Settings)
        require("autogen", "autogen_agentchat", "autogen_ext", "tiktoken")
        self._model(host.spec)
        self._clients: dict[tuple[Target, int | None, float | None], ChatCompletionClient] = {}

    def worst_case(self, task: Task) -> float | None:
        return None if self._settings.autogen_tools else one_call(self._model(task.spec)[0], task)

    async def run(self, task: Task) -> Output:
        from autogen_agentchat.agents import AssistantAgent
        from autogen_agentchat.messages import BaseChatMessage, ToolCallExecutionEvent, ToolCallRequestEvent
        from autogen_core.model_context import UnboundedChatCompletionContext
        from autogen_core.models import AssistantMessage, UserMessage

        (target, key), asked = self._model(task.spec), request(task)
        settings = target, asked.max_tokens, asked.temperature
        if settings not in self._clients:
            self._clients[settings] = _client(*settings, key, self.host.timeout)
        kinds = {"user": UserMessage, "assistant": AssistantMessage}
        earlier: list[Any] = [kinds[turn.role](content=turn.text, source=turn.role) for turn in task.messages[:-1]]
        agent = AssistantAgent(
            "assistant",
            self._clients[settings],
            system_message=task.system or None,
            model_context=UnboundedChatCompletionContext(earlier),
            tools=[self.host.load(tool) for tool in self._settings.autogen_tools],
            max_tool_iterations=TOOL_ROUNDS,
        )
        text, usage, calls = "", Usage(), dict[str, ToolCall]()
        try:
            with provider_errors(target):
                async for event in agent.run_stream(task=task.prompt, output_task_messages=False):
                    if used := getattr(event, "models_usage", None):
                        usage += Usage(used.prompt_tokens, used.completion_tokens)
                    if isinstance(event, ToolCallRequestEvent):
                        calls |= {c.id: ToolCall(c.name, _arguments(c.arguments), id=c.id) for c in event.content}
                    elif isinstance(event, ToolCallExecutionEvent):
                        calls |= {r.call_id: replace(calls[r.call_id], result=r.content) for r in event.content}
                    elif isinstance(event, BaseChatMessage):
                        text = event.to_text()
        except Transient as error:
            error.maybe_billed |= bool(calls)
            raise
        # AutoGen counts a reply without usage as no tokens.
        return Output(text, tuple(calls.values()), target.tariff(usage) if target.tariff and usage != Usage() else None)

    async def close(self) -> None:
        while self._clients:
            await self._clients.popitem()[1].close()

    def _model(self, spec: Spec) -> tuple[Target, str | None]:
        """With its key: the list's entry for the spec's model, else its first entry, else the spec's model."""
        host, entries = self.host, self._settings.autogen_config_list
        target = host.target(spec)
        entry = next((entry for entry in entries if entry.model == target.name), entries[0] if entries else None)
        if entry:
            provider = entry.api_type or ("anthropic" if entry.model.startswith("claude") else "openai")
            known = "openai" if provider == "azure" and entry.base_url else provider
            target = resolve(host.spec, host.environment, f"{known}:{entry.model}")
            if entry.base_url:
                key_name = "AZURE_OPENAI_API_KEY" if provider == "azure" else None
                target = Target(provider, entry.model, entry.base_url, key_name, target.price, entry.api_version)
            if entry.api_key:
                key = re.sub(r"\$\{(\w+)\}", lambda found: self._variable(found[1]), entry.api_key)
                keep_secret(key)
                return replace(target, key_name="api_key in autogen_config_list"), key
        served(host, target).check(host.environment)
        return target, host.key(target)

    def _variable(self, name: str) -> str:
        if value := self.host.environment.get(name):
            return value
        raise BadInput(f"{shown(self.host.spec.path)}: autogen_config_list needs {name}. Set it, or add it to .env.")


def _client(
    target: Target, max_tokens: int | None, temperature: float | None, key: str | None, timeout: float
) -> ChatCompletionClient:
    # A placeholder keeps the SDK from finding a key by itself and sending it to a spec's own address.
    options: dict[str, Any] = {"api_key": key or "none", "timeout": timeout, "max_retries": 0}
    model: dict[str, Any] = {"model_info": MODEL_INFO, "create_args": {"model": target.name}}
    if target.provider == "anthropic":
        from anthropic import AsyncAnthropic
        from autogen_ext.models.anthropic import BaseAnthropicChatCompletionClient

        sdk = AsyncAnthropic(base_url=target.base_url, **options)

        def create(temperature: float, **arguments: Any) -> Any:
            """AutoGen always passes a temperature, which this SDK does not take."""
            return sdk.messages.create(**arguments)

        model["create_args"]["max_tokens"] = max_tokens
        narrowed: Any = SimpleNamespace(messages=SimpleNamespace(create=create), close=sdk.close)
        return BaseAnthropicChatCompletionClient(narrowed, **model)
    from autogen_ext.models.openai import BaseOpenAIChatCompletionClient
    from openai import AsyncAzureOpenAI, AsyncOpenAI

    warnings.filterwarnings("ignore", "Resolved model mismatch")  # about its own estimates, which are not used
    model["create_args"] |= {target.limit_name: max_tokens} | (
        {} if temperature is None else {"temperature": temperature}
    )
    if target.provider == "azure":
        options |= {"azure_endpoint": target.base_url, "api_version": target.api_version}
        return BaseOpenAIChatCompletionClient(AsyncAzureOpenAI(**options), include_name_in_message=False, **model)
    client = AsyncOpenAI(base_url=target.base_url, **options)
    return BaseOpenAIChatCompletionClient(client, include_name_in_message=False, **model)


def _arguments(written: str) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(written))
    return {"input": written}
