"""A skill's own files, its held-out share, and its trigger cases."""

import json

from loopback import Use, rule

from nightforge.suite import Suite

SKILL = "---\nname: notes\ndescription: Writes notes.  # short\n---\nFollow references/style.md and TONE.md.\n"
EVALS = {"evals": [{"prompt": f"Sum up the change number {n}", "expectations": ["Is short"]} for n in range(8)]}


def test_the_model_can_read_the_skills_files_and_never_its_evals(project, save):
    save("notes/SKILL.md", SKILL)
    for name in ("references/style.md", "scripts/check.py", "TONE.md", "unrelated.txt"):
        save(f"notes/{name}", f"Text of {name}")
    save("notes/references/copy.json", EVALS)
    assert project.cli("init", "new", "--evals", save("notes/evals/evals.json", EVALS)).code == 0
    wanted = ["references/style.md", "evals/evals.json"]
    project.models.agent = lambda system, prompt: Use("read_skill_file", {"path": wanted.pop(0)}) if wanted else "Done"
    cases = project.cli("eval", "--agent", "new", "--json", "--concurrency", 1).json["cases"]
    results = sorted(call["result"] for case in cases for call in case["tool_calls"])
    assert results == ["Error: the skill has no such file", "Text of references/style.md"]
    (tool,) = project.models.requests["agent"][0]["tools"]
    assert tool["description"].endswith("Files: TONE.md, references/style.md, scripts/check.py")


def test_evals_used_in_place_get_a_held_out_share_and_stay_as_they_are(project, save):
    path = save("notes/evals/evals.json", EVALS)
    made = project.cli("init", "notes", "--from", save("notes/SKILL.md", SKILL), "--json").json
    assert (made["cases"], made["held_out"], json.loads(path.read_text())) == (8, 2, EVALS)
    held = {case.prompt for case in Suite.load(path.parents[1]).held_out}
    save(path, {"evals": EVALS["evals"][::-1]})
    assert {case.prompt for case in Suite.load(path.parents[1]).held_out} == held and len(held) == 2


def test_trigger_cases_tune_the_description_and_nothing_else(project, prefect, save):
    skill = save("notes/SKILL.md", SKILL)
    queries = [{"query": f"{'Changelog' if n % 2 else 'Poem'} {n}", "should_trigger": bool(n % 2)} for n in range(32)]
    assert project.cli("init", "new", "--evals", save("notes/evals/triggers.json", queries)).code == 0
    project.models.agent = lambda system, prompt: "Yes" if "changelogs" in system and "Changelog" in prompt else "No"
    project.models.edits = [rule("", section="description", op="replace") | {"text": "Writes notes: changelogs too."}]
    night = project.cli("run", "--agent", "new", "--json", "--seed", 1, "--max-iterations", 1).json
    assert (night["commits"], night["held_out"]["after"]) == (1, 100)
    assert skill.read_text() == SKILL.replace("Writes notes.", '"Writes notes: changelogs too."')
