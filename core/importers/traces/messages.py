"""Requests and replies in the shapes that SDKs log them, as plain messages."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_ROLES = {
    name: role
    for role, names in {
        "system": "system developer",
        "user": "user human customer",
        "assistant": "assistant ai model bot gpt chatbot agent",
        "tool": "tool function toolcall toolresponse functioncall functioncalloutput",
    }.items()
    for name in names.split()
}
_SYSTEM_KEYS = ("system", "system_prompt", "systemPrompt", "instructions", "system_instruction", "systemInstruction")
_HISTORY_KEYS = ("chat_history", "history")
_SHARED_KEYS = "messages message contents content text kwargs args body"
_KEYS = {
    "user": f"messages input prompt prompts question query user_input new_message {_SHARED_KEYS}".split(),
    "assistant": f"choices generations candidates output answer response completion result {_SHARED_KEYS}".split(),
}
"""Where a request and a reply keep their messages."""
_WITHHELD = ("__REDACTED__", "<elided>")
"""What OpenInference and Google's ADK write in place of a message that they do not record."""
_TOOL_PART = re.compile("tool|function", re.IGNORECASE)
_MEDIA_PART = re.compile("image|audio|video|file|document|blob|uri|inline_?data", re.IGNORECASE)
_SPEAKER = re.compile(r"^(system|developer|user|human|assistant|ai|tool): ", re.IGNORECASE | re.MULTILINE)


@dataclass(slots=True)
class TracedMessage:
    """One message. Its role is system, user, assistant or tool."""

    role: str
    text: str = ""
    has_tools: bool = False
    has_media: bool = False


@dataclass(slots=True)
class Exchange:
    """A request with the conversation before it, and the answer that it got."""

    system: str
    turns: list[tuple[str, str]]
    """The role and text of each earlier message."""
    prompt: str
    answer: str
    has_tools: bool = False
    has_media: bool = False

    @property
    def has_request(self) -> bool:
        """A step may record only its answer."""
        return bool(self.prompt or self.has_media)


def decoded(value: Any) -> Any:
    """Exports hold JSON inside strings, some of it encoded twice."""
    with suppress(ValueError):
        while isinstance(value, str) and value[:1] in ("[", "{", '"'):
            value = json.loads(value)
    return value


def role_of(message: Any) -> str | None:
    """None for anything but a message."""
    if not isinstance(message, dict):
        return None
    name = message.get("role") or message.get("from") or message.get("sender") or message.get("speaker")
    if not name:
        path = message.get("id")  # LangChain names a message's class
        name = path[-1] if isinstance(path, list) and path else message.get("type") or message.get("author")
    if not isinstance(name, str):
        return None
    return _ROLES.get(name) or _ROLES.get(re.sub("message(role.|chunk)?|[_ -]", "", name.lower()))


def messages_in(value: Any, role: str) -> list[TracedMessage]:
    """The messages of a request or a reply. Text that names no speaker gets this role."""
    value = decoded(value)
    if isinstance(value, str):
        return _transcript(value) if role == "user" and _SPEAKER.match(value) else [TracedMessage(role, value)]
    if isinstance(value, list):
        if len(value) == 2 and isinstance(value[0], str) and value[0] in _ROLES:
            return [said(_ROLES[value[0]], value[1])]
        if value and all(map(_is_part, value)):
            return [said(role, value)]
        return [message for item in value for message in messages_in(item, role)]
    if isinstance(value, dict):
        own = role_of(value) or ("tool" if value.get("role") else None)  # LangChain gives a tool's name as its role
        return [_message(own, value)] if own else _unwrapped(value, role)
    return [TracedMessage(role, json.dumps(value))] if isinstance(value, int | float) else []


def said(role: str, content: Any) -> TracedMessage:
    """A message from its text or its parts. Reasoning is no part of it."""
    if isinstance(content, str):
        parts = decoded(content) if content.startswith("[{") else None
        if not (isinstance(parts, list) and all(map(_is_part, parts))):
            return TracedMessage(role, content)
        content = parts
    message, texts = TracedMessage(role), []
    for part in content if isinstance(content, list) else [] if content is None else [content]:
        if not isinstance(part, dict):
            texts.append(str(part))
            continue
        part = inner if isinstance(inner := part.get("message_content"), dict) else part
        kind = str(part.get("type") or " ".join(name for name, value in part.items() if value))
        text = part.get("text") or part.get("content") or part.get("refusal")
        if _TOOL_PART.search(kind):
            message.has_tools = True
        elif _MEDIA_PART.search(kind):
            message.has_media = True
        elif not re.search(r"reasoning|thinking|thought\b", kind) and (text := text or part.get("parts")):
            texts.append(said(role, text.get("value", text) if isinstance(text, dict) else text).text)
    message.text = "\n".join(texts)
    return message


