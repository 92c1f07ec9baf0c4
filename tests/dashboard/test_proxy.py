"""The dashboard in Chromium behind nginx over HTTPS, set up as the manual says, and with long texts on a phone."""

import json
import re
import shutil
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from playwright.sync_api import expect
from workspace import cases, eventually

NGINX = shutil.which("nginx")
MANUAL = (Path(__file__).parents[2] / "docs/extras/dashboard.md").read_text()
pytestmark = pytest.mark.slow


@pytest.fixture(params=["as in the manual", "with no headers passed on"])
def proxy(request, board, tmp_path_factory):
    """The dashboard's HTTPS address."""
    if not NGINX or not shutil.which("openssl"):
        pytest.skip("needs nginx and openssl on PATH")
    folder = tmp_path_factory.mktemp("nginx")
    certificate = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout forge.key -out forge.crt"
    subprocess.run(["openssl", *certificate.split()], cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    site = re.search(r"```nginx\n(.*?)```", MANUAL, re.DOTALL)[1].replace("http://127.0.0.1:4300", board.url)
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}").replace("/etc/nginx/tls", str(folder))
    if "no headers" in request.param:
        site = re.sub("proxy_set_header .*", "", site)
    scratch = "".join(f"{name}_temp_path {name};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    main = f"daemon off; master_process off; pid pid; error_log stderr; events {{}} http {{ {scratch} {site} }}"
    (folder / "nginx.conf").write_text(main)
    with subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:

        def listening():
            assert nginx.poll() is None
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                return True

        try:
            eventually(listening)
            yield f"https://localhost:{port}"
        finally:
            nginx.terminate()


@pytest.fixture
def new_page(chromium):
    """Opens a page in a browser profile of its own."""

    def opened(**options):
        page = chromium.new_page(ignore_https_errors=True, **options)
        page.set_default_timeout(300_000)
        return page

    return opened


def test_links_cookies_and_forms_stay_on_https(project, board, proxy, new_page):
    page, guest, asked = new_page(), new_page(), []
    for one in (page, guest):
        one.on("request", lambda request: asked.append(request.url))
    page.goto(project.cli("team", "invite", "Ada Lovelace", "--role", "org_admin", "--url", proxy).out.strip())
    page.get_by_role("button", name="Sign in").dblclick(delay=30)
    expect(page.locator(".menu summary")).to_have_text("Ada Lovelace")
    (cookie,) = page.context.cookies()
    assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")

    page.goto(f"{proxy}{board.agent}/live/")
    expect(page.locator("[data-show=state]")).to_have_text("idle")  # events are not held back in a buffer
    page.goto(f"{proxy}{board.agent}/share")
    page.get_by_role("button", name="Make a link").dblclick()
    assert guest.goto(page.locator("#notice code").inner_text()).ok
    expect(page.get_by_role("button", name="Revoke")).to_have_count(1)

    page.goto(f"{proxy}/projects/{board.project}")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").first.click()
    assert download.value.path().read_text().startswith("id,agent_id")
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Erase").click()
    expect(page.locator("#notice")).to_contain_text("Erased the text of 0 runs")

    page.goto(f"{proxy}/team")
    expect(page.locator(".log-entries")).to_contain_text(
        re.compile("prune text older than 90.*export the table nights", re.DOTALL)
    )
    page.locator("li.row", has_text="Ada Lovelace").first.get_by_role("button", name="End sessions").click()
    expect(page.locator("#notice")).to_contain_text("Ended the sessions")
    page.locator("li.row", has_text="owner").get_by_role("button", name="Sign-in link").click()
    guest.goto(page.locator("#notice code").inner_text())
    guest.get_by_role("button", name="Sign in").click()
    expect(guest.locator(".menu summary")).to_have_text("owner")
    assert [url for url in asked if not url.startswith(f"{proxy}/")] == []

    # A form on a page of another origin changes nothing.
    invitation = project.cli("team", "invite", "eve", "--url", proxy).out.strip()
    for action, status in ((f"{proxy}/api/metrics-tokens", (401, 403)), (invitation, (403,))):
        page.goto("about:blank")
        page.set_content(f'<form method="post" action="{action}"><button>Go</button></form>')
        with page.expect_response(action) as answer:
            page.get_by_role("button").click()
        assert answer.value.status in status


@pytest.fixture
def long_texts(project, models, board):
    """An evaluation, a mark, a draft and a member whose texts are long, unbroken, and end in a known word."""
    long = f"{board.markup} {'word ' * 1500}{'x' * 3000} "
    project.write([case | {"prompt": long + case["prompt"]} for case in cases(2, 0, [{"text": f"{long[-900:]}kind"}])])
    models.agent = lambda system, prompt: f"{long}OUTPUT-END"
    models.judge = lambda request: json.dumps({"1": {"reason": f"{'y' * 450} REASON-END", "passed": False}})
    project.cli("eval")
    (project.root / "log.json").write_text(json.dumps([{"input": "z" * 900, "output": f"{long[-900:]}DRAFT-END"}]))
    project.cli("init", "agents/bot", "--traces", "log.json")
    project.cli("team", "invite", "w" * 96 + "-END")


def test_long_texts_are_whole_and_fit_a_phone(board, long_texts, new_page):
    page = new_page(base_url=board.url, viewport={"width": 360, "height": 700})
    page.goto(board.link)
    page.goto(f"{board.agent}/health")
    outputs = page.locator(".matrix a").first.get_attribute("href")
    page.goto(outputs)
    page.get_by_role("button", name="Mark this verdict wrong").first.click()
    expect(page.get_by_role("button", name="Remove the mark")).to_be_visible()
    cut = "only the first 2,000 characters are stored"
    for url, texts in {
        f"{board.agent}/health": [" kind"],
        outputs: ["OUTPUT-END", "REASON-END", cut],
        f"{board.agent}/labels": ["OUTPUT-END", cut],
        f"{board.agent}/compare": ["OUTPUT-END", "REASON-END", cut],
        f"{board.agent}/drafts": ["DRAFT-END"],
        "/team": ["w-END"],
    }.items():
        page.goto(url)
        page.evaluate("document.querySelectorAll('main details').forEach(one => one.open = true)")
        shown = page.locator("main").inner_text()
        assert [text for text in texts if text not in shown] == [], url
        assert page.evaluate("[document.documentElement.scrollWidth, window.hacked]") == [360, None], url
