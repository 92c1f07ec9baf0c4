import base64
import os
import socket
import subprocess
import sys

from hypothesis import given
from hypothesis import strategies as st
from loopback import rule

from nightforge import tokens
from nightforge.context import Passage, fit_conversation, fit_passages
from nightforge.models import Message

texts = st.lists(st.text("abé .\n", min_size=1, max_size=120), max_size=8)


@given(texts, st.integers(0, 150))
def test_passages_keep_to_their_budget_and_the_best_stay_whole(written, budget):
    passages = [Passage("doc", text) for text in written]
    kept = fit_passages(passages, budget, "a b")
    whole = [passage for passage in kept if passage.source == "doc"]
    assert whole == passages[: len(whole)] and tokens.count_tokens("\n".join(p.text for p in kept)) <= budget


@given(texts, st.text(min_size=1), st.integers(0, 150))
def test_the_request_is_never_cut(written, request, budget):
    turns = [Message(role, text) for text in written for role in ("user", "assistant")]
    kept, summary = fit_conversation([*turns, Message("user", request)], budget)
    assert kept[-1].text == request and kept[0].role == "user"
    assert tokens.count_tokens("".join([summary, *(turn.text for turn in kept[:-1])])) <= budget


def test_what_is_trimmed_from_a_conversation_is_summarised_for_the_request(project, models):
    chatter = [
        {"role": role, "content": f"Nice weather, day {n}."} for n in range(40) for role in ("user", "assistant")
    ]
    turns = [{"role": "user", "content": "Hello. My locker code is 4711."}, *chatter[1:]]
    case = {"turns": turns, "prompt": "What is my locker code?", "expected_output": "4711"}
    project.write([case], front="context_tokens: {conversation: 100}\n")
    project.cli("test")
    (request,) = models.requests["agent"]
    assert len(request["messages"]) < 12 and "user: My locker code is 4711." in models.prompts()[0]


def test_a_spec_over_its_budget_is_sent_whole_and_cannot_grow(project, models, prefect):
    project.write(front="context_tokens: {spec: 5}\n")
    assert "over its budget" in project.night(rule("Say alpha.")).err
    assert "budget of 5 tokens" in project.history()[0]["reason"]
    assert models.requests["agent"][0]["system"][0]["text"].endswith("Be polite.")


def test_tiktoken_counts_with_a_vocabulary_file(tmp_path, monkeypatch):
    pieces = [*(bytes([n]) for n in range(256)), b"ab", b"abab"]
    (tmp_path / "v.tiktoken").write_text("".join(f"{base64.b64encode(p).decode()} {n}\n" for n, p in enumerate(pieces)))
    monkeypatch.setenv(tokens.VARIABLE, str(tmp_path / "v.tiktoken"))
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    assert (tokens.count_tokens("abab" * 10), tokens.count_tokens("<|endoftext|>")) == (10, 13)


def test_a_download_that_hangs_leaves_an_estimate(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        proxy = f"http://127.0.0.1:{silent.getsockname()[1]}"
        env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        env |= {"https_proxy": proxy, tokens.VARIABLE: "", "TIKTOKEN_CACHE_DIR": str(tmp_path)}
        script = "from nightforge import tokens as t; t.DOWNLOAD_SECONDS = 0.5; print(t.count_tokens('x' * 30))"
        assert subprocess.run([sys.executable, "-c", script], env=env, capture_output=True).stdout == b"10\n"
