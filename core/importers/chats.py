"""Lists of chat messages, as fine-tuning files, openai/evals and data-set exports write them."""

from typing import Any

from nightforge.importers.draft import Entry, keyed

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "example_user"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "model", "example_assistant"), "assistant"),
}
_SPEAKERS, _TEXTS = ("role", "from", "type"), ("content", "value", "parts")


class NotText(Exception):
    """A conversation with something that a case cannot hold. The message says what."""


def is_chat(value: Any) -> bool:
    """Whether a value is a message, or a list of them."""
    messages = value if isinstance(value, list) else [value]
    return bool(messages) and all(isinstance(one, dict) and _speaker(_fields(one)) for one in messages)


def read_messages(value: Any) -> list[dict[str, str]]:
    """Each message as `role` and `content`, where the role is system, user or assistant."""
    messages = []
    for fields in map(_fields, value if isinstance(value, list) else [value]):
        if _speaker(fields) not in _ROLES or fields.get("tool_calls") or fields.get("function_call"):
            raise NotText("tool calls")
        content = next((fields[name] for name in _TEXTS if name in fields), "")
        parts = content if isinstance(content, list) else [content]
        texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
        if not all(isinstance(text, str) for text in texts):
            raise NotText("content other than text")
        messages.append({"role": _ROLES[_speaker(fields)], "content": "\n".join(map(str, texts))})
    return messages


def _fields(message: Entry) -> Entry:
    """LangChain keeps them one level down."""
    inner = message.get("data") or message.get("kwargs")
    if not isinstance(inner, dict) or "content" not in inner:
        return keyed(message)
    named = str(message["id"][-1]).removesuffix("Message") if isinstance(message.get("id"), list) else None
    return keyed({"type": named or message.get("type")} | inner)


def _speaker(fields: Entry) -> str:
    """openai/evals writes its examples as system messages with a name."""
    speaker = str(next((fields[name] for name in _SPEAKERS if name in fields), "")).lower()
    speaks = any(name in fields for name in (*_TEXTS, "tool_calls", "function_call"))
    if not speaks or speaker not in (*_ROLES, "tool", "function"):
        return ""
    return fields["name"] if fields.get("name") in ("example_user", "example_assistant") else speaker
