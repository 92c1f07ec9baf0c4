import json
import shutil
import subprocess

import duckdb
import pytest
from loopback import rule

from nightforge.stores.project import Project
from nightforge.stores.receipts import Chain

pytestmark = pytest.mark.slow

ALPHA, BETA = rule("Say alpha."), rule("Say beta.")


@pytest.fixture
def chain(project):
    return project.root / ".nightforge/receipts/bot/decisions.jsonl"


def kinds(chain):
    return [json.loads(line)["kind"] for line in chain.read_bytes().splitlines()]


def test_every_way_of_tampering_shows(project, chain):
    assert project.cli("verify").code == 2
    project.night(ALPHA, rule("Hum \u2028 é."), BETA, iterations=4)
    assert project.cli("verify").code == 0 and kinds(chain) == ["iteration"] * 4 + ["revision"] * 2 + ["night"]
    lines = chain.read_bytes().splitlines(keepends=True)
    facts = json.loads(lines[0])["facts"]
    assert facts["decision"] == "commit" and facts["cost_usd"] > 0 and facts["results"]["candidate"][0].endswith("1100")
    changed = {
        "edited": [lines[0], lines[1].replace(b'"reject"', b'"commit"'), *lines[2:]],
        "doubled key": [lines[0].replace(b"{", b'{"kind":"other",', 1), *lines[1:]],
        "removed": [lines[0], *lines[2:]],
        "first removed": lines[1:],
        "swapped": [lines[1], lines[0], *lines[2:]],
        "cut off": lines[:-1],
        "cut in a line": [*lines[:-1], lines[-1][:50]],
        "emptied": [],
        "garbage": [*lines, b"\xff\n"],
    }
    for name, written in changed.items():
        chain.write_bytes(b"".join(written))
        assert (name, project.cli("verify").code) == (name, 1)
    chain.unlink()
    assert project.cli("verify").code == 1

    chain.write_bytes(b"".join(lines[:-1]))
    project.git("update-ref", "-d", "refs/nightforge/receipts/bot/decisions")
    Chain(Project(project.root), "bot").add("night", forged=True)
    assert "is not the one that commit" in project.cli("verify").out


def test_a_changed_commit_or_history_shows(project):
    project.night(ALPHA)
    project.spec.write_text(project.spec.read_text().replace("alpha", "omega"))
    project.git("commit", "-qa", "--amend", "--no-edit")
    assert "is not the file" in project.cli("verify").out
    project.git("reset", "-q", "--hard", "HEAD@{1}")

    assert project.cli("revert").code == 0
    project.git("switch", "-qc", "rebased", "HEAD~2")
    project.spec.write_text(project.spec.read_text().replace("questions", "mail"))
    project.git("mv", "agents/bot", "agents/moved")
    project.commit()
    for commit in ("main^", "main"):
        project.git("-c", "merge.directoryRenames=true", "cherry-pick", commit)
    assert project.cli("verify").code == 0
    (moved := project.root / "agents/moved/AGENT.md").write_text(moved.read_text().replace("polite", "rude"))
    project.git("commit", "-qa", "--amend", "--no-edit")
    assert "is not the file" in project.cli("verify").out
    project.git("commit", "--amend", "-m", f"Squashed\n\n{project.git('log', '--format=* %B', 'main~2..main')}")
    assert project.cli("verify").code == 0

    with duckdb.connect(project.root / ".nightforge/history.duckdb") as connection:
        connection.execute("UPDATE iterations SET cost_usd = 0")
    assert "history's iteration 1 differs" in project.cli("verify").out


def test_a_clone_verifies_with_the_receipts_and_the_public_key_alone(project, chain, tmp_path_factory, monkeypatch):
    project.night(ALPHA, iterations=2)
    clone, key = tmp_path_factory.mktemp("clone"), project.root / ".nightforge/keys/public.pem"
    subprocess.run(["git", "clone", "-q", project.root, clone], check=True)
    monkeypatch.chdir(clone)
    assert project.cli("verify", "--key", key).code == 0
    subprocess.run(["git", "branch", "-qrD", "origin/nightforge-records"], check=True)
    assert project.cli("verify", "--key", key).code == 2
    shutil.copytree(chain.parents[1], clone / ".nightforge/receipts")
    assert [project.cli("verify", *options).code for options in ([], ["--key", chain], ["--key", key])] == [2, 2, 0]
    other = Project(tmp_path_factory.mktemp("other"))
    Chain(other, "bot").add("night")
    assert project.cli("verify", "--key", other.root / ".nightforge/keys/public.pem").code == 1


def test_a_lost_key_is_not_replaced_behind_its_receipts(project):
    project.night(rule("Say alpha"))
    shutil.rmtree(project.root / ".nightforge/keys")
    assert "Restore it" in project.cli("revert").err
    assert project.cli("verify").code == 2


def test_the_diff_follows_a_moved_agent(project):
    project.night(rule("Say alpha"))
    project.git("mv", "agents/bot", "agents/moved")
    project.commit()
    shown = project.cli("diff").out
    assert "+- Say alpha" in shown and "eval-log" not in shown


def test_the_owners_decisions_get_receipts_and_a_torn_line_is_written_over(project, chain):
    project.night(ALPHA, options=["--review"])
    project.cli("approve")
    chain.write_bytes(chain.read_bytes() + b'{"format":1,"age')
    assert project.cli("verify").code == 0
    project.cli("revert")
    project.night(BETA, options=["--review"])
    project.cli("reject")
    assert [kind for kind in kinds(chain) if kind not in ("iteration", "revision", "night")] == [
        "approve",
        "revert",
        "reject",
    ]
    assert project.cli("verify").code == 0
    chain.write_bytes(b"".join(chain.read_bytes().splitlines(keepends=True)[:-1]))
    project.night()
    assert project.cli("verify").code == 1


def test_old_outputs_are_pruned_and_decisions_are_exported_as_text(project, models):
    import csv

    models.agent = lambda system, prompt: "=HYPERLINK(zeppelin) Reply" + " alpha" * ("alpha" in system)
    project.night(ALPHA)
    assert project.cli("export", "out", "--format", "csv").code == project.cli("export", "out").code == 0
    assert project.cli("export", "out").code == 2
    with (project.root / "out/runs.csv").open() as file:
        assert {row["output"][:3] for row in csv.DictReader(file)} == {"'=H"}
    assert duckdb.sql("SELECT DISTINCT output[:2] FROM 'out/runs.parquet'").fetchall() == [("=H",)]
    before, verdicts = project.history(), project.sql("SELECT count(*), sum(passed::INT) FROM verdicts")
    assert project.cli("prune", "--days", 1, "--json").json["runs"] == 0
    assert project.cli("prune", "--days", 0, "--json").json["runs"] == len(models.requests["agent"])
    assert b"zeppelin" not in (project.root / ".nightforge/history.duckdb").read_bytes()
    assert project.history() == [step | {"samples": []} for step in before] != before
    assert project.sql("SELECT count(*), sum(passed::INT) FROM verdicts") == verdicts
    assert project.cli("verify").code == project.cli("report").code == 0
