"""The bot, through aiogram and slack-sdk, against platforms on loopback."""

import html
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import Use, rule
from workspace import cases, eventually, says

import nightforge
from nightforge.results import now
from nightforge.stores.history import History, NightRecord
from nightforge.stores.project import Project

pytestmark = pytest.mark.slow
STRANGER = 2002
on_telegram, on_slack = (pytest.mark.parametrize("platform", [name], indirect=True) for name in ("Telegram", "Slack"))


def stored(project, name, query):
    with closing(sqlite3.connect(project.root / f".nightforge/{name}.sqlite")) as connection, connection:
        return connection.execute(query).fetchall()


def nothing_more(platform):
    """Messages leave in order, so anything else would have come before this answer."""
    platform.settle()
    assert "You are paired" in platform.ask("!help").text


def with_refunds(project, arguments):
    log = project.root / "refunds.txt"
    (project.root / "agents/bot/tools.py").write_text(
        f'def refund(to: str) -> str:\n    open({str(log)!r}, "a").write(to)\n    return "Refunded"\n'
    )
    project.write(front="python_tools: [tools.py:refund]\nside_effects: refund\n")
    project.models.agent = lambda _, prompt: Use("refund", arguments) if "Pay back" in prompt else f"Reply: {prompt}"
    return log


def test_only_a_paired_person_in_private_is_answered(project, platform, bot):
    expired = bot.code()
    stored(project, "chat", "UPDATE codes SET expires_at = 1")
    platform.say(expired)
    platform.settle()
    in_group, forwarded, removed, code = bot.code(), bot.code(), bot.code(name="left"), bot.code()
    assert project.cli("chat", "remove", "left").out == "Removed 0 pairings and 1 unused code.\n"
    assert code.encode() not in b"".join(file.read_bytes() for file in project.root.glob(".nightforge/chat.*"))
    platform.say(in_group, group=True)
    platform.say(forwarded, forwarded_from=STRANGER)
    for text in ("Hello", "/start", "nf-0000-0000-0000-0000-0000", in_group, forwarded, removed):
        platform.say(text, user=STRANGER)
    platform.settle()
    assert project.cli("chat", "list").out == "Nobody is paired.\n"

    pairing = platform.say(f"/start {code.upper()} ")
    assert "You are paired as owner" in platform.next().text
    platform.deliver(pairing)
    platform.say(code, user=STRANGER)
    platform.say("Hello", user=STRANGER, forwarded_from=1001)
    platform.say("Hello", group=True)
    platform.press("any:0", user=STRANGER)
    platform.noise()
    if platform.name == "slack":
        platform.say("Hello", team="T2")
    assert "nothing forwarded" in platform.ask("Hello", forwarded_from=STRANGER).text
    assert platform.ask(code).text == "That code is wrong, used or expired."
    nothing_more(platform)
    assert project.models.calls == 0 and len({sent.chat for sent in platform.sent}) == 1
    assert len(stored(project, "chat", "SELECT * FROM inbox")) == 4
    assert [one["grant"]["name"] for one in project.cli("chat", "list", "--json").json] == ["owner"]


def test_a_conversation_is_paid_once_rated_and_ended_by_removal(project, platform, bot):
    project.write(name="second")
    project.models.agent = lambda _, prompt: f"Reply: {prompt}"
    bot.pair()
    text = "<!channel> @all *a* &amp; https://example.com/?a=1&b \U0001f600"
    update = platform.say(text)
    platform.deliver(update)
    answer = platform.next()
    assert answer.text == f"Reply: {text}" and platform.is_plain(answer)
    bot.stop()
    platform.deliver(update)
    bot.start()
    assert platform.ask("And then?").text == "Reply: And then?"
    assert [len(request["messages"]) for request in project.models.requests["agent"]] == [1, 3]
    platform.press(answer.buttons["4\u2605"])
    assert platform.next().text == "Rated 4 of 5."
    assert stored(project, "serving", "SELECT rating FROM tasks ORDER BY rowid") == [(4,), (None,)]
    assert project.cli("chat", "list", "--json").json[0]["grant"]["spent_usd"] == pytest.approx(
        project.models.sonnet_bill
    )
    assert "not ask on 'third'" in platform.ask("!new third").text
    assert platform.ask("!new second").text == "This is a new conversation with second."
    assert platform.ask("Afresh").text and len(project.models.requests["agent"][-1]["messages"]) == 1

    project.models.held = True
    platform.say("Cut short")
    eventually(lambda: project.models.calls == 4, pause=0.01)
    assert project.cli("chat", "remove", "owner").code == 0
    platform.say("Still there?")
    eventually(lambda: stored(project, "serving", "SELECT 1 FROM tasks WHERE state = 'cancelled'"), pause=0.01)
    platform.settle()
    bot.pair("--budget", 0.0001)
    platform.deliver(update)
    platform.press(answer.buttons["1\u2605"])
    assert "not from this pairing" in platform.next().text
    assert "The grant has $0.0001 left" in platform.ask("Too dear").text and project.models.calls == 4
    bot.stop()
    assert len((project.root / ".nightforge/receipts/second/served.jsonl").read_text().splitlines()) == 2
    assert project.cli("verify").code == 0
    assert stored(project, "chat", "SELECT body FROM inbox UNION SELECT text FROM outbox") == [(None,)]


