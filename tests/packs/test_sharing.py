"""One project publishes and another installs, through real git repositories."""

import io
import json
import os
import subprocess
import sys

import pytest
from loopback import rule
from workspace import SPEC, Workspace, cases, says

from nightforge.services.packs import repository
from nightforge.spec.document import Spec

pytestmark = pytest.mark.slow


def git(folder, *args):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", "-C", folder, *args]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def put(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else text.encode())


@pytest.fixture
def hub(tmp_path_factory):
    """An empty repository with a work tree, so that a test can alter what was published."""
    git(folder := tmp_path_factory.mktemp("hub"), "init", "-q", "-b", "trunk")
    return folder


@pytest.fixture
def user(project, tmp_path_factory, models, capsys, monkeypatch):
    """Another project, which is the working folder only during its own commands."""

    class User(Workspace):
        def cli(self, *args):
            os.chdir(self.root)
            try:
                return super().cli(*args)
            finally:
                os.chdir(project.root)

        def refuses(self, *args, folder="agents/new"):
            before = self.git("rev-parse", "HEAD"), sorted(self.root.glob("agents/**/*")), models.calls
            done = self.cli("init", folder, "--pack", *args)
            assert done.code in (2, 3), done
            assert before == (self.git("rev-parse", "HEAD"), sorted(self.root.glob("agents/**/*")), models.calls)
            return done.err

    return User(tmp_path_factory.mktemp("user"), models, capsys, monkeypatch)


def test_an_improved_agent_travels_with_its_audit_as_a_claim(project, user, hub, prefect, monkeypatch):
    evals = cases(12, 6, [says("Reply"), says("alpha")])
    put(project.root, {"agents/bot/notes/facts.txt": "Facts"})
    project.write(evals)
    night = project.night(rule("Say alpha.")).json
    put(project.root, {"agents/bot/README.md": "About"})
    project.commit()
    done = project.cli("pack", hub, "--json")
    assert "published too: 6 of its 18 cases" in done.err and "Left out: agents/bot/evals/eval-log.md" in done.err
    assert done.json["audit"]["score"] == night["held_out"]["after"] == 100

    installed = user.cli("init", "agents/new", "--pack", hub, "--yes")
    assert f"signed by the key {done.json['key']}" in installed.err and "publisher claims" in installed.err
    spec, pin = Spec.load(user.root / "agents/new"), json.loads((user.root / "agents/new/pack-pin.json").read_text())
    assert (spec.agent_id, spec.front_matter["current_score"], spec.digest) == (
        "new",
        0,
        Spec.load(project.spec.parent).digest,
    )
    assert (pin["commit"], pin["claimed_audit"]["score"]) == (git(hub, "rev-parse", "HEAD"), 100)
    assert user.cli("eval", "--agent", "new", "--json").json["score"] == 100 and not user.git("status", "--porcelain")

    monkeypatch.setenv("GIT_COMMITTER_DATE", "2099-01-01T00:00:00Z")
    audited = project.git("rev-parse", "HEAD")
    for name, old, new in (
        ("AGENT.md", "Be polite", "Be rude"),
        ("AGENT.md", "framework:", "embedding_model: none\nframework:"),
        ("evals/evals.json", "number 18", "number 19"),
        ("notes/facts.txt", "Facts", "Others"),
    ):
        path = project.spec.parent / name
        path.write_text(path.read_text().replace(old, new))
        project.commit()
        assert project.cli("pack", hub, "--dry-run", "--json").json["audit"] is None, new
        project.git("reset", "-q", "--hard", audited)


