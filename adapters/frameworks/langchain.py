"""LangChain: one call of its chat model."""

from typing import TYPE_CHECKING, Any

from nightforge.adapters.base import Adapter, Host
from nightforge.adapters.frameworks.common import MAX_TOKENS, model_call, one_call, provider_errors, served
from nightforge.adapters.providers import chat_completions, messages, responses
from nightforge.adapters.providers.content import content_of
from nightforge.adapters.providers.endings import ended, require_answer
from nightforge.adapters.providers.target import Target
from nightforge.agent import Output, Task
from nightforge.attachments import Attachment
from nightforge.errors import require_extra
from nightforge.models import Message, Reply, Request, Usage
from nightforge.spec.config import SENT_SETTINGS

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage, BaseMessage


class LangChainAgent(Adapter):
    """One call of a LangChain chat model."""

    calls_the_model = True
    model_settings = SENT_SETTINGS

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.takes_attachments = True
        target = served(host, host.target(host.spec))
        require_extra(
            host.framework, "langchain", "langchain_anthropic" if target.provider == "anthropic" else "langchain_openai"
        )
        self._models: dict[Target, BaseChatModel] = {}

    def worst_case(self, task: Task) -> float | None:
        return one_call(*self._call(task))

    async def run(self, task: Task) -> Output:
        from langchain_core.messages import SystemMessage
        from langsmith import tracing_context

        target, request = self._call(task)
        if target not in self._models:
            self._models[target] = self._open(target)
        system = [SystemMessage(task.system)] if task.system else []
        form = (
            messages
            if target.sdk == "anthropic"
            else responses
            if target.openai_api == "responses"
            else chat_completions
        )
        with self.host.quirks.learning(target, request), provider_errors(target), tracing_context(enabled=False):
            message = await self._models[target].ainvoke(
                [*system, *chat_messages(task)], extra_body=form.settings(target, request)
            )
        reply = read_reply(str(target), message)
        require_answer(reply, target.tariff(reply.usage) if target.tariff and reply.usage else None)
        return Output(reply.text, usage=reply.usage)

    async def close(self) -> None:
        self._models.clear()  # LangChain closes a model's connections when it is dropped

    def _call(self, task: Task) -> tuple[Target, Request]:
        return model_call(self.host, served(self.host, self.host.target(task.spec)), task)

    def _open(self, target: Target) -> BaseChatModel:
        # A placeholder keeps LangChain from finding a key by itself and sending it to a spec's own address.
        options: dict[str, Any] = {"model": target.name, "api_key": self.host.key(target) or "none"}
        options |= {"timeout": self.host.timeout, "max_retries": 0}
        if target.provider == "anthropic":
            from langchain_anthropic import ChatAnthropic

            # Each call sets its own limit. LangChain's default is the model's largest, which the SDK wants streamed.
            return ChatAnthropic(**options | {"base_url": target.base_url, "max_tokens": MAX_TOKENS})
        from langchain_openai import AzureChatOpenAI, ChatOpenAI

        options |= {"temperature": None, "use_responses_api": target.openai_api == "responses"}
        if target.provider == "azure":
            return AzureChatOpenAI(azure_endpoint=target.base_url, api_version=target.azure_version, **options)
        return ChatOpenAI(base_url=target.base_url, **options)


def read_reply(model: str, message: AIMessage) -> Reply:
    """A LangChain message as a reply, with the reason why it holds no answer if it does not."""
    about = message.response_metadata
    reason = (
        about.get("stop_reason") or about.get("finish_reason") or (about.get("incomplete_details") or {}).get("reason")
    )
    refusals = (block.get("refusal") for block in message.content if isinstance(block, dict))
    refusal = message.additional_kwargs.get("refusal") or next(filter(None, refusals), None)
    return ended(model, Reply(str(message.text), usage_of(message)), reason, refusal)


def chat_messages(task: Task) -> list[BaseMessage]:
    from langchain_core.messages import convert_to_messages

    return convert_to_messages([{"role": message.role, "content": _content(message)} for message in task.messages])


def _content(message: Message) -> str | list[dict[str, Any]]:
    def block(one: Attachment) -> dict[str, Any]:
        kind = {"type": "image"} if one.pixels else {"type": "file", "filename": one.name}
        return kind | {"base64": one.base64(), "mime_type": one.media_type}

    return content_of(message, "text", block)


def usage_of(reply: AIMessage) -> Usage | None:
    if not (used := reply.usage_metadata):
        return None
    cached: dict[str, Any] = dict(used.get("input_token_details", {}))
    # Anthropic's cache writes are counted by their lifetime where the reply tells them apart.
    written = sum(cached.get(f"ephemeral_{lifetime}_input_tokens") or 0 for lifetime in ("5m", "1h"))
    read, written = cached.get("cache_read") or 0, written or cached.get("cache_creation") or 0
    made = max(used["output_tokens"], used["total_tokens"] - used["input_tokens"])  # reasoning may be counted apart
    return Usage(used["input_tokens"], made, read, written, service_tier=reply.response_metadata.get("service_tier"))
