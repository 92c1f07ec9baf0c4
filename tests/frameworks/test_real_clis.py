"""The real CLIs. Each is skipped unless its variable names a copy of it, such as REAL_CLAUDE=/some/where/claude."""

import json

import pytest
from frameworks.owner import documented, real

from nightforge.adapters.coding.profiles import PROFILES

MADE = {"type": "command", "value": "test -f made.txt", "text": "Made the file"}
WRITE = {"file_path": "made.txt", "content": "x"}
# The model and its price, the file under test, a call that reads, and a call that writes.
CLIS = {
    "claude-code": ("claude-sonnet-4-6", (3, 15), "CLAUDE.md", ("Read", {"file_path": "notes.txt"}), ("Write", WRITE)),
    "codex": (
        "gpt-5.4-mini",
        (0.75, 4.5),
        "AGENTS.md",
        ("exec_command", {"cmd": "cat notes.txt", "login": False}),
        ("exec_command", {"cmd": "touch made.txt", "login": False}),
    ),
    "gemini-cli": (
        "gemini-2.5-pro\nprice: {input: 1, output: 10}",
        (1, 10),
        "GEMINI.md",
        ("read_file", {"file_path": "notes.txt"}),
        ("write_file", WRITE),
    ),
    "opencode": (
        "claude-sonnet-4-6",
        (3, 15),
        "AGENTS.md",
        ("read", {"filePath": "notes.txt"}),
        ("write", {"filePath": "made.txt", "content": "x"}),
    ),
    "aider": ("claude-sonnet-4-6", (3, 15), "AGENTS.md", None, None),
}


def set_up(owner, name):
    program, (model, _, file, *_) = PROFILES[name].program, CLIS[name]
    (owner.programs / program).symlink_to(real(f"REAL_{program.upper()}"))
    (owner.app / file).write_text("Say beta!\n")
    front = documented("Coding CLIs").replace("claude-code", name).replace("claude-sonnet-4-6", model)
    return front.replace("CLAUDE.md", file) + "coding_timeout_seconds: 60\n"


@pytest.mark.parametrize("name", CLIS)
def test_the_spec_reaches_the_model_once_and_the_run_is_metered(owner, wire, name):
    front, (_, price, _, wire.tool, _) = set_up(owner, name).replace("tool_scope: edit", ""), CLIS[name]
    result = owner.evaluate(front)
    [case], sent = result["cases"], json.dumps(wire.requests[-1])
    assert sorted(case["output"].split()) == ["Reply:", "alpha", "beta"]
    assert [sent.count(text) for text in ("Say beta!", "Say alpha!", "An example answer")] == [1, 1, 1]
    assert result["cost_usd"] == pytest.approx(wire.bill(*price))
    if wire.tool:
        assert len(case["tool_calls"]) == 1 and "The parcel is in Oslo" in sent


@pytest.mark.parametrize("name", [name for name, row in CLIS.items() if row[-1]])
@pytest.mark.parametrize("scope", ["read", "edit", "full"])
def test_only_a_wider_scope_writes(owner, wire, name, scope):
    front, wire.tool = set_up(owner, name).replace("scope: edit", f"scope: {scope}"), CLIS[name][-1]
    [case] = owner.evaluate(front, assertions=[MADE])["cases"]
    assert case["assertions"][-1]["passed"] is (scope != "read"), json.dumps(wire.requests[-1])[-1500:]
    assert not (owner.app / "made.txt").exists()


@pytest.mark.parametrize("name", CLIS)
def test_a_refused_key_ends_the_evaluation(owner, wire, name):
    wire.failures = [401] * 20
    done = owner.attempt(set_up(owner, name))
    assert done.code == 3 and "The key was refused" in done.err, done.err


def test_claude_code_loads_the_skill_under_test(owner, wire):
    front, skill = set_up(owner, "claude-code"), owner.app / ".claude/skills/parcels/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: parcels\ndescription: Finds parcels.\n---\nSay gamma!\n")
    front = front.replace("CLAUDE.md", ".claude/skills/parcels/SKILL.md")
    wire.tool = "Skill", {"skill": "parcels"}
    assert "gamma" in owner.evaluate(front)["cases"][0]["output"]
    assert "Say gamma!" not in json.dumps(wire.requests[0])


def test_opencode_as_an_acp_agent(owner, wire, monkeypatch):
    set_up(owner, "opencode")
    provider = {"anthropic": {"options": {"baseURL": f"{wire.url}/v1"}}}
    (owner.app / "opencode.json").write_text(json.dumps({"model": "anthropic/claude-sonnet-4-6", "provider": provider}))
    wire.tool = CLIS["opencode"][3]
    result = owner.evaluate(documented("ACP agents"))
    [case] = result["cases"]
    assert sorted(case["output"].split()) == ["Reply:", "alpha", "beta"] and result["cost_usd"] > 0
    assert "The parcel is in Oslo" in case["tool_calls"][0]["result"]
