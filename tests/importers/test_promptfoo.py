import json
import shlex
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from loopback import Use, approving

from nightforge.errors import BadEdit, BadInput
from nightforge.importers import promptfoo_asserts
from nightforge.importers.draft import Choices
from nightforge.importers.evals import read_evals
from nightforge.spec.copies import CopyRule
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.spec.guards import EditRules
from nightforge.spec.promptfoo_templates import NumberedText, blocks
from nightforge.suite import Suite

MODEL = "openai:chat:gpt-4.1-mini"
SAYS = [{"type": "contains", "value": "alpha"}]


def checks(case):
    return [assertion.check or assertion.statement for assertion in case.assertions]


@pytest.fixture
def start(project, save):
    """Imports a config, whose other keys have usual values, as the agent `pf`."""

    def run(*options, **keys):
        usual = {"prompts": ["Ask {{q}}"], "providers": [MODEL], "tests": [{"vars": {"q": "why"}, "assert": SAYS}]}
        save("c.json", usual | keys)
        done = project.cli("init", "agents/pf", "--evals", "c.json", "--json", *options)
        assert done.code == 0, done.err
        return done.json

    return run


def sent(project):
    return [(message["role"], message["content"]) for message in project.models.requests["agent"][-1]["messages"]]


@pytest.mark.parametrize(
    "assertion",
    [{"type": "meteor", "value": "a"}, {"type": "contains"}, {"type": "contains", "value": "a", "weight": "x"}],
)
def test_what_has_no_counterpart_is_named(save, imported, assertion):
    draft, (case,) = imported(save("t.json", [{"vars": {"q": "hi"}, "assert": [assertion, {"type": "is-json"}]}]))
    (line,) = draft.left_out
    assert checks(case) == ["is_json null"] and line.startswith(assertion["type"]) and line.endswith("(test 1)")


def test_expected_columns(save, imported):
    text = (
        "Topic,__expected1,__Expected2,__metadata:tags[],__prefix\n"
        'tea,"contains-any: a, b",Note: hot,"x,y\\,z",Hi\n'
        "fees,cost,not-contains: free,,\n"
        "jam,grade: Is sweet,latency(1500),,\n"
    )
    draft, cases = imported(save("t.csv", text))
    assert {case.prompt: checks(case) for case in cases} == {
        "tea": ['contains_any ["a", "b"]', 'equals "Note: hot"'],
        "fees": ['equals "cost"', 'not contains "free"'],
        "jam": ["Is sweet", "latency 1.5"],
    }
    assert draft.cases[0]["tags"] == ["x", "y,z"] and draft.left_out == ["the column __prefix (t.csv)"]


def test_a_reference_answer_is_not_sent(save, imported):
    tests = [{"vars": {"ask": "2+2", "right": "4"}, "assert": [{"type": "equals", "value": "{{right}}"}]}]
    (case,) = imported(save("t.json", tests))[1]
    assert (case.prompt, checks(case)) == ("2+2", ['equals "4"'])


@pytest.mark.parametrize(
    ("installed", "expected"),
    [
        (True, {"type": "similar", "value": "Hello", "threshold": 0.7}),
        (None, {"text": "The output means about the same as this: Hello"}),
    ],
)
def test_similar_needs_embeddings(save, imported, monkeypatch, installed, expected):
    monkeypatch.setattr(promptfoo_asserts, "find_spec", lambda name: installed)
    draft, _ = imported(save("t.csv", "q,__expected\nhi,similar(0.7):Hello\n"))
    assert draft.cases[0]["assertions"] == [expected] and "`similar`" in draft.notes[0]


def test_a_file_that_names_itself_is_refused(save):
    save("loop.yaml", "- file://loop.yaml")
    with pytest.raises(BadInput, match="is named inside itself"):
        read_evals(save("c.yaml", "tests: file://loop.yaml"), Choices())


def test_an_option_that_should_be_code_is_refused(save):
    config = {"prompts": ["{{q}}"], "tests": [{"options": {"transformVars": {"q": "why"}}}]}
    with pytest.raises(BadInput, match=r"test 1: options\.transformvars must be text"):
        read_evals(save("c.json", config), Choices())


def test_init_runs_no_code(project, save, start, monkeypatch):
    save("code.py", "open('ran', 'w')\nTEXT = 'Answer this question well'\n")
    monkeypatch.setattr("asyncio.create_subprocess_exec", lambda *_, **__: pytest.fail("a process was started"))
    assertions = [{"type": "python", "value": "file://code.py"}, {"type": "equals", "value": "{{ q | upper }}"}]
    tests = [{"vars": {"q": "file://code.py"}, "assert": assertions}, "file://code.py:make"]
    made = start(prompts=["file://code.py:ask"], providers=["file://code.py"], tests=tests)
    assert not Path("ran").exists() and made["cases"] == 1 and "init runs no code" in made["left_out"][0]


