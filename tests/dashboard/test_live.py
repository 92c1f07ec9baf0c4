"""The Live page in Chromium. The model server holds its replies until a test has seen what it waits for."""

import os
import signal

import pytest
from loopback import Raw, obedient, rule
from playwright.sync_api import expect
from workspace import eventually

from nightforge.stores.live import Live, LiveStatus
from nightforge.stores.project import Project
from nightforge.suite import UNREADABLE_EVALS
from nightforge.text import dollars

pytestmark = [pytest.mark.usefixtures("prefect"), pytest.mark.slow]


@pytest.fixture
def page(board, browse, models):
    browse.goto(f"{board.agent}/live")
    yield browse
    models.held = False
    for night in board.state.launcher._nights.values():
        night.kill()


def shown(page, name):
    return page.locator(f"[data-show={name}]")


def reaches(page, state):
    expect(shown(page, "state")).to_have_text(state)


def hold_at(models, word):
    """From the first run of a spec with this word, no reply comes."""

    def agent(system, prompt):
        if word in system:
            models.held, models.agent = True, obedient
        return obedient(system, prompt)

    models.agent = agent


def test_a_night_is_started_watched_stopped_resumed_and_rejected(project, models, board, page):
    models.edits = [rule(f"Say alpha {board.markup}"), rule("Say beta.")]
    hold_at(models, "beta")
    reaches(page, "idle")
    page.get_by_label("Budget in dollars").fill("7")
    page.get_by_label("Most iterations").fill("2")
    page.get_by_label("Hold commits").check()
    page.get_by_role("button", name="Start a night").click()
    expect(page.locator(".log")).to_contain_text(board.markup)
    expect(shown(page, "budget")).to_have_text("of $7.00")
    eventually(lambda: models.held and shown(page, "calls").inner_text() == str(models.calls), 300)  # in mid-round
    reaches(page, "running")

    editor, api = board.client("editor"), f"/api{board.agent}"
    with page.expect_response("**/stop") as answer:
        page.get_by_role("button", name="Stop").click()
    assert answer.value.json()["stopping"]
    editor.post(f"{api}/stop")
    live = LiveStatus(Project(project.root), "bot")
    eventually(lambda: (written := live._stored()).stopping or not written.running, 300)  # the night has seen it
    models.held = False
    reaches(page, "stopped")
    ((calls, spent),) = project.sql("SELECT count(*), sum(cost_usd) FROM calls")
    assert calls >= models.calls and spent >= models.sonnet_bill - 1e-9
    expect(shown(page, "cost")).to_have_text(dollars(spent))
    resume = page.get_by_role("form", name="Resume")
    expect(resume).to_contain_text(f"1 iteration and {calls} calls, cost {dollars(spent)}")
    assert dollars(spent) in editor.get(f"{board.agent}/cost").text

    resume.get_by_label("Total in dollars").fill(str(0.9 * spent))
    resume.get_by_role("button").click()
    expect(page.locator("#notice")).to_contain_text(f"has spent {dollars(spent)}")
    page.faults.clear()  # the refusal
    resume.get_by_label("Total in dollars").fill("7")
    resume.get_by_role("button").click()
    reaches(page, "finished")
    expect(resume).to_have_count(0)
    assert project.sql("SELECT status FROM nights") == [("finished",)] and page.evaluate("window.hacked") is None

    page.goto(f"{board.agent}/decisions")
    page.get_by_role("button", name="Reject").click()
    expect(page.locator("#iteration-1 .badge")).to_have_text("discarded")
    assert "alpha" not in project.spec.read_text()


def test_a_night_shows_as_stopping_until_it_has_ended(project, board, page):
    root = Project(project.root)
    live = LiveStatus(root, "bot")
    with root.working_on("bot"):
        live.write(Live(running=True, doing="baseline"))
        page.get_by_role("button", name="Stop").click()
        reaches(page, "stopping")
        expect(page.get_by_role("button", name="Stop")).to_be_hidden()
        assert live.stop_asked()
        live.write(Live(doing="stopped"))
    reaches(page, "stopped")


def test_a_night_that_cannot_start_says_why_but_quotes_no_case(project, page):
    project.write([{"prompt": "A secret case", "held_out": True, "assertions": [{"type": "A secret check"}]}])
    page.get_by_role("button", name="Start a night").click()
    reaches(page, "could not start")
    expect(page.locator(".log")).to_have_text(UNREADABLE_EVALS)


def test_the_form_shows_all_that_carries_over_and_a_killed_night_is_billed(project, models, board, page):
    models.agent = lambda *_: Raw(401, {"error": {"message": f"{board.markup} {'x' * 5000} {'word ' * 20_000}"}})
    project.night(options=["--max-calls", 20, "--plateau", 3, "--proposer-command", f"echo {'y' * 300}"])
    page.set_viewport_size({"width": 360, "height": 700})
    page.reload()
    reaches(page, "failed")
    expect(page.locator(".log")).to_contain_text("401")
    assert page.evaluate("[document.documentElement.scrollWidth, window.hacked]") == [360, None]
    start = page.get_by_role("form", name="Start")
    expect(start.get_by_label("Most calls")).to_have_value("20")
    expect(start).to_contain_text("--plateau=3 --proposer-command=echo y")

    long = f"Say alpha {board.markup} {'z' * 400}"
    models.edits = [rule(long, diagnosis="Because. " * 5000), rule("Say beta.")]
    hold_at(models, "beta")
    start.get_by_label("Most calls").fill("")
    start.get_by_label("Most iterations").fill("2")
    start.get_by_label("other options").uncheck()
    start.get_by_role("button").click()
    eventually(lambda: models.held and shown(page, "calls").inner_text() == str(models.calls - 1), 300)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    os.kill(board.state.launcher._nights[project.spec.parent].pid, signal.SIGKILL)
    reaches(page, "cut short")
    ((options, spent),) = project.sql(
        """SELECT [settings->>'max_calls', settings->>'plateau', settings->>'proposer_command'], sum(cost_usd)
           FROM nights JOIN calls ON night_id = nights.id WHERE nights.status = 'running' GROUP BY 1"""
    )
    assert options == [None, "10", None] and spent >= models.sonnet_bill
    expect(shown(page, "cost")).to_have_text(dollars(spent))
    expect(page.get_by_role("form", name="Resume")).to_contain_text(dollars(spent))

    project.write(more="<!-- edited -->\n")
    page.reload()
    reaches(page, "cut short")
    expect(start).to_contain_text("cannot be resumed, since the spec has changed")
    assert board.client("editor").post(f"/api{board.agent}/resume", json={"budget": 9}).status_code == 409

    start.get_by_role("button").click()
    page.get_by_role("button", name="Stop").click()  # while it is still loading, most likely
    reaches(page, "stopped")
