"""A night's report, commit messages and log show losses as plainly as wins."""

import json
import re

import pytest
from loopback import Cut, Raw, obedient, rule
from workspace import cases, says

pytestmark = pytest.mark.slow


def trading(wins, losses):
    """An agent that is right on the cases in `losses` until it is told to say alpha, and then on those in `wins`."""

    def agent(system, prompt):
        number = int(re.search(r"number (\d+)", prompt)[1])
        return f"right {number}" if number in (wins if "alpha" in obedient(system, prompt) else losses) else "wrong"

    return agent


def test_an_iteration_keeps_its_losses_beside_its_wins(project):
    project.write(cases(16, 8, [says("right")]))
    project.models.agent = trading(wins=range(1, 6), losses=range(6, 17))
    project.night(rule("Say alpha."))
    (step,) = project.history()
    counts, worse = step["case_counts"], [sample for sample in step["samples"] if sample["change"] == "worse"]
    assert step["decision"] == "reject" and counts["right_to_wrong"] == counts["worse"] > counts["better"]
    assert worse and all((one["before"], one["after"]) == (f"right {one['case']}", "wrong") for one in worse)


def test_a_night_that_lands_shows_its_losses_and_puts_its_held_out_result_in_git(project):
    project.write(cases(24, 24, [says("right")]))
    project.models.agent = trading(wins=set(range(1, 49)) - {2, 3, 30}, losses={2, 3, 30})
    night = project.night(rule("Say alpha.", subject="Open each answer\nwith alpha")).json
    counts = night["held_out"]["case_counts"]
    assert (counts["better"], counts["worse"], counts["same"]) == (23, 1, 0)
    assert project.subjects() == ["bot: Open each answer with alpha"]
    message, log = " ".join(project.git("log", "-1", "--format=%B").split()), project.suite.parent / "eval-log.md"
    for text in (message, log.read_text().splitlines()[-1]):
        assert "from 4.2 to 95.8 on 24 cases" in text and "1 worse (1 from right to wrong)" in text
    assert project.history()[0]["commit"] == project.git("rev-parse", "HEAD") and project.cli("verify").code == 0

    report = project.cli("report").out
    worse = re.findall(r"Worse: case (\d+)\*\* \(right to wrong", report)
    assert worse and set(worse) <= {"2", "3"} and f"right {worse[0]}\n" in report
    assert "though 1 case got worse" in report and "Hidden" not in report and "right 30" not in report

    project.suite.write_text(json.dumps({"evals": cases(1, 47, [says("right")])}).replace("Hidden", "Open"))
    project.commit()
    assert f"number {worse[0]} " not in project.cli("report").out

    project.models.agent = lambda system, prompt: Raw(401)
    assert project.night().code != 0 and project.cli("revert").code == 0
    first, *rest = project.cli("report").out.splitlines()
    assert "The last night" in first and "failed" in first and rest[3].startswith("**No gain stands")


def test_a_subject_that_quotes_a_case_is_dropped_and_crashed_runs_show_no_gain(project):
    project.models.agent = lambda system, prompt: Cut("") if "alpha" in system else "wrong"
    done = project.night(rule("Say alpha.", subject="Mend hidden question number 20 about a parcel that is late"))
    (step,) = project.history()
    assert step["gain"] is None and step["reason"].startswith("every run failed") and "subject" not in step["edit"]
    assert "points" not in project.cli("history").out + done.err
    assert "No edit was kept. Held-out gain: none." in project.git("log", "-1", "--format=%B")
