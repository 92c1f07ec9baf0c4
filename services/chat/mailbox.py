"""What was received and what is to be sent, on disk, so that a restart loses and repeats nothing.

A row's text is erased once it is dealt with. The rest stays, to recognise a repeat and to know what a button means.
"""

import json
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from nightforge.environment import scrub
from nightforge.services.chat.messenger import Incoming, split
from nightforge.stores.sqlite import Sqlite


@dataclass(frozen=True)
class Outgoing:
    """A text for a paired person."""

    text: str
    buttons: dict[str, Sequence[Any]] = field(default_factory=dict)
    """By label: the name of an action, and its arguments. They stay here, so a press cannot name any others."""


class Mailbox:
    """The inbox and outbox of one platform."""

    def __init__(self, store: Sqlite, platform: str, longest: int) -> None:
        self._store, self._platform, self._longest = store, platform, longest

    def has(self, incoming: Incoming) -> bool:
        return bool(self._store.run("SELECT 1 FROM inbox WHERE platform = ? AND id = ?", self._platform, incoming.id))

    def keep(self, pairing: str, incoming: Incoming) -> None:
        self._store.insert(
            "inbox", platform=self._platform, id=incoming.id, pairing=pairing, body=incoming.model_dump_json()
        )

    def unanswered(self, pairing: str) -> list[Incoming]:
        rows = self._store.run("SELECT body FROM inbox WHERE pairing = ? AND body IS NOT NULL ORDER BY rowid", pairing)
        return [Incoming.model_validate_json(row["body"]) for row in rows]

    def answer(self, pairing: str, incoming: Incoming, reply: Outgoing) -> None:
        """Within a transaction."""
        query = "UPDATE inbox SET body = NULL WHERE platform = ? AND id = ? AND body IS NOT NULL RETURNING 1"
        if self._store.run(query, self._platform, incoming.id):
            self.post(pairing, f"reply/{incoming.id}", reply)

    def was_told(self, pairing: str, subject: str) -> bool:
        return bool(self._store.run("SELECT 1 FROM outbox WHERE pairing = ? AND subject = ?", pairing, subject))

    def post(self, pairing: str, subject: str, message: Outgoing) -> None:
        """Within a transaction. The buttons go under the last piece."""
        pieces = split(scrub(message.text), self._longest) or ["(There is no text.)"]
        for number, text in enumerate(pieces, 1):
            buttons = json.dumps(list(message.buttons.items()) if number == len(pieces) else [])
            self._store.insert(
                "outbox", id=secrets.token_hex(12), pairing=pairing, subject=subject, text=text, buttons=buttons
            )

    def next_unsent(self, pairing: str) -> tuple[str, str, list[tuple[str, str]]] | None:
        """A piece's id, text and buttons."""
        query = "SELECT * FROM outbox WHERE pairing = ? AND text IS NOT NULL ORDER BY rowid LIMIT 1"
        for row in self._store.run(query, pairing):
            buttons = [(label, f"{row['id']}:{n}") for n, (label, _) in enumerate(json.loads(row["buttons"]))]
            return row["id"], row["text"], buttons
        return None

    def sent(self, id_: str) -> None:
        self._store.run("UPDATE outbox SET text = NULL WHERE id = ?", id_)

    def give_up(self, id_: str) -> None:
        """Drop a piece with the rest of its message: buttons must not stand under a text that is not whole."""
        query = """UPDATE outbox SET text = NULL
                   WHERE (pairing, subject) = (SELECT pairing, subject FROM outbox WHERE id = ?)"""
        self._store.run(query, id_)

    def action(self, pairing: str, button: str) -> list[Any] | None:
        """What a button stands for, if it was sent to this pairing."""
        id_, _, number = button.partition(":")
        rows = self._store.run("SELECT buttons FROM outbox WHERE id = ? AND pairing = ?", id_, pairing)
        actions = {str(n): action for row in rows for n, (_, action) in enumerate(json.loads(row["buttons"]))}
        return actions.get(number)
