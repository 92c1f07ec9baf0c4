import pytest
from misbehaving import Misbehaving
from workspace import SPEC, cases, says

MODELS = {
    "anthropic": ("anthropic-sdk", "claude-sonnet-4-6", (3, 15)),
    "chat": ("openai-sdk", "gpt-5.4-mini", (0.75, 4.5)),
    "responses": ("openai-sdk", "gpt-5.4-mini\nopenai_api: responses", (0.75, 4.5)),
}


@pytest.fixture
def models(monkeypatch):
    with Misbehaving() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def agent(project, models):
    """Write `bot` for one of the three APIs, and give the server these behaviours."""

    def write(api, *behaviours, evals=None, config="", front="", framework=None, model=None):
        usual_framework, usual_model, models.price = MODELS[api]
        models.behaviours = list(behaviours)
        spec = SPEC.format(name="bot", front=front and f"{front}\n", more=config and f"## [MODEL_CONFIG]\n{config}\n")
        spec = spec.replace("anthropic-sdk", framework or usual_framework)
        spec = spec.replace("claude-sonnet-4-6", model or usual_model, 1)
        project.write(evals or cases(2, 0, [says("Reply")]), spec=spec)

    return write
