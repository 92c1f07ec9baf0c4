"""A request on its way between an event loop and the model's thread."""

from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field

from nightforge.models import Reply, Request


@dataclass(frozen=True)
class Generation:
    """A request to the local model, and the future of its reply."""

    request: Request
    future: Future[Reply] = field(default_factory=Future)
    """Never marked as running, so that the caller can cancel it at any time."""

    def settle(self, outcome: Reply | Exception) -> None:
        """Hand over the reply or the error, unless the caller has left."""
        with suppress(InvalidStateError):
            if isinstance(outcome, Exception):
                self.future.set_exception(outcome)
            else:
                self.future.set_result(outcome)
