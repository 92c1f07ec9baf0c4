"""Direct peers on the real iroh. test_direct.py runs this file in a network namespace of its own."""

import asyncio
import json
import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import httpx2
import iroh
import pytest
from loopback import Use, obedient
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve as serve_websockets
from workspace import COMMAND, SPEC, Workspace, cases, eventually

from nightforge.errors import Refused, Transient
from nightforge.services.direct import client, endpoint, server, upnp
from nightforge.services.serving.dispatcher import Dispatcher
from nightforge.services.serving.protocols.server import create_server
from nightforge.services.serving.remote.client import RemoteAgent
from nightforge.services.web import Listener
from nightforge.stores.keys import as_bytes, as_text

HERE, THERE, ROUTER = "10.0.0.1", "10.0.0.2", "10.0.0.254"
CARD = b"GET /.well-known/agent-card.json HTTP/1.1\r\nHost: x\r\n\r\n"


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def plug_in(device, address):
    """With a router that nothing answers for, so that whatever is meant for the world shows on the wire."""
    ip("link set dev lo up", f"addr add {address}/24 dev {device}", f"link set dev {device} up")
    ip(f"route add default via {ROUTER}", f"neigh add {ROUTER} lladdr 02:00:00:00:00:01 dev {device}")


@pytest.fixture(scope="module", autouse=True)
def second_machine():
    """A thread in another namespace, joined to this one by veth. What it starts runs there."""
    assert not subprocess.check_output(["ip", "addr", "show", "up"]), "use `unshare -rn`"
    with ThreadPoolExecutor(1) as thread:
        thread.submit(os.unshare, os.CLONE_NEWNET).result()
        ip(f"link add name near type veth peer name far netns {thread.submit(threading.get_native_id).result()}")
        plug_in("near", HERE)
        thread.submit(plug_in, "far", THERE).result()
        yield thread


@contextmanager
def watching(second_machine):
    """Gives the protocol, host and port of each TCP or UDP packet that either machine sends, on any interface."""

    def tap():
        made = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(3))
        made.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
        made.settimeout(0.1)
        return made

    def record(tapped):
        with tapped:
            while True:
                try:
                    data, (_, kind, way, *_) = tapped.recvfrom(100)
                except TimeoutError:
                    if done.is_set():
                        return
                    continue
                if way == socket.PACKET_OUTGOING and kind in (0x0800, 0x86DD):
                    v4 = kind == 0x0800
                    protocol, host, port = (
                        (data[9], data[16:20], data[22:24]) if v4 else (data[6], data[24:40], data[42:44])
                    )
                    if name := {6: "tcp", 17: "udp"}.get(protocol):
                        host = socket.inet_ntop(socket.AF_INET if v4 else socket.AF_INET6, host)
                        seen.add((name, host, int.from_bytes(port)))

    seen, done = set(), threading.Event()
    with ThreadPoolExecutor(2) as threads:
        recordings = [threads.submit(record, tapped) for tapped in (tap(), second_machine.submit(tap).result())]
        try:
            yield seen
        finally:
            done.set()
            for recording in recordings:
                recording.result()


@pytest.fixture
def other(tmp_path_factory, models, capsys, monkeypatch):
    return Workspace(tmp_path_factory.mktemp("other"), models, capsys, monkeypatch)


@pytest.fixture
def serve():
    """The real server in a thread."""
    with ExitStack() as exits:

        def start(at, port=0, host="127.0.0.1", relay=None):
            listener, dispatcher = Listener("127.0.0.1", port), Dispatcher([at.spec.parent], capped=True, record=True)
            port = listener.socket.getsockname()[1]
            direct = server.DirectListener(dispatcher.key, host, port, relay)
            http = create_server(dispatcher, listener, listener.url, also_serving=direct.serving)
            (thread := threading.Thread(target=http.run, args=([listener.socket],))).start()
            eventually(lambda: http.started, pause=0.01)

            def stop():
                at.models.held, http.should_exit = False, True
                thread.join()

            exits.callback(stop)
            key = as_text(dispatcher.key.public_key())
            return SimpleNamespace(url=direct.urls[0], port=port, key=key, stop=stop, listener=direct)

        yield start


