"""What the owner's own checks are given, and how their results are read."""

import json

import pytest
from workspace import SPEC, cases


def checked(project, code, **more):
    (project.suite.parent / "metric.py").write_text(code)
    project.write(cases(1, 0, [{"type": "python", "value": "metric.py:check", **more}]))
    return project.cli("eval", "--json")


@pytest.mark.parametrize(
    ("returned", "more", "score"),
    [
        ('(False, "why")', {}, 0),
        ('(True, "why")', {}, 100),
        ('{"pass": False}', {}, 0),
        ('{"pass": False, "score": 1}', {}, 0),
        ('{"score": 0}', {}, 0),
        ('{"score": 1, "reason": "why"}', {}, 100),
        ('types.SimpleNamespace(score=0.0, feedback="why")', {}, 0),
        ("numpy.bool_(False)", {}, 0),
        ("0.25", {}, 25),
        ('{"pass": True, "score": 0.75}', {}, 75),
        ("0.25", {"negate": True}, 75),
        ("0.6", {"threshold": 0.5}, 100),
        ("0.4", {"threshold": 0.5}, 0),
        ('re.search("Reply", output)', {}, 100),
        ('re.search("absent", output)', {}, 0),
    ],
)
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_check_scores_what_it_said(project, kind, returned, more, score):
    done = checked(project, f"import numpy, re, types\n{kind} check(output):\n    return {returned}", **more)
    (verdict,) = done.json["cases"][0]["assertions"]
    assert (done.code, done.json["score"], verdict["reason"] == "why") == (0, score, "why" in returned)


@pytest.mark.parametrize(
    "returned", ['"no"', "None", "7", "-1", "[]", '{"ok": False}', 'float("nan")', '{"pass": "no"}']
)
def test_a_value_of_no_known_form_is_an_error_that_names_the_check(project, returned):
    done = checked(project, f"def check(output):\n    return {returned}")
    assert done.code == 2 and "metric.py:check" in done.err and "It must return" in done.err


@pytest.mark.parametrize(
    "code",
    [
        "def check(output): return undefined",
        "def check(output): import not_installed",
        "def check(output): return output.lowr()",
        "def check(output, gold): return True",
        "def check(): return True",
        "def other(output): return True",
    ],
)
def test_a_check_that_cannot_run_is_bad_input(project, code):
    assert checked(project, code).code == 2


def test_a_check_gets_what_it_names(project):
    (project.suite.parent / "metric.py").write_text(
        "def named(expected, output, prompt, vars, example, tool_calls, context):\n"
        "    return True, repr([output, expected, prompt, vars, example['city'], tool_calls, context['vars']])\n"
        "def unnamed(text, /, expected=None): return True, text + expected"
    )
    checks = [{"type": "python", "value": f"metric.py:{name}"} for name in ("named", "unnamed")]
    project.write(
        [{"prompt": "In {city}", "vars": {"city": "Oslo"}, "expected_output": "Norway", "assertions": checks}]
    )
    named, unnamed = (verdict["reason"] for verdict in project.cli("eval", "--json").json["cases"][0]["assertions"])
    assert named == repr(["Reply:", "Norway", "In Oslo", {"city": "Oslo"}, "Oslo", [], {"city": "Oslo"}])
    assert unnamed == "Reply:Norway"


@pytest.mark.parametrize(("negate", "score"), [(False, 70), (True, 0)])
def test_an_output_that_a_check_cannot_read_fails_it(project, models, negate, score):
    project.write(
        cases(10, 0, [{"type": "python", "value": 'json.loads(output)["team"] == "billing"', "negate": negate}])
    )
    models.agent = lambda system, prompt: "Sure!" if int(prompt.split()[3]) <= 3 else '{"team": "billing"}'
    done = project.cli("eval", "--json")
    assert (done.code, done.json["score"]) == (0, score)


def test_an_outage_behind_a_check_leaves_it_ungraded(project):
    done = checked(project, "def check(output): raise ConnectionRefusedError")
    assert (done.code, done.json["score"], done.json["cases"][0]["status"]) == (3, None, "ungraded")


def test_each_agent_and_each_check_imports_its_own_helpers(project):
    for name in ("one", "two"):
        front = "python_function: agent.py:answer\ncost_per_run: 0\n"
        spec = SPEC.format(name=name, front=front, more="").replace("anthropic-sdk", "python")
        project.write(cases(1, 0, [{"type": "python", "value": "metric.py:check"}]), name=name, spec=spec)
        folder = project.root / "agents" / name
        (folder / "lib").mkdir()
        (folder / "lib/late.py").write_text("from helpers import NAME")
        (folder / "helpers.py").write_text(f"NAME = {name!r}")
        (folder / "agent.py").write_text(
            "import helpers\ndef answer(system):\n    import lib.late\n    return helpers.NAME + lib.late.NAME"
        )
        (folder / "evals/wanted.py").write_text(f"TEXT = {json.dumps(name * 2)}")
        (folder / "evals/metric.py").write_text("from wanted import TEXT\ndef check(output): return output == TEXT")
    results = [project.cli("eval", "--json", "--agent", name).json for name in ("one", "two")]
    assert [(result["cases"][0]["output"], result["score"]) for result in results] == [("oneone", 100), ("twotwo", 100)]