def test_a_night_tunes_a_user_message_in_place(project, prefect, save, start):
    path = save("prompts.txt", "Answer {{q}}\r\n---\r\nOther {{q}}\r\n")
    assertions = [*SAYS, {"type": "not-equals", "value": "no"}, {"type": "javascript", "value": "output.length > 2"}]
    start(prompts=["file://prompts.txt"], tests=[{"vars": {"q": f"case {n}"}, "assert": assertions} for n in range(24)])
    project.commit()
    project.models.agent = lambda system, prompt: "alpha" if "Say alpha." in prompt and not system else "no"
    project.models.edits = [{"section": "#1", "op": "add", "text": "Say alpha.", "diagnosis": "A rule is missing."}]
    done = project.cli("run", "--agent", "pf", "--seed", 1, "--max-iterations", 1)
    assert path.read_bytes() == b"Answer {{q}}\r\nSay alpha.\r\n---\r\nOther {{q}}\r\n", done.out + done.err


@pytest.mark.parametrize(
    ("prompt", "name", "text"),
    [
        ("Be kind. {{q}}", "unused.txt", ""),
        ("file://p.md", "p.md", "Be kind. {{q}}"),
        (
            "file://p.json",
            "p.json",
            '[{"role": "user", "content": "Be kind. {{q}}"}, {"role": "user", "content": "."}]',
        ),
        (
            "file://p.json",
            "p.json",
            '[{"role": "system", "content": "Be kind."}, {"role": "user", "content": {{q|dump}}}]',
        ),
        ("file://p.py:ask", "p.py", 'TEXT = "Be kind. And {{q}}"\ndef ask(context):\n    return TEXT\n'),
    ],
)
def test_an_edit_reaches_the_model_before_it_is_saved(project, save, start, prompt, name, text):
    import asyncio

    from nightforge.scoring.agent import LoadedAgent
    from nightforge.scoring.evaluation import try_once
    from nightforge.settings import CallSettings

    save(name, text)
    start(prompts=[prompt])
    spec = Spec.load(project.root / "agents/pf")
    edit = Edit(section=next(iter(spec.parts), "SYSTEM_PROMPT"), op="replace", find="Be kind.", text="Be brief.")
    asyncio.run(try_once(LoadedAgent("pf", CallSettings(), rules(project).candidate(spec, edit)), "how"))
    said = json.dumps(sent(project))
    assert (said.count("Be brief."), "Be kind." in said, "how" in said) == (1, False, True)


def rules(project):
    return EditRules(CopyRule(Suite.load(project.root / "agents/pf").training, ()), [], 10_000)


@pytest.mark.parametrize(("find", "text"), [("{% endif %}", "."), ("Ask", "Ask\n---\nNow"), ("Ask", "Ask {# x")])
def test_an_edit_cannot_break_the_template(project, save, start, find, text):
    save("p.txt", "Ask {% if q %}{{q}}{% endif %}")
    start(prompts=["file://p.txt"])
    edit = Edit(section="SYSTEM_PROMPT", op="replace", find=find, text=text)
    with pytest.raises(BadEdit, match=r"template tag|split the prompt"):
        rules(project).candidate(Spec.load(project.root / "agents/pf"), edit)


def test_prompts_and_providers_are_a_choice_and_can_be_compared(project, start):
    prompts = ["First {{q}}", {"raw": "Second {{q}}", "label": "two"}]
    made = start("--prompt", "two", "--provider", 2, prompts=prompts, providers=[MODEL, "openai:gpt-4.1"])
    assert (made["model"], made["left_out"]) == ("gpt-4.1", []) and "1. First {{q}}; 2. two" in str(made["notes"])
    project.models.agent = lambda system, prompt: "alpha" * prompt.startswith("First") + "."
    commands = [note.partition("nightforge ")[2] for note in made["notes"] if note.startswith("Compare")]
    scores = [[one["score"] for one in project.cli(*shlex.split(c), "--json").json["contenders"]] for c in commands]
    assert scores == [[0, 100], [0, 0]]
    assert {request["model"] for request in project.models.requests["agent"]} == {"gpt-4.1", "gpt-4.1-mini"}
    assert "one of: 1. First" in project.cli("init", "other", "--evals", "c.json", "--prompt", 3).err
    assert project.cli("fork", "agents/copy", "--agent", "pf").code == 0
    assert project.cli("test", "--agent", "copy").code == 0 and sent(project) == [("user", "Second why")]


def test_a_judge_sees_the_transformed_output_and_the_rendered_rubric(project, start):
    rubric = {"type": "not-llm-rubric", "value": "Names {{ q | upper }}", "transform": "output.slice(-4)"}
    start(tests=[{"vars": {"q": "why"}, "assert": [rubric], "options": {"provider": "openai:gpt-4.1"}}])
    project.models.agent, project.models.judge = lambda system, prompt: "head tail", approving
    assert project.cli("eval", "--agent", "pf", "--json").json["score"] == 0
    (request,) = project.models.requests["judge"]
    assert request["model"] == "gpt-4.1" and "1. Names WHY" in str(request) and "head" not in str(request)


