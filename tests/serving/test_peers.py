"""Delegation, discovery and trust."""

import asyncio
import json
import os
import shutil
import threading

import httpx2
import openai
import pytest
from loopback import Raw, Use, obedient, rule
from workspace import SPEC, cases, eventually, says

import nightforge
from nightforge.night.fleet import Fleet

pytestmark = pytest.mark.slow

REMOTE = "---\nagent_id: far\nframework: a2a\n{}\n---\n"


def asks(project, name, callee, front=""):
    """An agent that passes each request on, and repeats the answer."""
    spec = SPEC.format(name=name, front=front, more="").replace("You answer questions.", f"You ask {callee}.")
    project.write(name=name, spec=spec)


def delegating(system, prompt):
    callee = system.partition("You ask ")[2].partition(".")[0]
    if callee and not prompt.startswith(("Reply", "Error")):
        return Use("ask_agent", {"agent": callee, "prompt": prompt})
    return prompt if callee else obedient(system, prompt)


def verse(project, *edges):
    (project.root / "AGENT_VERSE.md").write_text("\n".join(edges))
    project.commit()
    project.models.agent = delegating


def receipts(project, name):
    lines = (project.root / f".nightforge/receipts/{name}/served.jsonl").read_text().splitlines()
    return [json.loads(line)["facts"] for line in lines]


def join(project, served, *options):
    (project.root / ".git/invitation").write_text(served.grant(*options, verb="invite") + "\r\n")
    return project.cli("peer", "add", "--invitation-file", ".git/invitation", "--prefix", "their-", "--json")


def test_a_callee_answers_within_the_callers_budget_with_linked_receipts(project, serve):
    asks(project, "front", "bot", "request_budget_usd: 0.065\n")
    verse(project, "front --> bot")
    served = serve("front")
    token = served.grant("--agent", "front")
    reply = served.chat(model="front", token=token, max_tokens=100)
    assert reply.choices[0].message.content == "Reply:"
    with pytest.raises(openai.PermissionDeniedError):
        served.chat(model="bot", token=token)
    hidden = project.cli("tasks", "list", "--json").json["tasks"][-1]
    assert hidden["agent_id"] == "bot" and served.http("GET", f"/v1/tasks/{hidden['id']}", token).status_code == 404
    served.stop()
    (outer,), (inner,) = receipts(project, "front"), receipts(project, "bot")
    assert outer["asked"] == [{"agent": "bot", "task": inner["task"], "link": inner["link"]}]
    assert (inner["parent"], inner["depth"]) == (reply.id, 1) and outer["cost_usd"] > inner["cost_usd"] > 0
    with nightforge.load("front") as agent:
        assert "budget has" in agent.ask("Hi", max_tokens=100, budget_usd=0.03).text


def test_only_edges_are_followed_and_a_cycle_ends_at_the_depth_limit(project):
    asks(project, "ping", "pong")
    asks(project, "pong", "ping")
    asks(project, "stray", "bot")
    verse(project, "ping --> pong", "pong --> ping", "stray --> ping")
    assert "may ask only ping" in project.cli("ask", "--agent", "stray", "--text", "Hi").out
    assert "passed on 3 times" in project.cli("ask", "--agent", "ping", "--text", "Hi").out
    assert "passed on 3 times" in project.cli("test", "--agent", "ping", "--text", "Hi").out
    assert [facts["depth"] for facts in receipts(project, "pong")] == [3, 1]


def test_an_evaluation_pays_for_callees_sees_them_change_and_has_no_side_effects(project, refunds):
    asks(project, "front", "bot")
    using = project.models.agent
    verse(project, "front --> bot")
    project.models.agent = lambda system, prompt: (delegating if "You ask" in system else using)(system, prompt)
    for _ in range(2):
        scored = project.cli("eval", "--agent", "front", "--json").json
        assert (scored["calls"], scored["cached"], scored["cases"][0]["output"]) == (64, 0, "Reply: Done.")
    assert sum(case["cost_usd"] for case in scored["cases"]) == pytest.approx(scored["cost_usd"])
    assert not refunds.exists()
    capped = project.cli("eval", "--agent", "front", "--json", "--budget", 0.04)
    assert capped.code == 3 and capped.json["cost_usd"] <= 0.04 and "Error" not in capped.out


def test_routing_by_capability_takes_the_best_lower_bound_not_the_best_score(project, serve, prefect):
    able = "capabilities: [Refunds]\n"
    project.write(cases(16, 40), able)
    project.write(cases(4, 2, [says("Reply"), says("Reply:"), says("alpha")]), able, name="lucky")
    project.write(front=able, name="new")
    project.night(rule("Say alpha"))
    project.cli("run", "--agent", "lucky", "--max-iterations", 1)
    served = serve("lucky", "new", "bot")

    def audited(name):
        card = httpx2.get(f"{served.url}/agents/{name}/.well-known/agent-card.json").json()
        return card["capabilities"]["extensions"][0]["params"].get("audited")

    assert audited("lucky")["score"] > audited("bot")["score"] == 50 and audited("new") is None
    assert served.chat(model="capability:refunds").model == "bot"
    assert project.cli("ask", "--agent", "capability:refunds", "--text", "Hi", "--json").json["agent_id"] == "bot"
    assert project.cli("revert", "--agent", "bot").code == 0
    assert audited("bot")["score"] == 25