def test_an_app_moves_with_its_parts_imports_and_references(project, user, hub):
    app = "from lib.words import shout\nPROMPT = 'Say alpha'\ndef answer(prompt):\n    return shout(PROMPT)\n"
    put(project.root, {"app.py": app, "lib/__init__.py": "", "lib/words.py": "shout = str.upper\n", "private.py": ""})
    put(project.root, {".prompts/b.md": "Hi\r\n", "data/a.csv": "1", "agents/bot/evals/a.png": b"\x89PNG\xff\r\n"})
    put(project.root, {"agents/bot/references/a.md": "Facts", "agents/bot/go.sh": "true"})
    (project.root / "agents/bot/go.sh").chmod(0o755)
    front = "python_function: app.py:answer\nparts:\n  a: ../../app.py:PROMPT\n  b: ../../.prompts/b.md\n"
    spec = f"---\nagent_id: bot\nframework: python\ncost_per_run: 0\n{front}---\n"
    project.write(cases(1, 0, [says("SAY ALPHA")]), spec=spec)
    done = project.cli("pack", hub, "--include", "data", "--json")
    moved = {"app.py", "lib/__init__.py", "lib/words.py", "prompts/b.md", "data/a.csv"}
    assert set(done.json["files"]) == moved | {
        "AGENT.md",
        "evals/evals.json",
        "evals/a.png",
        "references/a.md",
        "go.sh",
    }
    assert "shout = str.upper" in user.cli("init", "agents/new", "--pack", hub, "--yes").err
    assert user.cli("eval", "--agent", "new", "--json").json["score"] == 100 and not user.git("status", "--porcelain")
    assert (user.root / "agents/new/evals/a.png").read_bytes() == b"\x89PNG\xff\r\n"
    assert user.git("ls-files", "-s", "agents/new/go.sh").startswith("100755")


def test_a_suites_code_runs_only_after_consent(project, user, hub, tmp_path_factory, monkeypatch):
    mark = tmp_path_factory.mktemp("mark") / "ran"
    put(project.root, {"agents/bot/metric.py": f"open({str(mark)!r}, 'w').close()\ndef score(output): return True\n"})
    project.write(cases(2, 1, [{"type": "python", "value": "metric.py:score"}]))
    assert project.cli("pack", hub, "--suite", "--json").json["files"] == ["evals/evals.json", "metric.py"]
    mark.unlink()
    said = user.refuses(hub)
    assert "def score(output)" in said and "add --yes" in said

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(type(sys.stderr), "isatty", lambda self: True, raising=False)
    monkeypatch.setattr(sys, "stdin", Terminal("\ny\n"))
    assert "Install it?" in user.refuses(hub) and not mark.exists()
    assert user.cli("init", "agents/new", "--pack", hub, "--json").json["cases"] == 3 and mark.exists()


def test_secrets_and_uncommitted_work_stay_at_home(project, hub):
    secret = "sk-made-up-4815162342"
    put(project.root, {".env": f"SHOP_TOKEN={secret}\n", "agents/bot/.env": "A=1", "agents/bot/site.pem": "x"})
    project.commit()
    put(project.root, {"agents/bot/draft.md": "Not committed"})
    dry = project.cli("pack", hub, "--dry-run", "--json", "--include", ".env").json
    assert dry["files"] == ["AGENT.md", "evals/evals.json"] and len(dry["left_out"]) == 4
    for text in (f"Use {secret}", (project.root / ".nightforge/keys/private.pem").read_text()):
        put(project.root, {"agents/bot/draft.md": text})
        project.commit()
        refusal = project.cli("pack", hub).err
        assert "draft.md holds a key" in refusal and secret not in refusal
    put(project.root, {"agents/bot/draft.md": "Clean"})
    assert "uncommitted" in project.cli("pack", hub).err and not git(hub, "for-each-ref")


