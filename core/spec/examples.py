"""The FEW_SHOT_EXAMPLES section: pairs of `Input:` and `Output:`, each under an optional heading."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

HEADING = re.compile(r"^#{2,4}[ \t]*Example\b.*\n?", re.MULTILINE | re.IGNORECASE)
_INPUT = re.compile(r"^(?:- )?\**Input\**:\**[ \t]*", re.MULTILINE | re.IGNORECASE)
_OUTPUT = re.compile(r"^(?:- )?\**Output\**:\**[ \t]*", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class Example:
    """One few-shot example: an input and the output wanted for it."""

    input: str
    output: str


def parse_examples(text: str) -> list[Example]:
    """Read the examples of a section. Raises ValueError when one lacks its input or output."""
    examples: list[Example] = []
    for block in HEADING.split(text):
        before, *pairs = _INPUT.split(block)
        if _OUTPUT.search(before):
            raise ValueError(f"example {len(examples) + 1} has no line that starts with 'Input:'")
        for pair in pairs:
            sides = [_unquote(side) for side in _OUTPUT.split(pair, maxsplit=1)]
            if len(sides) < 2 or not all(sides):
                raise ValueError(f"example {len(examples) + 1} needs text after both 'Input:' and 'Output:'")
            examples.append(Example(*sides))
    return examples


def render_examples(examples: Iterable[Example], first: int = 1) -> str:
    """The text that `parse_examples` reads back as these examples."""
    return "\n\n".join(
        f'### Example {n}\nInput: "{example.input}"\nOutput: "{example.output}"'
        for n, example in enumerate(examples, first)
    )


def _unquote(text: str) -> str:
    """Drop the outer quotes. Quotes inside need no escape."""
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] in '"\u201c' and text[-1] in '"\u201d' else text
