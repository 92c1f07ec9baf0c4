"""The small-step proposer, with a scripted model."""

import asyncio
import itertools
import json

import pytest

from nightforge.errors import BadEdit, CallFailed, Unfinished
from nightforge.grading.checks import describe
from nightforge.models import Reply
from nightforge.proposer.briefing import Briefing, Failing, ShownRun, Tried
from nightforge.proposer.steps import StepsProposer
from nightforge.spec.examples import Example, parse_examples, render_examples

SYSTEM, RULES, EXAMPLES = "SYSTEM_PROMPT", "CONSTRAINTS", "FEW_SHOT_EXAMPLES"
SCHEMA = {
    "type": "object",
    "properties": {"room": {"type": ["integer", "null"]}, "trade": {"enum": ["plumber", "painter"]}},
    "required": ["trade", "room"],
}


def group(text, kind="", value=None, cases=12, rate=0.0):
    ids = [f"{text} {n}" for n in range(cases)]
    return Failing(ids=ids, text=text, weight=cases, pass_rate=rate, check=kind and describe(kind, value, False))


def label(name, rate=0.0):
    return group(f"Says {name}", "equals", name, cases=4, rate=rate)


def briefing(*groups, editable=(SYSTEM, RULES, EXAMPLES), spec=(), **more):
    return Briefing(
        spec={SYSTEM: "You sort repair requests for a landlord. Be quick.", **dict(spec)},
        editable=list(editable),
        failing=[one for one in groups if one.pass_rate < 1],
        holding=[one for one in groups if one.pass_rate == 1],
        cases=12,
        **more,
    )


class Script:
    """Invents a message on the topic, and leaves every other step to `other`. It takes no prefill."""

    def __init__(self, other=lambda request: "Fine.", invent=None):
        self.requests, self._other, self._invent = [], other, invent
        self._words = map("".join, itertools.product("abcdefgh", repeat=3))

    async def __call__(self, request):
        self.requests.append(request)
        _, invents, topic = request.messages[-1].text.partition("Topic: ")
        if invents:
            return Reply(self._invent or f'"Help with {topic.splitlines()[0]} at {next(self._words)}"\nMore chatter')
        answer = self._other(request)
        return answer if isinstance(answer, Reply) else Reply(answer)


def propose(brief, ask=None, seed=0):
    return asyncio.run(StepsProposer(ask or Script(), seed)(brief))


def rejected(edit):
    return Tried(**edit.model_dump(include={"section", "op", "find", "text"}), decision="reject", reason="no gain")


def test_a_first_set_shows_every_label_equally_and_aims_at_the_failing_ones():
    failing, script = [label("burst_pipe"), label("mould", 0.5)], Script()
    edit = propose(briefing(*failing, label("keys", 1.0)), script)
    examples = parse_examples(edit.text)
    assert (edit.section, edit.op) == (EXAMPLES, "add")
    assert sorted(example.output for example in examples) == sorted(["burst_pipe", "mould", "keys"] * 2)
    assert all(example.output.replace("_", " ") in example.input for example in examples)
    assert set(edit.targets) == {id_ for one in failing for id_ in one.ids}
    assert len(script.requests) == len(examples)


def test_a_later_set_shows_only_the_failing_labels():
    spec = {EXAMPLES: render_examples([Example("I lost them all", "keys")])}
    edit = propose(briefing(label("mould"), label("keys", 1.0), spec=spec, editable=[EXAMPLES]))
    assert {example.output for example in parse_examples(edit.text)} == {"mould"}


def test_the_answers_to_single_cases_stay_out_of_the_spec():
    brief = briefing(*(group(f"Says {answer}", "equals", answer, cases=1) for answer in ("Lima", "Oslo", "Accra")))
    script = Script()
    edit = propose(brief, script)
    assert edit.section == EXAMPLES
    assert not any(answer in f"{edit.text} {script.requests}" for answer in ("Lima", "Oslo", "Accra"))


def test_the_seed_decides_the_set():
    brief = briefing(label("mould"), label("keys"), label("noise"))
    assert propose(brief, seed=1) == propose(brief, seed=1) != propose(brief, seed=2)


def test_a_failing_format_is_spelled_out_first_and_costs_no_call():
    script = Script()
    edit = propose(briefing(group("Is well formed", "json_schema", SCHEMA), label("a"), label("b")), script)
    assert edit.text.endswith('{"trade": "plumber" or "painter", "room": integer or null}')
    assert (edit.section, script.requests) == (RULES, [])


def test_outputs_follow_the_schema_and_hold_no_made_up_number():
    def fill(request):
        fields = request.schema["properties"]
        return json.dumps({key: part.get("enum", [99])[0] for key, part in fields.items()})

    trades = [group(t, "json_field", {"path": "trade", "equals": t}, cases=6) for t in ("plumber", "painter")]
    no_room = group("Room is null if none is named", "json_field", {"path": "room", "equals": None}, cases=5)
    edit = propose(briefing(group("Is well formed", "json_schema", SCHEMA, rate=1.0), *trades, no_room), Script(fill))
    examples = parse_examples(edit.text)
    assert len(examples) == 4
    assert all(json.loads(e.output) == {"trade": e.input.split()[2], "room": None} for e in examples)


