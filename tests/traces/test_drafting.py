"""From traces, or a prompt alone, to a draft and then a suite."""

import json
import shutil

import pytest
from loopback import Raw, rule

from nightforge.drafting.masking import Masker
from nightforge.suite import Suite

SYSTEM = "You help with parcels. Our address is help@shop.example."
COMPLAINTS = ["It never gave the tracking link", "Rude and curt tone"]


def export(project, bad=30, good=30, unrated=0):
    """A Langfuse export in which the bad answers lack the word alpha."""
    rows = []
    for n in range(bad + good + unrated):
        asked = f"Where is parcel {n}? My name is Pat Example, pat{n}@home.example"
        messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": asked}]
        answer = "Sorry Pat, no idea" if n < bad else "alpha, or write to help@shop.example"
        rows.append({"id": f"g{n}", "traceId": f"t{n}", "type": "GENERATION", "input": messages, "output": answer})
        if n < bad + good:
            comment = COMPLAINTS[n < 3] if n < bad else None
            rows.append({"traceId": f"t{n}", "name": "user-feedback", "value": int(n >= bad), "comment": comment})
    (project.root / "traces.json").write_text(json.dumps(rows))


def test_three_commands_lead_from_an_export_to_a_committed_gain(project, models, prefect):
    shutil.rmtree(project.root / "agents")
    export(project, 12, 12)
    project.commit()
    models.judge = lambda request: json.dumps({"1": {"reason": "So.", "passed": "Reply: alpha" in str(request)}})
    models.edits = [rule("Say alpha.", section="SYSTEM_PROMPT")]
    assert project.cli("init", "agents/shop", "--traces", "traces.json").code == 0
    assert project.cli("suggest", "--accept", "all").code == 0
    night = project.cli("run", "--max-iterations", 1, "--seed", 1, "--json").json
    assert (night["outcome"], night["commits"]) == ("improved", 1)
    assert project.git("show", "HEAD:agents/shop/prompt.txt") == f"{SYSTEM}\n- Say alpha."
    assert project.git("status", "--porcelain") == ""


def test_a_draft_is_balanced_masked_and_counts_only_once_accepted(project, models):
    export(project, 200, 40)
    made = project.cli("init", "agents/shop", "--evals", "traces.json", "--json").json
    cases = made["waiting"]
    assert (made["bad"], made["good"], made["cases"], made["drafted"], made["held_out"]) == (200, 40, 0, 100, 33)
    assert sum(case["category"] == "regression" for case in cases) == 40
    assert sum(case["trace"]["feedback"] == COMPLAINTS[1] for case in cases) == 3
    assert {case["created_by"] for case in cases} == {f"model: anthropic:{made['model']}"}
    seen = json.dumps([models.requests["drafter"], cases])
    assert "Pat" not in seen and "home.example" not in seen and "write to help@shop.example" in seen
    assert "No case has been accepted yet" in project.cli("eval", "--agent", "shop").err
    project.cli("suggest", "--agent", "shop", "--accept", "all", "--reject", cases[0]["id"])
    suite = Suite.load(project.root / "agents/shop")
    assert len(suite.training + suite.held_out) == 99 and "no idea" not in suite.path.read_text()
    again = project.cli("init", "agents/shop", "--traces", "traces.json", "--cases", 10, "--json").json
    assert again["drafted"] == 10 and not {c["prompt"] for c in again["waiting"]} & {c["prompt"] for c in cases}


def test_the_model_judges_unrated_answers_and_the_budget_holds(project, models):
    export(project, 0, 0, 80)
    models.billed_output = 4000
    done = project.cli("init", "agents/shop", "--traces", "traces.json", "--budget", 0.1, "--json")
    assert done.code == 3 and "budget was spent" in done.err
    assert 0 < done.json["drafted"] < 80 and done.json["cost_usd"] <= 0.1
    assert {case["category"] for case in done.json["waiting"]} == {"regression"}


def test_a_failure_says_what_was_written(project, models, monkeypatch):
    export(project, 2, 2)
    models.drafter = lambda _: Raw(401)
    done = project.cli("init", "agents/shop", "--traces", "traces.json")
    assert done.code and "Committed shop" in done.err and "run the command again" in done.err
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("OPENAI_API_KEY")
    assert project.cli("init", "agents/other", "--traces", "traces.json").code == 2
    assert not (project.root / "agents/other").exists()


def test_a_prompt_alone_gives_varied_cases(project, models):
    (project.root / "prompt.txt").write_text(SYSTEM)
    made = project.cli("init", "agents/shop", "--from", "prompt.txt", "--draft", "--cases", 25, "--json").json
    assert made["drafted"] == 25 and len({case["category"] for case in made["waiting"]}) == 10
    assert made["held_out"] in (12, 13) and "Aim for 24" in made["notes"][-1]
    project.cli("init", "agents/other", "--from", "prompt.txt")
    assert project.cli("suggest", "--agent", "other", "--json").json["drafted"] == 100


def test_accepting_never_commits_the_owners_other_changes(project):
    export(project, 1, 1)
    project.cli("init", "agents/bot", "--traces", "traces.json")
    project.suite.write_text(project.suite.read_text() + "\n")
    assert project.cli("suggest", "--accept", "all").out.endswith("Commit evals/evals.json.\n")
    assert project.subjects() == [] and '"t-' in project.suite.read_text()


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Mail a.b+c@x.example.", "Mail [email]."),
        ("+44 20 7946 0958, (415) 555-0132 or 020 7946 0958", "[phone], [phone] or [phone]"),
        ("Call me on 4155550132", "Call me on [phone]"),
        ("4111 1111 1111 1111 and DE89 3704 0044 0532 0130 00", "[card] and [account]"),
        ("SSN 078-05-1120, passport number X1234567", "SSN [id], passport number [id]"),
        ("from 203.0.113.7, password: hunter2", "from [ip], password: [secret]"),
        ("I live at 12 High Street, Springfield, IL 62704 now", "I live at [address] now"),
        ("born on 1990-02-03", "born on [date of birth]"),
        ("I'm Pat O'Example. Pat is fine.\nThanks,\nSam", "I'm [name]. [name] is fine.\nThanks,\n[name]"),
        ("Hi There, I'm Sorry: order 48213 of 2026-01-05 cost 1,250.00, 0.123456789 more", None),
        ("What is 120 340 5000 + 17? I forgot my password: help", None),
    ],
)
def test_likely_personal_details_are_masked_and_other_text_stays(text, masked):
    assert Masker([text])(text) == (masked or text)