def grant(at, *options, verb="add"):
    done = at.cli("grant", verb, "shop", "--agent", at.spec.parent, *options)
    assert done.code == 0, done.err
    return done.out.strip()


def join(project, at, url, *terms, options=()):
    (project.root / ".git/invitation").write_text(grant(at, "--url", url, *terms, verb="invite"))
    return project.cli("peer", "add", "--invitation-file", ".git/invitation", "--prefix", "their-", *options)


def ask(project, *options):
    return project.cli("ask", "--peer", "their-bot", "--text", "Hi", "--json", *options)


def raw(served, work):
    """Run `work` with a function that makes a bare iroh connection to the server."""

    peer = iroh.EndpointAddr(iroh.EndpointId.from_bytes(as_bytes(served.key)), None, [f"127.0.0.1:{served.port}"])
    ours = []

    async def connect():
        """From a new endpoint, since one that knows the server may come from ::1, which is another caller."""
        ours.append(await endpoint.bind(["127.0.0.1"], 0, None))
        return await ours[-1].connect(peer, endpoint.ALPN)

    async def run():
        try:
            return await asyncio.wait_for(work(connect), 60)
        finally:
            await asyncio.gather(*map(endpoint.close, ours))

    return asyncio.run(run())


async def reply_to(connection, data, finish=True):
    """What comes back, or None if the server drops the stream."""
    with suppress(iroh.IrohError):
        stream = await connection.open_bi()
        with suppress(iroh.IrohError):
            await stream.send().write_all(data)
            if finish:
                await stream.send().finish()
        return await stream.recv().read_to_end(2**20)
    return None


def test_two_machines_talk_to_each_other_and_to_nothing_else(project, other, second_machine):
    def there(*args):
        run = second_machine.submit(subprocess.run, [*COMMAND, *args], capture_output=True, text=True, cwd=project.root)
        assert run.result().returncode == 0 and "Traceback" not in run.result().stderr, run.result().stderr
        return run.result().stdout

    @contextmanager
    def serving():
        with other.spawn("serve", "--direct", HERE, cwd=other.root) as process:
            try:
                assert [process.stdout.readline() for _ in range(3)][-1] == f"Direct peers: iroh://{HERE}:4400\n"
                yield
            finally:
                process.terminate()
            assert "Traceback" not in process.stderr.read() and process.wait() == 0

    (project.root / ".git/invitation").write_text(grant(other, "--url", f"iroh://{HERE}:4400", verb="invite"))
    with watching(second_machine) as seen:
        with serving():
            there("peer", "add", "--invitation-file", ".git/invitation", "--prefix", "their-")
        with serving():
            answer = json.loads(there("ask", "--peer", "their-bot", "--text", "Hi", "--json"))
    assert (answer["text"], answer["commit"]) == ("Reply:", other.git("rev-parse", "HEAD"))
    models = httpx2.URL(os.environ["ANTHROPIC_BASE_URL"]).port
    assert {("udp", HERE, 4400), ("tcp", "127.0.0.1", models)} <= seen
    assert {(kind, host) for kind, host, _ in seen} <= {
        ("udp", HERE),
        ("udp", THERE),
        ("udp", "::1"),
        ("tcp", "127.0.0.1"),
    }
    assert not {port for *_, port in seen} & {53, 1900, 5351}


def test_upnp_happens_only_with_consent(project, second_machine, monkeypatch):
    """This also shows that the watch above would see it."""
    with monkeypatch.context() as patch:
        patch.setattr(upnp, "_blocked", lambda: False)
        refused = project.cli("serve", "--port", 0, "--direct", HERE)
        assert refused.code == 2 and upnp.CONSENT in refused.err
    refused = project.cli("serve", "--port", 0, "--relay", "https://relay.test")
    assert refused.code == 2 and "DNS" in refused.err
    monkeypatch.setenv(upnp.CONSENT, "1")
    program = f"from {endpoint.__name__} import *; kept = asyncio.run(bind([], 0, None)); input()"
    with watching(second_machine) as seen, subprocess.Popen([COMMAND[0], "-c", program], stdin=subprocess.PIPE) as it:
        eventually(lambda: ("udp", "239.255.255.250", 1900) in seen, 30)
        it.communicate(b"\n")


