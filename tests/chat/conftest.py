import asyncio
import threading
from contextlib import closing, suppress

import pytest
from workspace import eventually


class RunningBot:
    """The real bot in a thread, on the platform's real library."""

    def __init__(self, project, platform):
        self._project, self._platform, self._thread = project, platform, None

    def start(self):
        from nightforge.services.chat.bot import run_bot
        from nightforge.services.chat.commands import _messenger
        from nightforge.stores.project import Project

        project, names = Project.around(self._project.root), []

        async def run():
            messenger = _messenger(project, self._platform.name, self._platform.url)
            self._task = asyncio.create_task(run_bot(project, messenger, True, names.append))
            with suppress(asyncio.CancelledError):
                await self._task

        self._thread = threading.Thread(target=asyncio.run, args=(run(),))
        self._thread.start()
        eventually(lambda: names or not self._thread.is_alive(), pause=0.01)
        assert "@forge_bot" in names[0]

    def stop(self):
        if self._thread and self._thread.is_alive():
            self._project.models.held = False
            self._task.get_loop().call_soon_threadsafe(self._task.cancel)
            self._thread.join()

    def code(self, *options, name="owner"):
        return self._project.cli("chat", "pair", name, "--json", *options).json["code"]

    def pair(self, *options):
        assert "You are paired as owner" in self._platform.ask(self.code(*options)).text


@pytest.fixture(params=["Telegram", "Slack"])
def platform(request, monkeypatch):
    import chat_platforms

    for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"):  # slack-sdk would use one for loopback too
        monkeypatch.delenv(name, raising=False)
    with closing(getattr(chat_platforms, request.param)()) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def bot(project, platform, monkeypatch, request):
    for name, seconds in {"bot.TICK_SECONDS": 0.02, "bot.NIGHT_SECONDS": 0.2, "bot.FIRST_WAIT": 0.02}.items():
        monkeypatch.setattr(f"nightforge.services.chat.{name}", seconds)
    monkeypatch.setattr("nightforge.services.chat.slack.WATCH_SECONDS", 0.02)
    running = RunningBot(project, platform)
    request.addfinalizer(running.stop)
    running.start()
    return running
