import csv
import io
import zipfile
from collections import Counter

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nightforge.errors import BadInput
from nightforge.importers.draft import Choices, Draft
from nightforge.importers.tables import read_table

CELL = st.text('ab é字,;\t|"\n', min_size=1, max_size=12).map(str.strip).filter(bool)


def pairs(cases):
    return [(case.prompt, case.expected_output) for case in cases]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=st.lists(st.tuples(CELL, CELL), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    mark=st.sampled_from(["", "\ufeff"]),
    title=st.sampled_from([[], [["Tickets, May"], []], [["Exported by", "Ann"], ["", ""]]]),
    header=st.sampled_from([["text", "label"], [" Text", "LABEL "]]),
)
def test_any_saved_form_reads_the_same(save, rows, separator, line_end, quoting, mark, title, header):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows([*title, header, rows[0], ["", ""], *rows[1:], []])
    table = read_table(save("t.csv", mark + text.getvalue()), Choices(), Draft("t.csv"))
    assert [(row["text"], row["label"]) for _, row in table.rows] == rows


def test_labels_are_worded_alike_and_gaps_are_named(save, imported):
    draft, cases = imported(save("t.csv", "sep=;\rQuestion;Intent;Who\ra;bug;x\rb;bug;x\nc;Bug;x\nd;;x\n;bug;x\n"))
    assert pairs(cases) == [("a", "bug"), ("b", "bug"), ("c", "bug")]
    assert {one.text for case in cases for one in case.assertions} == {'The label is "bug"'}
    assert (cases[0].answer("Bug\n"), cases[0].answer("no bug")) == ("bug", None)
    assert draft.starter.endswith("\n- bug")
    assert draft.left_out == [
        "rows with nothing in the column 'intent' (row 6)",
        "the column or variable 'who', which no prompt or assertion uses",
        "cases whose input is empty (case 4)",
    ]


def test_records(save, imported):
    lines = save("t.jsonl", '\ufeff{"Input": "a", "target": 1}\r\n\r\n{"input": "b", "target": false}\r\n')
    nested = save("t.json", {"about": "x", "rows": [{"input": "a", "target": 1}, {"input": "b", "target": False}]})
    plain = save("t.yaml", "- {input: a, target: 1}\n- {input: b, target: false}")
    assert [pairs(imported(path)[1]) for path in (lines, nested, plain)] == [[("a", "1"), ("b", "false")]] * 3


def test_a_workbook(save, imported):
    book, path = openpyxl.Workbook(), save("t.xlsx", "")
    book.active.append(["Read me first"])
    for title, rows in {"Cases": [["Two\nlines", 3.0], [], ["b", "x"]], "Old": [["c", "y"]]}.items():
        sheet = book.create_sheet(title)
        for row in [["A title"], [], ["Text", "Label"], *rows]:
            sheet.append([None, *row])
    book.save(path)
    draft, cases = imported(path)
    assert pairs(cases) == [("Two\nlines", "3"), ("b", "x")] and "the sheet 'Old'" in draft.left_out[1]
    assert pairs(imported(path, sheet="old")[1]) == pairs(imported(path, sheet="3")[1]) == [("c", "y")]


def test_a_workbook_that_unpacks_too_far_is_refused(save, imported):
    with zipfile.ZipFile(path := save("t.xlsx", ""), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("sheet.xml", bytes(50_000_001))
    with pytest.raises(BadInput, match="unpacks to more than the limit of 50 MB"):
        imported(path)


def test_named_columns_and_free_text(save, imported):
    answer = "It takes five working days from when we get it"
    path = save("t.tsv", f"Mail Subject\tBody\tReply\nHi\tRefund?\t{answer}\n")
    (case,) = imported(path, inputs=("Mail Subject", "body"), label="Reply")[1]
    assert pairs([case]) == [("mail_subject: Hi\nbody: Refund?", answer)] and case.assertions[0].test is None


def test_the_label_never_fills_a_placeholder(save, imported):
    draft, (case,) = imported(save("t.csv", "text,label\na,secret\n"), prompt="{{text}} is {{label}}")
    assert draft.cases[0]["vars"] == {"text": "a"} and case.prompt == "a"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "text,expected\na,contains: b\n", "Rename it to __expected"),
        ("t.csv", "label\nx\n", "the cases have no input"),
        ("t.csv", "text,label\n", "no case can be imported"),
        ("t.csv", "hello,greeting\nbye,parting\n", "--label-column, or add a header row"),
        ("t.csv", "sender,words,label\na,b,c\n", "--input-column one or more of: sender, words"),
        ("t.csv", "text,label\na,b\nwell, hello,b\n", "row 3: 3 cells under a header of 2"),
        ("t.csv", 'text,label\n"a,b\nc,d\n', "row 2: a quote is out of place"),
        ("t.csv", "text,label,Label\na,b,c\n", "two columns are named 'label'"),
        ("t.csv", "text,label,held out\na,b,maybe\n", "row 2: held_out must be true or false"),
        ("t.jsonl", '{"text": "a"}\n{oops}', "line 2: not valid JSON"),
        ("t.json", "[" * 60 + "]" * 60, "deeper than the limit of 50"),
        ("t.xlsx", "text,label", "not a readable workbook"),
        ("t.xls", "", "expected a file that ends in"),
    ],
)
def test_a_refusal_names_its_cause(save, imported, name, text, cause):
    with pytest.raises(BadInput, match=cause):
        imported(save(name, text))


def test_the_split_is_stratified_seeded_and_keeps_twins_together(save, imported):
    rows = [f"{label} {n},{label}" for label, size in {"a": 40, "b": 20, "c": 4}.items() for n in range(size)]

    def held(rows, **options):
        cases = imported(save("t.csv", "\n".join(["text,label", *rows])), **options)[1]
        return sorted(case.prompt for case in cases if case.held_out)

    assert Counter(prompt[0] for prompt in held(rows)) == {"a": 10, "b": 5, "c": 1}
    assert held(rows) == held(rows[::-1]) != held(rows, seed=1)
    assert (len(held(rows, share=0.5)), held(rows, share=0), held(rows[:1], share=0.9)) == (32, [], [])
    copies = [row.upper().replace(" ", "\xa0") for row in rows]
    twice = Counter(tuple(prompt.lower().split()) for prompt in held([*rows, *copies]))
    assert (len(twice), set(twice.values())) == (16, {2})


def test_marks_are_kept(save, imported):
    cases = imported(save("t.csv", "text,label,split\na,x,test\nb,x,train\nc,x,\nA,x,train\n"), share=0.9)[1]
    assert [case.held_out for case in cases] == [True, False, False, True]
