import re
import socket
from pathlib import Path

import misbehaving as bad
import openai
import pytest
from workspace import SPEC, cases, eventually, says

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/providers.md").read_text()
AWS = {"AWS_REGION": "us-east-1", "ANTHROPIC_BEDROCK_BASE_URL": "URL"}
GOOGLE = {
    "ANTHROPIC_VERTEX_PROJECT_ID": "shop",
    "VERTEX_ACCESS_TOKEN": "dummy-token",
    "ANTHROPIC_VERTEX_BASE_URL": "URL",
}
BEDROCK_PATH = "/model/global.anthropic.claude-sonnet-4-6/invoke"
VERTEX_PATH = "/projects/shop/locations/{}/publishers/anthropic/models/claude-sonnet-4-6:rawPredict"


def write_recipe(project, title, address=None):
    recipe = re.search(rf"### {title}\n\n```yaml\n(.*?)```", PAGE, re.S)[1]
    recipe = re.sub(r"(?<=base_url: )\S+", address, recipe) if address else recipe
    spec = re.sub(r"framework: .*\nmodel: .*\n", recipe, SPEC.format(name="bot", front="", more=""))
    project.write(cases(1, 0, [says("Reply"), "Is kind"]), spec=spec)
    return recipe


@pytest.mark.parametrize(
    ("title", "variables", "path", "premium"),
    [
        ("Claude on Amazon Bedrock", AWS | {"AWS_BEARER_TOKEN_BEDROCK": "dummy-token"}, BEDROCK_PATH, 1),
        (
            "Claude on Amazon Bedrock",
            AWS | {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"},
            BEDROCK_PATH,
            1,
        ),
        ("Claude on Vertex AI", GOOGLE | {"CLOUD_ML_REGION": "global"}, VERTEX_PATH.format("global"), 1),
        ("Claude on Vertex AI", GOOGLE | {"CLOUD_ML_REGION": "us-east5"}, VERTEX_PATH.format("us-east5"), 1.1),
    ],
)
def test_claude_in_a_cloud(project, models, monkeypatch, title, variables, path, premium):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    write_recipe(project, title)
    assert re.search("needs (AWS_REGION|CLOUD_ML_REGION)", project.cli("eval").err)
    (project.root / ".env").write_text("".join(f"{k}={v.replace('URL', models.url)}\n" for k, v in variables.items()))
    result = project.cli("eval", "--json").json
    assert (result["score"], models.paths) == (100, [path] * 2)
    assert result["cost_usd"] == pytest.approx(premium * models.bill)


@pytest.mark.parametrize("title", ["Gemini", "OpenRouter", "A LiteLLM proxy"])
def test_a_recipe_has_a_price_and_runs(project, models, monkeypatch, title):
    monkeypatch.setenv(re.search(r"api_key_env: (\w+)", write_recipe(project, title))[1], "dummy-key")
    assert project.cli("doctor").code == 0  # which makes no call
    write_recipe(project, title, f"{models.url}/v1")
    assert project.cli("eval", "--json").json["score"] == 100


def test_serve_streams_from_the_responses_api_and_says_when_there_is_no_answer(project, models, agent):
    agent("chat", bad.has_only_responses, bad.when(lambda call: call.prompt == "Bad", bad.refuses))
    models.agent = lambda system, prompt: "One two three"
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    token = project.cli("grant", "add", "shop", "--url", url).out.strip()
    server = project.spawn("serve", "--port", port)
    try:
        eventually(lambda: listens(port))
        with openai.OpenAI(base_url=f"{url}/v1", api_key=token) as client:

            def ask(text, **options):
                return client.chat.completions.create(
                    model="bot", messages=[{"role": "user", "content": text}], **options
                )

            assert "".join(chunk.choices[0].delta.content or "" for chunk in ask("Hi", stream=True)) == "One two three"
            assert models.served[0].request["stream"] and models.served[0].request["store"] is False
            with pytest.raises(openai.UnprocessableEntityError, match="gave no answer"):
                ask("Bad")
        assert len(models.served) == 2
    finally:
        server.terminate()
        server.communicate()


def listens(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))
