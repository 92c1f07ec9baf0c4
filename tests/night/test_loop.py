import asyncio
import json
from collections import Counter

import pytest
from loopback import Cut, Raw, obedient, rule
from prefect import flow
from prefect.client.schemas.filters import FlowRunFilter
from workspace import alive, cases, eventually, says

from nightforge.flows import evaluate_agent, improve_agent

ALPHA, BETA, GAMMA = rule("Say alpha."), rule("Say beta."), rule("Say gamma.")


def test_a_night_from_proposal_to_audit(project, models, prefect, monkeypatch):
    monkeypatch.setattr("nightforge.flows.fan_out.TASKS_PER_SECOND", 10**6)
    done = project.night(ALPHA, rule("Be nice."), BETA, GAMMA, iterations=9)
    night = done.json
    assert (done.code, night["stop_reason"], night["iterations"], night["commits"]) == (0, "perfect_score", 4, 3)
    assert (night["held_out"]["before"], night["held_out"]["after"], night["outcome"]) == (25, 100, "improved")
    assert 0 < night["held_out"]["interval"][0] <= 75 <= night["held_out"]["interval"][1]
    assert (night["calls"], night["cost_usd"]) == (models.calls, pytest.approx(models.sonnet_bill))

    steps = project.history()
    assert [step["decision"] for step in steps] == ["commit", "reject", "commit", "commit"]
    assert [s["commit"] for s in steps if s["commit"]] == project.git("rev-list", "--reverse", "HEAD~3..").split()
    message = project.git("log", "-1", "--format=%B")
    assert all(part in message for part in ("What:", "Why:", "Evidence:", "Cost:", "Nightforge-Iteration: 4"))
    assert project.git("status", "--porcelain") == ""
    assert (project.suite.parent / "eval-log.md").read_text().count("\n| ") == 6
    assert "loop_iterations: 4" in project.spec.read_text() and "nice" not in project.spec.read_text()

    assert project.sql("SELECT count(*), sum(cost_usd) FROM calls") == [
        (models.calls, pytest.approx(models.sonnet_bill))
    ]
    runs = len(models.requests["agent"])
    assert project.sql("SELECT (SELECT count(*) FROM runs), (SELECT count(*) FROM verdicts)") == [(runs, 4 * runs)]

    def task_names():
        tasks = prefect.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [steps[0]["flow_run_id"]]}))
        names = Counter(task.name.partition("-")[0] for task in tasks if task.state.is_completed())
        return names if "record" in names else None

    names = eventually(task_names)
    assert (
        names.keys() == {"propose", "apply", "eval", "grade", "decide", "record"} and names["eval"] == steps[0]["runs"]
    )
    assert prefect.read_flow_run(steps[0]["flow_run_id"]).name == "bot iteration 1"

    assert "+- Say gamma." in project.cli("diff").out and "+- Be nice." in project.cli("diff", "--iteration", 2).out


def test_the_proposer_is_blind_and_told_what_was_tried(project, models):
    project.write(cases(16, 8)[:16] + cases(16, 8, [says("hiddenword")])[16:])
    project.night(
        rule("Be nice."), rule("Be calm."), options=["--proposer-command", models.proposer_command, "--plateau", 1]
    )
    first, second = models.requests["proposer"]
    assert not any(word in json.dumps([first, second]) for word in ("question number", "Reply:", "hiddenword"))
    assert first["spec"]["CONSTRAINTS"] == "- Be polite." and (first["mode"], second["mode"]) == ("exploit", "explore")
    assert {"Says alpha", "Says beta", "Says gamma"} <= {group["text"] for group in first["failing"]}
    assert [(edit["text"], edit["decision"]) for edit in second["tried"]] == [("- Be nice.", "reject")]


@pytest.mark.parametrize("feedback", ["outputs", "traces"])
def test_richer_feedback_shows_training_runs_within_a_budget(project, models, feedback):
    models.agent = lambda system, prompt: "Reply: " + "long " * 20_000
    project.night(options=["--feedback", feedback])
    briefing = models.requests["proposer"][0]["messages"][0]["content"]
    assert "Open question" in briefing and "Hidden" not in briefing and len(briefing) < 65_000
    assert ("not met" in briefing) == (feedback == "traces")


