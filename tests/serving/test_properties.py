import asyncio
import tempfile
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightforge.errors import Refused
from nightforge.services.serving.messages import Question
from nightforge.services.serving.remote import wire
from nightforge.services.serving.request_meter import RequestMeter
from nightforge.services.serving.storage.grants import Grants
from nightforge.services.serving.storage.store import open_store
from nightforge.services.serving.storage.tasks import TaskStore
from nightforge.stores.project import Project

ROLES = st.sampled_from(["system", "user", "assistant"])
TEXTS = st.text(st.characters() | st.just("\ud800"), max_size=8)
BLANK = dict.fromkeys(["caller", "request", "agent_id", "folder", "process", "prompt_hash", "asked"], "")
BLANK |= dict.fromkeys(["depth", "is_inner", "started_at", "keep", "record"], 0)


@given(st.lists(st.tuples(ROLES, TEXTS), max_size=6), st.none() | st.floats(0, 100))
def test_any_chat_becomes_alternating_turns_that_survive_the_wire_or_is_refused(turns, budget):
    said = [role for role, text in turns if text.strip()]
    if not said or said[-1] == "assistant":
        with pytest.raises(Refused):
            Question.of("bot", turns)
        return
    question = Question.of("bot", turns, key="k", budget_usd=budget, depth=2)
    assert all(one.role != other.role for one, other in pairwise(question.conversation))
    back = wire.from_message(wire.to_message(question), "bot", "c")
    assert (back.prompt, back.budget_usd, back.depth) == (question.prompt, budget, 2)


@given(st.floats(0, 3), st.lists(st.tuples(st.floats(0.01, 1), st.floats(0, 1), st.integers(0, 3)), max_size=8))
def test_no_order_of_calls_passes_a_grants_cap(cap, calls):
    async def call(number, worst, share, turns):
        store.insert("tasks", id=str(number), grant_id=grant.id, **BLANK)
        purse = RequestMeter(tasks, str(number), grant.id, 2, None, None, None)
        with suppress(Refused):
            await purse.reserve(worst)
            assert tasks.left(grant.id) >= -1e-9
            for _ in range(turns):
                await asyncio.sleep(0)
            purse.settle(worst, worst * share)
        return purse.spent

    async def together():
        return sum(await asyncio.gather(*(call(number, *one) for number, one in enumerate(calls))))

    with tempfile.TemporaryDirectory() as root, closing(open_store(project := Project(Path(root)))) as store:
        grant = Grants(project, store).add(1, name="a", agents=["bot"], actions=["ask"], budget_usd=cap, rate=1)
        tasks = TaskStore(project, store)
        spent = asyncio.run(together())
        assert spent <= cap + 1e-9 and tasks.left(grant.id) == pytest.approx(cap - spent, abs=1e-9)
