"""What the providers' batch APIs have in common."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from nightforge.adapters.providers import faults
from nightforge.adapters.providers.target import Target
from nightforge.errors import CallFailed, NightforgeError, Transient
from nightforge.models import Reply, Request, Usage

BatchResult = Reply | CallFailed


@runtime_checkable
class BatchApi(Protocol):
    """One model's batches. Each method makes a single attempt, and raises as `Model.complete` does."""

    def body(self, request: Request) -> dict[str, Any]: ...

    async def submit(self, bodies: Mapping[str, dict[str, Any]]) -> str:
        """Start a batch of these requests, by their ids, and return its id."""

    async def results(self, batch_id: str) -> dict[str, BatchResult] | None:
        """None until the batch has ended. A request that errored, expired or was cancelled is free, and left out."""

    async def cancel(self, batch_id: str) -> None: ...

    async def delete(self, batch_id: str) -> None:
        """Remove an ended batch's requests and results from the provider."""


def read_result(target: Target, read: Callable[[Target, Any], Reply], body: Any) -> BatchResult:
    """The reply to a request that a batch has billed, with its usage marked for the batch price."""

    def batched(usage: Usage | None) -> Usage | None:
        return replace(usage, service_tier="batch") if usage else None

    try:
        reply = read(target, body)
    except NightforgeError as error:
        failure = Transient(str(error), maybe_billed=True)
        failure.usage = batched(getattr(error, "usage", None))
        return failure
    except LookupError, TypeError, ValueError, AttributeError:
        return faults.malformed(str(target))
    return replace(reply, usage=batched(reply.usage))
