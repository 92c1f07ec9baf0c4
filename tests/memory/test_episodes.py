import json
import shutil
import subprocess
import sys

import pytest
from loopback import Use, obedient, rule

import nightforge
from nightforge.errors import BadInput


def tasks(project, text, agent="bot"):
    done = project.cli("memory", "search", "--agent", agent, "--text", text, "--json")
    return sorted(hit["text"] for hit in done.json["results"])


def test_an_episode_is_added_rated_found_exported_and_erased(project, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "hunter2hunter2")
    options = ["--decision", "Checked the order", "--outcome", "Refunded ``` with hunter2hunter2", "--json"]
    episode = project.cli("memory", "add", "--text", "Refund a zeppelin", *options).json
    project.cli("memory", "add", "--text", "Ship a kettle")
    assert project.cli("memory", "rate", episode["id"], 2, "--comment", "Too slow").code == 0
    done = project.cli("memory", "search", "--text", "zeppelins")
    assert done.out == f"{episode['id']} | Refund a zeppelin | Refunded ``` with [secret] | rated 2\n"
    assert "full text only" in done.err
    project.cli("memory", "export", "notes")
    (note,) = (project.root / "notes").glob(f"*{episode['id']}.md")
    assert "rating: 2\n" in note.read_text() and "````text\nRefunded ``` with [secret]\n````" in note.read_text()
    assert project.cli("memory", "export", "notes").code == 2
    assert project.cli("memory", "forget", episode["id"]).code == 0
    files = [path for path in (project.root / ".nightforge").rglob("*") if path.is_file()]
    assert files and not [path for path in files if b"zeppelin" in path.read_bytes()]
    assert tasks(project, "zeppelin kettle") == ["Ship a kettle"]
    assert sorted(project.sql("SELECT task FROM episodes")) == [("",), ("Ship a kettle",)]
    assert project.cli("memory", "forget", "--all", "--json").json["forgotten"] == 1 and not tasks(project, "kettle")


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"task": " "}, "needs a task"),
        ({"task": "x", "rating": 6}, "rating must be"),
        ({"task": "x" * 100_001}, "at most 100000"),
        ({"task": "x", "decisions": "one"}, "decisions must be"),
        ({"task": "Hi! HIDDEN question number 20, about a parcel that is late?"}, "eval case"),
    ],
)
def test_a_bad_record_stores_none_of_its_batch(project, record, message):
    memory = nightforge.Memory("bot")
    with pytest.raises(BadInput, match=message):
        memory.add_many([{"task": "fine"}, record])
    assert memory.episodes() == []


def test_a_key_names_an_episode_and_a_new_rating_keeps_its_comment(project):
    memory = nightforge.Memory("bot")
    memory.add("\u9000\u6b3e\u9700\u8981\u4e94\u5929", rating=1, comment="Too slow", key="k")
    assert project.cli("memory", "rate", "k", 2).code == 0
    assert [(e["rating"], e["comment"]) for e in project.cli("memory", "list", "--json").json] == [(2, "Too slow")]
    with pytest.raises(BadInput, match="from 1 to 5"):
        memory.rate("k", True)
    assert len(memory.search("\u9000\u6b3e")) == memory.forget("k") == 1


def test_episodes_are_private_unless_shared_and_only_their_owner_forgets_them(project):
    project.write(name="other")
    mine = nightforge.Memory("bot")
    mine.add("private kettle")
    shared = mine.add("shared kettle", shared=True)
    assert tasks(project, "kettle", "other") == ["shared kettle"]
    assert project.cli("memory", "forget", shared.id, "--agent", "other").code == 2
    mine.forget(shared.id)
    assert tasks(project, "kettle", "other") == []


def test_an_episode_that_became_an_eval_case_is_not_recalled(project):
    nightforge.Memory().add_many({"task": f"Descale the kettle in room {n}"} for n in range(8))
    project.write([{"prompt": f"Descale the kettle in room {n}", "expected_output": "Done"} for n in range(7)])
    assert tasks(project, "kettle") == ["Descale the kettle in room 7"]


def test_the_index_is_rebuilt_from_the_history(project, references):
    memory = nightforge.Memory()
    memory.add("kettle", key="order-1")
    memory.add("kettle again", key="order-1")
    assert [hit.text for hit in memory.search("kettle")] == ["kettle again"]
    shutil.rmtree(project.root / ".nightforge/memory")
    assert [hit.text for hit in memory.search("kettle")] == ["kettle again"]
    for path in (project.root / ".nightforge/memory").rglob("data/*.lance"):
        path.write_bytes(b"torn")
    done = project.cli("memory", "search", "--text", "kettle")
    assert done.code == 3 and "memory rebuild" in done.err
    assert project.cli("memory", "rebuild", "--json").json == {"episodes": 1, "passages": 2}


def test_writers_in_many_processes_lose_and_double_nothing(project):
    script = (
        "import nightforge, sys; memory = nightforge.Memory()\n"
        "for n in range(5): memory.add(f'kettle {sys.argv[1]} {n}'); memory.add(f'kettle for all {n}', key=str(n))\n"
        "memory.search('kettle')"
    )
    assert [p.wait() for p in [subprocess.Popen([sys.executable, "-c", script, w]) for w in "abc"]] == [0] * 3
    texts = [hit.text for hit in nightforge.Memory().search("kettle", 100)]
    assert len(texts) == len(set(texts)) == 20


