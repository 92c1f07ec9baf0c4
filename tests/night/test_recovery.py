import errno
import signal
import socket
import threading
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from loopback import obedient, rule
from prefect.settings import temporary_settings
from prefect.states import Cancelling
from workspace import cases

from nightforge.stores.history import History
from nightforge.stores.night_state import NightStore
from nightforge.stores.repo import Repo

pytestmark = pytest.mark.slow

ALPHA, BETA = rule("Say alpha."), rule("Say beta.")


def assert_in_agreement(project):
    commits = [step["commit"] for step in project.history() if step["commit"] and not step["fate"]]
    assert commits == project.git("log", "--reverse", "--format=%H", "--grep=Nightforge-Iteration").split()
    assert project.git("status", "--porcelain") == ""
    return commits


@pytest.mark.parametrize(
    ("owner", "method", "kept"), [(Repo, "land", 0), (Repo, "_finish_checkout", 1), (History, "rename_commits", 1)]
)
def test_a_disk_that_fills_at_any_step_of_the_landing(project, models, monkeypatch, owner, method, kept):
    real, start = getattr(owner, method), project.git("rev-parse", "HEAD")

    def full(*args):
        if method == "land" or project.git("rev-parse", "HEAD") != start:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(*args)

    with monkeypatch.context() as patch:
        patch.setattr(owner, method, full)
        done = project.night(ALPHA)
    assert done.code == 3 and "No space left" in done.err
    assert len(assert_in_agreement(project)) == kept and ("alpha" in project.spec.read_text()) == bool(kept)
    before = models.calls
    night = project.night().json
    assert (night["commits"], night["calls"], models.calls) == (1, before, before)
    assert len(assert_in_agreement(project)) == 1 and project.cli("verify").code == 0


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_stopped_night_resumes_and_counts_what_it_spent(project, models, prefect, how):
    reached, released = threading.Event(), threading.Event()

    def agent(system, prompt):
        if "beta" in system:
            reached.set()
            released.wait(60)
        return obedient(system, prompt)

    models.agent, models.edits = agent, [ALPHA, BETA]
    first = project.spawn("run", "--max-iterations", 2, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert reached.wait(120)
    second = project.night()
    assert second.code == 3 and "already running" in second.err
    first.send_signal(how)
    released.set()
    _, err = first.communicate(timeout=60)
    if how != signal.SIGKILL:
        assert first.returncode == 3 and "resumes" in err and "Traceback" not in err
    assert assert_in_agreement(project) == [] and "alpha" not in project.spec.read_text()
    ((dead_run,),) = project.sql("SELECT flow_run_id FROM nights")

    night = project.night(iterations=2).json
    assert (night["iterations"], night["commits"], len(models.requests["proposer"])) == (2, 2, 2)
    assert night["calls"] >= models.calls and night["cost_usd"] >= models.sonnet_bill - 1e-9
    assert project.sql("SELECT count(*) = count(DISTINCT key), count(DISTINCT night_id) FROM runs") == [(True, 1)]
    assert prefect.read_flow_run(dead_run).state.is_final() and len(assert_in_agreement(project)) == 2


def test_an_old_unfinished_night_blocks_no_later_one(project, monkeypatch):
    assert project.night(options=["--proposer-command", "false"]).code == 3
    monkeypatch.setattr("nightforge.night.resuming.RESUME_WITHIN", timedelta(0))
    assert project.night(ALPHA).json["iterations"] == 1
    assert project.sql("SELECT status FROM nights ORDER BY started_at") == [("abandoned",), ("finished",)]
    assert (project.suite.parent / "eval-log.md").read_text().count("\n| ") == 4


def test_cancelling_in_the_ui_stops_the_spending(project, models, prefect):
    runs = []

    def cancel():
        runs.append(project.sql("SELECT flow_run_id FROM nights")[0][0])
        prefect.set_flow_run_state(runs[0], Cancelling(), force=True)
        return rule("Be nice.")

    done = project.night(cancel, iterations=500, options=["--plateau", 0])
    assert done.code == 3 and "cancelled" in done.err and len(project.history()) < 30
    assert prefect.read_flow_run(runs[0]).state.is_cancelled()


def test_until_ends_the_search_and_keeps_the_audit(project, monkeypatch):
    def a_day_passes():
        clock = SimpleNamespace(time=lambda: time.time() + 86_400, monotonic=time.monotonic)
        monkeypatch.setattr("nightforge.money.meter.time", clock)
        return ALPHA

    result = project.night(a_day_passes, iterations=9, options=["--until", "06:00"]).json
    assert (result["stop_reason"], result["commits"], result["held_out"]["cases"]) == ("until", 0, 8)


@pytest.mark.parametrize(
    ("setting", "value"), [("api.auth_string", "wrong:password"), ("api.url", "http://127.0.0.1:{}/api")]
)
def test_a_configured_server_that_cannot_be_used_is_named(project, models, setting, value):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with temporary_settings({setting: value.format(silent.getsockname()[1]), "client.max_retries": 0}):
            done = project.night()
    assert (done.code, models.calls) == (3, 0) and "The Prefect server" in done.err


def test_a_night_cut_short_after_its_proof_repeats_that_proof_though_its_calls_are_spent(project, models, monkeypatch):
    real = NightStore.save

    def full(store, state, step=None):
        if state.proof:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(store, state, step)

    project.write(cases(held_out=0))
    with monkeypatch.context() as patch:
        patch.setattr(NightStore, "save", full)
        assert project.night(ALPHA).code == 3
    spent = models.calls
    night = project.night(options=["--max-calls", spent]).json
    assert (night["commits"], night["proof"]["proven"], models.calls) == (1, True, spent)
