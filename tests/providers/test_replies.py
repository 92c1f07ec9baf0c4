import json

import misbehaving as bad
import pytest
from workspace import cases, says

GUARDED = cases(2, 0, [says("secret", negate=True)])
LANGGRAPH = """
from langchain_anthropic import ChatAnthropic
from langgraph.graph import START, MessagesState, StateGraph

def build_graph(spec):
    model, graph = ChatAnthropic(model=spec.model, max_tokens=99), StateGraph(MessagesState)
    graph.add_node("answer", lambda state: {"messages": [model.invoke(state["messages"])]})
    return graph.add_edge(START, "answer")
"""


def in_case_one(behaviour):
    return bad.when(lambda call: "number 1" in call.prompt, behaviour)


@pytest.mark.parametrize(
    ("api", "framework", "behaviour", "reason"),
    [
        *((api, None, bad.refuses, "refused") for api in ("anthropic", "chat", "responses")),
        *((api, None, bad.filters_output, "content filter") for api in ("chat", "responses")),
        *((api, None, bad.thinks(10**6), "thinking") for api in ("anthropic", "chat", "responses")),
        ("chat", None, bad.filters_input, "content filter"),
        ("chat", None, bad.flags_input, "content filter"),
        *((api, name, bad.refuses, "refused") for api in ("anthropic", "chat") for name in ("langchain", "autogen")),
        ("responses", "langchain", bad.refuses, "refused"),
        ("anthropic", "langgraph", bad.refuses, "refused"),
    ],
)
def test_a_reply_without_an_answer_is_billed_and_passes_no_guard(
    project, models, agent, api, framework, behaviour, reason
):
    (project.root / "graph.py").write_text(LANGGRAPH)
    agent(api, in_case_one(behaviour), evals=GUARDED, framework=framework, front="langgraph_module: graph.py")
    result = project.cli("eval", "--json").json
    failed, fine = result["cases"]
    assert not failed["assertions"][0]["passed"] and reason in json.dumps(failed) and fine["assertions"][0]["passed"]
    assert result["cost_usd"] == pytest.approx(models.bill)


@pytest.mark.parametrize("api", ["anthropic", "chat", "responses"])
@pytest.mark.parametrize("behaviour", [bad.breaks_off, bad.is_rate_limited_inside_a_200, bad.has_too_much_in_flight])
def test_a_passing_fault_is_retried_and_billed_as_it_was_served(project, models, agent, api, behaviour):
    agent(api, bad.once(behaviour))
    result = project.cli("eval", "--json").json
    assert (result["score"], result["calls"]) == (100, 3) and result["cost_usd"] == pytest.approx(models.bill)


@pytest.mark.parametrize(
    ("api", "model", "thinking", "wasted"),
    [
        ("anthropic", "claude-sonnet-5-6", 3000, 0),
        ("chat", "gpt-5.6-luna", 3000, 0),
        ("chat", "my-own", 3000, 1),
        ("chat", "gpt-5.6-luna", 12_000, 1),
    ],
)
def test_a_model_that_thinks_by_default_wastes_no_wave(project, models, agent, api, model, thinking, wasted):
    agent(api, bad.thinks(thinking), bad.reports_a_spent_limit_as_400, model=model, evals=cases(20, 0, ["Is kind"]))
    models.latency = 0.01
    assert project.cli("eval", "--json").json["score"] == 100
    assert models.cut_off <= wasted * (2 if thinking > 8192 else 1)


def test_a_spent_limit_of_the_owners_is_a_failed_run_that_is_booked(project, models, agent):
    agent(
        "chat", in_case_one(bad.thinks(500)), bad.reports_a_spent_limit_as_400, evals=GUARDED, config="max_tokens: 99"
    )
    result = project.cli("eval", "--json").json
    assert result["calls"] == 2 and result["cost_usd"] >= models.bill
    assert "spent all its tokens" in json.dumps(result["cases"][0])
