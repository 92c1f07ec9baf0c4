import shutil
from pathlib import Path

import pytest


@pytest.mark.local
def test_a_short_night_with_a_real_model_as_agent_and_proposer(project, models):
    demo = project.root / "agents/demo"
    shutil.copytree(Path(__file__).parents[2] / "agents/demo", demo)
    (demo / "AGENT.md").write_text((demo / "AGENT.md").read_text().replace("1.7B", "135M"))
    project.commit()
    done = project.cli("run", "--agent", demo, "--json", "--max-iterations", 2, "--seed", 1)
    assert (done.code, done.json["iterations"], done.json["cost_usd"], models.calls) == (0, 2, 0, 0)
    assert done.json["held_out"]["cases"] > 0 and project.git("status", "--porcelain") == ""
    made = dict(project.sql("SELECT role, sum(output_tokens) FROM calls GROUP BY role"))
    assert made["agent"] > 0 and made["proposer"] > 0