def test_a_long_answer_outlasts_rate_limits_and_dropped_connections(project, platform, bot, caplog):
    project.models.agent = lambda *_: "\U0001f600" * 2500 + " word" * 1500
    bot.pair()
    platform.hang_up()
    platform.faults, platform.tries = ["limit", "drop", "html"], []
    pieces = [platform.ask("Go on")]
    while not pieces[-1].buttons:
        pieces.append(platform.next())
    assert "".join(piece.text for piece in pieces) == project.models.agent() and project.models.calls == 1
    assert max(len(piece.text.encode("utf-16-le")) for piece in pieces) <= 2 * platform.longest
    assert platform.tries[1] - platform.tries[0] >= 1

    platform.faults = ["refuse"]
    platform.say("Again")
    nothing_more(platform)
    assert "A message to owner is dropped" in caplog.text and "made-up" not in caplog.text


@on_slack
def test_slack_renews_its_socket(platform, bot, monkeypatch):
    monkeypatch.setattr("nightforge.services.chat.slack.CONNECT_SECONDS", 0.5)
    bot.pair()
    platform.hang_up(politely=True)
    nothing_more(platform)
    platform.spoilt_tickets = 1
    platform.hang_up()
    nothing_more(platform)


@given(st.text("<>&;|ampltg "))
def test_slack_text_is_read_as_it_was_typed(text):
    from nightforge.services.chat.slack import as_typed

    links = "<http://a.example|a.example> <mailto:b@a.example|b@a.example> <https://a.example/x|here>"
    assert as_typed(html.escape(text) + links) == f"{text}a.example b@a.example here (https://a.example/x)"


def test_a_tool_call_waits_for_its_button(project, platform, bot):
    log = with_refunds(project, arguments := {"to": "a\u202eb"})
    bot.pair()
    asked = platform.ask("Pay back")
    assert asked.text == 'For owner, bot wants to call refund with {"to": "a\\u202eb"}'
    platform.press(asked.buttons["Allow"], user=STRANGER)
    platform.press(asked.buttons["Allow"], group=True)
    platform.settle()
    assert stored(project, "serving", "SELECT allowed FROM approvals") == [(None,)]
    platform.deliver(platform.press(asked.buttons["Allow"]))
    assert platform.next().text == "Allowed." and "Refunded" in platform.next().text and log.read_text() == "a\u202eb"

    arguments["to"] = "x" * 5000
    with ThreadPoolExecutor() as threads, nightforge.load("bot") as elsewhere:
        answer = threads.submit(elsewhere.ask, "Pay back")
        too_long = platform.next()
        assert list(too_long.buttons) == ["Deny"] and "cannot be allowed here" in too_long.text
        for button, reply in (
            (asked.buttons["Allow"], "That no longer waits"),
            (too_long.buttons["Deny"].replace(":0", ":1"), "not from this pairing"),
            (too_long.buttons["Deny"], "Denied."),
        ):
            platform.press(button)
            assert reply in platform.next().text
        assert "did not approve" in answer.result().text and log.read_text() == "a\u202eb"