def exchange_of(messages: list[TracedMessage], reply: list[TracedMessage] | None = None) -> Exchange | None:
    """The last request. Without a reply, its answer is among the messages that follow it."""
    messages = [one for one in messages if one.text not in _WITHHELD]
    asked = [at for at, one in enumerate(messages) if one.role == "user" and (one.text.strip() or one.has_media)]
    if not asked:
        return None
    everything = [*messages, *(reply or ())]
    systems = dict.fromkeys(one.text.strip() for one in everything if one.role == "system" and one.text.strip())
    turns: list[tuple[str, str]] = []
    for one in messages[: asked[-1] + 1]:
        if one.role in ("user", "assistant") and one.text.strip():
            earlier = turns.pop()[1] + "\n\n" if turns and turns[-1][0] == one.role else ""
            turns.append((one.role, earlier + one.text))
    answer = _last_answer(messages if reply is None else reply)
    prompt = turns.pop()[1] if turns and turns[-1][0] == "user" else ""
    has_tools = any(one.has_tools or one.role == "tool" for one in everything)
    has_media = any(one.has_media and one.role == "user" for one in messages)
    return Exchange("\n\n".join(systems), turns, prompt, answer, has_tools, has_media)


def exchange_from(request: Any, reply: Any, system: Any = None) -> Exchange | None:
    """A logged call. A reply that holds no message is the app's own data, and is kept as JSON."""
    answers = messages_in(reply, "assistant")
    data = None if answers else decoded(reply)
    kept = [TracedMessage("assistant", json.dumps(data, ensure_ascii=False, default=str))] if data else answers
    if found := exchange_of([*instructions(system), *messages_in(request, "user")], kept):
        return found
    answer = _last_answer(answers)
    return Exchange("", [], "", answer) if answer else None


def instructions(value: Any) -> list[TracedMessage]:
    return [said("system", value)] if value else []


def _last_answer(messages: list[TracedMessage]) -> str:
    """A reply may repeat the whole conversation, so an answer to an earlier request does not count."""
    spoken = (one for one in reversed(messages) if one.role in ("user", "assistant") and one.text.strip())
    last = next(spoken, None)
    return last.text if last and last.role == "assistant" and last.text not in _WITHHELD else ""


def _is_part(item: Any) -> bool:
    if not isinstance(item, dict) or "role" in item or "message" in item:
        return False
    kind = item.get("type")
    if isinstance(kind, str):
        return kind.endswith("text") or kind in ("tool_use", "tool_result", "thinking", "image", "image_url")
    return len(item) == 1 and bool(item.keys() & {"text", "toolUse", "toolResult"})


def _message(role: str, message: dict[str, Any]) -> TracedMessage:
    inner = message.get("kwargs") or message.get("data")
    message = inner if isinstance(inner, dict) else message
    names = ("content", "parts", "contents", "text", "value", "message", "blocks")
    found = said(role, next((message[name] for name in names if message.get(name)), None))
    found.has_tools |= bool(message.get("tool_calls") or message.get("function_call"))
    return found


def _unwrapped(body: dict[str, Any], role: str) -> list[TracedMessage]:
    """A request's or reply's body, or a function's arguments."""
    if body.get("type") == "reasoning":
        return []
    config = body.get("config")
    settings = body | config if isinstance(config, dict) else body
    found = next((instructions(settings[name]) for name in _SYSTEM_KEYS if settings.get(name)), [])
    if role == "user":
        found += next((messages_in(body[name], role) for name in _HISTORY_KEYS if body.get(name)), [])
    for name in _KEYS[role]:
        if value := body.get(name):
            alternatives = name in ("choices", "candidates") and isinstance(value, list)
            if inner := messages_in(value[0] if alternatives else value, role):
                return found + inner
    if "parts" in body:
        return [*found, said(role, body["parts"])]
    only = next(iter(body.values())) if len(body) == 1 and role == "user" and not found else None
    return [TracedMessage(role, only)] if isinstance(only, str) else found


def _transcript(text: str) -> list[TracedMessage]:
    """Lines such as `System: ...` and `Human: ...`, as LangChain writes a chat for a text model."""
    pieces = _SPEAKER.split(text)[1:]
    return [
        TracedMessage(_ROLES[name.casefold()], words.strip())
        for name, words in zip(pieces[::2], pieces[1::2], strict=True)
    ]
