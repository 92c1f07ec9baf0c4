import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest
from loopback import Use
from workspace import eventually

import nightforge


def refusal(call, *args, **options):
    with pytest.raises(openai.APIStatusError) as caught:
        call(*args, **options)
    return caught.value.status_code, caught.value.code


def spent(project, name="shop"):
    return sum(g["spent_usd"] for g in project.cli("grant", "list", "--json").json if g["name"] == name)


def tasks(project):
    return project.cli("tasks", "list", "--json").json


def test_no_bad_grant_reaches_a_model_by_either_protocol(project, serve, other):
    project.write(name="second")
    served = serve("bot", "second")
    revoked, invitation = served.grant(name="gone"), served.grant(verb="invite")
    assert project.cli("grant", "revoke", "gone").code == 0
    grants = [
        (served.grant("--days", 0), 401, "expired"),
        (revoked, 401, "revoked"),
        (served.grant("--agent", "second"), 403, "forbidden"),
        (served.grant("--action", "rate"), 403, "forbidden"),
        (served.grant("--budget", 0), 402, "over_budget"),
        (serve(at=other).token, 401, "unauthenticated"),
        (invitation, 401, "unauthenticated"),
        ("nonsense", 401, "unauthenticated"),
    ]
    message = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "Hi"}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    for token, status, code in grants:
        assert refusal(served.chat, token=token) == refusal(served.chat, token=token, stream=True) == (status, code)
        response = served.http("POST", "/agents/bot", token, json=call)
        assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    assert refusal(served.chat, token=served.grant("--budget", 0.01), stream=True) == (402, "over_budget")
    for method, path in [
        ("POST", "/v1/chat/completions"),
        ("GET", "/v1/models"),
        ("GET", "/v1/tasks/1"),
        ("POST", "/agents/bot"),
    ]:
        assert httpx2.request(method, served.url + path).status_code == 401
    assert project.models.calls == 0
    assert served.http("POST", "/agents/bot", json=call).json()["result"]["status"]["state"] == "completed"


