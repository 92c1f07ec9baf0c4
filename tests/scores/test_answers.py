"""A reply scores what it answered, after any reasoning."""

import json
import random
from fractions import Fraction
from pathlib import Path

import pytest

from nightforge.errors import BadInput
from nightforge.grading.classes import LabelSet
from nightforge.grading.numbers import final_number
from nightforge.suite import Suite


def case_of(expected, kind, **suite):
    entry = {"prompt": "?", "expected_output": expected, "assertions": [{"type": kind}]}
    return Suite.of(Path("evals/evals.json"), {"evals": [entry], **suite}).training[0]


def graded(expected, kind, output):
    return case_of(expected, kind).assertions[0].test(output)


NUMBERS = {
    "42": ["42.", "6 x 7 = 42", "#### 42", r"$\boxed{42}$ in 2 steps", "42\n\nIt takes 6 rows of 7.", "42 (6 x 7)"],
    "18": ["The answer is 18 eggs over 2 days.", "She has **18** after 2 days.", "Answer: 9 * 2 = 18", "20-2=18"],
    "1000": ["1,000", r"\boxed{1{,}000}", "1e3", "$1,000.00", "1 thousand", "Final answer:\n1000 m^2"],
    "$2.50": ["so it is 2.50", "2.5 dollars", "5/2", r"\frac{5}{2}", "2 1/2", "2\u00bd"],
    "-3": ["5 - 8 = -3", "\u22123 \u00b0C", "-$3", "$-3", "negative 3"],
    "60%": ["60", "60 percent", "0.6"],
    "1/3": ["0.333", "2/6"],
    "Half of 8 is 4.\n#### 4": ["4 cm2", "The answer is four.", "The answer is 5. No, wait: the answer is 4"],
}


@pytest.mark.parametrize("expected", NUMBERS)
def test_the_final_number_is_compared(expected):
    assert [output for output in NUMBERS[expected] if graded(expected, "number", output)[0] != 1] == []


@pytest.mark.parametrize("output", ["420", "4.2", "-42", "41 or 42", "42 - 1 = 41", "The answer is 41, not 42", "?"])
def test_another_number_fails(output):
    assert graded("42", "number", output)[0] == 0


def test_any_number_is_read_back():
    rng = random.Random(0)
    for _ in range(300):
        cents = rng.randrange(-(10**9), 10**9)
        written = rng.choice(["{:,.2f}", "{:.2f}", "${:,.2f}"]).format(cents / 100)
        form = rng.choice(["{}", "First 3 + 4 = 7, so {}.", "Answer: {} kg in 2 bags", "7\nor so\n#### {}"])
        assert final_number(form.format(written)).value == Fraction(cents, 100)


@pytest.mark.parametrize(
    ("labels", "replies"),
    [
        (
            ["yes", "no"],
            {
                "Yes.": "yes",
                "One might say no. But he plays hockey, so the answer is yes": "yes",
                "Yes, there is no doubt.": "yes",
                "**No**\n\nA yes would need more.": "no",
                "Yes. Actually, no.": "no",
                "The answer is no because he is a golfer.": "no",
                "I have no idea": None,
                "yes or no": None,
                "yes, no": None,
                "yes\nno": None,
                "Yes. No. Who knows?": None,
                "The answer is yes or no": None,
            },
        ),
        (
            ["billing", "bug", "card_lost", "card"],
            {
                "Card lost": "card_lost",
                "It is a bug, not billing.": "bug",
                '{"why": "billing is fine", "label": "bug"}': "bug",
                "It mentions billing and a crash.\nbug": "bug",
                "It could be billing. It could be a bug.": None,
                "Billing or bug? The app crashes. This is a bug.": "bug",
                "It is billing. It is also a bug.": None,
                "Answer: billing, bug": None,
                "not billing": None,
                "debugging": None,
            },
        ),
        (list("12345"), {"4/5": "4", "I give it 4 out of 5.": "4", "4.5": None, "3 or 4": None, "Rating: 2": "2"}),
        (["(A)", "(B)"], {"A dog barks, so the answer is (B).": "(B)", "B": "(B)", "It is a dog": None}),
        (["C", "C++", "-1", "1"], {"c++": "C++", "It is C++.": "C++", "-1": "-1", "so -1": "-1"}),
    ],
)
def test_the_label_that_a_reply_settles_on(labels, replies):
    assert {reply: LabelSet(labels).read(reply) for reply in replies} == replies


