"""The official client's `parse()`, tool loop and images, against an agent on each API."""

import base64
import io
import json
from pathlib import Path

import misbehaving as bad
import openai
import pytest
from loopback import Use
from PIL import Image
from pydantic import BaseModel, Field
from workspace import SPEC

APIS = {
    "anthropic": ("anthropic-sdk", "claude-sonnet-4-6"),
    "chat": ("openai-sdk", "gpt-5.4-mini"),
    "responses": ("openai-sdk", "gpt-5.4-mini\nopenai_api: responses"),
}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}
NAMED = {"type": "function", "function": {"name": "weather"}}
ASK = {"role": "user", "content": "Will my parcel get wet?"}
CALLED = {"role": "assistant", "tool_calls": [{"id": "x", **NAMED}]}


class Review(BaseModel):
    stars: int = Field(le=5)


@pytest.fixture
def models(monkeypatch):
    with bad.Misbehaving() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def start(project, serve):
    def served(api, front="", framework=None):
        code = "def look_up() -> str:\n    return 'Parcel in Oslo'\ndef answer(system):\n    return 'Hi'\n"
        (project.spec.parent / "tools.py").write_text(code)
        spec = SPEC.format(name="bot", front=front and f"{front}\n", more="")
        spec = spec.replace("anthropic-sdk", framework or APIS[api][0]).replace("claude-sonnet-4-6", APIS[api][1])
        project.write(spec=spec)
        return serve()

    return served


def picture():
    Image.new("RGB", (40, 30)).save(file := io.BytesIO(), "PNG")
    encoded = base64.b64encode(file.getvalue() + bytes(1_000_000)).decode()
    return encoded, [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded}"}}]


@pytest.mark.parametrize("api", APIS)
def test_parse_with_an_image_and_each_tool_choice(models, start, api):
    served, (encoded, content) = start(api), picture()
    models.agent, models.behaviours = lambda *_: '{"stars": 4}', [bad.takes_simple_schemas]
    messages = [{"role": "user", "content": content}]
    reply = served.openai().chat.completions.parse(model="bot", messages=messages, response_format=Review)
    sent = json.dumps(models.requests["agent"][0])
    assert reply.choices[0].message.parsed == Review(stars=4) and '"stars"' in sent and encoded in sent
    for choice in ("none", "required", NAMED):
        served.chat(tools=[WEATHER], tool_choice=choice)
    assert [request["tool_choice"] for request in models.requests["agent"][1:]] == {
        "anthropic": [{"type": "none"}, {"type": "any"}, {"type": "tool", "name": "weather"}],
        "chat": ["none", "required", NAMED],
        "responses": ["none", "required", {"type": "function", "name": "weather"}],
    }[api]


@pytest.mark.parametrize("api", APIS)
def test_the_tool_loop_goes_on_from_the_agents_own_tools(project, models, start, api):
    served = start(api, "python_tools: [tools.py:look_up]")
    script = {ASK["content"]: Use("look_up", {}), "Parcel in Oslo": Use("weather", {"city": "Oslo"}), "Rain": "Yes."}
    models.agent = lambda _, last: script[last]
    chat, options = served.openai().chat.completions, {"model": "bot", "tools": [WEATHER]}
    key = {"Idempotency-Key": "k"}
    first = chat.create(messages=[ASK], extra_headers=key, **options)
    with chat.stream(messages=[ASK], extra_headers=key, **options) as stream:
        (again,) = stream.get_final_completion().choices
    for choice in (first.choices[0], again):
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
        assert json.loads(call.function.arguments) == {"city": "Oslo"}
    assert models.calls == 2 and "Parcel" not in served.http("GET", f"/v1/tasks/{first.id}").text

    messages = [ASK, first.choices[0].message, {"role": "tool", "tool_call_id": call.id, "content": "Rain"}]
    with pytest.raises(openai.ConflictError):
        chat.create(messages=messages, extra_headers=key, **options)
    assert chat.create(messages=messages, **options).choices[0].message.content == "Yes."
    sent = json.dumps(models.requests["agent"][2])
    assert "Parcel in Oslo" in sent and ("sealed" in sent) == (api == "responses")

    stranger = served.openai(served.grant(name="other")).chat.completions
    assert stranger.create(messages=messages, **options).choices[0].message.content == "Yes."
    sent = json.dumps(models.requests["agent"][3])
    assert "Parcel in Oslo" not in sent and sent.count(call.id) == 2

    models.agent = lambda *_: "Welcome."
    later = [*messages, {"role": "user", "content": "Thanks"}]
    assert chat.create(messages=later, **options).choices[0].message.content == "Welcome."
    served.stop()
    assert project.cli("verify").code == 0


def test_the_manuals_example_runs(models, start, capsys):
    page = (Path(__file__).parents[2] / "docs/extras/serving.md").read_text()
    code = page.partition("## Structured output")[2].split("```")[1].removeprefix("py")
    models.agent = lambda _, last: '{"team": "claims"}' if last == "Lost" else Use("track", {})
    exec(code.replace('"support"', '"bot"'), {"client": start("chat").openai()})
    assert capsys.readouterr().out == "claims\n"


def test_requests_that_cannot_be_met_are_refused_unpaid(models, start):
    served = start("anthropic", "python_tools: [tools.py:look_up]")
    remote = [{"type": "image_url", "image_url": {"url": f"{served.url}/a.png"}}]
    for said, options in {
        "named look_up": {"tools": [{"type": "function", "function": {"name": "look_up"}}]},
        "same name": {"tools": [WEATHER, WEATHER]},
        "not in tools": {"tool_choice": NAMED},
        "only with a schema": {"response_format": {"type": "json_object"}},
        "with a schema": {"response_format": {"type": "json_schema"}},
        "has no result": {"messages": [ASK, CALLED]},
        "must follow": {"messages": [ASK, {"role": "tool", "tool_call_id": "x", "content": "Rain"}]},
        "fetches no address": {"messages": [{"role": "user", "content": remote}]},
    }.items():
        with pytest.raises(openai.BadRequestError, match=said):
            served.openai().chat.completions.create(model="bot", **{"messages": [ASK]} | options)
    assert models.calls == 0


def test_a_format_that_the_model_refuses_is_the_callers_error_and_is_not_remembered(project, models, start):
    served, models.behaviours = start("chat"), [bad.refuses_json_schema]
    with pytest.raises(openai.BadRequestError, match="response_format"):
        served.openai().chat.completions.parse(model="bot", messages=[ASK], response_format=Review)
    assert not list(project.root.glob(".nightforge/models/*.json"))


def test_an_agent_with_its_own_code_refuses_clearly(start):
    served = start("chat", "python_function: tools.py:answer\ncost_per_run: 0", "python")
    for said, options in {
        "caller's tools": {"tools": [WEATHER]},
        "own format": {"response_format": {"type": "json_object"}},
        "images": {"text": picture()[1]},
    }.items():
        with pytest.raises(openai.BadRequestError, match=said):
            served.chat(**options)
