"""The settings in a Prompty file's front matter, in its first format and its second."""

from typing import Any

from nightforge.files import shown
from nightforge.importers.draft import Draft, Entry, Prompt, keyed
from nightforge.spec.layout import front_matter
from nightforge.spec.prompty import SUFFIX
from nightforge.validation import load_mapping

_SETTINGS = {
    "temperature": "temperature",
    "response_format": "response_format",
    "reasoning_effort": "reasoning_effort",
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "maxoutputtokens"), "max_tokens"),
}
_NEUTRAL = {"top_p": 1, "topp": 1, "presence_penalty": 0, "frequency_penalty": 0, "n": 1}


def take_settings(prompt: Prompt, draft: Draft) -> None:
    """The model, its settings, and the inputs' defaults. Any other kind of prompt has none."""
    if not prompt.path or prompt.path.suffix.lower() != SUFFIX or not (span := front_matter(prompt.text)[0]):
        return
    front = load_mapping(span.of(prompt.text), shown(prompt.path), span.line(prompt.text))
    model = _mapping(front["model"]) or {"id": front["model"]} if "model" in front else {}
    where = _mapping(model.get("configuration"))
    name = model.get("id") or where.get("name") or where.get("model")
    provider = model.get("provider") or where.get("type") or "openai"
    if name and provider in ("openai", "anthropic") and "${" not in str(name):
        draft.model = provider, str(name)
    elif name or where:
        draft.note(f"{shown(prompt.path)} leaves its model to a deployment or a variable. Set it in AGENT.md.")
    options = _mapping(model.get("parameters")) | _mapping(model.get("options"))
    more = _mapping(options.pop("additionalproperties", None))
    for setting, value in (options | more).items():
        if setting in _SETTINGS and "${" not in str(value):
            draft.model_config[_SETTINGS[setting]] = value
        elif setting != "stream" and _NEUTRAL.get(setting) != value:
            draft.leave_out(f"the Prompty setting {setting!r}")
    for setting in front.keys() & {"tools"}:
        draft.leave_out(f"the Prompty setting {setting!r}")
    inputs = front.get("inputs") or {}
    named = inputs.items() if isinstance(inputs, dict) else ((_mapping(one).get("name"), one) for one in inputs)
    if defaults := {name: one["default"] for name, one in named if isinstance(one, dict) and "default" in one}:
        draft.shared["vars"] = defaults | draft.shared.get("vars", {})


def _mapping(value: Any) -> Entry:
    return keyed(value) if isinstance(value, dict) else {}
