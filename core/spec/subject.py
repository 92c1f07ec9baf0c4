"""Words for what an edit does, for an edit whose proposer gave none."""

import re

from nightforge.spec import layout
from nightforge.text import count, one_line, sentences

LONGEST_SUBJECT = 100
EXAMPLE_INPUT = re.compile(r"^[-+* ]*Input\**:", re.MULTILINE | re.IGNORECASE)
"""The start of an example, in an edit or in a diff. An example may be a training case."""
_PLACES = {
    layout.SYSTEM_PROMPT: "the system prompt",
    layout.CONSTRAINTS: "the rules",
    layout.EXAMPLES: "the examples",
    layout.TOOL_ROUTING: "the rules for tools",
    layout.MODEL_CONFIG: "the model's settings",
    layout.RETRIEVAL_CONFIG: "the retrieval settings",
}
_SETTING = re.compile(r"^\s*(\w+): *(.+)$", re.MULTILINE)


def place_of(section: str) -> str:
    """A section's name in words. A part keeps the name that its owner gave it."""
    return _PLACES.get(section) or one_line(section, 40)


def subject_for(section: str, op: str, find: str, text: str) -> str:
    """Such as "Add 3 examples", "Set temperature to 0" or 'Tell the agent: Answer in French'. No example is quoted."""
    place = place_of(section)
    if op != "delete" and section in (layout.MODEL_CONFIG, layout.RETRIEVAL_CONFIG) and _SETTING.search(text):
        values = (f"{key.replace('default_model', 'the model')} to {value}" for key, value in _SETTING.findall(text))
        return one_line(f"Set {', '.join(values)}", LONGEST_SUBJECT)
    if op == "replace" and not find.strip():
        return f"Rewrite {place}"
    removes = op == "delete" or not text.strip()
    if (examples := len(EXAMPLE_INPUT.findall(find if removes else text))) or section == layout.EXAMPLES:
        what = count(examples, "example") if examples > 1 else "an example"
        verb, to = ("Remove", "from") if removes else ("Add", "to") if op == "add" else ("Change", "in")
        return f"{verb} {what}" + f" {to} {place}" * (section != layout.EXAMPLES)
    said = [line for sentence in sentences(find if removes else text) if (line := sentence.lstrip("-*# "))]
    if not said:
        return f"Edit {place}"
    if op == "add" and section in layout.PROSE:
        verb = "Tell the agent"
    else:
        verb = f"Remove from {place}" if removes else f"Add to {place}" if op == "add" else f"Reword {place}"
    more = f" (and {count(len(said) - 1, 'more sentence')})" * (len(said) > 1)
    return one_line(f"{verb}: {said[0].removesuffix('.')}", LONGEST_SUBJECT - len(more)) + more
