"""The real CrewAI, in the interpreter that CREWAI_PYTHON names."""

import json

import pytest
from frameworks.owner import documented, ended, real

TOOLS = """
import os, pathlib, subprocess

def look_up(order: str) -> str:
    "Hangs the first time."
    note = pathlib.Path("pids")
    if not note.exists():
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        note.write_text(f"{os.getpid()} {child.pid}")
        child.wait()
    print("a tool's chatter")
    return str(os.getpid())
"""


@pytest.fixture
def front(owner, monkeypatch, tmp_path_factory):
    python = real("CREWAI_PYTHON")
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    return documented("CrewAI").replace(".crew/bin/python", python)


def test_the_spec_reaches_the_model_with_tools_and_usage(owner, wire, front):
    wire.tool, wire.failures = ("look_up", {"order": "A1"}), [429]
    result = owner.evaluate(front, "--concurrency", 3, word="beta", cases=6)
    assert (result["score"], result["calls"], len(wire.requests)) == (100, 7, 12)
    assert result["cost_usd"] == pytest.approx(wire.bill(0.75, 4.5))
    for case in result["cases"]:
        assert [(c["name"], c["arguments"], c["result"]) for c in case["tool_calls"]] == [(*wire.tool, "A1 is in Oslo")]
    sent = json.dumps(wire.requests[-1])
    assert all(text in sent for text in ("Support agent", "in one reply", "for years", "An example answer"))


def test_anthropic_and_a_refused_key(owner, wire, front):
    front = front.replace("gpt-5.4-mini", "claude-sonnet-4-6")
    result = owner.evaluate(front)
    assert result["cases"][0]["output"] == "Reply: hello alpha"
    assert result["cost_usd"] == pytest.approx(wire.bill(3, 15))
    wire.failures = [401]
    done = owner.attempt(front)
    assert done.code == 3 and "Check ANTHROPIC_API_KEY" in done.err


def test_a_time_out_ends_the_tree_and_one_new_worker_serves_the_rest(owner, wire, front):
    (owner.folder / "tools.py").write_text(TOOLS)
    wire.tool = "look_up", {"order": "A1"}
    result = owner.evaluate(front, "--timeout", 8, "--concurrency", 1, cases=3)
    [worker] = {int(case["tool_calls"][0]["result"]) for case in result["cases"]}
    first, child = map(int, (owner.project.root / "pids").read_text().split())
    assert worker != first and all(map(ended, (first, child, worker)))