@pytest.mark.parametrize(("options", "shown"), [([], True), (["--feedback", "blind"], False)])
def test_front_matter_gives_the_default_feedback(project, models, options, shown):
    project.write(front="feedback: traces\n")
    project.night(options=options)
    assert ("Open question" in json.dumps(models.requests["proposer"])) == shown


def test_bad_proposals_cost_no_runs_and_change_nothing(project, models):
    before, nice = project.spec.read_text(), rule("Be nice.")
    copy = rule("On question number 3 about a parcel that is late, say alpha.")
    cut = Cut(json.dumps(ALPHA))
    done = project.night(nice, nice, copy, cut, cut, rule("<think>x</think>"), "Sure! Add a rule.", iterations=6)
    steps = project.history()
    assert [step["decision"] for step in steps] == ["reject", "reject", "reject", "error", "reject", "error"]
    assert [step["runs"] for step in steps[1:]] == [0] * 5 and "rejected before" in steps[1]["reason"]
    assert (done.json["commits"], project.spec.read_text()) == (0, before)
    assert project.subjects() == ["bot: log the night"] and project.git("status", "--porcelain") == ""


def test_a_guard_outweighs_any_gain(project):
    project.write(cases(assertions=[says("alpha", weight=9), says("card", negate=True, guard=True, id="g")]))
    assert project.night(rule("Say alpha. Say card.")).json["commits"] == 0
    assert "guard" in project.history()[0]["reason"]


def test_a_suite_too_small_says_so_and_offers_its_edits(project):
    project.write(cases(3, 0, [says("alpha")]))
    project.models.agent = lambda system, prompt: obedient(system, prompt) if "number 1" in prompt else "alpha"
    night = project.night(ALPHA).json
    notes = " ".join(night["notes"])
    assert (night["commits"], night["outcome"], night["held_out"]) == (0, "inconclusive", None)
    assert "too small" in notes and "would do" in notes and "Nothing was held out" in notes
    assert "Say alpha" in project.subjects(night["unproven_branch"])[0] and "alpha" not in project.spec.read_text()
    assert project.cli("approve", "--unproven").code == 0 and "alpha" in project.spec.read_text()


def test_a_cheaper_listed_model_is_taken_when_the_score_holds(project):
    project.write(cases(120, 8, [says("Reply")]), front="allowed_models: [claude-haiku-4-5]\n")
    night = project.night(iterations=3).json
    assert (night["commits"], night["stop_reason"]) == (1, "perfect_score")
    assert "default_model: claude-haiku-4-5" in project.spec.read_text()
    assert min(night["pareto"], key=lambda point: point["cost_per_run"])["commit"]


def test_the_plateau_ends_the_night(project):
    night = project.night(iterations=50, options=["--plateau", 1]).json
    assert (night["stop_reason"], night["iterations"]) == ("plateau", 4)


class TestMoney:
    @pytest.mark.parametrize("concurrency", [1, 64])
    def test_the_budget_is_hard_even_when_every_reply_is_as_long_as_it_may_be(self, project, models, concurrency):
        project.write(cases(30, 8, ["Is kind", says("alpha"), says("beta")]))
        models.billed_output, models.latency = 10**6, 0.01
        night = project.night(ALPHA, iterations=50, options=["--budget", 0.8, "--concurrency", concurrency]).json
        assert night["stop_reason"] == "budget" and 0.5 < models.sonnet_bill <= 0.8
        assert night["cost_usd"] == pytest.approx(models.sonnet_bill) and night["held_out"]
        assert any("too few proposals" in note for note in night["notes"])

    def test_the_call_cap_counts_every_role_and_leaves_the_audit_its_share(self, project, models):
        night = project.night(ALPHA, iterations=50, options=["--max-calls", 80, "--plateau", 0]).json
        assert night["stop_reason"] == "max_calls" and night["calls"] == models.calls <= 80
        assert 0 < sum(prompt.startswith("Hidden") for prompt in models.prompts()) <= 12

    def test_a_budget_that_buys_nothing_is_no_success(self, project, models):
        done = project.night(options=["--budget", 0.001])
        assert (done.code, done.json["outcome"], done.json["score_before"], models.calls) == (
            3,
            "inconclusive",
            None,
            0,
        )

    def test_an_unknown_price_needs_a_price_or_a_call_cap(self, project, models):
        done = project.night(options=["--proposer", "openai:mine"])
        assert done.code == 2 and "--max-calls" in done.err and not models.calls
        assert project.night(options=["--proposer", "openai:mine", "--max-calls", 200]).json["cost_usd"] is None
        project.write(front='models: {"openai:mine": {price: {input: 0, output: 0}}}\n')
        assert project.night(options=["--proposer", "openai:mine"]).json["cost_usd"] > 0


