"""The report's words and limits, on made-up results."""

import shutil

import pytest
from markdown_it import MarkdownIt

from nightforge.report import html, markdown, wording
from nightforge.report.content import Report
from nightforge.report.verdict import verdict
from nightforge.results import Audit, CaseChange, CaseCounts, Iteration, NightResult, Sample, StillFailing, now
from nightforge.spec.copies import COPIES
from nightforge.spec.edit import Edit
from nightforge.stores.messages import accepted_message

HOSTILE = "<img src=x> ![a](http://127.0.0.1/a) @team closes #1 | ``` \n# Heading "
AUDIT = Audit(before=50, after=75, interval=(5, 45), cases=20, case_counts=CaseCounts(better=7, worse=2, same=11))
FELL, GUARDED = AUDIT.model_copy(update={"after": 40}), AUDIT.model_copy(update={"broken_guards": ["HIDDEN"]})
PROOF = {"proven": True, "odds": 38664, "odds_needed": 100, "training_pairs": 0}


def night(**fields):
    usual = {"agent_id": "bot", "night_id": "n", "outcome": "improved", "stop_reason": "budget", "iterations": 3}
    scores = {"commits": 2, "score_before": 50, "score_after": 90, "held_out": AUDIT, "proof": PROOF}
    return NightResult(**usual | scores | {"calls": 9, "cost_usd": 1, "branch": None} | fields)


def step(number=1, text="- Be brief.", **fields):
    edit = Edit(section="CONSTRAINTS", op="add", text=text, diagnosis=f"PRIVATE {HOSTILE * 200}")
    usual = {"agent_id": "bot", "night_id": "n", "decision": "reject", "reason": "no gain", "score": 60, "edit": edit}
    return Iteration(iteration=number, **usual | fields)


def large_report():
    """Every list is long, and every text is long and hostile. What may quote a case says PRIVATE."""
    changes = [CaseChange.of(n, [n % 2], [1 - n % 2]) for n in range(300)]
    long = f"PRIVATE {HOSTILE * 100}"
    samples = [Sample(**dict(change), prompt=long, before=long, after=long) for change in changes[:40]]
    tested = {"runs": 9, "gain": 3, "samples": samples, "case_counts": CaseCounts.of(changes)}
    kept = [
        step(n, HOSTILE, decision="commit", commit="a" * 40, diff=f"+{HOSTILE}\n" * 300, **tested) for n in range(12)
    ]
    kept[0].diff = '+Input: "PRIVATE"\n+Output: "PRIVATE"\n'
    dropped = [step(n, HOSTILE, **tested) for n in range(20, 90)] + [step(99, long, reason=f"refused: {long}")]
    result = night(
        case_counts=CaseCounts.of(changes),
        changed_cases=changes,
        training_cases=400,
        failing=[StillFailing(text=long, cases=1, pass_rate=0, passed=0, runs=1)] * 70,
        not_run=[long] * 61,
        confusion={"LABEL": {"other": 1}},
        notes=["HIDDEN"],
        public_notes=["A public note."],
    )
    parts = {"iterations": kept + dropped, "samples": samples, "next_steps": ["Run nightforge approve or reject."]}
    return Report(night=result, started_at=now(), bill={}, **parts)


@pytest.mark.parametrize(
    ("result", "states", "said"),
    [
        (night(), (), "Better: 2 edits raised the score from 50.0 to 75.0 on 20 held-out cases, though 2 cases got"),
        (night(outcome="unconfirmed", branch="b"), (), "too few to confirm it. This waits for review."),
        (night(), ("stands", "reverted"), "Partly undone: 1 of the night's 2 edits"),
        (night(), ("discarded", "reverted"), "No gain stands"),
        (night(outcome="unconfirmed"), (), "Probably better"),
        (night(outcome="unconfirmed", proof=None), (), "Changed, with no gain confirmed"),
        (night(outcome="undone", commits=0, withheld=1, held_out=FELL), (), "Worse: nothing was applied"),
        (night(outcome="undone", commits=0, withheld=1, held_out=GUARDED), (), "Worse: nothing was applied"),
        (night(outcome="inconclusive", commits=0, withheld=1), ("unproven",), "Not proven: nothing was applied"),
        (night(outcome="inconclusive", commits=0, withheld=1), ("stands",), "Applied without proof"),
        (night(outcome="inconclusive", commits=0), (), "No result"),
        (night(outcome="unchanged", commits=0), (), "No change"),
    ],
)
def test_the_verdict(result, states, said):
    assert said in verdict(result, states) and "HIDDEN" not in verdict(result, states)


