"""What a call is made for. A reply from a batch is handed to a resumed night only for the same purpose."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple


class CallScope(NamedTuple):
    """A run or a proposal."""

    key: str | None = None
    timed: bool = False
    """Whether an assertion checks its latency, so that it must not wait."""


current_scope = ContextVar("current_scope", default=CallScope())  # noqa: B039


@contextmanager
def calls_for(key: str, timed: bool = False) -> Iterator[None]:
    token = current_scope.set(CallScope(key, timed))
    try:
        yield
    finally:
        current_scope.reset(token)
