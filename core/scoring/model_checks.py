"""Finding the settings of a spec that would not reach its model, and the models that are being shut down."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date

from nightforge.adapters.providers.quirks import QuirkStore, temperature_note
from nightforge.adapters.providers.shutdowns import shutdown_date
from nightforge.adapters.providers.target import Target
from nightforge.errors import BadInput
from nightforge.files import shown
from nightforge.spec.config import SENT_SETTINGS, ModelConfig
from nightforge.spec.document import Spec
from nightforge.spec.layout import FRAMEWORK_CONFIG, MODEL_CONFIG


def refuse_unsent_settings(spec: Spec, sent: Sequence[str] | None) -> None:
    """`sent` is the keys of MODEL_CONFIG that the framework sends, or None if the agent's own code gets them all."""
    if sent is None:
        return
    where, known = f"{shown(spec.path)}, [{MODEL_CONFIG}]", {*sent, *ModelConfig.model_fields, *spec.models_by_task}
    if unsent := sorted(spec.yaml[MODEL_CONFIG].keys() - known):
        takes = ", ".join(["default_model", *sent])
        raise BadInput(
            f"{where}: {spec.config.framework} cannot send {', '.join(unsent)}. It takes {takes}. Remove the rest."
        )
    budget, limit = spec.options.thinking_budget, spec.model_config.max_tokens
    if limit and limit <= budget:
        raise BadInput(f"{where}: max_tokens includes thinking, so it must be above budget_tokens, which is {budget}.")


def model_warnings(
    spec: Spec, sent: Sequence[str] | None, agent: Target | None, others: Iterable[Target], quirks: QuirkStore
) -> Iterator[str]:
    where, config = shown(spec.path), spec.yaml[MODEL_CONFIG]
    if sent is not None:
        for name in SENT_SETTINGS:
            if name in config and name not in sent:
                yield f"{where}: {spec.config.framework} takes no {name}, so that setting is left out."
            if name in spec.front_matter | spec.yaml[FRAMEWORK_CONFIG]:
                yield f"{where}: {name} is read only in [{MODEL_CONFIG}]. Move it there."
        if agent and "temperature" in config and "temperature" in sent and not quirks.takes_temperature(agent):
            yield f"{where}: {temperature_note(agent)}"
    for model, entry in spec.config.models.items():
        yield from (
            f"{where}: {name} is not a setting of `models`. Remove it from {model}." for name in entry.model_extra or ()
        )
    for target in {str(target): target for target in (agent, *others) if target}.values():
        if day := shutdown_date(target.provider, target.name):
            yield f"{target} {'shuts' if day > date.today() else 'was shut'} down on {day}. Move to a current model."
