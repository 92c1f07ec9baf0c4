"""commit: from a decision to its record, and for a kept edit to a git commit on the night's own ref."""

import asyncio
from collections.abc import Mapping
from typing import Any

from nightforge.night.decision import Attempt
from nightforge.night.records import verdict_marks
from nightforge.results import Iteration
from nightforge.spec.document import Spec
from nightforge.stores.messages import accepted_message
from nightforge.stores.night_state import NightState
from nightforge.stores.publisher import Publisher
from nightforge.stores.receipts import step_facts, with_head
from nightforge.tasks import night_task


@night_task("commit")
async def commit(
    publisher: Publisher, state: NightState, step: Iteration, attempt: Attempt, tested: Spec
) -> NightState:
    """Record an iteration, and return the state as saved. The user's branch and files are not touched.

    `state` already counts the iteration, and `tested` is the spec that its edit was tested against. One transaction
    decides whether the iteration happened, so a retry finds it saved, and returns the same commit.
    """
    results = {"candidate": verdict_marks(attempt.runs), "current": verdict_marks(attempt.controls)}
    return await asyncio.to_thread(_commit, publisher, state, step, step_facts(step) | {"results": results}, tested)


def _commit(
    publisher: Publisher, state: NightState, step: Iteration, facts: Mapping[str, Any], tested: Spec
) -> NightState:
    saved = publisher.store.load()
    if not saved or (saved.night_id, saved.last_number) != (state.night_id, step.iteration):
        kept = publisher.spec(state.current) if step.decision == "commit" else None
        receipt = publisher.receipt(state, "iteration", facts, tested, kept)
        saved = state.model_copy(update={"receipt": receipt})
        if kept and step.edit:
            made = publisher.build(state, kept, step, with_head(accepted_message(step, step.edit), receipt))
            step, saved.commits = step.model_copy(update={"commit": made}), [*state.commits, made]
        publisher.store.save(saved, step)
    publisher.store.settle(saved)
    return saved
