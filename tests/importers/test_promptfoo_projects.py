"""Whole projects, in which each test's description starts with promptfoo's verdict.

With REAL_PROMPTFOO naming its program, promptfoo itself runs them too. `.ci/isolated` does that, with only loopback.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from server import _texts

PROJECTS = Path(__file__).parent / "promptfoo_projects"
NAMES = sorted(path.name for path in PROJECTS.iterdir())
SWITCHES = ("TELEMETRY", "UPDATE", "SHARING", "REMOTE_GENERATION", "REDTEAM_REMOTE_GENERATION")


@pytest.fixture
def copy_of(project):
    def copy(name):
        shutil.copytree(PROJECTS / name, project.root, dirs_exist_ok=True)
        project.commit()
        project.models.agent = lambda system, prompt: prompt.rpartition("Say: ")[2]

    return copy


def verdicts(project, *options):
    """Each test's description and whether it passes in Nightforge."""
    made = project.cli("init", "agents/pf", "--evals", "promptfooconfig.yaml", "--hold-out", 0, "--json", *options)
    assert (made.code, made.code or made.json["left_out"]) == (0, []), made.err
    cases = json.loads((project.root / "agents/pf/evals/evals.json").read_text())["evals"]
    done = project.cli("eval", "--agent", "pf", "--json")
    assert done.code == 0, done.err
    passed = {run["id"]: all(one["passed"] for one in run["assertions"]) for run in done.json["cases"]}
    return sorted((case["notes"], passed[case["id"]]) for case in cases)


def comparable(request):
    """A request, apart from what only says the same thing in other words."""
    sent = {name: value for name, value in request.items() if name != "stream"}
    if "max_completion_tokens" in sent:
        sent["max_tokens"] = sent.pop("max_completion_tokens")
    if sent["model"].startswith(("gpt-5", "gpt-6")):
        sent.pop("max_tokens", None)  # Nightforge always sets a limit, so that a budget can hold
    if sent["model"].startswith("claude"):
        sent.pop("temperature", None)
        sent["system"] = _texts([sent.get("system")])
        sent["messages"] = [(message["role"], _texts([message])) for message in sent["messages"]]
    if "temperature" in sent:
        sent["temperature"] = float(sent["temperature"])
    return json.dumps(sent, sort_keys=True)


@pytest.mark.parametrize("name", NAMES if "REAL_PROMPTFOO" in os.environ else ["checks", "files"])
def test_each_test_gets_promptfoos_verdict(project, copy_of, name):
    copy_of(name)
    found = verdicts(project)
    assert [description for description, passed in found if passed != description.startswith("pass")] == []
    assert {passed for _, passed in found} == {True, False}


@pytest.mark.skipif("REAL_PROMPTFOO" not in os.environ, reason="REAL_PROMPTFOO names no program")
@pytest.mark.parametrize("name", NAMES)
def test_promptfoo_sends_the_same_requests_and_gives_the_same_verdicts(project, copy_of, tmp_path_factory, name):
    copy_of(name)
    ours, requests = verdicts(project), project.models.requests["agent"]
    sent, home = set(map(comparable, requests)), tmp_path_factory.mktemp("promptfoo")
    requests.clear()
    env = {f"PROMPTFOO_DISABLE_{switch}": "true" for switch in SWITCHES} | {"PROMPTFOO_CONFIG_DIR": str(home)}
    command = [os.environ["REAL_PROMPTFOO"], "eval", "--no-cache", "--no-share", "--no-write", "-o", home / "out.json"]
    only_first = ["--filter-providers", r"gpt-4\.1$", "--filter-prompts", "policy"] * (name == "files")
    done = subprocess.run([*command, *only_first], env=os.environ | env, capture_output=True, text=True, timeout=300)
    assert done.returncode in (0, 100), done.stdout + done.stderr
    results = json.loads((home / "out.json").read_text())["results"]["results"]
    assert ours == sorted((one["testCase"]["description"], one["success"]) for one in results)
    assert sent == set(map(comparable, requests))
