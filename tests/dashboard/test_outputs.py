"""The Assertions, Marks and Compare pages."""

import json

from loopback import obedient, rule
from workspace import cases, says

from nightforge.results import now
from nightforge.spec.document import Spec
from nightforge.stores.history import History
from nightforge.stores.project import Project


def record(project, runs):
    """Store runs of the spec as it stands, each as its case, night, and scores by assertion. Returns the commit."""
    digest, rows = Spec.load(project.spec.parent).digest, []
    for number, (case, night, scores) in enumerate(runs):
        key, stamp = f"{digest}-{number}", {"agent_id": "bot", "night_id": night}
        run = {"key": key, "spec": digest, "case_id": case["id"], "held_out": False, "prompt": case["prompt"]}
        rows.append(("runs", stamp | run | {"made_at": now(), "output": f"Scores {list(scores.values())}"}))
        for text, score in scores.items():
            verdict = {"run_key": key, "assertion_id": text, "statement": text, "score": score, "judged": True}
            rows.append(("verdicts", stamp | verdict | {"passed": score and score == 1, "reason": "Because"}))
    history = History(Project(project.root))
    history.working.add(rows)
    history.flush()
    return project.git("rev-parse", "HEAD")


def test_every_failing_assertion_and_every_output_can_be_reached(project, board):
    one, other = cases()[:2]
    rarely = [(case, "n", {"Rarely fails": int(n > 0)}) for n, case in enumerate(cases()[:16] * 20)]
    many = {f"Fails {n}": 0 for n in range(120)} | {f"Holds {n}": 1 for n in range(110)}
    record(project, [*rarely[:160], (one, "n", many), (other, "n", {"Never graded": None})])
    client, api = board.client("viewer"), f"/api{board.agent}/health"

    def rows(**query):
        pages = client.get(api, params=query).json()["paging"]["pages"]
        return [row for n in range(pages) for row in client.get(api, params=query | {"page": n + 1}).json()["rows"]]

    failing = [row["statement"] for row in rows(show="failing")]
    assert (len(failing), failing[-2:]) == (122, ["Rarely fails", "Never graded"])
    assert [row["statement"] for row in rows()][:122] == failing and len(rows()) == 232
    (row,) = rows(search="FAILS rarely")
    outputs = [run for n in range(5) for run in client.get(f"{api}/{row['id']}/now?page={n + 1}").json()]
    assert len({run["run"] for run in outputs}) == 160 and outputs[0]["score"] == 0
    assert ">99</a>" in client.get(f"{board.agent}/health?search=rarely").text


def test_a_mark_outlasts_its_spec_and_can_be_removed(project, board):
    record(project, [(case, "n", {"Is kind": 1}) for case in cases()[:2]])
    editor, api = board.client("editor"), f"/api{board.agent}"
    (row,) = editor.get(f"{api}/health").json()["rows"]
    for run in editor.get(f"{api}/health/{row['id']}/now").json():
        editor.post(f"{api}/labels", json={"run": run["run"], "assertion_id": "Is kind", "passed": False})
    project.write([case | {"held_out": case["id"] in (2, 24)} for case in cases()])
    project.spec.write_text(project.spec.read_text().replace("polite", "brief"))
    assert editor.get(f"{api}/health").json()["rows"] == []
    found = editor.get(f"{api}/labels").json()
    (mark,) = found["marks"]
    assert (mark["case"], mark["prompt"], mark["passed"], found["held_out"]) == ("1", cases()[0]["prompt"], False, 1)
    assert [editor.delete(f"{api}/labels/{mark['id']}").status_code for _ in range(2)] == [204, 404]
    assert [label["case"] for label in json.loads(project.suite.with_name("labels.json").read_text())] == ["2"]


def test_each_case_is_compared_on_what_both_specs_were_graded_on(project, board):
    suite = cases(40, 2, [says("a", weight=3), says("b")])
    project.write(suite)
    right, wrong, a, b = ({"Says a": x, "Says b": y} for x, y in ((1, 1), (0, 0), (1, 0), (0, 1)))
    before = {1: [a], 2: [right], 3: [wrong, right], 4: [right], 5: [right], 6: [right], 41: [right]}
    after = {1: [b], 2: [wrong], 3: [right], 4: [right | {"New": 0}], 5: [a | {"Says b": None}], 41: [wrong]}
    stale = [(suite[3], "earlier", wrong)]
    old = record(project, stale + [(suite[n - 1], "n", run) for n, runs in before.items() for run in runs])
    project.spec.write_text(project.spec.read_text().replace("polite", "brief"))
    after |= {n: [right] for n in range(7, 31)}
    record(project, [(suite[n - 1], "n", run) for n, runs in after.items() for run in runs])
    client = board.client("viewer")

    def compared(**query):
        return client.get(f"/api{board.agent}/compare", params={"before": f"commit-{old[:8]}"} | query)

    found = compared().json()
    kinds = {"worse": 2, "better": 1, "same": 1, "not_compared": 1, "only_before": 1, "only_after": 24}
    assert found["counts"] == kinds
    shown = found["cases"] + compared(page=2).json()["cases"]
    assert [int(case["case"]) for case in shown] == [2, 1, *range(3, 31)] and "Hidden" not in str(shown)
    assert [case["movement"] for case in compared(show="worse").json()["cases"]] == [
        "right to wrong, one run each",
        "score 75 to 25, one run each",
    ]
    assert (shown[2]["before"]["output"], shown[5]["after"]) == ("Scores [0, 0]", None)
    text = client.get(f"{board.agent}/compare?before=commit-{old}").text
    assert "25 cases ran with only one of the two" in text and "Page 1 of 2, 30 cases" in text
    unknown = ("commit---all", "commit-abcdef", "candidate-x", "best-")
    assert {compared(before=name).status_code for name in unknown} == {404}


def test_the_last_night_is_compared_by_default(project, models, board, prefect):
    models.agent = lambda system, prompt: "No" if "alpha" in system and "number 3 " in prompt else obedient(system, "")
    night = project.night(rule("Say alpha and Say beta.")).json
    client, api = board.client("viewer"), f"/api{board.agent}/compare"
    found = client.get(api).json()
    assert [found[side]["id"] for side in ("before", "after")] == [
        f"{x}-{night['night_id']}" for x in ("first", "best")
    ]
    worst = found["cases"][0]
    assert (worst["case"], worst["kind"], worst["after"]["output"]) == ("3", "worse", "No")
    assert found["compared"]["worse"] == night["case_counts"]["worse"] == 1 and "Hidden" not in str(found)
    for choice in found["choices"]:
        same = client.get(api, params={"after": choice["id"]}).json()["counts"] == found["counts"]
        assert same == (not choice["id"].startswith("first") and "Owner's work" not in choice["name"]), choice
