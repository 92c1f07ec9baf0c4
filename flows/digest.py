"""The digest that tells the owner how a night went, or that it could not finish."""

import re
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

from nightforge.environment import Environment, scrub
from nightforge.errors import Interrupted
from nightforge.flows.view import say
from nightforge.stores.project import Project

VARIABLE = "NIGHTFORGE_NOTIFY"
"""Apprise addresses hold tokens, so they come from the environment and are never a flow's parameter."""
_BLOCK = re.compile(r"[a-z0-9-]+/[a-z0-9-]+")


class Digest:
    """Sends the owner a summary of a night, or the error or stop that ended it."""

    def __init__(self, place: str | Path, silent: bool = False) -> None:
        self._name = Path(place).resolve().name
        environment = Environment.load(Project.of(place).root)
        self._targets = [] if silent else (environment.get(VARIABLE) or "").split()

    def __enter__(self) -> Digest:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, Exception):
            how = "stopped" if isinstance(error, Interrupted) else "could not finish"
            self.send(f"{self._name}: {how}", [scrub(str(error))])

    def send(self, subject: str, lines: Sequence[str]) -> None:
        """A digest that cannot be sent is reported by its position, not its address, and spoils no night."""
        for number, target in enumerate(self._targets, 1):
            try:
                sent = _deliver(target, f"Nightforge, {subject}", "\n".join(lines))
            except Exception:
                sent = False
            if not sent:
                say("", f"The digest could not be sent to target {number} of {VARIABLE}. Check it.")


def _deliver(target: str, subject: str, body: str) -> bool:
    if _BLOCK.fullmatch(target):
        from prefect.blocks.core import Block

        block: Any = Block.load(target)
        with block.raise_on_failure():
            block.notify(body, subject)
        return True
    import apprise

    sender = apprise.Apprise(target)
    return bool(sender.notify(body, subject, body_format=apprise.NotifyFormat.TEXT))
