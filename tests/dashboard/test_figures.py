"""Every figure on the pages, in Chromium, through a failed, a stopped, a reviewed and a reverted night.

The right values come from outside the dashboard: the bills from the model server's own count, the held-out scores from
the suite (each word that the agent says is worth 25 points), and estimates and intervals from the night's own output.
"""

import re
from collections import Counter
from dataclasses import dataclass, field

import pytest
from loopback import Raw, obedient, rule
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families

from nightforge.stores.live import LiveStatus
from nightforge.stores.project import Project

pytestmark = pytest.mark.slow
UNBROKEN = "x" * 250
TOO_WORDY = f"{'The answers are too wordy. ' * 30}{UNBROKEN} So says the diagnosis."
CUT_OFF = """[...document.querySelectorAll('main :is(p, pre, dd, td, h2, summary, span)')]
    .filter((one) => one.scrollWidth > one.clientWidth + 1 || one.scrollHeight > one.clientHeight + 4)
    .map((one) => one.outerHTML)"""
NONE = "\u2013"


def money(cost):
    return f"${cost:.4f}" if 0 < cost < 0.1 else f"${cost:.2f}"


def span(result):
    return "{:+.1f} to {:+.1f}".format(*result["held_out"]["interval"])


def wordy(system, prompt):
    return f"{obedient(system, prompt)} {UNBROKEN}{' and so on' * 200}"


@dataclass
class Night:
    """What the pages must say of one night."""

    state: str = ""
    kept: str = ""
    gain: float = 0
    result: dict | None = None
    cost: float = 0
    calls: int = 0

    @property
    def gain_shown(self):
        return f"+{self.gain:.1f}" if self.gain else "none yet" if self.state == "waits for review" else "none"

    @property
    def scores_row(self):
        training, measured = NONE, NONE
        if found := self.result:
            training = f"{found['score_before']:.1f} → {found['score_after']:.1f}"
            measured = f"+25.0 ({span(found)})"
        return [self.state, self.kept, training, measured, self.gain_shown]

    @property
    def cost_row(self):
        per_point = money(self.cost / self.gain) if self.gain else NONE
        return [self.state, money(self.cost), money(15 - self.cost), self.gain_shown, per_point]


