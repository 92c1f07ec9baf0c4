"""What an HTTP error from a model server means: try again, give up this call, or give up."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from nightforge.environment import scrub
from nightforge.errors import BadInput, CallFailed, NightforgeError, Transient, Unfinished
from nightforge.text import one_line

# Both providers report a spent quota as 429, the same status as a passing rate limit; Anthropic also uses 400.
_SPENT = re.compile(
    r"insufficient_quota|(spend|usage)[_ ]limit|credit[_ ]balance|billing_(not_active|hard_limit|error)"
)


def from_status(model: str, key_name: str, status: int, headers: Mapping[str, str], body: str) -> NightforgeError:
    said = f"{model} answered {status}: {one_line(scrub(body))}"
    if status == 402 or (status in (400, 403, 429) and _SPENT.search(body)):
        return Unfinished(f"{said}\nThe account's quota is spent. Raise its limit, then run the same command again.")
    if status in (401, 403):
        return Unfinished(f"{said}\nThe key was refused. Check {key_name}.")
    if status == 404:
        return BadInput(f"{said}\nCheck the model's name and the server's address.")
    if status in (408, 409, 429) or status >= 500:
        # A gateway that gave up waiting says nothing of whether the model behind it finished.
        return Transient(said, _retry_after(headers), maybe_billed=status in (504, 524))
    return CallFailed(said)


def from_transport(model: str, error: Exception) -> Transient:
    cause = type(error.__cause__ or error).__name__
    never_sent = {cause, type(error).__name__} & {"ConnectError", "ConnectTimeout", "PoolTimeout"}
    return Transient(f"{model} did not answer ({cause})", maybe_billed=not never_sent)


def malformed(model: str) -> Transient:
    return Transient(f"{model} sent a reply that is not in its API's format", maybe_billed=True)


async def unstreamed(response: Any) -> Any:
    """The whole reply of a server that was asked to stream and does not."""
    return "json" in response.headers.get("content-type", "") and json.loads(await response.aread())


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
