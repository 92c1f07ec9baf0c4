import asyncio
import json
import time
from types import SimpleNamespace

import pytest
from discounting import Discounting, error
from loopback import Use, rule
from workspace import SPEC, cases, eventually, says

from nightforge import optimize
from nightforge.adapters.half_price import batcher, router, spare_time
from nightforge.flows.night import run_night
from nightforge.flows.view import NightView
from nightforge.money.meter import Meter
from nightforge.night.night import Night
from nightforge.scoring.agent import LoadedAgent
from nightforge.scoring.harness import Harness
from nightforge.settings import NightSettings
from nightforge.stores.project import Project
from nightforge.stores.working import WorkingState

pytestmark = pytest.mark.slow

ALPHA, BETA = rule("Say alpha."), rule("Say beta.")
CLAUDE, FLEX, NO_FLEX = "claude-sonnet-4-6", "gpt-5.4-mini", "gpt-4.1"
JUDGED = [says("alpha"), {"text": "Is polite"}]


@pytest.fixture
def models(monkeypatch):
    monkeypatch.setattr(batcher, "GATHER_SECONDS", 0.05)
    monkeypatch.setattr(batcher, "TICK_SECONDS", 0.02)
    monkeypatch.setattr(router, "FLEX_PAUSES", (0.01,))
    with Discounting() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def clock(monkeypatch):
    """Moves the time that batches and the night's spare time go by."""
    clock = SimpleNamespace(ahead=0, tick=0, monotonic=time.monotonic)
    clock.time = lambda: setattr(clock, "ahead", clock.ahead + clock.tick) or time.time() + clock.ahead
    for module in (batcher, spare_time):
        monkeypatch.setattr(module, "time", clock)
    return clock


def write(project, model, evals=None, front="", name="bot"):
    spec = SPEC.format(name=name, front=front, more="").replace(CLAUDE, model)
    project.write(evals, name=name, spec=spec if model == CLAUDE else spec.replace("anthropic-sdk", "openai-sdk"))


def one_round(project, model, evals=None, front="", meter=None, lives=None, **options):
    """The first round of a half-price night, without the night. `lives` ends it as a crash would, once it is true."""
    if model:
        write(project, model, evals or cases(7, 0), front)
    settings = NightSettings(half_price=True, **options)
    harness = Harness(agent := LoadedAgent("bot", settings), meter or Meter(15), "night")
    project.tiers = harness.tiers
    for spend in harness.history.spend("night").values():
        harness.meter.carry(spend.known_cost, spend.calls, spend.unpriced)

    async def run():
        harness.tiers.spare.begin_phase(0)
        await harness.tiers.start(settings, harness.history.working)
        task = asyncio.create_task(harness.run_and_grade(harness.plan(agent.spec, agent.suite.training)))
        while lives and lives():
            await asyncio.sleep(0.01)
        if lives:
            task.cancel()
        (runs,) = await asyncio.gather(task, return_exceptions=bool(lives))
        await harness.close()
        return runs

    runs = asyncio.run(run())
    assert harness.history.spend("night")["night"].known_cost == pytest.approx(harness.meter.spent)
    return runs, harness.meter


def answered(runs):
    return all(one.run.output == "Reply:" for one in runs)


def plain_night(project, *edits, **options):
    """A whole night without Prefect, which is quicker."""
    project.models.edits, settings = list(edits), NightSettings(**{"seed": 1, "max_iterations": len(edits)} | options)
    night = Night(project.spec.parent, settings, Meter(settings.budget))
    return asyncio.run(run_night(night, NightView(night)))


def stored(project):
    return WorkingState(Project(project.root)).get("batches/bot")


def test_a_night_in_batches_gains_as_much_for_under_60_percent_of_the_bill(project, models):
    write(project, CLAUDE, name="twin")
    usual = plain_night(project, ALPHA, BETA)
    usual_bill, models.bill, models.edits = models.bill, 0.0, [ALPHA, BETA]
    assert set(models.served) == {"default"}
    done = project.cli("run", "--agent", "twin", "--json", "--seed", 1, "--max-iterations", 2, "--half-price")
    night = done.json
    assert (night["commits"], night["held_out"]["after"]) == (usual.commits, usual.held_out.after) == (2, 75)
    assert night["cost_usd"] == pytest.approx(models.bill) and models.bill < 0.6 * usual_bill
    assert "Half price for" in done.err and f"Half price: {models.served['batch']} of" in night["notes"][-1]
    assert models.keeps_nothing


def test_optimize_takes_the_option_and_uses_flex(models):
    models.edits = [{"section": "SYSTEM_PROMPT", "op": "add", "text": "Say alpha.", "diagnosis": "It is missing."}]
    examples, options = [{"input": f"Question {n}"} for n in range(16)], {"max_iterations": 1, "half_price": True}
    result = optimize("Be brief.", examples, lambda output: "alpha" in output, model=FLEX, progress=False, **options)
    assert "Say alpha." in result.prompts and result.cost_usd == pytest.approx(models.bill)
    assert models.served["default"] == 2 and models.bill < 0.6 * models.full_price and not models.batches


