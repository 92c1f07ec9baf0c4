"""Output tokens: the limit that a call asks for when its owner set none, and how far a server may pass a limit."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from nightforge.adapters.providers.quirks import QuirkStore
from nightforge.adapters.providers.target import Target
from nightforge.models import Reply, Request

PLAIN_LIMITS, THINKING_LIMITS = (1024, 8192), (8192, 32_768)
"""Calls start with the first, which reserves little, and move to the second once a reply is cut off."""
LEAST_OVERRUN, HEADROOM_TOKENS = 2048, 32_768
TRUSTED_AFTER = 16
"""Replies within their limit, after which a compatible server is believed to keep to it."""


class TokenLimits:
    """The token limits of one command's calls."""

    def __init__(self, quirks: QuirkStore) -> None:
        self._quirks = quirks
        self._outgrown: dict[tuple[Target, str], int] = defaultdict(int)
        self._replies: Counter[Target] = Counter()
        self._first_calls: dict[tuple[Target, str], asyncio.Event] = {}

    def limit(self, target: Target, role: str) -> int:
        limits = THINKING_LIMITS if self._quirks.thinks(target) else PLAIN_LIMITS
        small, large = (limit + target.options.thinking_budget for limit in limits)
        return small if small > self._outgrown[target, role] else large

    def outgrow(self, target: Target, role: str, limit: int) -> bool:
        """Note that a reply needed more than this limit. Returns whether there is a larger one."""
        self._outgrown[target, role] = max(self._outgrown[target, role], limit)
        return self.limit(target, role) > limit

    def observe(self, target: Target, request: Request, reply: Reply) -> None:
        self._replies[target] += 1
        self._quirks.observe(target, request, reply)

    @asynccontextmanager
    async def after_first_call(self, target: Target, role: str) -> AsyncIterator[None]:
        """A model that may think gets one call alone, so that a limit that is too low is paid for only once."""
        if first := self._first_calls.get((target, role)):
            await first.wait()
        done = self._first_calls.setdefault((target, role), asyncio.Event())
        if not first and not target.thinks and self._quirks.of(target).thinks is False:
            done.set()
        try:
            yield
        finally:
            done.set()

    def overrun(self, target: Target) -> int:
        """The tokens to reserve beyond the limit: twice the most that this server has left outside one."""
        seen = self._quirks.of(target).uncapped_tokens
        return max(2 * seen, LEAST_OVERRUN) if seen else 0

    def headroom(self, target: Target) -> int:
        """The tokens that each call in flight should have room for under the cap, beyond its reservation."""
        unproven = target.sdk == "openai" and target.provider != "azure" and self._replies[target] < TRUSTED_AFTER
        return HEADROOM_TOKENS if (unproven and target.base_url) or self.overrun(target) else 0
