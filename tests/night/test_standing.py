"""An agent's standing follows git, whoever merged, reverted or deleted its branches."""

import shutil

import pytest
from loopback import Raw, obedient, rule
from workspace import cases, says

from nightforge.errors import BadInput
from nightforge.flows import improve_agent
from nightforge.services.dashboard.views.cost import costs
from nightforge.services.dashboard.views.fleet import fleet
from nightforge.services.project_view import ProjectView
from nightforge.spec.document import Spec
from nightforge.stores.history import History
from nightforge.stores.project import Project
from nightforge.stores.standing import standing

pytestmark = pytest.mark.slow
SIDE = "nightforge/bot"


def read(project):
    return standing(History(Project(project.root)), Spec.load(project.spec.parent))


def brief(project):
    """The last night's status and gain, the edits' states, and the branches that wait."""
    found = read(project)
    night = found.last_night
    return night.status, night.gain, list(found.edits.values()), [side.branch for side in found.waiting]


def test_a_review_branch_is_followed_through_every_way_to_merge_or_drop_it(project, models):
    project.night(rule("Say alpha."), rule("Say beta."), options=["--review"])
    git, waits = project.git, ("review", 0, ["review"] * 2, [SIDE])
    stands, reverted = ("improved", 50, ["stands"] * 2, []), ("reverted", 0, ["reverted"] * 2, [])
    (project.root / "notes.txt").write_text("The branch has moved on.")
    project.commit()
    start, tip = git("rev-parse", "HEAD", SIDE).split()
    assert brief(project) == waits and read(project).last_night.cost_usd == pytest.approx(models.sonnet_bill)

    def again():
        git("reset", "-q", "--hard", start)
        git("branch", "-f", SIDE, tip)

    def squash():
        git("merge", "--squash", SIDE)
        git("commit", "-qm", "Improve the bot (#7)")

    for merge in (lambda: git("merge", SIDE), lambda: git("cherry-pick", f"HEAD..{SIDE}"), squash):
        again()
        merge()
        assert brief(project) == stands and read(project).scores.audited.score == 75
        project.spec.write_text(project.spec.read_text().replace("Say beta.", "Say nothing."))
        assert brief(project) == ("partial", None, ["stands", "reverted"], [])
        git("checkout", "--", ".")
        git("branch", "-D", SIDE)
        assert brief(project) == stands
        git("branch", SIDE, tip)
        head, approval = git("rev-parse", "HEAD"), project.cli("approve")
        assert "Nothing wait" in approval.out + approval.err and git("rev-parse", "HEAD") == head

    again()
    git("switch", "-q", SIDE)
    project.spec.write_text(project.spec.read_text().replace("- Say alpha.\n", ""))
    project.commit()
    git("switch", "-q", "main")
    assert brief(project) == ("review", 0, ["discarded", "review"], [SIDE])

    again()
    project.spec.write_text(project.spec.read_text().replace("---\n\n", "loop_iterations: 2\n---\n\n"))
    git("commit", "-qam", "Another clone's\n\nNightforge-Agent: bot\nNightforge-Night: far\nNightforge-Iteration: 2")
    assert brief(project) == waits

    again()
    git("merge", SIDE)
    git("revert", "--no-edit", "-m1", "HEAD")
    assert brief(project) == reverted and read(project).scores.audited.score == 25

    again()
    git("update-ref", f"refs/remotes/origin/{SIDE}", tip)
    assert brief(project) == waits
    git("branch", "-D", SIDE)
    assert brief(project) == (*waits[:3], [f"origin/{SIDE}"])
    git("update-ref", "-d", f"refs/remotes/origin/{SIDE}")
    assert brief(project) == ("discarded", 0, ["discarded"] * 2, [])
    assert [step["fate"] for step in project.history()] == ["discarded"] * 2

    again()
    git("merge", "--squash", SIDE)
    git("commit", "-qm", f"As GitHub squashes\n\n{git('log', '--reverse', '--format=* %B', f'HEAD..{SIDE}')}")
    assert project.cli("revert").code == 0 and brief(project) == ("partial", None, ["stands", "reverted"], [])

    again()
    shutil.rmtree(project.root / ".nightforge")
    git("branch", "-D", "nightforge-records")
    assert [side.iterations for side in read(project).waiting] == [[1, 2]]
    squash()
    assert read(project).waiting == []


def test_an_edit_that_failed_the_audit_counts_as_a_loss_once_it_is_merged_by_hand(project):
    project.write(cases(16, 0) + cases(16, 6, [says("alpha", negate=True)])[16:])
    project.night(rule("Say alpha."))
    assert brief(project) == ("undone", 0, ["unproven"], [f"{SIDE}-unproven"])
    project.git("merge", f"{SIDE}-unproven")
    assert brief(project) == ("unconfirmed", -100, ["stands"], [])


def test_a_failed_night_keeps_its_reason_until_it_is_resumed(project, models):
    models.agent = lambda system, prompt: Raw(401) if "Hidden" in prompt else obedient(system, prompt)
    failed = project.night(rule("Say alpha."))
    assert failed.code == 3 and brief(project) == ("failed", 0, ["pending"], [])
    assert read(project).last_night.error in failed.err

    original = project.spec.read_text()
    project.spec.write_text(f"{original}\n")
    with pytest.raises(BadInput):
        improve_agent("bot")
    assert "uncommitted changes" in read(project).last_night.error

    project.spec.write_text(original)
    models.agent = obedient
    project.night()
    assert brief(project) == ("improved", 25, ["stands"], []) and read(project).last_night.error is None
    project.git("checkout", "-q", "-b", "older", project.git("rev-list", "--max-parents=0", "HEAD"))
    assert brief(project) == ("elsewhere", 0, ["elsewhere"], [])


def test_another_clone_sees_the_pull_request_and_its_cost(project, models, tmp_path_factory):
    project.night(rule("Say alpha."), options=["--review"])
    clone = tmp_path_factory.mktemp("clone")
    project.git("clone", "-q", ".", clone)
    view = ProjectView(Project(clone))
    (line,) = fleet(view).agents
    assert (line.last_night.status, [side.branch for side in line.waiting]) == ("review", [f"origin/{SIDE}"])
    assert [line.last_night.cost_usd, line.spend_usd] == pytest.approx([models.sonnet_bill] * 2)

    project.git("merge", "--squash", SIDE)
    project.git("commit", "-qm", "Improve the bot (#7)")
    project.git("-C", clone, "pull", "-q")
    (line,) = fleet(view).agents
    assert (line.last_night.status, line.last_night.gain, line.needs_owner) == ("improved", 25, False)
    assert costs(view.agents()[0]["bot"]).cost_per_point == pytest.approx(models.sonnet_bill / 25)


def test_a_branch_that_holds_only_the_log_calls_for_no_review(project):
    project.git("checkout", "-qb", SIDE)
    project.night(rule("Keep calm."))
    project.git("checkout", "-q", "main")
    assert project.subjects(f"main..{SIDE}") and read(project).waiting == []
    assert project.cli("approve").code == 2
