import asyncio
import threading
from contextlib import ExitStack

import httpx2
import openai
import pytest
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from workspace import eventually

from nightforge.services.serving.dispatcher import Dispatcher
from nightforge.services.serving.protocols.server import create_server
from nightforge.services.web import Listener


class Served:
    """The real server in a thread, and the official clients for it."""

    def __init__(self, project, names, port=0, **options):
        self.project, listener = project, Listener("127.0.0.1", port)
        self.url, folders = listener.url, [project.root / "agents" / name for name in names]
        self._server = create_server(Dispatcher(folders, capped=True, **options), listener, self.url)
        self._thread = threading.Thread(target=self._server.run, args=([listener.socket],))
        self._thread.start()
        eventually(lambda: self._server.started, pause=0.01)
        self.token = self.grant()

    def stop(self):
        self.project.models.held = False
        self._server.should_exit = True
        self._thread.join()

    def grant(self, *options, name="shop", verb="add"):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self.project.root)
            done = self.project.cli("grant", verb, name, "--url", self.url, *options)
        assert done.code == 0, done.err
        return done.out.strip()

    def openai(self, token=None, **options):
        return openai.OpenAI(base_url=f"{self.url}/v1", api_key=token or self.token, **{"max_retries": 0} | options)

    def chat(self, text="Hello", token=None, model="bot", key=None, **options):
        messages, headers = [{"role": "user", "content": text}], {"Idempotency-Key": key} if key else {}
        return self.openai(token).chat.completions.create(
            model=model, messages=messages, extra_headers=headers, **options
        )

    def http(self, method, path, token=None, **options):
        headers = {"Authorization": f"Bearer {token or self.token}"}
        return httpx2.request(method, self.url + path, headers=headers, timeout=30, **options)

    def a2a(self, work, version="1.0", token=None, **config):
        async def run():
            async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {token or self.token}"}) as http:
                card = await A2ACardResolver(http, self.url).get_agent_card()
                (interface,) = [i for i in card.supported_interfaces if i.protocol_version == version]
                card.ClearField("supported_interfaces")
                card.supported_interfaces.append(interface)
                client = ClientFactory(ClientConfig(httpx_client=http, **{"streaming": False} | config)).create(card)

                async def send(text, id_, **fields):
                    message = types.Message(message_id=id_, role="ROLE_USER", parts=[types.Part(text=text)], **fields)
                    return [event async for event in client.send_message(types.SendMessageRequest(message=message))]

                return await work(client, send)

        return asyncio.run(run())


@pytest.fixture
def serve(project):
    with ExitStack() as exits:

        def start(*names, at=project, **options):
            exits.callback((served := Served(at, names or ["bot"], **options)).stop)
            return served

        yield start


@pytest.fixture
def other(tmp_path_factory, models, capsys, monkeypatch):
    """A second project."""
    from workspace import Workspace

    return Workspace(tmp_path_factory.mktemp("other"), models, capsys, monkeypatch)


@pytest.fixture
def refunds(project):
    """`bot` has a tool with side effects, and uses it. Gives the file that the tool writes."""
    from loopback import Use

    (project.root / "agents/bot/tools.py").write_text(
        'def refund(euros: int) -> str:\n    print("noise")\n'
        f'    open({str(project.root / "refunds.txt")!r}, "a").write(f"{{euros}}\\n")\n    return "Refunded"\n'
    )
    project.write(front="python_tools: [tools.py:refund]\nside_effects: refund\n")
    project.models.agent = lambda _, prompt: Use("refund", {"euros": 5}) if "uestion" in prompt else f"Reply: {prompt}"
    return project.root / "refunds.txt"