def test_the_cap_holds_and_leaves_the_audit_enough_for_full_price(project, models, clock):
    def time_runs_out():
        clock.ahead = spare_time.USUAL_NIGHT
        return BETA

    night = plain_night(project, ALPHA, time_runs_out, max_iterations=50, half_price=True, budget=0.4)
    assert (night.stop_reason, night.held_out.cases) == ("budget", 8)
    assert night.cost_usd == pytest.approx(models.bill) and 0.3 < models.bill <= 0.4
    assert models.served["batch"] > 10 and models.served["default"] > 16


def test_a_night_that_is_killed_during_a_batch_pays_for_nothing_twice(project, models):
    models.edits, models.head_start = [ALPHA], 2
    models.holds = lambda batch: "Say alpha" in json.dumps(batch.requests)
    project.write(cases(6, 4))
    first = project.spawn("run", "--half-price", "--seed", 1, "--max-iterations", 1)
    eventually(lambda: any(models.holds(batch) and batch.replies for batch in list(models.batches.values())))
    first.kill()
    first.communicate()

    models.holds = lambda batch: False
    night = plain_night(project, BETA, half_price=True)
    assert (night.commits, len(models.requests["proposer"])) == (1, 1) and models.keeps_nothing and not stored(project)
    assert night.cost_usd == pytest.approx(models.bill)
    assert project.sql("SELECT count(*) FROM runs") == [(len(models.requests["agent"]),)]


