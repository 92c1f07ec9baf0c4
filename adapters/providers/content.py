"""A message's content as a list of parts, which every format needs for attachments."""

from collections.abc import Callable
from typing import Any

from nightforge.attachments import Attachment
from nightforge.models import Message

Part = dict[str, Any]


def content_of(message: Message, text_type: str, part: Callable[[Attachment], Part]) -> str | list[Part]:
    """Each attachment follows its name, so that a prompt can refer to it. The text comes last, as providers advise."""
    if not message.attachments:
        return message.text

    def text(words: str) -> list[Part]:
        return [{"type": text_type, "text": words}] if words else []

    return [*(each for one in message.attachments for each in (*text(one.name), part(one))), *text(message.text)]
