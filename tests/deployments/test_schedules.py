import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import urllib.error
import urllib.request
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from loopback import rule
from workspace import eventually

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


def test_up_fires_a_cron_schedule_and_its_commit_and_artifacts_are_there(project, models, tmp_path_factory):
    from prefect.client.orchestration import SyncPrefectClient

    env = os.environ | {"PREFECT_HOME": str(tmp_path_factory.mktemp("prefect"))}
    env |= {
        "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1",
        "PREFECT_WORKER_QUERY_SECONDS": "1",
    }
    models.edits = [rule("Say alpha.")]
    up = project.spawn("up", "--port", 0, env=env)
    try:
        url = up.stdout.readline().split()[-1]
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(f"{url}/api/flow_runs/count", data=b"{}")
        with urllib.request.urlopen(url) as page:
            assert b"Prefect" in page.read()
        assert project.cli("schedule", "add", "--cron", "* * * * *", "--max-iterations", 1, "--budget", 2).code == 0
        password = json.loads((project.root / ".nightforge/server.json").read_text())["password"]
        with SyncPrefectClient(f"{url}/api", auth_string=password) as client:

            def finished():
                return [run for run in client.read_flow_runs() if run.auto_scheduled and run.state.is_final()]

            def upcoming():
                return [run for run in client.read_flow_runs() if run.state.is_scheduled()]

            planned = eventually(lambda: [run for run in upcoming() if run.name.startswith("bot night 2")], 240, 1)
            assert {"bot", "nightforge"} <= {*planned[0].tags}
            run = eventually(finished, 240, pause=1)[0]
            assert project.cli("schedule", "pause", "bot").code == 0
            assert run.state.is_completed() and run.name.startswith("bot night") and "bot" in run.tags
            artifacts = client.read_artifacts()
            assert any("+- Say alpha." in str(a.data) and "Iteration 1" in a.description for a in artifacts)
            assert any(a.key == "bot-report" and "Held-out gain: +25.0" in a.data for a in artifacts)
            assert any(a.type == "progress" and a.data == 100 for a in artifacts)
            assert any("#1 keep" in log.message for log in client.read_logs())
        assert "Say alpha" in project.git("show", "HEAD:agents/bot/AGENT.md")
    finally:
        up.send_signal(signal.SIGTERM)
        _, err = up.communicate(timeout=90)
    assert up.returncode == 0 and "Traceback" not in err


def test_schedules_are_added_listed_paused_triggered_and_removed(project, prefect):
    options = ["--cron", "30 2 * * *", "--timezone", "Asia/Tokyo", "--until", "06:00", "--budget", 3]
    (added,) = project.cli("schedule", "add", "--name", "one", "--json", *options).json
    assert added["parameters"] == {"agent": "agents/bot", "until": "06:00", "timezone": "Asia/Tokyo", "budget": 3}
    assert added["next_run"].endswith("02:30:00+09:00")
    project.cli("schedule", "add", "--agents-root", "agents", "--hourly-budget", 1, "--work-pool", "big")
    project.cli("schedule", "pause", "one")
    listed = [
        (s["deployment"], s["paused"], s["work_pool"] == "big") for s in project.cli("schedule", "list", "--json").json
    ]
    assert listed == [("improve-fleet/fleet", False, True), ("improve-agent/one", True, False)]
    project.cli("schedule", "resume", "one")
    run_id = project.cli("schedule", "trigger", "one", "--json").json["flow_run_id"]
    run = prefect.read_flow_run(run_id)
    assert run.parameters["budget"] == 3 and run.name.startswith("bot night") and "bot" in run.tags
    assert [project.cli("schedule", "remove", name).code for name in ("one", "fleet", "one")] == [0, 0, 2]


