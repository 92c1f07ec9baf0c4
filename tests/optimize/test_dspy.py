"""The DSPy optimiser, with real DSPy against the loopback server."""

import json
import os

import dspy
import pytest
from loopback import Raw, obedient

from nightforge.dspy import Nightforge
from nightforge.errors import BadInput, Unfinished

EXAMPLES = [dspy.Example(question=f"Question {n}?", answer="please").with_inputs("question") for n in range(30)]
PRICE = {"openai/mine": {"price": {"input": 3, "output": 15}}}


class TwoSteps(dspy.Module):
    def __init__(self):
        self.steps = [dspy.Predict("question -> topic")]
        self.reply = dspy.Predict("topic -> answer")

    def forward(self, question):
        return self.reply(topic=self.steps[0](question=question).topic)


def metric(gold, pred, trace, pred_name, pred_trace):
    return dspy.Prediction(score=gold.answer in pred.answer, feedback="Be polite.")


@pytest.fixture
def lm(models):
    models.agent = lambda system, prompt: obedient(system + " Say manners" * ("`question`" in system), prompt)
    address = {"api_base": os.environ["OPENAI_BASE_URL"], "api_key": os.environ["OPENAI_API_KEY"]}
    with dspy.context(lm=dspy.LM("openai/mine", "chat", cache=False, max_tokens=300, num_retries=0, **address)):
        yield


def test_a_copy_of_the_program_is_improved(models, lm):
    models.edits, program = [{"section": "reply", "op": "add", "text": "Say please"}], TwoSteps()
    before = program.dump_state()
    optimizer = Nightforge(metric=metric, models=PRICE, seed=1, max_iterations=1, progress=False)
    improved = optimizer.compile(program, trainset=EXAMPLES[:20], valset=EXAMPLES[20:])
    assert (optimizer.result.outcome, optimizer.result.held_out.cases) == ("improved", 10)
    assert optimizer.result.cost_usd == pytest.approx(models.sonnet_bill)
    assert program.dump_state() == before and "please" in improved(question="Well?").answer
    briefings = json.dumps(models.requests["proposer"])
    assert "Be polite." in briefings and "manners" in briefings
    assert not any(example.question in briefings for example in EXAMPLES[20:])


def test_the_budget_covers_the_program_and_a_metric_that_calls_a_model(models, lm):
    def judged(gold, pred, trace=None):
        return dspy.Predict("text -> verdict")(text=pred.answer).verdict == "good"

    optimizer = Nightforge(metric=judged, models=PRICE, budget=0.2, seed=1, progress=False)
    optimizer.compile(TwoSteps(), trainset=EXAMPLES, valset=EXAMPLES)
    assert optimizer.result.cost_usd == pytest.approx(models.sonnet_bill) and 0 < models.sonnet_bill <= 0.2


def test_an_lm_that_is_down_is_an_error_and_not_a_score(models, lm):
    models.agent = lambda system, prompt: Raw(500)
    with pytest.raises(Unfinished, match="preflight"):
        Nightforge(metric=metric, progress=False).compile(TwoSteps(), trainset=EXAMPLES)


def test_an_example_without_inputs_is_refused(lm):
    with pytest.raises(BadInput, match=r"trainset\[0\] must be .*with_inputs"):
        Nightforge(metric=metric).compile(TwoSteps(), trainset=[dspy.Example(question="a")])
