"""Editing a part where it lives."""

import inspect
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nightforge.errors import BadEdit, BadInput
from nightforge.spec.apply import apply_edit
from nightforge.spec.copies import CopyRule
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.spec.guards import EditRules, editable_sections

HERE = Path("/project").resolve()
BEFORE, AFTER = "# é\nimport textwrap\nwho, OTHER = 'Ann', 'Be brief.'\n", "  # note\nLAST = 'Help.'\n"
PYTHON = {
    "plain": ("P", "P = ", "'Help. Be brief.'"),
    "triple": ("P", "P: str = ", '"""\\\nHelp \\u00e9.\nBe brief.\n"""'),
    "raw": ("P", "P = ", 'r"Help \\d. Be brief."'),
    "raw triple": ("P", "P = ", "R'''Help \\d.\nBe brief.'''"),
    "joined": ("P", "P = ", '(\n    "Help.\\n"  # why\n    r\'Be \'\n    "brief."\n)'),
    "added": ("P", "P = ", "('Help. ') + \"Be brief.\""),
    "dedented": ("P", "P = textwrap.dedent", '("""\n    Help.\n      More.\n    Be brief.\n    """).strip()'),
    "f-string": ("P", "P = ", 'f"Help {{x}} {who!s:>3}. " "Be brief."'),
    "attribute": ("Bot.P", "class Bot:\n    é = 1; P = ", '"Help. Be brief."'),
    "dict": ("P.a", "P = {'a': ", '"Help. Be brief."}'),
    "docstring": ("tool", "def tool():\n    ", '"""Help.\n\n    Be brief.\n    """'),
    "one line": ("tool", "def tool():\n    ", '"""Help. Be brief."""'),
}
YAML = ["Help. Be brief.", "'Help. Be brief.'", '&a "Help.\\nBe brief."', "Help.\n      Be brief."]
YAML += [f"{style} # why\n      Help.\n\n      Be\n      brief." for style in ("|", "|-", "|+", ">", ">-")]
PIECES = [
    '"',
    "'",
    '"""',
    "'''",
    "\\",
    "{",
    "}",
    "{{",
    "\n",
    "\n  ",
    " ",
    "a",
    "é😀",
    "#",
    ": ",
    "\\n",
    "\t",
    "\x85",
    "%",
]
TEXTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).filter(str.strip)
ENDS = st.sampled_from([("", "\n"), ("\ufeff", "\r\n")])
quick = settings(max_examples=12, derandomize=True, deadline=None, database=None)


def spec_of(parts, files, body="", framework="python"):
    text = f"---\nagent_id: a\nframework: {framework}\nparts: {json.dumps(parts)}\n---\n{body}"
    return Spec(HERE / "AGENT.md", text, read=lambda path: files[path.name])


def edited(location, text, /, **edit):
    spec = spec_of({"p": location}, {location.partition(":")[0]: text})
    return EditRules(CopyRule([], []), [], 10_000).candidate(spec, Edit(**{"section": "p", "op": "add", **edit}))


def file_of(spec):
    return spec.texts[-1]


def rewritten(location, frame, ends, text):
    """The new text of the part and of its file, after checking that the rest of the file stayed."""
    before, string, after = (piece.replace("\n", ends[1]) for piece in frame)
    spec = spec_of({"p": location}, {location.partition(":")[0]: ends[0] + before + string + after})
    wanted = " ".join(spec.parts["p"].split()).replace("Be brief.", text).split()
    part = spec.placed["p"]
    new = part.write(part.text[: part.text.rindex("Be")] + text.strip())
    assert new.startswith(ends[0] + before) and new.endswith(after)
    assert ends[1] == "\n" or "\n" not in new.replace("\r\n", "")
    value = spec.with_files({part.location.path: new}).parts["p"]
    assert value.split() == wanted
    return value, new


