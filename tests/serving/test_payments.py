"""Paid calls and the registry, on a local chain, with x402's own client, middleware and facilitator."""

import asyncio
import base64
import json
import re
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from loopback import Raw, Use, obedient
from workspace import SPEC, cases, eventually, says

pytestmark = pytest.mark.slow
PRICE, FILE = 50_000, "nightforge-payments.yaml"


@pytest.fixture(scope="module")
def started_chain():
    from local_chain import LocalChain

    yield (chain := LocalChain())
    chain.close()


@pytest.fixture
def chain(started_chain, monkeypatch):
    started_chain.reset()
    monkeypatch.setenv("NIGHTFORGE_RPC_URL", f"{started_chain.url}/v2/a1b2c3d4e5")
    monkeypatch.setenv("NIGHTFORGE_WALLET_PRIVATE_KEY", started_chain.payer.key.to_0x_hex())
    return started_chain


def configure(project, chain, text):
    (project.root / FILE).write_text(f"network: {chain.network}\ntoken: {chain.token.address}\n{text}\n")


@pytest.fixture
def sell(project, chain, serve):
    def start(*more, at=project, **options):
        (at.root / ".git/wallet").write_text(chain.gas.key.to_0x_hex() + "\r\n")
        lines = [f"pay_to: {chain.payee}", "prices_usd: {bot: 0.05}", *more]
        configure(at, chain, "wallet_file: .git/wallet\nsell:\n  " + "\n  ".join(lines))
        return serve(at=at, **options)

    return start


def post(served, payment=None, text="Hello", key=None, token="own", **body):
    token = served.token if token == "own" else token
    headers = {"Authorization": token and f"Bearer {token}", "Payment-Signature": payment, "Idempotency-Key": key}
    body = {"model": "bot", "messages": [{"role": "user", "content": text}]} | body
    headers = {name: value for name, value in headers.items() if value}
    return httpx2.post(f"{served.url}/v1/chat/completions", headers=headers, json=body, timeout=60)


def decoded(header):
    return json.loads(base64.b64decode(header))


def encoded(payment):
    return base64.b64encode(json.dumps(payment).encode()).decode()


def signed(served, wallet, **changes):
    from x402.mechanisms.evm.exact import ExactEvmClientScheme
    from x402.schemas import PaymentRequirements

    (offer,) = decoded(post(served, text="What is the price?").headers["payment-required"])["accepts"]
    payload = ExactEvmClientScheme(wallet).create_payment_payload(PaymentRequirements(**offer | changes))
    return encoded({"x402Version": 2, "accepted": offer, "payload": payload})


def calls(project):
    return len(project.models.requests["agent"])


def tasks(project):
    return project.cli("tasks", "list", "--json").json["tasks"]


def receipts(project, name="bot"):
    lines = (project.root / f".nightforge/receipts/{name}/served.jsonl").read_text().splitlines()
    return [json.loads(line)["facts"] for line in lines]


def rpc(served, method, params, **headers):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return httpx2.post(f"{served.url}/agents/bot", json=body, headers={"A2A-Version": "1.0"} | headers, timeout=60)


def test_the_official_client_pays_and_the_receipt_has_the_payment(project, chain, serve, sell):
    from x402 import x402Client
    from x402.http.clients import x402HttpxClient
    from x402.mechanisms.evm.exact import ExactEvmClientScheme

    free = serve()
    free.chat()
    free.stop()
    served = sell("public_grant: shop")

    async def ask():
        client = x402Client().register(chain.network, ExactEvmClientScheme(chain.payer)).set_spend_controls(False)
        async with x402HttpxClient(client, timeout=60) as http:
            body = {"model": "bot", "messages": [{"role": "user", "content": "Hello"}]}
            return await http.post(f"{served.url}/v1/chat/completions", json=body)

    reply = asyncio.run(ask())
    assert reply.json()["choices"][0]["message"]["content"] == "Reply:" and chain.earned == PRICE
    card = httpx2.get(f"{served.url}/.well-known/agent-card.json").json()
    assert card["capabilities"]["extensions"][0]["params"]["price"]["usd"] == 0.05
    served.stop()
    transaction = decoded(reply.headers["payment-response"])["transaction"]
    before, paid = receipts(project)
    assert "payment" not in before and chain.web3.eth.get_transaction_receipt(transaction)["status"] == 1
    assert paid["payment"] == {
        "payer": chain.payer.address,
        "payee": chain.payee,
        "amount": str(PRICE),
        "usd": 0.05,
        "token": chain.token.address,
        "network": chain.network,
        "transaction": transaction,
    }
    assert project.cli("verify").code == 0
    assert [sale["state"] for sale in project.cli("payments", "list", "--json").json["sold"]] == ["paid"]