def test_a_proposal_from_a_batch_is_used_though_a_resumed_night_briefs_anew(project, models, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("nightforge.night.edit_source.EditSource.candidate", lambda *_: 1 / 0)
        plain_night(project, ALPHA, half_price=True, feedback="outputs")
    night = plain_night(project, BETA, half_price=True, feedback="outputs")
    assert night.commits == len(models.requests["proposer"]) == 1 and "alpha" in project.spec.read_text()


def test_a_stop_cancels_the_batch_and_keeps_what_it_had_finished(project, models):
    meter, models.head_start = Meter(), 2
    models.holds = lambda batch: not setattr(meter, "stopped", "interrupted")
    runs, _ = one_round(project, CLAUDE, meter=meter)
    assert [one.stopped for one in runs].count("interrupted") == 4 and models.served == {"default": 1, "batch": 2}
    assert models.batches["batch_0"].cancelled and models.keeps_nothing and meter.spent == pytest.approx(models.bill)


def test_a_reply_that_holds_a_key_is_not_stored(project, models):
    models.agent = lambda system, prompt: "arena-key" if "number 3" in prompt else "Reply:"
    one_round(project, CLAUDE)
    assert len(stored(project)["replies"]) == 5 and "arena-key" not in str(stored(project))


@pytest.mark.parametrize("model", [CLAUDE, NO_FLEX])
def test_errored_and_expired_requests_are_free_and_go_at_full_price(project, models, model):
    models.fate = lambda number: {0: "errored", 1: "expired"}.get(number, "succeeded")
    runs, meter = one_round(project, model, cases(23, 0), concurrency=4)
    assert answered(runs) and models.served == {"default": 3, "batch": 20} and len(models.batches) == 1
    assert (meter.calls, meter.spent) == (23, pytest.approx(models.bill)) and models.keeps_nothing
    assert sum(one.run.cost_usd for one in runs) == pytest.approx(models.full_price)


@pytest.mark.parametrize(("model", "waits"), [(CLAUDE, 3601), (NO_FLEX, 6 * 3600)])
def test_a_late_batch_is_cancelled_and_its_finished_replies_are_used(project, models, clock, model, waits):
    models.head_start, models.holds, models.latency = 2, lambda batch: not setattr(clock, "ahead", waits), 0.01
    runs, meter = one_round(project, model, batch_wait=3600 if waits == 3601 else 86_400, concurrency=2)
    assert answered(runs) and models.served == {"default": 5, "batch": 2} and models.batches["batch_0"].cancelled
    assert meter.spent == pytest.approx(models.bill) and models.keeps_nothing and models.peak_in_flight <= 2
    assert all(one.run.seconds < 60 for one in runs)


def test_a_batch_that_never_ends_counts_at_its_worst_case_until_it_is_read(project, models, clock):
    models.head_start, models.cancels_slowly = 2, True
    models.holds = lambda batch: not setattr(clock, "tick", 100)
    runs, meter = one_round(project, CLAUDE)
    assert answered(runs) and meter.spent > 2 * models.bill and not models.keeps_nothing
    models.cancels_slowly, clock.tick = False, 0
    _, meter = one_round(project, None)
    assert meter.spent == pytest.approx(models.bill) and models.keeps_nothing and models.calls == 9


def test_a_later_night_cancels_and_books_the_batch_of_an_abandoned_one(project, models):
    models.head_start, models.holds = 2, lambda batch: True
    one_round(project, CLAUDE, lives=lambda: not models.served["batch"])
    before = models.bill
    assert plain_night(project, ALPHA).cost_usd == pytest.approx(models.bill - before)
    assert models.batches["batch_0"].cancelled and models.keeps_nothing
    assert project.sql("SELECT sum(cost_usd) FROM calls") == [(pytest.approx(models.bill),)]


@pytest.mark.parametrize(("stage", "turns"), [("tool_result", 9), ("You grade", 8)])
def test_a_resumed_run_pays_for_no_batched_turn_or_verdict_twice(project, models, stage, turns):
    """The very first turn goes at the standard tier, and is made again if its run was cut short."""
    (project.spec.parent / "tools.py").write_text('def look():\n    """Look."""\n    return "seen"\n')
    models.agent = lambda system, prompt: f"Reply: {system[-60:]}" if prompt == "seen" else Use("look", {})
    models.holds = lambda batch: stage in json.dumps(batch.requests)
    evals, front = cases(4, 0, JUDGED), "python_tools: [tools:look]\n"
    one_round(project, CLAUDE, evals, front, lives=lambda: not any(map(models.holds, list(models.batches.values()))))
    models.holds = lambda batch: False
    runs, _ = one_round(project, None)
    assert [(len(one.run.tool_calls), one.run.scores) for one in runs] == [(1, (0, 1))] * 4
    assert (len(models.requests["agent"]), len(models.requests["judge"])) == (turns, 4)


def test_a_small_budget_splits_a_round_and_is_not_passed(project, models):
    models.billed_output = 1024
    runs, meter = one_round(project, CLAUDE, cases(16, 0), meter=Meter(0.08))
    assert any(one.stopped == "budget" for one in runs) and len(models.batches) > 1
    assert 0.06 < models.bill == pytest.approx(meter.spent) and models.bill <= 0.08


@pytest.mark.parametrize(
    ("answer", "batched"),
    [
        (error(429, "Resource Unavailable", code="resource_unavailable"), 0),
        (error(403, "This project may not use that"), 6),
        ("default", 0),
        (error(400, "Unsupported service_tier: flex"), 6),
    ],
)
def test_flex_falls_back_and_is_booked_at_the_tier_that_served_it(project, models, answer, batched):
    models.flex = lambda: answer
    runs, meter = one_round(project, FLEX, cases(7, 0, JUDGED), judge=FLEX)
    assert answered(runs) and (meter.calls, meter.spent) == (14, pytest.approx(models.bill))
    assert (models.served["flex"], models.served["batch"]) == (0, batched)


def test_flex_that_keeps_timing_out_is_booked_at_its_worst_case_and_given_up(project, models):
    models.flex = lambda: error(504, "Gateway timeout")
    runs, meter = one_round(project, FLEX, cases(7, 0, JUDGED))
    assert answered(runs) and meter.spent > models.bill and (meter.calls, models.served["batch"]) == (20, 6)


@pytest.mark.parametrize(("model", "status"), [(CLAUDE, 404), (NO_FLEX, 403)])
def test_an_address_without_batches_is_asked_once(project, models, model, status, monkeypatch):
    asked, said = [], []
    monkeypatch.setattr(batcher.log, "warning", said.append)
    models.on_submit = lambda: asked.append(1) or error(status, "No batches here")
    runs, meter = one_round(project, model, cases(7, 0, JUDGED))
    assert answered(runs) and len(asked) == 1 and meter.spent == pytest.approx(models.full_price)
    assert models.keeps_nothing and len(said) == 1 and "goes on at full price" in said[0]


def test_what_cannot_wait_or_has_no_cheaper_tier_is_named_at_the_start(project, models):
    timed = cases(3, 0, [{"text": "Is quick", "type": "latency", "value": 60}])
    runs, _ = one_round(project, CLAUDE, timed, "models: {own: {price: {input: 1, output: 1}}}\n")
    assert answered(runs) and models.served == {"default": 3}
    notes = LoadedAgent("bot", NightSettings(half_price=True, proposer="own")).warnings
    assert ["latency" in notes[0], "in batches" in notes[1], "anthropic:own: its `price`" in notes[2]] == [True] * 3
    project.write(spec=SPEC.format(name="bot", front="", more="").replace("anthropic-sdk", "langchain"))
    notes = LoadedAgent("bot", NightSettings(half_price=True, proposer_command="true")).warnings
    assert [note.partition(":")[0] for note in notes] == ["Full price for the agent", "Full price for the proposer"]


def test_spare_time_keeps_back_what_the_remaining_calls_need(clock):
    spare = spare_time.SpareTime(meter := Meter(max_calls=400))
    spare.begin_phase(10_000, clock.time() + 1000)
    assert spare.left() == pytest.approx(750, abs=30)
    spare.observe(6.0)
    assert spare.left() == pytest.approx(400, abs=30)
    meter.deadline = clock.time() + 500
    assert spare.left() < 0


def test_rounds_grow_when_batches_are_too_slow_for_small_ones(project, models, clock):
    models.holds = lambda batch: setattr(clock, "ahead", clock.ahead + 1200)
    one_round(project, CLAUDE)
    assert [project.tiers.least_round(runs, 300) for runs in (20, 200, 2000, 5000)] == [16, 35, 64, 16]
