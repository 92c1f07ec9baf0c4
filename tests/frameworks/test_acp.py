import json
import sys
from pathlib import Path

import pytest
from frameworks.owner import documented, ended

AGENT = Path(__file__).with_name("fake_acp.py").read_text()


@pytest.fixture
def front(owner):
    owner.install("opencode", AGENT)
    (owner.app / "AGENTS.md").write_text("Say beta!\n")
    return documented("ACP agents")


@pytest.mark.parametrize(("scope", "answer"), [("", "reject_once"), ("tool_scope: edit", "allow_once")])
def test_the_spec_reaches_the_agent_within_its_scope(owner, front, scope, answer):
    result = owner.evaluate(front + scope)
    [case] = result["cases"]
    seen = json.loads(case["output"])
    assert seen["file"] == "Say beta!\n" and seen["prompt"][-1] == "Where is parcel 0?"
    assert "Say alpha!" in seen["prompt"][0] and "Say beta!" not in seen["prompt"][0]
    assert "ANTHROPIC_API_KEY" in seen["env"] and "OPENAI_API_KEY" not in seen["env"]
    assert case["tool_calls"] == [{"name": "write", "arguments": {"path": "made.txt"}, "result": answer, "id": "1"}]
    assert result["cost_usd"] == 0.25


def test_a_time_out_ends_the_whole_tree(owner, front, monkeypatch):
    monkeypatch.setattr("nightforge.adapters.client.MOST_UNANSWERED", 1)
    pids = owner.programs / "pids"
    done = owner.attempt(front.replace("opencode acp", f"opencode hang {pids}") + "coding_timeout_seconds: 8")
    assert done.code == 3 and "time-out of 8 s" in done.err
    assert all(ended(int(pid)) for pid in pids.read_text().split())


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("opencode locked", 3, "name its key's variable in coding_env"),
        (f"""[{sys.executable}, -c, "exit('no such flag')"]""", 3, "ended before it answered: no such flag"),
        ("nothing-of-the-kind", 2, "Cannot run nothing-of-the-kind"),
    ],
    ids=["locked", "crash", "missing"],
)
def test_failures_are_explained(owner, front, command, code, message):
    done = owner.attempt(front.replace("opencode acp", command))
    assert done.code == code and message in done.err, done.err
