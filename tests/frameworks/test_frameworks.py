"""The real frameworks, in this process, against a model server on loopback."""

import json
import sys

import pytest
from frameworks.owner import documented

SONNET, MINI = (3, 15), (0.75, 4.5)
AGENTS = {
    "langchain": (documented("LangChain"), SONNET),
    "langchain openai": ("framework: langchain\nmodel: gpt-5.4-mini", MINI),
    "langgraph": (documented("LangGraph"), MINI),
    "autogen": (documented("AutoGen"), MINI),
    "autogen anthropic": ("framework: autogen\nmodel: claude-sonnet-4-6", SONNET),
    "pydantic-ai": (documented("Pydantic AI"), MINI),
    "openai-agents": (documented("OpenAI Agents SDK"), MINI),
}
BUILT_IN = [name for name, (front, _) in AGENTS.items() if "python_function" not in front]
ONE_CALL = ["langchain", "autogen"]
TWO_MODELS = """
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

@tool
def look_up(order: str) -> str:
    "Where an order is."
    return f"{order} is in Oslo"

def make(spec):
    assert spec["system_prompt"] == spec.system_prompt == "Say hello!" and not hasattr(spec, "nothing")
    small = ChatOpenAI(model="gpt-5.4-mini", max_retries=0).bind_tools([look_up])
    large = ChatAnthropic(model="claude-sonnet-4-6", max_retries=0)
    graph = StateGraph(MessagesState).add_edge(START, "plan")
    return graph.add_sequence([
        ("plan", lambda state: {"messages": [small.invoke(state["messages"])]}),
        ("tools", ToolNode([look_up])),
        ("write", lambda state: {"messages": [large.invoke([("system", spec.constraints), *state["messages"]])]}),
    ])
"""


@pytest.mark.parametrize("name", AGENTS)
def test_an_edit_reaches_the_model_and_usage_is_metered(owner, wire, name):
    front, price = AGENTS[name]
    before = owner.evaluate(front, cases=2)
    assert (before["score"], before["cases"][0]["output"]) == (0, "Reply: hello alpha")
    assert (before["calls"], len(wire.requests)) == (2, 2)
    assert before["cost_usd"] == pytest.approx(wire.bill(*price))
    assert owner.evaluate(front, word="beta")["score"] == 100
    assert "Where is parcel 0?" in json.dumps(wire.requests[-1])
    assert name == "pydantic-ai" or "An example answer" in json.dumps(wire.requests[-1])


@pytest.mark.parametrize("name", BUILT_IN)
def test_nightforge_alone_retries(owner, wire, name):
    wire.failures = [500]
    result = owner.evaluate(AGENTS[name][0])
    assert (result["calls"], len(wire.requests)) == (2, 1)
    assert result["cost_usd"] == pytest.approx(wire.bill(*AGENTS[name][1]))


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_refused_key_ends_the_evaluation(owner, wire, name):
    wire.failures = [401]
    done = owner.attempt(AGENTS[name][0])
    assert done.code == 3 and "The key was refused" in done.err


@pytest.mark.parametrize("framework", ONE_CALL)
def test_the_cap_is_hard_for_one_call(owner, wire, framework):
    front = f"framework: {framework}\nmodel: claude-sonnet-4-6"
    limit = "\n## [MODEL_CONFIG]\nmax_tokens: 300\ntemperature: 0.2\n<!-- END_MODEL_CONFIG -->\n"
    assert owner.attempt(front, "--budget", 0.004, more=limit).code == 3 and not wire.requests
    owner.evaluate(front, "--budget", 0.01, more=limit)
    assert wire.requests[0]["max_tokens"] == 300 and "temperature" not in wire.requests[0]


@pytest.mark.parametrize("framework", ONE_CALL)
def test_a_server_of_ones_own_gets_a_limit_and_no_key(owner, wire, framework):
    front = f"framework: {framework}\nmodel: llama3:8b\nbase_url: {wire.url}/v1\nprice: {{input: 1, output: 2}}"
    assert owner.evaluate(front)["cost_usd"] == pytest.approx(wire.bill(1, 2))
    assert (wire.keys, wire.requests[0]["max_tokens"]) == (["Bearer none"], 4096)


