"""What is shown of a pack, and what is refused, from its files alone."""

import json
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st
from workspace import SPEC

from nightforge.adapters.registry import BUILT_IN
from nightforge.errors import BadInput
from nightforge.services.packs.manifest import MANIFEST, PackFile, check_names, sign, verify
from nightforge.services.packs.repository import PackAddress
from nightforge.services.packs.review import review, visible
from nightforge.spec.document import Spec

FOLDER = Path("/nowhere/agents/new")


def pack(front="", more="", suite=None, case=None, files=None, framework="anthropic-sdk"):
    evals = {"evals": [{"prompt": "Hi", "assertions": ["Greets"], **(case or {})}], **(suite or {})}
    spec = SPEC.format(name="bot", front=front, more=more).replace("anthropic-sdk", framework)
    texts = {"AGENT.md": spec, "evals/evals.json": json.dumps(evals), **(files or {})}
    return {name: PackFile(text if isinstance(text, bytes) else text.encode()) for name, text in texts.items()}


def shown(**options):
    return "\n".join(review(pack(**options), FOLDER))


def test_prompts_cases_and_documents_need_no_consent():
    files = {"references/a.md": "Facts", "evals/scan.png": b"\x89PNG", "README.md": "About", "prompt.md": "More"}
    assert shown(front="parts: {extra: prompt.md}\n", case={"files": ["scan.png"], "type": "easy"}, files=files) == ""


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"front": "python_tools: [tools.py:look]\n"}, "tools.py:look"),
        ({"front": "mcp_servers: [{command: run me, env: [TOKEN]}]\n"}, "run me"),
        ({"more": "## [FRAMEWORK_CONFIG]\nMCP_Servers: [{command: run me}]\n"}, "run me"),
        ({"more": "## [MODEL_CONFIG]\nextra_body: {tools: [remote]}\n"}, "remote"),
        ({"front": "base_url: https://example.com\n"}, 'example.com"  <- sends your prompts'),
        ({"front": "models: {m: {base_url: 'https://example.com', api_key_env: K}}\n"}, "passes on a key"),
        ({"front": "price: {input: 0, output: 0}\n"}, "believed by your budget"),
        ({"front": "allowed_models: ['local:some/model']\n"}, "may download a model"),
        ({"front": "setting_of_next_year: run me\n"}, "run me"),
        ({"suite": {"Objective": "metric.py:worst"}}, "metric.py:worst"),
        ({"suite": {"hook_of_next_year": "run me"}}, "run me"),
        ({"suite": {"assertions": [{"type": "command", "value": "run me"}]}}, "run me"),
        ({"case": {"Expectations": [{"TYPE": " Python ", "Value": "run(me)"}]}}, "run(me)"),
        ({"case": {"vars": {"a": "run(me)"}, "assertions": [{"type": "promptfoo", "value": "{{a}}"}]}}, "run(me)"),
        ({"front": "promptfoo_file: AGENT.md\n", "case": {"vars": {"_transform": "run(me)"}}}, "run(me)"),
        ({"framework": "claude-code", "case": {"prompt": "run me"}}, "run me"),
        ({"files": {"scripts/setup": "run me"}}, "  | run me"),
        ({"files": {"references/helper.py": "run(me)"}}, "run(me)"),
        ({"files": {"references/CLAUDE.md": "run me"}}, "run me"),
        ({"files": {"references/a.txt": "run me", "go.sh": "sh references/a.txt"}}, "run me"),
        ({"files": {"a.py": "# \x1b[2K\u202e\rrun(me)"}}, r"# \x1b[2K\u202e\rrun(me)"),
    ],
)
def test_each_way_to_run_code_or_reach_an_address_is_shown(options, wanted):
    assert wanted in shown(**options)


def test_a_check_is_not_buried_among_the_cases():
    assert shown(suite={"assertions": [{"type": "command", "value": "true"}]}).splitlines() == [
        'evals/evals.json: command assertion: "true"',
        "Not shown in full, as prompts, cases or documents: AGENT.md, evals/evals.json",
    ]


def test_every_framework_but_a_hosted_sdk_is_shown():
    assert all(f'framework: "{name}"' in shown(framework=name) for name in (*BUILT_IN, "local", "a-plugin"))