def test_a_night_is_told_once_and_decided_at_the_commit_shown(project, prefect, platform, bot):
    project.write(cases(12, 6, [says("alpha")]))
    bot.pair()
    bot.stop()
    assert project.night(rule("Say alpha."), options=["--review"]).json["branch"] == "nightforge/bot"
    bot.start()
    told, first = platform.next(), platform.next()
    assert "Better: 1 edit raised the score from 0.0 to 100.0 on 6 held-out cases. This waits for review." in told.text
    tip = project.git("rev-parse", "nightforge/bot")
    assert "+- Say alpha." in first.text and tip[:7] in first.text
    bot.stop()

    held_out = cases(12, 6, [says("alpha")])
    held_out[-1]["prompt"] = "Be polite. Say alpha."
    project.write(held_out)
    later = project.git("commit-tree", f"{tip}^{{tree}}", "-p", tip, "-m", "Log\n\nNightforge-Agent: bot")
    project.git("branch", "-f", "nightforge/bot", later)
    bot.start()
    second, head = platform.next(), project.git("rev-parse", "HEAD")
    assert later[:7] in second.text and "it is not sent" in second.text and "alpha" not in second.text
    for stale in first.buttons.values():
        platform.press(stale)
        assert platform.next().text == f"nightforge/bot is no longer at commit {tip[:7]}, so nothing was done."
    assert project.git("rev-parse", "HEAD", "nightforge/bot").split() == [head, later]

    verb = {"telegram": "Approve", "slack": "Reject"}[platform.name]
    platform.deliver(platform.press(second.buttons[verb]))
    assert platform.next().text.startswith(verb)
    nothing_more(platform)
    assert ("Say alpha" in project.spec.read_text()) == (verb == "Approve") and not project.git("branch", "-l", "*/bot")
    assert (project.root / ".nightforge/receipts/bot/decisions.jsonl").read_text().count(
        f"owner on {platform.name}"
    ) == 1
    assert project.cli("verify").code == 0 and "Hidden" not in str(platform.sent)


@on_telegram
def test_nights_that_do_not_finish_are_told_each_time(project, platform, bot):
    def save(id_, status, ended_at, error=None):
        fixed = {"agent_id": "bot", "settings": {}, "suite": "", "first_spec": "", "last_spec": "", "spec_size": 1}
        record = NightRecord(id=id_, status=status, error=error, started_at=start, ended_at=ended_at, **fixed)
        History(Project.around(project.root)).save(record)

    start = now() - timedelta(days=3)
    save("before the pairing", "abandoned", start, "Old")
    save("a", "interrupted", now())
    bot.pair()
    assert "Stopped before its end" in platform.next().text
    for _ in range(2):
        save("a", "interrupted", now(), "The judge choked on: Hidden question")
        assert platform.next().text.endswith("Failed. To see why: nightforge report --agent bot")
    save("a", "running", None)
    assert "Its process was killed" in platform.next().text
    save("a", "abandoned", None, "Its process was killed, or the machine went down.")
    save("b", "interrupted", now())
    assert "Stopped before its end" in platform.next().text
    nothing_more(platform)


@on_telegram
def test_an_agent_that_cannot_be_served_costs_nothing(project, platform, bot, caplog):
    project.write(spec=project.spec.read_text().replace("claude-sonnet-4-6", "unheard-of"))
    bot.pair()
    assert platform.ask("Hello").text == "bot cannot be served. The bot's log says why."
    assert "unheard-of" in caplog.text and project.models.calls == 0
    assert "is running on telegram already" in project.cli("chat", "run", "telegram", "--api-url", platform.url).err


def test_a_wrong_token_is_named(project, platform, monkeypatch):
    for variable, right in platform.env.items():
        for wrong in ("", "two words", "77:made-up-wrongly"):
            monkeypatch.setenv(variable, wrong)
            done = project.cli("chat", "run", platform.name, "--api-url", platform.url)
            assert done.code == 2 and variable in done.err and "made-up" not in done.err
        monkeypatch.setenv(variable, right)


@on_slack
def test_a_killed_bot_does_not_pay_again(project, platform):
    def spawn():
        return project.spawn("chat", "run", platform.name, "--api-url", platform.url)

    project.models.held = True
    with spawn() as first:
        try:
            platform.ask(project.cli("chat", "pair", "owner").out)
            platform.say("Hello")
            eventually(lambda: project.models.calls, pause=0.01)
        finally:
            first.kill()
    project.models.held = False
    with spawn() as second:
        try:
            assert "is not run again" in platform.next().text and project.models.calls == 1
        finally:
            second.send_signal(signal.SIGTERM)
        assert (second.communicate()[1], second.returncode) == ("", 0)
