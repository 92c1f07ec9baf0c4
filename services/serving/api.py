"""`nightforge.load`: a served agent in your own process."""

import asyncio
import atexit
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from pydantic import TypeAdapter

from nightforge.errors import BadInput
from nightforge.services.serving.dispatcher import Dispatcher
from nightforge.services.serving.messages import Answer, Question, Turn, invalid_request
from nightforge.services.serving.served_task import Asker
from nightforge.stores.project import find_agent
from nightforge.validation import invalid_as

Prompt = str | Sequence[Mapping[str, Any]]
Approve = Callable[[str], bool | Awaitable[bool]]
_TURNS = TypeAdapter(list[Turn])
CONCURRENCY = 1000


def load(agent: str | Path | None = None, *, record: bool = False, approve: Approve | None = None) -> Agent:
    """An agent's committed spec, ready to answer. It follows new commits.

    With `record`, requests and ratings become episodes. `approve` is asked in place of `nightforge tasks allow`.
    """
    return Agent(Dispatcher([find_agent(agent)], capped=False, record=record, concurrency=CONCURRENCY), approve)


class Agent:
    """An agent served in this process, on a thread of its own. Any threads and event loops may share it."""

    def __init__(self, dispatcher: Dispatcher, approve: Approve | None) -> None:
        (self.agent_id,), self._dispatcher = dispatcher.agents, dispatcher
        self._approver = partial(_approved, approve) if approve else None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._send(dispatcher.__aenter__()).result()
        atexit.register(self.close)

    def __enter__(self) -> Agent:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ask(self, prompt: Prompt, **options: Any) -> Answer:
        """The answer to a text, or to messages with `role` and `content`. Raises unless the task completes.

        The options are `effort`, `budget_usd`, `max_tokens`, `key` and `context_id`.
        """
        future = self._send(self._answer(self._question(prompt, options)))
        try:
            return future.result()
        finally:
            future.cancel()

    async def ask_async(self, prompt: Prompt, **options: Any) -> Answer:
        return await asyncio.wrap_future(self._send(self._answer(self._question(prompt, options))))

    def stream(self, prompt: Prompt, **options: Any) -> Iterator[str]:
        pieces: SimpleQueue[str | None] = SimpleQueue()
        future = self._send(self._answer(self._question(prompt, options), pieces.put))
        future.add_done_callback(lambda _: pieces.put(None))
        try:
            yield from iter(pieces.get, None)
            future.result()
        finally:
            future.cancel()

    def rate(self, id: str, rating: int, comment: str = "") -> None:
        self._send(self._dispatcher.rate(id, rating, comment, Asker())).result()

    def close(self) -> None:
        """Finish the records. It also happens when the program ends."""
        if not self._loop.is_closed():
            atexit.unregister(self.close)
            self._send(self._dispatcher.__aexit__()).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _question(self, prompt: Prompt, options: Mapping[str, Any]) -> Question:
        if unknown := options.keys() - {"effort", "budget_usd", "max_tokens", "key", "context_id"}:
            raise TypeError(f"unexpected option {min(unknown)!r}")
        with invalid_as(invalid_request, "Give a text, or messages with `role` and `content`:"):
            turns = _TURNS.validate_python([{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt)
        return Question.of(self.agent_id, [(turn.role, turn.text) for turn in turns], **options)

    async def _answer(self, question: Question, hear: Callable[[str], None] | None = None) -> Answer:
        answer = await self._dispatcher.answer(question, Asker(streams=bool(hear), approver=self._approver), hear)
        if fault := answer.fault:
            raise fault
        return answer

    def _send[T](self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if self._loop.is_closed():
            work.close()
            raise BadInput("The agent is closed. Load it again.")
        return asyncio.run_coroutine_threadsafe(work, self._loop)


async def _approved(approve: Approve, what: str) -> bool:
    """Only True approves: a text such as "no" is true to Python too."""
    said = await asyncio.to_thread(approve, what)
    return (await said if inspect.isawaitable(said) else said) is True