@pytest.mark.parametrize("framework", ONE_CALL)
def test_azure(owner, wire, monkeypatch, framework):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure-test-key")
    result = owner.evaluate(f"framework: {framework}\nmodel: azure:gpt-5.4-mini\nazure_endpoint: {wire.url}")
    assert result["cost_usd"] > 0 and wire.keys == ["azure-test-key"]


def test_a_graph_reports_each_model_and_tool(owner, wire):
    (owner.folder / "two.py").write_text(TWO_MODELS)
    wire.tool = "look_up", {"order": "A1"}
    result = owner.evaluate("framework: langgraph\nlanggraph_module: two.py\nlanggraph_build_fn: make")
    [case], each = result["cases"], [wire.bill(*price) / 2 for price in (MINI, SONNET)]
    assert case["output"] == "Reply: alpha" and result["cost_usd"] == pytest.approx(sum(each))
    assert [(c["name"], c["arguments"], c["result"]) for c in case["tool_calls"]] == [(*wire.tool, "A1 is in Oslo")]


def test_a_graph_finds_its_key_in_dotenv_and_is_not_traced(owner, wire, monkeypatch):
    from langsmith.utils import get_env_var

    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("LANGSMITH_TRACING", "true")
    monkeypatch.setenv("LANGSMITH_ENDPOINT", wire.url)
    get_env_var.cache_clear()
    (owner.project.root / ".env").write_text("OPENAI_API_KEY=from-the-file\n")
    graph, check = owner.folder / "graph.py", "assert not __import__('langsmith').utils.tracing_is_enabled()"
    graph.write_text(graph.read_text().replace("        return {", f"        {check}\n        return {{"))
    owner.evaluate(documented("LangGraph"))
    get_env_var.cache_clear()
    assert wire.keys == ["Bearer from-the-file"]


def test_autogen_reports_its_tools(owner, wire):
    wire.tool = "look_up", {"order": "A1"}
    result = owner.evaluate(documented("AutoGen"))
    [case] = result["cases"]
    assert case["output"] == "Reply: hello alpha" and len(wire.requests) == 2
    assert result["cost_usd"] == pytest.approx(wire.bill(*MINI))
    assert [(c["name"], c["arguments"], c["result"]) for c in case["tool_calls"]] == [(*wire.tool, "A1 is in Oslo")]


def test_autogen_takes_the_entry_for_the_specs_model(owner, wire, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", "gateway-secret")
    entry = f"{{model: gpt-5.4-mini, base_url: '{wire.url}/v1', api_key: '${{GATEWAY_KEY}}'}}"
    owner.evaluate(f"framework: autogen\nmodel: gpt-5.4-mini\nautogen_config_list: [{{model: gpt-4o}}, {entry}]")
    assert (wire.keys, wire.requests[0]["model"]) == (["Bearer gateway-secret"], "gpt-5.4-mini")


@pytest.mark.parametrize(
    ("front", "missing", "message"),
    [
        (documented("LangChain"), "langchain_anthropic", 'pip install ".[langchain]"'),
        (documented("LangGraph"), "langgraph", 'pip install ".[langgraph]"'),
        (documented("AutoGen"), "autogen_agentchat", 'pip install ".[autogen]"'),
        (documented("ACP agents"), "acp", 'pip install ".[acp]"'),
        ("framework: crewai\nmodel: gpt-5.4-mini", None, 'pip install "crewai[anthropic]"'),
        ("framework: crewai\ncrewai_python: nowhere/python", None, "Cannot run nowhere/python"),
        ("framework: langgraph", None, "langgraph_module"),
        ("framework: langgraph\nlanggraph_module: nowhere", None, "cannot load nowhere"),
        ("framework: autogen\nmodel: local:some/model", None, "autogen cannot call local:some/model"),
        ("framework: autogen\nautogen_config_list: [{model: m, api_key: '${UNSET}'}]", None, "needs UNSET"),
    ],
    ids=range(10),
)
def test_what_is_missing_is_named(owner, monkeypatch, front, missing, message):
    (owner.app / "AGENTS.md").write_text("Say hello!")
    if missing:
        monkeypatch.setitem(sys.modules, missing, None)
    done = owner.attempt(front)
    assert done.code == 2 and message in done.err
