"""Conversations, nested records, Parquet and Prompty."""

import json
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightforge.errors import BadInput
from nightforge.spec.document import Spec
from nightforge.spec.source import change_prompt, read_chat

SYSTEM, ASKED, LIMA = "Name the capital.", "Peru?", "Lima"
PROMPTY = """\
---
model:
  id: claude-sonnet-4-6
  provider: anthropic
  options: {temperature: 0.2, maxOutputTokens: 50, topK: 3}
inputs:
  - {name: tone, default: polite}
---
system:
Be {{tone}}.

user:
Country: {{country}}
"""


def chat(*texts, role="role", content="content", names=("system", "user", "assistant")):
    return [{role: name, content: text} for name, text in zip(names, texts, strict=False)]


def lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


@pytest.mark.parametrize(
    "record",
    [
        {"input": chat(SYSTEM, ASKED), "ideal": LIMA},
        {"input": chat(SYSTEM, ASKED), "ideal": [LIMA]},
        {"messages": chat(SYSTEM, ASKED, LIMA)},
        {"messages": chat(*([{"type": "text", "text": text}] for text in (SYSTEM, ASKED, LIMA)))},
        {"conversations": chat(SYSTEM, ASKED, LIMA, role="from", content="value", names=("system", "human", "gpt"))},
        {"input": {"messages": chat(SYSTEM, ASKED)}, "preferred_output": chat(LIMA, names=["assistant"])},
        {"inputs": {"messages": chat(SYSTEM, ASKED)}, "outputs": {"message": {"role": "ai", "content": LIMA}}},
        {"input": chat(SYSTEM, ASKED), "output": "Quito", "expected": LIMA, "scores": {"right": 0}, "span_id": "s"},
        {"input": {"messages": chat(SYSTEM, ASKED)}, "expectedOutput": LIMA, "datasetId": "d", "metadata": {}},
        {
            "systemInstruction": {"parts": [{"text": SYSTEM}]},
            "contents": chat([{"text": ASKED}], [{"text": LIMA}], content="parts", names=("user", "model")),
        },
    ],
)
def test_a_conversation_keeps_its_roles_and_its_answer(save, imported, record):
    draft, (case,) = imported(save("set.jsonl", lines(record)))
    assert (draft.prompt.text, case.turns, case.prompt, case.right_answer) == (SYSTEM, (), ASKED, LIMA)
    assert not draft.left_out


def test_earlier_turns_and_each_records_own_system_message_are_sent(project, save):
    examples = [
        {"role": "system", "name": f"example_{r}", "content": c}
        for r, c in (("user", "Cuba?"), ("assistant", "Havana"))
    ]
    first = {"input": [*chat(SYSTEM), *examples, *chat(ASKED, names=["user"])], "ideal": LIMA}
    tools = {"input": [*chat(SYSTEM, ASKED), {"role": "tool", "content": "x"}], "ideal": LIMA}
    save("set.jsonl", lines(first, {"input": chat("Name the river.", "Egypt?"), "ideal": "Nile"}, tools))
    made = project.cli("init", "new", "--evals", "set.jsonl", "--hold-out", 0, "--json").json
    assert made["left_out"] == ["conversations with tool calls (record 3)"]
    project.models.agent = lambda system, prompt: f"{system}|{prompt}"
    outputs = [case["output"] for case in project.cli("eval", "--agent", "new", "--json").json["cases"]]
    assert outputs == [f"{SYSTEM}\nCuba?\nHavana|{ASKED}", "Name the river.|Egypt?"]


@pytest.mark.parametrize(
    ("record", "prompt", "answer"),
    [
        (
            {"inputs": {"question": "Who?", "doc": "Ann did."}, "outputs": {"answer": "Ann"}},
            "question: Who?\ndoc: Ann did.",
            "Ann",
        ),
        ({"instruction": "Add.", "input": "1 2", "output": "3"}, "instruction: Add.\ninput: 1 2", "3"),
        ({"id": 7, "category": "geography", "question": ASKED, "reference_answer": LIMA}, ASKED, LIMA),
        (
            {"subject": "Hi", "body": "Help", "expected_team": "a", "expected_mood": "b"},
            "subject: Hi\nbody: Help",
            '{"team": "a", "mood": "b"}',
        ),
        ({"prompt": ASKED, "completion": LIMA}, ASKED, LIMA),
        (
            {"question": ASKED, "choices": [LIMA, "Quito"], "answer": 0},
            "question: Peru?\nchoices: A. Lima\nB. Quito",
            "A",
        ),
        ({"input": ASKED, "target_scores": {"Quito": 0, LIMA: 1}}, "input: Peru?\nchoices: A. Quito\nB. Lima", "B"),
    ],
)
def test_every_field_of_the_input_is_sent(save, imported, record, prompt, answer):
    draft, (case,) = imported(save("set.json", {"events": [record], "tags": ["a"]}))
    assert (case.prompt, case.right_answer, draft.left_out) == (prompt, answer, [])


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"input": [{"speaker": "a", "said": "b"}], "ideal": "x"}, "not chat messages"),
        ({"question": "q", "category": "law", "gold": ["art17"]}, "label's column is not clear"),
        ({"question": "q", "choices": ["x", "y", "z"], "answer": 1}, "from 0 or from 1"),
        ({"messages": chat(SYSTEM, ASKED)}, "label's column is not clear"),
    ],
)
def test_a_record_that_is_not_understood_is_refused(save, imported, record, cause):
    with pytest.raises(BadInput, match=cause):
        imported(save("set.jsonl", lines(record)))


def test_parquet_gives_classes_their_names_and_a_cut_file_is_refused(save, imported):
    features = {"info": {"features": {"label": {"names": ["bug", "billing"]}, "text": {"dtype": "string"}}}}
    table = pyarrow.table(
        {"text": ["Crash", "Refund"], "label": [0, 1]}, metadata={"huggingface": json.dumps(features)}
    )
    pyarrow.parquet.write_table(table, path := save("set.parquet", ""))
    assert [(case.prompt, case.right_answer) for case in imported(path)[1]] == [("Crash", "bug"), ("Refund", "billing")]
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(BadInput, match="not a Parquet file"):
        imported(path)


def test_prompty_gives_two_messages_and_its_settings(project, save):
    save("t.csv", "country,answer\nPeru,Lima\n")
    made = project.cli("init", "new", "--from", save("p.prompty", PROMPTY), "--evals", "t.csv", "--json").json
    assert made["left_out"] == ["the Prompty setting 'topk'"]
    config = Spec.load(project.root / "new").model_config
    project.models.agent = lambda system, prompt: f"{system}|{prompt}"
    (case,) = project.cli("eval", "--agent", "new", "--json").json["cases"]
    assert (case["output"], config.temperature, config.max_tokens) == ("Be polite.|Country: Peru", 0.2, 50)


@given(st.text("user:# \nab", max_size=12), st.sampled_from(["\n", "\r\n"]))
def test_an_edit_changes_only_the_system_message_of_a_prompty_file(added, line_end):
    path, text = Path("p.prompty"), PROMPTY.replace("\n", line_end)
    try:
        changed = change_prompt(path, text, lambda old: f"{old}\n{added}\nuser:" if not added else f"{old}\n{added}")
    except ValueError:
        assert "user" in added or not added
    else:
        assert added and read_chat(path, changed)[1:] == read_chat(path, text)[1:]
        assert changed.startswith(text[: text.index("tone}}.")])
