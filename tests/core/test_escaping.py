"""Users' and models' text stays text in Markdown and in commit messages."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from nightforge.report.escaping import bullets, fenced, for_commit, inline, table
from nightforge.text import clipped, one_line

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [
    *"`|\\*_~<>&#@![]()$-+=.:/ \n1a",
    *("```", "@team", "closes #12", "GH-3", "org/repo#4", "https://example.com/a_b", "www.example.com", "&#64;x"),
    *("<img src=x>", "![a](b)", "[a]: b", "1. ", "---", "<!--"),
]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def shown(token):
    """The text of an inline token, which may hold only plain text and code. Nothing that GitHub links is plain."""
    assert {child.type for child in token.children} <= {"text", "code_inline"}
    assert not any(re.search(r"@\w|#\d|GH-\d|://|www\.\w", c.content) for c in token.children if c.type == "text")
    return "".join(child.content for child in token.children)


@given(TEXTS)
def test_a_text_reads_as_written_in_a_paragraph_a_list_and_a_table(text):
    line = one_line(text)
    for source, expected, blocks in (
        (inline(text), [line], {"paragraph"}),
        (bullets([text, "b"]), [line, "b"], {"paragraph", "bullet_list", "list_item"}),
        (table("AB", [(text, "b")]), ["A", "B", line, "b"], {"table", "thead", "tbody", "tr", "th", "td"}),
    ):
        tokens = PARSER.parse(source)
        assert {re.sub("_(open|close)$", "", token.type) for token in tokens} <= {"inline", *blocks}
        assert [said for token in tokens if token.type == "inline" and (said := shown(token))] == [
            *filter(None, expected)
        ]


@given(TEXTS)
def test_a_text_cannot_leave_its_fence(text):
    fence, *after = PARSER.parse(f"{fenced(text)}\n\nafter")
    assert fence.content.rstrip() == text.rstrip() and after[1].content == "after"


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("Fixes #12, ask @team", "Fixes # 12, ask @ team"),
        ("closes https://github.com/a/b/issues/7 and GH-8", "closes https://github.com/a/b/issues/ 7 and GH- 8"),
        ("[skip ci] [CI skip] [no ci] [actions skip]", "[ skip ci] [ CI skip] [ no ci] [ actions skip]"),
        ("Write to help@example.com about C# [soon]", "Write to help@example.com about C# [soon]"),
    ],
)
def test_a_commit_message_makes_github_do_nothing(text, written):
    assert for_commit(text) == written


def test_long_texts_are_cut_between_words_or_in_the_middle():
    assert (
        one_line("When unsure choose card_lost: it is by far the commonest", 47)
        == "When unsure choose card_lost: it is by far..."
    )
    assert one_line("x" * 100, 10) == "xxxxxxx..."
    short = clipped(f"First {'step ' * 1000}so it is 42", 200)
    assert len(short) <= 200 and short.startswith("First") and short.endswith("42") and "left out" in short
