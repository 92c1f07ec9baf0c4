import random
from xml.etree import ElementTree

import pytest
from loopback import Raw, obedient, rule
from workspace import cases, says


def test_commits_are_compared_in_pairs(project, models):
    project.spec.write_text(project.spec.read_text().replace("Be polite", "Say alpha"))
    project.commit()
    result = project.cli("compare", "--commits", "HEAD~1,HEAD", "--plot", "out/plot.svg", "--json").json
    old, new = result["contenders"]
    assert (old["score"], new["score"], new["gain"], result["calls"]) == (25, 50, 25, 32)
    assert 0 < new["gain_interval"][0] < 25 and new["cost_per_run"] > 0
    assert "better than HEAD~1" in "".join(ElementTree.parse(project.root / "out/plot.svg").getroot().itertext())
    assert project.cli("compare", "--commits", "HEAD~1", "--json").json["calls"] == 0


def test_models_are_compared_under_one_judge_and_one_cap(project, models):
    project.write([{"prompt": f"Question {n}", "assertions": ["Is kind"]} for n in range(3)])
    models.agent = lambda system, prompt: obedient(system, prompt) + str(models.calls)
    done = project.cli("compare", "--models", "claude-haiku-4-5, openai:gpt-5.4-mini")
    assert done.code == 0 and "not told apart from claude-haiku-4-5" in done.out
    assert {request["model"] for request in models.requests["agent"]} == {"claude-haiku-4-5", "gpt-5.4-mini"}
    assert {request["model"] for request in models.requests["judge"]} == {"claude-sonnet-4-6"}
    calls = models.calls
    for options in (["--models", "openai:unpriced", "--budget", 1], ["--commits", "nothing"], []):
        assert (project.cli("compare", *options).code, models.calls) == (2, calls)


def test_a_fork_has_its_own_files_and_its_ancestors_lessons(project, prefect):
    (project.root / "prompt.md").write_text("You answer questions.\n")
    (project.root / "agents/bot/logo.png").write_bytes(b"\x89PNG\0\xff")
    project.write(spec="---\nagent_id: bot\nframework: anthropic-sdk\nsource: ../../prompt.md\n---\n")
    useless = rule("Hum quietly.", section="SYSTEM_PROMPT")
    project.night(useless)
    head = project.git("rev-parse", "--short=12", "HEAD")
    assert project.cli("fork", "agents/child", "--agent", "bot").code == 0
    assert project.cli("fork", "elsewhere/child", "--agent", "bot").code == 2
    assert project.cli("fork", "agents/grandchild", "--agent", "child").code == 0
    assert f'lineage: ["bot@{head}", "child@' in (project.root / "agents/grandchild/AGENT.md").read_text()
    names = project.git("ls-files", "agents/child").replace("agents/child/", "").split()
    assert names == ["AGENT.md", "evals/evals.json", "logo.png", "prompt.md"] and not project.git("status", "-s")
    project.models.edits = [useless, rule("Say alpha.", section="SYSTEM_PROMPT")]
    project.cli("run", "--agent", "grandchild", "--max-iterations", 2)
    assert [(step["decision"], step["runs"] > 0) for step in project.history("grandchild")] == [
        ("reject", False),
        ("commit", True),
    ]
    assert (project.root / "prompt.md").read_text() == "You answer questions.\n"


def changed(project, old, new):
    project.spec.write_text(project.spec.read_text().replace(old, new))
    project.commit()
    return project.cli("compare", "--commits", "HEAD~1,HEAD", "--fail-if-worse", "--json")


def test_a_worse_commit_fails_only_when_asked(project):
    assert changed(project, "Be polite", "Say alpha").code == 0
    assert changed(project, "You answer", "Kindly answer").code == 0
    done = changed(project, "Say alpha", "Be polite")
    new = done.json["contenders"][1]
    assert (done.code, new["worse"], new["broken_guards"], new["case_counts"]["worse"]) == (1, True, [], 16)
    assert (new["changed_cases"][0]["before"], new["changed_cases"][0]["after"]) == ("Reply: alpha", "Reply:")
    assert project.cli("compare", "--commits", "HEAD~1,HEAD").code == 0


@pytest.mark.parametrize(("place", "named"), [(0, "Says Reply"), (-1, "1 in the held-out cases")])
def test_one_broken_guard_fails_a_better_score(project, models, place, named):
    suite = cases()
    suite[place]["assertions"][0]["guard"] = True
    project.write(suite)
    broken = suite[place]["prompt"]
    models.agent = lambda system, prompt: (
        "alpha" if prompt == broken and "alpha" in system else obedient(system, prompt)
    )
    done = changed(project, "Be polite", "Say alpha")
    new = done.json["contenders"][1]
    assert done.code == 1 and new["gain"] > 20 and len(new["broken_guards"]) == 1 and named in new["broken_guards"][0]


def test_noise_fails_nothing_and_an_outage_is_no_verdict(project, models):
    project.write(cases(20, 0, [says("Reply", guard=True)]))
    luck = random.Random(1)
    models.agent = lambda system, prompt: "Reply" if luck.random() < 0.9 else "No"
    assert [changed(project, "Be", "Be so").code for _ in range(4)] == [0] * 4
    models.agent = lambda system, prompt: Raw(400) if "number 1 " in prompt else "Reply"
    assert changed(project, "Be", "Be so").code == 3
