"""A task that fails once, wherever it has an effect, is retried by Prefect and changes nothing about the night."""

import inspect
import shutil
import subprocess
import sys
from collections import Counter

import pytest
from loopback import rule
from prefect.client.schemas.filters import FlowRunFilter
from prefect.context import TaskRunContext
from workspace import cases, eventually, says

from nightforge.errors import Busy
from nightforge.stores.database import Database
from nightforge.stores.repo import Repo
from nightforge.stores.working import WorkingState
from nightforge.tasks import apply, commit, decide, eval, grade, land, preflight, propose, record, report

pytestmark = pytest.mark.slow

TASKS = [preflight.preflight, propose.propose, apply.apply, eval.run_cases, grade.grade, decide.decide, commit.commit]
TASKS += [record.record, land.land, land.offer, report.report]
EDITS = [rule("Say alpha."), rule("Hum."), rule("Say beta.")]


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    for task in TASKS:
        monkeypatch.setattr(task, "retries", 40)
        monkeypatch.setattr(task, "retry_delay_seconds", 0)


def outcome(project, done):
    """All that a night leaves, without its ids and times."""
    assert done.code == 0, done.err
    steps = [
        {name: step[name] for name in ("decision", "reason", "runs", "calls", "fate")} for step in project.history()
    ]
    landed = project.git("log", "--reverse", "--format=%H", "--grep=Nightforge-Iteration").split()
    assert landed == [step["commit"] for step in project.history() if step["commit"]]
    assert project.cli("verify").code == 0 and project.git("status", "--porcelain") == ""
    rows = [project.sql(f"SELECT count(*) FROM {table}") for table in ("calls", "runs", "verdicts", "proposals")]
    receipts = (project.root / ".nightforge/receipts/bot/decisions.jsonl").read_text().count("\n")
    bill = done.json["calls"], round(done.json["cost_usd"], 6), project.models.calls
    return steps, project.subjects("--exclude=*-records", "--branches"), project.spec.read_text(), rows, receipts, bill


def retried_tasks(project, prefect):
    runs = [run for (run,) in project.sql("SELECT flow_run_id FROM nights UNION SELECT flow_run_id FROM iterations")]
    tasks = prefect.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": runs}), limit=200)
    return {task.name.partition("-")[0] for task in tasks if task.run_count > 1 and task.state.is_completed()}


def test_each_task_fails_once_before_and_after_each_of_its_effects(project, models, prefect, monkeypatch):
    project.write(cases(12, 6, ["Is kind", says("alpha"), says("beta"), says("gamma")]))
    start = project.git("rev-parse", "HEAD")
    clean = outcome(project, project.night(*EDITS))
    project.git("reset", "-q", "--hard", start)
    project.git("update-ref", "-d", "refs/nightforge/receipts/bot/decisions")
    shutil.rmtree(project.root / ".nightforge")
    project.git("branch", "-D", "nightforge-records")
    for requests in models.requests.values():
        requests.clear()

    failed, seen = set(), Counter()

    def fail_once(point):
        """Each point of a task is told apart by how often that try has passed its like."""
        if context := TaskRunContext.get():
            seen[attempt := (context.task_run.id, context.task_run.run_count, point)] += 1
            if (key := (context.task.name, point, min(seen[attempt], 3))) not in failed:
                failed.add(key)
                raise Busy("The test says so.")

    def before(owner, name, point):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **named: fail_once(point(*args)) or real(*args, **named))

    before(Database, "connect", lambda *args: "history")
    before(WorkingState, "put", lambda *args: "working state")
    before(Repo, "run", lambda _, command, *args: command if command in ("update-ref", "update-index") else "git")
    for task in TASKS:

        async def failing(*args, real=task.fn, **named):
            fail_once("start")
            result = await real(*args, **named)
            fail_once("end")
            return result

        failing.__signature__ = inspect.signature(task.fn)
        monkeypatch.setattr(task, "fn", failing)

    assert outcome(project, project.night(*EDITS)) == clean and len(failed) > 50
    assert eventually(lambda: retried_tasks(project, prefect) == {task.name for task in TASKS})


@pytest.mark.parametrize("lock", ["index.lock", "refs/heads/main.lock"])
def test_a_lock_of_gits_through_the_first_try_gives_one_commit(project, prefect, monkeypatch, lock):
    path, real = project.root / ".git" / lock, land.land.fn

    async def unlock_on_retry(publisher, state, has_held_out, totals):
        path.touch() if TaskRunContext.get().task_run.run_count == 1 else path.unlink()
        return await real(publisher, state, has_held_out, totals)

    monkeypatch.setattr(land.land, "fn", unlock_on_retry)
    monkeypatch.setattr("nightforge.stores.repo.LOCK_ATTEMPTS", 1)
    done = project.night(EDITS[0])
    outcome(project, done)
    assert (done.json["commits"], done.json["branch"], len(project.subjects("--exclude=*-records", "--all"))) == (
        1,
        None,
        1,
    )
    assert eventually(lambda: retried_tasks(project, prefect) == {"land"})


def test_a_history_that_another_program_holds_loses_no_iteration(project, prefect, monkeypatch):
    hold = (
        "import duckdb, sys; held = duckdb.connect('.nightforge/history.duckdb'); print(flush=True); sys.stdin.read()"
    )
    real, holders = propose.propose.fn, []

    async def hold_through_first_try(source, number, spec, briefing, resumed):
        if holders:
            holders[0].communicate()
        else:
            holders.append(
                subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            )
            holders[0].stdout.readline()
        return await real(source, number, spec, briefing, resumed)

    monkeypatch.setattr(propose.propose, "fn", hold_through_first_try)
    assert project.night(EDITS[0]).json["commits"] == 1
    assert eventually(lambda: retried_tasks(project, prefect) == {"propose"})
