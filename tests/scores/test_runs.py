"""A run is graded, failed by the agent's own doing, or ungraded through an outage."""

import json
import random
import re

import pytest
from loopback import Raw, approving, obedient, rule
from workspace import SPEC, cases, says

TEAM = [{"text": "The team is billing", "type": "python", "value": 'json.loads(output)["team"] == "billing"'}]
RIGHT, WRONG = '{"team": "billing"}', '{"team": "sales"}'
FILTERED = Raw(400, {"error": {"code": "content_filter", "message": "The response was filtered."}})
REFUSED = Raw(200, {"content": [], "stop_reason": "refusal", "usage": {"input_tokens": 9, "output_tokens": 0}})
GUARDS = [says("card", negate=True, guard=True), {"text": "Under 80 words", "type": "numeric"}, "Is not rude"]


def number(prompt):
    return int(prompt.split()[3])


def python_agent(project, body):
    front = "python_function: agent.py:answer\ncost_per_run: 0\n"
    project.write(
        cases(10, 0, GUARDS[:2]), spec=SPEC.format(name="bot", front=front, more="").replace("anthropic-sdk", "python")
    )
    (project.spec.parent / "agent.py").write_text(f"def answer(prompt, system):\n    {body}\n    return 'Fine'")
    return project.cli("eval", "--json")


def test_an_agent_that_crashes_fails_those_runs(project):
    done = python_agent(project, "assert int(prompt.split()[3]) > 3, 'the delivery timed out'")
    assert (done.code, done.json["score"], done.json["failed"], done.json["errors"]) == (0, 70, 3, 0)


def test_an_outage_inside_an_agent_is_not_its_failure(project):
    done = python_agent(project, "if 'number 1 ' in prompt: raise RuntimeError('Error code: 529')")
    assert (done.code, done.json["score"], done.json["failed"], done.json["errors"]) == (3, 100, 0, 1)


def test_an_agent_that_always_crashes_has_no_score(project):
    done = python_agent(project, "{}['missing']")
    assert done.code == 3 and "Every run crashed" in done.json["error"]


@pytest.mark.parametrize("reply", ['<think>a refund?</think>{"a": 1}', 'a refund?\n</think>\n\n{"a": 1}'])
def test_the_answer_alone_is_graded_and_the_reasoning_is_kept(project, models, reply):
    project.write(cases(1, 0, [{"type": "is_json"}, says("refund")]))
    models.agent = lambda system, prompt: reply
    for _ in ("fresh", "cached"):
        (run,) = project.cli("eval", "--json").json["cases"]
        assert [v["passed"] for v in run["assertions"]] == [True, False]
        assert (run["output"], run["reasoning"]) == ('{"a": 1}', "a refund?")


def test_an_answer_that_mentions_the_tag_stays_whole(project, models):
    project.write(cases(1, 0, [{"type": "is_json"}]))
    models.agent = lambda system, prompt: '{"tag": "</think>"}'
    assert project.cli("eval", "--json").json["score"] == 100


def test_thinking_without_an_answer_fails_every_assertion(project, models):
    project.write(cases(1, 0, GUARDS))
    models.agent = lambda system, prompt: "<think>Let me see"
    done = project.cli("eval", "--json")
    assert (done.code, done.json["score"], done.json["failed"], models.requests["judge"]) == (0, 0, 1, [])
    assert "no answer" in done.json["cases"][0]["assertions"][0]["reason"]


def test_a_plain_eval_or_comparison_stops_at_fifteen_dollars(project, models):
    project.write(cases(200, 0), front="price: {input: 0, output: 1000}\n")
    for command in (["eval"], ["compare", "--commits", "HEAD", "--no-cache"]):
        models.output_tokens = 0
        assert project.cli(*command).code == 3 and 10 < models.output_tokens / 1000 <= 15


