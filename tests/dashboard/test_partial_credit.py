"""Partial credit reaches a night's decision, its audit, JUnit and the dashboard."""

from loopback import rule
from workspace import cases


def test_an_edit_that_only_earns_partial_credit_lands_and_is_shown(project, board, prefect):
    project.write(cases(24, 12, [{"type": "python", "value": "0.75 if 'alpha' in output else 0.25"}]))
    night = project.night(rule("Say alpha.")).json
    assert (night["outcome"], night["held_out"]["before"], night["held_out"]["after"]) == ("improved", 25, 75)

    assert "scored 0.75" in project.cli("eval", "--junit", "junit.xml").out
    assert 'value="0.75"' in (project.root / "junit.xml").read_text()
    client = board.client("viewer")
    (row,) = client.get(f"/api{board.agent}/health").json()["rows"]
    cell = row["cells"]["now"]
    assert (cell["passed"], cell["credit"] / cell["graded"]) == (0, 0.75)
    assert "scored 0.75" in client.get(f"{board.agent}/health/{row['id']}/now").text