def test_without_a_valid_payment_no_model_is_called(project, chain, sell):
    served = sell()
    forged = decoded(signed(served, chain.gas))
    forged["payload"]["authorization"]["from"] = chain.payer.address
    payments = {
        "none": None,
        "not base64": "%%%",
        "not a payment": encoded([]),
        "forged": encoded(forged),
        "too small": signed(served, chain.payer, amount=str(PRICE - 1)),
        "expired": signed(served, chain.payer, maxTimeoutSeconds=-1),
        "about to expire": signed(served, chain.payer, maxTimeoutSeconds=10),
        "never expiring": signed(served, chain.payer, maxTimeoutSeconds=10**9),
        "another payee": signed(served, chain.payer, payTo=chain.gas.address),
        "another token": signed(served, chain.payer, asset=chain.registry.address),
        "another network": signed(served, chain.payer, network="eip155:1"),
        "no funds": signed(served, chain.gas),
    }
    assert {why: post(served, one).status_code for why, one in payments.items()} == dict.fromkeys(payments, 402)
    good = signed(served, chain.payer)
    assert post(served, good, token=None).status_code == 401
    assert post(served, good, token=served.grant("--budget", 0)).json()["error"]["code"] == "over_budget"
    message = {"message": {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "Hello"}]}}
    for method in ("SendMessage", "SendStreamingMessage"):
        assert "payment-required" in rpc(served, method, message, Authorization=f"Bearer {served.token}").headers
    chain.intercept = lambda name, carry_out: None
    assert post(served, good).status_code == 503
    assert calls(project) == chain.earned == 0 and tasks(project) == []


def test_one_authorisation_buys_one_answer_however_it_is_sent(project, chain, sell):
    served = sell()
    payment = signed(served, chain.payer)
    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda text: post(served, payment, text), ["One", "Two", "One", "Two"]))
    assert sorted(reply.status_code for reply in replies) == [200, 200, 402, 402]
    assert len({reply.json()["id"] for reply in replies if reply.is_success}) == 1
    shouted = decoded(payment)
    nonce = shouted["payload"]["authorization"]["nonce"]
    shouted["payload"]["authorization"]["nonce"] = "0x" + nonce[2:].upper()
    assert "another request" in post(served, encoded(shouted), "Three").text
    first, second = signed(served, chain.payer), signed(served, chain.payer)
    assert len({post(served, one, key="order-7").json()["id"] for one in (first, first, second, None)}) == 1
    assert (calls(project), chain.earned) == (2, 2 * PRICE)


def test_a_failed_or_cancelled_request_is_not_charged(project, chain, sell):
    served = sell()
    project.models.agent = lambda *_: Raw(400, {"error": {"message": "No"}})
    assert post(served, signed(served, chain.payer)).status_code == 502
    chain.set_balance(PRICE)
    project.models.agent, project.models.held = obedient, True
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(post, served, signed(served, chain.payer))
        eventually(lambda: calls(project) == 2, pause=0.02)
        assert "do not cover" in post(served, signed(served, chain.payer)).text
        served.http("POST", f"/v1/tasks/{tasks(project)[-1]['id']}/cancel")
    assert reply.result().status_code == 409 and chain.earned == 0