def test_a_pause_and_a_resume_on_either_side_show_on_the_other(project, prefect):
    def in_the_ui():
        deployment = prefect.read_deployment_by_name("improve-agent/bot")
        return deployment, [entry.active and not deployment.paused for entry in deployment.schedules]

    def paused():
        return project.cli("schedule", "list", "--json").json[0]["paused"]

    project.cli("schedule", "add")
    project.cli("schedule", "pause", "bot")
    deployment, _ = in_the_ui()
    (entry,) = deployment.schedules
    assert not entry.active and paused()
    prefect.update_deployment_schedule(deployment.id, entry.id, active=True)
    assert not paused()

    prefect.update_deployment_schedule(deployment.id, entry.id, active=False)
    prefect.pause_deployment(deployment.id)
    assert paused() and project.cli("schedule", "resume", "bot").code == 0
    assert in_the_ui()[1] == [True] and not paused()

    prefect.delete_deployment_schedule(deployment.id, entry.id)
    assert "schedule add" in project.cli("schedule", "resume", "bot").err
    project.cli("schedule", "remove", "bot")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cron", "nightly"], "five fields"),
        (["--timezone", "Mars/Base"], "--timezone"),
        (["--hourly-budget", "1"], "for a fleet"),
        (["--proposer-command", "tool --key arena-key"], "holds a key"),
    ],
)
def test_a_bad_schedule_is_refused(project, options, message):
    done = project.cli("schedule", "add", *options)
    assert done.code == 2 and message in done.err


def test_a_fleet_spreads_over_pools_with_its_cap_and_its_callers_together(project, prefect):
    for name in ("two", "three", "four"):
        project.write(name=name)
    (project.root / "AGENT_VERSE.md").write_text("two --> bot\nthree --> bot\n")
    options = ["--agents-root", "agents", "--name", "all", "--budget", 8, "--work-pool", "a", "--work-pool", "b"]
    added = project.cli("schedule", "add", "--json", *options).json
    parts = [(s["name"], s["work_pool"], s["parameters"]["only"], s["parameters"]["budget"]) for s in added]
    assert parts == [("all-a", "a", "bot,three,two", 6), ("all-b", "b", "four", 2)]
    fleet = project.cli("orchestrate", "--json", "--only", "four", "--max-iterations", 1).json
    assert [night["agent_id"] for night in fleet["agents"]] == ["four"]


def test_a_missed_night_is_not_run_at_noon(project, models, prefect):
    from prefect.flow_engine import run_flow
    from prefect.states import Scheduled

    from nightforge.flows import improve_agent

    due = Scheduled(scheduled_time=datetime.now(UTC) - timedelta(hours=11))
    run = prefect.create_flow_run(improve_agent, parameters={"agent": "bot"}, state=due)
    with sqlite3.connect(Path(os.environ["PREFECT_HOME"], "prefect.db"), timeout=60) as database:
        database.execute("UPDATE flow_run SET auto_scheduled = 1 WHERE id = ?", [str(run.id)])  # no API sets it
    state = run_flow(improve_agent, flow_run=run, return_type="state")
    assert state.is_cancelled() and "skipped" in state.message and not models.calls


def test_prefect_yaml_deploys_and_run_deployment_runs_on_a_process_worker(project, models, prefect):
    from prefect.deployments import run_deployment

    from nightforge.deployments.schedules import Schedules
    from nightforge.stores.project import Project

    shutil.rmtree(project.root / "agents/bot")
    shutil.copytree(ROOT / "agents/support", project.root / "agents/support")
    shutil.copy(ROOT / "prefect.yaml", project.root)
    project.commit()
    exported = project.cli("schedule", "export", "--timezone", "UTC", "--until", "06:00").out
    assert exported == (ROOT / "prefect.yaml").read_text()

    Schedules(Project(project.root), prefect).ensure_pool("nightforge")
    tool, env = [sys.executable, "-m", "prefect", "--no-prompt"], os.environ | {"PWD": str(project.root)}
    subprocess.run([*tool, "deploy", "--all"], check=True, env=env, capture_output=True)
    run = run_deployment("improve-agent/support", parameters={"max_iterations": 1}, timeout=0)
    subprocess.run(
        [*tool, "worker", "start", "--pool", "nightforge", "--run-once"], check=True, capture_output=True, cwd="/"
    )
    assert prefect.read_flow_run(run.id).state.is_completed() and models.requests["judge"]
    assert project.cli("schedule", "remove", "support").code == 0
