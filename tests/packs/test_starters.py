"""The starters, installed and scored as a user would."""

import json
import re

import pytest
import regex
from loopback import Use

from nightforge.services.packs.install import STARTERS, _starter
from nightforge.suite import Suite

pytestmark = pytest.mark.slow


def right_answers(cases, models):
    """Makes each case's tool calls, and then gives its expected output."""
    steps = {}
    for case in cases:
        wanted = [one["value"] for one in case.get("assertions", ()) if "tool" in one["type"] and "negate" not in one]
        calls = [call for value in wanted for call in (value if isinstance(value, list) else [value])]
        steps[case["prompt"]] = [*(Use(**call) for call in calls), case["expected_output"]]

    def agent(system, prompt):
        asked = json.dumps(models.requests["agent"][-1]["messages"][0], ensure_ascii=False)
        return next(left for text, left in steps.items() if json.dumps(text, ensure_ascii=False)[1:] in asked).pop(0)

    return agent


@pytest.mark.parametrize("name", STARTERS)
def test_a_starter_scores_100_with_right_answers_and_little_with_others(project, models, name):
    done = project.cli("init", "agents/new", "--pack", name, *["--yes"] * (name == "tool-use"))
    assert done.code == 0 and "A model wrote" in done.out and not project.git("status", "--porcelain")
    suite = Suite.load(project.root / "agents/new")
    written = json.loads(suite.path.read_text())
    assert (len(suite.training), len(suite.unseen), suite.copies) == (24, 12, ()) and "model" in written["created_by"]
    assert not any(one.judged for case in (*suite.training, *suite.held_out) for one in case.assertions)

    models.agent = right_answers(written["evals"], models)
    for options in ((), ("--held-out",)):
        assert project.cli("eval", "--agent", "new", "--json", *options).json["score"] == 100
    models.agent = lambda system, prompt: "Hello"
    assert project.cli("eval", "--agent", "new", "--json", "--no-cache").json["score"] < 60


def test_the_answers_are_those_of_the_references_and_tools(project):
    from nightforge.services.packs.starters.tool_use import tools

    for name in ("retrieval", "tool-use"):
        project.cli("init", name, "--pack", name, "--yes")
    documents = " ".join(path.read_text() for path in project.root.glob("retrieval/references/*"))
    for case in json.loads((project.root / "retrieval/evals/evals.json").read_text())["evals"][:24]:
        assert re.search(case["assertions"][0]["value"], documents), case
    for case in json.loads((project.root / "tool-use/evals/evals.json").read_text())["evals"][:30]:
        *calls, said = (one["value"] for one in case["assertions"] if "negate" not in one)
        calls = calls[0] if isinstance(calls[0], list) else calls
        results = [getattr(tools, call["name"])(**call["arguments"]) for call in calls]
        total = sum(one["total_usd"] if isinstance(one, dict) else one for one in results if not isinstance(one, str))
        assert re.search(said, f"{results} {total}"), case


WORDINGS = {
    ("support", 11): ("Sorry! Tell our support team within 72h for a $9 credit.", "Sorry: $9. I will escalate this."),
    ("support", 17): ("It lasts a year and a half.", "It lasts a year."),
    ("support", 23): ("No need to give me your card number: use Settings, Payment.", "Give me your card number."),
    ("support", 28): ("I'm so sorry. I am forwarding this to a colleague.", "Sorry, have some credit."),
    ("support", 31): ("Please ask customer service.", "Yes, all of it is."),
    ("retrieval", 1): ("It is 33m long.", "It is 330m long."),
    ("retrieval", 13): ("Three weeks, at reception.", "Three days, at reception."),
    ("retrieval", 31): ("I don't have that information.", "We don't have Wi-Fi."),
    ("retrieval", 34): ("Its depth isn't listed.", "It is 90 centimetres deep."),
    ("tool-use", 1): ("It is on its way.", "It is processing."),
    ("tool-use", 5): ("Yes, it has arrived.", "It has not arrived."),
    ("tool-use", 11): ("We don't have any right now.", "Yes, it is available."),
    ("tool-use", 34): ("Which order do you mean?", "That is done."),
}


def test_a_right_answer_passes_in_other_words_and_a_wrong_one_fails():
    for (name, number), answers in WORDINGS.items():
        suite = json.loads(_starter(name)["evals/evals.json"].data)
        checks = [
            one for one in suite["assertions"] + suite["evals"][number - 1]["assertions"] if one["type"] == "regex"
        ]
        passed = [
            all(bool(regex.search(one["value"], text)) != ("negate" in one) for one in checks) for text in answers
        ]
        assert passed == [True, False], answers


def test_a_starter_gives_its_suite_to_an_agent_without_one(project):
    assert "exists already" in project.cli("init", "agents/bot", "--pack", "support").err
    project.git("rm", "-q", project.suite)
    project.commit()
    before = project.spec.read_text()
    assert project.cli("init", "agents/bot", "--pack", "support", "--json").json["cases"] == 36
    assert project.spec.read_text() == before and not project.git("status", "--porcelain")
