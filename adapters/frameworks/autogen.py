"""AutoGen: an AssistantAgent of autogen-agentchat."""

import json
import warnings
from contextlib import suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from nightforge.adapters.base import Adapter, Host
from nightforge.adapters.frameworks.common import model_call, one_call, provider_errors, require_chat, served
from nightforge.adapters.providers import chat_completions, messages
from nightforge.adapters.providers.endings import require_answer
from nightforge.adapters.providers.target import Target, resolve
from nightforge.agent import Output, Task
from nightforge.environment import keep_secret
from nightforge.errors import Transient, require_extra
from nightforge.models import Reply, Request, ToolCall
from nightforge.spec.config import SENT_SETTINGS, Strict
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


class _ModelEntry(Strict):
    model: str
    api_type: Literal["openai", "azure", "anthropic"] | None = None
    api_key: str | None = Field(None, repr=False)
    base_url: str | None = Field(None, pattern=r"^https?://")
    api_version: str | None = None


class _Settings(Strict):
    autogen_config_list: tuple[_ModelEntry, ...] = ()
    autogen_tools: tuple[str, ...] = ()


class AutoGenAgent(Adapter):
    """An AutoGen assistant, with the tools that the spec names."""

    model_settings = SENT_SETTINGS

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._settings = host.spec.settings(_Settings)
        require_extra(host.framework, "autogen", "autogen_agentchat", "autogen_ext", "tiktoken")
        self._model(host.spec)
        self._sdks: dict[Target, Any] = {}

    def worst_case(self, task: Task) -> float | None:
        return (
            None if self._settings.autogen_tools else one_call(*model_call(self.host, self._model(task.spec)[0], task))
        )

    async def run(self, task: Task) -> Output:
        from autogen_agentchat.agents import AssistantAgent
        from autogen_agentchat.messages import BaseChatMessage, ToolCallExecutionEvent, ToolCallRequestEvent
        from autogen_core.model_context import UnboundedChatCompletionContext
        from autogen_core.models import AssistantMessage, UserMessage

        target, key = self._model(task.spec)
        target, request = model_call(self.host, target, task)
        require_chat(self.host, target)
        if target not in self._sdks:
            self._sdks[target] = _sdk(target, key, self.host.timeout)
        replies: list[Reply] = []
        kinds = {"user": UserMessage, "assistant": AssistantMessage}
        earlier: list[Any] = [kinds[turn.role](content=turn.text, source=turn.role) for turn in task.messages[:-1]]
        agent = AssistantAgent(
            "assistant",
            _client(self._sdks[target], target, request, replies),
            system_message=task.system or None,
            model_context=UnboundedChatCompletionContext(earlier),
            tools=[self.host.load(tool) for tool in self._settings.autogen_tools],
            max_tool_iterations=TOOL_ROUNDS,
        )
        text, calls = "", dict[str, ToolCall]()
        try:
            with self.host.quirks.learning(target, request), provider_errors(target):
                async for event in agent.run_stream(task=task.prompt, output_task_messages=False):
                    if isinstance(event, ToolCallRequestEvent):
                        calls |= {c.id: ToolCall(c.name, _arguments(c.arguments), id=c.id) for c in event.content}
                    elif isinstance(event, ToolCallExecutionEvent):
                        calls |= {r.call_id: replace(calls[r.call_id], result=r.content) for r in event.content}
                    elif isinstance(event, BaseChatMessage):
                        text = event.to_text()
        except Transient as error:
            error.maybe_billed |= bool(calls)
            raise
        return Output(text, tuple(calls.values()), _cost(target, replies))

    async def close(self) -> None:
        while self._sdks:
            await self._sdks.popitem()[1].close()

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
                key = host.expand(entry.api_key, "autogen_config_list")
                keep_secret(key)
                return replace(target, key_name="api_key in autogen_config_list"), key
        replace(served(host, target), options=spec.options).check(host.environment)
        return target, host.key(target)


def _sdk(target: Target, key: str | None, timeout: float) -> Any:
    if target.provider == "anthropic":
        from anthropic import AsyncAnthropic

        # A placeholder keeps the SDK from finding a key by itself and sending it to a spec's own address.
        return AsyncAnthropic(base_url=target.base_url, api_key=key or "none", timeout=timeout, max_retries=0)
    from nightforge.adapters.providers.openai_sdk import client

    return client(target, key, timeout)


def _client(sdk: Any, target: Target, request: Request, replies: list[Reply]) -> ChatCompletionClient:
    """One run's client. AutoGen drops settings, refusals and reasoning tokens, so its calls to the SDK pass here."""
    form = messages if target.provider == "anthropic" else chat_completions

    async def create(**arguments: Any) -> Any:
        arguments.pop("temperature", None)  # AutoGen's own default, which Anthropic's SDK does not take
        api = sdk.messages if target.provider == "anthropic" else sdk.chat.completions
        result = await api.create(**arguments, extra_body=form.settings(target, request))
        replies.append(form.read(target, result.to_dict(warnings=False)))
        require_answer(replies[-1], _cost(target, replies))
        return result

    calls = SimpleNamespace(create=create)
    narrowed: Any = SimpleNamespace(messages=calls, chat=SimpleNamespace(completions=calls))
    model: dict[str, Any] = {"model_info": MODEL_INFO, "create_args": {"model": target.name}}
    if target.provider == "anthropic":
        from autogen_ext.models.anthropic import BaseAnthropicChatCompletionClient

        return BaseAnthropicChatCompletionClient(narrowed, **model)
    from autogen_ext.models.openai import BaseOpenAIChatCompletionClient

    warnings.filterwarnings("ignore", "Resolved model mismatch")  # about its own estimates, which are not used
    return BaseOpenAIChatCompletionClient(narrowed, include_name_in_message=False, **model)


def _cost(target: Target, replies: list[Reply]) -> float | None:
    usages = [reply.usage for reply in replies if reply.usage]
    return sum(map(target.tariff, usages)) if target.tariff and len(usages) == len(replies) else None


def _arguments(written: str) -> dict[str, Any]:
    with suppress(ValueError, TypeError):
        return dict(json.loads(written))
    return {"input": written}
