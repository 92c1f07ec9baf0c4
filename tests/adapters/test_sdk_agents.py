import json
import re
import sys
from pathlib import Path

import pytest
from loopback import Use
from workspace import cases, says

TOOLS = 'def look_up(order: str) -> dict:\n    """Where an order is."""\n    return {"state": f"{order} shipped"}\n'
ORDERS = """
from mcp.server import MCPServer
server = MCPServer("orders")

@server.tool()
def refund(order: str) -> str:
    return f"{order} refunded"

server.run()
"""
NO_MCP = ("  - command: python orders.py", "")


def test_azure(project, models, documented, monkeypatch):
    documented("azure-openai", cases(1, 0), swap=("https://my-resource.openai.azure.com", models.url))
    assert "Set AZURE_OPENAI_API_KEY" in project.cli("eval").err
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-test-key")
    assert project.cli("eval", "--json").json["cost_usd"] > 0
    assert models.paths == ["/openai/deployments/gpt-5.4-mini/chat/completions"]
    assert "Be polite" in models.requests["agent"][0]["messages"][0]["content"]


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "openai:gpt-5.4-mini"])
def test_python_and_mcp_tools_are_called_recorded_and_asserted(project, models, documented, model):
    look_up = {"name": "look_up", "arguments": {"order": "A7"}}
    assertions = [
        {"type": "tool_order", "value": [look_up, "refund"]},
        {"type": "tool_order", "value": ["refund", "look_up"]},
        {"type": "tool_called", "value": {"name": "refund", "arguments": {"order": "B1"}}},
        {"type": "tool_called", "value": "delete", "negate": True},
        {"type": "cost", "value": 1e-9},
        says("A7 refunded"),
    ]
    documented(
        "anthropic-sdk",
        cases(1, 0, assertions),
        {"tools.py": TOOLS, "orders.py": ORDERS},
        ("python o", f"{sys.executable} o"),
    )
    project.spec.write_text(project.spec.read_text().replace("claude-sonnet-4-6", model))
    script = [Use("look_up", {"wrong": 1}), Use(**look_up), Use("refund", {"order": "A7"})]
    models.agent = lambda system, prompt: script.pop(0) if script else prompt
    result = project.cli("eval", "--json").json
    assert "error" not in result, result
    (run,) = result["cases"]
    assert [verdict["passed"] for verdict in run["assertions"]] == [True, False, False, True, False, True]
    assert [call["result"][:6] for call in run["tool_calls"]] == ["Error:", '{"stat', "A7 ref"] and result["calls"] == 4
    assert "Where an order is." in json.dumps(models.requests["agent"][0]["tools"])


def test_the_tool_loop_is_bounded(project, models, documented):
    documented("anthropic-sdk", cases(1, 0), {"tools.py": TOOLS}, NO_MCP)
    models.agent = lambda system, prompt: Use("look_up", {"order": "A7"})
    done = project.cli("eval")
    assert (done.code, models.calls) == (0, 9) and "max_tool_rounds" in done.out and "1 failed" in done.out


def test_the_manuals_suite_with_turns_variables_and_shared_assertions(project, models, documented):
    documented("anthropic-sdk", files={"tools.py": TOOLS}, swap=NO_MCP)
    project.suite.write_text(
        re.findall(r"```json\n(.*?)```", (Path(__file__).parents[2] / "docs/evals.md").read_text(), re.S)[1]
    )
    project.spec.write_text(project.spec.read_text().replace("questions.", "about {order}."))
    models.agent = lambda system, prompt: Use("look_up", {"order": "A7"}) if "Where" in prompt else prompt
    result = project.cli("eval", "--json").json
    assert (result["score"], len(result["cases"][0]["assertions"])) == (100, 3)
    second = models.requests["agent"][1]
    assert [m["role"] for m in second["messages"]] == ["user", "assistant", "user"]
    assert "about A7." in second["system"][0]["text"] and second["messages"][-1]["content"] == "Where is order A7?"


def test_scripted_turns_cost_no_call_files_follow_the_prompt_and_variables_stay_text(project, models):
    (project.spec.parent / "note.txt").write_text("From the file")
    case = {
        "turns": ["Hi", {"role": "assistant", "content": "Yes?"}, "Read {{name}}"],
        "vars": {"name": "$(touch owned) (a{{name}}"},
        "files": ["note.txt"],
        "assertions": [
            {"type": "regex", "value": "^Read {{name}}"},
            {"type": "command", "value": "test '{{name}}' = '{''{name}}'"},
        ],
    }
    project.write([case])
    models.agent = lambda system, prompt: prompt
    result = project.cli("eval", "--json").json
    assert (result["score"], result["calls"]) == (100, 1) and "From the file" in result["cases"][0]["output"]


@pytest.mark.local
def test_similarity_with_a_real_embedder(project, models):
    texts = ["The customer was billed two times.", "Penguins live in the south."]
    project.write(cases(1, 0, [{"type": "similar", "value": text, "threshold": 0.6} for text in texts]))
    models.agent = lambda system, prompt: "We charged the client twice."
    assert [verdict["passed"] for verdict in project.cli("eval", "--json").json["cases"][0]["assertions"]] == [
        True,
        False,
    ]
