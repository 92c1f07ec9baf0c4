"""What the bot needs of a chat platform."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from pydantic import BaseModel
from semantic_text_splitter import TextSplitter

from nightforge.text import printable


class Incoming(BaseModel):
    """A message or the press of a button, in no platform's format."""

    id: str
    """The same each time that the platform delivers it."""
    person: str
    """The platform's id of the sender, with that of their workspace."""
    chat: str
    is_private: bool
    text: str = ""
    is_typed: bool = True
    """False for what was forwarded, or has a file."""
    button: str | None = None


Receive = Callable[[Incoming], bool]
"""Stores an update, and says whether it came from a paired person. Only then may the platform be told it arrived."""


class Messenger(Protocol):
    """A bot's connection to one platform.

    Its methods raise `Transient` for what is worth another try, `CallFailed` for a message that the platform will
    never take, and `BadInput` for a token that it refuses.
    """

    platform: str
    longest: int
    """Of one message, in UTF-16 code units."""

    def connected(self) -> AbstractAsyncContextManager[None]:
        """Holds what the other methods need open."""

    async def name(self) -> str:
        """The bot's name on the platform."""

    async def listen(self, receive: Receive) -> None:
        """Pass on updates for a while. It is called again when it returns."""

    async def send(self, chat: str, text: str, buttons: Sequence[tuple[str, str]]) -> None:
        """Send text as it is. Each button has a label, and the `button` that its press will have."""


def units(text: str) -> int:
    """The length as the platforms count it."""
    return len(text.encode("utf-16-le")) // 2


def split(text: str, longest: int) -> list[str]:
    """Pieces that each fit a message, cut between paragraphs, lines or words where that is possible."""
    pieces = TextSplitter.from_callback(units, longest, trim=False).chunks(printable(text))
    return [piece for piece in pieces if piece.strip()]
