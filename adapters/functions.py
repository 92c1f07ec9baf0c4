"""Calling the owner's Python code so that a hung call cannot hang the night."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any

from nightforge.errors import CallFailed


async def call_function(function: Callable[..., Any], arguments: Mapping[str, Any], timeout: float) -> Any:
    """A sync function gets a daemon thread: Python cannot stop one, but need not wait for it either."""
    future: Future[Any] = Future()

    def call() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(**arguments))
            except BaseException as error:
                future.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

    threading.Thread(target=call, daemon=True).start()
    limit = asyncio.timeout(timeout)
    try:
        async with limit:
            result = await asyncio.wrap_future(future)
            return await result if inspect.isawaitable(result) else result
    except TimeoutError:
        if limit.expired():
            raise CallFailed(f"the function ran past its time-out of {timeout:g} s") from None
        raise
