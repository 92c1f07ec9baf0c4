"""What a proposer is told, and what it may do with it."""

import json
import random
from collections import Counter

import pytest
from loopback import Raw, rule
from workspace import cases

from nightforge.errors import BadEdit
from nightforge.proposer.briefer import Briefer, with_formats
from nightforge.proposer.mistakes import format_faults
from nightforge.proposer.traces import _varied
from nightforge.results import Run, Verdict
from nightforge.spec.copies import COPIES, CopyRule
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.spec.guards import EditRules
from nightforge.suite import Suite

TEAMS = ["billing", "cards", "loans", "travel"]


def tickets():
    """Only a held-out case has the label `fraud`."""
    return [
        {
            "id": n,
            "prompt": f"{'Hidden' if n > 16 else 'Open'} ticket {n} is on {TEAMS[n % 4]} item {n}",
            "expected_output": "fraud" if n == 20 else TEAMS[n % 4],
            "held_out": n > 16,
            "assertions": [{"type": "equals"}],
        }
        for n in range(1, 21)
    ]


def team_of(prompt):
    return next((team for team in TEAMS if team in prompt), "billing")


def briefings(models):
    return [json.loads(request["messages"][0]["content"]) for request in models.requests["proposer"]]


def test_blind_feedback_names_known_labels_and_no_other_text(project, models):
    project.write(tickets())
    answers = {"billing": "billing", "cards": "loans", "loans": "fraud", "travel": "My private travel musings"}
    models.agent = lambda system, prompt: answers[team_of(prompt)]
    project.night()
    (briefing,) = briefings(models)
    assert {(one["expected"], one["answered"]) for one in briefing["confusions"]} == {
        ("cards", "loans"),
        ("loans", "(no known label)"),
        ("travel", "(no known label)"),
    }
    travel = next(group for group in briefing["failing"] if "travel" in group["text"])
    assert list(travel["formats"]) == ["the right text, with other text or punctuation around it"]
    assert travel["passed"] == 0 < travel["runs"] and briefing["agent_model"] == "claude-sonnet-4-6"
    assert not any(word in json.dumps(briefing) for word in ("ticket", "musings", "fraud"))


@pytest.mark.parametrize(
    ("run", "faults"),
    [
        ({"output": 'Sure! {"team": "a"}'}, ["prose before the JSON"]),
        ({"output": '```json\n{"team": "a"}\n```'}, ["a code fence around the JSON"]),
        ({"output": '{"secret": 1} Bye'}, ["prose after the JSON", "the key team is missing"]),
        ({"output": "{'team': 'a'}"}, ["JSON that does not parse"]),
        ({"output": '{"team": "b"}'}, []),
        ({"output": '{"te', "metadata": {"truncated": True}}, ["cut off at the token limit"]),
        ({"error": "the model refused: private words", "failure": "no_answer"}, ["refused"]),
        ({"error": "KeyError: private words", "failure": "crash"}, ["crashed"]),
    ],
)
def test_faults_of_form_are_fixed_phrases(project, run, faults):
    project.write(cases(1, 0, [{"type": "json_field", "value": {"team": "a"}}]))
    (case,) = Suite.load(project.spec.parent).training
    assert format_faults(case, case.assertions[0], Run(id=1, **run)) == faults


def test_a_field_is_named_only_when_several_cases_have_it(project):
    wanted = [{"total": 5, "city": "Oslo", "date": "May", name: 1} for name in ("Ada", "Bo")]
    project.write([{"prompt": str(one), "assertions": [{"type": "fields", "value": one}]} for one in wanted])
    training = Suite.load(project.spec.parent).training
    failing = Briefer(training).groups({case.assertions[0].id: (0.3, 1) for case in training}).failing
    run = Run(id=1, output='{"total": 6, "city": "Oslo"}', assertions=[Verdict(id="a", score=0.3)])
    (group,) = with_formats(failing, [(case, run) for case in training])
    assert group.formats == {"the field total is wrong": 2, "the field date is missing": 2}
    assert (group.pass_rate, group.passed, group.runs) == (0.3, 0.6, 2)


@pytest.mark.parametrize("seed", range(20))
def test_every_kind_of_failure_is_shown_before_a_second_of_any(seed):
    rng = random.Random(seed)
    kinds = [[rng.choice("aaaaaabcdef")] for _ in range(rng.randrange(60))]
    order, sizes = list(_varied(kinds)), Counter(kind for (kind,) in kinds)
    assert sorted(order) == list(range(len(kinds)))
    assert {kinds[index][0] for index in order[: len(sizes)]} == set(sizes)


def test_traces_show_parts_tools_and_feedback(project, models):
    folder = project.spec.parent
    (folder / "app.py").write_text(
        "def run(prompt, system):\n"
        "    trace = [{'part': 'ROUTER', 'input': prompt, 'output': {'to': 'cards'}}, 'no step']\n"
        "    calls = [{'name': 'look_up', 'arguments': {'n': 1}, 'result': 'none found'}]\n"
        "    return {'output': 'x', 'cost_usd': 0, 'tool_calls': calls, 'metadata': {'trace': trace}}\n"
    )
    (folder / "evals/metric.py").write_text("def score(output):\n    return 0.25, 'too short'\n")
    evals = [case | {"assertions": [{"type": "python", "value": "metric.py:score"}]} for case in tickets()]
    project.write(
        evals,
        spec=project.spec.read_text().replace("anthropic-sdk", "python\npython_function: app.py:run\ncost_per_run: 0"),
    )
    done = project.night(options=["--feedback", "traces"])
    assert done.code == 0, done.err
    (briefing,) = briefings(models)
    run = briefing["runs"][0]
    assert run["trace"] == [{"part": "ROUTER", "input": run["prompt"], "output": '{"to":"cards"}'}]
    assert run["tool_calls"] == [{"name": "look_up", "arguments": '{"n":1}', "result": "none found"}]
    assert run["expected"] in TEAMS and "score 0.25: too short" in run["failed"][0]
    assert "Hidden" not in json.dumps(briefing)


