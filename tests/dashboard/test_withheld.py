"""An edit that has not passed the audit is shown neither as standing nor as reverted."""

import json

from loopback import rule
from workspace import cases, says

from nightforge.services.dashboard.charts import score_chart
from nightforge.services.dashboard.views.timeline import Timeline
from nightforge.stores.history import History
from nightforge.stores.project import Project


def marks(timeline):
    names = {trace["name"] for trace in score_chart(Timeline.model_validate(timeline))["data"]}
    return names & {"In the spec", "Waiting", "Not landed", "Reverted or discarded"}


def test_a_withheld_edit_is_shown_so_until_it_is_approved(project, prefect, board):
    project.write(cases(16, 0) + cases(16, 6, [says("alpha", negate=True)])[16:])
    copy = rule(f"Answer: {cases(16, 6)[16]['prompt']}")
    night = project.night(rule("Say alpha."), *[copy] * 5, iterations=2).json
    as_once_stored = "UPDATE iterations SET edit = ? WHERE iteration = 2"
    History(Project(project.root)).execute(as_once_stored, json.dumps(copy))
    with board.client("editor") as client:
        api = f"/api{board.agent}"
        timeline = client.get(f"{api}/timeline").json()
        assert marks(timeline) == {"Waiting"} and timeline["standing"]["score"] == night["score_before"]
        assert marks(timeline | {"steps": [timeline["steps"][0] | {"state": "pending"}]}) == {"Not landed"}
        for page in (f"/projects/{board.project}", board.agent, f"{board.agent}/decisions"):
            text = client.get(page).text
            assert "1 unproven edit to review" in text and "badge reverted" not in text and "/revert" not in text

        assert 'id="iteration-2"' in text and "Hidden question" not in text

        (waiting,) = client.get(f"{api}/decisions").json()["waiting"]
        assert client.post(f"{api}/approve", json={"tip": waiting["commits"][0]}).is_success
        timeline = client.get(f"{api}/timeline").json()
        assert marks(timeline) == {"In the spec"} and timeline["standing"]["score"] == timeline["steps"][0]["score"]
