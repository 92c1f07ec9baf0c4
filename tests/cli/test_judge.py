import json

import pytest
from workspace import cases


def verdicts(*passed):
    return json.dumps({str(n): {"reason": "So.", "passed": verdict} for n, verdict in enumerate(passed, 1)})


def test_agreement_flips_and_vague_assertions(project, models):
    project.write(cases(2, 0, ["Names the parcel", "Is helpful"]))
    models.agent = lambda system, prompt: prompt
    models.judge = lambda request: verdicts("number 1" in json.dumps(request), models.calls % 4 < 2)
    check = project.cli("judge", "--json", "--draft", "--concurrency", 1).json
    assert (check["agreement"], check["drafted"]) == (None, 4)
    assert (check["flipping"], check["vague"]) == ({"Is helpful": 1}, {"Is helpful": "helpful"})

    path = project.suite.with_name("labels.json")
    labels = json.loads(path.read_text())
    labels[0]["passed"] = labels[2]["passed"] = True
    path.write_text(json.dumps(labels))
    done = project.cli("judge", "--json", "--draft", "--fail-under", 90)
    assert (done.code, done.json["agreement"], done.json["kappa"], json.loads(path.read_text())) == (1, 50, 0, labels)
    assert [label["case"] for label in done.json["disagreements"]] == ["2"]

    path.write_text(json.dumps([labels[0] | {"assertion": "absent"}]))
    assert "labels.json, label 0" in project.cli("judge").err


@pytest.mark.parametrize(
    ("panel", "passed"), [("yes-1,no-1,yes-2", True), ("no-1,yes-1,no-2", False), ("yes-1,no-1", None)]
)
def test_a_panel_decides_by_majority(project, models, panel, passed):
    project.write(cases(1, 0, ["Is kind"]))
    models.judge = lambda request: verdicts(request["model"].startswith("yes"))
    assert project.cli("eval", "--json", "--judge", panel).json["cases"][0]["assertions"][0]["passed"] is passed