def test_an_invitation_works_once_and_ask_fails_in_each_way_that_it_should(project, serve, other, monkeypatch):
    served = serve(at=other)
    (peer,) = join(project, served, "--budget", 0.068).json
    again = project.cli("peer", "add", "--invitation-file", ".git/invitation", "--prefix", "their-")
    assert again.code == 2 and "used already" in again.err and "token" not in peer

    def ask(*options):
        done = project.cli("ask", "--peer", "their-bot", "--text", "Hi", "--json", *options)
        return done.code, done.json.get("code") or done.json.get("text") or done.json["error"]

    assert ask("--key", "k") == ask("--key", "k") == (0, "Reply:") and project.models.calls == 1
    assert ask("--budget", 0.001) == (2, "over_budget")
    project.models.held = True
    assert ask("--timeout", 1)[0] == 3
    project.models.held = False
    assert ask() == (2, "over_budget")
    assert join(project, served).code == 0 and ask() == (0, "Reply:")
    monkeypatch.setenv("NIGHTFORGE_TOKEN", served.grant("--days", 0))
    assert project.cli("ask", "--url", peer["url"], "--text", "Hi", "--json").json["code"] == "expired"
    assert "plain HTTP" in project.cli("ask", "--url", "http://agents.example.com", "--text", "Hi").err
    served.stop()
    assert ask()[0] == 3

    shutil.rmtree(other.root / ".nightforge")
    impostor = serve(at=other, port=int(served.url.rpartition(":")[2]))
    assert ask()[0] == project.cli("peer", "renew").code == join(project, impostor).code == 1
    assert project.cli("peer", "remove", "their-bot").code == join(project, impostor).code == ask()[0] == 0
    assert project.cli("peer", "revoke", "their-bot").code == 0
    assert ask()[0] == join(project, impostor).code == 1


def test_a_cancel_reaches_the_peer_and_costs_what_it_spent(project, serve, other):
    join(project, serve(at=other))
    asks(project, "front", "their-bot")
    verse(project, "front --> their-bot")
    project.models.held = True

    async def give_up():
        asking = asyncio.ensure_future(agent.ask_async("Hi"))
        await asyncio.to_thread(eventually, lambda: project.models.calls == 2)
        asking.cancel()

    with nightforge.load("front") as agent:
        asyncio.run(give_up())
    project.models.held = False
    (ours,) = receipts(project, "front")
    assert ours["state"] == "cancelled" and 0.06 < ours["cost_usd"] < 0.07


def test_a_remote_agent_is_evaluated_and_its_owner_keeps_none_of_the_cases(project, serve, other):
    other.write([{"prompt": "Their own case", "assertions": [says("x")]}])
    served = serve(at=other, record=True)
    join(project, served)
    project.write(name="far", spec=REMOTE.format("a2a_peer: their-bot"))
    scored = project.cli("eval", "--agent", "far", "--json", "--budget", 1).json
    assert (scored["score"], scored["cost_usd"]) == (25, pytest.approx(project.models.sonnet_bill))
    assert "takes no edits" in project.cli("run", "--agent", "far").err
    verse(project, "bot --> their-bot")
    assert Fleet(project.root / "agents", None).members == ["bot"]
    served.stop()
    assert nightforge.Memory(other.spec).episodes() == []


def test_a_remote_agents_failing_callee_is_an_error_and_no_score(project, serve, other):
    asks(other, "front", "bot")
    verse(other, "front --> bot")
    join(project, serve("front", at=other), "--agent", "front")
    project.models.agent = lambda system, prompt: delegating(system, prompt) if "You ask" in system else Raw(400)
    project.write(cases(2, 0), name="far", spec=REMOTE.format("a2a_peer: their-front"))
    scored = project.cli("eval", "--agent", "far", "--json")
    assert (scored.code, scored.json["score"], scored.json["errors"]) == (3, None, 2)


