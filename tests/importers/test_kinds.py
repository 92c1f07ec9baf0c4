"""`init` picks the check from what a table holds."""

import json
import re

import pytest

from nightforge.importers.draft import Choices
from nightforge.importers.labelled import read_examples
from nightforge.proposer.briefer import Briefer
from nightforge.proposer.briefing import Briefing
from nightforge.proposer.steps_demands import Demands


def rows(answers, column="answer"):
    return [{"question": f"Question {n}", column: answer} for n, answer in enumerate(answers)]


@pytest.mark.parametrize(
    ("task", "column", "answers"),
    [
        ("label", "answer", ["billing", "bug"] * 2),
        ("label", "target", ["yes", "no", "yes"]),
        ("label", "answer", [0, 1, 1]),
        ("label", "expected", [1, 2, 3, 4, 5] * 2),
        ("label", "label", [*range(77)] * 2),
        ("number", "label", ["42", "1,000", "$2.50"]),
        ("number", "answer", [*range(2, 20)] * 3),
        ("number", "answer", ["Two and two make four, as all of us know.\n#### 4", "-3 km", "1/2"]),
        ("number", "target", [["60", "60%"], "7"]),
        ("answer", "target", [["Lima", "Ciudad de los Reyes"], "['Oslo']"]),
        ("answer", "outputs", [{"answer": "Lima"}, {"answer": "Oslo"}]),
        ("answer", "answer", ["02134", "10001"]),
        ("answer", "answer", ["3 May", "5 June"]),
        ("json", "label", [{"name": "Ann", "age": 3}, '{"name": "Bo"}']),
        ("json", "tags", [["a", "b"], ["a"]]),
        ("text", "answer", ["Open the settings, choose your account and press the red button.", "Call us."]),
    ],
)
def test_the_task_is_seen(task, column, answers):
    draft = read_examples(rows(answers, column))
    assert (draft.task, len(draft.cases)) == (task, len(answers))
    assert draft.shared.get("objective") == ("macro_f1" if task == "label" else None)


def test_the_user_overrules_it():
    assert read_examples(rows([1, 2, 1, 2]), Choices(task="number")).task == "number"
    draft = read_examples(rows([{"a": {"b": "7"}}, {"a": {"b": "x"}}], "y"), Choices(label="y.a.b", task="number"))
    assert [case["expected_output"] for case in draft.cases] == ["7"] and "record 2" in draft.left_out[0]


def test_nested_inputs_and_answers(save, imported):
    records = [{"inputs": {"question": land}, "outputs": {"answer": city}} for land, city in [("Peru?", "Lima")]]
    _, (case,) = imported(save("a.json", records))
    assert (case.prompt, case.answer("I think it is Lima."), case.right_answer) == ("Peru?", "Lima", "Lima")


@pytest.mark.parametrize("answers", [[9876], [["Lima", "9876"], "Oslo"], [{"zip": 9876}, {"zip": 5}]])
def test_like_assertions_pool_and_show_no_answer(save, imported, answers):
    _, cases = imported(save("a.json", rows(answers)))
    (group,) = Briefer(cases).groups({case.assertions[0].id: (0, 1) for case in cases}).failing
    assert len(group.ids) == len(answers) and "9876" not in group.model_dump_json()


def test_the_small_step_proposer_sees_the_classes(save, imported):
    _, cases = imported(save("a.json", rows(["bug"] * 9 + ["billing"] * 2)))
    failing = Briefer(cases).groups({case.assertions[0].id: (0, 1) for case in cases}).failing
    demands = Demands.of(Briefing(spec={}, editable=[], failing=failing, cases=len(cases)))
    assert [demand.label for demand in demands.classes if demand.is_whole_reply] == ["bug", "billing"]


def test_rare_classes_count(project):
    (project.root / "a.json").write_text(json.dumps(rows(["common"] * 12 + ["rare", "odd"] * 2)))
    made = project.cli("init", "agents/sorter", "--evals", "a.json", "--hold-out", 0, "--json").json
    assert (made["task"], made["objective"]) == ("label", "macro_f1")
    project.models.agent = lambda system, prompt: "It is hardly rare, so the answer is common."
    assert project.cli("eval", "--agent", "sorter", "--json").json["score"] == pytest.approx(100 * 24 / 28 / 3, abs=0.1)


def test_deleting_the_reasoning_from_word_problems_does_not_land(project, prefect):
    prompt = project.root / "prompt.txt"
    prompt.write_text("Solve the problem. Think step by step.\n")
    table = "".join(f"{n} crates hold 125 eggs each. How many eggs?,{125 * n}\n" for n in range(1, 41))
    (project.root / "sums.csv").write_text(f"question,answer\n{table}")
    project.git("rm", "-rq", "agents")
    project.commit()

    def agent(system, question):
        n = int(re.match(r"\d+", question)[0])
        if "step by step" in system:
            return f"There are {n} crates of 125, so it is {125 * n + (n % 10 == 0):,} eggs."
        return str(125 * n + n % 2)

    project.models.agent = agent
    made = project.cli("init", "agents/bot", "--from", "prompt.txt", "--evals", "sums.csv", "--json").json
    assert (made["task"], made["feedback"]) == ("number", "traces") and "feedback: traces" in project.spec.read_text()
    training = [case for case in json.loads(project.suite.read_text())["evals"] if not case["held_out"]]
    right = 100 * sum(case["id"] % 10 != 0 for case in training) / len(training)
    assert project.cli("eval", "--json").json["score"] == pytest.approx(right, abs=0.1)

    night = project.night(
        {"section": "SYSTEM_PROMPT", "op": "delete", "find": " Think step by step.", "diagnosis": "-"}
    )
    assert night.code == 0 and night.json["commits"] == 0
    assert [step["decision"] for step in project.history()] == ["reject"]
    assert "Think step by step." in prompt.read_text()