def test_a_schema_that_the_provider_refuses_is_checked_afterwards():
    def refuse(request):
        if request.schema:
            raise CallFailed("this schema is not supported")
        return '{"trade": "painter", "room": null}'

    edit = propose(briefing(group("Is well formed", "json_schema", SCHEMA), editable=[EXAMPLES]), Script(refuse))
    assert len(parse_examples(edit.text)) == 4


@pytest.mark.parametrize("output", ["Goodbye.", Reply("Thanks, and also", truncated=True), "<think>Thanks"])
def test_an_output_that_fails_its_check_or_is_cut_off_is_no_example(output):
    with pytest.raises(BadEdit, match="no example"):
        propose(briefing(group("Thanks them", "contains", "Thanks"), editable=[EXAMPLES]), Script(lambda _: output))


@pytest.mark.parametrize("message", ["I cannot sort repair requests for you", "There is mould behind my bed now"])
def test_an_input_that_echoes_the_spec_or_a_shown_prompt_is_no_example(message):
    runs = [ShownRun(prompt="Mould behind my bed!", output="keys", failed=["Says mould"])]
    with pytest.raises(BadEdit, match="no example"):
        propose(briefing(label("mould"), label("keys"), editable=[EXAMPLES], runs=runs), Script(invent=message))


@pytest.mark.parametrize(
    ("written", "rule"),
    [
        ("Command: Keep the word count under 80.", "- Keep the word count under 80."),
        ("Keep the word count under 80.\nHope that helps!", "- Keep the word count under 80."),
        ("Command: Do not keep the word count under 80.", "- Make sure of this: Word count is under 80."),
        ("Command: Keep the word count under 800.", "- Make sure of this: Word count is under 80."),
        ("Command: Be nice.", "- Make sure of this: Word count is under 80."),
    ],
)
def test_a_rule_is_the_models_command_unless_that_strays(written, rule):
    short = group("Word count is under 80")
    edit = propose(briefing(short, editable=[SYSTEM]), Script(lambda _: written))
    assert (edit.section, edit.op, edit.text, edit.targets) == (SYSTEM, "add", rule, tuple(short.ids))


def test_labels_are_defined_and_never_commanded():
    script = Script(lambda request: f"About: {request.messages[-1].text.split()[-1]} trouble.")
    edit = propose(briefing(label("mould"), label("keys"), editable=[RULES]), script)
    assert edit.text == '- Use "mould" for mould trouble.\n- Use "keys" for keys trouble.'


def test_a_rule_that_does_not_work_is_reworded():
    spec = {RULES: "- Be kind.\n- Try to apologise once."}
    edit = propose(briefing(group("Apologises once"), spec=spec, editable=[RULES]))
    assert (edit.op, edit.find, edit.text) == (
        "replace",
        "Try to apologise once.",
        "Make sure of this: Apologises once.",
    )


def test_an_example_that_breaks_a_check_is_dropped():
    spec = {EXAMPLES: render_examples([Example("The tap drips", "Thanks, noted."), Example("No heat", "Noted.")])}
    edit = propose(briefing(group("Thanks them", "contains", "Thanks"), spec=spec))
    assert (edit.section, edit.op, edit.find) == (EXAMPLES, "delete", "No heat")


def test_no_edit_comes_twice_even_from_a_new_proposer():
    brief = briefing(group("Apologises once"), group("Names a date"), spec={RULES: "- Be kind."}, editable=[RULES])
    with pytest.raises(BadEdit):
        for _ in range(5):
            brief.tried.append(rejected(propose(brief)))
    assert [tried.op for tried in brief.tried] == ["add", "add", "delete"]


def test_exploring_turns_to_moves_that_exploiting_passes_over():
    async def second_and_third(mode):
        brief = briefing(label("mould"), label("keys"), spec={RULES: "- Be kind."})
        proposer = StepsProposer(Script(), 0)
        await proposer(brief)
        brief.mode = mode
        return [(await proposer(brief)).op for _ in range(2)]

    assert "delete" in asyncio.run(second_and_third("explore"))
    assert "delete" not in asyncio.run(second_and_third("exploit"))


def test_nothing_editable_is_a_bad_edit():
    with pytest.raises(BadEdit):
        propose(briefing(label("mould"), editable=["MODEL_CONFIG"]))


def test_an_error_from_the_model_ends_the_other_steps():
    waiting = set()

    async def ask(request):
        if len(waiting) == 3:
            raise Unfinished("the key was refused")
        waiting.add(asyncio.current_task())
        await asyncio.Event().wait()

    async def attempt():
        with pytest.raises(Unfinished):
            await StepsProposer(ask, 0)(briefing(label("mould"), label("keys")))
        return [task.cancelled() for task in waiting]

    assert asyncio.run(attempt()) == [True] * 3
