"""`evaluate_agent`: score a spec as it stands."""

from pathlib import Path
from typing import Any

from nightforge.flows.connection import connected_flow
from nightforge.flows.fan_out import fan_out
from nightforge.flows.running import fleet_meter, raise_if_interrupted, run_to_end, this_run
from nightforge.flows.view import name_run, say
from nightforge.report import wording
from nightforge.results import Evaluation
from nightforge.scoring.evaluation import Evaluator
from nightforge.settings import EvalSettings, expand_signature


@connected_flow(name="evaluate-agent")
@expand_signature(EvalSettings)
def evaluate_agent(agent: str | Path, **options: Any) -> Evaluation:
    """Run an agent on its training or held-out cases, and grade every assertion."""
    evaluator = Evaluator(agent, EvalSettings(**options), fleet_meter.get())
    agent_id = evaluator.agent.spec.agent_id

    async def evaluate() -> Evaluation:
        await name_run(f"{agent_id} evaluation", agent_id)
        result = await evaluator.evaluate(fan_out)
        raise_if_interrupted(evaluator.meter)
        for line in (*evaluator.agent.warnings, wording.score_line(result)):
            say(agent_id, line)
        return result

    return run_to_end(evaluate, evaluator.meter, [this_run()])
