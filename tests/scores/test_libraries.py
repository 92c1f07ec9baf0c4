"""Metrics written for other libraries, run with those libraries."""

import json

import pytest

DSPY = """import dspy
def check(gold, pred, trace, pred_name, pred_trace):
    return dspy.Prediction(score=0.5 + 0.5 * (gold.answer == pred.answer), feedback=f"In {gold.country}")"""
EVALUATOR = """from pydantic_evals.evaluators import EvaluationReason, Evaluator
class check(Evaluator):
    async def evaluate(self, ctx):
        same = EvaluationReason(ctx.output == ctx.expected_output, ctx.inputs["country"])
        return {"same": same, "short": 1.0, "tone": "calm"}"""


@pytest.mark.parametrize(
    ("library", "code", "wrong", "reason"),
    [
        (
            "gepa",
            "from gepa.adapters.default_adapter.default_adapter import ContainsAnswerEvaluator as check",
            0,
            "Norway",
        ),
        ("dspy", DSPY, 0.5, "In Norway"),
        ("dspy", "from dspy.evaluate import answer_exact_match as check", 0, "not met"),
        ("pydantic_evals", "from pydantic_evals.evaluators import EqualsExpected as check", 0, ""),
        (
            "pydantic_evals",
            "from pydantic_evals.evaluators import Contains\ncheck = Contains('Oslo')",
            0,
            "not contain",
        ),
        ("pydantic_evals", EVALUATOR, 0.5, "same: Norway; short: 1.0; tone: calm"),
        ("autoevals", "from autoevals import Levenshtein\ncheck = Levenshtein()", 0.75, "partly met"),
        ("deepeval", "from deepeval.metrics import ExactMatchMetric\ncheck = ExactMatchMetric()", 0, "different"),
    ],
)
def test_a_metric_of_another_library_needs_no_glue(project, models, monkeypatch, library, code, wrong, reason):
    monkeypatch.setenv("DEEPEVAL_TELEMETRY_OPT_OUT", "1")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    pytest.importorskip(library)
    (project.suite.parent / "metric.py").write_text(code)
    case = {"vars": {"country": "Norway"}, "expected_output": "Oslo"}
    case["assertions"] = [{"type": "python", "value": "metric.py:check"}]
    project.write([case | {"prompt": prompt} for prompt in ("Oslo", "Osle")])
    models.agent = lambda system, prompt: prompt
    right, near = (run["assertions"][0] for run in project.cli("eval", "--json").json["cases"])
    assert (right["score"], right["passed"], near["score"], near["passed"]) == (1, True, wrong, False)
    assert reason in near["reason"]


def test_a_field_that_the_case_lacks_is_an_error_that_lists_the_fields(project):
    check = {"type": "python", "value": 'example["town"] in output'}
    project.write([{"prompt": "Hi", "vars": {"city": "Oslo"}, "assertions": [check]}])
    done = project.cli("eval")
    assert done.code == 2 and "town" in done.err and "city" in done.err


@pytest.mark.parametrize(
    ("grade", "more", "score"),
    [(7, {}, 0.7), (7, {"threshold": 0.7}, 1), (6, {"threshold": 0.7}, 0), (11, {}, None), (True, {}, None)],
)
def test_a_rubric_gets_a_grade_beside_a_verdict(project, models, grade, more, score):
    project.write([{"prompt": "Hi", "assertions": ["Is polite", {"type": "rubric", "text": "Covers all", **more}]}])
    models.judge = lambda _: json.dumps(
        {"1": {"reason": "Yes", "passed": True}, "2": {"reason": "Most", "grade": grade}}
    )
    for _ in range(2):
        assert project.cli("eval", "--json").json["cases"][0]["assertions"][1]["score"] == score
    assert len(models.requests["judge"]) == (4 if score is None else 1)
