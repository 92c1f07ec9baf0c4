"""A night through llama.cpp's own server. Skipped unless LLAMA_SERVER names a copy of `llama-server`."""

import os
import socket
import subprocess

import httpx
import pytest
from workspace import eventually, says

pytestmark = [pytest.mark.local, pytest.mark.skipif(not os.getenv("LLAMA_SERVER"), reason="LLAMA_SERVER is not set")]
SPEC = """\
---
agent_id: bot
framework: openai-sdk
model: smollm2
base_url: {url}/v1
price: {{input: 1, output: 5}}
models: {{smollm2: {{max_tokens: 200}}}}
---

## [SYSTEM_PROMPT]
You answer questions in one sentence.
<!-- END_SYSTEM_PROMPT -->

## [MODEL_CONFIG]
<!-- LOCKED -->
max_tokens: 24
<!-- END_MODEL_CONFIG -->
"""


@pytest.fixture
def llama(tmp_path_factory):
    """The server's address. It is greedy and answers one request at a time, so that each run gives the same replies."""
    from local.gguf_file import write_gguf

    folder = tmp_path_factory.mktemp("llama")
    write_gguf("HuggingFaceTB/SmolLM2-135M-Instruct", folder / "model.gguf")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    options = f"--port {port} --threads 1 --parallel 1 --temp 0 --dry-multiplier 1 --metrics --offline"
    options += " --logit-bias 1002+6 --logit-bias 14069+6"  # tokens that close a string, or the model rambles
    server = subprocess.Popen([os.environ["LLAMA_SERVER"], "--model", folder / "model.gguf", *options.split()])

    def ready():
        assert server.poll() is None, "llama-server ended"
        try:
            return httpx.get(f"{url}/health").is_success
        except httpx.TransportError:
            return False

    try:
        eventually(ready)
        yield url
    finally:
        server.kill()
        server.wait()


def test_a_night_with_a_judge_and_the_whole_edit_proposer(project, models, prefect, llama):
    evals = [
        {
            "id": country,
            "prompt": f"What is the capital of {country}?",
            "held_out": country == "Peru",
            "assertions": ["Names a city", says("Cheers")],
        }
        for country in ("France", "Japan", "Italy", "Peru")
    ]
    project.write(evals, spec=SPEC.format(url=llama))
    done = project.night(iterations=2, options=["--budget", 0.5])
    assert done.code == 0, done.err
    night = done.json
    assert any(step["edit"] for step in project.history()) and night["held_out"]["cases"] == 1 and not models.calls
    assert project.sql("SELECT count(*) > 0, count(*) = count(passed) FROM verdicts WHERE judged") == [(True, True)]
    assert project.git("status", "--porcelain") == ""

    written = dict(project.sql("SELECT role, sum(output_tokens) FROM calls GROUP BY role"))
    metrics = dict(line.split() for line in httpx.get(f"{llama}/metrics").text.splitlines() if line[0] != "#")
    assert written.keys() == {"agent", "judge", "proposer"}
    assert sum(written.values()) == float(metrics["llamacpp:tokens_predicted_total"])
    assert 5 * sum(written.values()) / 1e6 < night["cost_usd"] <= 0.5
