"""Stopping a night and starting the next: what is billed, what Prefect shows, and what the owner is told."""

import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from loopback import Raw, obedient, rule
from prefect.client.schemas.filters import FlowRunFilter
from workspace import eventually

from nightforge.stores.live import LiveStatus
from nightforge.stores.project import Project
from nightforge.text import dollars

pytestmark = pytest.mark.slow
ALPHA, BETA = rule("Say alpha."), rule("Say beta.")


@pytest.fixture
def digests(monkeypatch):
    """What a webhook on loopback has received."""
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("NIGHTFORGE_NOTIFY", f"json://127.0.0.1:{server.server_port}/mornings")
        yield received
        server.shutdown()


@pytest.fixture
def live(project, monkeypatch):
    monkeypatch.setattr("nightforge.flows.running.GRACE_SECONDS", 300)  # in this process, no call is cut off
    return LiveStatus(Project(project.root), "bot")


def stop_at_beta(project, live):
    """A night that keeps one edit, and is asked to stop as it tests the next."""

    def agent(system, prompt):
        if "beta" in system and not live.stop_asked():
            project.models.held = True
            live.ask_to_stop()
            threading.Thread(target=release).start()
        return obedient(system, prompt)

    def release():
        eventually(lambda: live._stored().stopping)
        project.models.held = False

    project.models.agent = agent
    done = project.night(ALPHA, BETA)
    project.models.agent = obedient
    assert done.code == 3 and "cancelled" in done.err


def ledger(project):
    return project.sql("SELECT count(*), sum(cost_usd) FROM calls WHERE status != 'unsent'")[0]


def states(project, prefect):
    """Of the last night's flow run, and of its iterations."""
    ((run,),) = project.sql("SELECT flow_run_id FROM nights ORDER BY started_at DESC LIMIT 1")
    inside = prefect.read_flow_runs(flow_run_filter=FlowRunFilter(parent_flow_run_id={"any_": [run]}))
    return prefect.read_flow_run(run).state_name, sorted(one.state_name for one in inside)


def test_a_stopped_night_is_billed_as_the_server_counts_and_no_lower_cap_closes_it(
    project, models, prefect, live, digests
):
    stop_at_beta(project, live)
    calls, spent = models.calls, models.sonnet_bill
    assert ledger(project) == (calls, pytest.approx(spent))
    assert (live.read().doing, live.read().calls, live.read().cost_usd) == ("stopped", calls, pytest.approx(spent))
    assert states(project, prefect) == ("Cancelled", ["Cancelled", "Completed"])

    for cap in (["--budget", 0.9 * spent], ["--budget", 1.05 * spent], ["--max-calls", calls]):
        refused = project.night(iterations=2, options=cap)
        assert refused.code == 2 and "--fresh" in refused.err and models.calls == calls
        assert (dollars(spent) if "--budget" in cap else f"made {calls} calls") in refused.err

    resumed = project.night(iterations=2)
    assert f"Resuming the night after 1 iteration and {calls} calls, cost {dollars(spent)}" in resumed.err
    assert (resumed.json["commits"], resumed.json["cost_usd"]) == (2, pytest.approx(models.sonnet_bill))
    assert [digest["title"] for digest in digests] == ["Nightforge, bot: stopped", "Nightforge, bot: improved"]
    assert "resumes" in digests[0]["message"] and dollars(models.sonnet_bill) in digests[1]["message"]


def test_a_fresh_night_has_its_whole_budget_and_sets_the_stopped_ones_edit_aside(project, models, prefect, live):
    stop_at_beta(project, live)
    spent = models.sonnet_bill
    done = project.night(rule("Say gamma."), options=["--fresh", "--budget", 0.9 * spent])
    assert "not resumed" in done.err and f"cost {dollars(spent)}" in done.err
    assert 0 < done.json["cost_usd"] == pytest.approx(models.sonnet_bill - spent) and done.json["held_out"]
    assert project.sql("SELECT status FROM nights ORDER BY started_at") == [("abandoned",), ("finished",)]
    assert "Say alpha" in project.git("log", "-p", "--branches=nightforge/bot-unproven*")


def test_more_signals_do_not_cut_a_stop_short_and_calls_that_never_end_count_in_full(project, models, prefect, live):
    def agent(system, prompt):
        models.held = models.held or "alpha" in system
        return obedient(system, prompt)

    models.agent, models.edits = agent, [ALPHA]
    night = project.spawn("run", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    try:
        eventually(lambda: models.held and live.read().calls == models.calls, 300)
        night.send_signal(signal.SIGTERM)
        eventually(lambda: live.read().stopping)
        night.send_signal(signal.SIGINT)
        night.send_signal(signal.SIGTERM)
        _, err = night.communicate(timeout=120)
    finally:
        night.kill()
        models.held = False
    assert night.returncode == 3 and "resumes" in err and "Traceback" not in err, err
    calls, cost = ledger(project)
    assert calls >= models.calls and cost >= models.sonnet_bill
    assert (live.read().doing, live.read().cost_usd) == ("stopped", pytest.approx(cost))
    assert states(project, prefect) == ("Cancelled", ["Cancelled"])


@pytest.mark.parametrize("moment", ["search", "audit"])
def test_deleting_its_run_in_prefect_stops_a_night_before_it_lands(project, models, prefect, live, moment):
    deleted = []

    def agent(system, prompt):
        if not deleted and ("alpha" in system if moment == "search" else "Hidden" in prompt):
            running = FlowRunFilter(state={"type": {"any_": ["RUNNING"]}}, name={"like_": "bot night"})
            deleted.extend(prefect.read_flow_runs(flow_run_filter=running))
            for run in deleted:
                prefect.delete_flow_run(run.id)
        return obedient(system, prompt)

    models.agent = agent
    done = project.night(ALPHA, BETA)
    assert done.code == 3 and "deleted in Prefect" in done.err and live.read().doing == "stopped"
    assert project.subjects() == []
    assert project.night(*models.edits, iterations=2).json["commits"] == 2


def test_a_failed_night_is_told_as_failed_and_a_dead_receiver_spoils_nothing(
    project, models, prefect, live, digests, monkeypatch
):
    models.agent = lambda *_: Raw(401)
    done = project.night()
    (digest,) = digests
    assert digest["title"] == "Nightforge, bot: could not finish" and digest["message"] in done.err
    assert (live.read().doing, states(project, prefect)) == ("failed", ("Failed", []))

    monkeypatch.setenv("NIGHTFORGE_NOTIFY", "slack-webhook/never-saved")
    models.agent = obedient
    done = project.night(ALPHA)
    assert done.json["commits"] == 1 and "could not be sent to target 1" in done.err


def test_a_fresh_fleet_counts_nothing_of_the_unfinished_one(project, models, prefect):
    project.write(name="other")
    models.agent = lambda system, prompt: Raw(401) if "alpha" in system else obedient(system, prompt)
    models.edits, command = [ALPHA], ["orchestrate", "--json", "--max-iterations", 1, "--parallel", 1]
    assert len(project.cli(*command).json["failed"]) == 1
    models.agent, spent = obedient, models.sonnet_bill
    fleet = project.cli(*command, "--fresh").json
    assert len(fleet["agents"]) == 2 and fleet["cost_usd"] == pytest.approx(models.sonnet_bill - spent)
