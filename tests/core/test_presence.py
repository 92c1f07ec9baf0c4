"""Whether a spec holds an edit is told from its text, for every kind of edit."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from workspace import SPEC

from nightforge.errors import BadEdit
from nightforge.spec.apply import apply_edit
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.spec.presence import held_edits
from nightforge.text import unified_diff

FIRST = Spec(Path("AGENT.md"), SPEC.format(name="bot", front="", more="\n## [MODEL_CONFIG]\ntemperature: 0.2\n"))
EDITS = [
    Edit(section="CONSTRAINTS", op="add", text="- Say alpha.\n- Use {braces}."),
    Edit(section="CONSTRAINTS", op="add", text="- Be pol"),
    Edit(section="CONSTRAINTS", op="add", text="- 请用中文回答"),
    Edit(section="CONSTRAINTS", op="replace", find="Be polite.", text="Be polite. Be brief."),
    Edit(section="CONSTRAINTS", op="replace", find="polite", text="kind"),
    Edit(section="CONSTRAINTS", op="delete", find="Be polite."),
    Edit(section="SYSTEM_PROMPT", op="replace", find="You answer questions.", text="You answer"),
    Edit(section="SYSTEM_PROMPT", op="replace", text="You help with parcels."),
    Edit(section="FEW_SHOT_EXAMPLES", op="add", text="### Example 9\nInput: Where is it?\nOutput: On its way."),
    Edit(section="MODEL_CONFIG", op="replace", text="temperature:0.7"),
]


def made(edits):
    """The last spec, and the edits that fitted, as `held_edits` takes them."""
    spec, steps = FIRST, []
    for number, edit in enumerate(edits):
        try:
            old, spec = spec, apply_edit(spec, edit)
        except BadEdit:
            continue
        steps.insert(0, (number, edit, unified_diff("AGENT.md", old.text, spec.text)))
    return spec, steps


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_held_after_it_is_made_and_not_before(edit):
    spec, steps = made([edit])
    assert (held_edits(FIRST, steps), held_edits(spec, steps)) == (set(), {0})


@given(st.lists(st.sampled_from(EDITS), unique=True))
def test_an_edit_that_later_ones_rewrote_is_still_held(edits):
    spec, steps = made(edits)
    assert held_edits(spec, steps) == {number for number, _, _ in steps}


def test_a_formatter_changes_nothing():
    spec, steps = made(EDITS[:1])
    assert held_edits(Spec(spec.path, spec.text.replace("- Say alpha.", "* Say\r\n  alpha.")), steps) == {0}


def test_a_templates_escapes_change_nothing():
    spec, steps = made([Edit(section="CONSTRAINTS", op="add", text='Say {"a": 1}, 100% of $5.')])
    escaped = spec.text.replace('{"a": 1}, 100% of $5', '{{"a": 1}}, 100%% of $$5')
    assert escaped != spec.text and held_edits(Spec(spec.path, escaped), steps) == {0}
