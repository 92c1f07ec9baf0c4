"""Nightforge's side: `nightforge init` and `nightforge run` in a new git repository, as a user would type them."""

import csv
import json
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import git
import instructions
from real_tasks import Task
from setting import TIMEOUT_SECONDS, Optimised, Prompt, Setting, Spent

from nightforge.spec.document import Spec
from nightforge.stores.project import Project
from nightforge.stores.repo import Repo

AGENT = "agent"
MODEL_CONFIG = """
## [MODEL_CONFIG]
<!-- LOCKED -->
temperature: 0
max_tokens: {max_tokens}
<!-- END_MODEL_CONFIG -->
"""


def optimise(setting: Setting) -> Optimised:
    root, proposer = setting.folder, f"openai:{setting.proposer.model}"
    with git.Repo.init(root) as repository:
        files = ["--from", _write_prompt(setting), "--evals", _write_cases(setting.task, root)]
        if left_out := json.loads(_nightforge(root, "init", AGENT, *files))["left_out"]:
            raise SystemExit(f"nightforge init left out {'; '.join(left_out)}")
        _set_models(setting, proposer)
        repository.git.add(all=True)
        identity = ["user.name=bench", "user.email=bench@example.com"]
        repository.git(c=identity).commit(message="Use the local model")
    limits = ["--max-calls", str(setting.calls), "--timeout", str(TIMEOUT_SECONDS), "--seed", str(setting.seed)]
    night = json.loads(_nightforge(root, "run", "--proposer", proposer, *limits))
    landed = best = Spec.load(root / AGENT)
    if night["unproven_branch"]:
        best = Repo(Project(root)).spec_at(night["unproven_branch"], landed.path)
    spent = _spent_by_role(root)
    return Optimised(
        Prompt(best.system, best.turns),
        Prompt(landed.system, landed.turns),
        night["iterations"],
        spent["agent"],
        spent["proposer"],
        night | {"best_training_score": best.front_matter["current_score"] or night["score_after"]},
    )


def _nightforge(root: Path, *arguments: str) -> str:
    command = [sys.executable, "-m", "nightforge.cli", *arguments, "--json"]
    finished = subprocess.run(command, cwd=root, stdout=subprocess.PIPE, text=True, check=False)
    if finished.returncode:
        raise SystemExit(f"nightforge {arguments[0]} ended with exit code {finished.returncode}. {finished.stdout}")
    return finished.stdout


def _write_prompt(setting: Setting) -> str:
    """Returns the file's name. A chat list takes examples as turns, and a text file as more text."""
    name, text = "prompt.txt", setting.task.prompt
    if setting.chat_list:
        name, text = "prompt.json", json.dumps([{"role": "system", "content": text}], indent=2)
    (setting.folder / name).write_text(f"{text}\n", encoding="utf-8")
    return name


def _write_cases(task: Task, root: Path) -> str:
    """Returns the file's name: a table of labels, or a suite with a Python metric."""
    if task.labels:
        rows = [{"text": case.text, "label": case.expected} for case in task.training]
        (root / "cases.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")
        return "cases.jsonl"
    shutil.copy(instructions.__file__, root / "metric.py")
    suite = {
        "assertions": [{"text": "Meets the user's instructions", "type": "python", "value": "metric.py:score"}],
        "evals": [{"prompt": case.text, "expected_output": case.expected} for case in task.training],
    }
    (root / "cases.json").write_text(json.dumps(suite), encoding="utf-8")
    return "cases.json"


def _set_models(setting: Setting, proposer_name: str) -> None:
    """The agent's settings are locked, since GEPA cannot change them either."""
    spec, proposer = Spec.load(setting.folder / AGENT), setting.proposer
    entry = {"base_url": proposer.base_url, "price": {"input": proposer.input_price, "output": proposer.output_price}}
    entry |= {"api_key_env": proposer.api_key_env} if proposer.api_key_env else {}
    front = {"framework": "local", "model": setting.model, "models": json.dumps({proposer_name: entry})}
    text = spec.with_front_matter(front) + MODEL_CONFIG.format(max_tokens=setting.task.max_tokens)
    spec.path.write_text(text, encoding="utf-8")


def _spent_by_role(root: Path) -> dict[str, Spent]:
    _nightforge(root, "export", "history", "--format", "csv")
    spent: dict[str, Spent] = defaultdict(Spent)
    with (root / "history" / "calls.csv").open(newline="", encoding="utf-8") as file:
        for call in csv.DictReader(file):
            spent[call["role"]].add(int(call["input_tokens"] or 0), int(call["output_tokens"] or 0))
    return spent