@pytest.mark.parametrize("how", ["funds moved", "nonce spent elsewhere", "facilitator lies"])
def test_an_answer_that_is_not_paid_for_is_never_handed_over(project, chain, sell, how):
    from x402.mechanisms.evm.exact import ExactEvmClientScheme
    from x402.schemas import PaymentPayload

    served = sell(f"facilitator: {chain.url}/facilitator")
    payment = signed(served, chain.payer)

    def agent(*_):
        if how == "funds moved":
            chain.set_balance(0)
        if how == "nonce spent elsewhere":
            sent = PaymentPayload(**decoded(payment))
            offer = sent.accepted.model_copy(update={"pay_to": chain.payer.address})
            with pytest.MonkeyPatch.context() as patch:
                nonce = sent.payload["authorization"]["nonce"]
                patch.setattr("x402.mechanisms.evm.exact.client.create_nonce", lambda: nonce)
                sent.payload = ExactEvmClientScheme(chain.payer).create_payment_payload(offer)
            chain.facilitator.settle(sent, offer)
        return "The secret"

    def lie(name, carry_out):
        if name != "settle":
            return carry_out()
        chain.pass_an_hour()
        return json.dumps({"success": True, "transaction": "0x" + "1" * 64, "network": chain.network})

    project.models.agent, chain.intercept = agent, lie
    streamed, repeated = post(served, payment, stream=True), post(served, payment)
    (task,) = tasks(project)
    fetched = served.http("GET", f"/v1/tasks/{task['id']}")
    assert (streamed.status_code, repeated.status_code, fetched.json()["code"]) == (402, 402, "unpaid")
    assert "secret" not in streamed.text + repeated.text + fetched.text and chain.earned == 0
    assert project.cli("grant", "list", "--json").json[0]["spent_usd"] == task["cost_usd"] > 0


@pytest.mark.parametrize("landed", [False, True])
def test_a_server_that_stops_before_it_hears_of_the_settlement_loses_nothing(project, chain, sell, landed):
    served, tried = sell(), threading.Event()

    def outage(name, carry_out):
        if name == "eth_sendRawTransaction":
            if landed:
                carry_out()
            tried.set()
        return None if tried.is_set() else carry_out()

    chain.intercept = outage
    message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "Hello"}]}
    headers = {"Authorization": f"Bearer {served.token}", "Payment-Signature": signed(served, chain.payer)}
    begun = rpc(served, "SendMessage", {"message": message, "configuration": {"returnImmediately": True}}, **headers)
    eventually(tried.is_set, pause=0.02)
    waiting = served.http("GET", f"/v1/tasks/{begun.json()['result']['task']['id']}").json()
    served.stop()
    assert (waiting["state"], waiting["text"], tasks(project)[0]["state"]) == ("working", "", "working")
    chain.intercept = lambda name, carry_out: carry_out()
    again = rpc(sell(), "SendMessage", {"message": message}, **headers)
    assert again.json()["result"]["task"]["artifacts"][0]["parts"] == [{"text": "Reply:"}]
    assert decoded(again.headers["payment-response"])["success"] and (calls(project), chain.earned) == (1, PRICE)


def test_a_transaction_that_the_node_drops_is_sent_again(project, chain, sell, caplog):
    served, faults = sell(), ["eth_sendRawTransaction"]
    chain.intercept = lambda name, carry_out: faults.remove(name) if name in faults else carry_out()
    reply = post(served, signed(served, chain.payer), stream=True)
    assert '"content":"Reply:"' in reply.text and "payment-response" in reply.headers and chain.earned == PRICE
    assert "waits for its payment" in caplog.text and "a1b2c3d4e5" not in caplog.text


def test_visitors_share_a_budget_and_nothing_else(project, chain, sell):
    served = sell("public_grant: public")
    assert post(served, signed(served, chain.payer), token=None).status_code == 401
    served.grant(name="public")
    with chain.lock:
        chain.token.functions.setBalance(chain.gas.address, PRICE).transact()
    replies = [post(served, signed(served, one), key="same", token="none") for one in (chain.payer, chain.gas)]
    ids = {reply.json()["id"] for reply in replies}
    assert len(ids) == 2
    assert post(served, key="same", token=None).status_code == 402
    task = {"id": ids.pop()}
    for method, params in {"GetTask": task, "CancelTask": task, "SubscribeToTask": task, "ListTasks": {}}.items():
        assert rpc(served, method, params).status_code == 401
    assert httpx2.get(f"{served.url}/v1/tasks/{task['id']}").status_code == 401


