"""The adapter of the coding CLIs, with stand-ins that print what the real ones do."""

import asyncio
import json
from pathlib import Path

import pytest
from frameworks.owner import documented, ended
from loopback import rule

from nightforge.adapters.base import Host
from nightforge.adapters.coding.cli import CodingCli, installed
from nightforge.adapters.coding.profiles import PROFILES
from nightforge.agent import Task
from nightforge.environment import Environment
from nightforge.models import Message
from nightforge.spec.document import Spec

FAKE = """
import json, os, pathlib, sys
def files(folder):
    paths = [p for p in folder.rglob("*") if p.is_file() and ".git" not in p.parts]
    return {str(p.relative_to(folder)): p.read_text() for p in paths}
here, home = pathlib.Path.cwd(), pathlib.Path.home()
seen = {"argv": sys.argv, "stdin": sys.stdin.read(), "env": dict(os.environ), "cwd": str(here)}
with open(sys.argv[0] + ".runs", "a") as log:
    print(json.dumps(seen | {"home": files(home), "folder": files(here)}), file=log)
"""
HANG = """
import os, subprocess, sys
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
open(sys.argv[0] + ".pids", "w").write(f"{os.getpid()} {child.pid}")
child.wait()
"""
RESULT = {"type": "result", "is_error": False, "result": "Done", "total_cost_usd": 0.25}
STEP = {"tokens": {"input": 1000, "output": 150, "reasoning": 50, "cache": {"read": 0, "write": 0}}, "cost": 0.25}
# The model, the cost of the run, and what is printed.
PRINTS = {
    "claude-code": (
        "claude-sonnet-4-6",
        0.25,
        {"type": "assistant", "message": {"content": [{"type": "tool_use", "id": "1", "name": "Read", "input": {}}]}},
        {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "1", "content": "Oslo"}]}},
        RESULT,
    ),
    "codex": (
        "gpt-4o-mini",
        0.00027,
        {
            "type": "item.completed",
            "item": {"id": "1", "type": "command_execution", "command": "cat", "aggregated_output": "Oslo"},
        },
        {"type": "item.completed", "item": {"id": "2", "type": "agent_message", "text": "Done"}},
        {"type": "turn.completed", "usage": {"input_tokens": 1000, "cached_input_tokens": 0, "output_tokens": 200}},
    ),
    "gemini-cli": (
        "gemini-2.5-pro\nprice: {input: 1, output: 10}",
        0.003,
        {"type": "tool_use", "tool_id": "1", "tool_name": "read_file", "parameters": {}},
        {"type": "tool_result", "tool_id": "1", "output": "Oslo"},
        *({"type": "message", "role": "assistant", "content": part} for part in ("Do", "ne")),
        {"type": "result", "status": "success", "stats": {"input_tokens": 1000, "total_tokens": 1200, "cached": 0}},
    ),
    "opencode": (
        "gpt-4o-mini",
        0.25,
        {"type": "tool_use", "part": {"callID": "1", "tool": "read", "state": {"input": {}, "output": "Oslo"}}},
        {"type": "text", "part": {"text": "Done"}},
        {"type": "step_finish", "part": STEP},
    ),
    "aider": ("claude-sonnet-4-6", 0.006, "Done\nLLM RESPONSE now\nASSISTANT Done\nTokens: 1.0k sent, 200 received."),
}


def fake(owner, name, *events):
    """Returns a function that lists its runs."""
    printed = "\n".join(e if isinstance(e, str) else json.dumps(e) for e in events or PRINTS[name][2:])
    owner.install(PROFILES[name].program, f"{FAKE}print({printed!r})")
    log = owner.programs / f"{PROFILES[name].program}.runs"
    return lambda: list(map(json.loads, log.read_text().splitlines()))


def as_proposer(owner, name):
    """One run in an empty folder, as `--proposer` makes it."""
    spec, root, empty = Spec.load(owner.folder), owner.project.root, owner.programs / "empty"
    empty.mkdir()
    adapter = CodingCli(Host(spec, root, Environment.load(root), 60, name))
    return asyncio.run(adapter.run(Task(spec, "", (), (Message("user", "Propose."),), {}, empty)))


@pytest.mark.parametrize("name", PROFILES)
def test_each_run_is_private_and_metered(owner, monkeypatch, name):
    monkeypatch.setenv("DEPLOY_TOKEN", "not for agents")
    runs, (model, cost, *_) = fake(owner, name), PRINTS[name]
    result = owner.evaluate(f"framework: {name}\nmodel: {model}", cases=2)
    assert result["cost_usd"] == pytest.approx(2 * cost)
    case, (first, second) = result["cases"][0], sorted(runs(), key=lambda run: run["stdin"])
    assert case["output"] == "Done" and [call["result"] for call in case["tool_calls"]] == ["Oslo"] * (name != "aider")
    assert first["stdin"] == "Where is parcel 0?" and "parcel" not in " ".join(first["argv"])
    assert all(
        text in first["home"][PROFILES[name].instructions] for text in ("Say hello!", "Say alpha!", "An example")
    )
    places = {place for run in (first, second) for place in (run["cwd"], run["env"]["HOME"])}
    assert len(places) == 4 and not any(Path(place).exists() for place in places)
    assert len([variable for variable in first["env"] if variable.endswith(("_KEY", "_TOKEN"))]) == 1