def test_an_agent_recalls_through_its_tool_or_in_its_context(project, models):
    project.cli("test", "--text", "kettle")
    nightforge.Memory().add("Descale a kettle", outcome="Used vinegar", rating=5)
    project.cli("test", "--text", "kettle")
    assert models.requests["agent"][0] == models.requests["agent"][1]
    project.write(front="recall: auto\n")
    replies = iter([Use("memory_recall", {"query": "kettle"}), "Vinegar."])
    models.agent = lambda system, prompt: next(replies, "Done.")
    (call,) = project.cli("test", "--text", "My kettle is furred", "--json").json["tool_calls"]
    assert "Rating: 5 of 5.\nTask: Descale a kettle\nOutcome: Used vinegar" in call["result"]
    assert ["tools" in request for request in models.requests["agent"]] == [False, False, True, True]
    for way, recalled in (("context", True), ("off", False)):
        project.write(front=f"recall: {way}\n")
        project.cli("test", "--text", "kettle")
        assert ("vinegar" in json.dumps(models.requests["agent"][-1])) == recalled


def test_memory_is_frozen_during_a_night(project, models, prefect):
    project.write(front="recall: context\n")
    memory = nightforge.Memory()
    old = memory.add("A parcel from yesterday")

    def meddle():
        memory.add("A parcel from tonight")
        memory.forget(old.id)
        memory.search("parcel")
        return rule("Say alpha.")

    assert project.night(meddle).json["commits"] == 1
    assert all("yesterday" in prompt and "tonight" not in prompt for prompt in models.prompts())
    assert [episode.task for episode in memory.episodes()] == ["A parcel from tonight"]
    assert not list((project.root / ".nightforge/memory/frozen").iterdir())


def drafts(system, prompt):
    if not system.startswith("You write eval"):
        return obedient(system, prompt)
    subject = "kettle" if "kettle" in prompt else "invoice"
    return {"theme": subject, "cases": [{"prompt": f"About my {subject}", "assertions": ["Says sorry"]}]}


def test_suggested_cases_enter_the_suite_only_when_accepted(project, models):
    suite = '\ufeff{"note": "evals: []",\r\n "Evals": [\r\n  {"prompt": "Hi", "expected_output": "é"}\r\n ], "z": 1}'
    project.suite.write_bytes(suite.encode())
    memory, models.agent = nightforge.Memory(), drafts
    for task, rating in [("kettle leaks water", 1), ("kettle leaks steam", 2), ("invoice wrong", 1), ("nice", 5)]:
        memory.add(task, rating=rating)
    result = project.cli("suggest", "--json").json
    kettle, invoice = result["waiting"]
    assert (result["calls"], len(kettle["episodes"]), kettle["created_by"]) == (
        2,
        2,
        "model: anthropic:claude-sonnet-4-6",
    )
    assert project.suite.read_bytes() == suite.encode()
    assert project.cli("suggest", "--accept", "s-none").code == 2
    assert project.cli("suggest", "--accept", kettle["id"], "--reject", "all", "--json").json["rejected"] == [
        invoice["id"]
    ]
    text, (head, tail) = project.suite.read_bytes().decode(), suite.split("\r\n ]")
    assert text.startswith(head) and text.endswith("\r\n ]" + tail) and text.count("\n") == text.count("\r\n")
    assert [case["id"] for case in project.cli("eval", "--json").json["cases"]] == [1, kettle["id"]]
    assert tasks(project, "kettle invoice") == ["invoice wrong"]
    assert project.cli("suggest", "--json").json["calls"] == 0


def test_episodes_give_an_agent_its_first_suite(project, models):
    (project.root / "prompt.txt").write_text("Help with kettles.")
    project.cli("init", "agents/new", "--from", "prompt.txt")
    memory, models.agent = nightforge.Memory("new"), drafts
    memory.add("My kettle leaks, write to pat@home.example", rating=1)
    memory.add("invoice wrong", rating=1)
    assert project.cli("suggest", "--agent", "new", "--json").json["drafted"] == 2
    assert "pat@" not in json.dumps(models.requests["agent"])
    assert project.cli("suggest", "--agent", "new", "--accept", "all").code == 0
    assert project.git("status", "--porcelain") == ""
    assert project.cli("eval", "--agent", "new", "--json").json["cases"]


def test_a_draft_that_would_break_the_suite_is_not_accepted(project, models):
    nightforge.Memory().add("kettle", rating=1)
    assert project.cli("suggest").code == 3
    models.agent, before = drafts, project.suite.read_bytes()
    project.cli("suggest")
    path = project.suite.with_name("suggested.json")
    path.write_text(path.read_text().replace('"text"', '"weight": -1, "text"'))
    done = project.cli("suggest", "--accept", "all")
    assert done.code == 2 and "suggested.json" in done.err and project.suite.read_bytes() == before
