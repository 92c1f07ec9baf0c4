import errno
import json

import pytest
from loopback import rule
from workspace import cases, says

from nightforge.night import budget
from nightforge.stores.night_state import NightStore

pytestmark = pytest.mark.slow

WORDS = ["alpha", "beta", "gamma", "delta", "epsilon", "zeta"]
OPTIONS = ["--max-calls", 200, "--max-iterations", 300, "--plateau", 3]


@pytest.fixture
def slow(project, models, monkeypatch):
    """An agent whose calls count as slow, a proposer that costs little, and an edit for each word that is missing."""
    monkeypatch.setattr(budget, "SLOW_SECONDS", 0)
    project.write(cases(assertions=[says(word) for word in WORDS]))
    models.billed_output = 2000
    return [rule(f"Say {word}.") for word in WORDS]


def briefings(models):
    return [json.loads(request["messages"][0]["content"]) for request in models.requests["proposer"]]


def test_slow_calls_make_iterations_overlap_each_with_its_own_edit_and_commit(project, models, slow):
    night = project.night(*slow, options=OPTIONS).json
    steps = project.history()
    assert (night["commits"], night["stop_reason"], night["calls"]) == (6, "perfect_score", models.calls)
    assert [step["iteration"] for step in steps] == [1, 2, 3, 4, 5, 6] and project.cli("verify").code == 0
    assert len({step["commit"] for step in steps}) == len({step["flow_run_id"] for step in steps}) == 6
    aims = [group["text"] for briefing in briefings(models)[2:] for group in briefing["failing"]]
    assert sorted(aims) == sorted(f"Says {word}" for word in WORDS[2:])
    [(booked,)] = project.sql("SELECT count(*) FROM calls WHERE iteration BETWEEN 1 AND 6")
    assert sum(step["calls"] for step in steps) == booked


def test_an_edit_that_two_iterations_propose_is_tested_once(project, slow):
    project.night(*slow[:3], *slow[2:], options=OPTIONS)
    assert sum("the same edit is being tested" in step["reason"] for step in project.history()) == 1
    assert project.spec.read_text().count("Say gamma.") == 1


@pytest.mark.parametrize("failing", [3, 5])
def test_a_night_cut_short_within_a_group_loses_no_edit_and_pays_for_none_twice(
    project, models, monkeypatch, slow, failing
):
    real = NightStore.save

    def full(store, state, step=None):
        if step and step.iteration == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(store, state, step)

    with monkeypatch.context() as patch:
        patch.setattr(NightStore, "save", full)
        assert project.night(*slow, options=OPTIONS).code == 3
    night = project.night(options=OPTIONS).json
    assert (night["commits"], night["iterations"], len(models.requests["proposer"])) == (6, 6, 6)
    assert night["calls"] == models.calls and project.cli("verify").code == 0
