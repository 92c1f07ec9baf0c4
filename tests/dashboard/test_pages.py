"""Every page in Chromium, on a night whose texts all hold markup."""

import json

import pytest
from loopback import rule
from playwright.sync_api import expect


@pytest.fixture
def waiting(project, night):
    (project.root / "AGENT_VERSE.md").write_text("writer --> bot\n")
    project.write(name="writer")
    project.cli("schedule", "add", "--agent", "bot", "--name", "for-the-page")
    project.night(rule("Say beta."), options=["--review"])
    yield
    project.cli("schedule", "remove", "for-the-page")


def tab(page, name):
    page.get_by_role("navigation", name="Pages").get_by_role("link", name=name).click()
    expect(page.locator(".tabs [aria-current]")).to_have_text(name)


def test_a_morning_from_the_fleet_to_a_shared_link(project, board, waiting, browse):
    page = browse
    card = page.locator(".card", has_text="bot")
    expect(card).to_contain_text("if nightforge up runs")
    expect(card.locator(".badge.review")).to_be_visible()
    expect(page.locator(".graph rect")).to_have_count(2)
    card.click()
    expect(page.locator(".legendtext")).to_contain_text(["95% interval", "Rejected", "In the spec", "Waiting"])
    expect(page.locator(".stat").first).to_contain_text("+33.3 waits for review")

    tab(page, "Assertions")
    expect(page.locator("tr", has_text="Says beta").locator("td")).to_have_text(["0", "100", "0", "0"])
    page.locator("tr", has_text=board.markup).get_by_role("link").first.click()
    expect(page.locator("section").first).to_contain_text(f"Judge: Kind enough. {board.markup}")
    page.get_by_role("button", name="Mark this verdict wrong").first.click()
    expect(page.get_by_text("Marked as failed by a person").first).to_be_visible()
    (label,) = json.loads(project.suite.with_name("labels.json").read_text())
    assert (label["passed"], label["output"]) == (False, f"Reply: alpha{board.markup}")

    tab(page, "Decisions")
    expect(page.get_by_text("receipts: intact")).to_be_visible()
    expect(page.locator(".waiting .added").last).to_have_text("+- Say beta.")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator(".waiting")).to_have_count(0)
    first = page.locator("#iteration-1")
    first.locator("summary").click()
    expect(first.locator(".pair").first.locator("pre")).to_contain_text(
        [f"Reply:{board.markup}", f"Reply: alpha{board.markup}"]
    )
    assert first.get_by_role("link").get_attribute("href").startswith("http://prefect.test/runs/flow-run/")
    first.get_by_role("button", name="Revert").click()
    expect(first.locator(".badge")).to_have_text("reverted")
    assert ["alpha" in project.spec.read_text(), "beta" in project.spec.read_text()] == [False, True]

    tab(page, "Cost")
    expect(page.locator(".legendtext")).to_have_text(["Agent", "Judge", "Proposer"])
    expect(page.locator(".stat").first).to_contain_text(f"${project.models.sonnet_bill:.2f}")

    tab(page, "Share")
    page.get_by_label("Also show").check()
    page.get_by_role("button", name="Make a link").click()
    link = page.locator("#notice code").inner_text()
    page.set_viewport_size({"width": 360, "height": 700})
    ends = ("", "/health", "/decisions", "/live", "/cost", "/share")
    for url in (link, "/", "/team", *(board.agent + end for end in ends)):
        page.goto(url)
        assert page.evaluate("[window.hacked, document.images.length]") == [None, 1], url
        assert page.evaluate("document.documentElement.scrollWidth") == 360, url
    page.get_by_role("button", name="Revoke").click()
    expect(page.get_by_text("This agent is not shared.")).to_be_visible()

    page.goto("/team")
    page.get_by_label("Name or e-mail").fill("grace@example.com")
    page.get_by_role("button", name="Add member").click()
    page.locator("li", has_text="grace").get_by_role("button", name="Sign-in link").click()
    page.goto(page.locator("#notice code").inner_text())
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator(".menu summary")).to_have_text("grace@example.com")


@pytest.fixture
def drafted(project, board):
    rows = [{"input": f"Question {n} {board.markup}", "output": board.markup, "thumbs": n % 2} for n in range(3)]
    (project.root / "log.json").write_text(json.dumps(rows))
    return project.cli("init", "agents/bot", "--traces", "log.json", "--json").json["waiting"]


def test_drafts_are_rejected_and_accepted(project, board, drafted, browse):
    page, (unwanted, *wanted) = browse, (case["id"] for case in drafted)
    page.goto(board.agent)
    tab(page, "Drafts")
    expect(page.locator(f"#{unwanted}")).to_contain_text(board.markup)
    page.locator(f"#{unwanted}").get_by_role("button", name="Reject").click()
    expect(page.locator(".waiting")).to_contain_text("2 cases")
    page.get_by_role("button", name="Accept all").click()
    expect(page.locator(".empty")).to_be_visible()
    committed = json.loads(project.git("show", "HEAD:agents/bot/evals/evals.json"))["evals"]
    assert [case["id"] for case in committed[24:]] == wanted and page.evaluate("window.hacked") is None
