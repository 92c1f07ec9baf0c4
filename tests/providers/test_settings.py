import json
import sys

import misbehaving as bad
import pytest
from loopback import Use, rule
from workspace import cases, says

SCHEMA = {"type": "object"}
OPTIONS = "reasoning_effort: low\nresponse_format: {type: json_schema, json_schema: {schema: {type: object}}}"
FORMAT = {"type": "json_schema", "schema": SCHEMA}
SENT = {
    "anthropic": {"output_config": {"effort": "low", "format": FORMAT}},
    "chat": {
        "reasoning_effort": "low",
        "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}},
    },
    "responses": {"reasoning": {"effort": "low"}, "text": {"format": FORMAT | {"name": "answer"}}, "store": False},
}
ORDERS = """
from mcp.server import MCPServer
server = MCPServer("orders")
server.tool(name="orders.get")(lambda: "dotted")
server.tool(name="orders_get")(lambda: "plain")
server.run()
"""


@pytest.mark.parametrize(
    ("api", "framework"),
    [*((api, name) for api in SENT for name in (None, "langchain")), ("anthropic", "autogen"), ("chat", "autogen")],
)
def test_effort_and_format_are_sent(project, models, agent, api, framework):
    agent(api, config=OPTIONS, framework=framework)
    assert project.cli("eval", "--json").json["score"] == 100
    assert {key: models.served[0].request.get(key) for key in SENT[api]} == SENT[api]


def test_a_thinking_budget_gets_room_and_a_change_is_not_answered_from_the_cache(project, models, agent):
    for config in ("", "thinking: {type: enabled, budget_tokens: 20000}", "thinking: disabled", "thinking: disabled"):
        agent("anthropic", config=config, evals=cases(1, 0))
        project.cli("eval")
    _, thinking, plain = models.served
    assert thinking.limit > thinking.request["thinking"]["budget_tokens"] == 20_000
    assert (plain.request["thinking"], plain.limit) == ({"type": "disabled"}, 1024)


def test_a_spec_without_the_options_keeps_the_digest_that_histories_hold(project, agent):
    agent("chat", config="temperature: 0.2\nmax_tokens: 99\nlow_effort_model: gpt-5.6-luna")
    project.cli("eval")
    assert project.sql("SELECT DISTINCT spec FROM runs") == [("38466479f1a0996f30946ee2c3e7814f",)]


@pytest.mark.parametrize(
    ("api", "framework", "config", "named"),
    [
        ("chat", None, "top_p: 0.5", "top_p"),
        ("chat", None, "reasoning_effort: lots", "reasoning_effort"),
        ("chat", None, "reasoning_effort: low", "refuses the setting reasoning_effort"),
        ("chat", "langchain", "seed: 1", "seed"),
        ("chat", "crewai", "reasoning_effort: low", "reasoning_effort"),
        ("anthropic", None, "response_format: json_object", "response_format"),
        ("anthropic", None, "max_tokens: 500\nthinking: {type: enabled, budget_tokens: 2000}", "budget_tokens"),
    ],
)
def test_a_setting_that_cannot_be_sent_is_refused_by_name(project, models, agent, api, framework, config, named):
    agent(api, bad.refuses_effort, config=config, framework=framework)
    done = project.cli("eval")
    assert done.code == 2 and named in done.err and not models.served


def test_an_agent_with_its_own_code_gets_any_setting(project, agent):
    (project.root / "own.py").write_text("def answer(spec):\n    return str(spec['model_config'])\n")
    front = "python_function: own.py:answer\ncost_per_run: 0"
    agent("chat", framework="python", front=front, config="top_p: 0.5\nthinking: true")
    assert project.cli("test").out == "{'top_p': 0.5, 'thinking': True}\n"


