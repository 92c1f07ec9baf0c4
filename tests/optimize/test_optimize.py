"""`nightforge.optimize`, as a script or a notebook calls it."""

import asyncio
import json
import signal
import threading
from contextvars import ContextVar
from pathlib import Path
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import Raw, obedient

import nightforge
from nightforge.errors import BadInput, Unfinished
from nightforge.optimizer.examples import Examples
from nightforge.optimizer.prompts import Prompts
from nightforge.spec.document import Spec

EXAMPLES = [{"question": f"Question {n}?", "answer": "please"} for n in range(40)]
PROMPTS = {"router": "Route it.", "answer": "  Be brief.\n"}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch, models):
    """With no git on the path, and nothing written."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")
    yield
    assert list(tmp_path.iterdir()) == []


def adding(*texts, part="answer", seen=None):
    waiting = list(texts)

    def propose(briefing):
        (seen if seen is not None else []).append(briefing)
        text = waiting.pop(0) if waiting else f"Note {len(briefing['tried'])}."
        return {"section": part, "op": "add", "text": text() if callable(text) else text}

    return propose


def app(prompts, example):
    return obedient(prompts["answer"], "")


def contains(output, expected):
    return expected in output


def optimize(prompts=PROMPTS, examples=EXAMPLES, metric=contains, **options):
    usual = {"run": app, "proposer": adding("Say please"), "seed": 1, "max_iterations": 1, "progress": False}
    return nightforge.optimize(prompts, examples, metric, **usual | options)


def test_one_prompt_is_improved_through_a_model(models, capsys):
    models.edits = [{"section": "SYSTEM_PROMPT", "op": "add", "text": "Say please"}]
    result = nightforge.optimize("Be <b>brief</b>.", EXAMPLES, contains, model="openai:gpt-4o-mini", seed=1)
    assert (result.outcome, result.prompts.split()) == ("improved", ["Be", "<b>brief</b>.", "Say", "please"])
    assert result.held_out.interval[0] > 0 and result.held_out.cases == 10
    assert result.calls == models.calls and result.cost_usd > 0
    assert all(prompt.startswith("Question") and "please" not in prompt for prompt in models.prompts())
    assert "100%" in capsys.readouterr().err
    for shown in repr(result), result._repr_html_():
        assert "Say please" in shown and "+100.0 points (95% interval" in shown and "cost $" in shown
    assert "<b>" not in result._repr_html_()


def test_an_async_app_is_improved_from_a_running_loop_with_its_own_objects():
    user, seen, loops = ContextVar("user"), [], set()
    examples = [{"ticket": f"Ticket {n}", "gold": {"please"}, "held_out": n >= 20} for n in range(36)]

    async def run(prompts, example):
        assert user.get() == "me" and prompts["router"] == "Route it."
        loops.add(asyncio.get_running_loop())
        return {"words": set(app(prompts, example).split())}

    def metric(output, expected, example):
        assert any(example is one for one in examples)
        return expected <= output["words"], "Mind your manners."

    async def notebook():
        user.set("me")
        return optimize(examples=examples, metric=metric, run=run, proposer=adding("Say please", seen=seen), budget=3.0)

    result, again = asyncio.run(notebook()), asyncio.run(notebook())
    assert result.outcome == again.outcome == "improved" and result.held_out.cases == 16 and len(loops) == 1
    assert result.original == PROMPTS and result.prompts["answer"].startswith("  Be brief.")
    briefings = json.dumps(seen)
    assert "Mind your manners." in briefings and not any(f"Ticket {n}" in briefings for n in range(20, 36))
    assert result.cost_usd is None and "did not cover the app's calls" in repr(result)
    assert "max_calls=1500" in repr(result) and "taken from 'ticket'" in repr(result)


def test_an_app_of_unknown_cost_is_bounded():
    runs = []
    examples = [{"input": f"Question {n}"} for n in range(400)]
    options = {"max_iterations": 1000, "plateau": 0, "budget": 0.5, "proposer": adding()}
    result = optimize(PROMPTS, examples, lambda output: len(runs) % 2, run=lambda p, e: runs.append(e) or "", **options)
    assert len(runs) <= result.calls <= 300 and result.stop_reason == "max_calls"


def test_a_reported_cost_is_held_to_the_budget():
    runs = []
    result = optimize(run=lambda p, e: runs.append(e) or {"output": app(p, e), "cost_usd": 0.01}, budget=0.3)
    assert result.cost_usd == pytest.approx(0.01 * len(runs)) and 0 < result.cost_usd <= 0.3


def test_an_unproven_gain_is_returned_as_such():
    result = optimize(held_out=0)
    assert result.outcome == "unconfirmed" and "Say please" in result.prompts["answer"] and not result.held_out


def test_edits_that_do_worse_on_held_out_examples_are_not_returned():
    examples = [row | {"held_out": n >= 25} for n, row in enumerate(EXAMPLES)]
    result = optimize(examples=examples, metric=lambda output, example: ("please" in output) != example["held_out"])
    assert (result.outcome, result.prompts) == ("undone", PROMPTS) and "branch" not in repr(result)


def half(output):
    return ("please" in output) / 2


def test_ctrl_c_returns_the_best_so_far():
    def interrupt():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return "Note."

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits "ignore"
    result = optimize(metric=half, proposer=adding("Say please", interrupt), max_iterations=50)
    assert (result.outcome, result.stop_reason) == ("unconfirmed", "interrupted")
    assert "Say please" in result.prompts["answer"]


def test_an_outage_returns_the_best_so_far_or_else_is_raised(models):
    def fail():
        models.agent = lambda system, prompt: Raw(401)
        return "Note."

    options = {"run": None, "model": "openai:gpt-4o-mini", "metric": half, "patience": 0, "max_iterations": 3}
    with pytest.warns(UserWarning, match="stopped early"):
        result = optimize("Be brief.", proposer=adding("Say please", fail, part="SYSTEM_PROMPT"), **options)
    assert result.outcome == "unconfirmed" and "Say please" in result.prompts
    with pytest.raises((BadInput, Unfinished), match="preflight"):
        optimize("Be brief.", **options)


@pytest.mark.parametrize(
    "metric",
    [lambda data, response: data["answer"] in response, lambda gold, pred, trace=None: gold.answer in pred.answer],
    ids=["gepa", "dspy"],
)
def test_another_librarys_metric_works_as_it_is(metric):
    assert optimize(metric=metric).outcome == "improved"


def recall_of_rare(results):
    return fmean(one["score"] for one in results if one["expected"] == "rare")


@pytest.mark.parametrize(("objective", "before"), [("macro_f1", 100 * 4 / 9), (recall_of_rare, 0)])
def test_the_audit_reports_the_objective(objective, before):
    examples = [{"text": f"Case {n}", "label": "usual" if n % 5 else "rare"} for n in range(120)]

    def run(prompts, example):
        return example["label"] if "please" in prompts["answer"] else "usual"

    result = optimize(examples=examples, run=run, objective=objective)
    assert (result.held_out.before, result.held_out.after) == pytest.approx((before, 100))


def test_a_metric_that_raises_is_reported():
    result = optimize(metric=lambda output, example: example["lable"], max_iterations=1)
    assert "the metric raised KeyError('lable')" in repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompts": ["a"]}, "prompts must be a string"),
        ({"prompts": {"a": None}}, r"prompts\['a'\] must be a string"),
        ({"examples": []}, "examples must be a list"),
        ({"examples": ["a"]}, r"examples\[0\] must be a dict"),
        ({"examples": [*EXAMPLES, {"answer": "a"}]}, r"examples\[40\] has nothing under 'question'"),
        ({"examples": [{"a": "x", "b": "y"}]}, "not clear which of 'a', 'b'"),
        ({"expected_key": "lable"}, "no example has the key 'lable'"),
        ({"held_out": 25}, "held_out must be a share"),
        ({"metric": lambda output: 7}, r"^examples\[\d+\]: the metric .* returned 7"),
        ({"metric": 7}, "^metric"),
        ({"run": None}, "Give run="),
        ({"run": lambda example: ""}, r"function of \(prompts, example\)"),
        ({"run": None, "prompts": "a", "model": "openai:mine"}, r'Give dollars.* models=\{"openai:mine"'),
        ({"max_call": 5}, "Did you mean max_calls"),
        ({"max_calls": 0}, "^max_calls must be 1 or more"),
    ],
)
def test_bad_input_says_what_to_mend(models, options, message):
    with pytest.raises(BadInput, match=message):
        optimize(**options)


@pytest.mark.parametrize(
    ("keys", "inputs", "expected"),
    [
        (["Question", "Answer", "id"], ["Question"], "Answer"),
        (["review", "sentiment"], ["review"], "sentiment"),
        (["text", "team"], ["text"], "team"),
        (["context", "question", "answer"], ["context", "question"], "answer"),
        (["email"], ["email"], None),
    ],
)
def test_the_keys_are_found(keys, inputs, expected):
    examples = Examples([dict.fromkeys(keys, "x")], 0.25, None, None)
    assert (examples.input_keys, examples.expected_key) == (inputs, expected)


TEXTS = st.text() | st.sampled_from(["---\na: b\n---\nHi", '[{"role": "user"}]', "## [EXAMPLES]\r\nHi\r\n", "\ufeffHi"])


@given(TEXTS | st.dictionaries(st.text(max_size=5) | st.sampled_from(["examples", "A", "a"]), TEXTS, min_size=1))
def test_prompts_come_back_as_they_were_given(given):
    prompts = Prompts(given)
    files = prompts.files({"agent_id": "a", "framework": "python"})
    assert prompts.of(Spec(Path("AGENT.md").resolve(), files["AGENT.md"], read=lambda path: files[path.name])) == given
