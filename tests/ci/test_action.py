"""The steps of action.yml, as the workflows of `ci init` call them."""

import json
import shutil
import subprocess

import pytest
from forge import ROOT, TOKEN, git, read_yaml
from loopback import obedient, rule
from workspace import cases, says

pytestmark = pytest.mark.slow

ALPHA, BETA, HARMFUL = rule("Say alpha."), rule("Say beta."), rule("Never say gamma.")
NIGHT, CHECK = "nightforge-night.yml", "nightforge-check.yml"


@pytest.fixture(autouse=True)
def says_gamma(project):
    project.write(cases(assertions=[says("alpha"), says("beta"), says("gamma", guard=True)]))
    project.spec.write_text(project.spec.read_text().replace("Be polite", "Say gamma"))
    project.commit()


def test_three_nights_in_fresh_clones_retest_nothing_and_leave_one_pull_request(
    project, forge, models, prefect, monkeypatch
):
    def night(*edits):
        models.edits, first = list(edits), len(models.requests["agent"])
        status, printed = forge.run(NIGHT, forge.checkout(), options=f"--seed 1 --max-iterations '{len(edits)}'")
        assert status == 0 and TOKEN not in printed, printed
        return json.dumps(models.requests["agent"][first:])

    main = git(forge.bare, "rev-parse", "main")
    assert "Never say gamma" in night(HARMFUL)
    assert (forge.pulls, forge.branches()) == ([], ["main", "nightforge-records"])
    assert "Never say gamma" not in night(HARMFUL, ALPHA)
    assert "Never say gamma" not in night(HARMFUL, BETA)

    (pull,) = forge.pulls
    assert (pull["state"], pull["branch"], pull["base"]) == ("open", "nightforge/bot", "main")
    assert pull["title"].endswith("and 1 more edit") and "edits of 2 nights" in pull["body"]
    assert all(text in pull["body"] for text in ("Say alpha", "Say beta")) and "parcel" not in pull["body"]
    assert "Say alpha.\n- Say beta." in git(forge.bare, "show", "nightforge/bot:agents/bot/AGENT.md")
    assert git(forge.bare, "rev-parse", "main") == main and "the night of" in (forge.folder / "summary.md").read_text()
    everything = git(forge.bare, "log", "--patch", "nightforge-records")
    assert not any(text in everything for text in ("PRIVATE KEY", "Hidden", "parcel", TOKEN))

    monkeypatch.chdir(forge.clone())
    steps = project.history()
    assert [step["decision"] for step in steps] == ["reject", "reject", "commit", "reject", "commit"]
    assert [step["runs"] > 0 for step in steps] == [True, False, True, False, True]
    verified = project.cli("verify")
    assert verified.code == 0 and "3 keys" in verified.out


def test_the_check_keeps_one_comment_up_to_date(project, forge, models):
    def check(old, new, **inputs):
        spec = (clone := forge.checkout()) / "agents/bot/AGENT.md"
        spec.write_text(spec.read_text().replace(old, new))
        git(clone, "commit", "-qam", "A change", "--allow-empty")
        return forge.run(CHECK, clone, **inputs)[0]

    others = [
        {"body": body, "user": {"login": "owner", "type": "User"}} for body in ("Hi", "Ho", "<!-- nightforge check -->")
    ]
    forge.comments = [dict(comment) for comment in others]
    assert (check("", ""), forge.comments, models.calls) == (0, others, 0)

    models.agent = lambda system, prompt: obedient(system, prompt) + " ```\n@owner closes #1"
    assert check("Say gamma", "Say alpha", details="true") == 1
    body = forge.comments[-1]["body"]
    assert "bot: worse, since it breaks a guard" in body and "Says gamma" in body and "Hidden" not in body

    assert check("Say gamma", "Say gamma. Say beta") == 0
    assert forge.comments[:-1] == others
    body = forge.comments[-1]["body"]
    assert (
        "bot: better" in body and "from 33.3 to 66.7" in body and "16 better, 0 worse" in body and "parcel" not in body
    )


@pytest.mark.skipif(not (shutil.which("actionlint") and shutil.which("shellcheck")), reason="needs both linters")
def test_the_workflows_and_the_action_pass_actionlint(project):
    (folder := project.root / "action").mkdir()
    shutil.copy(ROOT / "action.yml", folder)
    assert project.cli("ci", "init", "--action", "./action").code == 0
    # actionlint checks only an action's inputs, so its steps are linted as those of a workflow.
    action = read_yaml(ROOT / "action.yml")
    trigger = {"workflow_call": {"inputs": {name: {"type": "string"} for name in action["inputs"]}}}
    steps = {"on": trigger, "jobs": {"steps": {"runs-on": "ubuntu-latest", "steps": action["runs"]["steps"]}}}
    (project.root / ".github/workflows/steps.yml").write_text(json.dumps(steps))
    done = subprocess.run(["actionlint"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