@pytest.mark.parametrize("form", PYTHON)
@quick
@given(text=TEXTS, ends=ENDS)
@example(text="\"\"\"'''\\", ends=("", "\n"))
def test_python_runs_with_the_new_text_and_nothing_else_changes(form, text, ends):
    name, lead, string = PYTHON[form]
    value, new = rewritten(f"a.py:{name}", (BEFORE + lead, string, AFTER), ends, text)
    exec(new.encode(), names := {})
    got = eval({"tool": "tool.__doc__", "P.a": "P['a']"}.get(name, name), names)
    if name == "tool":
        assert inspect.cleandoc(got).split() == value.split()
    else:
        assert got.strip() == value.replace("{who!s:>3}", "Ann")


@pytest.mark.parametrize("string", YAML)
@quick
@given(text=TEXTS, ends=ENDS)
def test_yaml_loads_with_the_new_text_and_nothing_else_changes(string, text, ends):
    frame = "# é\na.b:\n  - n: 1\n    text: ", string, "\n# kept\nz: Be brief.\n"
    value, new = rewritten("a.yaml:a.b[0].text", frame, ends, text)
    assert yaml.safe_load(new)["a.b"][0]["text"].strip() == value


@quick
@given(text=TEXTS, ends=ENDS)
def test_json_loads_with_the_new_text_and_nothing_else_changes(text, ends):
    frame = '{\n\t"z": "Be brief.", "a": [1, {}, {"b": ', '"Be brief."', "}]\n}"
    value, new = rewritten("a.json:a.2.b", frame, ends, text)
    assert json.loads(new.encode())["a"][2]["b"] == value


@pytest.mark.parametrize(
    ("location", "old", "new"),
    [
        ("a.py:P", 'P = (\n  "One. "  # why\n  "Two."\n)\n', 'P = (\n  "One. "  # why\n  "Two.\\nThree."\n)\n'),
        ("a.py:P", 'P = """\\\nOne \\\nline.\n"""\n', 'P = """\\\nOne \\\nline.\nThree.\n"""\n'),
        ("a.py:f", 'def f():\n    """One."""\n', 'def f():\n    """One.\n    Three."""\n'),
        ("a.yml:p", "p: >\n  One\n  line.\nq: 1\n", "p: >\n  One\n  line.\n\n  Three.\nq: 1\n"),
        ("a.md", "---\r\na: 1\r\n---\r\nOne.\r\n", "---\r\na: 1\r\n---\r\nOne.\r\nThree.\r\n"),
    ],
)
def test_a_string_keeps_the_way_it_is_written(location, old, new):
    assert file_of(edited(location, old, text="Three.")) == new


@pytest.mark.parametrize(
    ("string", "fill"),
    [
        ('"Hi {who}."', "P.format(who='Ann')"),
        ('"Hi %(who)s."', "P % {'who': 'Ann'}"),
        ('"Hi $who."', "__import__('string').Template(P).substitute(who='Ann')"),
        ("f\"Hi {'Ann'}.\"", "P"),
    ],
)
def test_a_template_still_fills(string, fill):
    said = 'Say {"a": {"b": 1}}, 100% of $5.'
    exec(file_of(edited("a.py:P", f"P = {string}", text=said)), names := {})
    assert eval(fill, names) == f"Hi Ann.\n{said}"
    with pytest.raises(BadEdit, match=r"placeholder|fields"):
        edited("a.py:P", f"P = {string}", op="replace", text="Hi.")


def test_each_part_keeps_its_own_placeholders():
    spec = spec_of({"A": "a.py:A", "B": "a.py:B"}, {"a.py": "A = 'Route {q}'\nB = 'Answer {q}'"})
    with pytest.raises(BadEdit, match=r"placeholder \{q\}"):
        EditRules(CopyRule([], []), [], 999).candidate(spec, Edit(section="A", op="replace", text="Route."))