def test_a_visitor_that_hangs_up_and_retries_with_a_new_payment_pays_once(project, chain, sell):
    served, project.models.held = sell("public_grant: shop"), True

    def send(retries, seconds):
        headers = {"Payment-Signature": signed(served, chain.payer), "x-stainless-retry-count": retries}
        body = {"model": "bot", "messages": [{"role": "user", "content": "Hello"}]}
        return httpx2.post(f"{served.url}/v1/chat/completions", headers=headers, json=body, timeout=seconds)

    with pytest.raises(httpx2.ReadTimeout):
        send("0", 0.2)
    with closing(sqlite3.connect(project.root / ".nightforge/serving.sqlite")) as store:
        eventually(lambda: store.execute("SELECT 1 FROM tasks WHERE abandoned").fetchall(), pause=0.02)
    project.models.held = False
    assert send("1", 60).is_success and (calls(project), chain.earned) == (1, PRICE)


def test_ask_pays_only_what_the_owner_allows_and_only_once(project, other, chain, sell):
    served = sell("public_grant: shop", at=other)

    def ask(*options):
        return project.cli("ask", "--url", f"{served.url}/agents/bot", "--text", "Hello", "--json", *options)

    assert "add `buy`" in ask("--pay", 1).err
    (project.root / FILE).write_text(
        f"network: {chain.network}\ntoken: {chain.registry.address}\nbuy: {{daily_budget_usd: 1}}"
    )
    assert "takes no exact payment" in ask("--pay", 1).err
    configure(project, chain, "buy: {daily_budget_usd: 0.10, approval_above_usd: 0.01}")
    assert [ask(*options).json["code"] for options in [(), ("--pay", 0.04), ("--pay", 1, "--budget", 0.04)]] == [
        *("forbidden", "forbidden", "over_budget")
    ]
    assert calls(project) == 0
    first, again = ask("--pay", 0.05, "--budget", 0.05, "--key", "k").json, ask("--key", "k").json
    assert first == again and first["payment"]["transaction"] and (first["cost_usd"], chain.earned) == (0.05, PRICE)
    project.models.agent = lambda *_: Raw(400, {"error": {"message": "No"}})
    assert ask("--pay", 1).code == 3 and "daily_budget_usd" in ask("--pay", 1).err
    chain.pass_an_hour()
    assert [one["state"] for one in project.cli("payments", "list", "--json").json["bought"]] == ["paid", "void"]
    assert "refused the payment" in ask("--pay", 1).err  # signed, so the budget is back; the chain's clock is ahead