def test_judge_and_proposer_have_their_own_effort_and_limit(project, models, agent, prefect):
    front = "models: {gpt-5.4-mini: {reasoning_effort: low, max_tokens: 3000}}"
    agent("chat", config="reasoning_effort: none", front=front, evals=cases(4, 0, ["Is kind", says("alpha")]))
    assert project.night(rule("Keep calm."), options=["--proposer-effort", "high"]).code == 0
    sent = {(call.role, call.request["reasoning_effort"], call.limit) for call in models.served if call.role != "probe"}
    assert sent == {("agent", "none", 1024), ("judge", "low", 3000), ("proposer", "high", 3000)}
    project.cli("eval", "--judge-effort", "medium")
    assert models.requests["judge"][-1]["reasoning_effort"] == "medium"


@pytest.mark.parametrize("framework", [None, "langchain", "autogen"])
def test_a_refused_temperature_is_left_out_and_said_once(project, models, agent, caplog, framework):
    agent("chat", bad.refuses_temperature, config="temperature: 0", framework=framework)
    for _ in range(2):
        models.rejected.clear()
        caplog.clear()
        done = project.cli("eval", "--json", "--no-cache")
        assert done.json["score"] == 100 and (done.err + caplog.text).count("takes no temperature") == 1
    assert not models.rejected


def test_a_night_goes_on_without_schema_or_temperature_and_remembers(project, models, agent, prefect):
    evals = cases(8, 0, ["Is kind", says("alpha")])
    agent("chat", bad.refuses_json_schema, bad.refuses_temperature, config="temperature: 0", evals=evals)
    assert project.night(rule("Say alpha.")).code == 0 and "Say alpha." in project.spec.read_text()
    system, briefing = (message["content"] for message in models.requests["proposer"][-1]["messages"])
    assert "temperature" not in system and json.loads(briefing)["model_settings"] == ["max_tokens", "default_model"]
    assert '"enum"' in system and models.requests["proposer"][-1]["response_format"] == {"type": "json_object"}
    models.rejected.clear()
    assert project.cli("eval", "--json", "--no-cache").json["score"] == 100 and not models.rejected


def test_an_alias_of_a_model_that_refuses_max_tokens(project, agent):
    agent("chat", bad.refuses_max_tokens, model="alias")
    assert project.cli("eval", "--json").json["score"] == 100


@pytest.mark.parametrize("behaviour", [bad.takes_tools_only_in_responses, bad.has_only_responses])
def test_tools_move_to_the_responses_api_and_nothing_is_stored(project, models, agent, behaviour):
    (project.root / "tools.py").write_text("def look_up(order: str) -> str:\n    return f'Reply: {order} shipped'\n")
    agent("chat", behaviour, front="python_tools: [tools.py:look_up]", evals=cases(2, 0, [says("A7 shipped")]))
    models.agent = lambda system, prompt: prompt if "shipped" in prompt else Use("look_up", {"order": "A7"})
    assert project.cli("eval", "--json").json["score"] == 100
    assert all(call.request["store"] is False for call in models.served)
    assert "sealed" in json.dumps(models.served[-1].request["input"])


def test_mcp_tools_with_dotted_names(project, models, agent):
    (project.spec.parent / "orders.py").write_text(ORDERS)
    checks = [{"type": "tool_called", "value": "orders.get"}, says("dotted")]
    front = f"mcp_servers: [{{command: {sys.executable} orders.py}}]"
    agent("chat", bad.checks_tool_names, front=front, evals=cases(1, 0, checks))
    first_tool = lambda: Use(models.served[0].request["tools"][0]["function"]["name"], {})  # noqa: E731
    models.agent = lambda system, prompt: first_tool() if "parcel" in prompt else prompt
    assert project.cli("eval", "--json").json["score"] == 100


@pytest.mark.parametrize(
    ("api", "model", "day"), [("chat", "gpt-4o-mini", "2027-01-14"), ("anthropic", "claude-opus-4-5", "2027-01-22")]
)
def test_doctor_knows_a_shutdown_date(project, agent, api, model, day):
    agent(api, model=model)
    assert day in project.cli("doctor").out
    agent(api)
    assert " down on " not in project.cli("doctor").out