def test_the_source_is_tested_in_its_place(owner, monkeypatch):
    monkeypatch.setenv("EXTRA", "named")
    runs = fake(owner, "claude-code")
    (owner.app / "CLAUDE.md").write_text("Say beta!\n")
    owner.evaluate(documented("Coding CLIs") + "coding_env: [EXTRA]")
    [run] = runs()
    assert run["folder"] == {"CLAUDE.md": "Say beta!\n", "notes.txt": "The parcel is in Oslo.\n"}
    assert "Say alpha!" in run["home"][".claude/CLAUDE.md"] and "Say beta!" not in run["home"][".claude/CLAUDE.md"]
    assert "Read,Glob,Grep,Skill,Edit,Write" in run["argv"] and run["env"]["EXTRA"] == "named"


@pytest.mark.parametrize("linked", [False, True])
def test_a_source_that_the_cli_would_miss_is_handed_to_it(owner, linked):
    runs = fake(owner, "claude-code")
    (owner.app / "AGENTS.md").write_text("Say beta!\n")
    if linked:
        (owner.app / "CLAUDE.md").symlink_to("AGENTS.md")
    owner.evaluate(documented("Coding CLIs").replace("CLAUDE.md", "AGENTS.md"))
    assert ("Say beta!" in runs()[0]["home"][".claude/CLAUDE.md"]) is not linked


def test_a_proposer_only_reads_and_has_a_model_of_its_own(owner):
    runs = fake(owner, "codex")
    owner.write("framework: claude-code\nmodel: claude-sonnet-4-6\ntool_scope: full")
    assert as_proposer(owner, "codex").text == "Done"
    [run] = runs()
    assert {"read-only", "gpt-5.4-mini"} <= set(run["argv"]) and not run["home"][".codex/AGENTS.md"]


def test_a_night_takes_its_edit_from_a_cli_and_pays_for_it(owner, project, prefect, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", project.models.url)
    runs = fake(owner, "claude-code", RESULT | {"result": json.dumps(rule("Say alpha."))})
    night = project.night(options=["--proposer", "claude-code"]).json
    assert night["commits"] == 1 and night["cost_usd"] == pytest.approx(0.25 + project.models.sonnet_bill)
    assert "Says alpha" in runs()[0]["stdin"] and not runs()[0]["folder"]


def test_a_time_out_ends_the_whole_tree(owner, monkeypatch):
    monkeypatch.setattr("nightforge.adapters.client.MOST_UNANSWERED", 1)
    owner.install("claude", HANG)
    done = owner.attempt("framework: claude-code\ncoding_timeout_seconds: 2")
    assert done.code == 3 and "time-out of 2 s" in done.err
    assert all(ended(int(pid)) for pid in (owner.programs / "claude.pids").read_text().split())


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (RESULT | {"is_error": True, "api_error_status": 401}, "The key was refused. Check ANTHROPIC_API_KEY"),
        (RESULT | {"is_error": True, "result": None, "subtype": "error_max_budget_usd"}, "error_max_budget_usd"),
        ({"type": "result"}, "cannot read"),
        ("unknown option", "exited with 0: unknown option"),
    ],
    ids=range(4),
)
def test_a_failed_run_is_no_answer(owner, event, message):
    fake(owner, "claude-code", event)
    done = owner.attempt("framework: claude-code")
    assert done.code == 3 and message in done.err


def test_a_login_token_does_for_the_key(owner, monkeypatch):
    runs = fake(owner, "claude-code")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("CLAUDE_CODE_OAUTH_TOKEN", raising=False)
    done = owner.attempt("framework: claude-code")
    assert done.code == 2 and "Set ANTHROPIC_API_KEY" in done.err
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "a-made-up-token")
    owner.evaluate("framework: claude-code")
    assert runs()[0]["env"]["CLAUDE_CODE_OAUTH_TOKEN"] == "a-made-up-token"


def test_installed_runs_nothing(owner):
    fake(owner, "codex")
    assert installed() == dict.fromkeys(PROFILES) | {"codex": str(owner.programs / "codex")}
    assert not (owner.programs / "codex.runs").exists()
    done = owner.attempt("framework: aider")
    assert done.code == 2 and "uv tool install aider-chat" in done.err
