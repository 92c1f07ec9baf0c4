"""The real loop, with a suite, an agent and a proposer in memory."""

import asyncio
from functools import partial
from pathlib import Path

from loopback import obedient, rule

from nightforge.adapters.base import Adapter
from nightforge.agent import Output
from nightforge.flows.night import run_night
from nightforge.flows.view import NightView
from nightforge.optimizer.proposer import FunctionProposer
from nightforge.optimizer.scratch import scratch_night
from nightforge.settings import NightSettings
from nightforge.suite import Suite

SPEC = "---\nagent_id: bot\nframework: memory\n---\n## [SYSTEM_PROMPT]\nBe brief.\n"


class Obedient(Adapter):
    async def run(self, task):
        return Output(obedient(task.system, task.prompt), cost_usd=0.0)


def test_a_night_runs_without_git_or_a_server(monkeypatch, models):
    monkeypatch.setenv("PATH", "")
    evals = [{"prompt": f"Question {n}", "held_out": n % 3 == 0} for n in range(36)]
    suite = Suite.of(Path("evals.json"), {"evals": evals, "assertions": [{"type": "contains", "value": "please"}]})
    proposer = partial(FunctionProposer, lambda briefing: rule("Say please", targets=briefing["failing"][0]["ids"]))
    with scratch_night({"AGENT.md": SPEC}, suite, NightSettings(seed=1), Obedient, proposer) as (night, publisher):
        result = asyncio.run(run_night(night, NightView(night)))
    assert result.outcome == "improved" and "Say please" in publisher.landed.system
    assert not night.agent.folder.exists()