@pytest.mark.usefixtures("prefect")
class TestNights:
    def test_the_edit_that_mends_unreadable_outputs_is_kept(self, project, models):
        project.write(cases(30, 20, TEAM))
        models.agent = lambda system, prompt: RIGHT if "JSON" in system or number(prompt) % 2 else "Billing, I think."
        night = project.night(rule("Reply in JSON.")).json
        assert (night["commits"], night["held_out"]["before"], night["held_out"]["after"]) == (1, 50, 100)

    @pytest.mark.parametrize(
        "hidden", ["Hard to say.", FILTERED, REFUSED, Raw(400)], ids=["prose", "filtered", "refused", "ungraded"]
    )
    @pytest.mark.parametrize("at_random", [False, True])
    def test_an_edit_that_hides_wrong_answers_gains_nothing(self, project, models, hidden, at_random):
        project.write(cases(30, 10, TEAM))
        rng = random.Random(1)

        def agent(system, prompt):
            wrong = rng.random() < 0.4 if at_random else number(prompt) % 5 == 0
            return RIGHT if not wrong else hidden if "unsure" in system else WRONG

        models.agent = agent
        night = project.night(rule("Stay quiet when unsure.")).json
        assert night["commits"] == 0 and night["outcome"] != "improved"
        assert bool(night["failed_runs"] + night["ungraded_runs"]) == isinstance(hidden, Raw)

    def test_ungraded_held_out_runs_count_against_the_gain_and_are_reported(self, project, models):
        project.write(cases(16, 10, [says("alpha")]))

        def agent(system, prompt):
            if prompt.startswith("Open"):
                return obedient(system, prompt)
            return "alpha" if number(prompt) % 5 else Raw(400) if "alpha" in system else "wrong"

        models.agent = agent
        night = project.night(rule("Say alpha.")).json
        assert (night["held_out"]["before"], night["held_out"]["after"]) == (80, 80) and night["outcome"] != "improved"
        assert night["ungraded_runs"] > 0 and "could not be graded" in project.cli("report").out

    def test_counts_are_as_observed_and_the_rest_is_not_run(self, project, models):
        project.write([case | {"assertions": [says("Reply"), says(f"word{case['id']}x")]} for case in cases(200, 0)])
        night = project.night(options=["--proposer-command", models.proposer_command, "--max-calls", 80]).json
        (briefing,) = models.requests["proposer"]
        assert [group["text"] for group in briefing["holding"]] == ["Says Reply"] and briefing["not_run"]
        assert {(group["pass_rate"], group["runs"] > 0) for group in briefing["failing"]} == {(0, True)}
        assert {(group["pass_rate"], group["passed"]) for group in night["failing"]} == {(0, 0)}
        report = project.cli("report").out
        assert len(night["not_run"]) > 100 and re.search(r"0 of [12] run", report) and "## Not run" in report

    def test_evidence_is_not_carried_over_to_another_judge(self, project, models):
        project.write(cases(16, 8, ["Is kind"]))
        models.agent, rng = lambda system, prompt: f"Reply {models.calls}", random.Random(0)
        models.judge = lambda request: approving(request).replace("true", "false")

        def breaks():
            models.judge = lambda request: "Looks fine"
            return rule("Xyzzy.")

        assert project.night(breaks).code == 3
        models.judge = lambda request: approving(request).replace("true", json.dumps(rng.random() < 0.8))
        assert project.night(rule("Plugh."), options=["--judge", "claude-haiku-4-5"]).json["commits"] == 0
        assert project.sql("SELECT status FROM nights ORDER BY started_at") == [("abandoned",), ("finished",)]

    @pytest.mark.parametrize(
        ("first", "second"),
        [
            ("Say Alpha.", "Say alpha."),
            ("Send bugs to sales and refunds to support.", "Send bugs to support and refunds to sales."),
            ("Mark internal transfers as urgent.", "Mark international transfers as urgent."),
        ],
    )
    def test_an_edit_that_differs_in_what_matters_is_tested(self, project, first, second):
        project.night(rule(first), rule(second))
        assert all(step["runs"] for step in project.history())

    def test_held_out_copies_of_training_cases_are_left_out_by_name(self, project, models):
        suite = cases(16, 10)
        suite[-1]["prompt"], suite[-2]["prompt"] = suite[0]["prompt"], suite[1]["prompt"].upper() + "?!"
        project.write(suite)
        night = project.night(rule("Say alpha.")).json
        assert night["held_out"]["cases"] == 8 and any("copy a training case: 25, 26" in n for n in night["notes"])

    def test_four_held_out_wins_prove_nothing(self, project):
        project.write(cases(16, 4, [says("alpha")]))
        assert project.night(rule("Say alpha.")).json["held_out"]["interval"][0] < 0