def test_any_of_several_short_answers():
    right = ["lima.", "The capital of Peru is Lima.", "Not Cusco.\nAnswer: **Lima**", "Lima is the capital.", "60%"]
    wrong = ["Cusco or Lima", "It is not Lima", "Limassol", "Lima\nCusco", "Lima is big, but the answer is Cusco", ""]
    assert [output for output in right + wrong if graded(["Lima", "60"], "answer", output)[0]] == right


def test_fields_get_partial_credit_and_the_wrong_ones_are_named():
    order = {"name": "Ann", "total": 12.5, "to": {"city": "Oslo"}, "items": [{"id": "a", "n": 1}, {"id": "b", "n": 2}]}
    same = order | {"name": "ann", "total": "12.50", "items": order["items"][::-1], "note": None, "reasoning": "Hm"}
    assert graded(order, "fields", f"See [1] {{below}}:\n```json\n{json.dumps(same)}\n```")[0] == 1
    score, feedback = graded(order, "fields", json.dumps(order | {"to": {"city": "Rome"}, "name": None}))
    assert (score, feedback) == (10 / 13, 'name is missing, expected "Ann"; to.city is "Rome", expected "Oslo"')
    swapped = order | {"items": [{"id": "a", "n": 2}, {"id": "b", "n": 1}]}
    assert graded(order, "fields", json.dumps(swapped))[0] == 10 / 14
    assert graded(order, "fields", "Ann, Oslo") == (0, "the output has no JSON object")


def test_no_reply_breaks_a_check():
    rng = random.Random(1)
    bits = [*"{}[]\"':,./-$%*=\n 019", "answer is", "####", r"\boxed{", "yes", " or ", "1/0", "e99", "\u00bd", "\u0663"]
    tests = [case_of(*pair).assertions[0].test for pair in [("1", "number"), ("yes", "label"), ("x", "answer")]]
    tests.append(case_of({"a": [1]}, "fields").assertions[0].test)
    for _ in range(500):
        reply = "".join(rng.choices(bits, k=rng.randrange(12)))
        assert all(0 <= test(reply)[0] <= 1 for test in tests)


@pytest.mark.parametrize(
    ("extract", "output"),
    [
        ("last_line", "7 or 8\n42\n"),
        ({"regex": r"total=(\d+)"}, "total=1, total=42 in 3 days"),
        ({"tag": "sum"}, "I use <sum> tags: <sum>\n42</sum> 7"),
        ({"json_path": "$.a[0].b"}, '```json\n{"a": [{"b": 42}], "c": 7}\n```'),
    ],
)
def test_an_answer_is_extracted(extract, output):
    assert case_of("42", "number", extract=extract).answer(output) == "42"


def test_an_unknown_extract_is_refused():
    with pytest.raises(BadInput, match=r'evals\.json: extract must be "last_line"'):
        case_of("42", "number", extract="lastline")


def test_each_assertion_grades_its_own_piece(project):
    assertions = [
        {"type": "equals", "value": "Lima"},
        {"type": "python", "value": "output == 'Lima'"},
        {"text": "Names a city"},
        {"type": "contains", "value": "Musing", "extract": False},
        {"type": "contains", "value": "x", "negate": True, "extract": {"tag": "absent"}},
    ]
    project.suite.write_text(
        json.dumps({"extract": {"tag": "a"}, "evals": [{"prompt": "?", "assertions": assertions}]})
    )
    project.commit()
    project.models.agent = lambda system, prompt: "Musing. <a>Lima</a>"
    assert project.cli("eval", "--json").json["score"] == 80
    (asked,) = map(json.dumps, project.models.requests["judge"])
    assert "Lima" in asked and "Musing" not in asked