class TestFaults:
    def test_an_outage_is_no_zero_and_the_night_resumes(self, project, models):
        def outage():
            models.agent = lambda system, prompt: Raw(500)
            return ALPHA

        done = project.night(outage, options=["--patience", 0])
        assert (done.code, project.subjects(), project.git("status", "--porcelain")) == (3, [], "")
        models.agent = obedient
        night = project.night().json
        assert (night["commits"], night["calls"], len(models.requests["proposer"])) == (1, models.calls, 1)

    def test_an_outage_that_eats_the_call_cap_is_still_an_outage(self, project, models):
        models.agent = lambda system, prompt: Raw(500) if models.calls > 20 else "Reply"
        assert project.night(iterations=9, options=["--max-calls", 50]).code == 3

    def test_an_unreadable_judge_ends_the_night(self, project, models):
        project.write(cases(assertions=["Is kind", says("alpha")]))
        models.judge = lambda request: "Looks good to me!"
        done = project.night(ALPHA)
        assert done.code == 3 and "unreadable" in done.err and project.subjects() == []

    def test_a_broken_proposer_command_ends_the_night(self, project):
        done = project.night(iterations=9, options=["--proposer-command", "echo broken >&2; exit 1"])
        assert done.code == 3 and "broken" in done.err and len(project.history()) == 3

    def test_a_time_out_leaves_no_child_of_the_proposer(self, project):
        command = "sleep 600 & echo $! >> pids; wait"
        project.night(options=["--proposer-command", command, "--timeout", 1, "--patience", 0])
        for pid in (project.root / "pids").read_text().split():
            assert eventually(lambda pid=pid: not alive(pid))

    def test_flaky_calls_change_no_decision(self, project, models):
        models.agent = lambda system, prompt: Raw(500) if models.calls % 5 == 0 else obedient(system, prompt)
        assert project.night(ALPHA, BETA).json["commits"] == 2

    def test_keys_reach_no_log_parameter_commit_report_or_proposer(self, project, models, prefect):
        models.agent = lambda system, prompt: obedient(system, prompt) + " arena-key"
        command = f"{models.proposer_command} -H 'x-key: arena-key'"
        edit = rule("Say alpha.", diagnosis="arena-key")
        done = project.night(edit, options=["--proposer-command", command, "--feedback", "traces"])
        ((run_id,),) = project.sql("SELECT flow_run_id FROM nights")
        seen = [done, project.cli("report"), project.git("log", "-p"), models.requests["proposer"]]
        seen += [prefect.read_flow_run(run_id), prefect.read_logs(), prefect.read_artifacts()]
        seen += [project.sql(f"FROM {table}") for (table,) in project.sql("SHOW TABLES")]
        assert done.json["commits"] == 1 and "arena-key" not in repr(seen)


def test_flows_are_callable_from_a_script_async_code_and_another_flow(project, models):
    models.edits = [ALPHA]

    async def in_a_loop():
        return evaluate_agent("agents/bot", repeats=2)

    @flow
    def mine():
        return improve_agent(project.spec.parent, max_iterations=1, budget=3.0)

    assert (asyncio.run(in_a_loop()).score, mine().commits, evaluate_agent("bot", held_out=True).score) == (25, 1, 50)


def test_the_report(project, models):
    project.night(
        rule("Say alpha. <script>alert(1)</script> | ```", diagnosis="![x](http://127.0.0.1/x)"), rule("Be nice.")
    )
    report = project.cli("report", "--html", "report.html").out
    assert report.splitlines()[2].startswith("**Better: 1 edit raised the score from 25.0 to 50.0")
    assert all(
        part in report for part in ("an estimate", "Reply: alpha", "What still fails", "Says beta", "proposer | 3")
    )
    page = (project.root / "report.html").read_text()
    assert "<svg" in page and not any(tag in page for tag in ("<script", "<img", "<link", "href="))

    models.agent = lambda system, prompt: "Nothing"
    assert any(note.startswith("Drift") for note in project.night().json["notes"])