def test_named_cases_become_examples_with_their_labels(project, models):
    project.write(tickets(), front="feedback: traces\n")
    models.agent = lambda system, prompt: team_of(prompt) if "ticket" in system else "unsure"
    named = []

    def name_two():
        named.extend(run for run in briefings(models)[-1]["runs"][:2] if run["can_be_example"])
        return {"section": "FEW_SHOT_EXAMPLES", "op": "add", "examples": [run["case"] for run in named]}

    project.night(name_two)
    spec, suite = Spec.load(project.spec.parent), Suite.load(project.spec.parent)
    assert [(e.input, e.output) for e in spec.examples] == [(run["prompt"], run["expected"]) for run in named]
    quoted = CopyRule(suite.training, suite.held_out).quoted_cases(spec)
    assert {str(case.id) for case in suite.training if case.key in quoted} == {run["case"] for run in named} != set()


OPEN, HIDDEN = "Open ticket 1 is on cards item 1", "Hidden ticket 17 is on cards item 17"
NINE = "\n".join(f"Input: {case['prompt']}\nOutput: x" for case in tickets()[:9])


@pytest.mark.parametrize(
    ("traces", "section", "text", "reason"),
    [
        (True, "FEW_SHOT_EXAMPLES", f"Input: {OPEN}\nOutput: cards", None),
        (True, "SYSTEM_PROMPT", f"Examples:\nInput: {OPEN}\nOutput: cards", None),
        (False, "FEW_SHOT_EXAMPLES", f"Input: {OPEN}\nOutput: cards", f'{COPIES}: "{OPEN.lower()}"'),
        (True, "CONSTRAINTS", f"- On {OPEN}, say cards.", f'{COPIES}: "{OPEN.lower()}"'),
        (True, "FEW_SHOT_EXAMPLES", f"Input: {HIDDEN}\nOutput: cards", COPIES),
        (True, "FEW_SHOT_EXAMPLES", f"Input: {OPEN}\nOutput: {HIDDEN}", COPIES),
        (True, "FEW_SHOT_EXAMPLES", NINE, "at most 8 training cases may be examples, to leave some as evidence"),
    ],
)
def test_only_a_whole_training_case_may_be_copied_as_an_example(project, traces, section, text, reason):
    project.write(tickets())
    spec, suite = Spec.load(project.spec.parent), Suite.load(project.spec.parent)
    copies = CopyRule(suite.training, suite.held_out, traces)
    try:
        edited = EditRules(copies, [], 9000).candidate(spec, Edit(section=section, op="add", text=text))
    except BadEdit as error:
        assert str(error) == reason
    else:
        assert reason is None and copies.quoted_cases(edited) == {suite.training[0].key}


def test_a_refused_edit_is_mended_within_its_iteration(project, models):
    models.mends = [rule("Say alpha.")]
    night = project.night(rule("Say alpha.", find="No such line")).json
    first, second = briefings(models)
    assert "refused" not in first and "find is not in CONSTRAINTS" in second["refused"]["reason"]
    assert (night["iterations"], night["commits"], night["calls"]) == (1, 1, models.calls)


def test_no_proposer_learns_that_it_copied_a_held_out_prompt(project, models):
    project.write(tickets())
    copy = rule(f"On {HIDDEN}, say cards.")
    project.night(copy, copy, rule("Be calm."), iterations=2)
    assert project.history()[0]["reason"].endswith(COPIES)
    assert len(briefings(models)) == 3
    assert not any(word in json.dumps(briefings(models)) for word in ("Hidden", "copies", "refused", "tried"))


def test_a_briefing_shrinks_until_a_small_server_takes_it(project, models):
    models.agent = lambda system, prompt: "Reply: " + "long " * 2000

    def small_server():
        if len(json.dumps(models.requests["proposer"][-1])) > 12_000:
            models.edits.append(small_server)
            return Raw(400, {"error": {"message": "This model's maximum context length is 4096 tokens."}})
        return rule("Be calm.")

    project.night(small_server, options=["--feedback", "traces"])
    first, *_, last = briefings(models)
    assert project.history()[0]["edit"]["text"] == "- Be calm." and 0 < len(last["runs"]) < len(first["runs"])


def test_an_invented_example_that_matches_a_held_out_prompt_is_dropped_and_the_rest_is_tested(project, models):
    inputs = [
        "Where is my long-awaited box of spare parts?",
        "Hidden question number 20 about a parcel that",
        "Is it lost?",
    ]
    examples = "\n\n".join(f"Message: {text}\nAnswer: alpha, as always" for text in inputs)
    night = project.night(rule(f"Say alpha.\n\n{examples}\n\nNever leave the word out.")).json
    spec = project.spec.read_text()
    assert (night["commits"], spec.count("Message:"), spec.count("Answer:")) == (1, 2, 2) and "Hidden" not in spec
