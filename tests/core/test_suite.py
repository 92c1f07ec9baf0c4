import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightforge.errors import BadInput
from nightforge.grading import checks
from nightforge.grading.counts import read_count
from nightforge.suite import Suite


def load(folder, document, encoding="utf-8"):
    (folder / "evals").mkdir(exist_ok=True)
    text = document if isinstance(document, str) else json.dumps(document, ensure_ascii=False)
    (folder / "evals/evals.json").write_bytes(text.encode(encoding))
    return Suite.load(folder)


def one(**assertion):
    return {"evals": [{"id": 7, "prompt": "Café?", "assertions": ["Is kind", assertion]}]}


def test_ids_are_made_and_kept_apart(tmp_path):
    evals = [{"prompt": "a", "assertions": ["x", {"id": "k", "text": "y"}]}] * 2
    first, second = load(tmp_path, {"evals": evals}).training
    assert (first.id, second.id) == (1, 2) and first.key != second.key
    assert [a.id for case in (first, second) for a in case.assertions] == ["a1_1", "k", "a2_1", "2.k"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_read_the_same(tmp_path, encoding):
    assert load(tmp_path, one(text="x"), encoding).training[0].prompt == "Café?"


def test_keys_and_flags_as_people_type_them(tmp_path):
    written = {
        "Evals": [
            {"Prompt": "a", "Held-Out": "TRUE", "assertions": [{"Type": "Starts-With", "value": 4, "weight": "2"}]}
        ]
    }
    (case,) = load(tmp_path, written).held_out
    assert (case.assertions[0].check, case.weight) == ("starts_with 4", 2)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (one(text="x", weight=-1), "case 7, assertion 2: weight must be above 0, got -1"),
        (one(text="x", gaurd=True), "Did you mean 'guard'"),
        (one(type="sounds_like", value="x"), "assertion 2: type must be one of"),
        (one(type="contains"), "contains needs a text"),
        (one(type="regex", value="("), "does not compile"),
        (one(type="json_schema", value={"type": 3}), "schema that is not valid"),
        (one(type="python", value="len("), "does not load"),
        (one(), "give it a `text`"),
        ({"evals": [{"assertions": ["x"]}]}, "case 1: prompt is missing"),
        ({"evals": [{"prompt": "a", "heldout": True, "assertions": ["x"]}]}, "Did you mean 'held_out'"),
        ({"evals": [{"prompt": "a"}]}, "nothing to check"),
        ({"evals": [{"id": 1, "prompt": "a", "assertions": ["x"]}] * 2}, "two cases have the id 1"),
        ({"evals": []}, "at least 1"),
        ('{"evals": [\n1,]}', "line 2, column 2: not valid JSON"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_errors_name_file_place_and_remedy(tmp_path, document, message):
    with pytest.raises(BadInput, match=f"evals.json.*{message}"):
        load(tmp_path, document)


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(BadInput, match="not UTF-8"):
        load(tmp_path, one(text="x"), "cp1252")


values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from([*checks.TYPES, "", "numeric"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["path", "type", "one_of"]), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(["id", "text", "type", "value", "weight", "negate"]), values))
def test_any_assertion_is_read_or_refused_clearly(tmp_path_factory, assertion):
    try:
        assert load(tmp_path_factory.mktemp("suite"), one(**assertion)).training[0].weight > 1
    except BadInput as error:
        assert "case 7, assertion 2" in str(error)


@pytest.mark.parametrize(
    ("kind", "value", "good", "bad"),
    [
        ("equals", "yes", " yes\n", "Yes"),
        ("iequals", "yes", "YES", "yes."),
        ("contains", "fund", "refund", "FUND"),
        ("icontains", "fund", "REFUND", "fun"),
        ("contains_all", ["a", "b"], "ab", "a"),
        ("contains_any", ["a", "b"], "b", "c"),
        ("starts_with", "Dear", "\nDear all", "Oh Dear"),
        ("ends_with", "?", "Yes?\n", "? No"),
        ("one_of", ["a", "b"], "b", "ab"),
        ("regex", r"\d{3}", "a123", "12"),
        ("is_json", None, "[1]", "NaN"),
        ("json_schema", {"required": ["a"], "type": "object"}, '{"a": 1}', "{}"),
        ("json_field", "a.0", '{"a": [null]}', '{"a": []}'),
        ("json_field", {"path": "a", "equals": 1}, '{"a": 1}', '{"a": true}'),
        ("json_field", {"path": "a", "one_of": ["x"]}, '{"a": "x"}', "x"),
        ("json_field", {"a": 1, "b": 2}, '{"a": 1, "b": 2}', '{"a": 1}'),
    ],
)
def test_code_checks(kind, value, good, bad):
    test = checks.build(kind, value)
    assert (test(good), test(bad)) == (True, False)
    assert checks.passes(checks.describe(kind, value, negate=True), bad)


@pytest.mark.parametrize(
    ("statement", "good", "bad"),
    [
        ("Word count is under 3", "a - b", "a b c"),
        ("The response is at most two sentences.", "Dr. Who pays 3.5. Yes!", "A. B. C."),
        ("Response length is between 2 and 3 characters", "abc", "a"),
        ("Has exactly 2 lines", "a\n\nb\n", "a"),
        ("3 words or more", "a b c", "a b"),
        ("Output is no more than 1,000 characters long", "a" * 1000, "a" * 1001),
    ],
)
def test_code_reads_plain_counts(statement, good, bad):
    count = read_count(statement)
    assert (count(good), count(bad)) == (True, False)


@pytest.mark.parametrize(
    "statement",
    [
        "The subject line is under 8 words",
        "Each sentence has under 20 words",
        "Is not under 50 words",
        "Word count is under 80 and the tone is warm",
        "About 100 words",
        "Lists at least 3 options",
    ],
)
def test_the_judge_takes_what_code_cannot_be_sure_of(statement):
    assert read_count(statement) is None
