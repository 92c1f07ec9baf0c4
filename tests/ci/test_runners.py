"""What a night on a fresh runner does about reviewers, earlier nights and other jobs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from forge import ROOT, git
from loopback import Raw, obedient, rule
from ruamel.yaml import YAML
from workspace import cases, says

from nightforge.gate.proof import risk_tonight
from nightforge.stores.history import History
from nightforge.stores.project import Project

pytestmark = pytest.mark.slow

ALPHA, BETA, REFUSED = rule("Say alpha."), rule("Say beta."), rule("Hum.", section="NO_SUCH_SECTION")
SPEC = "agents/bot/AGENT.md"


def fates():
    """As they travel to later nights."""
    return [step.fate for step in History(Project(Path.cwd())).iterations("bot")]


def test_a_closed_pull_request_is_a_rejection_and_a_squashed_one_stands(project, forge, on_a_runner):
    project.write(cases(assertions=[says(word) for word in ("alpha", "beta", "gamma", "delta", "omega")]))
    project.git("push", forge.bare, "main")
    forge.may_open = False
    refused = on_a_runner(ALPHA, BETA)
    assert refused.code == 3 and "let it create pull requests" in refused.err
    forge.may_open = True
    assert on_a_runner(checkout=["--depth=1"]).code == 0 and "Say alpha" in forge.pulls[0]["body"]

    (pull,) = forge.pulls
    assert on_a_runner(meanwhile=lambda: forge.close(pull)).code == 0 and forge.pulls == [pull]
    on_a_runner()
    assert fates() == ["discarded"] * 2
    pull["state"] = "open"
    on_a_runner()
    assert fates() == [None] * 2

    git(owner := forge.clone(), "commit", "--allow-empty", "-m", "Other work")
    git(owner, "push")
    git(owner, "rebase", "main", "origin/nightforge/bot")
    git(owner, "push", "--force", "origin", "HEAD:nightforge/bot")
    forge.close(pull)
    assert on_a_runner(BETA, rule("Say gamma.")).code == 0
    assert fates() == ["discarded", "discarded", None, None] and not project.history()[2]["runs"]
    assert "alpha" not in git(forge.bare, "show", f"nightforge/bot:{SPEC}") and len(forge.pulls) == 2

    forge.close(forge.pulls[1], merged=True)
    git(owner := forge.clone(), "merge", "--squash", "origin/nightforge/bot")
    git(owner, "commit", "-m", "Squashed")
    git(owner, "push")
    assert on_a_runner(rule("Say delta.")).code == 0
    assert [pull["state"] for pull in forge.pulls] == ["closed", "closed", "open"]
    assert git(forge.bare, "merge-base", "main", "nightforge/bot") == git(forge.bare, "rev-parse", "main")
    assert forge.pulls[2]["title"].lower().endswith("say delta")

    (owner / SPEC).write_text((owner / SPEC).read_text().replace("questions", "mail"))
    git(owner, "commit", "-am", "The spec moves on")
    git(owner, "push")
    assert on_a_runner(rule("Say omega.")).code == 0
    assert forge.pulls[2]["title"].endswith("Say omega") and "delta" not in forge.pulls[2]["body"]
    on_a_runner()
    assert fates()[3:] == [None] * 3


def test_evidence_and_risk_are_carried_under_one_key(project, forge, models, on_a_runner, monkeypatch):
    key = Ed25519PrivateKey.generate()
    pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    monkeypatch.setenv("NIGHTFORGE_SIGNING_KEY", pem.decode())
    project.write(cases(3, 10))
    project.git("push", forge.bare, "main")
    models.agent = lambda system, prompt: "Reply" if "Hidden" in prompt else obedient(system, prompt)
    first = on_a_runner(ALPHA).night
    assert first["withheld"] == 1 and not forge.pulls and "nightforge/bot-unproven" in forge.branches()

    models.agent = obedient
    second = on_a_runner(REFUSED).night
    assert (second["carried"], second["commits"], second["proof"]["odds_needed"]) == ([1], 1, 1 / risk_tonight(1))
    assert len(forge.pulls) == 1 and "nightforge/bot-unproven" not in forge.branches()

    public = key.public_key().public_bytes(forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo)
    (trusted := forge.folder / "public.pem").write_bytes(public)
    monkeypatch.chdir(forge.clone())
    assert project.cli("verify", "--key", trusted).code == 0
    report = project.cli("report", "--json").json
    assert report["cost_usd"] == pytest.approx(sum(line["cost_usd"] for line in report["bill"].values()))

    git(forge.bare, "branch", "-D", "nightforge-records")
    monkeypatch.chdir(forge.checkout())
    assert "put a new key" in project.cli("ci", "prepare").err
    monkeypatch.delenv("NIGHTFORGE_SIGNING_KEY")
    forge.pulls.clear()
    assert on_a_runner().code == 0 and forge.pulls[0]["title"] == "bot: 1 edit"
    assert "Not shown: 1 edit" in forge.pulls[0]["body"]


def test_a_reviewers_push_and_another_jobs_records_are_kept(project, forge, on_a_runner, monkeypatch):
    on_a_runner(ALPHA)

    def others_push():
        runner = Path.cwd()
        monkeypatch.chdir(clone := forge.clone("--branch=nightforge/bot"))
        git(clone, "commit", "--allow-empty", "-m", "A reviewer's change")
        assert project.cli("fork", "agents/other", "--agent", "bot").code == 0
        project.models.edits = [REFUSED]
        assert project.cli("run", "--agent", "other", "--max-iterations", 1).code == 0
        git(clone, "push", "origin", "nightforge/bot", "nightforge-records")
        monkeypatch.chdir(runner)

    done = on_a_runner(BETA, meanwhile=others_push)
    (aside,) = [name for name in forge.branches() if name.startswith("nightforge/bot-")]
    assert done.code == 3 and aside in done.err and "Say beta" in git(forge.bare, "show", f"{aside}:{SPEC}")
    assert "A reviewer's change" in git(forge.bare, "log", "nightforge/bot")
    monkeypatch.chdir(forge.clone("--branch=nightforge/bot"))
    assert (len(project.history()), len(project.history("other")), project.cli("verify").code) == (2, 1, 0)


def test_a_pull_request_closed_during_a_night_stays_closed_and_loses_no_work(forge, on_a_runner):
    on_a_runner(ALPHA)
    done = on_a_runner(BETA, meanwhile=lambda: forge.close(forge.pulls[0]))
    (aside,) = [name for name in forge.branches() if name.startswith("nightforge/bot-")]
    assert done.code == 3 and aside in done.err and "Say beta" in git(forge.bare, "show", f"{aside}:{SPEC}")
    assert [pull["state"] for pull in forge.pulls] == ["closed"]


def test_a_night_that_fails_leaves_its_work_and_opens_nothing(project, forge, models, on_a_runner, monkeypatch):
    refusal = Raw(401, {"type": "error", "error": {"type": "authentication_error", "message": "Hidden reason"}})
    models.agent = lambda system, prompt: refusal if "Hidden" in prompt else obedient(system, prompt)
    done = on_a_runner(ALPHA)
    assert (done.code, forge.pulls) == (0, []) and "error" in done.night
    assert "Say alpha" in git(forge.bare, "show", f"nightforge/bot-unproven:{SPEC}")
    assert "Hidden" not in git(forge.bare, "log", "--patch", "nightforge-records")
    monkeypatch.chdir(forge.clone())
    assert [step["fate"] for step in project.history()] == ["unaudited"]


def test_no_held_out_text_travels(project, forge, models, on_a_runner):
    guarded = cases(16, 8)
    for case in guarded[16:]:
        case["assertions"] = [says("alpha"), says("zeppelin", guard=True)]
    project.write(guarded)
    project.git("push", forge.bare, "main")
    models.agent = lambda system, prompt: obedient(system, prompt) + " zeppelin" * ("alpha" not in system)
    copied = {"section": "FEW_SHOT_EXAMPLES", "op": "add", "text": f"Input: {guarded[-1]['prompt']}\nOutput: Hidden"}
    night = on_a_runner(ALPHA, copied).night
    assert night["outcome"] == "undone" and "zeppelin" in night["held_out"]["broken_guards"][0]
    travelled = git(forge.bare, "log", "--patch", "--all", "^main") + (forge.folder / "summary.md").read_text()
    assert "zeppelin" not in travelled and "Hidden" not in travelled


def test_the_gitlab_recipe_asks_for_one_merge_request(project, forge, models, prefect):
    recipe = (ROOT / "docs/guides/open-a-pull-request.md").read_text().split("```yaml\n")[-1].partition("```")[0]
    (job,) = YAML(typ="safe").load(recipe).values()
    git(forge.bare, "config", "receive.advertisePushOptions", "true")
    (hook := forge.bare / "hooks/post-receive").write_text("#!/bin/sh\nenv | grep ^GIT_PUSH_OPTION_ >> options\n")
    hook.chmod(0o755)
    git(clone := forge.clone(), "checkout", "--detach")
    variables = {"GITLAB_CI": "true", "CI_COMMIT_BRANCH": "main", "CI_JOB_URL": "https://example.com/jobs/1"}
    variables |= {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "OPTIONS": "--max-iterations 1",
    }
    models.edits = [ALPHA]
    for line in (*job["script"], *job["after_script"]):
        subprocess.run(["bash", "-ec", line], cwd=clone, env=os.environ | variables, check=True)
    options = (forge.bare / "options").read_text()
    assert options.count("merge_request.create") == 1 and "merge_request.target=main" in options
    assert all((clone / path).exists() for path in job["artifacts"]["paths"])
    assert json.loads(git(forge.bare, "show", "nightforge-records:agents/bot/carried.json"))["state"] is None