def test_an_agent_on_the_a2a_sdks_own_server_is_evaluated(project):
    from a2a import types
    from a2a.server.agent_execution import AgentExecutor
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
    from a2a.server.tasks import InMemoryTaskStore
    from starlette.applications import Starlette

    from nightforge.services.web import Listener

    class Echo(AgentExecutor):
        async def execute(self, context, queue):
            parts = [types.Part(text=f"Reply alpha: {context.get_user_input()}")]
            await queue.enqueue_event(types.Message(message_id="r", role="ROLE_AGENT", parts=parts))

        async def cancel(self, context, queue):
            pass

    listener = Listener("127.0.0.1", 0)
    interface = types.AgentInterface(url=listener.url, protocol_binding="JSONRPC", protocol_version="1.0")
    card = types.AgentCard(name="echo", supported_interfaces=[interface])
    handler = DefaultRequestHandler(Echo(), InMemoryTaskStore(), card)
    server = listener.server(Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")]))
    threading.Thread(target=server.run, args=([listener.socket],), daemon=True).start()
    project.write(name="far", spec=REMOTE.format(f"a2a_url: {listener.url}"))
    try:
        assert project.cli("eval", "--agent", "far", "--json").json["score"] == 50
    finally:
        server.should_exit = True


def test_two_projects_from_an_invitation_to_a_better_served_agent(project, other, prefect, monkeypatch):
    """`other` serves `bot` in its own process. This project's `front` delegates to it."""
    draft = {"theme": "Invoices", "cases": [{"prompt": "How do I get a copy of a bill?", "assertions": ["Says alpha"]}]}
    with other.spawn("serve", "--port", 0, "--record", cwd=other.root, env=os.environ) as server:
        try:
            url = server.stdout.readline().split()[-1].removesuffix("/v1")
            monkeypatch.chdir(other.root)
            assert (
                other.cli("grant", "invite", "shop", "--url", url, "--out", project.root / ".git/invitation").code == 0
            )

            monkeypatch.chdir(project.root)
            assert project.cli("peer", "add", "--invitation-file", ".git/invitation", "--prefix", "their-").code == 0
            called = project.cli("ask", "--peer", "their-bot", "--text", "Where is my invoice?", "--json").json
            asks(project, "front", "their-bot")
            verse(project, "front --> their-bot")
            assert project.cli("ask", "--agent", "front", "--text", "Hi").out == called["text"] + "\n" == "Reply:\n"
            rated = project.cli("peer", "rate", "their-bot", called["id"], 1, "--comment", "It never says alpha.")
            assert rated.out == "Rated.\n"
            (asked,) = receipts(project, "front")[0]["asked"]
            eventually(lambda: asked["link"] in [facts["link"] for facts in receipts(other, "bot")])

            monkeypatch.chdir(other.root)
            other.models.agent = lambda *_: json.dumps(draft)
            assert other.cli("suggest", "--json").json["drafted"] == 1
            assert other.cli("suggest", "--accept", "all").code == 0
            other.commit()
            other.models.agent = delegating
            assert other.night(rule("Say alpha")).json["commits"] == 1
            assert draft["cases"][0]["prompt"] in other.suite.read_text()

            monkeypatch.chdir(project.root)
            assert project.cli("ask", "--agent", "front", "--text", "Hi").out == "Reply: alpha\n"
            assert project.cli("peer", "renew").code == 0
            (peer,) = project.cli("peer", "list", "--json").json
            assert peer["listing"]["commit"] == other.git("rev-parse", "HEAD") != called["commit"]
            assert peer["listing"]["audited"]["score"] >= 50
        finally:
            server.terminate()
    assert server.returncode == 0 and other.cli("verify", "--agent", other.spec).code == 0


def test_a_peer_is_added_by_address_and_chosen_by_capability_with_its_effort(project, serve, other, monkeypatch):
    other.write(front="capabilities: refunds\n", more="## [MODEL_CONFIG]\nlow_effort_model: claude-haiku-4-5\n")
    served, models = serve(at=other), project.models
    (project.root / ".git/token").write_text(served.token)
    add = ("peer", "add", "--url", f"{served.url}/agents/bot", "--token-file", ".git/token", "--prefix", "their-")
    assert project.cli(*add, "--key", "A" * 43).code == 1
    assert (
        project.cli(*add).code == project.cli("ask", "--peer", "their-bot", "--text", "Hi", "--effort", "low").code == 0
    )
    assert models.requests["agent"][-1]["model"] == "claude-haiku-4-5"
    asks(project, "front", "capability:refunds")
    verse(project, "front --> bot", "front --> their-bot")
    assert project.cli("test", "--agent", "front", "--text", "Hi").out == "Reply:\n"
    assert other.cli("ask", "--agent", other.root / "agents/bot", "--text", "Hi").code == 0
    monkeypatch.setenv("FAR_TOKEN", served.token)
    project.write(name="far", spec=REMOTE.format(f"a2a_url: {served.url}\na2a_token_env: FAR_TOKEN"))
    assert project.cli("test", "--agent", "far").out == "Reply:\n"
    assert served.openai().models.retrieve("bot").id == "bot"
    served.stop()
    assert 1 in [facts["depth"] for facts in receipts(other, "bot")]