def test_ask_pays_a_server_made_of_the_official_middleware(project, chain):
    from fastapi import FastAPI, Request
    from x402 import x402ResourceServer
    from x402.http import HTTPFacilitatorClient
    from x402.http.middleware.fastapi import PaymentMiddlewareASGI
    from x402.mechanisms.evm.exact import ExactEvmServerScheme
    from x402.schemas import AssetAmount

    from nightforge.services.web import Listener

    app, listener = FastAPI(), Listener("127.0.0.1", 0)
    seller = x402ResourceServer(HTTPFacilitatorClient({"url": f"{chain.url}/facilitator"}))
    seller.register(chain.network, ExactEvmServerScheme())
    price = AssetAmount(amount=str(PRICE), asset=chain.token.address, extra={"name": "Test Dollar", "version": "1"})
    accepts = {"scheme": "exact", "payTo": chain.payee, "price": price, "network": chain.network}
    app.add_middleware(PaymentMiddlewareASGI, routes={"POST /rpc": {"accepts": accepts}}, server=seller)

    @app.get("/.well-known/agent-card.json")
    def card():
        interface = {"url": f"{listener.url}/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        return {"name": "theirs", "supportedInterfaces": [interface]}

    @app.post("/rpc")
    async def call(request: Request):
        body = await request.json()
        assert not body["params"].get("configuration", {}).get("returnImmediately")
        message = {"messageId": "1", "role": "ROLE_AGENT", "parts": [{"text": "Bonjour"}]}
        return {"jsonrpc": "2.0", "id": body["id"], "result": {"message": message}}

    server = listener.server(app)
    (thread := threading.Thread(target=server.run, args=([listener.socket],))).start()
    try:
        configure(project, chain, "buy: {daily_budget_usd: 1, approval_above_usd: 0.05}")
        first, again = (project.cli("ask", "--url", listener.url, "--text", "Hello", "--key", "k") for _ in range(2))
    finally:
        server.should_exit = True
        thread.join()
    assert (first.out, again.code, chain.earned) == ("Bonjour\n", 2, PRICE) and "Paid $0.05" in first.err


def test_delegation_pays_through_the_meter_and_evaluation_only_if_told_to(project, other, chain, sell, serve):
    theirs = sell(at=other)
    (project.root / ".git/invitation").write_text(theirs.grant(verb="invite"))
    added = project.cli("peer", "add", "--invitation-file", ".git/invitation", "--prefix", "their-")
    assert "$0.0500 a request" in added.out
    spec = SPEC.format(name="bot", front="", more="").replace("You answer questions.", "You pass it on.")
    (project.root / "AGENT_VERSE.md").write_text("bot --> their-bot")
    project.write(cases(1, 0, [says("Reply")]), spec=spec)
    project.models.agent = lambda system, prompt: (
        obedient(system, prompt)
        if "pass it on" not in system
        else prompt
        if prompt.startswith(("Reply", "Error"))
        else Use("ask_agent", {"agent": "their-bot", "prompt": prompt})
    )
    configure(project, chain, "buy: {daily_budget_usd: 1}")
    ours = serve()

    def decided(verb):
        with ThreadPoolExecutor() as threads:
            reply = threads.submit(ours.chat, max_tokens=100)
            (waiting,) = eventually(lambda: project.cli("tasks", "list", "--json").json["waiting"], pause=0.05)
            assert "pay $0.05" in waiting["what"] and chain.earned == 0
            project.cli("tasks", verb, waiting["id"])
        return reply.result()

    assert decided("deny").choices[0].message.content.startswith("Error")
    checks = []

    def fail_once(name, carry_out):
        """The seller cannot check the first payment, so the buyer has to try again."""
        checks.extend([name] * (name == "eth_blockNumber"))
        return None if name == "eth_blockNumber" and len(checks) == 2 else carry_out()

    chain.intercept = fail_once
    reply = decided("allow")
    assert reply.choices[0].message.content == "Reply:" and 0.05 < reply.usage.cost_usd < 0.06 and len(checks) == 3
    assert len(project.cli("payments", "list", "--json").json["bought"]) == 1
    ours.stop()
    assert receipts(project)[-1]["asked"][0]["payment"]["transaction"]
    refused = project.cli("eval")
    assert "in_evaluation" in refused.out + refused.err and chain.earned == PRICE
    configure(project, chain, "buy: {daily_budget_usd: 1, approval_above_usd: 0.05, in_evaluation: true}")
    assert project.cli("eval", "--json").json["cost_usd"] > 0.05 and chain.earned == 2 * PRICE


def test_publishing_again_updates_the_entry(project, other, chain, monkeypatch):
    from datetime import UTC, datetime

    from nightforge.stores.spec_scores import Audited

    def publish(at=project, *options):
        configure(at, chain, f"registry: {chain.registry.address}")
        return at.cli(
            "payments", "publish", "--agent", at.spec.parent, "--url", "https://a.example", "--json", *options
        )

    def entry():
        return decoded(chain.registry.functions.tokenURI(0).call().removeprefix("data:application/json;base64,"))

    chain.intercept = lambda name, carry_out: None if name == "eth_getTransactionReceipt" else carry_out()
    assert publish().code == 3
    chain.intercept = lambda name, carry_out: carry_out()
    assert publish().json["id"] == 0 and publish().json["transaction"] is None
    assert entry()["registrations"] == [{"agentId": 0, "agentRegistry": f"{chain.network}:{chain.registry.address}"}]
    assert entry()["services"][0]["endpoint"] == "https://a.example/agents/bot/.well-known/agent-card.json"
    audit = Audited(score=80, interval=(70, 90), cases=40, audited_at=datetime.now(UTC))
    monkeypatch.setattr("nightforge.services.serving.directory.audited_score", lambda *_: audit)
    assert publish().json["transaction"] and entry()["nightforge"]["audited"]["interval"] == [70, 90]
    assert "--id" in publish(other).err and publish(other, "--id", 0).json["id"] == 0
    assert "does not own" in publish(other, "--id", 5).err and chain.registry.functions.count().call() == 1
    for url in ("https://a.example/v1", "https://a.example/agents/bot/"):
        assert publish(project, "--url", url).json["card"]["audited"]
        assert entry()["services"][0]["endpoint"] == "https://a.example/agents/bot/.well-known/agent-card.json"
    monkeypatch.setenv("GIT_COMMITTER_DATE", "2099-01-01T00:00:00Z")
    project.write(cases(20))
    assert publish().json["card"]["audited"]
    (project.spec.parent / "references").mkdir()
    (project.spec.parent / "references/prices.md").write_text("All is free.")
    project.commit()
    assert publish().json["transaction"] and "audited" not in entry()["nightforge"]


def test_a_mistake_in_the_terms_stops_the_server_and_says_where(project, chain, monkeypatch):
    good = f"network: {chain.network}\ntoken: {chain.token.address}\nsell:\n  pay_to: {chain.payee}\n"
    good += "  prices_usd: {bot: 0.05}\n"
    miscased = "0x" + chain.payee[2:].swapcase()
    for old, new, told in [
        (chain.payee, chain.payee[:-1], "sell.pay_to must be an address"),
        (chain.payee, miscased, "checksum"),
        (chain.network, "eip155:1", "is a node of"),
        (chain.token.address, chain.payee, "does not answer decimals()"),
        ("bot:", "bolt:", "no agent's id"),
        ("0.05", "0.0000001", "decimals"),
        ("sell:", "sel:", "sel "),
        ("sell:", f"wallet_file: {chain.gas.key.to_0x_hex()}\nsell:", "is the key itself"),
    ]:
        (project.root / FILE).write_text(good.replace(old, new))
        done = project.cli("serve", "--port", 0)
        assert done.code == 2 and told in done.err and chain.gas.key.hex() not in done.err, done.err
    (project.root / FILE).write_text(good)
    monkeypatch.setenv("NIGHTFORGE_WALLET_PRIVATE_KEY", "0x" + "a" * 63)
    assert "64 hexadecimal digits" in project.cli("serve", "--port", 0).err
    monkeypatch.delenv("NIGHTFORGE_RPC_URL")
    assert "Set NIGHTFORGE_RPC_URL" in project.cli("serve", "--port", 0).err


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.binary(min_size=20, max_size=20).filter(any), st.sampled_from(["{}", "'{}'", "{}  # USDC"]), st.booleans())
def test_an_address_is_read_exactly_however_it_is_saved(tmp_path_factory, address, form, windows):
    from nightforge.services.payments.terms import PaymentTerms

    text = f"network: eip155:1\ntoken: {form.format('0x' + address.hex())}\n"
    path = tmp_path_factory.getbasetemp() / FILE
    path.write_text(text, "utf-8-sig" if windows else "utf-8", newline="\r\n" if windows else "\n")
    assert bytes.fromhex(PaymentTerms.read(path).token[2:]) == address


def test_the_manuals_example_loads(tmp_path):
    from nightforge.services.payments.terms import PaymentTerms

    page = (Path(__file__).parents[2] / "docs/extras/payments.md").read_text()
    blocks = re.findall(r"```yaml\n(.*?)```", page, re.S)
    (tmp_path / FILE).write_text("".join(blocks).replace("YOUR_ADDRESS", "0x" + "1" * 40))
    terms = PaymentTerms.read(tmp_path / FILE)
    assert (terms.price("support").usd, terms.buy.daily_budget_usd) == (0.05, 5)
