import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from loopback import Raw, obedient, rule
from workspace import SPEC, cases, says

pytestmark = pytest.mark.slow

ALPHA = rule("Say alpha.")
VERSE = """\
| agent_id | framework     | score | status |
|----------|---------------|-------|--------|
| bot      | anthropic-sdk | 0     | active |
| writer   | anthropic-sdk | 0     | active |

writer --> bot  # looks things up
"""


def add(project, name, **more):
    spec = SPEC.format(name=name, front="", more="").replace("You answer", f"You, {name}, answer")
    project.write(cases(12, 4, [says("Reply"), says("alpha")]), name=name, spec=spec, **more)


def orchestrate(project, *options):
    project.models.edits = [ALPHA] * 9
    return project.cli("orchestrate", "--json", "--max-iterations", 1, *options)


def test_callees_go_first_scores_are_kept_and_a_failure_stays_alone(project, models):
    (project.root / "AGENT_VERSE.md").write_text(VERSE)
    for name in ("bot", "writer", "broken"):
        add(project, name)
    models.agent = lambda system, prompt: Raw(400) if "broken" in system else obedient(system, prompt)
    done = orchestrate(project, "--agents-root", "agents")
    fleet = done.json
    assert (done.code, list(fleet["failed"]), fleet["calls"]) == (3, ["broken"], models.calls)
    assert [(night["agent_id"], night["commits"]) for night in fleet["agents"]] == [("bot", 1), ("writer", 1)]
    order = [name for r in models.requests["agent"] for name in ("bot", "writer") if name in r["system"][0]["text"]]
    assert order == sorted(order)
    scores = [line.split("|")[3].strip() for line in (project.root / "AGENT_VERSE.md").read_text().splitlines()[2:4]]
    assert scores == [f"{night['score_after']:.1f}" for night in fleet["agents"]]
    assert project.git("status", "--porcelain") == ""


def test_a_caller_outside_the_fleet_is_scored_again(project):
    (project.root / "AGENT_VERSE.md").write_text(VERSE)
    add(project, "writer")
    assert orchestrate(project, "--agents-root", "agents/bot").json["rescored"] == {"writer": 50}
    assert "| writer   | anthropic-sdk | 50.0  | active |" in (project.root / "AGENT_VERSE.md").read_text()


def test_the_fleets_cap_holds_over_the_agents_own(project, models):
    for name in ("one", "two"):
        add(project, name)
    fleet = orchestrate(project, "--budget", 0.2, "--budget-per-agent", 0.15).json
    assert fleet["cost_usd"] == pytest.approx(models.sonnet_bill) and 0.1 < models.sonnet_bill <= 0.2


def test_the_same_command_after_one_agents_outage_stays_under_the_cap(project, models):
    for name in ("bot", "unlucky"):
        add(project, name)
    models.agent = lambda system, prompt: Raw(500) if "unlucky" in system else obedient(system, prompt)
    options = "--budget", 0.5, "--patience", 0, "--plateau", 0, "--max-iterations", 50
    first = orchestrate(project, *options).json
    assert list(first["failed"]) == ["unlucky"] and "resumes" in first["notes"][0]
    assert orchestrate(project, *options).json["agents"] == first["agents"]
    calls, lowered = models.calls, orchestrate(project, *options, "--budget", first["cost_usd"])
    assert (lowered.code, models.calls) == (2, calls) and "--fresh" in lowered.err

    models.agent = obedient
    fleet = orchestrate(project, *options).json
    assert models.sonnet_bill <= 0.5 and fleet["cost_usd"] == pytest.approx(models.sonnet_bill)
    assert not fleet["failed"] and first["agents"][0] in fleet["agents"] and len(fleet["agents"]) == 2


def test_scoring_a_caller_again_counts_against_a_resumed_fleets_cap(project, models):
    (project.root / "AGENT_VERSE.md").write_text(VERSE)
    add(project, "writer")
    models.agent = lambda s, prompt: Raw(400) if "writer" in s and "number 3 " in prompt else obedient(s, prompt)
    assert list(orchestrate(project, "--only", "bot").json["failed"]) == ["writer"]
    models.agent = obedient
    fleet = orchestrate(project, "--only", "bot").json
    assert (fleet["rescored"], fleet["cost_usd"]) == ({"writer": 50}, pytest.approx(models.sonnet_bill))
    assert orchestrate(project, "--only", "bot").json["agents"] != fleet["agents"]


def test_a_cycle_is_named_before_any_call(project, models):
    (project.root / "AGENT_VERSE.md").write_text(VERSE + "bot --> writer\n")
    done = orchestrate(project)
    assert (done.code, models.calls) == (2, 0) and "bot --> writer --> bot" in done.err


def test_the_digest_reaches_apprise_and_a_prefect_block(project, monkeypatch):
    from prefect.blocks.notifications import CustomWebhookNotificationBlock

    received = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        block = CustomWebhookNotificationBlock(name="n", url=f"http://{address}", json_data={"message": "{{body}}"})
        block.save("morning", overwrite=True)
        monkeypatch.setenv("NIGHTFORGE_NOTIFY", f"json://{address} custom-webhook/morning custom-webhook/absent")
        done = project.night(ALPHA)
        project.night(options=["--proposer-command", "false"])
        server.shutdown()
    assert done.code == 0 and "target 3" in done.err
    assert [body["message"][:16] for body in received] == ["Better: 1 edit r"] * 2 + ["No edit could be"] * 2
