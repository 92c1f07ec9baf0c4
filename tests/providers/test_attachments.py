"""Images and PDFs in a case's `files`, and schemas that a provider takes only in part."""

import base64
import io
import json
import random
from math import ceil
from pathlib import Path

import misbehaving as bad
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pypdf import PdfWriter
from workspace import cases, says

from nightforge.attachments import Attachment
from nightforge.errors import BadInput
from nightforge.money.vision import most_tokens

APIS = ["anthropic", "chat", "responses"]


def image(size=(64, 48), kind="PNG", seed=0, **options):
    noise = Image.frombytes("L", size, random.Random(seed).randbytes(size[0] * size[1]))
    noise.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def pdf(pages=1, password=None):
    writer = PdfWriter()
    for _ in range(pages):
        writer.add_blank_page(595, 842)
    if password:
        writer.encrypt(password)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.fixture
def attach(project):
    """Write these files, and give cases that hold them."""

    def write(files, judged=False, sizes=(1, 0)):
        for name, data in files.items():
            (project.spec.parent / "evals" / name).write_bytes(data)
        checks = [says("Reply"), says("alpha"), *["It agrees with the invoice"] * judged]
        return [case | {"files": list(files)} for case in cases(*sizes, checks)]

    return write


def parts(api, png, document):
    url, file = (
        f"data:image/png;base64,{png}",
        {"filename": "b.pdf", "file_data": f"data:application/pdf;base64,{document}"},
    )
    return {
        "anthropic": [
            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": png}},
            {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": document}},
        ],
        "chat": [{"type": "image_url", "image_url": {"url": url}}, {"type": "file", "file": file}],
        "responses": [{"type": "input_image", "image_url": url, "detail": "auto"}, {"type": "input_file", **file}],
    }[api]


@pytest.mark.parametrize("api", APIS)
def test_agent_and_judge_see_the_files_on_a_small_budget_and_caches_notice_a_change(
    project, models, agent, attach, api
):
    files = {"a.jpg": image((1000, 1000)), "b.pdf": pdf(), "c.txt": b"Total: 12"}  # a PNG of 1 MB, misnamed
    agent(api, evals=attach(files, judged=True))
    for _ in range(2):
        assert project.cli("eval", "--budget", 0.15).code == 0
    for role in ("agent", "judge"):
        (request,) = models.requests[role]
        content = (request.get("messages") or request["input"])[-1]["content"]
        assert content[1::2] == parts(api, encoded(files["a.jpg"]), encoded(files["b.pdf"]))
        assert "Total: 12" in content[-1]["text"]
    attach({"a.jpg": image(seed=1)})
    assert project.cli("eval").code == 0
    assert len(models.requests["agent"]) == len(models.requests["judge"]) == 2


def test_the_manuals_example_runs(project, models, attach):
    page = (Path(__file__).parents[2] / "docs/images-and-pdfs.md").read_text()
    attach({"receipt.png": image(), "order.pdf": pdf()})
    project.suite.write_text(page.split("```")[1].removeprefix("jsonc"))
    assert project.cli("eval", "--json").json["score"] == 100
    assert encoded(image()) in json.dumps(models.requests["judge"])


def test_the_cap_holds_when_pages_are_billed_at_their_most(project, models, agent, attach):
    evals = attach({"b.pdf": pdf(4)}, sizes=(12, 0))
    agent("anthropic", lambda call: setattr(call, "input_tokens", 4 * (4784 + 3000)), evals=evals)
    project.cli("eval", "--budget", 0.5)
    assert 0.25 < models.bill <= 0.5


@pytest.mark.parametrize(
    ("model", "size", "billed"),
    [
        ("claude-sonnet-4-6", (1000, 1000), ceil(1000 * 1000 / 750)),
        ("claude-sonnet-5-5", (2356, 1530), 4675 + 3),
        ("gpt-4o", (2048, 768), 85 + 8 * 170),
        ("gpt-4o-mini", (1024, 1024), 2833 + 4 * 5667),
        ("gpt-5-nano", (1024, 1024), ceil(1024 * 2.46)),
        ("openai/gpt-5.6", (4000, 3000), ceil(125 * 94 * 1.2)),
    ],
)
def test_an_image_reserves_what_it_is_billed_and_under_twice_that(model, size, billed):
    assert billed <= most_tokens(model, Attachment("a.png", "image/png", "", 0, b"", size)) < 2 * billed


def test_a_night_keeps_no_blob_and_shows_the_proposer_none(project, models, agent, attach, prefect):
    from loopback import rule

    agent("anthropic", evals=attach({"a.png": (data := image())}, sizes=(16, 8)))
    assert project.night(rule("Say alpha."), options=["--feedback", "traces"]).code == 0
    assert "Say alpha." in project.spec.read_text()
    assert all(encoded(data) in json.dumps(request) for request in models.requests["agent"])
    kept = b"".join(path.read_bytes() for path in (project.root / ".nightforge").rglob("*") if path.is_file())
    kept += json.dumps(models.requests["proposer"]).encode()
    assert data[100:140] not in kept and encoded(data)[100:140].encode() not in kept


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (lambda: {"a.png": b"version https://git-lfs"}, "a.png is not a PNG"),
        (lambda: {"a.png": image()[:20]}, "a.png is damaged"),
        (lambda: {"a.png": image((8001, 1))}, "8001 x 1 pixels"),
        (lambda: {"a.png": image() + bytes(20_000_000)}, "20 MB"),
        (lambda: {"a.gif": image(kind="GIF", save_all=True, append_images=[Image.new("L", (64, 48))])}, "animated"),
        (lambda: {"b.pdf": pdf(101)}, "101 pages"),
        (lambda: {"b.pdf": pdf(60), "c.pdf": pdf(60)}, "case 1: there are over 100"),
        (lambda: {"b.pdf": pdf(password="x")}, "password"),
        (lambda: {"a.tiff": image(kind="TIFF")}, "a.tiff is neither text nor"),
    ],
)
def test_a_file_that_cannot_be_sent_is_refused_before_any_call(project, models, agent, attach, files, said):
    agent("chat", evals=attach(files()))
    done = project.cli("eval")
    assert (done.code, models.calls) == (2, 0) and said in " ".join(done.err.split())