def test_every_cut_list_says_how_much_is_missing():
    text = markdown.render(large_report())
    assert "| Training | 150 | 150 | 0 |" in text and "150 worse (150 from right to wrong)" in text
    assert text.index("**Worse: case") < text.index("**Better: case") and "one run against one run" in text
    cuts = ("20 assertions", "11 assertions", "21 earlier edits")
    assert all(f"Left out for length: {cut}." in text for cut in cuts) and ", and 90 more." in text
    assert "100 of the 400 training cases did not run" in text and "HIDDEN" not in text


@pytest.mark.parametrize("details", [False, True])
@pytest.mark.parametrize("limit", [markdown.GITHUB_LIMIT, 12_000, 2000])
def test_a_pull_request_fits_its_limit_and_shows_only_what_any_reader_may_see(limit, details):
    text = markdown.pull_request(large_report(), limit, details)
    assert len(text) <= limit and "**Better: 2 edits" in text and "Left out for length" in text
    assert "A public note." in text and not any(word in text for word in ("nightforge ", "HIDDEN", "LABEL"))
    assert ("PRIVATE" in text) == details or (details and limit < markdown.GITHUB_LIMIT)
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    inner = [child for token in tokens for child in token.children or ()]
    assert not {token.type for token in tokens + inner} & {"html_block", "html_inline", "image", "link_open"}
    assert not any("@team" in child.content or "#1" in child.content for child in inner if child.type == "text")
    assert sum(token.tag == "h1" for token in tokens) == 2


def test_the_page_loads_nothing():
    page = html.render(large_report())
    assert "<svg" in page and not any(tag in page for tag in ("<script", "<img", "<link", "<a "))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on PATH")
def test_the_page_is_readable_on_a_phone():
    from playwright.sync_api import sync_playwright

    report = large_report()
    report.iterations, report.samples[0].after = report.iterations[10:14], "x" * 900
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        page = browser.new_page(viewport={"width": 390, "height": 844})
        page.set_content(html.render(report))
        lead = page.get_by_text("Better: 2 edits raised").bounding_box()
        assert page.evaluate("document.documentElement.scrollWidth") == 390 and lead["y"] + lead["height"] < 844
        assert page.locator("svg text").first.bounding_box()["height"] >= 12
        assert page.locator(".worse").count() >= page.locator(".better").count() > 0


def test_a_gain_that_went_has_no_shares_and_no_plot():
    report = large_report().model_copy(update={"states": {0: "reverted", 1: "stands"}})
    text = markdown.render(report)
    assert "no longer holds" in text and "Share of the gain" not in text and "Training score" not in text


@pytest.mark.parametrize(
    ("edit", "subject"),
    [
        (("CONSTRAINTS", "add", "", "- Answer in French."), "Tell the agent: Answer in French"),
        (("SYSTEM_PROMPT", "add", "", "Be brief. Be kind."), "Tell the agent: Be brief (and 1 more sentence)"),
        (("SYSTEM_PROMPT", "replace", "", "You route tickets."), "Rewrite the system prompt"),
        (("CONSTRAINTS", "delete", "- Be polite.", ""), "Remove from the rules: Be polite"),
        (("router", "replace", "Guess.", "Ask first."), "Reword router: Ask first"),
        (("FEW_SHOT_EXAMPLES", "add", "", 'Input: "a"\nOutput: "b"\n' * 2), "Add 2 examples"),
        (("router", "add", "", "Input: a\nOutput: b"), "Add an example to router"),
        (("MODEL_CONFIG", "add", "", "default_model: small"), "Set the model to small"),
    ],
)
def test_an_edit_without_a_subject_gets_one(edit, subject):
    made = Edit(**dict(zip(("section", "op", "find", "text"), edit, strict=True)))
    assert made.summary == subject and "subject" not in made.model_dump()


def test_a_commit_message_is_in_words():
    text = "When unsure choose card_lost, since it is by far the commonest label among these tickets."
    kept = step(text=text, reason="better, with a chance of 99%", runs=9, gain=3, odds=38664, odds_needed=100)
    subject, _, body = accepted_message(kept, kept.edit, "n").partition("\n")
    assert len(subject) <= 72 and f"bot: Tell the agent: {text}".startswith(f"{subject.removesuffix('...')} ")
    assert not any(part in body for part in ("odds", "CONSTRAINTS", "@team", "#1"))


def test_a_progress_line_is_in_words_and_quotes_no_held_out_case():
    assert (
        wording.step_line(step(text="HIDDEN", reason=f"refused: {COPIES}"))
        == f"#1 reject | Edit the rules | not tested: {COPIES}"
    )
    assert "HIDDEN" not in markdown.iteration(step(text="HIDDEN", reason=f"refused: {COPIES}"))
    assert wording.evidence(step(reason="cut short by max_calls")).endswith("because the call cap was reached")
    assert wording.evidence(step(reason="word " * 900, gain=-2, runs=4)).endswith("-2.0 training points, from 4 runs)")
