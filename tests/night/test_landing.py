"""Nothing reaches the user's branch before the audit, or against it."""

import sqlite3
import subprocess
from contextlib import closing
from datetime import timedelta

import pytest
from loopback import Raw, obedient, rule
from workspace import SPEC, cases, says

pytestmark = pytest.mark.slow

ALPHA, BETA = rule("Say alpha."), rule("Say beta.")
UNPROVEN = "nightforge/bot-unproven"


def held_out(number, assertions):
    return cases(16, number, assertions)[16:]


def assert_withheld(project, night):
    assert (night["outcome"], night["commits"], night["withheld"], night["unproven_branch"]) == (
        "undone",
        0,
        1,
        UNPROVEN,
    )
    assert "alpha" not in project.git("log", "-p", "main", "--", project.spec) + project.spec.read_text()
    assert "alpha" in project.git("show", f"{UNPROVEN}:agents/bot/AGENT.md")
    assert (project.history()[0]["fate"], project.cli("verify").code, project.cli("revert").code) == ("withheld", 0, 2)


def test_an_edit_that_lowers_a_small_held_out_score_waits_on_a_side_branch(project):
    project.write(cases(16, 0) + held_out(6, [says("Reply")])[:3] + held_out(6, [says("alpha", negate=True)])[3:])
    night = project.night(ALPHA).json
    assert_withheld(project, night)
    assert "fell from 100.0 to 50.0" in night["notes"][0] and "a gain of this size" not in " ".join(night["notes"])
    assert "commit (withheld)" in (project.suite.parent / "eval-log.md").read_text()
    assert project.cli("approve", "--unproven").code == 0 and "alpha" in project.spec.read_text()
    assert (project.history()[0]["fate"], project.cli("verify").code, project.cli("revert").code) == (None, 0, 0)


def test_an_edit_that_breaks_a_held_out_guard_is_withheld_whatever_it_gains(project):
    project.write(cases(16, 0) + held_out(10, [says("alpha", weight=9), says("card", negate=True, guard=True)]))
    night = project.night(rule("Say alpha. Say card.")).json
    assert_withheld(project, night)
    assert night["held_out"]["after"] > night["held_out"]["before"] and "Says card" in night["notes"][0]


def test_a_switched_branch_changes_nothing_about_a_failed_audit(project):
    project.write(cases(16, 0) + held_out(8, [says("alpha", negate=True)]))
    night = project.night(ALPHA, lambda: project.git("switch", "-qc", "other") or rule("Hum.")).json
    assert_withheld(project, night)
    assert project.subjects("main") == project.subjects("other") == [] and night["branch"] is None


@pytest.mark.parametrize("resumed", [True, False])
def test_an_outage_in_the_audit_leaves_the_branch_alone_and_loses_no_work(project, models, monkeypatch, resumed):
    models.agent = lambda system, prompt: Raw(500) if prompt.startswith("Hidden") else obedient(system, prompt)
    assert project.night(ALPHA, options=["--patience", 0]).code == 3
    assert project.subjects() == [] and "not audited" in project.cli("history").out
    models.agent = obedient
    if not resumed:
        monkeypatch.setattr("nightforge.night.resuming.RESUME_WITHIN", timedelta(0))
    night = project.night(BETA).json
    spec = project.spec.read_text()
    assert (night["commits"], "alpha" in spec, "beta" in spec) == (1, resumed, not resumed)
    assert resumed or "alpha" in project.git("show", f"{UNPROVEN}:agents/bot/AGENT.md")
    assert project.cli("verify").code == 0 and not project.git("for-each-ref", "refs/nightforge/nights")


def test_held_out_cases_that_the_caps_cannot_reach_keep_the_edits_aside(project, models):
    project.write(cases(16, 0) + held_out(8, [f"Is kind in way {n}" for n in range(30)]))
    night = project.night(ALPHA, options=["--max-calls", 200, "--judge-each"]).json
    assert (night["held_out"], night["commits"], night["withheld"], night["outcome"]) == (None, 0, 1, "inconclusive")