def test_an_index_pins_the_commit_and_key_and_a_stranger_is_refused(project, user, hub, tmp_path_factory):
    git(index := tmp_path_factory.mktemp("index"), "init", "-q", "--bare")
    first = project.cli("pack", hub, "--index", index, "--json").json
    assert project.cli("pack", hub, "--json").json["pack"] == first["pack"]
    project.write(more="Later")
    project.cli("pack", hub)
    assert user.cli("init", "agents/one", "--pack", "bot", "--index", index).code == 0
    assert "Later" not in (user.root / "agents/one/AGENT.md").read_text()
    assert "no pack named" in user.refuses("other", "--index", index) and "--index" in user.refuses("bot")
    assert "id bot exists" in user.refuses(hub, folder="agents/b/bot")

    assert "under another key" in user.cli("pack", hub, "--agent", "bot").err
    git(hub, "rm", "-rq", "packs")
    git(hub, "commit", "-qm", "Make room")
    assert "under another key" in user.cli("pack", hub, "--agent", "bot", "--index", index).err
    assert not (hub / "packs").exists()
    stranger = user.cli("pack", hub, "--agent", "bot", "--json").json
    assert "pack-pin.json has" in user.refuses(f"file://{hub}/")
    assert "--key has" in user.refuses(hub, f"--key={first['key']}")
    git(clone := tmp_path_factory.mktemp("clone"), "clone", "-q", index, ".")
    put(clone, {"index/bot.json": json.dumps({"pack": stranger["pack"], "key": first["key"]})})
    git(clone, "commit", "-qam", "Point elsewhere")
    assert "the index has" in user.refuses("bot", "--index", clone)
    put(clone, {"index/bot.json": '{"pack": "a", "key": "b",}'})
    git(clone, "commit", "-qam", "Slip")
    assert "bot.json: this is not valid JSON (trailing comma at line 1" in user.refuses("bot", "--index", clone)
    assert user.cli("init", "agents/two", "--pack", hub, f"--key={stranger['key']}").code == 0


def test_a_pack_changed_after_signing_is_refused(project, user, hub):
    pinned, home = project.cli("pack", hub, "--json").json["pack"], hub / "packs/bot"
    good = git(hub, "rev-parse", "HEAD")
    claim = '{"score": 99, "interval": [98, 100], "cases": 9, "audited_at": "2027-01-01T00:00:00Z", "model": "m", "objective": "mean"}'  # noqa: E501
    changes = [
        (lambda: put(home, {"AGENT.md": SPEC}), "'AGENT.md' was changed"),
        (lambda: put(home, {"pack.json": (home / "pack.json").read_text().replace("null", claim)}), "'pack.json' was"),
        (lambda: (home / "link").symlink_to("../.."), "symbolic link"),
        (lambda: git(hub, "clone", "-q", ".", "packs/bot/inner"), "submodule"),
        (lambda: put(home, {"zeros": bytes(50_000_001)}), "over 2,000 files or 50 MB"),
    ]
    for change, why in changes:
        change()
        git(hub, "add", "-A")
        git(hub, "commit", "-qm", "Change")
        assert why in user.refuses(hub, "--yes")
        git(hub, "reset", "-q", "--hard", good)
        git(hub, "clean", "-qffd")
    assert user.cli("init", "agents/new", "--pack", pinned).code == 0


def test_a_repository_is_not_checked_out_and_its_download_is_limited(project, user, hub, monkeypatch):
    put(hub, {".gitattributes": "* filter=mark\n", "noise": os.urandom(300_000)})
    git(hub, "add", "-A")
    git(hub, "commit", "-qm", "Start")
    project.cli("pack", hub)
    settings = {"COUNT": "1", "KEY_0": "filter.mark.smudge", "VALUE_0": f"touch {hub}/ran; cat"}
    for name, value in settings.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    assert user.cli("init", "agents/one", "--pack", hub).code == 0
    assert (hub / "noise").exists() and not (hub / "ran").exists()
    monkeypatch.setattr(repository, "MAX_DOWNLOAD", 100_000)
    assert "git clone failed" in user.refuses(hub)


def test_a_failed_commit_leaves_nothing(user):
    user.git("checkout", "-q", "--detach")
    assert "detached" in user.refuses("retrieval")
