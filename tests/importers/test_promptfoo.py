import pytest

from nightforge.errors import BadInput
from nightforge.importers import promptfoo_asserts


def checks(case):
    return [assertion.check or assertion.statement for assertion in case.assertions]


def js(code, **more):
    return {"type": "javascript", "value": code, **more}


@pytest.mark.parametrize(
    ("assertion", "passing", "failing"),
    [
        (js("JSON.parse(output).a.b[0] === 'x && y'"), '{"a": {"b": ["x && y"]}}', '{"a": {"b": ["x"]}}'),
        (js("return JSON.parse(output)['ok'] == true;"), '{"ok": true}', '{"ok": 1}'),
        (js("JSON.parse(output).a !== null"), '{"a": 1}', "no JSON"),
        (js("['x', 2].includes(JSON.parse(output).a)"), '{"a": 2}', '{"a": "y"}'),
        (js("!output.includes('b') && output.length < 4"), "aaa", "aaaa"),
        (js("/^h\\d/i.test(output)"), "H1", "a h1"),
        (js("!output.startsWith('a')", type="not-javascript"), "ab", "ba"),
        ({"type": "icontains-all", "value": ["a.", "B"]}, "b\nA.", "ax b"),
        ({"type": "not-icontains-any", "value": "a, b"}, "c", "B"),
        ({"type": "equals", "value": {"a": 1}}, '{ "a":1 }', '{"a": 2}'),
        ({"type": "is-json", "value": {"required": ["a"]}}, '{"a": 1}', "{}"),
        ({"type": "word-count", "value": {"min": 2, "max": 3}}, "a b", "a b c d"),
        ({"type": "python", "value": "len(output) == 2"}, "ab", "a"),
        ({"type": "contains", "value": "{{q}}!"}, "hi!", "{{q}}!"),
    ],
)
def test_a_check_means_what_it_meant(save, imported, assertion, passing, failing):
    draft, (case,) = imported(save("t.json", [{"vars": {"q": "hi"}, "assert": [assertion]}]))

    def holds(one, output):
        return one.metric.function(output=output) if one.metric else one.test(output)

    verdicts = [all(holds(one, output) != one.negate for one in case.assertions) for output in (passing, failing)]
    assert (verdicts, case.weight, draft.left_out) == ([True, False], 1, [])


@pytest.mark.parametrize(
    "assertion",
    [
        js("output.includes('a') || output.includes('b')"),
        js("JSON.parse(output).items.length === 2"),
        js("file://check.js"),
        {"type": "python", "value": "context['vars']['q'] in output"},
        {"type": "rouge-n", "value": "a"},
        {"type": "regex", "value": "("},
        {"type": "contains", "value": "a", "transform": "output.trim()"},
        {"type": "contains", "value": "a", "weight": 0},
        {"type": "assert-set", "threshold": 0.5, "assert": [{"type": "is-json"}]},
    ],
)
def test_what_has_no_counterpart_is_named(save, imported, assertion):
    draft, (case,) = imported(save("t.json", [{"vars": {"q": "hi"}, "assert": [assertion, {"type": "is-json"}]}]))
    (line,) = draft.left_out
    assert checks(case) == ["is_json null"] and line.startswith(assertion["type"]) and line.endswith("(test 1)")


def test_expected_columns(save, imported):
    text = (
        "Topic,__expected1,__Expected2,__metadata:tags[],__prefix\n"
        'tea,"contains-any: a, b",Note: hot,"x,y\\,z",Hi\n'
        "fees,cost,not-contains: free,,\n"
        "jam,grade: Is sweet,latency(1500),,\n"
    )
    draft, cases = imported(save("t.csv", text))
    assert {case.prompt: checks(case) for case in cases} == {
        "tea": ['contains_any ["a", "b"]', 'equals "Note: hot"'],
        "fees": ['equals "cost"', 'not contains "free"'],
        "jam": ["Is sweet", "latency 1.5"],
    }
    assert draft.cases[0]["tags"] == ["x", "y,z"] and draft.left_out == ["the column __prefix (t.csv)"]


def test_files_references_and_lists_of_variables(save, imported):
    save("letter.txt", "Dear Sir\n")
    save(
        "more/a.yaml", "- vars: {text: 'file://letter.txt', lang: [fr, de]}\n  assert: [$ref: '#/assertionTemplates/t']"
    )
    save("more/b.yaml", "- vars: {text: 2024-05-01}\n  threshold: 1\n  assert: [$ref: '#/assertionTemplates/t']")
    config = {
        "prompts": ["Put {{text}} into {{ lang }}. {{ text | upper }}", "Other"],
        "assertionTemplates": {"t": {"type": "llm-rubric", "value": "Is in {{lang}}", "weight": 3}},
        "defaultTest": {"vars": {"lang": "es"}},
        "tests": ["file://more/*.yaml", "file://make.py:tests"],
        "scenarios": [],
    }
    draft, cases = imported(save("c.json", config))
    assert [(case.prompt, checks(case), case.weight) for case in cases] == [
        ("lang: fr\ntext: Dear Sir", ["Is in fr"], 3),
        ("lang: de\ntext: Dear Sir", ["Is in de"], 3),
        ("lang: es\ntext: 2024-05-01", ["Is in es"], 3),
    ]
    for name, line in zip(["scenarios", "Other", "threshold", "make.py", "| upper"], draft.left_out, strict=True):
        assert name in line


def test_a_reference_answer_is_not_sent(save, imported):
    tests = [{"vars": {"ask": "2+2", "right": "4"}, "assert": [{"type": "equals", "value": "{{right}}"}]}]
    (case,) = imported(save("t.json", tests))[1]
    assert (case.prompt, checks(case)) == ("2+2", ['equals "4"'])


@pytest.mark.parametrize(
    ("installed", "expected"),
    [
        (True, {"type": "similar", "value": "Hello", "threshold": 0.7}),
        (None, {"text": "The output means about the same as this: Hello"}),
    ],
)
def test_similar_needs_embeddings(save, imported, monkeypatch, installed, expected):
    monkeypatch.setattr(promptfoo_asserts, "find_spec", lambda name: installed)
    draft, _ = imported(save("t.csv", "q,__expected\nhi,similar(0.7):Hello\n"))
    assert draft.cases[0]["assertions"] == [expected] and "`similar`" in draft.notes[0]


def test_a_file_that_names_itself_is_refused(save, imported):
    save("loop.yaml", "- file://loop.yaml")
    with pytest.raises(BadInput, match="is named twice"):
        imported(save("c.yaml", "tests: file://loop.yaml"))