def test_parts_are_named_stored_and_shown():
    parts, body = {"system_prompt": "a.py:A", "Answer": "b.md"}, "## [ROUTER_2]\nRoute.\n<!-- END_ROUTER_2 -->\n"
    spec = spec_of(parts, {"a.py": "A = 'One.'", "b.md": "Two.\n"}, body)
    assert editable_sections(spec) == ["system_prompt", "Answer", "ROUTER_2"]
    for name in spec.parts:
        new = apply_edit(spec, Edit(section=name, op="add", text="More."))
        assert new.view({})["parts"] == spec.parts | {name: f"{spec.parts[name]}\nMore."}
        assert Spec.from_texts(new.path, json.loads(json.dumps(new.texts))).digest == new.digest != spec.digest


def test_a_further_section_that_no_code_could_read_is_reported():
    spec = spec_of({}, {}, "## [SYSTEM_PROMPT]\nHelp.\n## [ROUTER]\nRoute.\n", "openai-sdk")
    assert not spec.parts and "[ROUTER] is neither sent nor tuned" in spec.warnings[0]


@pytest.mark.parametrize(
    ("location", "text", "said"),
    [
        ("a.py:Q", "P = 'a'", "There are: P"),
        ("a.py:P", "P = 'a'\nP = 'b'", "defined 2 times"),
        ("a.py:P", "P = (", "not valid Python"),
        ("a.yaml:n", "n: 1\np: a", "There is at: p"),
        ("a.json:p", "{", "not valid JSON"),
    ],
)
def test_a_wrong_location_is_explained(location, text, said):
    with pytest.raises(BadInput, match=said):
        edited(location, text, text="x")


@pytest.mark.parametrize("closing", ["LOCKED", "/LOCKED", "END_LOCKED"])
def test_a_locked_passage_stays_and_the_rest_is_edited(closing):
    passage = f"<!-- LOCKED -->\nNo refunds.\n<!-- {closing} -->"
    text = f"Help.\n{passage}\nBe brief.\n"
    assert file_of(edited("a.md", text, op="delete", find="Be brief.")) == f"Help.\n{passage}\n"
    assert file_of(edited("a.md", text, op="replace", text="Hi.\nNo refunds.")) == f"Hi.\n{passage}\n"
    assert file_of(edited("a.md", text, op="replace", text="Hi.")) == f"{passage}\nHi.\n"
    with pytest.raises(BadEdit, match="locked passage"):
        edited("a.md", text, op="replace", find="No refunds.", text="Refund.")


@pytest.mark.parametrize(
    "chat",
    [
        "- role: system\n  content: |\n    Help.\n\n# Then\n- role: user\n  content: '{{q}}'\n",
        '[\n  {"role": "system", "content": "Help."},\n  {"role": "user", "content": "{{q}}"}\n]',
    ],
)
def test_examples_become_turns_of_a_chat_list(chat):
    spec = edited("a.yaml", chat, section="FEW_SHOT_EXAMPLES", text="Input: Hi: there\nOutput: Hello")
    assert [turn["content"].strip() for turn in yaml.safe_load(file_of(spec))] == [
        "Help.",
        "Hi: there",
        "Hello",
        "{{q}}",
    ]
    assert [turn.text for turn in spec.turns] == ["Hi: there", "Hello"]
    assert file_of(apply_edit(spec, Edit(section="FEW_SHOT_EXAMPLES", op="delete", find="Hello"))) == chat


def test_examples_become_text_of_a_prompt():
    spec = edited("a.py:P", 'P = """Help {who}."""', section="FEW_SHOT_EXAMPLES", text='Input: Hi\nOutput: {"a": 1}')
    assert spec.system.format(who="Ann") == 'Help Ann.\n\nExample\nInput: Hi\nOutput: {"a": 1}' and not spec.turns


def test_a_template_that_goes_straight_to_the_model_has_its_braces_once():
    spec = spec_of({"p": "a.py:P"}, {"a.py": """P = 'Tell {who}: {{"a": 1}}'"""}, framework="openai-sdk")
    assert spec.system == 'Tell {who}: {"a": 1}'
