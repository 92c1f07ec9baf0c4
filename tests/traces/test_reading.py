"""Each format gives the same request, answer and rating."""

import csv
import gzip
import json
from contextlib import suppress
from random import Random

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightforge.errors import BadInput
from nightforge.importers.traces import records
from nightforge.importers.traces.export import read_export
from nightforge.importers.traces.formats import holds_traces

SYSTEM, ASKED, ANSWER, WHY = "You sell kettles.", 'Is it "safe", café?\nSay so.', "No idea.", "Too short"
CHAT = [
    {"role": role, "content": text}
    for role, text in [("system", SYSTEM), ("user", "Hi"), ("assistant", "Hello"), ("user", ASKED)]
]
REPLY = {"role": "assistant", "content": ANSWER}


def parts(messages):
    return json.dumps([{"role": m["role"], "parts": [{"type": "text", "content": m["content"]}]} for m in messages])


def flat(prefix, messages, middle=""):
    return {f"{prefix}.{n}.{middle}{key}": value for n, m in enumerate(messages) for key, value in m.items()}


def pairs(attributes):
    return [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]


def span(attributes, **more):
    return {"traceId": "t", "spanId": "s", "attributes": pairs(attributes), **more}


def otlp(*spans):
    return {"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}


def langchain(message):
    kind = {"system": "System", "user": "Human", "assistant": "AI"}[message["role"]]
    return {
        "lc": 1,
        "type": "constructor",
        "id": ["langchain", f"{kind}Message"],
        "kwargs": {"content": message["content"]},
    }


RESULT = {
    "gen_ai.evaluation.name": "thumbs",
    "gen_ai.evaluation.score.value": "0",
    "gen_ai.evaluation.explanation": WHY,
}
EVENT = {"name": "gen_ai.evaluation.result", "attributes": pairs(RESULT)}
NOTE = flat("annotations", [{"name": "check", "label": "incorrect", "explanation": WHY}], "annotation.")
GENERATION = {"id": "g", "traceId": "t", "type": "GENERATION", "input": json.dumps(CHAT), "output": json.dumps(REPLY)}
SCORE = {"traceId": "t", "name": "user-feedback", "value": 0, "comment": WHY}
TITLE = GENERATION | {"id": "h", "input": "Write a title", "output": "Kettles", "endTime": "2026-01-01T00:00:00Z"}
FORMATS = {
    "genai": [
        otlp(
            span(
                {
                    "gen_ai.system_instructions": json.dumps([{"type": "text", "content": SYSTEM}]),
                    "gen_ai.input.messages": parts(CHAT[1:]),
                    "gen_ai.output.messages": parts([REPLY]),
                },
                events=[EVENT],
            )
        )
    ],
    "older genai, rated by a linked span": [
        otlp(span(flat("gen_ai.prompt", CHAT) | flat("gen_ai.completion", [REPLY]))),
        otlp(span({}, traceId="u", spanId="v", events=[EVENT], links=[{"traceId": "t", "spanId": "s"}])),
    ],
    "log records": [
        *(span({}, eventName=f"gen_ai.{m['role']}.message", body={"content": m["content"]}) for m in CHAT),
        span({}, eventName="gen_ai.choice", body={"message": REPLY}),
        span(RESULT, eventName="gen_ai.evaluation.result"),
    ],
    "openinference": [
        otlp(
            span(flat("llm.input_messages", CHAT, "message.") | flat("llm.output_messages", [REPLY], "message.") | NOTE)
        )
    ],
    "phoenix": [
        {
            "context.trace_id": "t",
            "context.span_id": "s",
            "attributes.llm.input_messages": [{f"message.{key}": value for key, value in m.items()} for m in CHAT],
            "attributes.output.value": ANSWER,
            "annotations": [{"name": "helpful", "result": {"score": 0, "explanation": WHY}}],
        }
    ],
    "langfuse": [
        {
            "trace": {"id": "t", "bookmarked": False, "input": ASKED, "output": json.dumps(ANSWER), "scores": [SCORE]},
            "observations": [GENERATION, TITLE],
        }
    ],
    "langfuse rows": [SCORE, GENERATION],
    "langsmith": [
        {"run_id": "root", "key": "user_score", "score": 0, "comment": WHY},
        {"id": "root", "trace_id": "root", "run_type": "chain", "inputs": {"question": ASKED}, "outputs": None},
        {
            "id": "call",
            "trace_id": "root",
            "run_type": "llm",
            "inputs": {"messages": [list(map(langchain, CHAT))]},
            "outputs": {"generations": [[{"text": ANSWER, "message": langchain(REPLY)}]]},
        },
    ],
    "langsmith, nested": [
        {
            "trace_id": "t",
            "runs": [
                {"id": "a", "run_type": "llm", "inputs": {"messages": [*CHAT, {"role": "look_up", "content": "42"}]}},
                {"id": "b", "run_type": "llm", "inputs": {}, "outputs": REPLY},
            ],
            "feedback": [{"key": "thumbs", "score": 0, "comment": WHY}],
        }
    ],
    "conversations": [{"messages": [*CHAT, REPLY], "feedback": {"rating": "thumbs_down", "comment": WHY}}],
    "rated messages": [
        {"conversation": [*CHAT, REPLY | {"rating": 1, "comment": WHY}, {"role": "user", "content": "Oh"}]}
    ],
    "a row for each message": [m | {"session_id": 7} for m in [*CHAT, REPLY | {"thumbs": "down", "comment": WHY}]],
    "requests and replies": [
        {"request": {"messages": CHAT}, "response": {"choices": [{"message": REPLY}]}, "liked": False, "comment": WHY}
    ],
}


def saved(tmp_path, values, name="traces.jsonl"):
    path = tmp_path / name
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    return path


def essence(path):
    export = read_export([path])
    (trace,) = export.sample
    assert export.left_out == [] and holds_traces(path)
    return (
        export.system,
        trace.exchange.turns,
        trace.exchange.prompt,
        trace.exchange.answer,
        trace.rating,
        trace.comment,
    )


EXPECTED = SYSTEM, [("user", "Hi"), ("assistant", "Hello")], ASKED, ANSWER, "bad", WHY


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_is_read_as_lines_or_as_one_document(tmp_path, name):
    assert essence(saved(tmp_path, FORMATS[name])) == EXPECTED
    with gzip.open(path := tmp_path / "traces.json.gz", "wt", encoding="utf-8-sig", newline="\r\n") as file:
        json.dump({"data": FORMATS[name]}, file, indent=2, ensure_ascii=False)
    assert essence(path) == EXPECTED


def test_tables_hold_json_in_their_cells(tmp_path):
    with (tmp_path / "table.csv").open("w") as file:
        row = GENERATION | {"tags": '["bad"]', "feedback": '["Too short"]', "quality": "[0.1]"}
        csv.writer(file, delimiter=";").writerows([row, row.values()])
    assert essence(tmp_path / "table.csv") == EXPECTED
    book = openpyxl.Workbook()
    for cells in (list(row), list(row.values())):
        book.active.append(cells)
    book.save(tmp_path / "table.xlsx")
    assert essence(tmp_path / "table.xlsx") == EXPECTED
    stats = json.dumps({"correctness": {"n": 1, "avg": 0.0, "comments": [WHY]}})
    run = {"id": "r", "run_type": "llm", "inputs": json.dumps({"messages": CHAT}), "outputs": json.dumps(REPLY)}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([run | {"feedback_stats": stats}]), tmp_path / "runs.parquet")
    assert essence(tmp_path / "runs.parquet") == EXPECTED


