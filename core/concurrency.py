"""Awaiting several things at once."""

import asyncio
from collections.abc import Awaitable, Iterable


async def gather_all[T](work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but every call in flight finishes, and is recorded, before a failure is raised."""
    results = await asyncio.gather(*work, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return [result for result in results if not isinstance(result, BaseException)]


async def gather_or_cancel[T](work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `asyncio.gather`, but a failure cancels the rest, so that nothing is left running."""
    tasks = list(map(asyncio.ensure_future, work))
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