def test_all_that_a_peer_is_used_for_works_under_the_grants_terms(project, other, serve):
    served, models = serve(other), project.models
    assert join(project, other, served.url).code == 0
    assert "used already" in project.cli("peer", "add", "--invitation-file", ".git/invitation", "--prefix", "x").err
    first = ask(project, "--key", "once").json
    assert ask(project, "--key", "once").json["id"] == first["id"] and models.calls == 1 and first["seal"]
    assert project.cli("peer", "rate", "their-bot", first["id"], 2).out == "Rated.\n"
    assert project.cli("peer", "renew").code == 0
    assert ask(project, "--budget", 0.001).json["code"] == "over_budget"

    project.write(cases(12, 0), name="far", spec="---\nagent_id: far\nframework: a2a\na2a_peer: their-bot\n---\n")
    assert project.cli("eval", "--agent", "far", "--json").json["score"] == 25

    project.write(name="front", spec=SPEC.format(name="front", front="", more="").replace("answer questions", "ask"))
    (project.root / "AGENT_VERSE.md").write_text("front --> their-bot")
    project.commit()
    passing_on = Use("ask_agent", {"agent": "their-bot", "prompt": "Go"})
    models.agent = lambda system, text: (
        obedient(system, text) if text == "Go" else passing_on if text == "Hi" else f"<{text}>"
    )
    assert project.cli("ask", "--agent", "front", "--text", "Hi").out == "<Reply:>\n"

    models.agent, models.held = obedient, True
    assert ask(project, "--timeout", 1).code == 3
    models.held = False
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(other.root)
        assert "cancelled" in [task["state"] for task in other.cli("tasks", "list", "--json").json["tasks"]]
        assert other.cli("grant", "revoke", "shop").code == 0
    assert ask(project).json["code"] == "revoked"
    assert join(project, other, served.url, "--rate", 1).code == ask(project).code == 0
    assert ask(project).json["code"] == "rate_limited"


def test_a_stranger_and_an_oversized_request_reach_no_model(project, other, serve):
    served = serve(other)

    async def refusal(token, text="Hi"):
        body = {"model": "bot", "messages": [{"role": "user", "content": text}]}
        async with RemoteAgent(served.url, token, served.key) as remote:
            with pytest.raises(Refused) as raised:
                await remote.post("/v1/chat/completions", body)
        return raised.value.code

    assert asyncio.run(refusal(None)) == asyncio.run(refusal(grant(project))) == "unauthenticated"
    assert asyncio.run(refusal(grant(other, "--action", "rate"))) == "forbidden"
    assert asyncio.run(refusal(grant(other), "x" * 2_000_000)) == "too_large"
    assert "peer add" in project.cli("ask", "--url", served.url, "--text", "Hi").err
    assert project.models.calls == 0


def test_another_key_at_the_address_is_sent_nothing(project, other, serve, monkeypatch):
    served = serve(other)
    assert join(project, other, served.url).code == 0
    served.stop()
    monkeypatch.setattr(client, "CONNECT_SECONDS", 0.2)
    assert ask(project).code == 3
    monkeypatch.setattr(client, "CONNECT_SECONDS", 30)
    streams = []
    monkeypatch.setattr(server, "HttpExchange", lambda *given: streams.append(given))
    impostor = serve(project, served.port)
    for done in (ask(project), project.cli("peer", "renew"), join(project, other, impostor.url)):
        assert done.code == 1 and "does not hold the pinned key" in done.err
    assert streams == []