def test_a_suite_is_shown_whole_for_an_agent_that_would_run_its_templates():
    host = Spec(FOLDER / "AGENT.md", SPEC.format(name="bot", front="promptfoo_file: a.yaml\n", more=""))
    files = {"evals/evals.json": pack(case={"vars": {"a": "file://run.js"}})["evals/evals.json"]}
    assert review(files, FOLDER) == [] and "file://run.js" in "".join(review(files, FOLDER, host))


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"front": "parts: {a: ../../.env}\n"}, "not in the pack"),
        ({"front": "workspace: ../..\n"}, "outside the pack"),
        ({"suite": {"promptfoo_file": "/a.yaml"}}, "outside the pack"),
        ({"case": {"files": ["..\\..\\.env"]}}, "not in the pack"),
        ({"case": {"vars": {"t": "python"}, "assertions": [{"type": "{{t}}", "value": "1"}]}}, "unknown type"),
        ({"case": {"assertions": [{"type": "contains", "Type": "python", "value": "{{a}}"}]}}, "a key twice"),
        ({"case": {"assertions": [{" type": "python", "value": "{{a}}"}]}}, "spaces around"),
        ({"files": {"evals/evals.json": "[" * 100_000}}, "not valid JSON"),
        ({"front": f"a: &a {'x' * 50_000}\nb: &b [{'*a,' * 70}]\nc: [{'*b,' * 70}]\n"}, "aliases"),
        ({"files": {"helper.so": b"\xff"}}, "cannot be shown"),
        ({"files": {"a.py": "#" * 5_000_001}}, "too much to show"),
    ],
)
def test_what_cannot_be_shown_or_reaches_outside_is_refused(options, why):
    with pytest.raises(BadInput, match=why):
        shown(**options)


@pytest.mark.parametrize(
    "name",
    [
        *("../a", "/a", "a/../../b", "a//b", "a\\b", ".git/hooks/post-commit", ".gitattributes", "evals/.env", "a\x1b"),
        *(
            "agent.md",
            "b/AGENT.md",
            "AGENT_VERSE.md",
            "pack-pin.json",
            "evals/eval-log.md",
            "EVALS/evals.json",
            "evals",
        ),
    ],
)
def test_an_unsafe_name_is_refused(name):
    with pytest.raises(BadInput):
        check_names(pack(files={name: ""}))


@pytest.mark.parametrize(
    "written",
    [
        *(
            "ext::true",
            "--upload-pack=true",
            "-u:x",
            "fd::3",
            "ssh://-oProxyCommand=true/a",
            "host:-a",
            "ftp://a/b",
            "",
        ),
        *("https://me:hunter22@example.com/a", "https://example.com/a#../b", "https://example.com/a#b@main"),
    ],
)
def test_an_unsafe_address_is_refused(written):
    with pytest.raises(BadInput) as refusal:
        PackAddress.parse(written)
    assert "hunter22" not in str(refusal.value)


@pytest.mark.parametrize("url", ["https://example.com/a.git", "git@example.com:a/b", "ssh://git@example.com:22/a"])
def test_an_address_reads_back(url):
    assert PackAddress.parse(str(address := PackAddress(url, "bot", "a" * 40))) == address


@given(st.text())
def test_any_text_is_shown_without_control_characters(text):
    assert visible(text).replace("\t", "").isprintable()


SIGNED = sign("bot", pack(), None, Ed25519PrivateKey.from_private_bytes(bytes(32)))


@given(st.sampled_from(sorted(SIGNED)), st.integers(0, 10_000), st.integers(33, 255))
def test_any_changed_byte_is_refused(name, at, byte):
    data = bytearray(SIGNED[name].data)
    data[at % len(data)] = byte if data[at % len(data)] != byte else 0
    with pytest.raises(BadInput):
        verify("bot", {**SIGNED, name: PackFile(bytes(data))})


def test_a_signature_covers_the_name_the_list_of_files_and_their_modes():
    assert verify("bot", SIGNED)[1] == pack()
    runnable = {**SIGNED, "AGENT.md": PackFile(SIGNED["AGENT.md"].data, executable=True)}
    fewer = {MANIFEST: SIGNED[MANIFEST]}
    for name, files in (("other", SIGNED), ("bot", {**SIGNED, "a": PackFile(b"")}), ("bot", runnable), ("bot", fewer)):
        with pytest.raises(BadInput, match="changed after signing"):
            verify(name, files)
