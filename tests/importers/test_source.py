import json
from pathlib import Path

import pytest

from nightforge.errors import BadInput
from nightforge.spec.apply import apply_edit
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit

YAML = "# Mine\n- role: system # first\n  content: {}\n\n# Then\n- role: user\n  content: 'Be brief. {{{{q}}}}'\n"
JSON = '[\n\t{{"role": "system", "content": {}}},\n\t{{"role": "user", "content": "Be brief."}}\n]'


def edited(name, text, /, **edit):
    spec = Spec(Path("AGENT.md").resolve(), f"---\nagent_id: a\nframework: local\nsource: {name}\n---\n", text)
    return apply_edit(spec, Edit(section="SYSTEM_PROMPT", diagnosis="", **edit))


@pytest.mark.parametrize(("mark", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
@pytest.mark.parametrize(
    ("frame", "before", "after"),
    [
        (
            YAML,
            "| # note\n    Hi {{x}}.\n    \n      Be brief.",
            "| # note\n    Hi {{x}}.\n    \n      Be brief.\n    a: #1",
        ),
        (YAML, "|2-\n     Be brief.", "|2-\n     Be brief.\n    a: #1"),
        (YAML, ">\n    Be\n    brief.", ">\n    Be\n    brief.\n\n    a: #1"),
        (YAML, "Be brief. # note", '"Be brief.\\na: #1" # note'),
        (JSON, '"Be brief."', '"Be brief.\\na: #1"'),
        (JSON, json.dumps("é 😀"), json.dumps("é 😀\na: #1")),
    ],
)
def test_an_edit_lands_in_the_system_message(frame, before, after, mark, line_end):
    old, new = (mark + frame.format(text).replace("\n", line_end) for text in (before, after))
    spec = edited("p.yaml" if frame is YAML else "p.json", old, op="add", text="a: #1")
    assert spec.source_text == new and spec.system.endswith("\na: #1")


def test_replace_and_delete_leave_the_user_message_alone():
    text = YAML.format("|\n    Help.\n    Be brief.")
    replaced = edited("p.yml", text, op="replace", find="Be brief.", text="One.\nTwo.")
    assert replaced.source_text == YAML.format("|\n    Help.\n    One.\n    Two.")
    assert edited("p.yml", text, op="delete", find="Be brief.").source_text == YAML.format("|\n    Help.")


def test_other_yaml_is_no_prompt():
    with pytest.raises(BadInput, match="must be a list of messages"):
        edited("p.yaml", "prompts: [a]", op="add", text="x")
