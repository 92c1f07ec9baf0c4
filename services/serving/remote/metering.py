"""A remote agent's refusals as the meter and its retries understand them."""

from __future__ import annotations

from nightforge.errors import Refused, Transient
from nightforge.services.serving.messages import Answer, Question
from nightforge.services.serving.remote.client import RemoteAgent


async def attempt_on(remote: RemoteAgent, question: Question) -> Answer:
    """Another attempt is safe, since the question's key makes the peer run it once."""
    try:
        return await remote.ask(question)
    except Refused as error:
        if error.code in ("rate_limited", "busy"):
            raise Transient(str(error), error.retry_after) from None
        raise
