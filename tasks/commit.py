"""commit: from the last word on an edit to its git commit, on a ref of the night's own."""

import asyncio

from nightforge.night.decision import Revision
from nightforge.results import Iteration
from nightforge.stores.messages import accepted_message
from nightforge.stores.night_state import NightState
from nightforge.stores.publisher import Publisher
from nightforge.stores.receipts import step_facts, with_head
from nightforge.tasks import night_task


@night_task("commit")
async def commit(publisher: Publisher, state: NightState, revision: Revision) -> NightState:
    """Commit an edit that the search ended up keeping, or record that it dropped one. Returns the state as saved.

    The commit goes on refs/nightforge/nights/<agent>; the user's branch and files are not touched. It counts once the
    state that names it is saved, so a retry returns the same commit.
    """

    def prepare(new: NightState) -> Iteration:
        old = publisher.store.history.iterations(state.agent_id, after=revision.iteration - 1)[0]
        step, new.revised = old.model_copy(update=revision.changes), revision.iteration
        new.decided = state.decided | {revision.iteration: bool(revision.after)}
        new.receipt = publisher.receipt(state, "revision", step_facts(step), revision.before, revision.after)
        if revision.after and step.edit:
            message = with_head(accepted_message(step, step.edit, state.night_id), new.receipt)
            step.commit = publisher.build(state, revision.after, step, message)
            new.commits, new.current = [*state.commits, step.commit], revision.after.texts
        return step

    return await asyncio.to_thread(publisher.store.save_once, state, prepare)