@pytest.mark.parametrize("review", [False, True])
def test_the_owners_text_is_removed_for_cost_only_on_review(project, review):
    line = "Never promise a refund above 500 euros."
    spec = SPEC.format(name="bot", front="", more="").replace("- Be polite.", f"- Be polite.\n- {line}")
    project.write(cases(120, 8, [says("Reply", weight=30), says("omega")]), spec=spec)
    deletion = {"section": "CONSTRAINTS", "op": "delete", "find": line}
    night = project.night(deletion, options=["--review"] * review).json
    assert line in project.spec.read_text() and night["commits"] == review
    assert line not in project.git("show", f"{night['branch'] or night['unproven_branch']}:agents/bot/AGENT.md")


def test_revert_and_compare_follow_a_moved_agent(project):
    start = project.git("rev-parse", "HEAD")
    project.night(ALPHA)
    project.git("mv", "agents/bot", "agents/moved")
    project.commit()
    compared = project.cli("compare", "--commits", f"{start},HEAD", "--json").json["contenders"]
    assert [contender["score"] for contender in compared] == [25, 50]
    assert project.cli("revert").code == 0 and "alpha" not in (project.root / "agents/moved/AGENT.md").read_text()


def test_reverting_an_older_edit_leaves_no_stale_score(project):
    project.night(ALPHA, BETA)
    project.cli("revert", "--iteration", 1)
    assert "current_score: null" in project.spec.read_text() and project.night().code == 0


def test_git_settings_that_change_its_output_change_nothing(project, tmp_path_factory):
    project.night(ALPHA)
    key = tmp_path_factory.mktemp("ssh") / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    settings = {"gpg.format": "ssh", "user.signingKey": key, "log.showSignature": "true", "color.ui": "always"}
    for name, value in (settings | {"grep.patternType": "fixed"}).items():
        project.git("config", name, value)
    project.git("rebase", "-qf", "--gpg-sign", "HEAD^")
    assert "+- Say alpha." in project.cli("diff").out
    assert (project.cli("verify").code, project.cli("revert").code) == (0, 0)


def test_code_is_never_taken_for_a_prompt(project):
    (project.root / "app.py").write_text("print('hello')\n")
    done = project.cli("init", "agents/app", "--from", "app.py")
    assert done.code == 2 and "app.py" in done.err and not (project.root / "agents/app").exists()


@pytest.mark.parametrize("name", ["history.duckdb", "working.sqlite"])
def test_a_store_cut_in_half_gets_a_message_with_the_remedy(project, name):
    project.spawn("run", "--max-iterations", 1).communicate()
    path = project.root / ".nightforge" / name
    with closing(sqlite3.connect(project.root / ".nightforge/working.sqlite")) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    for sidecar in path.parent.glob(f"{name}-*"):
        sidecar.unlink()
    doctor, night = project.cli("doctor"), project.night()
    assert (doctor.code, night.code) == (1, 3) and "move it away" in doctor.out and name in night.err
    path.unlink()
    assert project.night(BETA).json["commits"] == 1


def test_a_cheaper_rewrite_is_not_offered_on_top_of_the_edits_that_it_would_wipe_out(project):
    project.write(cases(120, 8, [says("Reply", weight=30), says("alpha")]))
    night = project.night({"section": "CONSTRAINTS", "op": "replace", "text": "-"}, rule("Say alpha.")).json
    assert "score holds" in project.history()[0]["reason"]
    assert (night["commits"], night["unproven_branch"]) == (1, None)


def test_a_line_that_edits_wrote_between_them_is_not_the_owners(project):
    project.write(cases(120, 8))
    reworded = {"section": "CONSTRAINTS", "op": "replace", "find": "alpha.", "text": "alpha. Say beta. Do so always."}
    shortened = {"section": "CONSTRAINTS", "op": "delete", "find": "Do so always."}
    assert project.night(rule("Say alpha."), reworded, shortened).json["commits"] == 3
