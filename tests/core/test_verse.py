from pathlib import Path

import pytest

from nightforge.errors import BadInput
from nightforge.verse import Verse

PATH = Path("/project/AGENT_VERSE.md")


@pytest.mark.parametrize(
    "text",
    [
        "a --> b  # why\nb --> c\n",
        "\ufeff- `a` -> `b`\r\n- **b** \u2192 c\r\n<!-- c --> \r\n",
        "# Graph\nAn arrow such as x --> y means a call.\n```mermaid\ngraph TD\n  a[Writer] --> b --> c;\n```\n",
        "- {id: a, depends_on: [b]}\n- id: b\n  depends_on: c\n- id: c\n",
        "Notes\n\n```yaml\nagents:\n  - id: a\n    depends_on:\n      - b\n\n  - id: b\n    depends_on: [c]\n```\n",
    ],
)
def test_every_way_of_writing_the_graph_means_the_same(text):
    assert list(Verse(PATH, text).callees("abc").items()) == [("c", set()), ("b", {"c"}), ("a", {"b", "c"})]


@pytest.mark.parametrize(
    ("text", "message"),
    [("\na --> bb", "line 2: no agent has the id bb"), ("a --> b, c", "line 1: write one"), ("a --> a", "a --> a")],
)
def test_errors_name_the_place(text, message):
    with pytest.raises(BadInput, match=message):
        Verse(PATH, text).callees("abc")


def test_only_the_score_cells_change():
    text = "| Agent ID | Score | status |\r\n|---|---|---|\r\n| `a` | 0     | on |\r\n| b | 7 | a |\r\n"
    assert Verse(PATH, text).with_scores({"a": 61.27}) == text.replace("| 0     |", "| 61.3  |")