def test_malformed_slow_and_silent_callers_are_dropped(project, serve, monkeypatch, caplog):
    monkeypatch.setattr(server, "REQUEST_SECONDS", 0.5)
    monkeypatch.setattr(endpoint, "IDLE_SECONDS", 1.5)
    served = serve(project)
    post = f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {grant(project)}\r\n".encode()

    async def work(connect):
        connection, silent = await connect(), await connect()
        broken = [
            b"",
            b"\xff\x00 junk\r\n\r\n",
            CARD[:-2] + b"X: " + b"x" * 200_000,
            post + b"Content-Length: 9\r\n\r\n{",
        ]
        broken.append(post + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n")
        replies = [reply_to(connection, data, finish) for data in broken for finish in (True, False) if data or finish]
        assert await asyncio.gather(*replies) == [None] * len(replies)
        await silent.closed()
        monkeypatch.setattr(server, "REQUEST_SECONDS", 60)
        monkeypatch.setattr(endpoint, "IDLE_SECONDS", 600)
        assert (await reply_to(await connect(), CARD)).startswith(b"HTTP/1.1 200")
        assert (await reply_to(await connect(), CARD.replace(b"GET", b"HEAD"))).endswith(b"\r\n\r\n")
        await (await (one_way := await connect()).open_uni()).write_all(b"x")
        await one_way.closed()

    raw(served, work)
    eventually(lambda: not served.listener._open, pause=0.01)
    assert project.models.calls == 0 and not [record for record in caplog.records if record.levelname == "ERROR"]


def test_one_address_holds_only_its_share(project, serve, monkeypatch):
    monkeypatch.setattr(server, "MOST_OPEN_EACH", 2)
    served = serve(project)

    async def work(connect):
        first, second = await connect(), await connect()
        with pytest.raises(iroh.IrohError):
            await connect()
        assert await reply_to(second, CARD) is None
        await asyncio.to_thread(eventually, lambda: served.listener._open.total() == 1, pause=0.01)
        return await reply_to(first, CARD)

    assert raw(served, work).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("reply", [None, b"junk\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"])
def test_a_silent_or_malformed_server_is_a_passing_fault(reply):
    async def run():
        theirs = await endpoint.bind(["127.0.0.1"], 0, None, bytes(32))
        url, key = f"iroh://{theirs.bound_sockets()[0]}", as_text(theirs.id().to_bytes())
        async with RemoteAgent(url, key=key, timeout=0.3) as remote:
            asking = asyncio.ensure_future(remote.listing())
            connection = await (await (await theirs.accept_next()).accept()).connect()
            stream = await connection.accept_bi()
            if reply:
                await stream.send().write_all(reply)
            with pytest.raises(Transient, match="did not answer"):
                await asking
        await endpoint.close(theirs)

    asyncio.run(run())


@contextmanager
def relay_server():
    """As much of iroh's relay protocol as passes datagrams on. Gives its address and its clients by key."""
    challenge, confirmed, ping, pong, clients = b"\x00" + bytes(16), b"\x02", 9, b"\x0a", {}

    def pass_on(websocket):
        with suppress(ConnectionClosed):
            websocket.send(challenge)
            clients[key := websocket.recv()[1:33]] = websocket
            websocket.send(confirmed)
            for frame in websocket:
                if frame[0] == ping:
                    websocket.send(pong + frame[1:])
                elif frame[0] in (4, 5) and frame[1:33] in clients:
                    with suppress(ConnectionClosed):
                        clients[frame[1:33]].send(bytes([frame[0] + 2]) + key + frame[33:])

    def probe(connection, request):
        return None if request.path == "/relay" else connection.respond(200, "")

    with serve_websockets(pass_on, HERE, 0, subprotocols=["iroh-relay-v2"], process_request=probe) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        yield f"http://{HERE}:{relay.socket.getsockname()[1]}", clients


def test_a_relay_is_used_only_when_each_side_names_it(project, other, serve, second_machine):
    with relay_server() as (relay, clients), watching(second_machine) as seen:
        served = serve(other, host=None, relay=relay)
        eventually(lambda: clients, 30)
        refused = join(project, other, served.url)
        assert refused.code == 2 and f"--relay {relay}" in refused.err and len(clients) == 1
        assert join(project, other, served.url, options=["--relay", relay]).code == 0
        assert ask(project).json["text"] == "Reply:" and len(clients) > 1
        served.stop()
    assert {host for _, host, _ in seen} <= {HERE, "127.0.0.1", "::1"}


def test_a_relay_that_does_not_answer_is_logged(project, serve, monkeypatch, caplog):
    monkeypatch.setattr(server, "HANDSHAKE_SECONDS", 0.1)
    serve(project, host=None, relay=f"http://{HERE}:1")
    eventually(lambda: "Check --relay" in caplog.text, 30, pause=0.05)


@pytest.mark.parametrize(
    "options", [("--direct", "box"), ("--direct", "10.9.9.9"), ("--relay", "box"), ("--direct", "")]
)
def test_a_bad_address_to_listen_on_is_refused(project, options):
    done = project.cli("serve", "--port", 0, *options)
    assert done.code == 2 and options[0] in done.err