def test_a_cap_holds_over_two_servers_at_once_and_is_used_up(project, serve):
    one, two = serve(), serve()
    token, project.models.latency = one.grant("--budget", 0.05, name="capped"), 0.02
    body = {"model": "bot", "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 400}
    with ThreadPoolExecutor(30) as pool:
        replies = pool.map(lambda s: s.http("POST", "/v1/chat/completions", token, json=body), [one, two] * 15)
        assert {reply.status_code for reply in replies} == {200, 402}
    assert 0.04 < project.models.sonnet_bill <= 0.05
    assert spent(project, "capped") == pytest.approx(project.models.sonnet_bill)
    one.stop()
    two.stop()
    assert project.sql("SELECT sum(cost_usd), min(role) FROM calls") == [
        (pytest.approx(project.models.sonnet_bill), "served")
    ]
    assert project.cli("verify", "--json").json["status"] == "intact"


def test_a_hundred_run_at_once_and_more_than_the_limits_are_refused(project, serve):
    served, project.models.held = serve(concurrency=100), True
    client = served.openai()
    with ThreadPoolExecutor(100) as pool:
        ask = client.chat.completions.create
        replies = [pool.submit(ask, model="bot", messages=[{"role": "user", "content": f"{n}"}]) for n in range(100)]
        eventually(lambda: project.models.peak_in_flight == 100)
        assert refusal(served.chat) == (503, "busy")
        project.models.held = False
        assert len({reply.result().id for reply in replies}) == 100
    slow = served.grant("--rate", 1)
    assert served.chat(token=slow).id and refusal(served.chat, token=slow) == (429, "rate_limited")


def test_a_retried_request_runs_once_until_its_result_expires(project, serve):
    served, project.models.latency = serve(keep_hours=2 / 3600), 0.3
    with ThreadPoolExecutor(3) as pool:
        (id_,) = {reply.id for reply in pool.map(lambda _: served.chat(key="k"), range(3))}
    assert refusal(served.chat, "Something else", key="k") == (409, "conflict")
    assert served.http("GET", f"/v1/tasks/{id_}", served.grant()).status_code == 404
    eventually(lambda: served.http("GET", f"/v1/tasks/{id_}").json()["state"] == "expired")
    assert (refusal(served.chat, key="k"), project.models.calls) == ((410, "expired_result"), 1)
    served.stop()
    assert b"Reply:" not in (project.root / ".nightforge/serving.sqlite").read_bytes()


def test_the_sdks_own_retry_after_a_time_out_runs_nothing_twice(project, serve):
    served, project.models.latency = serve(), 0.8
    client = served.openai(max_retries=3, timeout=0.4)
    reply = client.chat.completions.create(model="bot", messages=[{"role": "user", "content": "Hi"}])
    assert (reply.choices[0].message.content, project.models.calls) == ("Reply:", 1)


@pytest.mark.parametrize("how", ["caller", "owner", "revocation"])
def test_a_task_is_cancelled_and_its_call_counts_at_its_worst(project, serve, how):
    served, project.models.held = serve(), True
    with ThreadPoolExecutor() as pool:
        refused = pool.submit(refusal, served.chat)
        eventually(lambda: project.models.calls)
        id_ = tasks(project)["tasks"][0]["id"]
        if how == "caller":
            assert served.http("POST", f"/v1/tasks/{id_}/cancel").json()["state"] == "cancelled"
        else:
            assert project.cli(*(("tasks", "cancel", id_) if how == "owner" else ("grant", "revoke", "shop"))).code == 0
        assert refused.result() == (409, "cancelled")
    assert spent(project) > 0.06


def test_after_a_kill_a_task_is_known_or_unknown_and_never_runs_again(project, serve):
    token, models = project.cli("grant", "add", "shop").out.strip(), project.models
    with project.spawn("serve", "--port", 0, "--record", env=os.environ) as server, ThreadPoolExecutor() as pool:
        client = openai.OpenAI(base_url=server.stdout.readline().split()[-1], api_key=token, max_retries=0)

        def ask(key):
            messages = [{"role": "user", "content": "Hello"}]
            return client.chat.completions.create(
                model="bot", messages=messages, extra_headers={"Idempotency-Key": key}
            )

        try:
            done, models.held = ask("done"), True
            pool.submit(ask, "cut")
            eventually(lambda: models.calls == 2, pause=0.01)
        finally:
            server.kill()
    served = serve()
    assert served.chat(token=token, key="done").id == done.id
    assert refusal(served.chat, token=token, key="cut") == (409, "unknown")
    served.stop()
    assert models.calls == 2 and spent(project) > 0.06
    assert sorted(project.sql("SELECT status FROM calls")) == [("done",), ("lost",)]
    assert project.cli("verify", "--json").json["receipts"] == 2 and len(nightforge.Memory("bot").episodes()) == 1


def test_requests_become_episodes_only_when_asked_and_no_caller_learns_of_another(project, serve):
    project.write(front="recall: context\n")
    nightforge.Memory("bot").add("An invoice went missing")
    quiet, recording = serve(), serve(record=True)
    for served, text, recorded in ((quiet, "My invoice is private", False), (recording, "My invoice is 4711", True)):
        rating = served.http("POST", f"/v1/tasks/{served.chat(text).id}/rating", json={"rating": 1, "comment": "Bad"})
        assert rating.json() == {"recorded": recorded}
    assert recording.http("POST", f"/v1/tasks/{recording.chat().id}/rating", json={"rating": 6}).status_code == 400
    found = project.cli("memory", "search", "--text", "invoice", "--json").json["results"]
    assert {(hit["episode"]["caller"], hit["episode"]["rating"]) for hit in found} == {(None, None), ("shop", 1)}
    serve().chat("Which invoice?")
    assert "went missing" in project.models.prompts()[-1] and "4711" not in project.models.prompts()[-1]


@pytest.mark.parametrize(("verb", "reply"), [("allow", "Reply: Refunded"), ("deny", "did not approve")])
def test_a_side_effect_waits_for_a_person_and_never_runs_under_evaluation(project, serve, refunds, verb, reply):
    scored = project.cli("eval", "--json").json
    assert scored["cases"][0]["tool_calls"][0]["name"] == "refund"
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(serve().chat, "A question")
        (waiting,) = eventually(lambda: tasks(project)["waiting"])
        time.sleep(0.2)
        assert waiting["what"] == 'call refund with {"euros": 5}' and not refunds.exists()
        assert project.cli("tasks", verb, waiting["id"]).code == 0
        assert reply in answer.result().choices[0].message.content
    assert refunds.exists() == (verb == "allow") and project.cli("tasks", "allow", waiting["id"]).code == 2


def test_spend_above_the_threshold_waits_and_a_misspelt_side_effect_is_refused(project):
    project.write(front="approval_above_usd: 0.01\n")
    answers = ["no", True]

    async def approve(_):
        return answers.pop(0)

    with nightforge.load(approve=approve) as agent:
        assert agent.ask("Hi", max_tokens=100).text and len(answers) == 2
        with pytest.raises(nightforge.errors.Refused, match="not approved"):
            agent.ask("Hi")
        assert project.models.calls == 1 and agent.ask("Hi").text
    project.write(front="side_effects: [refnud]\n")
    assert "side_effects names refnud" in project.cli("eval").err
    project.write(front="side-effect: [refund]\n")
    assert "Write side_effects" in project.cli("eval").err


def test_an_estimated_cap_holds_from_process_to_process_and_one_odd_run_stops_nobody(project, serve):
    code = (
        'def answer(prompt, system):\n    return {"output": "ok", "cost_usd": {"Hi": 0.3, "Dear": 1.5}.get(prompt)}\n'
    )
    (project.root / "agents/bot/agent.py").write_text(code)
    project.write(spec="---\nagent_id: bot\nframework: python\npython_function: agent.py:answer\n---\n")
    ask = ("ask", "--text", "Hi", "--key")
    asked = [
        project.cli(*ask, key, "--budget", most).code for key, most in [("a", 0), ("a", 0.5), ("b", 0.2), ("b", 1)]
    ]
    assert asked == [2, 0, 2, 0]
    served = serve()
    costs = [served.chat(text).usage.cost_usd for text in ("No cost", "Hi", "Dear", "Hi")]
    assert costs == [0.6, 0.3, 1.5, 0.3] and spent(project) == 2.7


def test_a_server_that_stops_tells_its_callers(project, serve, monkeypatch):
    monkeypatch.setattr("nightforge.services.serving.dispatcher.GRACE_SECONDS", 0.1)
    served, project.models.latency = serve(), 20
    with ThreadPoolExecutor() as pool:
        refused = pool.submit(refusal, served.chat)
        eventually(lambda: project.models.calls)
        served.stop()
        assert refused.result() == (409, "cancelled")


def test_what_cannot_be_capped_or_is_not_committed_is_not_served(project):
    project.write(spec="---\nagent_id: bot\nframework: openai-sdk\nmodel: mystery\n---\n")
    assert "price of openai:mystery" in project.cli("serve").err
    project.git("rm", "-q", "--cached", project.spec)
    project.git("commit", "-qm", "Untrack")
    assert "only commits are served" in project.cli("serve").err


def test_an_owner_may_let_the_agent_recall_served_requests(project):
    project.write(front="recall: context\nrecall_served: true\n")
    for text in ("My invoice is 4711", "Which invoice?"):
        with nightforge.load(record=True) as agent:
            agent.ask(text)
    assert "4711" in project.models.prompts()[-1]


def test_an_mcp_tool_that_calls_itself_destructive_does_not_run_under_evaluation(project):
    (project.root / "agents/bot/orders.py").write_text(
        "from mcp.server import MCPServer\nfrom mcp.types import ToolAnnotations\nserver = MCPServer('orders')\n"
        "@server.tool(annotations=ToolAnnotations(destructive_hint=True))\n"
        "def wipe() -> str:\n    return 'Wiped'\nserver.run()\n"
    )
    project.write(front=f"mcp_servers: [{{command: [{sys.executable}, orders.py]}}]\n")
    project.models.agent = lambda _, prompt: Use("wipe", {}) if prompt == "Hi" else prompt
    assert project.cli("test", "--text", "Hi").out == "Done.\n"
    with nightforge.load(approve=lambda _: True) as agent:
        assert agent.ask("Hi").text == "Wiped"
