"""The objective is what is reported, and what decides whether a night's edits land."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest
from loopback import rule

from nightforge.results import Run, Verdict
from nightforge.scoring.harness import CaseRun
from nightforge.scoring.scores import compared, scored
from nightforge.suite import Suite

RARE = [f"rare{letter}" for letter in "abcdefghijklmnopqrs"]


def labelled(training, held_out=(), objective="macro_f1"):
    evals = [
        {"prompt": f"{label} {n}", "expected_output": label, "held_out": n >= len(training)}
        for n, label in enumerate([*training, *held_out])
    ]
    return {"objective": objective, "assertions": [{"type": "iequals"}], "evals": evals}


def write(project, suite, code=""):
    project.suite.write_text(json.dumps(suite))
    (project.suite.parent / "goal.py").write_text(code)
    project.commit()


def classifier(system, prompt):
    """Knows most rare tickets and few common ones, until a rule changes that."""
    label, number = prompt.split()
    if "Prefer common" in system:
        return "common"
    if label == "common":
        return label if int(number) % 4 == 0 else "unsure"
    return label if int(number) % 4 else "unsure"


def test_an_edit_that_raises_accuracy_and_sinks_macro_f1_does_not_land(project, models, prefect):
    write(project, labelled(["common"] * 80 + RARE * 2, ["common"] * 40 + RARE))
    models.agent = classifier
    before = project.cli("eval", "--json").json
    night = project.night(rule("Prefer common.")).json
    assert (night["commits"], night["objective"]) == (0, "macro_f1") and "Prefer" not in project.spec.read_text()
    assert night["held_out"]["before"] == pytest.approx(project.cli("eval", "--held-out", "--json").json["score"])
    report = project.cli("report").out
    assert "Held-out gain in macro" in report and "| common | 40 | 10 | 1.00 | 0.25 | 0.40 |" in report

    project.spec.write_text(project.spec.read_text().replace("Be polite.", "Prefer common."))
    project.commit()
    after = project.cli("eval", "--json").json
    assert after["mean"] > before["mean"] + 20 and after["score"] < before["score"] - 50
    assert after["confusion"]["rarea"] == {"common": 2}
    worse = project.cli("compare", "--commits", "HEAD~1,HEAD", "--json").json["contenders"][1]
    assert worse["gain"] == pytest.approx(after["score"] - before["score"]) and worse["gain_interval"][1] < 0


def test_the_audit_withholds_an_edit_under_which_the_objective_falls(project, models, prefect):
    write(project, labelled(["common"] * 40, ["common"] * 40 + RARE))
    models.agent = classifier
    night = project.night(rule("Prefer common.")).json
    assert (night["outcome"], night["commits"]) == ("undone", 0) and "Prefer" not in project.spec.read_text()


def test_a_function_gets_every_result(project, models):
    code = "def f(results): return sum(r.score for r in results if r['expected'] == r.output == r.answer == 'b') / 4"
    write(project, labelled(["a", "a", "b", "b"], objective="goal.py:f"), code)
    models.agent = lambda system, prompt: "b"
    assert project.cli("eval", "--json").json["score"] == 50
    assert "a      2     0      -          0.00    0.00  b (2)" in project.cli("eval").out


@pytest.mark.parametrize(
    ("objective", "code", "said"),
    [
        ("micro", "", "is unknown"),
        ("goal.py:f", "", "does not load"),
        ("goal.py:f", "def f(a, b): ...", "does not load"),
        ("goal.py:f", "def f(results): return 54", "from 0 to 1"),
        ("goal.py:f", "def f(results): return results[0].colour", "no field 'colour'"),
    ],
)
def test_a_bad_objective_is_named(project, objective, code, said):
    write(project, labelled(["a", "b"], objective=objective), code)
    done = project.cli("eval")
    assert done.code == 2 and objective in done.err and said in done.err


@pytest.mark.parametrize("copies", [1, 30])
@pytest.mark.parametrize(
    ("body", "ratio"),
    [
        ("return macro_f1(results)", pytest.approx(9, rel=0.3)),
        ("return sum(r.score for r in results) / len(results)", pytest.approx(1)),
        ("return 0.5", 1),
        ("return float(results[0].output)", 1),
    ],
)
def test_the_search_weighs_a_case_by_its_effect(tmp_path, copies, body, ratio):
    (tmp_path / "goal.py").write_text(f"from nightforge.grading.objective import macro_f1\ndef f(results): {body}")
    suite = Suite.of(tmp_path / "evals.json", labelled((["a"] * 27 + ["b"] * 3) * copies, objective="goal.py:f"))
    assert suite.weighted[-1].weight / suite.weighted[0].weight == ratio
    assert sum(case.weight for case in suite.weighted) == pytest.approx(30 * copies)


def graded(case, output, score):
    return CaseRun(None, case, "", Run(id=case.id, output=output, assertions=[Verdict(id="a", score=score)]))


def coverage(size, shares, rates, trials):
    """How often the intervals of a simulated classifier's macro-F1, and of its gain, hold the true value."""
    rng, labels = random.Random(0), ["common", *RARE][: len(shares)]
    suite = Suite.of(Path("evals.json"), labelled(labels * size))

    def answer(label, rate):
        return label if rng.random() < rate else rng.choice(labels)

    def truth(rate):
        hit = rate + (1 - rate) / len(labels)
        answered = [share * rate + (1 - rate) / len(labels) for share in shares]
        return 100 * sum(2 * s * hit / (s + a) for s, a in zip(shares, answered, strict=True)) / len(labels)

    held = Counter()
    for _ in range(trials):
        drawn = rng.choices(range(len(labels)), shares, k=size)
        cases = [suite.training[n * len(labels) + label] for n, label in enumerate(drawn)]
        outputs = [[answer(case.expected_output, rate) for case in cases] for rate in rates]
        runs = [[graded(c, o, o == c.expected_output) for c, o in zip(cases, side, strict=True)] for side in outputs]
        audit = compared(*runs, suite.objective)
        held["score"] += audit.after_interval[0] <= truth(rates[1]) <= audit.after_interval[1]
        held["gain"] += audit.interval[0] <= truth(rates[1]) - truth(rates[0]) <= audit.interval[1]
    return held["score"] / trials, held["gain"] / trials


def test_the_intervals_of_macro_f1_hold_the_truth():
    assert min(coverage(20, [0.7, 0.2, 0.1], (0.5, 0.7), 100)) >= 0.9


def test_a_few_cases_that_agree_do_not_give_certainty():
    suite = Suite.of(Path("evals.json"), labelled(["a", "b"]))
    wrong, right = ([graded(c, c.expected_output * ok, ok) for c in suite.training] for ok in (0, 1))
    assert scored(right, suite.objective) == scored(right)
    assert compared(wrong, right, suite.objective).interval[0] < 0
