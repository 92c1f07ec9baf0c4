import pytest
from loopback import rule
from workspace import SPEC

pytestmark = pytest.mark.slow

ALPHA, BETA = rule("Say alpha."), rule("Say beta.")


def test_the_users_staged_and_unstaged_work_stays_out_and_stays_put(project):
    (project.root / "staged.txt").write_text("one")
    project.git("add", "staged.txt")
    (project.root / "staged.txt").write_text("two")
    project.suite.write_text(project.suite.read_text() + "\n")
    before = project.git("status", "--porcelain")
    project.night(ALPHA)
    assert project.git("show", "--name-only", "--format=").split() == [
        "agents/bot/AGENT.md",
        "agents/bot/evals/eval-log.md",
    ]
    assert (project.git("status", "--porcelain"), project.git("show", ":staged.txt")) == (before, "one")


def test_an_uncommitted_spec_is_refused_before_any_call(project, models):
    project.spec.write_text(project.spec.read_text() + "mine")
    done = project.night(ALPHA)
    assert (done.code, models.calls) == (2, 0) and "uncommitted changes" in done.err


def test_line_ends_and_byte_order_mark_survive_with_no_identity_set(project):
    project.write(spec="\ufeff" + SPEC.format(name="bot", front="", more="").replace("\n", "\r\n"))
    project.git("config", "core.autocrlf", "true")
    project.git("config", "--remove-section", "user")
    project.git("config", "user.useConfigOnly", "true")
    project.night(ALPHA)
    data = project.spec.read_bytes()
    assert data.startswith(b"\xef\xbb\xbf") and data.count(b"\n") == data.count(b"\r\n")
    assert project.git("diff", "--numstat", "HEAD^", "HEAD", "--", str(project.spec)).split()[:2] == ["5", "0"]
    assert project.git("status", "--porcelain") == ""


def test_edits_land_in_the_source_file(project):
    (project.root / "SKILL.md").write_text("---\nname: mine\n---\nHelp {user}.\n")
    project.write(spec="---\nagent_id: bot\nframework: anthropic-sdk\nsource: ../../SKILL.md\n---\n")
    project.night(ALPHA | {"section": "SYSTEM_PROMPT"})
    assert (project.root / "SKILL.md").read_text() == "---\nname: mine\n---\nHelp {user}.\n- Say alpha.\n"
    assert project.git("status", "--porcelain") == ""


def test_revert_undoes_one_edit_and_keeps_the_later(project):
    project.night(ALPHA, BETA)
    assert project.cli("revert", "--iteration", 1).code == 0
    assert "alpha" not in project.spec.read_text() and "beta" in project.spec.read_text()
    assert project.cli("revert", "--json").json["iteration"] == 2 and "beta" not in project.spec.read_text()
    assert project.cli("revert").code == 2 and project.git("status", "--porcelain") == ""
    assert [step["fate"] for step in project.history()] == ["reverted", "reverted"]


def test_an_edit_made_during_the_night_is_not_lost(project):
    mine = project.spec.read_text().replace("You answer questions.", "You answer my questions.")
    night = project.night(
        ALPHA, lambda: project.spec.write_text(project.spec.read_text().replace("answer q", "answer my q")) and BETA
    ).json
    text = project.spec.read_text()
    assert (
        (night["commits"], night["branch"]) == (2, "nightforge/bot") and "my questions" in text and "beta" not in text
    )
    assert project.cli("approve").code == 2 and mine == text
    project.commit()
    assert project.cli("approve").code == 0
    assert all(word in project.spec.read_text() for word in ("my questions", "alpha", "beta"))
    assert project.git("status", "--porcelain") == ""


def test_a_switched_branch_gets_no_commit(project):
    start = project.git("rev-parse", "HEAD")
    night = project.night(lambda: project.git("switch", "-qc", "other") or ALPHA).json
    assert night["branch"] == "nightforge/bot" and project.git("rev-parse", "main", "other").split() == [start, start]


def test_the_users_own_commits_during_the_night_are_built_on(project):
    night = project.night(lambda: ((project.root / "new.txt").write_text("x") and project.commit()) or ALPHA).json
    assert night["branch"] is None and "new.txt" in project.git("ls-tree", "HEAD") and len(project.subjects()) == 1


def test_review_nights_build_on_each_other_until_approved(project):
    before = project.spec.read_text()
    project.night(ALPHA, options=["--review"])
    assert project.night(BETA, options=["--review"]).json["held_out"]["before"] == 50
    assert project.spec.read_text() == before and project.subjects() == [] and "+- Say alpha" in project.cli("diff").out
    commits = project.cli("approve", "--json").json["commits"]
    assert commits[::-1] == [step["commit"] for step in project.history()] and "beta" in project.spec.read_text()
    assert (project.git("status", "--porcelain"), project.git("branch", "--list", "nightforge/*")) == ("", "")


def test_reject_drops_the_branch_and_keeps_the_record(project):
    project.night(ALPHA, options=["--review"])
    assert project.cli("reject").code == 0 and project.subjects() == [] and project.cli("reject").code == 2
    assert project.history()[0]["fate"] == "discarded" and len(project.subjects("--exclude=*-records", "--all")) == 1
