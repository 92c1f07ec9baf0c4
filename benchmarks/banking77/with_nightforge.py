"""Nightforge's side: an ordinary night in a new git repository, with the default settings and blind feedback."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

import git
from banking_task import MAX_TOKENS, Agent, Task

from nightforge.flows import improve_agent
from nightforge.spec.document import Spec

SPEC = """\
---
agent_id: banking
framework: local
model: {model}
---

## [SYSTEM_PROMPT]
{system}
<!-- END_SYSTEM_PROMPT -->

## [MODEL_CONFIG]
max_tokens: {max_tokens}
<!-- END_MODEL_CONFIG -->
"""


def optimise(task: Task, model_name: str, calls: int, seed: int) -> tuple[Agent, dict[str, int]]:
    """The suite holds the training cases only, so the night has no audit, as GEPA has none."""
    cases = [
        {
            "prompt": case.text,
            "assertions": [{"text": f"The intent is {case.intent}", "type": "equals", "value": case.intent}],
        }
        for case in task.training
    ]
    with tempfile.TemporaryDirectory() as root, git.Repo.init(root) as repository:
        folder = Path(root, "agents", "banking")
        (folder / "evals").mkdir(parents=True)
        spec = SPEC.format(model=model_name, system=task.start.system, max_tokens=MAX_TOKENS)
        (folder / "AGENT.md").write_text(spec, encoding="utf-8")
        (folder / "evals" / "evals.json").write_text(json.dumps({"evals": cases}), encoding="utf-8")
        repository.git.add("agents")
        repository.index.commit("Add the agent")
        night = improve_agent(folder, max_calls=calls, seed=seed)
        last = Spec.load(folder)
    agent = Agent(last.system, tuple((example.input, example.output) for example in last.examples))
    return agent, {"calls": night.calls, "proposals": night.iterations, "accepted": night.commits}
