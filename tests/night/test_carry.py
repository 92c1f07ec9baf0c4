"""An unproven night's edits and runs are carried to the next, and can land there."""

import pytest
from loopback import obedient, rule
from workspace import cases

from nightforge.gate.proof import risk_tonight

pytestmark = pytest.mark.slow

ALPHA, BETA, REFUSED = rule("Say alpha."), rule("Say beta."), rule("Hum.", section="NO_SUCH_SECTION")
UNPROVEN = "nightforge/bot-unproven"


def unproven_night(project, *edits):
    result = project.night(*edits).json
    assert result["commits"] == 0 < result["withheld"] and not result["proof"]["proven"]
    return result


def unproven_spec(project):
    return project.git("show", f"{UNPROVEN}:agents/bot/AGENT.md")


@pytest.fixture(autouse=True)
def too_few_cases(project):
    """Three cases that always get the same answer prove nothing, and no edit changes a held-out answer."""
    project.write(cases(3, 10))
    project.models.agent = lambda system, prompt: "Reply" if "Hidden" in prompt else obedient(system, prompt)


def test_unproven_edits_are_carried_at_a_shrinking_risk_until_they_land(project):
    first = unproven_night(project, ALPHA, REFUSED)
    runs = project.history()[0]["runs"]
    second = unproven_night(project, BETA)
    assert (first["carried"], second["carried"]) == ([], [1])
    assert "Say alpha.\n- Say beta." in unproven_spec(project) and "Say" not in project.spec.read_text()
    assert [step["fate"] for step in project.history()] == ["withheld", None, "withheld"]
    assert project.git("branch", "--list", "nightforge/*").split() == [UNPROVEN]

    project.models.agent = obedient
    third = project.night(REFUSED).json
    assert (third["outcome"], third["commits"], third["withheld"], third["carried"]) == ("improved", 2, 0, [1, 3])
    assert [night["proof"]["odds_needed"] for night in (first, second, third)] == [
        1 / risk_tonight(n) for n in range(3)
    ]
    assert "Say alpha.\n- Say beta." in project.spec.read_text()
    assert not project.git("status", "--porcelain") and not project.git("branch", "--list", "nightforge/*")

    steps = project.history()
    commits = project.git("log", "--reverse", "--format=%H", "--", project.spec).split()[1:]
    assert [(step["iteration"], step["decision"], step["commit"], step["fate"]) for step in steps] == [
        (1, "commit", commits[0], None),
        (2, "reject", None, None),
        (3, "commit", commits[1], None),
        (4, "reject", None, None),
    ]
    assert len(commits) == 2 and "Say beta" not in project.git("show", f"{commits[0]}:agents/bot/AGENT.md")
    assert steps[0]["night_id"] == first["night_id"] and steps[0]["runs"] == runs
    assert project.cli("verify").code == 0
    report = project.cli("report", "--agent", "bot").out
    assert all(commit[:7] in report for commit in commits)


def test_a_change_to_the_spec_or_the_suite_drops_what_was_carried(project):
    unproven_night(project, ALPHA)
    project.spec.write_text(project.spec.read_text().replace("Be polite", "Be brief"))
    project.commit()
    assert not unproven_night(project, BETA)["carried"] and "Say alpha" not in unproven_spec(project)

    project.write(cases(4, 10), spec=project.spec.read_text())
    assert not unproven_night(project, rule("Say gamma."))["carried"] and "Say beta" not in unproven_spec(project)
    assert all(project.git("branch", "--contains", step["commit"]) for step in project.history())
    assert project.cli("verify").code == 0
