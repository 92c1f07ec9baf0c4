import json
import shutil
from dataclasses import dataclass

import httpx
import pytest
from loopback import obedient, rule
from playwright.sync_api import expect, sync_playwright
from workspace import cases, says

from nightforge.services.dashboard.access import DashboardState
from nightforge.services.dashboard.server import running
from nightforge.services.dashboard.team import Team
from nightforge.services.web import Listener
from nightforge.stores.project import Project

MARKUP = "</script><img src=x onerror=window.hacked=1>"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
NEVER_MS = 300_000
"""Waits end on a condition. This only ends one that would never end."""
expect.set_options(timeout=NEVER_MS)


@dataclass
class Board:
    state: DashboardState
    url: str
    link: str
    project: str
    markup: str = MARKUP

    @property
    def agent(self):
        return f"/projects/{self.project}/agents/bot"

    def tokens(self, role, org="local"):
        self.state.team.set_member(org, f"a-{role}", role)
        invitation = self.state.credentials.issue("invitation", org, f"a-{role}")[1]
        return httpx.post(f"{self.url}/api/auth/token", json={"token": invitation}).json()

    def client(self, role=None, org="local"):
        headers = {"Authorization": f"Bearer {self.tokens(role, org)['access_token']}"} if role else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=60)


@pytest.fixture
def board(project):
    state, listener = (
        DashboardState(Team(Project(project.root)), 10_000, 10_000, "http://prefect.test"),
        Listener("127.0.0.1", 0),
    )
    with running(state, listener) as link:
        yield Board(state, listener.url, link, *state.team.projects("local"))


@pytest.fixture
def night(project, models, prefect):
    """A night with one kept edit and one rejected, in which every text holds markup."""
    evals = cases(assertions=[says("alpha"), says("beta"), {"text": f"Is kind {MARKUP}"}])
    project.write([case | {"prompt": case["prompt"] + MARKUP} for case in evals])
    models.agent = lambda system, prompt: obedient(system, prompt) + MARKUP
    models.judge = lambda request: json.dumps({"1": {"reason": f"Kind enough. {MARKUP}", "passed": True}})
    assert project.night(rule(f"Say alpha {MARKUP}", diagnosis=MARKUP), rule(MARKUP)).json["commits"] == 1


@pytest.fixture
def chromium():
    """Playwright keeps a loop running in this thread, so nights come first."""
    if not CHROMIUM:
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET.split())


@pytest.fixture
def browse(board, chromium):
    """Opens a signed-in page."""
    page = chromium.new_page(base_url=board.url)
    page.faults = faults = []
    page.set_default_timeout(NEVER_MS)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.url.startswith(board.url) or faults.append(request.url))
    page.on("dialog", lambda dialog: dialog.accept())
    page.goto(board.link)
    yield page
    assert faults == []
