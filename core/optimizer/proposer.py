"""A proposer that is a Python function."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import ValidationError

from nightforge.adapters.client import Charge, MeteredClient, Service
from nightforge.adapters.functions import call_function
from nightforge.environment import scrub
from nightforge.errors import CallFailed, NightforgeError
from nightforge.proposer.briefing import Briefing, Proposer
from nightforge.spec.edit import Edit
from nightforge.text import one_line
from nightforge.validation import explain

_SERVICE = Service("the proposer function", "proposer function")


@dataclass(frozen=True)
class OwnProposer:
    """A proposer that puts its own calls through the night's meter."""

    build: Callable[[MeteredClient], Proposer]


class FunctionProposer:
    """Gives a sync or async function the briefing, and takes an edit back, each as `--proposer-command` has it.

    Each proposal counts as one call, at no cost.
    """

    def __init__(self, function: Callable[[dict[str, Any]], Any], client: MeteredClient) -> None:
        self._function, self._client = function, client

    async def __call__(self, briefing: Briefing) -> Edit:
        async def attempt() -> tuple[Any, Charge]:
            ask = partial(self._function, briefing.model_dump(mode="json"))
            try:
                return await call_function(ask, {}, self._client.pool.settings.timeout), Charge(0.0, {})
            except NightforgeError:
                raise
            except Exception as error:
                raise CallFailed(one_line(scrub(f"the function raised {error!r}"))) from None

        try:
            return Edit.model_validate(await self._client.call(_SERVICE, "proposer", lambda: 0.0, attempt))
        except ValidationError as error:
            raise CallFailed(f"the function returned no edit: {explain(error)}") from None