@pytest.mark.parametrize(
    ("name", "values", "chosen", "ratings"),
    [
        ("rating", [1, 2, 3, 4, 5], (), ["bad", "bad", None, "good", "good"]),
        ("rating", [1, 1], (), ["bad", "bad"]),
        ("thumbs", [1, 1], (), ["good", "good"]),
        ("vote", [-1, 0, 1], (), ["bad", None, "good"]),
        ("hallucination", [1, 0], (), ["bad", "good"]),
        ("is_question", [1, 0], (), [None, None]),
        ("escalated", [True, False], ["escalated:low"], ["bad", "good"]),
    ],
)
def test_a_score_is_read_by_its_name_and_range(tmp_path, name, values, chosen, ratings):
    rows = [{"input": f"Question {n}", "output": "Yes", "scores": {name: value}} for n, value in enumerate(values)]
    export = read_export([saved(tmp_path, rows)], chosen)
    assert [trace.rating for trace in sorted(export.sample, key=lambda trace: trace.exchange.prompt)] == ratings
    assert name in export.notes[1]


def test_a_user_overrules_an_evaluator_and_any_column_can_be_the_score(tmp_path):
    row = {"user_query": "Hi", "AI Reply": "Hello", "scores": {"thumbs": 1, "toxicity": 1}, "reopened": True}
    assert read_export([saved(tmp_path, [row])]).good == 1
    assert read_export([saved(tmp_path, [row])], ["reopened:low"]).bad == 1