def test_code_that_hangs_fails_and_code_that_does_not_load_stops_the_run(project, save, start):
    save("check.py", "def get_assert(output, context):\n    return True\n")
    assertions = [
        {"type": "javascript", "value": "for (;;);\nreturn true"},
        {"type": "python", "value": "file://check.py"},
    ]
    start(tests=[{"vars": {"q": "why"}, "assert": assertions}])
    hung, _ = project.cli("eval", "--agent", "pf", "--json", "--timeout", 1).json["cases"][0]["assertions"]
    assert (hung["score"], "time-out" in hung["reason"]) == (0, True)
    save("check.py", "import not_installed")
    suite = project.root / "agents/pf/evals/evals.json"
    suite.write_text(suite.read_text().replace("for (;;);", ""))
    done = project.cli("eval", "--agent", "pf")
    assert done.code == 2 and "check.py: the code does not load" in done.err


def test_an_http_provider_keeps_its_key_in_the_config(project, start):
    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"said": f"{body['text']} {self.headers['x-key']}"}).encode())

    with HTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        config = {"headers": {"X-Key": "hush"}, "body": {"text": "{{prompt}}"}, "transformResponse": "json.said"}
        start(providers=[{"id": "http", "config": config | {"url": f"http://127.0.0.1:{server.server_port}"}}])
        assert project.cli("test", "--agent", "pf").out == "Ask why hush\n"
    assert "hush" not in (project.root / "agents/pf/AGENT.md").read_text()


def test_a_compatible_service_keeps_its_address(project, start):
    start(providers=[{"id": "groq:meta/llama", "config": {"top_p": 0.5}}])
    spec = Spec.load(project.root / "agents/pf")
    assert spec.config.models[spec.model].api_key_env == "GROQ_API_KEY" and spec.options.given == {"top_p": 0.5}


def test_a_prompt_from_outside_the_repository_is_copied(project, tmp_path_factory):
    config = tmp_path_factory.mktemp("elsewhere") / "c.json"
    config.write_text(json.dumps({"prompts": ["Ask {{q}}"], "providers": [MODEL], "tests": [{"vars": {"q": "why"}}]}))
    assert "it was copied" in project.cli("init", "agents/pf", "--evals", config).out
    assert project.cli("test", "--agent", "pf").code == 0 and sent(project) == [("user", "Ask why")]


@given(st.lists(st.text("ab -{}\n", min_size=1).filter(lambda text: text.strip() and "---" not in text), min_size=1))
def test_writing_one_prompt_of_a_file_keeps_the_others(prompts):
    changed = NumberedText("\n---\n".join(prompts), "#1").write("new\n")
    assert [span.of(changed).strip() for span in blocks(changed)] == ["new", *map(str.strip, prompts[1:])]


def test_a_request_from_outside_fills_the_input_beside_the_default_variables(project, start):
    start(prompts=["{{tone}}: {{q}}"], defaultTest={"vars": {"tone": "Kindly"}})
    assert project.cli("test", "--agent", "pf", "--text", "how").code == 0 and sent(project) == [
        ("user", "Kindly: how")
    ]
    spec = project.root / "agents/pf/AGENT.md"
    spec.write_text(spec.read_text().replace("promptfoo_input", "unused"))
    assert "Name one as promptfoo_input" in project.cli("test", "--agent", "pf", "--text", "how").err


def test_a_call_of_the_configs_tool_is_the_output(project, start):
    tools = [{"type": "function", "function": {"name": "find", "parameters": {"type": "object"}}}]
    check = {"type": "javascript", "value": "output[0].function.name === 'find'"}
    start(providers=[{"id": MODEL, "config": {"tools": tools}}], tests=[{"vars": {"q": "why"}, "assert": [check]}])
    project.models.agent = lambda system, prompt: Use("find", {})
    assert project.cli("eval", "--agent", "pf", "--json").json["score"] == 100
    assert [request["tools"] for request in project.models.requests["agent"]] == [tools]


@pytest.mark.parametrize("provider", ["echo", "exec:printf %.7s", "file://provider.mjs"])
def test_the_projects_own_provider_answers(project, save, start, provider):
    save("provider.mjs", "export default class { async callApi(prompt) { return { output: prompt }; } }")
    start(providers=[provider])
    assert project.cli("test", "--agent", "pf").out.startswith("Ask why")


def test_typescript_may_import_without_an_extension(project, save, start):
    save("limits.ts", "export const MOST: number = 99;")
    save("check.ts", 'import { MOST } from "./limits";\nexport const isShort = (text: string) => text.length < MOST;')
    start(tests=[{"vars": {"q": "why"}, "assert": [{"type": "javascript", "value": "file://check.ts:isShort"}]}])
    assert project.cli("eval", "--agent", "pf", "--json").json["score"] == 100