@dataclass
class Morning:
    """Runs nights, and holds the pages to what they must show."""

    project: object
    board: object
    page: object
    nights: list = field(default_factory=list)

    def __post_init__(self):
        self.models, self.admin = self.project.models, self.board.client("admin")
        self.link = self.admin.post(f"/api{self.board.agent}/shares", json={"details": True}).json()["secret"]
        self.token = self.admin.post("/api/metrics-tokens").json()["secret"]

    def run(self, night, *edits, **options):
        cost, calls = self.models.sonnet_bill, self.models.calls
        done = self.project.night(*edits, **options)
        night.cost, night.calls = night.cost + self.models.sonnet_bill - cost, night.calls + self.models.calls - calls
        night.result = None if done.code else done.json
        self.nights += [night] * (night not in self.nights)
        return done

    def open(self, url):
        self.page.goto(url)
        self.page.evaluate("document.querySelectorAll('main details').forEach((one) => one.open = true)")
        assert self.page.evaluate("document.documentElement.scrollWidth") == 390, url
        assert self.page.evaluate(CUT_OFF) == [], url
        return self.page.locator("main").text_content()

    def texts(self, selector):
        return [" ".join(text.split()) for text in self.page.locator(selector).all_text_contents()]

    def rows(self, table):
        return [row[1:] for row in self.cells(f"{table} tr:not(.why)")]

    def cells(self, rows):
        found = self.page.locator(rows).evaluate_all(
            "(rows) => rows.map((r) => [...r.cells].map((c) => c.textContent))"
        )
        return [[" ".join(cell.split()) for cell in row] for row in found[1:]]

    def metrics(self):
        text = self.admin.get("/metrics", headers={"Authorization": f"Bearer {self.token}"}).text
        samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
        return {
            (s.name.removeprefix("nightforge_"), s.labels.get("role") or s.labels.get("decision")): s.value
            for s in samples
            if s.labels["agent"] == "bot"
        }

    def check(self, note, held_out, training, edits):
        """`note` stands under the last night's gain, and `edits` are the states of all iterations, oldest first."""
        last, newest_first, states = self.nights[-1], self.nights[::-1], Counter(edits)
        spent, waiting, gain = self.models.sonnet_bill, states["waits for review"], sum(n.gain for n in self.nights)
        scores, calls = [f"{held_out:.1f}", f"{training:.1f}"], f"{last.calls} calls"
        assert training == pytest.approx(held_out, abs=5)
        unfinished = last.state in ("failed", "stopped")

        self.open("/")
        card, needy = ".card:has(h2 a:text-is('bot'))", "1" if waiting or unfinished else "none"
        assert self.texts("h1 span") == [f"2 agents; {needy} needs you; last night cost {money(last.cost)}"]
        assert self.texts(f"{card} .badge") == [last.state]
        assert self.texts(f"{card} dd")[:7] == [last.gain_shown, note, money(last.cost), calls, *scores, money(spent)]
        needs = ["1 edit to review on nightforge/bot"] * waiting + ["Run it again"] * unfinished
        assert self.texts(".need") == needs
        kept, _, tried = last.kept.split()
        assert re.findall(r"\d+", *self.texts(f"{card} .story")) == [kept, tried][unfinished:]

        for url in (self.board.agent, self.link):
            text = self.open(url)
            assert self.texts(".last-night .badge") == [last.state]
            assert self.texts(".stat dd") == [
                *(last.gain_shown, note, scores[0], "on 8 unseen cases"),
                *(scores[1], f"from {self.nights[0].result['score_before']:.1f} at first"),
                *(str(states["in the spec"]), f"of {len(edits)} tried" + "; 1 waiting for review" * waiting),
            ]
            assert self.rows(".nights") == [night.scores_row for night in newest_first]
            expect(self.page.locator(".legendtext").first).to_be_attached()
            marks = self.page.evaluate("document.querySelector('.chart').data.map((one) => [one.name, one.x])")
            for name, state in {"In the spec": "in the spec", "Waiting": "waits for review"}.items():
                assert dict(marks).get(name, []) == [n for n, one in enumerate(edits, 1) if one == state]
        assert self.texts(".edit .badge") == [one for one in edits[::-1] if one in ("in the spec", "waits for review")]
        assert not re.search(r"\$|writer|401", text) and "writer" not in self.api(self.link, "/shared/")

        self.open(f"{self.board.agent}/cost")
        assert self.texts(".stat dd") == [
            *(money(spent), f"{self.models.calls} calls"),
            *((money(spent / gain), "of gains that stand, over all nights") if gain else (NONE, "no gain stands")),
            *(money(last.cost), calls + f"; {last.state}" * unfinished, money(15 - last.cost), "of $15.00"),
        ]
        assert self.rows(".nights") == [night.cost_row for night in newest_first]
        asked = {role: len(requests) for role, requests in self.models.requests.items()}
        by_role = {"agent": asked["agent"], "proposer": asked["proposer"] + asked["probe"]}
        assert {role: int(number) for role, number, _ in self.cells(".roles tr")} == by_role
        assert sum(float(row[2][1:]) for row in self.cells(".roles tr")) == pytest.approx(spent, abs=0.011)
        front = {int(n) for name in self.texts(".pair td:first-child") for n in re.findall(r"#(\d+)", name)}
        assert {edits[number - 1] for number in front} <= {"in the spec"}

        self.open(f"{self.board.agent}/decisions")
        assert self.texts(".step .badge") == edits[::-1]
        assert self.page.get_by_role("button", name="Revert").count() == states["in the spec"]
        assert self.page.get_by_role("button", name="Approve").count() == waiting
        for step in self.project.history():
            (shown,) = self.texts(f"#iteration-{step['iteration']}")
            assert f"{step['gain']:+z.1f} points" in shown and f"{money(step['cost_usd'])} in {step['calls']} " in shown

        found = self.metrics()
        assert found.pop(("last_night_start_seconds", None)) > 0
        assert sum(found.pop(("cost_usd_total", role)) for role in by_role) == pytest.approx(spent)
        gauges = {
            "score": training,
            "held_out_score": held_out,
            "night_running": 0,
            "last_night_failed": int(last.state == "failed"),
            "last_night_stopped": int(last.state == "stopped"),
            "last_night_gain": last.gain,
            "last_night_cost_usd": last.cost,
            "review_waiting": waiting,
            "unproven_waiting": 0,
        }
        decided = Counter("reject" if state == "rejected" else "commit" for state in edits)
        assert found == pytest.approx(
            {(name, None): value for name, value in gauges.items()}
            | {("calls_total", role): number for role, number in by_role.items()}
            | {("iterations_total", decision): number for decision, number in decided.items()}
        )

    def api(self, url, part):
        return self.admin.get(url.replace(part, f"/api{part}")).raise_for_status().text

    def press(self, button, within="main"):
        self.open(f"{self.board.agent}/decisions")
        with self.page.expect_navigation():
            self.page.locator(within).get_by_role("button", name=button).click()


