import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from nightforge.spec.document import Spec

PAGE = (Path(__file__).parents[2] / "docs/importing.md").read_text()
TABLE = "text,label\na,x\nb,x\nc,y\nd,y\n"
SKILL = "\ufeff---\r\nname: s\r\n---\r\nSay alpha.\r\n"


def tree(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_the_manual_runs(project, save):
    for name, text in re.findall(r"^`(\S+)`\n```\w+\n(.*?)^```", PAGE, re.M | re.S):
        save(name, text)
    lines = "".join(re.findall(r"^```console\n(.*?)^```", PAGE, re.M | re.S)).splitlines()
    for line in lines:
        done = project.cli(*shlex.split(line)[1:])
        assert done.code == 0 and "assertion:" not in done.out, f"{line}: {done.out}{done.err}"
    assert len(lines) == 4 and re.fullmatch(r"Which country is (Oslo|Lima) in\?", project.models.prompts()[-1])


@pytest.mark.parametrize("name", ["prompt.txt", "CLAUDE.md", "skills/s/SKILL.md"])
def test_a_prompt_file_stays_the_source(project, save, name):
    path = save(name, SKILL)
    done = project.cli("init", "agents/new", "--from", name, "--evals", save("t.csv", TABLE))
    spec = Spec.load(project.root / "agents/new")
    assert (spec.source_path, spec.system, path.read_bytes()) == (path, "Say alpha.", SKILL.encode())
    assert f"{name} was not in git" in done.out and "4 cases, 1 held out" in done.out
    assert project.git("status", "--porcelain") == "?? t.csv"


def test_a_text_prompt_gets_its_variables(project, save):
    save("p.txt", "Sort {{Ticket}} for {{team}}.")
    save("t.csv", "ticket,Team,label\nlate,post,x\n")
    assert project.cli("init", "new", "--from", "p.txt", "--evals", "t.csv").code == 0
    project.models.agent = lambda system, prompt: f"{system}|{prompt}"
    (case,) = project.cli("eval", "--agent", "new", "--json").json["cases"]
    assert case["output"] == "Sort late for post.|Ticket: late\nteam: post"


def test_a_config_brings_prompt_model_and_tests(project, save, monkeypatch):
    roles = {"system": "Be {{tone}}.", "assistant": "Hello", "user": "Q: {{q}}"}
    save("chat.json", [{"role": role, "content": text} for role, text in roles.items()])
    provider = {"id": "openai:chat:gpt-4o-mini", "config": {"temperature": 0.2, "apiKey": "hush"}}
    tests = [
        {"vars": {"q": "why", "tone": "kind"}, "assert": [{"type": "contains", "value": "Reply"}, {"type": "meteor"}]}
    ]
    save("c.yaml", {"prompts": ["file://chat.json"], "providers": [provider], "tests": tests})
    done = project.cli("init", "new", "--evals", "c.yaml", "--json")
    assert [line.split()[0] for line in done.json["left_out"]] == ["meteor"] and "hush" not in done.out
    assert project.cli("eval", "--agent", "new", "--json").json["score"] == 100
    (request,) = project.models.requests["agent"]
    assert (request["model"], request["temperature"]) == ("gpt-4o-mini", 0.2)
    assert [message["content"] for message in request["messages"]] == ["Be kind.", "Hello", "Q: why"]
    monkeypatch.delenv("OPENAI_API_KEY")
    made = project.cli("init", "other", "--evals", "c.yaml", "--json").json
    assert made["model"].startswith("claude") and "gpt-4o-mini is not used" in made["notes"][0]


def test_every_spelling_of_a_statement(project, save):
    save("s/SKILL.md", SKILL)
    save("s/evals/files/in.txt", "data")
    evals = [
        {"id": 0, "prompt": "a", "expectations": ["One", {"text": "Two"}], "files": ["evals/files/in.txt", "gone"]},
        {
            "id": 1,
            "Prompt": "b",
            "assertions": [{"name": "n", "description": "Three"}, {"name": "Four", "type": "odd"}],
        },
        {"id": 2, "prompt": "c", "expected_output": "Five", "held_out": True},
        {"id": 3, "prompt": "d"},
    ]
    made = project.cli("init", "new", "--evals", save("s/evals/evals.json", {"evals": evals}), "--json").json
    cases = json.loads(Path("new/evals/evals.json").read_text())["evals"]
    assert [[one["text"] for one in case["assertions"]] for case in cases[:2]] == [["One", "Two"], ["Three", "Four"]]
    assert [(case["id"], case["held_out"]) for case in cases] == [(0, False), (1, False), (2, True)]
    assert cases[0]["files"] == ["../s/evals/files/in.txt"] and made["source"].endswith("s/SKILL.md")
    assert [line.rpartition(" (")[2] for line in made["left_out"]] == ["case 0)", "case 1)", "case 3)"]


def test_a_skills_own_folder_outside_git(project, save):
    shutil.rmtree(project.root / ".git")
    save("s/SKILL.md", SKILL)
    save("s/evals/evals.json", {"evals": [{"id": 0, "prompt": "a", "expectations": ["Is kind"]}]})
    before = tree(project.root / "s")
    done = project.cli("init", "s", "--from", "s/SKILL.md", "--evals", "s/evals/evals.json")
    assert "Started a git repository" in done.out and "No case is held out" in done.out
    assert before.items() < tree(project.root / "s").items()
    assert project.git("ls-files", "s").split() == ["s/AGENT.md", "s/SKILL.md", "s/evals/evals.json"]
    assert project.git("status", "--porcelain", "s") == ""


def test_a_file_outside_is_copied_and_evals_can_follow(project, save, tmp_path_factory):
    done = project.cli("init", "new", "--from", save(tmp_path_factory.mktemp("far") / "p.md", "Help."))
    assert "outside the repository" in done.out and project.git("ls-files", "new").split() == [
        "new/AGENT.md",
        "new/p.md",
    ]
    assert project.cli("init", "new", "--evals", save("t.csv", TABLE), "--json").json["cases"] == 4
    assert "exists already" in project.cli("init", "new", "--evals", "t.csv").err


def test_uncommitted_work_stays_uncommitted(project, save):
    save("p.md", "Old.")
    project.commit()
    assert "p.md has uncommitted changes" in project.cli("init", "new", "--from", save("p.md", "New.")).out
    assert project.git("show", "HEAD:p.md") == "Old."


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("new --from p.md --evals bad.json", "bad.json, case 1, assertion 1: weight must be above 0"),
        ("new --from gone.md", "gone.md: No such file"),
        ("new --from empty.md", "the prompt is empty"),
        ("new --from private.md", "git add -f private.md"),
        ("agents/bot --from p.md", "AGENT.md exists already"),
        ("s --from p.md --evals t.csv", "evals.json exists already"),
    ],
)
def test_an_error_writes_nothing(project, save, arguments, cause):
    files = {"p.md": "Help.", "private.md": "Mine.", ".gitignore": "private.md", "empty.md": "---\na: 1\n---\n"}
    files |= {"bad.json": {"evals": [{"prompt": "a", "assertions": [{"text": "b", "weight": -1}]}]}}
    for name, content in (files | {"t.csv": TABLE, "s/evals/evals.json": "{}"}).items():
        save(name, content)
    before = tree(project.root)
    done = project.cli("init", *arguments.split())
    assert done.code == 2 and cause in done.err and tree(project.root) == before


def test_a_suite_with_a_python_metric_keeps_it_and_gets_traces(project, save):
    save("metric.py", "def score(output):\n    return 1.0\n")
    suite = {"assertions": [{"text": "Is right", "type": "python", "value": "metric.py:score"}]}
    evals = save("cases.json", suite | {"evals": [{"prompt": prompt} for prompt in "abcd"]})
    made = project.cli("init", "new", "--evals", evals, "--json").json
    assert (made["left_out"], made["feedback"]) == ([], "traces")
