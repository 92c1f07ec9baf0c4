import os
import shutil
import subprocess
import sys

import duckdb
from workspace import COMMAND


def test_init_starts_git_and_its_agent_runs(project):
    shutil.rmtree(project.root / ".git")
    shutil.rmtree(project.root / "agents")
    assert project.cli("init", "agents/My Bot").code == 0
    assert project.git("status", "--porcelain") == ""
    assert project.git("log", "--format=%s") == "Add the agent My-Bot"
    result = project.cli("eval", "--agent", "My-Bot", "--json").json
    assert (result["score"], result["calls"]) == (100, 32)
    assert project.cli("doctor").code == 0


def test_init_takes_the_provider_with_a_key_and_overwrites_nothing(project, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    (project.root / "staged.txt").write_text("mine")
    project.git("add", "staged.txt")
    assert project.cli("init", "agents/new", "--json").json["model"].startswith("gpt")
    assert project.git("status", "--porcelain") == "A  staged.txt"
    before = project.spec.read_text()
    assert project.cli("init", "agents/bot").code == 2 and project.spec.read_text() == before
    assert "Several agents fit" in project.cli("eval").err


def test_doctor_names_the_fault_and_its_remedy(project, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    project.spec.write_text(project.spec.read_text() + "more")
    done = project.cli("doctor")
    assert done.code == 1 and "Set ANTHROPIC_API_KEY" in done.out and "git add agents/bot/AGENT.md" in done.out


def test_the_demo_leaves_a_strangers_folder_alone(project):
    (project.root / "nightforge-demo").mkdir()
    (project.root / "nightforge-demo/mine.txt").write_text("x")
    assert project.cli("demo").code == 2 and os.listdir("nightforge-demo") == ["mine.txt"]  # noqa: PTH208


def test_quick_commands_load_no_prefect(project):
    for command in (["eval"], ["history"], ["--help"]):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", *COMMAND[1:], *command], capture_output=True, text=True
        )
        loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert done.returncode == 0 and not loaded & {"prefect", "openai", "torch"}


def test_a_newer_history_is_refused_untouched(project):
    project.cli("test")
    with duckdb.connect(project.root / ".nightforge/history.duckdb") as connection:
        connection.execute("UPDATE schema_version SET version = 99")
    done = project.cli("history")
    assert done.code == 2 and "newer Nightforge" in done.err


def test_a_spec_that_cannot_be_read_as_saved_names_the_cause(project):
    text = project.spec.read_text() + "café"
    for data, cause in [(text.replace("\n", "\r").encode(), "CR alone"), (text.encode("utf-16"), "not UTF-8")]:
        project.spec.write_bytes(data)
        done = project.cli("eval")
        assert done.code == 2 and cause in done.err