def test_every_figure_through_a_failed_a_stopped_a_reviewed_and_a_reverted_night(project, prefect, board, browse):
    project.write(name="writer")
    browse.set_viewport_size({"width": 390, "height": 844})
    morning, models, page = Morning(project, board, browse), project.models, browse
    models.agent = wordy

    first = Night("improved", "1 of 1", gain=25)
    morning.run(first, rule("Say alpha.", diagnosis="It helped writer, which failed assertions like these."))
    training = first.result["score_after"]
    morning.check(f"95% interval {span(first.result)}", 50, training, ["in the spec"])

    refusal = Raw(401, {"type": "error", "error": {"type": "authentication_error", "message": UNBROKEN}})
    models.agent = lambda system, prompt: refusal if "Hidden" in prompt else wordy(system, prompt)
    failure = morning.run(Night("failed", "0 of 1"), rule("Never say alpha.", diagnosis=TOO_WORDY))
    edits = ["in the spec", "rejected"]
    morning.check("not measured", 50, training, edits)
    for url in ("/", board.agent):
        morning.open(url)
        (reason,) = page.locator(".reason pre").all_text_contents()
        assert UNBROKEN[:150] in reason and reason.endswith("Check ANTHROPIC_API_KEY.") and reason in failure.err

    assert TOO_WORDY in morning.open(f"{board.agent}/decisions")
    counts = project.history()[1]["case_counts"]
    assert counts["worse"] > 2 and not counts["better"]
    assert re.fullmatch(rf"{counts['worse']} cases got worse \(\d shown\)", *morning.texts("#iteration-2 h3"))
    assert morning.texts("#iteration-2 .pair h4")[:2] == ["Before: scored 50", "After: scored 25"]
    assert all("the middle is left out" in output for output in morning.texts("#iteration-2 .pair pre"))

    def stop():
        running.append(morning.metrics()["night_running", None])
        LiveStatus(Project(project.root), "bot").ask_to_stop()
        models.latency = 1
        return rule("Keep calm.")

    models.agent, running = wordy, []
    third = Night("stopped", "0 of 1")
    assert morning.run(third, rule("Say beta."), stop, options=["--review", "--fresh"], iterations=50).code == 3
    assert running == [1]
    morning.check("not measured", 50, training, [*edits, "not landed"])

    models.latency, third.state, third.kept = 0, "waits for review", "1 of 1"
    morning.run(third, options=["--review"])
    training = third.result["score_before"]
    morning.check("+25.0 waits for review", 50, training, [*edits, "waits for review"])
    morning.open(f"{board.agent}/decisions")
    assert morning.texts(".waiting :is(.added, .removed)") == ["+- Say beta."]
    assert f"+25.0 points (95% interval {span(third.result)}), from 50.0 to 75.0" in morning.texts(".waiting")[0]

    morning.press("Approve")
    third.state, third.gain = "improved", 25
    morning.check(f"95% interval {span(third.result)}", 75, third.result["score_after"], [*edits, "in the spec"])

    morning.press("Revert", "#iteration-3")
    morning.press("Revert", "#iteration-1")
    for night in (first, third):
        night.state, night.gain = "reverted", 0
    morning.check("the spec is as it was", 25, first.result["score_before"], ["reverted", "rejected", "reverted"])
