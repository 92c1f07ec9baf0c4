"""Iterations that overlap, so that a night does not wait for one slow call after another."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager

from nightforge.concurrency import gather_all
from nightforge.flows.rounds import run_rounds
from nightforge.flows.view import NightView
from nightforge.night.night import Night
from nightforge.scoring.harness import CaseRun
from nightforge.search.record import Pick


class IterationGroup:
    """One or more iterations that start from the same best spec.

    They propose at once and share their rounds of runs. For the rest they take turns, oldest first, so that the
    night's state does not depend on which call came back first.
    """

    def __init__(self, night: Night, view: NightView, numbers: Sequence[int]) -> None:
        self.night, self.view, self.numbers = night, view, numbers
        self.best = night.spec
        briefing = night.source.briefing(
            self.best, night.search, night.latest().values(), night.state.rejections, night.runs_left()
        )
        self.briefings = dict(zip(numbers, briefing.divided(len(numbers)), strict=True))
        self._turns = [(number, asyncio.Event()) for number in (*numbers, *numbers)]
        self._turns[0][1].set()
        self._failure: BaseException | None = None
        self._runs: list[tuple[Pick, CaseRun]] | None = None

    async def run[T](self, iteration: Callable[[int], Awaitable[T]]) -> list[T]:
        """If one iteration fails, the others get their proposals, which are paid for, and then fail too."""

        async def guarded(number: int) -> T:
            try:
                return await iteration(number)
            except BaseException as error:
                self._failure = self._failure or error
                for _, turn in self._turns:
                    turn.set()
                raise

        return await gather_all(map(guarded, self.numbers))

    @asynccontextmanager
    async def turn(self, number: int) -> AsyncIterator[None]:
        """Each iteration has two turns. Every first turn comes before any second one."""
        await next(turn for owner, turn in self._turns if owner == number).wait()
        if self._failure:
            raise self._failure
        yield
        del self._turns[0]
        if self._turns:
            self._turns[0][1].set()

    async def runs(self, doing: str) -> list[tuple[Pick, CaseRun]]:
        """The runs that test the group's edits. The first iteration to ask makes them."""
        if self._runs is None:
            self._runs = await run_rounds(self.night, self.view, doing, self.night.first_rounds(self.numbers))
        return self._runs
