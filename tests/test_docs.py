"""The docs' examples run, and the command reference is the code's. `UPDATE_DOCS=1` rewrites that."""

import json
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
from loopback import rule
from workspace import cases, says

from nightforge.cli import create_app
from nightforge.spec.document import Spec
from nightforge.stores.migrations import MIGRATIONS
from nightforge.suite import Suite

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FILE = re.compile(r"^`(\S+)`\n```\w+\n(.*?)^```", re.M | re.S)
GUIDES = [page for page in PAGES if page.parent.name == "guides" and FILE.search(page.read_text())]
"""Those that bring their own files, each a block under its name. The other pages share the README's agent."""
HEAD = """\
# Commands

`--agent` takes a folder or an agent's id, and may be left out when there is only one. With `--json`, stdout is one JSON
document, which is `{"error", "code"}` on a failure. Progress goes to stderr.

| Exit code | Meaning |
|---|---|
| 0 | Done |
| 1 | A check failed |
| 2 | Bad input or usage |
| 3 | Could not finish |
"""


def blocks(language, pages=PAGES):
    return [text for page in pages for text in re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)]


def commands(group, path="nightforge"):
    for name, command in group.commands.items():
        yield from (
            commands(command, f"{path} {name}") if hasattr(command, "commands") else [(f"{path} {name}", command)]
        )


def reference():
    parts, described = [HEAD], {}
    for path, command in commands(typer.main.get_command(create_app())):
        rows, shared = [], {}
        for option in command.params:
            name = option.opts[0] if option.opts[0].startswith("-") else option.opts[0].upper()
            default = "" if option.default is None or option.default is False else f"`{option.default}`"
            row = f"| `{name}` | {default} | {option.help or ''} |"
            if name in ("--agent", "--json") or described.setdefault(row, path) != path:
                shared[name] = None
            else:
                rows.append(row)
        parts.append(f"## {path}\n\n{command.help}\n")
        parts += ["\n".join(["| Option | Default | |", "|---|---|---|", *rows, ""])] if rows else []
        parts += [f"As above: {', '.join(f'`{name}`' for name in shared)}.\n"] if shared else []
    return "\n".join(parts)


def test_the_command_reference_is_current():
    page = ROOT / "docs/commands.md"
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(reference())
    assert page.read_text() == reference()


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CHANGELOG.md", *ROOT.glob("benchmarks/**/README.md")], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{name}#{anchor}"


def test_the_readme_links_to_every_page():
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)}" not in PAGES[0].read_text()] == []


def test_example_files_load(tmp_path):
    assert all(Spec(tmp_path / "AGENT.md", text).agent_id for text in blocks("markdown"))
    (tmp_path / "evals").mkdir()
    for text in blocks("json"):
        (tmp_path / "evals/evals.json").write_text(text)
        assert Suite.load(tmp_path).training


def run_examples(project, pages):
    lines = [line for text in blocks("sh", pages) for line in text.splitlines() if line.startswith("nightforge ")]
    for line in lines:
        done = project.cli(*shlex.split(line, comments=True)[1:])
        assert done.code == 0, f"{line}: {done.err}"
    for text in blocks("python", pages):
        exec(text, {})
    return lines


def test_example_commands_and_python_run(project, prefect):
    shutil.rmtree(project.root / "agents")
    project.commit()
    lines = run_examples(project, [page for page in PAGES if page not in GUIDES])
    assert len(lines) > 5 and project.sql("SELECT count(*) FROM nights")[0][0] >= 3


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_guide_runs_from_its_own_files(project, prefect, page):
    shutil.rmtree(project.root / "agents")
    for name, text in FILE.findall(page.read_text()):
        (project.root / name).parent.mkdir(parents=True, exist_ok=True)
        (project.root / name).write_text(text)
    project.commit()
    run_examples(project, [page])
    assert project.sql("SELECT status FROM nights") == [("finished",)]


def test_the_guide_to_several_prompts_improves_its_source_files(project, prefect):
    page = ROOT / "docs/guides/improve-several-prompts.md"
    shutil.rmtree(project.root / "agents")
    suite = json.dumps({"evals": cases(12, 6, [says("alpha"), says("beta")])})
    for name, text in (dict(FILE.findall(page.read_text())) | {"cases.json": suite}).items():
        (project.root / name).parent.mkdir(exist_ok=True)
        (project.root / name).write_text(text)
    project.commit()
    project.models.agent = lambda system, _: " ".join(f"Say {w}" for w in re.findall(r"Say (\w+)", system)) or "Hi"
    project.models.edits = [rule("Say alpha.", section="ROUTER"), rule("Say beta.", section="answer")]
    run_examples(project, [page])
    assert '{teams}.\\n- Say alpha."' in (project.root / "app.py").read_text()
    assert (project.root / "prompts/answer.md").read_text().endswith("<!-- /LOCKED -->\n- Say beta.\n")
    assert "passages of a part that the owner has locked" in str(project.models.requests["proposer"][0])


def test_the_changelog_gives_the_historys_version():
    assert f"| `history.duckdb` | {len(MIGRATIONS)} |" in (ROOT / "CHANGELOG.md").read_text()
