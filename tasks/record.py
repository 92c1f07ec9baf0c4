"""record: from a decided iteration to its row in the history and its signed receipt."""

import asyncio

from nightforge.night.decision import Attempt
from nightforge.night.records import verdict_marks
from nightforge.results import Iteration
from nightforge.spec.document import Spec
from nightforge.stores.night_state import NightState
from nightforge.stores.publisher import Publisher
from nightforge.stores.receipts import step_facts
from nightforge.tasks import night_task


@night_task("record")
async def record(
    publisher: Publisher, state: NightState, step: Iteration, attempt: Attempt, tested: Spec
) -> NightState:
    """Save an iteration together with the night's state, which already counts it. Returns the state as saved.

    `tested` is the spec that the edit was made on. A retry finds the iteration saved, and only finishes its receipt.
    """
    results = {"candidate": verdict_marks(attempt.runs), "current": verdict_marks(attempt.controls)}

    def prepare(new: NightState) -> Iteration:
        new.receipt = publisher.receipt(state, "iteration", step_facts(step) | {"results": results}, tested, None)
        return step

    return await asyncio.to_thread(publisher.store.save_once, state, prepare)