def test_what_varies_in_the_system_prompt_becomes_a_variable(tmp_path):
    system = "You sell kettles to the people of this town.\nCustomer: {}\nBe brief, and never promise a refund."
    rows = [{"system": system.format(f"number {n}"), "input": "Hi", "output": "Yes"} for n in range(4)]
    path = saved(tmp_path, [*rows, {"system": "Write a title.", "input": "Kettles", "output": "No"}, {"level": "info"}])
    export = read_export([path])
    assert export.system == system.format("{{context_1}}")
    assert [trace.variables for trace in export.sample] == [{"context_1": f"number {n}"} for n in (3, 2, 1, 0)]
    assert "record 6, with level" in export.left_out[0] and "1 trace with another system prompt" in export.left_out[1]
    assert read_export([path], prompt=system.format("{who}")).sample[0].variables == {"who": "number 3"}
    assert [trace.exchange.prompt for trace in read_export([path], prompt="Write a title.").sample] == ["Kettles"]


@pytest.mark.parametrize(
    "row",
    [
        {"text": "Lovely kettle", "rating": 5},
        {"question": "1+1?", "answer": "2"},
        {"input": "1+1?", "output": "3", "expected": "2", "scores": {"correct": 0}},
        {"messages": [*CHAT, REPLY]},
    ],
)
def test_a_data_set_is_not_taken_for_traces(tmp_path, row):
    assert not holds_traces(saved(tmp_path, [row]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"input": "a", "output": "b"}\n{"input": oops}\n', "line 2: not valid JSON"),
        ("[" * 500_000, "nested too deeply"),
        ('[{"colour": "red"}]', "record 1, with colour"),
        (json.dumps(otlp(span({"gen_ai.operation.name": "chat"}))), "records those only on request"),
    ],
    ids=range(4),
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, text, message):
    (path := tmp_path / "traces.json").write_text(text)
    with pytest.raises(BadInput, match=message):
        read_export([path])


def test_a_document_larger_than_a_record_may_be_is_read_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "MAX_RECORD", 300)
    rows = [{"input": f"Question {n}", "output": "Yes " * (n % 30)} for n in range(200)]
    (path := tmp_path / "traces.json").write_text(json.dumps({"meta": {}, "data": [{"rows": rows}]}, indent=1))
    assert sorted(trace.exchange.prompt for trace in read_export([path]).sample) == sorted(row["input"] for row in rows)
    with pytest.raises(BadInput, match="a record is over"):
        read_export([saved(tmp_path, [{"input": "a" * 250, "output": "b" * 250}, *rows])])


def places(value, path=()):
    yield path
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from places(item, (*path, key))


@given(st.integers())
def test_a_wrong_value_anywhere_is_read_or_refused(tmp_path_factory, seed):
    folder, random = tmp_path_factory.mktemp("wrong"), Random(seed)
    for original in FORMATS.values():
        values = target = json.loads(json.dumps(original))
        *path, last = random.choice(list(places(values))[1:])
        for key in path:
            target = target[key]
        target[last] = random.choice([None, 1e308, True, "", "[", "\ud83d", [], [[]], [1, None], {}, {"role": []}])
        with suppress(BadInput):
            assert all(trace.exchange.prompt.strip() for trace in read_export([saved(folder, values)]).sample)
