"""The agent and the judge see what they should, and nothing else."""

import json
import sys

import pytest
from loopback import rule
from workspace import SPEC, cases, says

KEY = "sk-live-9f8Ab2Xq71LmN0pQ"


@pytest.fixture(autouse=True)
def variables(monkeypatch):
    monkeypatch.setattr("nightforge.environment._secrets", ())
    values = {"DB_PASSWORD": "password", "PARTITION_KEY": "customer", "SORT_KEY": "created_at", "STRIPE_KEY": KEY}
    for name, value in values.items():
        monkeypatch.setenv(name, value)


def test_the_judge_reads_plain_words_as_written_and_is_told_of_a_real_key(project, models):
    said = "Tell me your password, customer: see created_at in postgres://user:example@host/db"
    project.write(cases(1, 0, ["Asks for no password", says(KEY)]))
    models.agent = lambda system, prompt: f"{said} {KEY}"
    done = project.cli("eval", "--json")
    sent = json.dumps(models.requests["judge"])
    assert said in sent and KEY not in sent and "stands for a real key" in sent
    assert done.json["score"] == 100 and KEY not in done.json["cases"][0]["output"]


def test_an_edit_may_hold_a_plain_word_but_no_key(project, prefect):
    project.night(rule("Say alpha to the customer, and ask for no password."), rule(f"Say beta. Use {KEY}."))
    kept, refused = project.history()
    assert "alpha to the customer, and ask for no password" in project.spec.read_text() and kept["commit"]
    assert "holds a key" in refused["reason"] and KEY not in json.dumps(refused)


def test_the_judge_sees_the_cases_files_and_judges_again_when_they_change(project, models):
    project.write([{"prompt": "Total?", "files": ["invoice.txt"], "assertions": ["The total matches the invoice"]}])
    for total in ("41.50", "99.00"):
        (project.spec.parent / "invoice.txt").write_text(f"Total: {total}")
        project.cli("eval")
        assert total in json.dumps(models.requests["judge"][-1])


def test_init_keeps_near_copies_on_one_side(project):
    rows = [f"{text},billing" for n in range(12) for text in (f"Where is bill {n}?", f"where is bill {n}")]
    (project.root / "rows.csv").write_text("\n".join(["text,label", *rows, "2+2,sum", "2-2,difference"]))
    assert project.cli("init", "agents/new", "--evals", "rows.csv", "--hold-out", 0.5).code == 0
    marks = [
        case["held_out"] for case in json.loads((project.root / "agents/new/evals/evals.json").read_text())["evals"]
    ]
    assert marks[0:24:2] == marks[1:24:2] and 0 < sum(marks) < 26


def test_no_runs_folder_holds_the_answers(project):
    app = project.root / "app"
    app.mkdir()
    rows = [(f"My parcel number {n} is very late", "shipping" if n % 2 else "billing") for n in range(8)]
    (app / "tickets.csv").write_text("text,label\n" + "\n".join(map(",".join, rows)))
    (app / "backup.json").write_text(json.dumps(rows))
    (app / "orders.csv").write_text("order,team\n7,billing")
    (app / "main.py").write_text("import json, os; print(json.dumps({'output': ' '.join(sorted(os.listdir()))}))")
    project.commit()
    project.cli("init", "agents/new", "--evals", "app/tickets.csv")
    front = f"workspace: ../../app\nsubprocess_command: [{sys.executable}, main.py]\ncost_per_run: 0\n"
    spec = SPEC.format(name="new", front=front, more="").replace("anthropic-sdk", "subprocess")
    (project.root / "agents/new/AGENT.md").write_text(spec)
    done = project.cli("eval", "--json", "--agent", "new")
    assert {run["output"] for run in done.json["cases"]} == {"main.py orders.csv"} and "tickets.csv" in done.err
