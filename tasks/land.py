"""land: from an audited night to the one move of the user's branch, or of a side branch."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from nightforge.errors import BadEdit
from nightforge.spec.document import Spec
from nightforge.spec.guards import EditRules
from nightforge.stores.messages import describe_edit, message, night_message
from nightforge.stores.night_state import NightState
from nightforge.stores.publisher import Publisher
from nightforge.stores.receipts import with_head
from nightforge.tasks import night_task


@night_task("land")
async def land(publisher: Publisher, state: NightState, has_held_out: bool, totals: Mapping[str, Any]) -> NightState:
    """Put the night's commits on the user's branch if they are proven, no guard broke and the held-out score held.

    They go to the review branch instead under --review, or if the user has switched branch or edited the agent. If they
    fall short, they go to the branch of unproven edits, and their fate says why. The plan is saved before a branch
    moves, so a retry lands nothing twice. `totals` go into the night's last receipt.
    """
    if has_held_out and not state.audit:
        fate = "unaudited"
    elif (
        (state.audit and not state.audit.passed) or (state.proof and not state.proof.proven) or not state.guards_cleared
    ):
        fate = "withheld"
    else:
        fate = None
    return await asyncio.to_thread(_land, publisher, state, fate, totals)


def _land(publisher: Publisher, state: NightState, fate: str | None, totals: Mapping[str, Any]) -> NightState:
    state = publisher.store.load() or state
    if not state.receipt or state.receipt.kind != "night":
        last, standing = publisher.spec(state.current), publisher.spec(state.start if fate else state.current)
        state = state.model_copy(update={"receipt": publisher.receipt(state, "night", totals, last, standing)})
        publisher.store.save(state)
    assert state.receipt
    publisher.store.settle(state)
    text = night_message(state.agent_id, state.night_id, state.audit, len(state.commits), withheld=bool(fate))
    return publisher.land(state, fate, with_head(text, state.receipt))


@night_task("set-aside")
async def set_aside(publisher: Publisher, abandoned: NightState) -> None:
    """Put the best spec of a night that will never be audited on the branch of unproven edits."""
    if abandoned.commits:
        await asyncio.to_thread(publisher.land, abandoned, "unaudited", None)
    elif abandoned.current != abandoned.start:
        body = "The night was cut short, so these edits were neither proven nor audited."
        text = message(abandoned.agent_id, "UNPROVEN: the best spec of an unfinished night", body, unproven="true")
        await asyncio.to_thread(publisher.offer, abandoned.base, [(publisher.spec(abandoned.current), text)])


@night_task("offer")
async def offer(publisher: Publisher, state: NightState, rules: EditRules) -> str | None:
    """Add the edits that the owner must judge to the branch of unproven edits. Returns that branch, if it is used."""
    assert state.landing
    if changes := list(_fitting(publisher.spec(state.current), state, rules)):
        return await asyncio.to_thread(publisher.offer, state.landing.tip, changes)
    return state.landing.ref if state.landing.fate else None


def _fitting(spec: Spec, state: NightState, rules: EditRules) -> Iterator[tuple[Spec, str]]:
    """A rewrite would wipe out the night's kept edits, so it is offered only when there are none."""
    for edit in (edit for edit in state.unproven if not (edit.rewrites and state.commits)):
        with suppress(BadEdit):
            spec = rules.candidate(spec, edit)
            body = f"{describe_edit(edit)}\n\nUnproven: it looked good, but the evals cannot show that it is safe."
            yield spec, message(state.agent_id, f"UNPROVEN: {edit.summary}", body, unproven="true")