@pytest.mark.parametrize(
    ("spec", "options", "said"),
    [
        ({"model": "o3-mini"}, [], "the model openai:o3-mini"),
        ({}, ["--judge", "local:some/model"], "the judge local:some/model"),
        ({"framework": "autogen"}, [], "this autogen agent"),
        ({"framework": "python", "front": "python_function: blind.py:answer"}, [], "takes `files`"),
    ],
)
def test_whoever_cannot_see_is_refused_before_any_call(project, models, agent, attach, spec, options, said):
    (project.spec.parent / "blind.py").write_text("def answer(prompt, system): return 'Reply'")
    agent("chat", evals=attach({"a.png": image()}, judged=True), **spec)
    done = project.cli("eval", *options)
    assert (done.code, models.calls) == (2, 0) and said in " ".join(done.err.split())


def test_a_server_that_takes_no_images_ends_the_command_unpaid(project, models, agent, attach):
    agent("chat", bad.takes_no_images, evals=attach({"a.png": image()}))
    done = project.cli("eval")
    assert (done.code, models.bill) == (2, 0) and "It cannot take a.png" in done.err


@pytest.mark.parametrize("api", APIS)
def test_langchain_passes_the_files_on(project, models, agent, attach, api):
    agent(api, framework="langchain", evals=attach(files := {"a.png": image(), "b.pdf": pdf()}))
    assert project.cli("eval").code == 0
    assert all(encoded(data) in json.dumps(models.requests["agent"]) for data in files.values())


def test_python_and_http_agents_get_the_files(project, models, agent, attach, monkeypatch):
    evals, sent = attach({"a.webp": (data := image(kind="WEBP"))}), []
    wanted = [{"name": "a.webp", "media_type": "image/webp", "data": data}]
    code = f"def answer(system, files): return 'Reply alpha' * (files == {wanted})"
    (project.spec.parent / "sees.py").write_text(code)
    agent("chat", framework="python", front="python_function: sees.py:answer\ncost_per_run: 0", evals=evals)
    assert project.cli("eval", "--json").json["score"] == 100

    async def endpoint(path, body):
        sent.append(json.loads(body))
        return 200, {"output": "Reply", "cost_usd": 0}

    monkeypatch.setattr(models, "_route", endpoint)
    agent("chat", framework="http", front=f"http_endpoint: {models.env['OPENAI_BASE_URL']}/answer", evals=evals)
    assert project.cli("eval").code == 0
    assert sent[0]["files"] == [{"name": "a.webp", "media_type": "image/webp", "data": encoded(data)}]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from([pdf(), *(image((8, 8), kind) for kind in ("PNG", "JPEG", "GIF", "WEBP"))]), st.data())
def test_a_damaged_file_is_measured_or_refused(whole, data):
    at = data.draw(st.integers(0, len(whole)))
    damaged = whole[:at] + data.draw(st.binary(max_size=8)) + whole[at + data.draw(st.integers(0, 400)) :]
    try:
        assert most_tokens("claude", Attachment.of("a", damaged, "the file")) > 0
    except BadInput as error:
        assert str(error).startswith("the file ")


def test_claude_gets_a_schema_in_the_subset_that_it_takes(project, models, agent):
    schema = "{type: object, properties: {stars: {type: integer, maximum: 5}}}"
    agent(
        "anthropic",
        bad.takes_simple_schemas,
        config=f"response_format: {{type: json_schema, json_schema: {{schema: {schema}}}}}",
    )
    assert project.cli("eval", "--json").json["score"] == 100
    sent = models.requests["agent"][0]["output_config"]["format"]["schema"]
    assert sent["properties"] == {"stars": {"type": "integer", "description": "{maximum: 5}"}}
