import json

import pytest
from loopback import rule
from workspace import cases, says

from nightforge.night.rewording import find_rewording
from nightforge.spec.edit import Edit

pytestmark = pytest.mark.slow

OTHER = [
    ("Keep replies under 50 words.", "Keep replies under 80 words."),
    ("Always apologise to the customer.", "Never apologise to the customer."),
    ("Reply in French.", "Reply in German."),
    ("Use a formal tone.", "Use an informal tone."),
    ('Sign off with "Best".', 'Sign off with "Cheers".'),
    ("Start your reply with the ticket number.", "Put the ticket number at the end of the reply."),
    ("Mention the refund policy.", "Tell the customer how shipping works."),
    ("Ask for the order number.", "Repeat the order number back in the reply."),
    ("Start by apologising to the customer.", "Start by thanking the customer for their patience."),
    ("Mention the refund amount.", "Offer store credit instead of a refund."),
]


def briefings(models):
    return [json.loads(request["messages"][0]["content"]) for request in models.requests["proposer"]]


def repeats(one, other):
    return bool(find_rewording(Edit(**rule(one)), [Edit(**rule(other))]))


def test_only_filler_words_may_differ_in_a_repeat():
    assert repeats("Always greet the customer by name.", "Make sure you greet the customer by their name!")
    assert not any(repeats(*pair) for pair in OTHER)


def test_a_rejected_edit_costs_no_runs_on_later_nights_until_its_subject_changes(project, models, prefect):
    again = rule("Make sure you greet the customer by their name!")
    project.night(rule("Always greet the customer by name."))
    project.night(rule("Say alpha."), again)
    assert briefings(models)[-1]["tried"][0]["text"] == "- Always greet the customer by name."
    project.spec.write_text(
        project.spec.read_text().replace("- Be polite.", "- Be polite.\n- Names are in the header.")
    )
    project.commit()
    project.night(again)
    first, _, dropped, retried = project.history()
    assert first["runs"] and retried["runs"] and not dropped["runs"] and "iteration 1 of bot" in dropped["reason"]


def test_a_large_gain_is_offered_to_an_agent_that_fails_alike_and_must_pass_its_gate(project, models, prefect):
    project.night(rule("Say alpha."), rule("Say beta."))

    def second(name, *options, word="alpha", front=""):
        project.write(cases(assertions=[says("Reply"), says(word)]), name=name, front=front)
        models.requests["proposer"].clear()
        project.cli("run", "--agent", name, "--max-iterations", 2, *options)
        return briefings(models)[0].get("hints", []), [s["edit"]["text"] for s in project.history(name) if s["commit"]]

    (hint,), kept = second("alike")
    assert "for bot" in hint and hint.endswith("- Say alpha.") and kept == ["- Say alpha."]
    assert [step["edit"]["diagnosis"][:13] for step in project.history("alike")] == ["It helped bot"]
    assert second("unlike", word="omega") == second("alone", "--no-hints") == ([], [])
    assert second("private", front="share_edits: false\n") == ([], [])
    models.agent = lambda system, prompt: "Reply"
    hints, kept = second("deaf")
    assert hints and not kept
