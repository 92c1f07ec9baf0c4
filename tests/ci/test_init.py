import pytest
from forge import read_yaml
from workspace import SPEC, cases, says


def test_the_workflows_name_each_agent_and_its_keys(project):
    spec = SPEC.format(name="other", front="", more="").replace("anthropic-sdk", "langchain")
    project.write(name="other", spec=spec.replace("claude-sonnet-4-6", "gpt-5.4-mini"))
    written = project.cli("ci", "init", "--budget", 2.5, "--action", "team/nightforge@v1", "--json").json
    assert written["secrets"] == ["ANTHROPIC_API_KEY", "OPENAI_API_KEY"]
    night, check = (next(iter(read_yaml(project.root / path)["jobs"].values())) for path in written["files"])
    assert night["strategy"]["matrix"]["agent"] == ["bot", "other"]
    for step in (night["steps"][-1], check["steps"][-1]):
        assert step["uses"] == "team/nightforge@v1" and list(step["env"]) == written["secrets"]
        assert (step["with"]["options"], step["with"]["extras"]) == ("--budget 2.5", "langchain")


def test_a_workflow_that_was_edited_is_not_overwritten(project):
    assert project.cli("ci", "init").code == project.cli("ci", "init").code == 0
    night, check = (project.root / f".github/workflows/nightforge-{name}.yml" for name in ("night", "check"))
    night.write_bytes(night.read_bytes().replace(b"\n", b"\r\n"))
    assert project.cli("ci", "init").code == 0
    night.unlink()
    check.write_text("mine")
    assert "nightforge-check.yml exists" in project.cli("ci", "init").err
    assert (night.exists(), check.read_text()) == (False, "mine")


@pytest.mark.parametrize("options", [("--cron", "nightly"), ("--cron", "0 0 1 * * *"), ("--action", "a/b@c\nrun: x")])
def test_bad_options_write_nothing(project, options):
    done = project.cli("ci", "init", *options)
    assert done.code == 2 and options[0] in done.err and not (project.root / ".github").exists()


def test_a_check_posts_nothing_of_a_suite_that_cannot_be_read(project):
    project.write(
        cases(1, 1, [says("alpha", weight="Hidden")]), spec=project.spec.read_text().replace("polite", "kind")
    )
    done = project.cli("ci", "check", "--base", "HEAD^")
    assert done.code == 2 and "evals cannot be read" in done.out and "evals.json" not in done.out


def test_the_steps_say_what_they_need_outside_a_job(project, monkeypatch):
    monkeypatch.delenv("GITHUB_REPOSITORY", raising=False)
    monkeypatch.delenv("GITLAB_CI", raising=False)
    assert "GITHUB_REPOSITORY is not set" in project.cli("ci", "prepare").err
    assert "Nothing was checked" in project.cli("ci", "comment").err
    assert project.cli("ci", "check", "--base", "origin/main").code == 2
