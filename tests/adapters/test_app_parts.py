"""The user's own app, run with each candidate and improved in its own files."""

import asyncio
import json
import sys

import pytest
from workspace import cases, says

from nightforge.agent import Task
from nightforge.models import Message
from nightforge.scoring.agent import LoadedAgent
from nightforge.settings import CallSettings
from nightforge.spec.apply import apply_edit
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit

pytestmark = pytest.mark.slow

FILES = {
    "shop/__init__.py": "",
    "shop/texts.py": 'ROUTER = "Say Reply to {who}."  # ours\nURL = "https://example.com"\n',
    "prompts/answer.md": "Be of help.\n",
    "settings.yaml": "model: x\nbot:\n  tone: Be kind to all.\n",
    "shop/app.py": """\
import json, re, sys
from pathlib import Path
from shop.texts import ROUTER

ANSWER = (Path(__file__).resolve().parents[1] / "prompts/answer.md").read_text()

def answer(question):
    Path("app.log").write_text(question)
    seen = [str(path) for path in Path().rglob("*.json")]
    said = ROUTER.format(who="Ann") + ANSWER + open("settings.yaml").read()
    return {"output": " ".join(re.findall(r"Say (\\w+)", said) + seen), "cost_usd": 0}

if __name__ == "__main__":
    print(json.dumps(answer(json.load(sys.stdin)["prompt"])))
""",
    "tools.py": 'def look_up(order: str) -> str:\n    """Find an order."""\n    return "shipped"\n',
}
PARTS = ("--from", "shop/texts.py", "--from", "prompts/answer.md", "--from", "settings.yaml:bot.tone")


def init(project, *options, files=(), evals=None):
    project.git("rm", "-rq", "agents")
    for name, text in (FILES | dict(files) | {"cases.json": json.dumps({"evals": evals or cases(12, 6)})}).items():
        (project.root / name).parent.mkdir(exist_ok=True)
        (project.root / name).write_text(text)
    project.commit()
    return project.cli("init", "agents/bot", "--evals", "cases.json", *options)


def add(section, text):
    return {"section": section, "op": "add", "text": text, "diagnosis": "A rule is missing."}


def outputs(project, edits):
    """What the agent answers under each edit, all at the same time."""
    agent = LoadedAgent("bot", CallSettings())

    async def run(edit):
        spec = apply_edit(agent.spec, Edit(**edit))
        async with agent.workspace.copy(spec, ()) as folder:
            return await agent.adapter.run(Task(spec, spec.system, (), (Message("user", "Hi"),), {}, folder))

    async def run_all():
        try:
            return await asyncio.gather(*map(run, edits))
        finally:
            await agent.adapter.close()

    return asyncio.run(run_all())


def test_a_night_improves_the_source_files_and_an_edit_is_reverted(project, prefect):
    assert init(project, *PARTS, "--function", "shop/app.py:answer").code == 0
    done = project.night(add("ROUTER", "Say alpha."), add("ROUTER", "Say beta."), add("answer", "Say gamma."))
    assert done.json["outcome"] == "improved", done.err
    texts = project.root / "shop/texts.py"
    assert texts.read_text() == FILES["shop/texts.py"].replace("{who}.", "{who}.\\nSay alpha.\\nSay beta.")
    assert (project.root / "prompts/answer.md").read_text() == "Be of help.\nSay gamma.\n"
    assert not project.git("status", "--porcelain")
    assert "+Say gamma." in project.cli("diff").out
    assert project.cli("revert", "--iteration", 1).code == 0
    assert texts.read_text() == FILES["shop/texts.py"].replace("{who}.", "{who}.\\nSay beta.")


@pytest.mark.parametrize(
    "entry", [("--function", "shop/app.py:answer"), ("--command", f"{sys.executable} shop/app.py")]
)
def test_candidates_run_at_once_each_with_its_own_text_and_without_the_answers(project, entry):
    assert init(project, *PARTS, *entry).code == 0
    edits = [add(name, f"Say w{n}.") for n, name in enumerate(["ROUTER", "answer", "bot.tone"] * 2)]
    assert [one.text for one in outputs(project, edits)] == [f"Reply w{n}" for n in range(6)]
    assert not project.git("status", "--porcelain")


def test_a_graph_runs_with_the_candidate(project):
    pytest.importorskip("langgraph")
    graph = """\
from langgraph.graph import MessagesState, StateGraph
from shop.texts import ROUTER
builder = StateGraph(MessagesState).add_node("n", lambda state: {"messages": [("assistant", ROUTER)]})
graph = builder.set_entry_point("n").compile()
"""
    init(project, "--from", "shop/texts.py", "--function", "graph.py:graph", files={"graph.py": graph})
    assert [one.text[-2:] for one in outputs(project, [add("ROUTER", "A."), add("ROUTER", "B.")])] == ["A.", "B."]


def test_an_app_that_reads_the_original_file_is_refused(project):
    app = f"def answer(prompt):\n    return open({str(project.root / 'prompts/answer.md')!r}).read()"
    init(project, "--from", "prompts/answer.md", "--function", "app.py:answer", files={"app.py": app})
    done = project.cli("test", "--text", "Hi")
    assert done.code == 2 and "no edit would reach it" in done.err


def test_a_part_outside_the_workspace_is_refused(project):
    init(project, *PARTS, "--function", "shop/app.py:answer")
    project.spec.write_text(project.spec.read_text().replace("version:", "workspace: ../../shop\nversion:"))
    done = project.cli("test", "--text", "Hi")
    assert done.code == 2 and "not copied for a run" in done.err


def test_one_prompt_and_a_tool_go_straight_to_the_model_and_fork(project, prefect):
    evals = cases(12, 6, [says("shipped")])
    assert init(project, "--from", "shop/texts.py:ROUTER", "--from", "tools.py:look_up", evals=evals).code == 0

    def agent(system, prompt):
        assert system.startswith("Say Reply")
        return "shipped" if "Use it first" in json.dumps(project.models.requests["agent"][-1]["tools"]) else "no"

    project.models.agent = agent
    assert project.night(add("look_up", "Use it first.")).json["outcome"] == "improved"
    assert '"""Find an order.\n    Use it first."""' in (project.root / "tools.py").read_text()
    assert project.cli("fork", "agents/copy", "--agent", "bot").code == 0
    copy, parent = (Spec.load(project.root / "agents" / name) for name in ("copy", "bot"))
    assert copy.parts == parent.parts and not copy.files.keys() & parent.files.keys()


def test_init_says_that_several_prompts_need_the_app(project):
    done = init(project, *PARTS)
    assert "--function" in done.out and list(Spec.load(project.spec.parent).parts) == ["ROUTER", "answer", "bot.tone"]
    assert "no app is named" in project.cli("doctor").out


def test_init_lists_the_candidates_of_a_file_and_runs_none_of_it(project):
    app = "open('ran', 'w')\nA = 'Route this ticket.'\nclass Bot:\n    B = 'Answer this ticket.'\n"
    done = init(project, "--from", "app.py", files={"app.py": app})
    assert done.code == 2 and "app.py:A, app.py:Bot.B" in done.err
    assert project.cli("init", "agents/bot", "--from", "app.py:B").code == 0 and not (project.root / "ran").exists()


def test_the_app_can_be_named_after_init(project):
    init(project, *PARTS, "--from", "tools.py:look_up")
    own = "framework: python\npython_function: shop.app:answer"
    project.spec.write_text(project.spec.read_text().replace("framework: anthropic-sdk", own))
    assert outputs(project, [add("answer", "Say alpha.")])[0].text == "Reply alpha"
